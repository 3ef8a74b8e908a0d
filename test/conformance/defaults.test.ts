// What a team meets in its routine, with only the namespace's label and no policy set.

import { describe, expect, test } from 'vitest';
import { placedIn } from '../../src/helm/revision.ts';
import { lookUpHelm } from '../../src/migrations/io/gather.ts';
import { eventually } from '../support/eventually.ts';
import { fails, jobgate, ok } from '../support/exec.ts';
import { APPLY, APPLY_SERVER_SIDE, HELM_3, HELM_4, HELMS, MAIN_INSTALLERS } from '../support/installers.ts';
import { schedulePods } from '../support/logs.ts';
import { configMap, inputs, job, jobQuota, object, READING, slow, toYaml } from '../support/objects.ts';
import { stateOf } from '../support/space.ts';
import { useSharedBed } from '../support/suite.ts';
import { until } from '../support/until.ts';
import { addWebhook, covering } from '../support/webhook.ts';

const bed = useSharedBed();
const act = (space, verb, ...flags) => bed.jobgate(verb, `${space.name}/db-migrate`, ...flags);
const atomic = (installer) => (installer === HELM_4 ? '--rollback-on-failure' : '--atomic');
const BROKEN = object('v1', 'Service', 'broken', { spec: { ports: [{ port: 0 }] } });
const NUMBERED = 'db-migrate-{{ .Release.Revision }}';

describe.concurrent.each(MAIN_INSTALLERS)('$name', (installer) => {
  test.for(['succeed', 'fail'])('only the newest content waits for a run that goes on to %s', async (outcome) => {
    const space = await bed.space();
    await ok(installer.deploy(space, [slow('shop:1')]));
    await space.running();
    for (const image of ['shop:2', 'shop:3']) await ok(installer.deploy(space, [job({ image })]));
    expect((await space.reaches('Queued', 'shop:3')).conditions[0].message).toMatch(
      /waits for the run db-migrate-\w{10}$/,
    );
    // k8s-wait-for reads these counts, and takes a Job with none for finished.
    await eventually(async () => (await space.kubectl('describe', 'job/db-migrate')).stdout).toContain('1 Active');
    expect(await space.live()).toEqual(['shop:1']);

    await space.finish(outcome);
    expect(await space.ran()).toEqual(['shop:1', 'shop:3']);
  });

  test('a return to the content at work joins its run', async () => {
    const space = await bed.space();
    for (const image of ['shop:1', 'shop:2', 'shop:1']) {
      await ok(installer.deploy(space, [slow(image)]));
      await space.running('shop:1');
    }
    await space.reaches('Running', 'shop:1');
    await space.finish('succeed');
    expect(await space.ran()).toEqual(['shop:1']);
  });

  test('an uninstall stops the run, starts no queued one, and leaves nothing', async () => {
    const space = await bed.space();
    await ok(installer.deploy(space, [slow('shop:1')]));
    await space.running();
    await ok(installer.deploy(space, [slow('shop:2')]));
    await ok(installer.uninstall(space, [slow('shop:2')]));
    await eventually(async () => [await space.jobs(), await space.list('v1', 'pods')]).toEqual([[], []]);
    expect([await space.started(), (await space.reaches('Removed')).history[0].result]).toEqual([
      ['shop:1'],
      'Superseded',
    ]);
  });

  test('an uninstall and an install at once run again, since the database may be new', async () => {
    const space = await bed.space();
    await ok(installer.deploy(space, [job()]));
    await space.ran();
    await ok(installer.uninstall(space, [job()]));
    await ok(installer.deploy(space, [job()]));
    expect(await space.ran()).toEqual(['shop:1', 'shop:1']);
    expect((await space.settled()).history[0].reason).toBe('no evidence');
  });

  test('a run that keeps failing gives way to its fix, and keeps its log', async () => {
    const space = await bed.space();
    await ok(installer.deploy(space, [job({ image: 'shop:broken', spec: { backoffLimit: 10 } })]));
    await eventually(async () => (await space.migration()).status).toMatchObject({
      phase: 'Running',
      conditions: [{ reason: 'Stuck', message: expect.stringContaining('is tried again') }],
    });
    await ok(installer.deploy(space, [job({ image: 'shop:2' })]));
    expect((await space.ran()).at(-1)).toBe('shop:2');
    const { history } = await space.reaches('Succeeded', 'shop:2');
    expect(history).toMatchObject([{ changes: ['/spec/template/spec/containers/0/image'] }, { result: 'Failed' }]);
    const pods = await space.list('v1', `pods?labelSelector=jobgate.io/run=${history[1].job}`);
    expect(pods.map(({ status }) => status.phase)).toContain('Failed');
  });

  test('more memory counts once the run that it joined has failed', async () => {
    const space = await bed.space();
    const limited = (memory) =>
      slow('shop:1', { container: { resources: { limits: { memory } } }, spec: { backoffLimit: 6 } });
    await ok(installer.deploy(space, [limited('64Mi')]));
    await space.running();
    await ok(installer.deploy(space, [limited('1Gi')]));
    await eventually(async () => (await space.declared()).status.startTime).toEqual(expect.any(String));
    await space.finish('fail');
    expect((await space.running()).spec.containers[0].resources.limits.memory).toBe('1Gi');
  });

  test('a longer deadline tries a run again that had reached it', async () => {
    const space = await bed.space();
    await ok(installer.deploy(space, [slow('shop:1', { spec: { activeDeadlineSeconds: 1 } })]));
    await space.reaches('Failed');
    await eventually(async () => stateOf(await space.declared())).toEqual('Failed');
    await ok(installer.deploy(space, [slow('shop:1', { spec: { activeDeadlineSeconds: 600 } })]));
    expect((await space.reaches('Running')).history.map(({ reason }) => reason)).toEqual(['retry', 'first run']);
  });

  test('a run that cannot start says why, and gives way to its fix', async () => {
    const space = await bed.space();
    await ok(installer.deploy(space, [job({ outcome: 'stuck' })]));
    await eventually(async () => (await act(space, 'status')).stdout).toContain(
      'container migrate is in ImagePullBackOff',
    );
    await ok(installer.deploy(space, [job({ image: 'shop:2' })]));
    expect(await space.ran()).toEqual(['shop:2']);
  });

  test('a rollback after a failure runs nothing, and the log of the failure stays', async () => {
    const space = await bed.space();
    const pod = { nodeName: 'stand-in' };
    await ok(installer.deploy(space, [job({ pod })]));
    await space.ran();
    await ok(installer.deploy(space, [job({ pod, image: 'shop:broken' })]));
    await space.ran();
    await ok(installer.rollBack(space, [job({ pod })]));
    expect([await space.ran(), stateOf(await space.declared())]).toEqual([['shop:1', 'shop:broken'], 'Complete']);
    expect((await ok(act(space, 'logs', '--failed'))).stdout).toBe('shop:broken\tbegan\nFailed\n');
  });

  test(`the same content after a failure ${installer.isHelm ? 'is tried again' : 'is left alone'}`, async () => {
    const space = await bed.space();
    await ok(installer.deploy(space, [job({ outcome: 'fail' })]));
    await space.reaches('Failed');
    await ok(installer.deploy(space, [job({ outcome: 'fail' })]));
    await space.settled();
    expect(await space.ran()).toHaveLength(installer.isHelm ? 2 : 1);
    expect((await act(space, 'wait')).code).toBe(1);
  });

  test('the warning and the history give the same reason', async () => {
    const space = await bed.space();
    await ok(installer.deploy(space, [job()]));
    await space.settled();
    const { stderr } = await ok(installer.deploy(space, [job({ image: 'shop:2' })]));
    const [{ reason, changes }] = (await space.reaches('Succeeded', 'shop:2')).history;
    expect([reason, changes]).toEqual(['changed', ['/spec/template/spec/containers/0/image']]);
    expect(stderr).toContain(`runs (${reason}: ${changes})`);
  });

  test('check names the run', async () => {
    const space = await bed.space();
    await ok(installer.deploy(space, [job()]));
    await space.ran();
    const { stdout } = await ok(jobgate(['check', '-', '-ojson'], { input: toYaml([job()]) }));
    expect((await space.runs()).map(({ metadata }) => metadata.name)).toEqual([JSON.parse(stdout).jobs[0].runsAs]);
  });

  test('time in the queue costs none of the deadline', async () => {
    const space = await bed.space();
    await ok(installer.deploy(space, [slow('shop:1')]));
    await space.running();
    await ok(installer.deploy(space, [job({ image: 'shop:2', spec: { activeDeadlineSeconds: 10 } })]));
    const { metadata } = await space.declared();
    await until(() => Date.now() > Date.parse(metadata.creationTimestamp) + 12_000);
    await space.finish('succeed');
    await space.reaches('Succeeded', 'shop:2');
  });
});

describe.concurrent.each(HELMS)('$name', (installer) => {
  test('a run under a numbered name outlives a timeout and the next revision', async () => {
    const space = await bed.space();
    await ok(installer.deploy(space, [slow('shop:1', { name: NUMBERED })]));
    await space.running();
    await fails(
      installer.deploy(space, [job({ name: NUMBERED, image: 'shop:2' })], '--wait', '--wait-for-jobs', '--timeout=3s'),
    );
    await ok(installer.deploy(space, [job({ name: NUMBERED, image: 'shop:3' })]));
    expect(await space.live()).toEqual(['shop:1']);
    await space.finish('succeed');
    expect((await space.ran()).at(-1)).toBe('shop:3');
    const { history } = await space.reaches('Succeeded', 'shop:3');
    expect(history.filter(({ result }) => result !== 'Succeeded')).toEqual([]);
    expect(await space.names('migrations.jobgate.io/v1alpha1', 'migrations')).toEqual(['db-migrate']);
  });

  const expiring = (image) => job({ name: NUMBERED, image, spec: { ttlSecondsAfterFinished: 0 } });

  test.for([
    ['after', object('batch/v1', 'CronJob', 'broken', { spec: {} }), ['shop:1', 'shop:2']],
    ['before', BROKEN, ['shop:1']],
  ])(
    'a Job past its TTL lets an upgrade roll back that failed %s the next name was stored',
    async ([, broken, ran]) => {
      const space = await bed.space();
      await ok(installer.deploy(space, [expiring('shop:1')]));
      await space.reaches('Succeeded');
      await fails(installer.deploy(space, [expiring('shop:2'), broken]));
      await (ran.length > 1 ? space.reaches('Succeeded', 'shop:2') : space.reaches('NotRun'));
      await until(async () => !(await space.jobNames()).includes('db-migrate-1'));
      await ok(installer.rollBack(space, []));
      await eventually(async () => stateOf(await space.declared('db-migrate-1'))).toEqual('Complete');
      expect(await space.ran()).toEqual(ran);
    },
  );

  test('a run outlives its expired Job while a failed revision has the migration, and goes with the release', async () => {
    const space = await bed.space();
    await ok(installer.deploy(space, [expiring('shop:1')]));
    await space.reaches('Succeeded');
    await fails(installer.deploy(space, [expiring('shop:2'), BROKEN]));
    await until(async () => (await space.migration()).status.goneAt);
    expect(await space.runs()).toHaveLength(1);
    await ok(installer.uninstall(space));
    await eventually(() => space.runs()).toEqual([]);
  });

  test.for([
    ['a rollback', (space) => installer.rollBack(space, [])],
    ['an upgrade', (space) => installer.deploy(space, [job({ name: NUMBERED, image: 'shop:1' })])],
  ])('a changing name that was removed runs again when %s brings it back', async ([, bringBack]) => {
    const space = await bed.space({ annotations: { 'jobgate.io/run-when': 'Changed' } });
    await ok(installer.deploy(space, [job({ name: NUMBERED, image: 'shop:1' })]));
    await space.reaches('Succeeded');
    await ok(installer.deploy(space, [configMap('other')]));
    await eventually(() => space.runs()).toEqual([]);
    await ok(bringBack(space));
    await space.reaches('Succeeded');
    expect(await space.ran()).toEqual(['shop:1', 'shop:1']);
  });

  test('a revision that drops a failed migration does not try it again', async () => {
    const space = await bed.space();
    await ok(installer.deploy(space, [job({ outcome: 'fail' })]));
    await space.reaches('Failed');
    const upgrade = installer.deploy(space, [
      slow('backup:1', { name: 'backup', annotations: { 'helm.sh/hook': 'pre-upgrade' } }),
    ]);
    await until(async () =>
      Object.values((await space.migration()).status.observed.versions).includes('2 pending-upgrade'),
    );
    expect((await space.migration()).status.phase).toBe('Failed');
    await space.running('backup:1');
    await space.finish('succeed');
    await ok(upgrade);
    await eventually(() => space.jobNames()).toEqual(['backup']);
    expect(await space.started()).toEqual(['shop:1', 'backup:1']);
  });

  test('a name that ends in random letters is one migration too', async () => {
    const space = await bed.space();
    await ok(installer.deploy(space, [slow('shop:1', { name: 'db-migrate-qwert' })]));
    await space.running();
    await ok(installer.deploy(space, [job({ name: 'db-migrate-asdfg', image: 'shop:2' })]));
    await space.reaches('Queued', 'shop:2', 'db-migrate-qwert');
    await space.finish('succeed');
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
  });

  test('numbered Jobs side by side are migrations of their own', async () => {
    const space = await bed.space();
    await ok(
      installer.deploy(
        space,
        [1, 2].map((shard) => slow(`shop:${shard}`, { name: `db-migrate-${shard}` })),
      ),
    );
    await eventually(async () => (await space.live()).sort()).toEqual(['shop:1', 'shop:2']);
  });

  test('a revision that fails on another object causes no second run', async () => {
    const space = await bed.space();
    await ok(installer.deploy(space, [job()]));
    await space.ran();
    await fails(installer.deploy(space, [job({ image: 'shop:2' }), BROKEN]));
    await space.ran();
    await ok(installer.deploy(space, [job({ image: 'shop:2' })]));
    await space.settled();
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
  });

  test.for(['--cleanup-on-fail', atomic(installer)])('a timeout under %s cuts no run short', async (flag) => {
    const space = await bed.space();
    await ok(installer.deploy(space, [job()]));
    await space.ran();
    await fails(installer.deploy(space, [slow('shop:2')], flag, '--wait', '--wait-for-jobs', '--timeout=8s'));
    await space.finish('succeed', 'shop:2');
    await eventually(async () => (await act(space, 'status')).stdout).toContain(
      flag === '--cleanup-on-fail' ? 'has succeeded' : 'which ended as Succeeded',
    );
    expect([await space.ran(), await bed.findings(`--namespace=${space.name}`)]).toEqual([['shop:1', 'shop:2'], []]);
  });

  test('a fix that only takes away what a failed revision added runs without it', async () => {
    const space = await bed.space();
    await ok(installer.deploy(space, [job()]));
    await space.ran();
    const failing = slow('shop:2', { container: { args: ['--drop'] } });
    const upgrade = fails(installer.deploy(space, [failing], '--wait', '--wait-for-jobs', '--timeout=8s'));
    await space.finish('fail');
    await upgrade;
    await ok(installer.deploy(space, [slow('shop:2')]));
    expect((await space.running('shop:2')).spec.containers[0].args).toBeUndefined();
  });
});

describe.concurrent('kubectl', () => {
  test('create shows the suffix in a dry run, and writes nothing', async () => {
    const space = await bed.space();
    const { stdout } = await ok(space.kubectl('create', 'job', 'db-migrate', '--image=shop:1', '--dry-run=server'));
    expect(stdout).toMatch(/^job.batch\/db-migrate-[0-9a-f]{10} created/);
    expect([await space.jobs(), await space.migration()]).toEqual([[], undefined]);
  });

  test('create meets a taken name as it would with no webhook', async () => {
    const space = await bed.space();
    await ok(space.kubectl('create', 'job', 'db-migrate', '--image=shop:1'));
    expect(await fails(space.kubectl('create', 'job', 'db-migrate', '--image=shop:2'))).toContain(
      '"db-migrate" already exists',
    );
    expect(await space.ran()).toEqual(['shop:1']);
  });

  test('wait -f and delete -f find the Job', async () => {
    const space = await bed.space();
    const byFile = (...args) => ok(bed.run('kubectl', [...args, '-f-', `--namespace=${space.name}`], toYaml([job()])));
    await byFile('apply');
    await byFile('wait', '--for=condition=Complete', '--timeout=60s');
    await byFile('delete');
    await eventually(() => space.jobs()).toEqual([]);
  });

  test('apply --prune deletes neither the declared Job nor its run, until the manifest drops it', async () => {
    const space = await bed.space();
    const labels = { app: 'shop' };
    const apply = (objects) =>
      ok(space.apply([configMap('kept', { labels }), ...objects], '--prune', '--selector=app=shop'));
    await apply([slow('shop:1', { labels })]);
    await space.running();
    await until(
      async () => (await space.declared()).metadata.annotations['kubectl.kubernetes.io/last-applied-configuration'],
    );
    expect((await apply([slow('shop:1', { labels })])).stdout).toContain('job.batch/db-migrate unchanged');
    expect(await space.jobs()).toHaveLength(2);
    await apply([]);
    await eventually(() => space.jobs()).toEqual([]);
  });

  test('an apply straight after the first takes a variable away', async () => {
    const space = await bed.space();
    await ok(space.apply([job({ container: { env: [{ name: 'ONCE', value: 'yes' }] } })]));
    await ok(space.apply([job()]));
    await space.ran();
    expect((await space.declared()).spec.template.spec.containers[0].env).toBeUndefined();
  });

  test('a move to server-side apply meets no conflict', async () => {
    const space = await bed.space();
    await ok(space.apply([job()]));
    await space.settled();
    await ok(space.apply([job({ image: 'shop:2' })], '--server-side'));
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
  });

  test('replace tries a failed run again', async () => {
    const space = await bed.space();
    const send = (verb) =>
      ok(bed.run('kubectl', [verb, '-f-', `--namespace=${space.name}`], toYaml([job({ outcome: 'fail' })])));
    await send('create');
    await space.settled();
    await send('replace');
    expect(await space.ran()).toEqual(['shop:1', 'shop:1']);
  });
});

describe.concurrent('a declared Job', () => {
  test.for([`db-migrate-${'x'.repeat(52)}`, 'db.migrate'])('may have the name %s', async (name) => {
    const space = await bed.space();
    for (const image of ['shop:1', 'shop:2']) {
      await ok(APPLY.deploy(space, [job({ name, image })]));
      await space.ran();
    }
    expect(await space.started()).toEqual(['shop:1', 'shop:2']);
  });

  test('shows the status of an Indexed run', async () => {
    const space = await bed.space();
    await ok(
      APPLY_SERVER_SIDE.deploy(space, [job({ spec: { completionMode: 'Indexed', completions: 3, parallelism: 2 } })]),
    );
    expect(await space.ran()).toHaveLength(3);
    expect((await space.declared()).status).toMatchObject({ succeeded: 3, completedIndexes: '0-2' });
  });

  const indexed = (count) =>
    slow('shop:1', { spec: { completionMode: 'Indexed', completions: count, parallelism: count } });

  test('ends its Indexed run when that is skipped', async () => {
    const space = await bed.space();
    await ok(APPLY_SERVER_SIDE.deploy(space, [indexed(2)]));
    await eventually(() => space.live()).toEqual(['shop:1', 'shop:1']);
    await ok(act(space, 'skip', '--yes'));
    await eventually(async () => (await space.jobs()).map(stateOf)).toEqual(['Complete', 'Complete']);
  });

  test('gets a run with all of its indexes when it grows', async () => {
    const space = await bed.space();
    await ok(APPLY_SERVER_SIDE.deploy(space, [indexed(1)]));
    await space.running();
    await ok(APPLY_SERVER_SIDE.deploy(space, [indexed(3)]));
    await space.finish('succeed');
    await eventually(() => space.live()).toEqual(['shop:1', 'shop:1', 'shop:1']);
  });

  test('has no run while it is suspended, and passes a later suspension on', async () => {
    const space = await bed.space();
    const suspend = (value) => ok(space.kubectl('patch', 'job', 'db-migrate', `--patch={"spec":{"suspend":${value}}}`));
    await ok(APPLY.deploy(space, [slow('shop:1', { spec: { suspend: true } })]));
    await eventually(() => space.declared()).toMatchObject({ status: { conditions: [{ type: 'Suspended' }] } });
    expect(await space.runs()).toEqual([]);
    await suspend(false);
    await space.running();
    await suspend(true);
    await space.idle();
    await suspend(false);
    await space.finish('succeed');
    await space.reaches('Succeeded');
    await eventually(async () => stateOf(await space.declared())).toEqual('Complete');
  });

  test('fails if someone deletes its run', async () => {
    const space = await bed.space();
    await ok(APPLY_SERVER_SIDE.deploy(space, [slow('shop:1')]));
    await space.reaches('Running');
    await ok(space.kubectl('delete', 'jobs', '--selector=jobgate.io/role=run'));
    expect([await space.ran(), stateOf(await space.declared())]).toEqual([['shop:1'], 'Failed']);
  });

  test('keeps the last lines of a failure whose pod Kubernetes deletes', async () => {
    const space = await bed.space();
    await ok(APPLY.deploy(space, [slow('shop:1', { pod: { restartPolicy: 'OnFailure' }, spec: { backoffLimit: 2 } })]));
    const { metadata, spec, status } = await space.running();
    expect(spec.containers[0].terminationMessagePolicy).toBe('FallbackToLogsOnError');
    const crashed = {
      state: { waiting: { reason: 'CrashLoopBackOff' } },
      lastState: { terminated: { exitCode: 3, message: 'no such table' } },
    };
    const crash = (restartCount) => {
      const containerStatuses = [{ ...status.containerStatuses[0], ...crashed, ready: false, restartCount }];
      return bed.api('PATCH', space.path('v1', `pods/${metadata.name}/status`), { status: { containerStatuses } });
    };
    await crash(1);
    await eventually(async () => (await space.migration()).status.history[0].failure).toMatchObject({ exitCode: 3 });
    await crash(2);
    await space.reaches('Failed');
    await eventually(() => space.list('v1', 'pods')).toEqual([]);
    expect((await ok(act(space, 'logs', '--failed'))).stdout).toBe('no such table\n');
  });

  test.for([
    [0, 'Complete'],
    [1, 'Failed'],
  ])('ends when its work exits with %i beside a proxy that never does', async ([exitCode, end]) => {
    const space = await bed.space();
    const containers = [
      { name: 'migrate', image: 'shop:1' },
      { name: 'istio-proxy', image: 'proxy:1' },
    ];
    await ok(APPLY.deploy(space, [slow('shop:1', { pod: { containers } })]));
    const { metadata, status } = await space.running();
    const [migrate, proxy] = status.containerStatuses;
    const state = { terminated: { exitCode, finishedAt: new Date().toISOString() } };
    await bed.api('PATCH', space.path('v1', `pods/${metadata.name}/status`), {
      status: {
        conditions: [{ type: 'Ready', status: 'False' }],
        containerStatuses: [{ ...migrate, state, ready: false }, proxy],
      },
    });
    expect(await space.ran()).toEqual(['shop:1']);
    await space.idle();
    expect((await space.jobs()).map(stateOf)).toEqual([end, end]);
  });

  test('says so when a quota has no room for its run, and prunes to make room', async () => {
    const space = await bed.space();
    await space.limitJobs(jobQuota(1));
    await ok(APPLY_SERVER_SIDE.deploy(space, [job()]));
    await eventually(async () => (await space.events('MigrationCannotStart'))[0]?.message).toContain(
      'room for one more Job',
    );
    await ok(space.apply([jobQuota(3)]));
    for (const image of ['shop:1', 'shop:2', 'shop:3', 'shop:4']) {
      await until(async () => (await space.list('v1', 'resourcequotas'))[0].status.used['count/jobs.batch'] < 3);
      await ok(APPLY_SERVER_SIDE.deploy(space, [job({ image })]));
      await space.reaches('Succeeded', image);
      await space.settled();
    }
  });

  test('is left to Kueue, with a warning', async () => {
    const space = await bed.space();
    const { stderr } = await ok(APPLY.deploy(space, [job({ labels: { 'kueue.x-k8s.io/queue-name': 'batch' } })]));
    expect([stderr, await space.ran(), await space.jobNames()]).toEqual([
      expect.stringContaining('Kueue manages it'),
      ['shop:1'],
      ['db-migrate'],
    ]);
  });

  test('takes the edits of a queue that labels and suspends it after jobgate', async () => {
    const queue = ({ object }) => {
      if (object.metadata.ownerReferences) return {};
      return {
        patch: [
          { op: 'add', path: '/metadata/labels/kueue.x-k8s.io~1queue-name', value: 'default' },
          { op: 'add', path: '/spec/suspend', value: true },
        ],
      };
    };
    await addWebhook(bed, 'mutating', 'queue', covering('queued', 'batch', 'jobs', ['CREATE']), queue);
    const space = await bed.space({ labels: { queued: 'yes' } });
    await until(async () =>
      (await space.apply([job({ name: 'probe', labels: { a: 'b' } })], '--dry-run=server', '-oyaml')).stdout.includes(
        'kueue',
      ),
    );
    await ok(APPLY_SERVER_SIDE.deploy(space, [job()]));
    await space.reaches('Queued');
    const admitted = { spec: { suspend: false, template: { spec: { nodeSelector: { pool: 'batch' } } } } };
    await bed.api('PATCH', space.path('batch/v1', 'jobs/db-migrate?fieldManager=kueue'), admitted);
    expect(await space.ran()).toEqual(['shop:1']);
    expect(await space.runs()).toMatchObject([{ spec: admitted.spec }]);
  });
});

test.concurrent('a plain Job from before jobgate is its own run, and is replaced once it has ended', async () => {
  const space = await bed.space({ enabled: false });
  await ok(HELM_3.deploy(space, [slow('shop:1')]));
  await ok(bed.kubectl('label', 'namespace', space.name, 'jobgate.io/migrations=enabled'));
  await space.reaches('Running');
  expect(await fails(HELM_3.deploy(space, [job({ image: 'shop:2' })]))).toContain('has not ended');
  await space.finish('succeed');
  await space.settled();
  await ok(HELM_3.deploy(space, [slow('shop:1', { podLabels: { chart: '2' } })]));
  expect(await space.ran()).toEqual(['shop:1']);
  await schedulePods(space);
  expect((await ok(space.kubectl('logs', 'job/db-migrate'))).stdout).toContain('shop:1');
  await ok(HELM_3.deploy(space, [job({ image: 'shop:2' })]));
  expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
});

test.concurrent('a Job with a finalizer is never deleted, and runs for its script once that is removed', async () => {
  const space = await bed.space();
  const held = job(READING);
  held.metadata.finalizers = ['example.com/keep'];
  await ok(APPLY_SERVER_SIDE.deploy(space, [...inputs(), held]));
  await space.settled();
  await ok(APPLY_SERVER_SIDE.deploy(space, inputs('ALTER')));
  expect((await space.reaches('Queued')).conditions[0].message).toContain('take the finalizer example.com/keep off');
  expect((await space.declared()).metadata.deletionTimestamp).toBeUndefined();
  await ok(space.kubectl('patch', 'job', 'db-migrate', '--type=merge', '--patch={"metadata":{"finalizers":null}}'));
  expect(await space.ranAtLeast(2)).toHaveLength(2);
});

test.concurrent("a Job that names another namespace's release learns nothing of it", async () => {
  const [theirs, space] = [await bed.space(), await bed.space()];
  await ok(HELM_3.deploy(theirs, [job()]));
  const annotations = { 'meta.helm.sh/release-name': 'shop', 'meta.helm.sh/release-namespace': theirs.name };
  const revision = await lookUpHelm(bed.sandbox.cluster, job({ annotations }));
  expect([theirs, space].map(({ name }) => placedIn(name, revision.value.jobs).length)).toEqual([1, 0]);
});
