// The Migration resource and the commands for an incident, with jobgate as the chart installs it.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { describe, expect, test } from 'vitest';
import { CHART } from '../../scripts/generated.ts';
import { adviceOnStatus } from '../../src/audit/runs.ts';
import { selects } from '../../src/cluster/selectors.ts';
import { CLI } from '../../src/sandbox/paths.ts';
import { eventually } from '../support/eventually.ts';
import { fails, ok } from '../support/exec.ts';
import { HOME, Installation } from '../support/installation.ts';
import { APPLY, APPLY_SERVER_SIDE, HELM_3, HELM_4, helm } from '../support/installers.ts';
import { schedulePods } from '../support/logs.ts';
import { configMap, job, object } from '../support/objects.ts';
import { startProxy } from '../support/proxy.ts';
import { releaseRecord } from '../support/records.ts';
import { RELEASED_CHART, released } from '../support/released.ts';
import { mend } from '../support/remedy.ts';
import { stateOf } from '../support/space.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const CRD = '/apis/apiextensions.k8s.io/v1/customresourcedefinitions/migrations.migrations.jobgate.io';
const MIGRATIONS = 'migrations.jobgate.io/v1alpha1';
const HELMS = [HELM_3, HELM_4];
const APPLIES = [APPLY, APPLY_SERVER_SIDE];
/** It patches, so jobgate creates each successor. */
const HELM_3_REPLACING = { ...helm('Helm 3 under replace', 'helm3', 'replace'), policies: { strategy: 'replace' } };

const bed = useBed((bed) => bed.sandbox.addNode());
const installation = new Installation(bed);

const content = (n, outcome = undefined, more = {}) => [job({ image: `shop:${n}`, outcome, ...more })];
const act = (space, verb, ...flags) => bed.jobgate(verb, `${space.name}/db-migrate`, ...flags);
const statusIn = async (space) => (await space.migration())?.status;
/** Oldest first, as in `shop:1 first run Succeeded`. */
const story = async (space) =>
  (await statusIn(space))?.history.map(({ images, reason = '-', result }) => `${images} ${reason} ${result}`).reverse();

function spaceWith(policies = {}, installer = {}) {
  const entries = Object.entries({ ...policies, ...installer.policies });
  return bed.space({ annotations: Object.fromEntries(entries.map(([key, value]) => [`jobgate.io/${key}`, value])) });
}

async function deployed(installer, objects, policies = {}) {
  const space = await spaceWith(policies, installer);
  await ok(installer.deploy(space, objects));
  return space;
}

/** Content 1 runs, and content 2 is queued behind it. */
async function queued(installer) {
  const space = await deployed(installer, content(1, 'run'), { concurrency: 'Queue' });
  await space.running();
  await ok(installer.deploy(space, content(2)));
  return space;
}

async function logs(space, ...flags) {
  await schedulePods(space);
  return (await ok(act(space, 'logs', ...flags))).stdout;
}

async function findings(space) {
  return (await bed.findings(`--namespace=${space.name}`)).filter(({ check }) => check !== 'installation');
}

async function kubeconfigFor(space, clusterRole) {
  const roleRef = { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', name: clusterRole };
  const subjects = [{ kind: 'ServiceAccount', name: 'viewer', namespace: space.name }];
  const binding = object('rbac.authorization.k8s.io/v1', 'RoleBinding', 'viewer', { roleRef, subjects });
  await ok(space.apply([object('v1', 'ServiceAccount', 'viewer'), binding]));
  return `--kubeconfig=${await bed.kubeconfigOf(space.name, 'viewer')}`;
}

describe('an upgrade from the released version', () => {
  test.for(['helm3', 'helm4'])('with %s brings the CRD, which survives an uninstall', async (tool) => {
    const run = (...args) => ok(bed.run(tool, [...args, `--namespace=${HOME}`]));
    await run('install', 'jobgate', RELEASED_CHART, '--create-namespace');
    expect(await bed.find(CRD)).toBeUndefined();
    await run('upgrade', 'jobgate', CHART);
    await run('uninstall', 'jobgate');
    expect((await bed.find(CRD)).metadata.deletionTimestamp).toBeUndefined();
    // The last one stays, so that the next installation has to adopt it.
    if (tool === 'helm3') await ok(bed.kubectl('delete', 'crd', 'migrations.migrations.jobgate.io'));
  });

  /** Stores what the released version left, with the UIDs that this cluster gives. */
  async function leftBehind(name) {
    const [space, uids] = [await bed.space({ name }), {}];
    const jobs = released('4b3d916/jobs')[name];
    for (const [index, { metadata, spec }] of jobs.entries()) {
      const status = index === jobs.length - 1 ? 'deployed' : 'superseded';
      const record = releaseRecord('shop', {}, { revision: index + 1, status });
      const stored = await bed.api('POST', space.path('v1', 'secrets'), record);
      uids[metadata.annotations['jobgate.io/record-uid']] = stored.metadata.uid;
      const annotations = Object.entries(metadata.annotations).map(([key, value]) => [key, uids[value] ?? value]);
      const created = await bed.api('POST', space.path('batch/v1', 'jobs'), {
        metadata: { name: metadata.name, labels: metadata.labels, annotations: Object.fromEntries(annotations) },
        spec: { ...spec, selector: undefined, template: { spec: spec.template.spec } },
      });
      uids[metadata.uid] = created.metadata.uid;
      await space.ran();
    }
    return space;
  }

  test('gives each lineage a Migration, and runs nothing', async () => {
    const [renamed, replaced] = await Promise.all(['receipt', 'replaced'].map(leftBehind));
    await installation.install({}, 1);
    await eventually(() => story(renamed)).toEqual(['shop:1 - Succeeded', 'shop:2 - Succeeded']);
    await eventually(() => story(replaced)).toEqual(['shop:2 - Succeeded']);
    expect([await renamed.ran(), await replaced.ran()]).toEqual([['shop:1', 'shop:2'], ['shop:2']]);
    expect((await renamed.kubectl('get', 'migrations')).stdout).toMatch(
      /^NAME +PHASE +IMAGE +REVISION +STARTED +DURATION\ndb-migrate +Succeeded +shop:2 +2 +\w+ +\d+s\n$/,
    );
  });
});

describe.concurrent('history', () => {
  test.for([...HELMS, HELM_3_REPLACING])(
    '$name: an install, a failed upgrade, its rollback and a fix',
    async (installer) => {
      const version = (n, outcome = undefined) =>
        content(n, outcome, { container: { env: [{ name: 'PASSWORD', value: `hunter${n}` }], args: [`hunter${n}`] } });
      const space = await deployed(installer, version(1), { 'failed-pods': 'Keep' });
      await space.ran();
      const atomic = installer === HELM_4 ? '--rollback-on-failure' : '--atomic';
      // Helm 3 goes on waiting for a failed Job until its timeout.
      await fails(installer.deploy(space, version(2, 'fail'), atomic, '--wait-for-jobs', '--timeout=15s'));
      await space.ran();
      await ok(installer.deploy(space, version(3)));
      await eventually(() => story(space)).toEqual([
        'shop:1 first run Succeeded',
        'shop:2 changed Failed',
        'shop:1 rollback Succeeded',
        'shop:3 changed Succeeded',
      ]);
      const { history } = JSON.parse((await ok(act(space, 'status', '-o', 'json'))).stdout);
      expect(history).toMatchObject(
        [4, 3, 2, 1].map((revision) => ({ revision, release: `${space.name}/shop`, requester: 'admin' })),
      );
      expect(history[2]).toMatchObject({
        failure: { container: 'migrate', exitCode: 1 },
        changes: expect.arrayContaining([expect.stringMatching(/image$/)]),
      });
      expect((await ok(act(space, 'status'))).stdout).toMatch(
        /Failed +shop:2 +2 .*changed +admin\n( {2}changed .*\n)+ {2}failed {3}container migrate exited with 1/,
      );
      expect(JSON.stringify(await space.migration())).not.toContain('hunter');
      expect(await logs(space, '--failed')).toBe('shop:2\tbegan\nFailed\n');
      expect(await logs(space)).toBe('shop:3\tbegan\nSucceeded\n');
    },
  );

  test.for(APPLIES)('$name: waiting tells a failed run from its fix', async (installer) => {
    const space = await deployed(installer, content(1, 'fail'));
    await eventually(() => statusIn(space)).toMatchObject({ phase: 'Failed' });
    const remedy = `jobgate logs ${space.name}/db-migrate --failed`;
    expect(await findings(space)).toMatchObject([{ check: 'unhealthy-migrations', remedy }]);
    await schedulePods(space);
    expect((await mend(bed, { remedy })).stdout).toContain('Failed');
    expect(await installation.metric('jobgate_migrations', { phase: 'Failed' })).toBeGreaterThan(0);
    expect(await installation.metric('jobgate_migration_runs_total', { result: 'Failed' })).toBeGreaterThan(0);
    await eventually(async () => (await space.events('MigrationFailed'))[0]?.message).toContain(remedy);

    const { stdout, stderr } = await ok(installer.deploy(space, content(2, 'run'), '--output=name'));
    expect(stderr).toMatch(/changed: .*containers\/0\/image/);
    const waits = [
      space.kubectl('wait', stdout.trim(), '--for=condition=Complete', '--timeout=60s'),
      space.kubectl('wait', 'migration/db-migrate', '--for=condition=Ready', '--timeout=60s'),
    ];
    await ok(space.kubectl('wait', 'migration/db-migrate', '--for=jsonpath={.status.image}=shop:2', '--timeout=60s'));
    expect((await statusIn(space)).conditions).toMatchObject([{ type: 'Ready', status: 'False' }]);
    expect(await Promise.race([...waits, 'waiting'])).toBe('waiting');
    await space.finish('succeed');
    await Promise.all(waits.map(ok));
    expect(await findings(space)).toEqual([]);
    if (installer.strategy === 'replace') expect(await fails(act(space, 'logs', '--failed'))).toContain('failed-pods');
  });

  test.for(HELMS)('$name: a deleted, forged or restored Migration skips no run', async (installer) => {
    const path = (space, rest = '/db-migrate') => space.path(MIGRATIONS, `migrations${rest}`);
    const settled = (space) => until(async () => (await statusIn(space)).settled);
    const source = await deployed(installer, content(2));
    await settled(source);
    const { status } = await source.migration();

    // It says that content 2 has run, first in an empty namespace and then after content 1.
    const space = await bed.space();
    const copy = object(MIGRATIONS, 'Migration', 'db-migrate', { status });
    await bed.api('POST', path(space, ''), copy);
    await ok(installer.deploy(space, content(2)));
    await space.ran();
    await bed.api('DELETE', path(space));
    await ok(installer.deploy(space, content(1)));
    await eventually(() => statusIn(space)).toMatchObject({ phase: 'Succeeded', image: 'shop:1' });
    await bed.api('PATCH', path(space), { status });
    await ok(installer.deploy(space, content(2)));
    expect(await space.ran()).toEqual(['shop:2', 'shop:1', 'shop:2']);
  });

  test('the view role reads it, and a missing permission or name gets one line', async () => {
    const space = await deployed(APPLY, content(1));
    // The sandbox runs no controller that aggregates roles, so the role is bound by its own name.
    const roles = '/apis/rbac.authorization.k8s.io/v1/clusterroles';
    const [view, ours] = await Promise.all(['view', 'jobgate-view'].map((name) => bed.api('GET', `${roles}/${name}`)));
    expect(view.aggregationRule.clusterRoleSelectors.some((each) => selects(each, ours.metadata.labels))).toBe(true);
    const viewer = await kubeconfigFor(space, 'jobgate-view');
    await eventually(() => statusIn(space)).toMatchObject({ phase: 'Succeeded' });
    expect((await ok(bed.jobgate('status', '-n', space.name, viewer))).stdout).toMatch(
      /^NAMESPACE +NAME +PHASE +IMAGE +REVISION +STARTED +DURATION\n\S+ +db-migrate +Succeeded +shop:1 +<none> /,
    );
    const [run] = await space.jobNames();
    for (const [args, words] of [
      [['status', viewer], 'cannot list resource "migrations"'],
      [['skip', `${space.name}/db-migrate`, viewer], 'is forbidden'],
      [['status', `${space.name}/other`], 'there is no Migration'],
      [['logs', 'other', '-n', space.name], 'there is no migration'],
      [['rerun', `${space.name}/other`], 'there is no Job'],
      [['skip', `${space.name}/${run}`], `the migration ${space.name}/db-migrate;`],
      [['resume', 'db-migrate'], 'NAMESPACE/NAME'],
    ]) {
      const { code, stderr } = await bed.jobgate(...args);
      expect([code, stderr.split('\n')]).toEqual([2, [expect.stringContaining(words), '']]);
    }
  });

  test('logs follows a run to its end', async () => {
    const space = await deployed(APPLY, content(1, 'run'));
    await space.running();
    await schedulePods(space);
    const child = spawn(process.execPath, [CLI, 'logs', `${space.name}/db-migrate`, '-f'], { env: bed.sandbox.env });
    let printed = '';
    child.stdout.on('data', (chunk) => (printed += chunk));
    const closed = once(child, 'close');
    await eventually(() => printed).toEqual('shop:1\tbegan\n');
    await space.finish('succeed');
    expect([(await closed)[0], printed]).toEqual([0, 'shop:1\tbegan\nSucceeded\n']);
  });

  test('logs finds the failure of an init container that keeps crashing', async () => {
    const pod = { restartPolicy: 'OnFailure', initContainers: [{ name: 'check', image: 'check:1' }] };
    const space = await deployed(APPLY, content(1, 'stuck', { pod }));
    const { metadata } = await until(async () => (await space.list('v1', 'pods'))[0]);
    expect(await fails(act(space, 'logs'))).toContain('has started no container');
    const ref = { namespace: space.name, name: 'db-migrate' };
    const advice = await until(async () => adviceOnStatus(ref, await statusIn(space), Date.now() + 3_600_000));
    expect((await mend(bed, advice)).stdout).toMatch(new RegExp(`Name: +${metadata.name}`));
    expect(await fails(act(space, 'logs', '--failed'))).toContain('has failed');
    const write = (status) => bed.api('PATCH', space.path('v1', `pods/${metadata.name}/status`), { status });
    const [state, lastState] = [{ waiting: { reason: 'CrashLoopBackOff' } }, { terminated: { exitCode: 3 } }];
    await write({ initContainerStatuses: [{ name: 'check', image: 'check:1', state, lastState }] });
    expect(await logs(space, '--failed')).toBe('check:1\tbegan\nCrashed\n');
    await write({ phase: 'Failed' });
  });

  test('audit finds stale inputs, and the other Jobs of a release', async () => {
    const objects = (key) => [
      { ...configMap('scripts'), data: { key } },
      ...content(1, undefined, { container: { envFrom: [{ configMapRef: { name: 'scripts' } }] } }),
      job({ name: 'create-user', image: 'user:1' }),
      job({ name: 'report-1-2-3', image: 'user:1' }),
    ];
    const space = await deployed(HELM_3_REPLACING, objects('a'), { inputs: 'ConfigMaps' });
    await space.ran();
    await ok(HELM_3_REPLACING.deploy(space, objects('b')));
    await until(async () => (await statusIn(space)).conditions.some(({ type }) => type === 'Stale'));
    const found = await findings(space);
    expect(found).toMatchObject([
      { check: 'unhandled-jobs', remedy: `kubectl label job create-user -n ${space.name} jobgate.io/migration=true` },
      { check: 'unhealthy-migrations', remedy: `jobgate rerun ${space.name}/db-migrate --yes` },
    ]);
    for (const finding of found) await mend(bed, finding);
    await eventually(() => findings(space)).toEqual([]);
  });
});

/** Neither runs it again nor conflicts, and new content still runs. */
async function expectLifeToGoOn(installer, space, current, ran) {
  await ok(installer.deploy(space, current));
  expect(await space.ran()).toEqual(ran);
  await ok(installer.deploy(space, content(9, undefined, { spec: { parallelism: 2, completions: 1 } })));
  expect(await space.ran()).toEqual([...ran, 'shop:9']);
}

describe.concurrent('rerun', () => {
  test.for([...HELMS, HELM_3_REPLACING, ...APPLIES])('$name: runs the content exactly once more', async (installer) => {
    const space = await deployed(installer, content(1));
    await space.ran();
    await ok(installer.deploy(space, content(1)));
    expect((await ok(act(space, 'rerun'))).stdout).toContain('Nothing was changed');
    expect(await space.ran()).toEqual(['shop:1']);
    await ok(act(space, 'rerun', '--yes'));
    await eventually(() => story(space)).toEqual(['shop:1 first run Succeeded', 'shop:1 rerun Succeeded']);
    await expectLifeToGoOn(installer, space, content(1), ['shop:1', 'shop:1']);
  });

  test.for(HELMS)('$name: obeys the concurrency policy', async (installer) => {
    const space = await deployed(installer, content(1, 'run'));
    await space.running();
    expect(await act(space, 'rerun', '--yes')).toMatchObject({ code: 1, stdout: expect.stringContaining('=Queue') });
    await ok(bed.kubectl('annotate', 'namespace', space.name, 'jobgate.io/concurrency=Queue'));
    expect((await ok(act(space, 'rerun', '--yes'))).stdout).toContain('is held');
    expect(await space.live()).toEqual(['shop:1']);
    await space.finish('fail');
    await eventually(() => space.started()).toEqual(['shop:1', 'shop:1']);
    await space.finish('succeed');
    await eventually(() => story(space)).toEqual(['shop:1 first run Failed', 'shop:1 rerun Succeeded']);
  });
});

describe.concurrent('skip', () => {
  const SKIPPED = { phase: 'Skipped', conditions: [{ type: 'Ready', status: 'True' }] };

  test.for([...HELMS, ...APPLIES])('$name: stops a run, and its installer goes on', async (installer) => {
    const space = await bed.space();
    // Helm 3 gives up if it polls while a Job's name is free, as docs/incidents.md says. So its polls wait.
    const proxy = await startProxy(bed);
    const through = installer === HELM_3 ? [`--kubeconfig=${proxy.kubeconfig}`] : [];
    const waiting = installer.deployAndWait(space, content(1, 'run'), ...through);
    await space.running();
    expect((await ok(act(space, 'skip'))).stdout).toContain('Nothing was changed');
    expect(await space.live()).toEqual(['shop:1']);
    const skipping = ok(act(space, 'skip', '--yes'));
    proxy.fault = (_call, _answer, forward) => skipping.finally(() => forward());
    await skipping;
    await ok(waiting);
    await space.idle();
    await eventually(() => statusIn(space)).toMatchObject({
      ...SKIPPED,
      history: [{ result: 'Skipped', requester: 'admin' }, { result: 'Superseded' }],
    });
    expect(await act(space, 'skip', '--yes')).toMatchObject({ code: 1, stdout: expect.stringContaining('already') });
    await expectLifeToGoOn(installer, space, content(1, 'run'), ['shop:1']);
  });

  test.for([...HELMS, HELM_3_REPLACING])('$name: passes a failed run, and keeps its logs', async (installer) => {
    const space = await deployed(installer, content(1, 'fail'));
    await space.ran();
    await ok(act(space, 'skip', '--yes'));
    await eventually(() => story(space)).toEqual(['shop:1 first run Failed', 'shop:1 - Skipped']);
    expect(await logs(space, '--failed')).toBe('shop:1\tbegan\nFailed\n');
    await expectLifeToGoOn(installer, space, content(1, 'fail'), ['shop:1']);
  });

  test.for(HELMS)('$name: stops a queued run and the one before it', async (installer) => {
    const space = await queued(installer);
    await ok(act(space, 'skip', '--yes'));
    await space.idle();
    await eventually(() => statusIn(space)).toMatchObject({ ...SKIPPED, image: 'shop:2' });
    await expectLifeToGoOn(installer, space, content(2), ['shop:1']);
  });

  test('is carried out once under a TTL of zero, which then removes what is left', async () => {
    const space = await deployed(HELM_4, content(1, 'run', { spec: { ttlSecondsAfterFinished: 0 } }));
    await space.running();
    await ok(act(space, 'skip', '--yes'));
    await eventually(() => space.jobs()).toEqual([]);
    await eventually(() => story(space)).toContain('shop:1 - Skipped');
  });

  test('ends the wait on a receipt, and on the run behind it', async () => {
    const space = await deployed(HELM_3, content(1, 'run'));
    await space.running();
    const [run] = await space.jobNames();
    const waits = [
      space.kubectl('wait', `job/${run}`, '--for=condition=Complete', '--timeout=60s'),
      HELM_3.deployAndWait(space, content(1, 'run')),
    ];
    await until(async () => (await space.jobs()).length === 2);
    await ok(act(space, 'skip', '--yes'));
    await Promise.all(waits.map(ok));
    await eventually(() => statusIn(space)).toMatchObject(SKIPPED);
    await expectLifeToGoOn(HELM_3, space, content(1, 'run'), ['shop:1']);
  });
});

test('a TTL of zero and a change of leader lose no run', async () => {
  const brief = (n, outcome = undefined) => content(n, outcome, { spec: { ttlSecondsAfterFinished: 0 } });
  const gone = (space) => until(async () => (await space.jobs()).length === 0);
  const cases = await Promise.all(
    HELMS.map(async (installer) => {
      const space = await deployed(installer, brief(1, 'fail'));
      await gone(space);
      await ok(installer.deploy(space, brief(2, 'run')));
      await space.running();
      return { installer, space };
    }),
  );
  await installation.restart();
  for (const { installer, space } of cases) {
    // The new leader has seen the Job once it records a change of it.
    await bed.api('PATCH', space.path(MIGRATIONS, 'migrations/db-migrate'), { status: { phase: 'Starting' } });
    await ok(space.kubectl('annotate', 'jobs', '--all', 'example.com/seen=true'));
    await eventually(() => statusIn(space)).toMatchObject({ phase: 'Running' });
    await space.finish('succeed');
    await gone(space);
    await ok(installer.deploy(space, brief(3)));
    await eventually(() => story(space)).toEqual([
      'shop:1 first run Failed',
      'shop:2 changed Succeeded',
      'shop:3 changed Succeeded',
    ]);
  }
});

describe('without the CRD, and without creating Jobs', () => {
  test('status says what is missing', async () => {
    await ok(bed.kubectl('delete', 'crd', 'migrations.migrations.jobgate.io'));
    const [old] = installation.replicas;
    await installation.addReplica({ env: { JOBGATE_CREATE_JOBS: 'false' } });
    await installation.removeReplica(old);
    expect(await fails(bed.jobgate('status'))).toMatch(/^error: the Migration resource is not installed.*\n$/);
  });

  test.concurrent.for(HELMS)('$name: the queue, logs, rerun and skip work', async (installer) => {
    const space = await queued(installer);
    await space.finish('succeed');
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
    expect(await logs(space)).toBe('shop:2\tbegan\nSucceeded\n');
    await ok(act(space, 'rerun', '--yes'));
    await space.ran();
    await expectLifeToGoOn(installer, space, content(2), ['shop:1', 'shop:2', 'shop:2']);
    await ok(installer.deploy(space, content(3, 'stuck')));
    await ok(act(space, 'skip', '--yes'));
    expect(await space.ran()).not.toContain('shop:3');
    expect(await installation.metric('jobgate_background_actions_total', { action: 'failure' })).toBe(0);
  });
});

describe('after the off switch', () => {
  const spaces = {};

  test('Jobs stay held', async () => {
    const [old] = installation.replicas;
    await installation.addReplica();
    await installation.removeReplica(old);
    const refused = async () => {
      const space = await deployed(HELM_3_REPLACING, content(1));
      await space.ran();
      // jobgate creates the successor before this policy refuses the user's own write.
      await refuseUpdates(space);
      await fails(HELM_3_REPLACING.deploy(space, content(2)));
      return space;
    };
    const making = {
      [HELM_3.name]: queued(HELM_3),
      [HELM_4.name]: queued(HELM_4),
      forced: queued(HELM_4),
      uninstalled: queued(HELM_3),
      skipped: queued(HELM_4),
      refused: refused(),
      overlapped: deployed(APPLY, content(1, 'run')).then((space) => space.running().then(() => space)),
    };
    await Promise.all(Object.entries(making).map(async ([key, space]) => (spaces[key] = await space)));
    await ok(bed.kubectl('delete', 'mutatingwebhookconfiguration,validatingwebhookconfiguration', 'jobgate'));
    await installation.removeReplica(installation.replicas[0]);
    expect((await spaces.refused.jobs())[0].metadata.annotations['jobgate.io/hold']).toBe('commit');
  });

  /** Refuses Helm's updates of Jobs, at a later stage than jobgate's. */
  async function refuseUpdates(space) {
    const group = 'admissionregistration.k8s.io/v1';
    const resourceRules = [{ apiGroups: ['batch'], apiVersions: ['v1'], operations: ['UPDATE'], resources: ['jobs'] }];
    const expression = "!has(request.options.fieldManager) || request.options.fieldManager == 'jobgate'";
    const namespaceSelector = { matchLabels: { 'kubernetes.io/metadata.name': space.name } };
    const spec = { matchConstraints: { resourceRules, namespaceSelector }, validations: [{ expression }] };
    await ok(
      bed.apply([
        object(group, 'ValidatingAdmissionPolicy', 'frozen', { spec }),
        object(group, 'ValidatingAdmissionPolicyBinding', 'frozen', {
          spec: { policyName: 'frozen', validationActions: ['Deny'] },
        }),
      ]),
    );
    await until(async () => (await space.kubectl('annotate', 'job', 'db-migrate', 'a=b', '--dry-run=server')).code);
  }

  describe.concurrent('with your own credentials', () => {
    test.for(HELMS)('$name: resume waits for the earlier run, and rerun declines', async (installer) => {
      const space = spaces[installer.name];
      expect(await act(space, 'resume', '--yes')).toMatchObject({ code: 1, stdout: expect.stringContaining('going') });
      expect(await act(space, 'rerun', '--yes')).toMatchObject({ code: 1, stdout: expect.stringContaining('is down') });
      await space.finish('succeed');
      const remedy = `jobgate resume ${space.name}/db-migrate --yes`;
      await eventually(() => findings(space)).toMatchObject([{ check: 'held-migrations', remedy }]);
      await eventually(async () => (await bed.jobgate('resume', '-n', space.name)).stdout).toContain('Nothing was');
      expect(await space.started()).toEqual(['shop:1']);
      await (installer === HELM_3 ? mend(bed, { remedy }) : ok(bed.jobgate('resume', '-n', space.name, '--yes')));
      expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
      expect(await findings(space)).toEqual([]);
    });

    test('resume --force starts a run beside the earlier one', async () => {
      await ok(act(spaces.forced, 'resume', '--yes', '--force'));
      expect(await spaces.forced.ran()).toEqual(['shop:1', 'shop:2']);
      expect(await spaces.forced.live()).toEqual(['shop:1']);
    });

    test.for(['refused', 'uninstalled'])('a Job whose release was %s is resumed only by name', async (key) => {
      const space = spaces[key];
      if (key === 'uninstalled') {
        await space.finish('succeed');
        await until(async () => (await space.jobs()).some((each) => stateOf(each) === 'Complete'));
        await ok(HELM_3.uninstall(space));
      }
      expect(await fails(bed.jobgate('resume', '-n', space.name, '--yes'))).toContain('To start it anyway');
      expect(await space.started()).toEqual(['shop:1']);
      await ok(act(space, 'resume', '--yes'));
      expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
    });

    test('skip works, and notes who asked', async () => {
      await ok(act(spaces.skipped, 'skip', '--yes'));
      await spaces.skipped.idle();
      expect(await spaces.skipped.ran()).toEqual(['shop:1']);
      const [{ metadata }] = await spaces.skipped.jobs();
      expect(JSON.parse(metadata.annotations['jobgate.io/origin'])).toMatchObject({ requester: 'admin' });
    });

    test('audit finds a run that overlapped', async () => {
      await ok(APPLY.deploy(spaces.overlapped, content(2)));
      const found = await findings(spaces.overlapped);
      expect(found).toMatchObject([{ check: 'overlapped-migrations' }]);
      await eventually(() => spaces.overlapped.started()).toEqual(['shop:1', 'shop:2']);
      await schedulePods(spaces.overlapped);
      expect((await mend(bed, found[0])).stdout).toMatch(/shop:2.*shop:1/s);
    });
  });
});
