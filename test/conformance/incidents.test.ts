// The Migration resource and the commands for an incident, with jobgate as the chart installs it.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { describe, expect, test } from 'vitest';
import { selects } from '../../src/cluster/selectors.ts';
import { CLI } from '../../src/sandbox/paths.ts';
import { eventually } from '../support/eventually.ts';
import { fails, ok } from '../support/exec.ts';
import { APPLY, APPLY_SERVER_SIDE, HELM_3, HELM_4, HELMS, MAIN_INSTALLERS } from '../support/installers.ts';
import { schedulePods } from '../support/logs.ts';
import { grant, inputs, job, object, READING } from '../support/objects.ts';
import { mend } from '../support/remedy.ts';
import { stateOf } from '../support/space.ts';
import { useSharedBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const MIGRATIONS = 'migrations.jobgate.io/v1alpha1';

const bed = useSharedBed();
const content = (n, outcome = undefined, more = {}) => [job({ image: `shop:${n}`, outcome, ...more })];
const act = (space, verb, ...flags) => bed.jobgate(verb, `${space.name}/db-migrate`, ...flags);
/** Oldest first, as in `shop:1 first run Succeeded`. */
const story = async (space) =>
  (await space.migration())?.status.history
    .map(({ images, reason = '-', result }) => `${images} ${reason} ${result}`)
    .reverse();

async function deployed(installer, objects, annotations = {}) {
  const space = await bed.space({ annotations });
  await ok(installer.deploy(space, objects));
  return space;
}

async function logs(space, ...flags) {
  await schedulePods(space);
  return (await ok(act(space, 'logs', ...flags))).stdout;
}

const findings = (space) => bed.findings(`--namespace=${space.name}`);

async function kubeconfigFor(space, rules) {
  const user = `system:serviceaccount:${space.name}:tenant`;
  await ok(space.apply([object('v1', 'ServiceAccount', 'tenant'), ...grant(user, rules)]));
  return `--kubeconfig=${await bed.kubeconfigOf(space.name, 'tenant')}`;
}

describe.concurrent('history', () => {
  test.for(HELMS)('$name: an install, a failed upgrade, its rollback and a fix', async (installer) => {
    const version = (n, outcome = undefined) =>
      content(n, outcome, { container: { env: [{ name: 'PASSWORD', value: `hunter${n}` }], args: [`hunter${n}`] } });
    const space = await deployed(installer, version(1));
    await space.ran();
    const atomic = installer === HELM_4 ? '--rollback-on-failure' : '--atomic';
    // Helm 3 goes on waiting for a failed Job until its timeout.
    await fails(installer.deploy(space, version(2, 'fail'), atomic, '--wait-for-jobs', '--timeout=15s'));
    await space.ran();
    await ok(installer.deploy(space, version(3)));
    await eventually(() => story(space)).toEqual([
      'shop:1 first run Succeeded',
      'shop:2 changed Failed',
      'shop:1 rollback Skipped',
      'shop:3 changed Succeeded',
    ]);

    const { history } = JSON.parse((await ok(act(space, 'status', '-o', 'json'))).stdout);
    expect(history).toMatchObject(
      [4, 3, 2, 1].map((revision) => ({ revision, release: `${space.name}/shop`, requester: 'admin' })),
    );
    expect((await ok(act(space, 'status'))).stdout).toMatch(
      /Failed +shop:2 +2 .*changed +admin\n( {2}changed .*\n)+ {2}failed {3}container migrate exited with 1/,
    );
    expect(history[0].changes).toContain('/spec/template/spec/containers/0/image');
    expect(JSON.stringify([await space.migration(), await space.list('v1', 'events'), bed.logLines()])).not.toMatch(
      /hunter[123]"/,
    );
    expect([await logs(space, '--failed'), await logs(space)]).toEqual([
      'shop:2\tbegan\nFailed\n',
      'shop:3\tbegan\nSucceeded\n',
    ]);
    expect((await space.kubectl('get', 'migrations')).stdout).toMatch(
      /^NAME +PHASE +IMAGE +REVISION +STARTED +DURATION\ndb-migrate +Succeeded +shop:3 +4 +\w+ +\d+s\n$/,
    );
  });

  test('keeps the last three runs, the last success and the last failure', async () => {
    const space = await bed.space();
    for (const [index, outcome] of ['fail', 'succeed', 'succeed', 'fail', 'fail', 'fail', 'fail'].entries()) {
      await ok(APPLY_SERVER_SIDE.deploy(space, content(index, outcome)));
      await space.ran();
    }
    await space.settled();
    const images = (await space.runs()).map(({ spec }) => spec.template.spec.containers[0].image);
    expect(images.sort()).toEqual(['shop:2', 'shop:4', 'shop:5', 'shop:6']);
    expect(await story(space)).toHaveLength(7);
  });

  test('audit reports a failure with a remedy that works, until it is fixed', async () => {
    const space = await deployed(APPLY, content(1, 'fail'));
    await space.reaches('Failed');
    const remedy = `jobgate logs ${space.name}/db-migrate --failed`;
    expect(await findings(space)).toMatchObject([{ check: 'unhealthy-migrations', remedy }]);
    await schedulePods(space);
    expect((await mend(bed, { remedy })).stdout).toContain('Failed');
    await eventually(async () => (await space.events('MigrationFailed'))[0]?.message).toContain('exited with 1');

    await ok(APPLY.deploy(space, content(2)));
    await ok(space.kubectl('wait', 'migration/db-migrate', '--for=condition=Ready', '--timeout=60s'));
    expect(await findings(space)).toEqual([]);
  });

  test('is rebuilt when it is deleted during a run, which goes on', async () => {
    const space = await deployed(HELM_4, content(1, 'run'));
    await space.reaches('Running');
    await bed.api('DELETE', space.path(MIGRATIONS, 'migrations/db-migrate'));
    await space.finish('succeed');
    await eventually(() => story(space)).toEqual(['shop:1 first run Succeeded']);
    expect(await space.ran()).toEqual(['shop:1']);
  });

  test('of another namespace skips no run', async () => {
    const source = await deployed(HELM_4, content(2));
    const status = await source.settled();
    const space = await bed.space();
    await bed.api(
      'POST',
      space.path(MIGRATIONS, 'migrations'),
      object(MIGRATIONS, 'Migration', 'db-migrate', { status }),
    );
    await ok(HELM_4.deploy(space, content(2)));
    expect(await space.ran()).toEqual(['shop:2']);
  });

  test('is read by the view role, and a missing permission or name gets one line', async () => {
    const space = await deployed(APPLY, content(1));
    const roles = '/apis/rbac.authorization.k8s.io/v1/clusterroles';
    const [view, ours] = await Promise.all(['view', 'jobgate-view'].map((name) => bed.api('GET', `${roles}/${name}`)));
    expect(view.aggregationRule.clusterRoleSelectors.some((each) => selects(each, ours.metadata.labels))).toBe(true);
    const viewer = await kubeconfigFor(space, ours.rules);
    await space.reaches('Succeeded');
    await eventually(() => bed.jobgate('status', '-n', space.name, viewer)).toMatchObject({
      stdout: expect.stringMatching(
        /^NAMESPACE +NAME +PHASE +IMAGE +REVISION +STARTED +DURATION\n\S+ +db-migrate +Succeeded +shop:1 +<none> /,
      ),
      stderr: '',
    });

    for (const [args, words] of [
      [['status', viewer], 'cannot list resource "migrations"'],
      [['skip', `${space.name}/db-migrate`, viewer], 'is forbidden'],
      [['status', `${space.name}/other`], 'there is no Migration'],
      [['logs', 'other', '-n', space.name], 'there is no migration'],
      [['rerun', `${space.name}/other`], 'there is no migration'],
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
    const { metadata } = await until(async () =>
      (await space.list('v1', 'pods')).find(({ status }) => status.containerStatuses),
    );
    expect(await fails(act(space, 'logs'))).toContain('has started no container');
    expect(await fails(act(space, 'logs', '--failed'))).toContain('has failed');

    const [state, lastState] = [{ waiting: { reason: 'CrashLoopBackOff' } }, { terminated: { exitCode: 3 } }];
    const status = { initContainerStatuses: [{ name: 'check', image: 'check:1', state, lastState }] };
    await bed.api('PATCH', space.path('v1', `pods/${metadata.name}/status`), { status });
    expect(await logs(space, '--failed')).toBe('check:1\tbegan\nCrashed\n');
  });

  test('audit finds an input that was edited by hand, and the other Jobs of a release', async () => {
    const others = [job({ name: 'create-user', image: 'user:1' }), job({ name: 'report-1-2-3', image: 'user:1' })];
    const space = await deployed(HELM_3, [...inputs(), job(READING), ...others]);
    await space.settled();
    await ok(space.kubectl('patch', 'secret', 'database', `--patch={"data":{"url":"${btoa('rotated')}"}}`));
    expect((await space.reaches('NotRun')).conditions).toMatchObject([{ status: 'False' }, { type: 'Stale' }]);
    expect(await act(space, 'wait')).toMatchObject({
      code: 1,
      stdout: expect.stringContaining('secrets/database changed'),
    });
    expect(await space.ran()).toHaveLength(3);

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
  await space.settled();
  expect(await space.ran()).toEqual(ran);
  await ok(installer.deploy(space, content(9, undefined, { spec: { parallelism: 2, completions: 1 } })));
  expect(await space.ran()).toEqual([...ran, 'shop:9']);
}

describe.concurrent('rerun', () => {
  test.for(MAIN_INSTALLERS)('$name: runs the content exactly once more', async (installer) => {
    const space = await deployed(installer, content(1));
    await space.ran();
    expect((await ok(act(space, 'rerun'))).stdout).toContain('Nothing was changed');
    expect(await space.ran()).toEqual(['shop:1']);
    expect((await ok(act(space, 'rerun', '--yes'))).stdout).toMatch(/Job db-migrate-\w{10}-2 starts/);
    await eventually(() => story(space)).toEqual(['shop:1 first run Succeeded', 'shop:1 rerun Succeeded']);
    await expectLifeToGoOn(installer, space, content(1), ['shop:1', 'shop:1']);
  });

  test('waits for a run at work, and needs no right but to read, and to patch the Job', async () => {
    const space = await deployed(HELM_3, content(1, 'run'));
    await space.running();
    const tenant = await kubeconfigFor(space, [
      {
        apiGroups: ['', 'batch', 'migrations.jobgate.io'],
        resources: ['pods', 'jobs', 'migrations'],
        verbs: ['get', 'list'],
      },
      { apiGroups: ['batch'], resources: ['jobs'], verbs: ['patch'] },
    ]);
    await until(async () => (await act(space, 'rerun', tenant)).code === 0);
    expect((await ok(act(space, 'rerun', '--yes', tenant))).stdout).toContain('It waits for the run');
    expect(await space.live()).toEqual(['shop:1']);
    await space.finish('fail');
    await eventually(() => space.started()).toEqual(['shop:1', 'shop:1']);
    await space.finish('succeed');
    await eventually(() => story(space)).toEqual(['shop:1 first run Failed', 'shop:1 rerun Succeeded']);
    expect((await space.migration()).status.history[0].requester).toContain('tenant');
  });
});

describe.concurrent('skip', () => {
  test.for(MAIN_INSTALLERS)('$name: stops a run, and its installer goes on', async (installer) => {
    const space = await bed.space();
    const waiting = installer.deployAndWait(space, content(1, 'run'));
    await space.running();
    await ok(act(space, 'skip', '--yes'));
    await ok(waiting);
    await space.idle();
    expect(await space.reaches('Skipped')).toMatchObject({ history: [{ result: 'Skipped', requester: 'admin' }] });
    expect(await act(space, 'skip', '--yes')).toMatchObject({ code: 1, stdout: expect.stringContaining('already') });
    await expectLifeToGoOn(installer, space, content(1, 'run'), ['shop:1']);
  });

  test.for(HELMS)('$name: passes a failed run, and keeps its logs', async (installer) => {
    const space = await deployed(installer, content(1, 'fail'));
    await space.ran();
    await ok(act(space, 'skip', '--yes'));
    expect([await story(space), stateOf(await space.declared())]).toEqual([
      ['shop:1 first run Failed', 'shop:1 - Skipped'],
      'Complete',
    ]);
    expect(await logs(space, '--failed')).toBe('shop:1\tbegan\nFailed\n');
    await expectLifeToGoOn(installer, space, content(1, 'fail'), ['shop:1']);
  });

  test.for(HELMS)('$name: passes queued content, and stops the run before it', async (installer) => {
    const space = await deployed(installer, content(1, 'run'));
    await space.running();
    await ok(installer.deploy(space, content(2)));
    expect((await ok(act(space, 'skip'))).stdout).toMatch(/stop +Job db-migrate-.*Nothing was changed/s);
    expect(await space.live()).toEqual(['shop:1']);
    await ok(act(space, 'skip', '--yes'));
    await space.idle();
    await space.reaches('Skipped', 'shop:2');
    await expectLifeToGoOn(installer, space, content(2), ['shop:1']);
  });

  test('ends a plain Job too', async () => {
    const space = await bed.space({ enabled: false });
    await ok(APPLY.deploy(space, content(1, 'run')));
    await ok(bed.kubectl('label', 'namespace', space.name, 'jobgate.io/migrations=enabled'));
    await space.reaches('Running');
    await ok(act(space, 'skip', '--yes'));
    await space.idle();
    await expectLifeToGoOn(APPLY, space, content(1, 'run'), ['shop:1']);
  });
});

test.concurrent('a TTL of zero under Honor loses no result', async () => {
  const brief = (n, outcome = undefined) => content(n, outcome, { spec: { ttlSecondsAfterFinished: 0 } });
  const space = await deployed(HELM_4, brief(1, 'fail'), { 'jobgate.io/ttl': 'Honor' });
  await until(async () => (await space.started()).length === 1 && (await space.jobs()).length === 0);
  expect((await act(space, 'wait')).code).toBe(1);
  await ok(HELM_4.deploy(space, brief(2)));
  await until(async () => (await space.jobs()).length === 0);
  await ok(act(space, 'wait'));
  expect(await story(space)).toEqual(['shop:1 first run Failed', 'shop:2 no evidence Succeeded']);
});
