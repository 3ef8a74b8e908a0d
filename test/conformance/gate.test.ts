// The application waits for its migration, with the real controllers and the real scheduler.
import { describe, expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { fails, ok } from '../support/exec.ts';
import { Installation } from '../support/installation.ts';
import { APPLY, APPLY_SERVER_SIDE, HELM_3, HELM_4 } from '../support/installers.ts';
import { job, object } from '../support/objects.ts';
import { preset } from '../support/presets.ts';
import { mend } from '../support/remedy.ts';
import { app, isTold, migration, podsOf, release, rollout, WAIT_FOR } from '../support/rollout.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const bed = useBed(async (bed) => {
  await bed.sandbox.addScheduler();
  await installation.install(preset('recommended'));
});
const installation = new Installation(bed);
const act = (space, verb, ...flags) => bed.jobgate(verb, `${space.name}/shop-db-migrate`, ...flags);
const uidsOf = async (space) =>
  (await podsOf(space)).filter(({ spec }) => spec.nodeName).map(({ metadata }) => metadata.uid);

/** Version 1 serves. */
async function serving(installer, options = {}, space = undefined) {
  space ??= await bed.space();
  await ok(installer.deploy(space, release('shop:1', options)));
  await space.finish('succeed');
  await until(async () => (await uidsOf(space)).length === (options.replicas ?? 2));
  return space;
}

/** Version 2 is gated, behind a migration that is at work. */
async function upgrading(installer, options = {}, space = undefined) {
  space = await serving(installer, options, space);
  await ok(installer.deploy(space, release('shop:2', options)));
  await space.running('shop:2');
  await isTold(space, 'shop:2', 'WaitingForMigration');
  return space;
}

describe.concurrent.each([HELM_3, HELM_4, APPLY, APPLY_SERVER_SIDE])('$name', (installer) => {
  test('an install, a failed upgrade and its fix, and then a new setting', async () => {
    const space = await bed.space();
    await ok(installer.deploy(space, release('shop:1')));
    await isTold(space, 'shop:1', 'WaitingForMigration');
    expect(await rollout(space)).toEqual(['shop:1 gated']);
    await space.finish('succeed');
    await until(async () => (await uidsOf(space)).length === 2);
    const [first, second] = await uidsOf(space);

    await ok(installer.deploy(space, release('shop:2')));
    await space.finish('fail', 'shop:2');
    expect(await isTold(space, 'shop:2', 'MigrationFailed')).toContain(
      `jobgate logs ${space.name}/shop-db-migrate --failed`,
    );
    expect([await rollout(space), await uidsOf(space)]).toEqual([
      ['shop:1 bound', 'shop:2 gated'],
      [first, second],
    ]);
    await ok(space.kubectl('delete', 'pods', '--selector=app=api', '--force'));
    await until(async () => (await uidsOf(space)).filter((uid) => uid !== first && uid !== second).length === 2);
    await isTold(space, 'shop:2', 'MigrationFailed');
    expect(await rollout(space)).toEqual(['shop:1 bound', 'shop:2 gated']);
    expect((await ok(act(space, 'status'))).stdout).toMatch(/Waiting: +Deployment\/api \(1 pod\)/);

    await ok(installer.deploy(space, release('shop:3')));
    await isTold(space, 'shop:3', 'WaitingForMigration');
    await space.finish('succeed', 'shop:3');
    await eventually(() => rollout(space)).toEqual(['shop:3 bound']);

    await ok(installer.deploy(space, release('shop:3', { container: { args: ['--verbose'] } })));
    await until(async () => (await podsOf(space)).every(({ spec }) => spec.nodeName && spec.containers[0].args));
    expect([await space.ran(), await space.events('GateLiftedEarly')]).toEqual([['shop:1', 'shop:2', 'shop:3'], []]);
  });

  test.for(['Deployment', 'StatefulSet'])('a %s is rolled back by hand', async (kind) => {
    const space = await upgrading(installer, { kind });
    await space.finish('fail');
    await ok(installer.rollBack(space, release('shop:1', { kind })));
    await eventually(() => rollout(space)).toEqual(['shop:1 bound']);
    await until(async () => (await uidsOf(space)).length === 2);
  });

  test('a schema, a seed and the application start in that order', async () => {
    const space = await bed.space();
    const seed = job({
      name: 'shop-seed',
      image: 'seed:1',
      outcome: 'run',
      labels: { 'jobgate.io/migration': 'true' },
      podLabels: { [WAIT_FOR]: 'shop-db-migrate' },
    });
    await ok(installer.deploy(space, [app('shop:1'), seed, migration('shop:1')]));
    await until(async () =>
      (await space.events('WaitingForMigration')).some(({ involvedObject }) =>
        involvedObject.name.startsWith('shop-seed'),
      ),
    );
    await space.running('shop:1');
    expect(await space.started()).toEqual(['shop:1']);
    await space.finish('succeed', 'shop:1');
    await space.running('seed:1');
    await until(async () =>
      (await space.events('WaitingForMigration')).some(({ message }) => message.includes('migration shop-seed')),
    );
    expect(await rollout(space)).toEqual(['shop:1 gated']);
    await space.finish('succeed', 'seed:1');
    await eventually(() => rollout(space)).toEqual(['shop:1 bound']);
  });
});

describe.concurrent('the gate', () => {
  test.for([HELM_3, HELM_4].flatMap((installer) => ['Deployment', 'StatefulSet'].map((kind) => ({ installer, kind }))))(
    'lets $installer.name roll a $kind back by itself',
    async ({ installer, kind }) => {
      const space = await serving(installer, { kind });
      const atomic = installer === HELM_4 ? '--rollback-on-failure' : '--atomic';
      expect(await fails(installer.deploy(space, release('shop:2', { kind }), atomic, '--timeout=20s'))).toContain(
        'has been rolled back',
      );
      await eventually(() => rollout(space)).toEqual(['shop:1 bound']);
    },
  );

  test('lets a StatefulSet be rolled back that has a strategy without `rollingUpdate`', async () => {
    const options = { kind: 'StatefulSet', spec: { updateStrategy: { type: 'RollingUpdate' } } };
    const space = await upgrading(HELM_3, options);
    await space.finish('fail');
    await ok(HELM_3.rollBack(space, release('shop:1', options)));
    await eventually(() => rollout(space)).toEqual(['shop:1 bound']);
    await until(async () => (await uidsOf(space)).length === 2);
  });

  test('waits for the run of a changed script, under `inputs: ConfigMaps`', async () => {
    const space = await bed.space({ annotations: { 'jobgate.io/inputs': 'ConfigMaps' } });
    const script = (sql) => object('v1', 'ConfigMap', 'script', { data: { sql } });
    const reading = migration('tools:1', { container: { envFrom: [{ configMapRef: { name: 'script' } }] } });
    await ok(APPLY_SERVER_SIDE.deploy(space, [script('CREATE TABLE a'), reading, app('shop:1')]));
    await space.finish('succeed');
    await eventually(() => rollout(space)).toEqual(['shop:1 bound']);

    await ok(APPLY_SERVER_SIDE.deploy(space, [script('CREATE TABLE b'), app('shop:2')]));
    const { metadata } = await until(async () => (await podsOf(space)).find(({ spec }) => !spec.nodeName));
    await until(() => Date.now() - Date.parse(metadata.creationTimestamp) > 7000);
    expect(await rollout(space)).toEqual(['shop:1 bound', 'shop:2 gated']);
    await ok(APPLY_SERVER_SIDE.deploy(space, [reading]));
    await space.finish('succeed');
    await eventually(() => rollout(space)).toEqual(['shop:2 bound']);
  });

  test('starts pods a minute after their label has selected nothing, and says so', async () => {
    const space = await bed.space();
    await ok(APPLY.deploy(space, release('shop:1', { waitFor: 'shpo' })));
    expect(await isTold(space, 'shop:1', 'GateLiftedEarly')).toContain(`${WAIT_FOR}=shpo selects no migration`);
    await eventually(() => rollout(space)).toEqual(['shop:1 bound']);
  });

  test('is lifted by a skip', async () => {
    const space = await upgrading(HELM_3);
    await space.finish('fail');
    await ok(act(space, 'skip', '--yes'));
    await eventually(() => rollout(space)).toEqual(['shop:2 bound']);
  });

  test('waits for a Job that comes late, where the pod has a new tag of its image', async () => {
    const space = await serving(APPLY);
    await ok(APPLY.deploy(space, [app('shop:2')]));
    const { metadata } = await until(async () => (await podsOf(space)).find(({ spec }) => !spec.nodeName));
    await until(() => Date.now() - Date.parse(metadata.creationTimestamp) > 7000);
    expect(await rollout(space)).toEqual(['shop:1 bound', 'shop:2 gated']);
    await ok(APPLY.deploy(space, [migration('shop:2')]));
    await space.finish('succeed');
    await eventually(() => rollout(space)).toEqual(['shop:2 bound']);
  });

  test('does not hold a version that ran before, even from no pods at all', async () => {
    const space = await serving(APPLY);
    await ok(space.kubectl('scale', 'deployment/api', '--replicas=0'));
    await until(async () => (await space.list('v1', 'pods?labelSelector=app')).length === 0);
    await ok(APPLY.deploy(space, [migration('shop:2')]));
    await space.finish('fail');
    await ok(space.kubectl('scale', 'deployment/api', '--replicas=1'));
    await eventually(() => rollout(space)).toEqual(['shop:1 bound']);
  });

  test('is not kept by a failed repeat of content that has succeeded', async () => {
    const space = await serving(APPLY);
    await ok(act(space, 'rerun', '--yes'));
    await space.finish('fail');
    await ok(APPLY.deploy(space, [app('shop:1', { container: { args: ['--verbose'] } })]));
    await until(async () => (await podsOf(space)).every(({ spec }) => spec.nodeName && spec.containers[0].args));
  });

  test('does not make a migration from before jobgate wait for itself', async () => {
    const space = await bed.space({ enabled: false });
    await ok(
      space.apply([job({ outcome: 'run', podLabels: { [WAIT_FOR]: 'db-migrate' }, spec: { backoffLimit: 1 } })]),
    );
    const { metadata } = await space.running();
    await ok(bed.kubectl('label', 'namespace', space.name, 'jobgate.io/migrations=enabled'));
    await ok(space.kubectl('delete', 'pod', metadata.name, '--wait=false'));
    await eventually(() => space.started()).toEqual(['shop:1', 'shop:1']);
  });

  test('is lifted by force after a TTL has removed the failed Job', async () => {
    const space = await bed.space({ annotations: { 'jobgate.io/ttl': 'Honor' } });
    await ok(APPLY.deploy(space, release('shop:1')));
    await space.finish('fail');
    await isTold(space, 'shop:1', 'MigrationFailed');
    await ok(space.kubectl('patch', 'job', 'shop-db-migrate', '--patch={"spec":{"ttlSecondsAfterFinished":0}}'));
    await eventually(() => space.jobNames()).toEqual([]);
    expect((await act(space, 'skip')).stderr).toContain('--force');
    await ok(act(space, 'resume', '--force', '--yes'));
    await until(async () => (await uidsOf(space)).length === 2);
  });

  test('breaks a circle of migrations', async () => {
    const space = await bed.space();
    const waiting = (name, other) => job({ name, image: `${name}:1`, podLabels: { [WAIT_FOR]: other } });
    await ok(APPLY.deploy(space, [waiting('a-migrate', 'b-migrate'), waiting('b-migrate', 'a-migrate')]));
    expect(await space.ran()).toEqual(['a-migrate:1', 'b-migrate:1']);
    await eventually(async () => (await space.events('GateLiftedEarly'))[0]?.message).toContain('wait for each other');
  });

  test('gives way to a quota that leaves the migration no room', async () => {
    const space = await bed.space();
    await space.limitJobs(object('v1', 'ResourceQuota', 'pods', { spec: { hard: { pods: '2' } } }));
    await ok(APPLY.deploy(space, [app('shop:1')]));
    await until(async () => (await podsOf(space)).length === 2);
    await ok(APPLY.deploy(space, [migration('shop:1')]));
    expect(await isTold(space, 'shop:1', 'GateLiftedEarly')).toContain('ResourceQuota');
    await eventually(() => rollout(space)).toEqual(['shop:1 bound']);
  });

  test('lets a store start that the migration needs', async () => {
    const space = await bed.space();
    const service = object('v1', 'Service', 'store', { spec: { selector: { app: 'store' }, ports: [{ port: 9000 }] } });
    const calling = migration('shop:1', { container: { env: [{ name: 'DB_HOST', value: 'store' }] } });
    await ok(
      HELM_3.deploy(space, [
        service,
        app('kv:1', { kind: 'StatefulSet', name: 'store', replicas: 1 }),
        app('shop:1'),
        calling,
      ]),
    );
    expect(await isTold(space, 'kv:1', 'GateLiftedEarly', 'store')).toContain('needs it');
    expect(await rollout(space)).toEqual(['shop:1 gated']);
  });

  test('does not hold a hook that Helm waits for', async () => {
    const space = await bed.space();
    const hook = job({
      name: 'prepare',
      image: 'hook:1',
      annotations: { 'helm.sh/hook': 'pre-install' },
      podLabels: { [WAIT_FOR]: 'shop' },
    });
    await ok(HELM_3.deploy(space, [hook, ...release('shop:1')], '--timeout=45s'));
  });

  test('leaves other gates, and pods with nodeName, as they are', async () => {
    const space = await bed.space();
    await ok(APPLY.deploy(space, [migration('shop:1', { outcome: 'succeed' })]));
    const { metadata, spec } = app('shop:1').spec.template;
    const pod = (name, more) => object('v1', 'Pod', name, { metadata, spec: { ...spec, ...more } });
    const { stderr } = await ok(
      space.apply([
        pod('pinned', { nodeName: 'stand-in' }),
        pod('queued', { schedulingGates: [{ name: 'example.com/quota' }] }),
      ]),
    );
    expect(stderr).toContain('nodeName cannot be gated');
    await eventually(async () => (await podsOf(space)).map((each) => each.spec.schedulingGates)).toEqual([
      undefined,
      [{ name: 'example.com/quota' }],
    ]);
  });

  test('is still lifted after its namespace has lost the label', async () => {
    const space = await upgrading(APPLY);
    await ok(bed.kubectl('label', 'namespace', space.name, 'jobgate.io/migrations-'));
    await space.finish('succeed');
    await eventually(() => rollout(space)).toEqual(['shop:2 bound']);
  });
});

describe.concurrent('jobgate wait', () => {
  test.for([HELM_3, APPLY_SERVER_SIDE])('ends as what $name applied last does', async (installer) => {
    const space = await bed.space();
    await ok(installer.deploy(space, [migration('shop:1', { outcome: 'succeed' })]));
    expect((await ok(bed.jobgate('wait', '-n', space.name))).stdout).toBe(
      `Migration ${space.name}/shop-db-migrate has succeeded.\n`,
    );
    await ok(installer.deploy(space, [migration('shop:2')]));
    expect(await act(space, 'wait', '--timeout=1s')).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('timed out'),
    });
    const [plain, streaming] = [act(space, 'wait'), act(space, 'wait', '--logs')];
    await space.finish('fail');
    for (const waiting of [plain, streaming])
      expect(await waiting).toMatchObject({
        code: 1,
        stdout: expect.stringMatching(/^shop:2\tbegan\nFailed\n.*has failed/),
      });
    await ok(act(space, 'skip', '--yes'));
    expect((await ok(act(space, 'wait'))).stdout).toContain('was skipped');
  });

  test('names what is missing', async () => {
    expect(await fails(bed.jobgate('wait', 'default/db-migrate'))).toContain('there is no migration');
    expect(await fails(bed.jobgate('wait', '-n', 'nowhere'))).toContain('does not exist');
  });
});

describe('while jobgate is', () => {
  const killAll = () => Promise.all(installation.replicas.map((each) => installation.removeReplica(each, 'SIGKILL')));

  test('killed, no gate is lifted early, and the next leader lifts each', async () => {
    const spaces = await Promise.all(
      [HELM_3, APPLY_SERVER_SIDE].map((installer) =>
        upgrading(installer, {
          replicas: 4,
          spec: { strategy: { rollingUpdate: { maxSurge: 2, maxUnavailable: 0 } } },
        }),
      ),
    );
    const [running, ended] = spaces;
    expect(await installation.metric('jobgate_gated_pods')).toBeGreaterThan(3);
    await killAll();
    await ended.finish('succeed');
    // Its replacement slips through, which must not count for the pod that still waits.
    const [slipped, waiting] = (await podsOf(running)).filter(({ spec }) => !spec.nodeName);
    await ok(running.kubectl('delete', 'pod', slipped.metadata.name));
    await eventually(() => rollout(running)).toContain('shop:2 bound');
    await installation.addReplica();
    await eventually(() => rollout(ended)).toEqual(['shop:2 bound']);
    await until(async () =>
      (await running.events('WaitingForMigration')).some(
        ({ involvedObject, count }) => involvedObject.uid === waiting.metadata.uid && count > 1,
      ),
    );
    expect(await rollout(running)).toContain('shop:2 gated');
    await running.finish('succeed');
    await eventually(() => rollout(running)).toEqual(['shop:2 bound']);
  });

  test('confined to named namespaces, all works there', async () => {
    const space = await bed.space();
    await installation.upgrade({ migrations: { ...preset('recommended').migrations, namespaces: [space.name] } });
    await installation.restart();
    await upgrading(HELM_4, { kind: 'StatefulSet' }, space);
    await ok(HELM_4.rollBack(space, []));
    await eventually(() => rollout(space)).toEqual(['shop:1 bound']);
    await ok(HELM_4.deploy(space, release('shop:2', { kind: 'StatefulSet' })));
    await space.finish('succeed');
    await eventually(() => rollout(space)).toEqual(['shop:2 bound']);
    await installation.upgrade(preset('recommended'), '--reset-values');
    await installation.restart();
  });

  test('uninstalled, audit finds a gate that is overdue and resume lifts it', async () => {
    const [ended, running] = await Promise.all([HELM_3, APPLY].map((installer) => upgrading(installer)));
    await installation.uninstall();
    await ended.finish('succeed');
    const overdue = async (space) =>
      (await bed.findings(`--namespace=${space.name}`)).find(({ check }) => check === 'overdue-gates');
    await mend(bed, await until(() => overdue(ended)));
    await eventually(() => rollout(ended)).toEqual(['shop:2 bound']);
    expect(await overdue(running)).toBeUndefined();
    expect(await bed.jobgate('resume', '-n', running.name, '--yes')).toMatchObject({
      code: 1,
      stdout: expect.stringContaining('--force'),
    });
    expect(await rollout(running)).toContain('shop:2 gated');
    await ok(act(running, 'resume', '--yes', '--force'));
    await eventually(() => rollout(running)).toEqual(['shop:2 bound']);
  });
});
