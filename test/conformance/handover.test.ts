import { gunzipSync } from 'node:zlib';
import { beforeAll, describe, expect, test } from 'vitest';
import { RECORD_TYPE, readPayload } from '../../src/helm/payload.ts';
import {
  AGENT,
  AGENT_NAMESPACE,
  Bundle,
  EVERYTHING,
  newestRecord,
  notesOf,
  prepareAgent,
  releasesIn,
} from '../support/agent.ts';
import { eventually } from '../support/eventually.ts';
import { fails, ok } from '../support/exec.ts';
import {
  begin,
  claim,
  expectOutcome,
  FAILING_CLOSED,
  HISTORIES,
  type History,
  HOOK_FAILS,
  INVALID,
  liveObjects,
  NEW,
  OLD,
  quiet,
  type Step,
  WITHOUT_CLAIM_PROTECTION,
  wantedAfter,
} from '../support/histories.ts';
import { HOME, Installation } from '../support/installation.ts';
import { configMap, deployment, grant, job, object, toYaml } from '../support/objects.ts';
import { bomb, bundlePayload, releaseRecord } from '../support/records.ts';
import { Space } from '../support/space.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const LIMITED = `system:serviceaccount:${AGENT_NAMESPACE}:limited`;
const OTHER_AGENT = 'system:serviceaccount:other-fleet:fleet-agent';
const UNGUARDED = { labels: { unguarded: 'true' } };

let installation: Installation;
const bed = useBed(async (bed) => {
  await prepareAgent(bed);
  await ok(bed.apply(grant(OTHER_AGENT, EVERYTHING, 'ClusterRole')));
  const selector = { matchExpressions: [{ key: 'unguarded', operator: 'DoesNotExist' }] };
  const releases = { mode: 'enforce', namespaceSelector: selector, clusterNamespaceSelector: selector };
  installation = await new Installation(bed).install({ releases });
}, WITHOUT_CLAIM_PROTECTION);

const configMaps = (space) => space.names('v1', 'configmaps');
const reported = (space, reason) => until(async () => (await space.events(reason))[0]?.message);

/** A bundle whose release `old` holds these objects. */
async function deployed(objects, { tool = 'helm3', namespace = {}, id = undefined, ...rollout } = {}) {
  const space = await bed.space(namespace);
  const bundle = new Bundle(space, tool, id);
  await ok(bundle.deploy({ space, release: 'old', objects, ...rollout }));
  await bundle.settled();
  const rename = (others, more = {}) => bundle.deploy({ space, release: 'new', objects: others, ...more });
  return { space, bundle, rename };
}

async function expectUntouched({ space, bundle }, objects = ['new', 'old']) {
  await bundle.settled();
  expect(await configMaps(space)).toEqual(objects);
  expect(await releasesIn(space)).toContain('old');
}

describe.concurrent.each(['helm3', 'helm4'])('with %s as the agent', (tool) => {
  const [before, after] = [
    [configMap('shared'), configMap('old')],
    [configMap('shared'), configMap('new')],
  ];

  test('without jobgate, A: both copies run', async () => {
    const { space, rename } = await deployed([configMap('old')], { tool, namespace: UNGUARDED });
    await ok(rename([configMap('new')]));
    expect(await configMaps(space)).toEqual(['new', 'old']);
    expect(await releasesIn(space)).toEqual(['new', 'old']);
  });

  test('without jobgate, B: the new release is refused, and the sweep leaves nothing', async () => {
    const { space, bundle, rename } = await deployed(before, { tool, namespace: UNGUARDED });
    expect(await fails(rename(after))).toContain('invalid ownership metadata');
    await ok(bundle.sweep(space, 'old'));
    expect(await configMaps(space)).toEqual([]);
  });

  test('without jobgate, C: the sweep deletes what the new release adopted', async () => {
    const { space, bundle, rename } = await deployed(before, { tool, namespace: UNGUARDED });
    await ok(rename(after, { helm: { takeOwnership: true } }));
    await ok(bundle.sweep(space, 'old'));
    expect(await configMaps(space)).toEqual(['new']);
  });

  test('a release that moves to another namespace leaves nothing behind', async () => {
    const [ver1, ver2] = [await bed.space(), await bed.space()];
    const bundle = new Bundle(ver1, tool);
    const objects = [configMap('settings'), deployment('api')];
    for (const maxHistory of [2, 3]) {
      await ok(bundle.deploy({ space: ver1, release: 'release1', objects, helm: { maxHistory } }));
    }
    await ok(bundle.deploy({ space: ver2, release: 'release2', objects }));
    const contents = async (space) => [
      ...(await configMaps(space)),
      ...(await space.names('apps/v1', 'deployments')),
      ...(await releasesIn(space)),
    ];
    await eventually(() => contents(ver1), 10_000).toEqual([]);
    expect(await contents(ver2)).toEqual(['settings', 'api', 'release2']);
  });

  test('a rename keeps shared objects, removes the rest, and leaves the sweep nothing', async () => {
    const role = object('rbac.authorization.k8s.io/v1', 'ClusterRole', `shared-${tool}`);
    const { space, bundle, rename } = await deployed([...before, role], { tool });
    const uids = () =>
      Promise.all(
        [space.path('v1', 'configmaps/shared'), `/apis/rbac.authorization.k8s.io/v1/clusterroles/shared-${tool}`].map(
          async (path) => (await bed.api('GET', path)).metadata.uid,
        ),
      );
    const original = await uids();
    await ok(rename([...after, role]));
    expect(await reported(space, 'ReleaseRetired')).toBe(
      `retired release ${space.name}/old: deleted ConfigMap ${space.name}/old`,
    );
    expect(await fails(bundle.sweep(space, 'old'))).toContain('not found');
    expect(await configMaps(space)).toEqual(['new', 'shared']);
    expect(await uids()).toEqual(original);
  });
});

describe.concurrent('the BundleDeployment rule', () => {
  const named = (releaseName, helm = {}) => ({ helm: { releaseName, ...helm } });
  const handover = ({ metadata, spec }) => [
    metadata.annotations?.['jobgate.io/previous-release'],
    spec.options.helm?.takeOwnership,
  ];

  test('holds takeOwnership until the status names the new release', async () => {
    const bundle = new Bundle(await bed.space());
    await bundle.request({});
    expect(handover(await bundle.request(named('new')))).toEqual([`default/${bundle.id}`, true]);
    expect(handover(await bundle.request(named('new', { force: true })))).toEqual([`default/${bundle.id}`, true]);
    await bed.api('PATCH', `${bundle.path}/status`, { status: { release: 'default/new:1' } });
    await eventually(async () => handover(await bed.api('GET', bundle.path))).toEqual([undefined, undefined]);
  });

  test("leaves the bundle's own takeOwnership", async () => {
    const bundle = new Bundle(await bed.space());
    await bundle.request({});
    await bundle.request(named('new', { takeOwnership: true }));
    await bed.api('PATCH', `${bundle.path}/status`, { status: { release: 'default/new:1' } });
    await eventually(async () => handover(await bed.api('GET', bundle.path))).toEqual([undefined, true]);
  });

  test('changes nothing under helm.atomic, and says so', async () => {
    const space = await bed.space();
    const bundle = new Bundle(space);
    await bundle.request(named('old'));
    expect(handover(await bundle.request(named('new', { atomic: true })))).toEqual([undefined, undefined]);
    expect(await reported(space, 'ReleaseHandoverSkipped')).toContain('helm.atomic');
  });
});

describe.concurrent('an object of the old release is kept', () => {
  test('if the successor has it inside a List, or it belongs to someone else by now', async () => {
    const { space, rename } = await deployed(['listed', 'foreign', 'unmarked', 'old'].map((name) => configMap(name)));
    await ok(
      space.kubectl('annotate', 'configmap', 'foreign', '--overwrite', 'meta.helm.sh/release-namespace=elsewhere'),
    );
    await ok(space.kubectl('annotate', 'configmap', 'unmarked', 'meta.helm.sh/release-name-'));
    await ok(rename([{ apiVersion: 'v1', kind: 'List', items: [configMap('listed')] }]));
    await reported(space, 'ReleaseRetired');
    expect(await configMaps(space)).toEqual(['foreign', 'listed', 'unmarked']);
  });

  test('if it has a resource policy, in the manifest or live', async () => {
    const policy = { annotations: { 'helm.sh/resource-policy': 'keep' } };
    const { space, rename } = await deployed([configMap('declared', policy), configMap('live'), configMap('old')]);
    await ok(space.kubectl('annotate', 'configmap', 'declared', 'helm.sh/resource-policy-'));
    await ok(space.kubectl('annotate', 'configmap', 'live', 'helm.sh/resource-policy=keep'));
    await ok(rename([]));
    await reported(space, 'ReleaseRetired');
    expect(await configMaps(space)).toEqual(['declared', 'live']);
  });

  test.for(['old', 'new'])('if the %s release keeps resources, though the old record goes', async (keeper) => {
    const keeping = (release) => ({ annotations: { 'keep-resources': String(release === keeper) } });
    const { space, rename } = await deployed([configMap('old')], keeping('old'));
    await ok(rename([configMap('new')], keeping('new')));
    expect(await reported(space, 'ReleaseRetired')).toContain('the bundle keeps resources');
    expect(await configMaps(space)).toEqual(['new', 'old']);
    expect(await releasesIn(space)).toEqual(['new']);
  });

  test('if it is a CRD, a Namespace, a claim or a volume, and that is reported', async () => {
    const storage = { accessModes: ['ReadWriteOnce'] };
    const objects = [
      definition('keepsake'),
      object('v1', 'Namespace', 'keepsake'),
      object('v1', 'PersistentVolumeClaim', 'keepsake', {
        spec: { ...storage, resources: { requests: { storage: '1Gi' } } },
      }),
      object('v1', 'PersistentVolume', 'keepsake', {
        spec: { ...storage, capacity: { storage: '1Gi' }, hostPath: { path: '/data' } },
      }),
    ];
    const { space, rename } = await deployed(objects);
    await ok(rename([]));
    const message = await reported(space, 'ReleaseRetired');
    for (const { kind } of objects) expect(message).toContain(`kept ${kind} `);
    expect(await deletionTimes(space, objects)).toEqual(Array(4).fill(undefined));
  });
});

/** Fails if one of the objects is gone. */
function deletionTimes(space, objects) {
  const read = ({ kind, metadata }) => ok(space.kubectl('get', kind, metadata.name, '--output=json'));
  return Promise.all(objects.map(async (each) => JSON.parse((await read(each)).stdout).metadata.deletionTimestamp));
}

function definition(name: string) {
  const versions = [{ name: 'v1', served: true, storage: true, schema: { openAPIV3Schema: { type: 'object' } } }];
  return object('apiextensions.k8s.io/v1', 'CustomResourceDefinition', `things.${name}.example.com`, {
    spec: { group: `${name}.example.com`, scope: 'Namespaced', names: { kind: 'Thing', plural: 'things' }, versions },
  });
}

describe.concurrent('nothing is deleted', () => {
  const [old, fresh] = [[configMap('old')], [configMap('new')]];

  test('while the successor is pending, or once it has failed', async () => {
    const subject = await deployed(old);
    const hook = job({ outcome: 'run', annotations: { 'helm.sh/hook': 'post-install' } });
    const install = fails(subject.rename([...fresh, hook]));
    await subject.space.running();
    expect(await configMaps(subject.space)).toEqual(['new', 'old']);
    await subject.space.finish('fail');
    await install;
    await expectUntouched(subject);
  });

  test('by an upgrade, a rollback or a dry run', async () => {
    const subject = await deployed(old);
    const { space, bundle } = subject;
    await ok(bundle.deploy({ space, release: 'old', objects: old, helm: { maxHistory: 3 } }));
    await ok(bed.run('helm3', ['rollback', 'old', `--namespace=${space.name}`, `--kube-as-user=${AGENT}`]));
    await ok(subject.rename(fresh, { flags: ['--dry-run=server'] }));
    await expectUntouched(subject, ['old']);
  });

  test.for([
    ['by plain Helm', { annotations: { 'bundle-id': '' } }],
    ['for another agent', { annotations: { 'agent-namespace': 'other-fleet' }, user: OTHER_AGENT }],
  ])('%s', async ([, rollout]) => {
    const subject = await deployed(old, rollout);
    await ok(subject.rename(fresh, rollout));
    await expectUntouched(subject);
  });

  test("of the agent's own bundle", async () => {
    const subject = await deployed(old, { id: 'fleet-agent-local' });
    await ok(subject.rename(fresh));
    await expectUntouched(subject);
    expect((await bed.api('GET', subject.bundle.path)).spec.options.helm.takeOwnership).toBeUndefined();
  });

  test('if the old name now belongs to another bundle', async () => {
    const subject = await deployed(old);
    await ok(
      new Bundle(subject.space, 'helm3', 'newcomer').deploy({ space: subject.space, release: 'old', objects: old }),
    );
    await ok(subject.rename(fresh));
    await expectUntouched(subject);
  });

  test.for(['old', 'new'])('if someone else wrote the %s record', async (forged) => {
    const writer = (release) => ({ user: release === forged ? OTHER_AGENT : AGENT });
    const subject = await deployed(old, writer('old'));
    await ok(subject.rename(fresh, writer('new')));
    expect(await reported(subject.space, forged === 'new' ? 'ReleaseClaimIgnored' : 'ReleaseNotRetired')).toContain(
      OTHER_AGENT,
    );
    await expectUntouched(subject);
  });

  test.for([
    ['as failed', (record) => record, 'failed'],
    ['unlabelled at first', ({ metadata, ...rest }) => ({ ...rest, metadata: { name: metadata.name } }), 'deployed'],
  ])('if someone adds a record, %s, that gives a plain release to the bundle', async ([, disguise, status]) => {
    const subject = await deployed(old, { annotations: { 'bundle-id': '' } });
    const forged = releaseRecord('old', bundlePayload(subject.bundle.id, toYaml(old)), { revision: 2, status });
    // A second claim on the same release must not displace the first.
    const decoy = releaseRecord('old', bundlePayload(subject.bundle.id), { revision: 0, status });
    for (const record of [disguise(forged), forged, decoy]) await ok(subject.space.apply([record]));
    await ok(subject.rename(fresh));
    expect(await reported(subject.space, 'ReleaseNotRetired')).toContain("not Fleet's agent");
    await expectUntouched(subject);
  });

  test('if the old release has delete hooks and shares nothing', async () => {
    const subject = await deployed([...old, job({ annotations: { 'helm.sh/hook': 'pre-delete' } })]);
    await ok(subject.rename(fresh));
    expect(await reported(subject.space, 'ReleaseNotRetired')).toContain('delete hooks');
    await expectUntouched(subject);
    expect(await subject.space.jobs()).toEqual([]);
  });

  test('that the writer may not delete, until it may', async () => {
    const { space, bundle, rename } = await deployed(old);
    const permit = (...verbs) => ok(space.apply(grant(LIMITED, [{ apiGroups: [''], resources: ['*'], verbs }])));
    await permit('get', 'list', 'create', 'update');
    await until(() => ok(space.kubectl('auth', 'can-i', 'list', 'secrets', `--as=${LIMITED}`)));
    await ok(rename(fresh, { user: LIMITED }));
    expect(await reported(space, 'ReleaseNotRetired')).toContain(`"${LIMITED}" cannot delete`);
    expect(await releasesIn(space)).toEqual(['new', 'old']);
    expect(await configMaps(space)).toEqual(['new', 'old']);

    await permit('*');
    await bundle.settled();
    expect(await releasesIn(space)).toEqual(['new']);
  });

  test('if a kind of the old manifest cannot be discovered', async () => {
    const space = await bed.space();
    const bundle = new Bundle(space);
    await plant(space, bundle, [configMap('old'), object('gone.example.com/v1', 'Thing', 'thing')]);
    await ok(bundle.deploy({ space, release: 'new', objects: fresh }));
    expect(await reported(space, 'ReleaseNotRetired')).toContain('does not serve Thing');
    expect(await releasesIn(space)).toEqual(['new', 'old']);
  });

  test('that an old record lists but does not own', async () => {
    const [space, victim] = [await bed.space(), await bed.space()];
    const bundle = new Bundle(space);
    await ok(victim.apply([configMap('precious')]));
    await plant(space, bundle, [configMap('precious', { namespace: victim.name })]);
    await ok(bundle.deploy({ space, release: 'new', objects: fresh }));
    expect(await reported(space, 'ReleaseRetired')).toContain('deleted no object');
    expect(await configMaps(victim)).toEqual(['precious']);
  });

  test.for([
    ['corrupt', () => Buffer.from([0x1f, 0x8b, 1, 2, 3]), 'is corrupt'],
    ['oversized', bomb, 'unpacks past 16 MiB'],
  ])('for a payload that is %s, and the write is allowed', async ([, payload, cause]) => {
    const subject = await deployed(old);
    const write = (verb, status) =>
      ok(
        bed.run(
          'kubectl',
          [verb, '-f', '-', `--namespace=${subject.space.name}`, `--as=${AGENT}`],
          toYaml([releaseRecord('new', payload(), { status })]),
        ),
      );
    await write('create', 'pending-install');
    expect((await write('replace', 'deployed')).stderr).toContain(cause);
    await expectUntouched(subject, ['old']);
  });
});

function plant(space, bundle, objects) {
  const record = releaseRecord('old', bundlePayload(bundle.id, toYaml(objects)));
  return bed.api('POST', space.path('v1', 'secrets'), record, { 'impersonate-user': AGENT });
}

test.concurrent('going back to the first release retires the second', async () => {
  const hook = job({ annotations: { 'helm.sh/hook': 'pre-delete' } });
  const { space, bundle, rename } = await deployed([configMap('old'), hook]);
  await ok(rename([configMap('new')]));
  await reported(space, 'ReleaseNotRetired');
  await ok(bundle.deploy({ space, release: 'old', objects: [configMap('old')] }));
  await eventually(() => releasesIn(space)).toEqual(['old']);
  expect(await configMaps(space)).toEqual(['old']);
});

async function giveClaim(space, name) {
  const { uid } = (await bed.api('GET', space.path('apps/v1', `statefulsets/${name}`))).metadata;
  const ownerReferences = [{ apiVersion: 'apps/v1', kind: 'StatefulSet', name, uid }];
  await ok(space.apply([claim(`${name}-0`, { ownerReferences })]));
}

describe.concurrent('nothing is blocked', () => {
  /** Another bundle adopts the object, and then the first one drops it. */
  async function moved(thing) {
    const { space, bundle } = await deployed([thing, configMap('stays')], { tool: 'helm4' });
    const adopter = new Bundle(space, 'helm4', `adopter-${space.name}`);
    await ok(adopter.deploy({ space, release: 'adopter', objects: [thing], helm: { takeOwnership: true } }));
    return { space, drop: () => bundle.deploy({ space, release: 'old', objects: [configMap('stays')] }) };
  }

  test('when an object moves to another bundle', async () => {
    await ok((await moved(configMap('moved'))).drop());
  });

  test('when a claim moves to another bundle, once it has the annotation that the refusal names', async () => {
    const { space, drop } = await moved(claim('data'));
    const original = await liveObjects(space);
    expect(await fails(drop())).toContain('helm.sh/resource-policy=keep');
    await ok(space.kubectl('annotate', 'pvc', 'data', 'helm.sh/resource-policy=keep'));
    await ok(drop());
    expect(await liveObjects(space)).toEqual(original);
  });

  test('by an old release that cannot finish its uninstall', async () => {
    const hook = job({ outcome: 'fail', annotations: { 'helm.sh/hook': 'pre-delete' } });
    const { space, bundle, rename } = await deployed([configMap('old'), hook], { tool: 'helm4' });
    await ok(rename([configMap('new'), configMap('dropped')]));
    await bundle.settled();
    await fails(bundle.sweep(space, 'old'));
    expect((await newestRecord(space, 'old')).labels.status).toBe('uninstalling');
    await ok(rename([configMap('new')]));
    expect(await configMaps(space)).toEqual(['new', 'old']);
  });

  test.for([
    ['ClusterRole', object('rbac.authorization.k8s.io/v1', 'ClusterRole', 'unobserved')],
    ['CRD', definition('unobserved')],
    ['Namespace', object('v1', 'Namespace', 'unobserved')],
  ])('by a shared %s of releases that jobgate does not observe', async ([, thing]) => {
    const { space, bundle, rename } = await deployed([thing], { tool: 'helm4', namespace: UNGUARDED });
    await ok(rename([thing], { helm: { takeOwnership: true } }));
    await fails(bundle.sweep(space, 'old'));
    await eventually(() => releasesIn(space)).toEqual(['new']);
    await until(async () => (await notesOf(bed, bundle.id, 'uninstall,settle')).length === 0);
    const { metadata } = JSON.parse((await ok(bed.kubectl('get', thing.kind, thing.metadata.name, '-o=json'))).stdout);
    expect([metadata.deletionTimestamp, metadata.annotations['jobgate.io/held-for']]).toEqual([undefined, undefined]);
    // Anyone there may have written the record, so its manifest was not applied with the agent's rights.
    expect((await readPayload(await newestRecord(space, 'new'))).appliesServerSide).toBe(false);
  });

  test('by an uninstall that was refused an object, and has removed the definition of another', async () => {
    const space = await bed.space();
    const bundle = new Bundle(space, 'helm4');
    const first = [configMap('adopted'), definition('passing')];
    await begin({}, space, () => ok(space.apply([configMap('adopted')])));
    await ok(bundle.deploy({ space, release: 'old', objects: first, helm: { takeOwnership: true } }));
    const objects = [...first, object('passing.example.com/v1', 'Thing', 'thing')];
    await until(() => ok(bundle.deploy({ space, release: 'old', objects })));
    await fails(bundle.sweep(space, 'old'));
    await eventually(async () => [await releasesIn(space), await configMaps(space)]).toEqual([[], []]);
  });

  /** A bundle whose release `new` has been handed the claim `data`. */
  async function handedOver() {
    const subject = await deployed([claim('data')], { tool: 'helm4' });
    await ok(subject.rename([claim('data')]));
    await subject.bundle.settled();
    return subject;
  }

  test('by a handed-over claim of a release that a backup has restored', async () => {
    const { space, bundle } = await handedOver();
    await until(async () => (await notesOf(bed, bundle.id, 'settle')).length === 0);
    const { name, labels, data } = await newestRecord(space, 'new');
    await bed.api('DELETE', space.path('v1', `secrets/${name}`));
    await bed.api('POST', space.path('v1', 'secrets'), { metadata: { name, labels }, type: RECORD_TYPE, data });
    await fails(bundle.sweep(space, 'new'));
    await afterWorkersLook(bundle);
    expect([await releasesIn(space), Object.keys(await liveObjects(space))]).toEqual([[], ['data']]);
  });

  test('by a handed-over claim, while the next release has failed and does not declare it', async () => {
    const { space, bundle } = await handedOver();
    await fails(bundle.deploy({ space, release: 'third', objects: INVALID.objects.slice(-1) }));
    await fails(bundle.sweep(space, 'new'));
    await afterWorkersLook(bundle);
    expect([await releasesIn(space), Object.keys(await liveObjects(space))]).toEqual([['third'], ['data']]);
  });

  test('by a handed-over StatefulSet, for an account that may not list claims', async () => {
    const objects = [object('apps/v1', 'StatefulSet', 'db', { spec: deployment('db').spec })];
    const { space, bundle, rename } = await deployed(objects);
    await ok(rename(objects));
    await bundle.settled();
    const user = `system:serviceaccount:${AGENT_NAMESPACE}:no-claims`;
    await ok(
      space.apply(grant(user, [{ apiGroups: ['', 'apps'], resources: ['secrets', 'statefulsets'], verbs: ['*'] }])),
    );
    await until(() => ok(space.kubectl('auth', 'can-i', 'list', 'secrets', `--as=${user}`)));
    await ok(rename([], { user }));
    expect(await space.names('apps/v1', 'statefulsets')).toEqual([]);
  });

  test('by a pre-delete hook that keeps failing, once its release is wanted again', async () => {
    const hook = job({ outcome: 'fail', annotations: { 'helm.sh/hook': 'pre-delete' } });
    const { space, bundle } = await deployed([...OLD.objects, hook], { tool: 'helm4' });
    const original = await liveObjects(space);
    await bundle.ask({ space, ...NEW });
    await fails(bundle.sweep(space, 'old'));
    await bundle.ask({ space, ...OLD });
    await afterWorkersLook(bundle, 10);
    await ok(bundle.reconcile());
    expect(await liveObjects(space)).toEqual(original);
  });

  test('by the Namespace that Helm creates for the new release', async () => {
    const { space: home, bundle } = await deployed([configMap('settings')], { tool: 'helm4' });
    const space = new Space(bed, `${home.name}-next`);
    const objects = [object('v1', 'Namespace', space.name), configMap('settings')];
    // Client-side, Helm trips over the Namespace that it has just created. The agent's retry is an upgrade, which adopts.
    const install = bundle.deploy({ space, release: 'new', objects, flags: ['--create-namespace'] });
    expect(await fails(install)).toContain('already exists');
    await ok(bundle.reconcile());
    await eventually(() => releasesIn(home)).toEqual([]);
  });
});

/** Rewrites parts of the payload of a release's newest record. */
async function editRecord(space, release, { info = {}, ...rest }) {
  const { name, data } = await newestRecord(space, release);
  const payload = JSON.parse(gunzipSync(Buffer.from(atob(data.release), 'base64')));
  const edited = releaseRecord(release, { ...payload, ...rest, info: { ...payload.info, ...info } });
  await bed.api('PATCH', space.path('v1', `secrets/${name}`), { data: edited.data }, { 'impersonate-user': AGENT });
}

/** Resolves once the worker has looked at the note of the bundle's uninstall, as it would be minutes later. */
async function afterWorkersLook(bundle, minutes = 1) {
  const [{ metadata }] = await notesOf(bed, bundle.id, 'uninstall');
  const note = `/api/v1/namespaces/${metadata.namespace}/configmaps/${metadata.name}`;
  const time = new Date(Date.now() - minutes * 60_000).toISOString();
  // The API server ignores a write that changes nothing but these times.
  const managedFields = [{ ...metadata.managedFields[0], manager: `earlier-${minutes}`, time }];
  await bed.api('PATCH', note, { metadata: { managedFields } });
  // The worker takes notes in turn, so it has seen that one once it has worked off a later one.
  await deployed([configMap('later')]);
}

/** Keeps an uninstall waiting, with the record read and nothing deleted, until the test ends its pod. */
const SLOW_DELETE_HOOK = job({ outcome: 'run', annotations: { 'helm.sh/hook': 'pre-delete' } });

describe.concurrent('nothing is lost', () => {
  const deleteAs = (user, space, name) => space.kubectl('delete', name, `--as=${user}`);

  test("that is not the bundle's own, since the new release may not adopt it unless told to", async () => {
    const { space, bundle, rename } = await deployed(OLD.objects, { tool: 'helm4' });
    await ok(space.apply([claim('theirs')]));
    const original = await liveObjects(space);
    const objects = [...NEW.objects, claim('theirs')];
    expect(await fails(rename(objects))).toContain(`would take over PersistentVolumeClaim ${space.name}/theirs`);
    expect([await releasesIn(space), await liveObjects(space)]).toEqual([['old'], original]);

    const owner = ['meta.helm.sh/release-name=new', `meta.helm.sh/release-namespace=${space.name}`];
    await ok(space.kubectl('annotate', 'pvc', 'theirs', ...owner));
    await ok(bundle.reconcile());
  });

  test('to a sweep that goes on deleting after its release has been retired', async () => {
    const { space, bundle, rename } = await deployed(OLD.objects, { tool: 'helm4' });
    const outsiders = [claim('theirs'), object('v1', 'Namespace', `${space.name}-theirs`), definition(space.name)];
    await begin({}, space, () => ok(space.apply(outsiders)));
    await fails(rename([...HOOK_FAILS.objects, ...outsiders, SLOW_DELETE_HOOK], { helm: { takeOwnership: true } }));
    await bundle.ask({ space, ...OLD });
    const sweep = bundle.sweep(space, 'new');
    await space.running();
    await eventually(() => releasesIn(space)).toEqual(['old']);
    await space.finish('succeed');
    await sweep;
    expect(await deletionTimes(space, outsiders)).toEqual([undefined, undefined, undefined]);
  });

  test('to such a sweep, once the hold on a Namespace that the retired release had adopted is lifted', async () => {
    const shared = object('v1', 'Namespace', 'adopted-and-left');
    const { space, bundle, rename } = await deployed([shared], { tool: 'helm4' });
    await fails(rename([shared, ...INVALID.objects, SLOW_DELETE_HOOK]));
    await bundle.settled();
    await bundle.ask({ space, release: 'old', objects: [shared] });
    const sweep = bundle.sweep(space, 'new');
    await space.running();
    await until(async () => (await notesOf(bed, bundle.id, 'handover,uninstall,settle')).length === 0);
    await space.finish('succeed');
    await sweep;
    expect(await deletionTimes(space, [shared])).toEqual([undefined]);
  });

  test('to such a sweep, if a person has retired the release', async () => {
    const { space, bundle, rename } = await deployed([claim('archive'), SLOW_DELETE_HOOK], { tool: 'helm4' });
    await ok(rename([configMap('new')]));
    await bundle.settled();
    const sweep = bundle.sweep(space, 'old');
    await space.running();
    // Otherwise the command would leave a release that shares nothing to Fleet, which runs its hooks.
    await editRecord(space, 'old', { hooks: [] });
    await ok(bed.jobgate('retire', `${space.name}/old`, '--yes'));
    await space.finish('succeed');
    await sweep;
    expect(Object.keys(await liveObjects(space))).toEqual(['new', 'archive']);
  });

  test.for([
    ['adopts and drops it', [[claim('archive')], []]],
    ['has it as a hook', [[claim('archive', { annotations: { 'helm.sh/hook': 'pre-upgrade' } })]]],
  ])('but a claim that a retired release left goes once another %s', async ([, upgrades]) => {
    const { space, bundle, rename } = await deployed(OLD.objects, { tool: 'helm4' });
    const { archive } = await liveObjects(space);
    await ok(rename(NEW.objects));
    await bundle.settled();
    expect(await fails(deleteAs(AGENT, space, 'pvc/archive'))).toContain(`retired release ${space.name}/old`);
    for (const added of upgrades) await ok(rename([...NEW.objects, ...added]));
    expect((await liveObjects(space)).archive).not.toBe(archive);
  });

  test.for([
    ['deployed', OLD],
    ['only failed', { objects: [...OLD.objects, ...INVALID.objects.slice(-1)] }],
  ])('to an upgrade that drops a claim just handed over by a release that has %s', async ([, { objects }]) => {
    const space = await bed.space();
    const bundle = new Bundle(space, 'helm4');
    const rename = (objects) => bundle.deploy({ space, release: 'new', objects });
    await bundle.deploy({ space, release: 'old', objects });
    const { data } = await liveObjects(space);
    await ok(rename(NEW.objects));
    await bundle.settled();
    expect(await fails(rename([]))).toContain('remove its annotation jobgate.io/handed-over');
    expect(await liveObjects(space)).toEqual({ data, archive: expect.any(String) });
    await ok(space.kubectl('annotate', 'pvc', 'data', 'jobgate.io/handed-over-'));
    await ok(bundle.reconcile());
    expect(Object.keys(await liveObjects(space))).toEqual(['archive']);
  });

  test('but after a rename that only failed, an upgrade drops a claim as ever', async () => {
    const { space, bundle, rename } = await deployed(OLD.objects, { tool: 'helm4' });
    await fails(rename(INVALID.objects));
    await ok(bundle.deploy({ space, ...OLD }));
    await eventually(() => releasesIn(space)).toEqual(['old']);
    await ok(bundle.deploy({ space, release: 'old', objects: [] }));
    expect(await liveObjects(space)).toEqual({});
  });

  test('that jobgate could not guard, since the new release may not adopt a claim in kube-system', async () => {
    const objects = [claim('unguarded', { namespace: 'kube-system' })];
    const { rename } = await deployed(objects, { tool: 'helm4' });
    expect(await fails(rename(objects))).toContain(
      'kube-system/unguarded, which is in a namespace that jobgate cannot',
    );
  });

  test("before its release's pre-delete hook has ended, even just after a handover", async () => {
    const { space, bundle, rename } = await deployed(OLD.objects, { tool: 'helm4' });
    await ok(rename([...NEW.objects, SLOW_DELETE_HOOK]));
    await bundle.settled();
    const sweep = fails(bundle.sweep(space, 'new'));
    await space.running();
    await afterWorkersLook(bundle);
    expect(await configMaps(space)).toEqual(['only-new', 'shared']);
    await space.finish('succeed');
    await sweep;
  });

  test('with the object that owns it: a claim keeps its StatefulSet', async () => {
    const { spec } = deployment('db');
    const database = object('apps/v1', 'StatefulSet', 'db', { spec });
    const { space, rename } = await deployed([database, configMap('shared')]);
    await giveClaim(space, 'db');
    await ok(rename([configMap('shared')]));
    expect(await reported(space, 'ReleaseRetired')).toContain('PersistentVolumeClaim db-0 would go with it');
    expect(await space.names('apps/v1', 'statefulsets')).toEqual(['db']);
  });

  test.for([
    ['claim', (metadata) => claim('data', metadata)],
    ['Secret', (metadata) => object('v1', 'Secret', 'data', { metadata })],
  ])('to an install hook that would replace its %s', async ([, make]) => {
    const hook = make({ annotations: { 'helm.sh/hook': 'pre-install' } });
    const { space, rename } = await deployed([hook, configMap('shared')], { tool: 'helm4' });
    const uid = async () => (await ok(space.kubectl('get', hook.kind, 'data', '-o=jsonpath={.metadata.uid}'))).stdout;
    const original = await uid();
    expect(await fails(rename([hook, configMap('shared')]))).toContain(`would delete ${hook.kind} ${space.name}/data`);

    const owner = ['meta.helm.sh/release-name=new', `meta.helm.sh/release-namespace=${space.name}`];
    await ok(space.kubectl('annotate', hook.kind, 'data', ...owner));
    await ok(rename([make({}), configMap('shared')]));
    expect(await uid()).toBe(original);
  });

  test('with the owner of a claim, to a sweep that follows a missed revert', async () => {
    const objects = [object('apps/v1', 'StatefulSet', 'db', { spec: deployment('db').spec }), configMap('shared')];
    const { space, bundle, rename } = await deployed(objects, { tool: 'helm4' });
    await giveClaim(space, 'db');
    await ok(rename(objects));
    await bundle.settled();
    await bundle.sweep(space, 'new');
    await eventually(() => releasesIn(space)).toEqual([]);
    expect([await space.names('apps/v1', 'statefulsets'), await configMaps(space)]).toEqual([['db'], []]);
  });

  test('to a sweep that read the old record before it was retired, while a person may still delete', async () => {
    const { space, bundle, rename } = await deployed(OLD.objects);
    await ok(rename(NEW.objects));
    await until(async () => (await notesOf(bed, bundle.id, 'handover,settle')).length === 0);
    expect(await fails(deleteAs(AGENT, space, 'pvc/data'))).toContain(`release ${space.name}/new declares it`);
    await ok(deleteAs(OTHER_AGENT, space, 'pvc/data'));
  });

  test.for([
    ['to a sweep that follows a revert which the management cluster has missed', [], ['archive', 'data']],
    ['to that sweep, if the agent has been away for an hour', ['first_deployed', 'last_deployed'], ['archive', 'data']],
    ['but once the agent has deployed an hour later, an uninstall takes the claim', ['first_deployed'], ['archive']],
  ])('%s', async ([, backdated, left]) => {
    const { space, bundle, rename } = await deployed(OLD.objects, { tool: 'helm4' });
    const { data } = await liveObjects(space);
    await ok(rename(NEW.objects));
    await bundle.settled();
    const time = new Date(Date.now() - 61 * 60_000).toISOString();
    if (backdated.length > 0) {
      await ok(space.kubectl('annotate', 'pvc', 'data', '--overwrite', `jobgate.io/handed-over=${time}`));
      await until(async () => (await notesOf(bed, bundle.id, 'settle')).length === 0);
      await editRecord(space, 'new', { info: Object.fromEntries(backdated.map((key) => [key, time])) });
    }
    await bundle.sweep(space, 'new');
    await eventually(() => releasesIn(space)).toEqual([]);
    expect(Object.keys(await liveObjects(space))).toEqual(left);
    await ok(bundle.deploy({ space, ...OLD }));
    expect((await liveObjects(space)).data === data).toBe(left.includes('data'));
  });

  test('when the bundle is reverted while a sweep waits for a hook of the old release', async () => {
    const { space, bundle } = await deployed([...OLD.objects, SLOW_DELETE_HOOK], { tool: 'helm4' });
    const original = await liveObjects(space);
    await bundle.ask({ space, ...NEW });
    const sweep = bundle.sweep(space, 'old');
    await space.running();
    await bundle.ask({ space, ...OLD });
    await afterWorkersLook(bundle);
    // A record that was installed afresh now would be overwritten by the sweep.
    expect(await releasesIn(space)).toEqual(['old']);
    await space.finish('succeed');
    await sweep;
    await eventually(() => releasesIn(space)).toEqual([]);
    await ok(bundle.reconcile());
    expect(await liveObjects(space)).toEqual(original);
  });

  test('when the bundle is reverted while the new release is being installed', async () => {
    const { space, bundle, rename } = await deployed(OLD.objects);
    const original = await liveObjects(space);
    const install = ok(
      rename([...NEW.objects, job({ outcome: 'run', annotations: { 'helm.sh/hook': 'post-install' } })]),
    );
    await space.running();
    await bundle.ask({ space, ...OLD });
    await space.finish('succeed');
    await install;
    await ok(bundle.reconcile());
    await eventually(() => releasesIn(space)).toEqual(['old']);
    expect(await liveObjects(space)).toEqual(original);
  });

  test('when a handover is reverted to a release under helm.atomic, even if that fails', async () => {
    const helm = { atomic: true };
    const { space, bundle, rename } = await deployed(OLD.objects, { helm });
    const { data, shared } = await liveObjects(space);
    await ok(rename(NEW.objects));
    await bundle.settled();
    const back = (objects) =>
      bundle.deploy({ space, release: 'old', objects, helm, flags: ['--atomic', '--timeout=5s'] });
    await fails(back(INVALID.objects));
    await eventually(() => releasesIn(space)).toEqual(['new']);
    await ok(back(OLD.objects.slice(0, 2)));
    await bundle.settled();
    expect(await liveObjects(space)).toMatchObject({ data, shared });
  });

  test('of a release that a backup has restored, but a record elsewhere pins nothing', async () => {
    const { space, bundle } = await deployed([configMap('kept'), configMap('pinned')]);
    const elsewhere = await bed.space();
    const plantAs = (home, name) =>
      ok(
        home.apply([
          releaseRecord('restored', bundlePayload(bundle.id, toYaml([configMap(name, { namespace: space.name })]))),
        ]),
      );
    await plantAs(space, 'kept');
    await plantAs(elsewhere, 'pinned');
    await fails(bundle.sweep(space, 'old'));
    await eventually(() => releasesIn(space)).toEqual(['restored']);
    expect(await configMaps(space)).toEqual(['kept']);
  });
});

/** Takes a bundle through the steps of a history, with the stand-in agent. */
async function player(history: History, role = history.needsLocal ? 'local' : 'downstream') {
  const [space, home] = [
    await bed.space(role === 'control' ? UNGUARDED : {}),
    await bed.space(role === 'control' ? UNGUARDED : {}),
  ];
  const bundle = new Bundle(home, 'helm4');
  bundle.isLocal = role === 'local';
  const subject = { space, id: bundle.id, path: bundle.path, role };
  const original = await begin(history, space, () => ok(bundle.deploy({ space, ...OLD })));
  let [wanted, isAgentUp] = [OLD, true];
  const isWatched = () => installation.replicas.length > 0;
  const unwanted = async () => (await releasesIn(space)).filter((release) => release !== wanted?.release);

  async function take(step: Step) {
    if (step === 'delete bundle') {
      wanted = undefined;
      await bed.api('DELETE', bundle.path);
    } else if (typeof step === 'string') {
      isAgentUp = step !== 'agent down';
    } else {
      wanted = step;
      await bundle.ask({ space, ...step });
    }
    // The worse order: an agent that has just started sweeps before it deploys.
    if (step === 'sweep') {
      for (const release of await unwanted()) {
        await bundle.sweep(space, release);
        const mayEnd = isWatched() && (!wanted || (await releasesIn(space)).includes(wanted.release));
        if (mayEnd) await until(async () => !(await unwanted()).includes(release));
      }
    }
    if (isAgentUp && wanted && !(step === 'sweep' && wanted.flaw)) await bundle.reconcile();
    if (isWatched()) await quiet(subject);
  }

  return {
    async take(steps: Step[]) {
      for (const step of steps) await take(step);
    },
    check: () => expectOutcome(history, subject, original, () => wantedAfter(history) && bundle.reconcile()),
    subject,
  };
}

describe.concurrent('a rename that', () => {
  const play = async (history, role?) => {
    const { take, check } = await player(history, role);
    await take(history.steps);
    await check();
  };
  for (const history of HISTORIES.filter(({ outage }) => !outage)) test(history.name, () => play(history));
  test.for(HISTORIES.filter(({ name }) => /^(succeeds|fails and is reverted exactly)$/.test(name)))(
    '$name, without jobgate',
    (history) => play(history, 'control'),
  );
});

test('of two replicas, one does the retiring, and no payload reaches a log', async () => {
  const logs = installation.replicas.map(({ daemon }) => daemon.log());
  expect(logs.filter((log) => log.includes('"msg":"retired release'))).toHaveLength(1);
  expect(logs.join('')).not.toMatch(/H4sI|SDRzS|apiVersion/);
});

describe('through an outage', () => {
  const histories = HISTORIES.filter(({ outage }) => outage);
  let players;
  let deletions;
  beforeAll(async () => {
    players = await Promise.all(histories.map((history) => player(history)));
    const all = (stepsOf) => Promise.all(players.map(({ take }, index) => take(stepsOf(histories[index]))));
    await all(({ steps }) => steps);
    const { space } = await deployed([configMap('a'), claim('b'), claim('c')]);
    await ok(space.apply([claim('d')]));
    for (const replica of [...installation.replicas]) await installation.removeReplica(replica);
    await all(({ outage }) => outage.during);
    const attempt = (name, user) => space.kubectl('delete', name, `--as=${user}`);
    deletions = [
      await attempt('configmap/a', AGENT),
      await attempt('pvc/b', AGENT),
      await attempt('pvc/c', OTHER_AGENT),
      await attempt('pvc/d', AGENT),
    ];
    await installation.addReplica();
    await Promise.all(players.map(({ subject }) => quiet(subject)));
    await all(({ outage }) => ['agent up', ...outage.after]);
  });

  test("the agent's deletion of any claim waits, and no other does", () => {
    expect(deletions.map(({ code }) => code === 0)).toEqual([true, false, true, false]);
  });

  test("the refusal quotes the webhook's URL, whose token opens no other route", async () => {
    const { data } = await bed.api('GET', `/api/v1/namespaces/${HOME}/secrets/jobgate-certs`);
    expect(deletions[1].stderr).toMatch(/held-deletions\/\w+/);
    expect(deletions[1].stderr).not.toContain(atob(data.token));
  });

  for (const [index, { name }] of histories.entries())
    test.concurrent(`a rename that ${name}`, () => players[index].check());
});

test(`with failClosed=all, nothing is lost to a rename that ${FAILING_CLOSED.name}`, async () => {
  await installation.upgrade({ releases: { failClosed: 'all' } }, '--reuse-values');
  const { take, check, subject } = await player(FAILING_CLOSED);
  await take(FAILING_CLOSED.steps);
  await installation.removeReplica(installation.replicas[0]);
  await take(FAILING_CLOSED.outage.during);
  await installation.addReplica();
  await quiet(subject);
  await take(['agent up', ...FAILING_CLOSED.outage.after]);
  await check();
});

test("with failClosed=none, the agent's deletion of a claim does not wait for jobgate", async () => {
  const { space } = await deployed([claim('data')]);
  await installation.removeReplica(installation.replicas[0]);
  const deletion = () => space.kubectl('delete', 'pvc/data', `--as=${AGENT}`);
  expect(await fails(deletion())).toContain('held-deletions');
  await installation.upgrade({ releases: { failClosed: 'none' } }, '--reuse-values');
  await eventually(deletion).toMatchObject({ code: 0 });
});
