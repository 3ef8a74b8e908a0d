import { describe, expect, test } from 'vitest';
import { fleetJobName } from '../../src/fleet/names.ts';
import { REPO } from '../fixtures/gitrepo-cases.ts';
import { AGENT_NAMESPACE, Bundle, prepareAgent, releasesIn } from '../support/agent.ts';
import { eventually } from '../support/eventually.ts';
import { fails, jobgate, ok } from '../support/exec.ts';
import { INVALID, liveObjects, NEW, OLD } from '../support/histories.ts';
import { Installation } from '../support/installation.ts';
import { configMap, deployment, fleet, grant, job, object } from '../support/objects.ts';
import { mend } from '../support/remedy.ts';
import { useBed } from '../support/suite.ts';
import { nextSecond, until } from '../support/until.ts';

const bed = useBed();

async function audit(...flags: string[]) {
  const { code, stdout, stderr } = await bed.jobgate('audit', '--output=json', ...flags);
  expect(stderr).toBe('');
  const report = JSON.parse(stdout);
  expect(code).toBe(report.findings.length > 0 ? 1 : 0);
  return report;
}

const findingsIn = async (space) => (await audit(`--namespace=${space.name}`)).findings;

async function duplicates(helm = {}, isLocal = true) {
  const space = await bed.space();
  const bundle = new Bundle(space);
  bundle.isLocal = isLocal;
  await ok(bundle.deploy({ space, release: 'old', objects: [configMap('shared'), configMap('old')] }));
  await bundle.deploy({ space, release: 'new', objects: [configMap('shared')], helm });
  return { space, bundle };
}

test('an empty cluster has no findings, and what is not installed is said', async () => {
  const { stdout } = await ok(bed.jobgate('audit'));
  expect(stdout).toContain('Skipped missed-deployments: Fleet is not installed');
  expect(stdout).toContain('Skipped installation: jobgate is not installed');
  expect(stdout).toContain('No findings.');
  await prepareAgent(bed);
});

describe.concurrent('audit', () => {
  test('finds missed deployments, and its remedy forces a sync', async () => {
    const space = await bed.space();
    const repo = async (name, bundle, status = {}) => {
      await bed.api(
        'POST',
        space.path('fleet.cattle.io/v1alpha1', 'gitrepos'),
        fleet('GitRepo', name, { spec: { repo: REPO, forceSyncGeneration: 2 } }),
      );
      const handled = { commit: 'c2', updateGeneration: 2, observedGeneration: 1, ...status };
      await bed.api('PATCH', space.path('fleet.cattle.io/v1alpha1', `gitrepos/${name}/status`), { status: handled });
      if (!bundle) return;
      const labels = { 'fleet.cattle.io/repo-name': name, 'fleet.cattle.io/commit': bundle.commit };
      await bed.api(
        'POST',
        space.path('fleet.cattle.io/v1alpha1', 'bundles'),
        fleet('Bundle', name, { metadata: { labels }, spec: { forceSyncGeneration: bundle.sync } }),
      );
    };
    await repo('commit', { commit: 'c1', sync: 2 });
    await repo('first');
    await repo('healthy', { commit: 'c2', sync: 2 });
    await repo('pending', undefined, { updateGeneration: 1 });
    await repo('running');
    await repo('sync', { commit: 'c2', sync: 1 });
    await ok(space.apply([job({ name: fleetJobName('running', REPO, 'c2') })]));

    const findings = await findingsIn(space);
    expect(findings.map(({ problem }) => problem.split(';')[0])).toEqual([
      'commit c2 was missed',
      'it has no Bundles, so its first deployment was probably missed',
      'force sync 2 was missed',
    ]);
    for (const finding of findings) await mend(bed, finding);
    expect(await findingsIn(space)).toEqual([]);
  });

  test('finds migrations in a namespace that is not enabled, across pages', async () => {
    const space = await bed.space({ enabled: false });
    const create = (name) => bed.api('POST', space.path('batch/v1', 'jobs'), job({ name, spec: { suspend: true } }));
    await Promise.all([...Array.from({ length: 210 }, (_, index) => create(`backup-${index}`)), create('z-migrate')]);
    const findings = await findingsIn(space);
    expect(findings).toMatchObject([{ check: 'unguarded-migrations', subject: `Job ${space.name}/z-migrate` }]);
    await mend(bed, findings[0]);
    expect(await findingsIn(space)).toEqual([]);
  });

  test('finds handled Jobs in a namespace that is no longer enabled, and says that the label belongs in Git', async () => {
    const space = await bed.space({ enabled: false, labels: { 'kustomize.toolkit.fluxcd.io/name': 'apps' } });
    const run = (hash) =>
      job({ name: `setup-${hash}`, labels: { 'jobgate.io/name': 'setup', 'jobgate.io/hash': hash } });
    await ok(space.apply([run('0123456789'), run('abcdef0123')]));
    const findings = await findingsIn(space);
    expect(findings).toMatchObject([
      { subject: `Job ${space.name}/setup`, problem: expect.stringMatching(/no longer enabled.*comes from Git/) },
    ]);
    await mend(bed, findings[0]);
    expect(await findingsIn(space)).toEqual([]);
  });

  test('finds a GitRepo whose polling has stopped, and its remedy restarts the poller', async () => {
    const space = await bed.space();
    await ok(bed.apply([deployment('gitjob')], `--namespace=${AGENT_NAMESPACE}`));
    await ok(space.apply([fleet('GitRepo', 'app', { spec: { repo: REPO } })]));
    const poll = (time) => ok(space.writeStatus({ lastPollingTriggered: new Date(time).toISOString() }));
    await poll(Date.now() - 2 * 86_400_000);
    const findings = await findingsIn(space);
    expect(findings).toMatchObject([{ problem: expect.stringContaining('has not polled it since') }]);
    await mend(bed, findings[0]);
    const poller = await bed.api('GET', `/apis/apps/v1/namespaces/${AGENT_NAMESPACE}/deployments/gitjob`);
    expect(poller.spec.template.metadata.annotations).toHaveProperty(['kubectl.kubernetes.io/restartedAt']);
    await poll(Date.now());
    expect(await findingsIn(space)).toEqual([]);
  });

  test.for([
    ['its own earlier release', 'from', true],
    ['the release of a bundle whose path was renamed', 'to', true],
    ['a release on a downstream cluster', 'to', false],
  ])('finds a conflict with %s, and its remedy loses nothing', async ([, id, isLocal]) => {
    const space = await bed.space();
    const [from, to] = ['from', id].map((name) => new Bundle(space, 'helm4', `${name}-${space.name}`));
    from.isLocal = to.isLocal = isLocal;
    await ok(from.deploy({ space, ...OLD }));
    const { archive, data, shared } = await liveObjects(space);
    await fails(to.deploy({ space, ...NEW }));
    await ok(space.apply([fleet('Bundle', to.id)]));
    const [finding, ...others] = await findingsIn(space);
    expect([finding.check, others]).toEqual(['ownership-conflicts', []]);

    const mending = mend(bed, finding);
    const { helm } = await until(async () => (await space.list('fleet.cattle.io/v1alpha1', 'bundles'))[0].spec);
    await ok(to.deploy({ space, ...NEW, helm }));
    await mending;
    if (!isLocal) await mend(bed, { remedy: finding.problem.match(/run "(.*)" on its cluster/)[1] });
    expect(await fails(from.sweep(space, 'old'))).toContain('not found');
    expect(await findingsIn(space)).toEqual([]);
    expect(await liveObjects(space)).toEqual({ archive, data, shared, 'only-new': expect.any(String) });
    expect((await bed.api('GET', space.path('v1', 'configmaps/shared'))).data).toEqual(NEW.data);
  });

  test.for([true, false])('after a revert, retires the newer release (management cluster: %s)', async (isLocal) => {
    const space = await bed.space();
    const bundle = new Bundle(space, 'helm4');
    bundle.isLocal = isLocal;
    await ok(bundle.deploy({ space, ...OLD }));
    const original = await liveObjects(space);
    await fails(bundle.deploy({ space, ...INVALID, helm: { takeOwnership: true } }));
    if (isLocal) expect(await findingsIn(space)).toEqual([]);
    expect((await bundle.deploy({ space, ...OLD })).output).toContain('already applied');
    await fails(bed.jobgate('retire', `${space.name}/old`, '--yes'));

    const findings = await findingsIn(space);
    expect(findings).toMatchObject([{ check: 'duplicate-releases', subject: `Release ${space.name}/new` }]);
    await mend(bed, findings[0]);
    expect(await findingsIn(space)).toEqual([]);
    expect(await liveObjects(space)).toEqual(original);
    expect((await bed.api('GET', space.path('v1', 'configmaps/shared'))).data).toEqual(OLD.data);
    await ok(bundle.deploy({ space, ...OLD, objects: [...OLD.objects, configMap('more')] }));
  });

  test('says what it may not read, and goes on', async () => {
    const space = await bed.space({ enabled: false });
    const reads = [{ apiGroups: ['', 'batch'], resources: ['jobs', 'namespaces'], verbs: ['get', 'list'] }];
    await ok(
      space.apply([
        job(),
        object('v1', 'ServiceAccount', 'viewer'),
        ...grant(`system:serviceaccount:${space.name}:viewer`, reads),
      ]),
    );
    const report = await audit(
      `--namespace=${space.name}`,
      `--kubeconfig=${await bed.kubeconfigOf(space.name, 'viewer')}`,
    );
    expect(report.findings).toMatchObject([{ check: 'unguarded-migrations' }]);
    expect(report.skipped.map(({ reason }) => reason)).toEqual(Array(6).fill(expect.stringContaining('forbidden')));
  });

  test.for([
    [['--context=other'], 'no usable context named "other"'],
    [['--namespace=nowhere'], 'namespace nowhere does not exist'],
    [['--kubeconfig=/nonexistent'], 'cannot read kubeconfig /nonexistent'],
  ])('exits 2 for %s', async ([flags, message]) => {
    expect(await bed.jobgate('audit', ...flags)).toMatchObject({ code: 2, stderr: expect.stringContaining(message) });
  });

  test('exits 2 if the cluster cannot be reached', async () => {
    const kubeconfig = bed.sandbox.controlPlane.writeKubeconfig('closed', 'token', 'https://127.0.0.1:1');
    expect(await jobgate(['audit', `--kubeconfig=${kubeconfig}`])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('ECONNREFUSED'),
    });
  });
});

describe.concurrent('retire', () => {
  test('is the remedy for a duplicate: it prints its plan, and acts only with --yes', async () => {
    const { space } = await duplicates({ takeOwnership: true });
    const old = `${space.name}/old`;
    expect(await findingsIn(space)).toMatchObject([{ check: 'duplicate-releases', remedy: `jobgate retire ${old}` }]);

    const { stdout } = await ok(bed.jobgate('retire', old));
    expect(stdout).toContain(`delete  ConfigMap ${old}`);
    expect(stdout).toContain(`skip    ConfigMap ${space.name}/shared (the successor has it too)`);
    expect(await space.names('v1', 'configmaps')).toEqual(['old', 'shared']);

    await ok(bed.jobgate('retire', old, '--yes'));
    expect(await space.names('v1', 'configmaps')).toEqual(['shared']);
    expect(await findingsIn(space)).toEqual([]);
    expect(await bed.jobgate('retire', `${space.name}/new`, '--yes')).toMatchObject({
      code: 1,
      stdout: expect.stringContaining('the only release'),
    });
  });

  test("declines the newer release, and uses no credentials but the caller's", async () => {
    const { space } = await duplicates({ takeOwnership: true }, false);
    expect(await fails(bed.jobgate('retire', `${space.name}/new`, '--yes'))).toContain('was deployed after');
    const reads = [{ apiGroups: [''], resources: ['*'], verbs: ['get', 'list'] }];
    await ok(
      space.apply([
        object('v1', 'ServiceAccount', 'viewer'),
        ...grant(`system:serviceaccount:${space.name}:viewer`, reads),
      ]),
    );
    const flags = [
      `--successor=${space.name}/new`,
      `--kubeconfig=${await bed.kubeconfigOf(space.name, 'viewer')}`,
      '--yes',
    ];
    expect(await fails(bed.jobgate('retire', `${space.name}/old`, ...flags))).toContain(
      'cannot delete resource "configmaps"',
    );
    expect(await releasesIn(space)).toEqual(['new', 'old']);
  });

  test.for([
    ['shop', 'must have the form NAMESPACE/RELEASE'],
    ['default/absent', 'there is no Helm release default/absent'],
    ['default/a,owner!=x', 'is not a valid value'],
  ])('exits 2 for %s', async ([release, message]) => {
    expect(await bed.jobgate('retire', release)).toMatchObject({ code: 2, stderr: expect.stringContaining(message) });
  });
});

test('an installation is reported while nothing answers it, and a running one exports its own findings', async () => {
  const { space } = await duplicates({ takeOwnership: true });
  const installation = await new Installation(bed).install(
    { releases: { mode: 'warn' }, audit: { interval: '1s' } },
    0,
  );
  const own = async () => (await audit()).findings.filter(({ check }) => check === 'installation');
  const down = await own();
  expect(down).toMatchObject([{ problem: expect.stringContaining('none is running') }]);
  const missed = await bed.space();
  // Times have one-second steps, and only a Job that is younger than its namespace's label counts.
  await nextSecond();
  await ok(missed.apply([job()]));
  const unseen = (await findingsIn(missed)).find(({ check }) => check === 'unguarded-migrations');
  expect(unseen.problem).toContain('without passing through jobgate');
  await eventually(async () => (await mend(bed, unseen)).stdout).toContain('jobgate-');

  expect((await mend(bed, down[0])).stdout).toContain('deployment.apps/jobgate restarted');
  // The sandbox runs no containers, so this is the restarted pod.
  await installation.addReplica();
  await eventually(own).toEqual([]);
  await until(async () => (await installation.metric('jobgate_audit_findings', { check: 'duplicate-releases' })) > 0);
  expect(await installation.metric('jobgate_audit_skipped')).toBe(0);
  expect(await releasesIn(space)).toEqual(['new', 'old']);

  await ok(bed.kubectl('delete', 'mutatingwebhookconfiguration,validatingwebhookconfiguration', 'jobgate'));
  const uncalled = await own();
  expect(uncalled).toMatchObject([{ problem: expect.stringContaining('no webhook configuration') }]);
  await mend(bed, uncalled[0]);
  await eventually(own).toEqual([]);
});
