import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { defaultReleaseName } from '../../src/fleet/names.ts';
import { AGENT_NAMESPACE, releasesIn } from '../support/agent.ts';
import { accountFor, fromEnvironment, GUARDED_ONLY, startController, UNGUARDED } from '../support/controller.ts';
import { eventually } from '../support/eventually.ts';
import { ok } from '../support/exec.ts';
import { Installation } from '../support/installation.ts';
import { configMap, fleet, job, object, toYaml } from '../support/objects.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const given = fromEnvironment('FLEET_AGENT', 'FLEET_FIXED_CRDS');
const digest = (text: string) => createHash('sha256').update(text).digest('hex');

let cluster;
let agent;
let startAgent;
const bed =
  given &&
  useBed(async (bed) => {
    await bed.sandbox.defineTypes(given[1]);
    const KUBECONFIG = await accountFor(bed, AGENT_NAMESPACE, 'fleet-agent');
    const releases = { mode: 'enforce', namespaceSelector: GUARDED_ONLY };
    await new Installation(bed).install({ releases });
    cluster = await bed.space({ name: 'cluster-local', enabled: false });

    // With this Secret, the agent takes itself to be registered.
    const upstream = JSON.parse(readFileSync(KUBECONFIG, 'utf8'));
    upstream.contexts[0].context.namespace = cluster.name;
    const registration = { kubeconfig: JSON.stringify(upstream), clusterNamespace: cluster.name, clusterName: 'local' };
    const settings = [
      object('v1', 'Secret', 'fleet-agent', { stringData: registration }),
      object('v1', 'ConfigMap', 'fleet-agent', { data: { config: '{}' } }),
    ];
    await ok(bed.apply(settings, `--namespace=${AGENT_NAMESPACE}`));
    const env = {
      KUBECONFIG,
      NAMESPACE: AGENT_NAMESPACE,
      FLEET_AGENT_METRICS_BIND_ADDRESS: '0',
      FLEET_AGENT_PROBE_BIND_ADDRESS: '0',
      FLEET_AGENT_PPROF_DISABLED: 'true',
    };
    startAgent = () => {
      agent = startController(bed, given[0], ['--leader-elect=false'], env);
    };
    startAgent();
  });

/** Writes what Fleet's controller would, and resolves to the Installed condition once the agent has acted. */
async function deploy(name: string, space, objects: object[], helm = {}) {
  const manifest = JSON.stringify({ resources: [{ name: 'objects.yaml', content: toYaml(objects) }] });
  const content = `s-${digest(manifest).slice(0, 61)}`;
  await ok(
    bed.apply([
      fleet('Content', content, { content: gzipSync(manifest).toString('base64'), sha256sum: digest(manifest) }),
    ]),
  );
  const options = { namespace: space.name, helm };
  const deploymentID = `${content}:${digest(JSON.stringify(options))}`;
  const spec = { deploymentID, options, stagedDeploymentID: deploymentID, stagedOptions: options };
  const path = cluster.path('fleet.cattle.io/v1alpha1', 'bundledeployments');
  const write = async () => {
    const existing = await bed.find(`${path}/${name}`);
    return existing
      ? bed.api('PUT', `${path}/${name}`, { ...existing, spec })
      : bed.api('POST', path, fleet('BundleDeployment', name, { spec }));
  };
  await until(write);
  return until(async () => {
    const { status } = await bed.api('GET', `${path}/${name}`);
    return status.appliedDeploymentID === deploymentID && status.conditions.find(({ type }) => type === 'Installed');
  });
}

const INSTALLED = { status: 'True' };
const contents = async (space) => ({
  objects: await space.names('v1', 'configmaps'),
  releases: await releasesIn(space),
});

async function renamed(name: string, namespace: object, shared: string[], helm = {}) {
  const space = await bed.space(namespace);
  const objects = (own) => [...shared, own].map((each) => configMap(each));
  expect(await deploy(name, space, objects('old'), { releaseName: 'old' })).toMatchObject(INSTALLED);
  const uids = async () =>
    (await space.list('v1', 'configmaps?fieldSelector=metadata.name=shared')).map(({ metadata }) => metadata.uid);
  const before = await uids();
  const installed = await deploy(name, space, objects('new'), { releaseName: 'new', ...helm });
  return { space, installed, keptUids: async () => expect(await uids()).toEqual(before) };
}

/** The agent sweeps when it starts. */
async function sweep() {
  await agent.stop();
  startAgent();
}

const guarded = {};

test.for([
  ['A', [], {}],
  ['B', ['shared'], {}],
  ['C', ['shared'], { takeOwnership: true }],
])('with jobgate, case %s ends with the new release alone', async ([name, shared, helm]) => {
  const { space, installed, keptUids } = await renamed(`guarded-${name.toLowerCase()}`, {}, shared, helm);
  expect(installed).toMatchObject(INSTALLED);
  guarded[name] = async () => {
    await eventually(() => contents(space), 10_000).toEqual({ objects: ['new', ...shared], releases: ['new'] });
    await keptUids();
  };
  await guarded[name]();
});

test('a release with a derived name moves to another namespace', async () => {
  const name = `shop.api-${'x'.repeat(50)}`;
  const [from, to] = [await bed.space(), await bed.space()];
  await deploy(name, from, [configMap('settings')]);
  await deploy(name, to, [configMap('settings')]);
  await eventually(() => contents(from)).toEqual({ objects: [], releases: [] });
  expect(await contents(to)).toEqual({ objects: ['settings'], releases: [defaultReleaseName(name)] });
});

test('a migration in a bundle runs once per content', async () => {
  const space = await bed.space();
  for (const [step, image] of ['shop:1', 'shop:2', 'shop:2', 'shop:1'].entries()) {
    expect(await deploy('migrating', space, [job({ image }), configMap(`step-${step}`)])).toMatchObject(INSTALLED);
    await space.ran();
  }
  expect(await space.started()).toEqual(['shop:1', 'shop:2', 'shop:1']);
  expect(await space.jobNames()).toEqual(['db-migrate']);
});

test("without jobgate the three cases go wrong, and the same sweep leaves jobgate's alone", async () => {
  await bed.api('DELETE', '/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/jobgate');
  await bed.untilCalled(false);
  const a = await renamed('unguarded-a', UNGUARDED, []);
  const b = await renamed('unguarded-b', UNGUARDED, ['shared']);
  const c = await renamed('unguarded-c', UNGUARDED, ['shared'], { takeOwnership: true });
  expect(await contents(a.space)).toEqual({ objects: ['new', 'old'], releases: ['new', 'old'] });
  expect(b.installed).toMatchObject({
    status: 'False',
    message: expect.stringContaining('invalid ownership metadata'),
  });
  const { findings } = JSON.parse((await bed.jobgate('audit', '--output=json')).stdout);
  expect(findings.map(({ check }) => check)).toEqual([
    'duplicate-releases',
    'duplicate-releases',
    'ownership-conflicts',
  ]);

  await sweep();
  await eventually(() => contents(a.space)).toEqual({ objects: ['new'], releases: ['new'] });
  await eventually(() => contents(b.space)).toEqual({ objects: [], releases: [] });
  await eventually(() => contents(c.space)).toEqual({ objects: ['new'], releases: ['new'] });
  for (const check of Object.values(guarded)) await check();
});
