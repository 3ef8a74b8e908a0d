// The application waits for its migration, with the real controllers and the real scheduler.
import { describe, expect, test } from 'vitest';
import { backupOf } from '../support/backup.ts';
import { eventually } from '../support/eventually.ts';
import { fails, jobgate, ok } from '../support/exec.ts';
import { Installation } from '../support/installation.ts';
import { APPLY, APPLY_SERVER_SIDE, HELM_3, HELM_4, HELMS } from '../support/installers.ts';
import { inputs, job, object, READING, toYaml } from '../support/objects.ts';
import { refuseUser } from '../support/refusal.ts';
import { mend } from '../support/remedy.ts';
import { app, isTold, migration, podsOf, release, rollout, WAIT_FOR } from '../support/rollout.ts';
import { useBed } from '../support/suite.ts';
import { nextSecond, until } from '../support/until.ts';
import { addWebhook, covering } from '../support/webhook.ts';

const bed = useBed(async (bed) => {
  await bed.sandbox.addScheduler();
  await installation.install();
});
const installation = new Installation(bed);
const act = (space, verb, ...flags) => bed.jobgate(verb, `${space.name}/shop-db-migrate`, ...flags);
const uidsOf = async (space) =>
  (await podsOf(space)).filter(({ spec }) => spec.nodeName).map(({ metadata }) => metadata.uid);

/** A pod of this image is still gated when the longest guess is well over. */
async function staysGated(space, image) {
  await eventually(() => rollout(space)).toContain(`${image} gated`);
  const began = Date.now();
  await until(async () => (await rollout(space)).includes(`${image} bound`) || Date.now() - began > 7000);
  expect((await rollout(space)).filter((state) => state.startsWith(image))).toEqual([`${image} gated`]);
}

/** The pod's Event, `wait`, `status` and `audit` all name the cause, and the pod goes on waiting. */
async function expectStuck(space, image, words, waitStatus = 1) {
  await eventually(() => isTold(space, image, 'GateStuck'), 90_000).toContain(words);
  const waited = await bed.jobgate('wait', '-n', space.name, '--timeout=6s');
  expect([waited.code, waited.output]).toEqual([waitStatus, expect.stringContaining(words)]);
  expect((await ok(bed.jobgate('status', '-n', space.name))).stdout).toContain(words);
  expect(JSON.stringify(await bed.findings(`--namespace=${space.name}`))).toContain(words);
  expect(await installation.metric('jobgate_gate_stuck_pods')).toBeGreaterThan(0);
  expect(await rollout(space)).toContain(`${image} gated`);
}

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
    expect([await space.ran(), await space.events('GateStuck')]).toEqual([['shop:1', 'shop:2', 'shop:3'], []]);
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
    await eventually(async () => (await space.migration('shop-seed')).status.conditions[0].message).toContain(
      'waits for the migration shop-db-migrate',
    );
    await space.running('shop:1');
    expect((await space.runs()).filter(({ spec }) => !spec.suspend)).toHaveLength(1);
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

  test('holds a label that selects nothing, and says so everywhere', async () => {
    const space = await bed.space();
    await ok(APPLY.deploy(space, release('shop:1', { waitFor: 'shpo' })));
    await space.finish('succeed');
    await expectStuck(space, 'shop:1', `${WAIT_FOR}=shpo selects, and there is none`);
    await ok(bed.jobgate('resume', `${space.name}/shpo`, '--force', '--yes'));
    await eventually(() => rollout(space)).toEqual(['shop:1 bound']);
  });

  test.for(['rerun', 'a fixed Job'])('stays shut after a failure while %s runs', async (how) => {
    const space = await upgrading(APPLY);
    await space.finish('fail');
    await staysGated(space, 'shop:2');
    const fixed = migration('shop:2', { container: { args: ['--fixed'] } });
    await ok(how === 'rerun' ? act(space, 'rerun', '--yes') : APPLY.deploy(space, [fixed]));
    await space.running('shop:2');
    await staysGated(space, 'shop:2');
    await space.finish('succeed');
    await eventually(() => rollout(space)).toEqual(['shop:2 bound']);
  });

  test.for([HELM_3, APPLY].flatMap((installer) => ['failed', 'running'].map((state) => ({ installer, state }))))(
    'stays shut when a $state Job of $installer.name is deleted',
    async ({ installer, state }) => {
      const space = await upgrading(installer);
      if (state === 'failed') await space.finish('fail');
      await ok(space.kubectl('delete', 'job', 'shop-db-migrate'));
      await expectStuck(space, 'shop:2', 'Deploy it again');
      expect(await act(space, 'rerun', '--yes')).toMatchObject({
        code: 1,
        stdout: expect.stringContaining('Deploy it again'),
      });
      await ok(installer.deploy(space, release('shop:2')));
      await until(async () => (await space.started()).length === 3);
      await space.finish('succeed');
      await eventually(() => rollout(space)).toEqual(['shop:2 bound']);
    },
  );

  test.for(HELMS)('stays shut when a policy refuses the Job of $name', async (installer) => {
    const version = (n) => [app(`shop:${n}`), migration(`sql:${n}`)];
    const space = await bed.space();
    await ok(installer.deploy(space, version(1)));
    await space.finish('succeed');
    await eventually(() => rollout(space)).toEqual(['shop:1 bound']);
    await refuseUser(space, 'intern');
    await fails(installer.deploy(space, version(2), '--kube-as-user=intern', '--kube-as-group=system:masters'));
    await expectStuck(space, 'shop:2', 'failed before its Job was stored');
  });

  test('waits for a Job that comes late where only the version label shows it, and says when it guesses', async () => {
    const version = (n) => ({ 'app.kubernetes.io/version': `${n}` });
    const workload = (n, labels) => {
      const { spec, ...rest } = app(`shop:${n}`);
      Object.assign(spec.template.metadata.labels, labels);
      return { ...rest, spec };
    };
    const [labelled, bare] = [await bed.space(), await bed.space()];
    for (const [space, labels] of [
      [labelled, version],
      [bare, () => ({})],
    ]) {
      await ok(
        APPLY.deploy(space, [migration('sql:1', { outcome: 'succeed', podLabels: labels(1) }), workload(1, labels(1))]),
      );
      await eventually(() => rollout(space)).toEqual(['shop:1 bound']);
      await nextSecond();
      await ok(APPLY.deploy(space, [workload(2, labels(2))]));
    }
    await eventually(() => rollout(bare)).toEqual(['shop:2 bound']);
    await eventually(async () => (await bare.events('GateGuessed'))[0]?.message).toContain('app.kubernetes.io/version');
    await staysGated(labelled, 'shop:2');
    await ok(APPLY.deploy(labelled, [migration('sql:2', { outcome: 'succeed', podLabels: version(2) })]));
    await eventually(() => rollout(labelled)).toEqual(['shop:2 bound']);
  });

  test('does not start a version that is rolled back to, if its own run had failed', async () => {
    const space = await upgrading(HELM_3);
    await space.finish('fail');
    await ok(HELM_3.deploy(space, release('shop:3')));
    await space.running('shop:3');
    await ok(HELM_3.rollBack(space, []));
    await space.finish('fail', 'shop:3');
    await space.running('shop:2');
    await staysGated(space, 'shop:2');
  });

  test.for(['succeeded', 'was skipped'])('waits again for a version that %s, and was rolled back from', async (how) => {
    const space = await upgrading(HELM_4);
    await (how === 'succeeded' ? space.finish('succeed') : ok(act(space, 'skip', '--yes')));
    await eventually(() => rollout(space)).toEqual(['shop:2 bound']);
    await ok(HELM_4.rollBack(space, []));
    await eventually(() => rollout(space)).toEqual(['shop:1 bound']);
    await ok(HELM_4.deploy(space, release('shop:2')));
    await space.running('shop:2');
    await staysGated(space, 'shop:2');
  });

  test("holds pods whose migration names the application's own Service", async () => {
    const space = await bed.space();
    const service = object('v1', 'Service', 'api', { spec: { selector: { app: 'api' }, ports: [{ port: 80 }] } });
    const calling = migration('sql:1', { container: { env: [{ name: 'APP_URL', value: 'http://api:80' }] } });
    await ok(HELM_3.deploy(space, [service, app('shop:1'), calling]));
    await space.running();
    await staysGated(space, 'shop:1');
  });

  test('takes new pods after a change of inputs for a deployment, with one verdict', async () => {
    const space = await bed.space();
    await ok(space.apply(inputs(), '--server-side', '--field-manager=external-secrets'));
    await ok(HELM_3.deploy(space, [app('shop:1'), migration('shop:1', READING)]));
    await space.finish('succeed');
    await eventually(() => rollout(space)).toEqual(['shop:1 bound']);
    await ok(space.apply(inputs(undefined, 'postgres://empty'), '--server-side', '--field-manager=external-secrets'));
    expect((await act(space, 'wait')).code).toBe(1);

    await ok(space.kubectl('rollout', 'restart', 'deployment/api'));
    const waiting = act(space, 'wait');
    await space.running();
    expect([await rollout(space), await Promise.race([waiting, 'waiting'])]).toEqual([
      ['shop:1 bound', 'shop:1 gated'],
      'waiting',
    ]);
    await space.finish('succeed');
    await ok(waiting);
    await eventually(() => rollout(space)).toEqual(['shop:1 bound']);
  });

  test("does not hold Argo CD's early hooks, nor a hook that is a Pod", async () => {
    const space = await upgrading(APPLY);
    await space.finish('fail');
    const { metadata, spec } = app('notify:1').spec.template;
    const hooks = ['PreSync', 'SyncFail'].map((phase) =>
      job({
        name: phase.toLowerCase(),
        image: `${phase}:1`,
        annotations: { 'argocd.argoproj.io/hook': phase },
        podLabels: { [WAIT_FOR]: 'shop' },
      }),
    );
    const pod = object('v1', 'Pod', 'hook', {
      metadata: { ...metadata, annotations: { 'helm.sh/hook': 'pre-upgrade' } },
      spec,
    });
    await ok(space.apply([...hooks, pod]));
    await eventually(async () => (await space.started()).slice(2).sort()).toEqual(['PreSync:1', 'SyncFail:1']);
    await eventually(() => rollout(space)).toContain('notify:1 bound');
  });

  test('starts what was running in a backup that holds a failure, and nothing else', async () => {
    const [space, copy] = [await upgrading(APPLY), await bed.space()];
    await space.finish('fail');
    await space.settled('shop-db-migrate');
    for (const [apiVersion, plural] of [
      ['v1', 'pods?labelSelector=app'],
      ['apps/v1', 'replicasets'],
      ['apps/v1', 'deployments'],
    ]) {
      for (const each of await space.list(apiVersion, plural)) {
        const restored = backupOf(each);
        delete restored.spec.nodeName;
        await bed.api('POST', copy.path(apiVersion, plural.replace(/\?.*/, '')), restored);
      }
    }
    await until(async () => (await uidsOf(copy)).length === 2);
    await staysGated(copy, 'shop:2');
    const [evicted] = (await podsOf(copy)).filter(({ spec }) => spec.nodeName);
    await ok(copy.kubectl('delete', 'pod', evicted.metadata.name));
    await until(async () => (await uidsOf(copy)).length === 2);
  });

  test("clears a CronJob's version once, although a sidecar is injected after jobgate", async () => {
    const inject = () => ({
      patch: [{ op: 'add', path: '/spec/containers/0', value: { name: 'proxy', image: 'proxy:1' } }],
    });
    await addWebhook(bed, 'mutating', 'mesh', covering('meshed', '', 'pods', ['CREATE']), inject);
    const space = await bed.space({ labels: { meshed: 'yes' } });
    const scheduled = (minute) =>
      job({ name: `report-2900000${minute}`, image: 'shop:1', podLabels: { [WAIT_FOR]: 'shop' } });
    await ok(APPLY.deploy(space, [migration('shop:1', { outcome: 'succeed' }), scheduled(1)]));
    await space.ran();
    await ok(APPLY.deploy(space, [migration('shop:2', { outcome: 'fail' })]));
    await space.ran();
    await ok(APPLY.deploy(space, [scheduled(2)]));
    expect(await space.ran()).toHaveLength(4);
  });

  test.for(HELMS)(
    'starts the pods of $name at once after a pre hook, and after the success of a post hook',
    async (installer) => {
      const hooked = (phase) => [
        app('shop:1'),
        migration('shop:1', { podLabels: {}, annotations: { 'helm.sh/hook': `${phase}-install` } }),
      ];
      const [before, after, failing] = [await bed.space(), await bed.space(), await bed.space()];
      const installs = [
        ok(installer.deploy(before, hooked('pre'))),
        ok(installer.deploy(after, hooked('post'))),
        fails(installer.deploy(failing, hooked('post'))),
      ];
      await Promise.all([after, failing].map((space) => staysGated(space, 'shop:1')));
      await Promise.all([before.finish('succeed'), after.finish('succeed'), failing.finish('fail'), ...installs]);
      for (const space of [before, after]) await eventually(() => rollout(space)).toEqual(['shop:1 bound']);
      await expectStuck(failing, 'shop:1', 'the hook has failed');
    },
  );

  test('says that --wait and a post hook wait for each other', async () => {
    const space = await bed.space();
    const objects = [app('shop:1'), migration('shop:1', { annotations: { 'helm.sh/hook': 'post-install' } })];
    const install = fails(HELM_4.deploy(space, objects, '--wait', '--timeout=45s'));
    expect(await isTold(space, 'shop:1', 'GateStuck')).toContain('drop --wait');
    expect((await jobgate(['check', '-'], { input: toYaml(objects) })).stdout).toContain('Warning waits-for-post-hook');
    await install;
  });

  test('is lifted by a skip', async () => {
    const space = await upgrading(HELM_3);
    await space.finish('fail');
    const [{ metadata }] = (await podsOf(space)).filter(({ spec }) => !spec.nodeName);
    expect((await ok(act(space, 'skip'))).stdout).toContain(`1 pod of Deployment/api: ${metadata.name}`);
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
    await staysGated(space, 'shop:1');
    await ok(act(space, 'resume', '--force', '--yes'));
    await until(async () => (await uidsOf(space)).length === 2);
  });

  test('opens after one run, although that run has written its own input', async () => {
    const space = await bed.space();
    await ok(APPLY.deploy(space, [app('shop:1')]));
    await eventually(() => rollout(space)).toEqual(['shop:1 gated']);
    await nextSecond();
    await ok(APPLY.deploy(space, [...inputs(), migration('shop:1', READING)]));
    await space.running();
    await ok(space.kubectl('patch', 'configmap', 'script', '--patch={"data":{"sql":"written"}}'));
    await space.finish('succeed');
    await eventually(() => rollout(space)).toEqual(['shop:1 bound']);
    expect(await space.ran()).toEqual(['shop:1']);
  });

  test('holds a circle of migrations, and names it', async () => {
    const space = await bed.space();
    const waiting = (name, other) => job({ name, image: `${name}:1`, podLabels: { [WAIT_FOR]: other } });
    await ok(
      APPLY.deploy(space, [
        waiting('a-migrate', 'b-migrate'),
        waiting('b-migrate', 'a-migrate'),
        app('shop:1', { waitFor: 'a-migrate' }),
      ]),
    );
    await expectStuck(space, 'shop:1', 'b-migrate, which waits for it in turn');
    expect(await space.started()).toEqual([]);
    await ok(APPLY.deploy(space, [waiting('a-migrate', undefined)]));
    expect(await space.ran()).toEqual(['a-migrate:1', 'b-migrate:1']);
  });

  test('holds when a quota leaves the migration no room, and says so', async () => {
    const space = await bed.space();
    await space.limitJobs(object('v1', 'ResourceQuota', 'pods', { spec: { hard: { pods: '2' } } }));
    await ok(APPLY.deploy(space, [app('shop:1')]));
    await until(async () => (await podsOf(space)).length === 2);
    await ok(APPLY.deploy(space, [migration('shop:1')]));
    await expectStuck(space, 'shop:1', 'exceeded quota: pods', 2);
  });

  test('holds a store that the migration needs, and says so', async () => {
    const space = await bed.space();
    const service = object('v1', 'Service', 'store', { spec: { selector: { app: 'store' }, ports: [{ port: 9000 }] } });
    const calling = migration('shop:1', { container: { env: [{ name: 'DB_HOST', value: 'store' }] } });
    await ok(
      HELM_3.deploy(space, [service, app('kv:1', { kind: 'StatefulSet', name: 'store', replicas: 1 }), calling]),
    );
    expect(await isTold(space, 'kv:1', 'GateStuck', 'store')).toContain('seems to need this very pod');
    expect(await rollout(space, 'store')).toEqual(['kv:1 gated']);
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
    const [slipped] = (await podsOf(running)).filter(({ spec }) => !spec.nodeName);
    await ok(running.kubectl('delete', 'pod', slipped.metadata.name));
    await eventually(() => rollout(running)).toContain('shop:2 bound');
    await installation.addReplica();
    await eventually(() => rollout(ended)).toEqual(['shop:2 bound']);
    await eventually(async () => (await running.events('WorkloadAhead'))[0]?.message).toContain('Deployment/api');
    expect(await rollout(running)).toContain('shop:2 gated');
    const started = async () =>
      (await podsOf(running)).filter(({ spec }) => !spec.schedulingGates && spec.containers[0].image === 'shop:2')
        .length;
    const inOutage = await started();
    await ok(running.kubectl('scale', 'deployment/api', '--replicas=8'));
    await until(async () => (await podsOf(running)).length >= 10);
    expect(await started()).toBe(inOutage);
    await running.finish('succeed');
    await eventually(() => rollout(running)).toEqual(['shop:2 bound']);
  });

  test('down, a version that rolls out without its migration is reported until a run succeeds', async () => {
    const space = await serving(HELM_4);
    await killAll();
    expect(await fails(HELM_4.deploy(space, release('shop:2')))).toContain('field is immutable');
    await eventually(() => rollout(space)).toEqual(['shop:2 bound']);
    await installation.addReplica();
    const conditions = async () =>
      (await space.migration('shop-db-migrate')).status.conditions.map(({ type, reason }) => `${type} ${reason}`);
    await eventually(conditions).toEqual(['Ready NotRun', 'WorkloadAhead NotMigrated']);
    expect(JSON.stringify(await bed.findings(`--namespace=${space.name}`))).toContain('Deployment/api runs a version');
    // Other tests leave workloads that were started by force.
    const ahead = await installation.metric('jobgate_workloads_ahead');
    expect([ahead > 0, (await act(space, 'wait')).code]).toEqual([true, 1]);

    // It serves, so the replacement of its pod does not wait.
    await ok(space.kubectl('delete', 'pods', '--selector=app=api'));
    await until(async () => (await uidsOf(space)).length === 2);
    await ok(HELM_4.deploy(space, release('shop:2')));
    await space.finish('succeed');
    await eventually(conditions).toEqual(['Ready Succeeded']);
    await until(async () => (await installation.metric('jobgate_workloads_ahead')) < ahead);
  });

  test('down under gate.failurePolicy=Fail, no labelled pod is created', async () => {
    const space = await serving(APPLY);
    await installation.upgrade({ gate: { failurePolicy: 'Fail' } });
    await killAll();
    const { metadata, spec } = app('shop:2').spec.template;
    await eventually(
      async () => (await space.apply([object('v1', 'Pod', 'new', { metadata, spec })], '--dry-run=server')).stderr,
    ).toContain('gate.jobgate.io');
    await installation.upgrade({}, '--reset-values');
    await installation.addReplica();
  });

  test('confined to named namespaces, all works there', async () => {
    const space = await bed.space();
    await installation.upgrade({ migrations: { namespaces: [space.name] } });
    await installation.restart();
    await upgrading(HELM_4, { kind: 'StatefulSet' }, space);
    await ok(HELM_4.rollBack(space, []));
    await eventually(() => rollout(space)).toEqual(['shop:1 bound']);
    await ok(HELM_4.deploy(space, release('shop:2', { kind: 'StatefulSet' })));
    await space.finish('succeed');
    await eventually(() => rollout(space)).toEqual(['shop:2 bound']);
    await installation.upgrade({}, '--reset-values');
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
