import { describe, expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { fails, ok } from '../support/exec.ts';
import { APPLY, APPLY_SERVER_SIDE, HELM_3, HELM_4 } from '../support/installers.ts';
import { configMap, deployment, grant, job, jobQuota } from '../support/objects.ts';
import { QUEUEING, queueBehind, slow } from '../support/queueing.ts';
import { stateOf } from '../support/space.ts';
import { useSharedBed } from '../support/suite.ts';
import { until } from '../support/until.ts';
import { addWebhook, covering } from '../support/webhook.ts';

const REPLACE = { 'jobgate.io/strategy': 'replace' };
const QUEUE = { 'jobgate.io/concurrency': 'Queue' };

const bed = useSharedBed(async (bed) => {
  await addWebhook(
    bed,
    'validating',
    'no-ci',
    covering('no-ci', 'batch', 'jobs', ['CREATE', 'UPDATE']),
    ({ userInfo }) =>
      userInfo.username === 'ci' ? { allowed: false, status: { code: 403, message: 'ci may not write Jobs' } } : {},
  );
});

describe.concurrent.each(QUEUEING)('under Queue, $name', (setup) => {
  const { installer } = setup;

  test.for(['succeed', 'fail'])('runs only the newest content, once the running one goes on to %s', async (outcome) => {
    const space = await queueBehind(bed, setup, ['shop:2', 'shop:3', 'shop:3']);
    expect(await space.live()).toEqual(['shop:1']);
    await space.finish(outcome, 'shop:1');
    await space.finish('succeed', 'shop:3');
    expect(await space.ran()).toEqual(['shop:1', 'shop:3']);
    await eventually(async () =>
      (await space.list('v1', 'pods')).filter(({ metadata }) => !metadata.ownerReferences),
    ).toEqual([]);
  });

  test('makes a waiting installer end as the queued run does', async () => {
    const space = await queueBehind(bed, setup, []);
    let hasReturned = false;
    const command = installer.deployAndWait(space, [slow('shop:2')]).finally(() => {
      hasReturned = true;
    });
    await until(async () => (await space.held()).length > 0);
    await space.finish('succeed', 'shop:1');
    await space.running('shop:2');
    expect(hasReturned).toBe(false);
    // Helm 3 reports a failure only at its timeout.
    const ending = installer === HELM_3 ? 'succeed' : 'fail';
    await space.finish(ending, 'shop:2');
    const { code, output } = await command;
    expect(code === 0, output).toBe(ending === 'succeed');
  });

  test('cancels the queued run on a return to the running content', async () => {
    const space = await queueBehind(bed, setup, ['shop:2']);
    await ok(installer.rollBack(space, [slow('shop:1')]));
    await eventually(() => space.held()).toEqual([]);
    await space.finish('succeed', 'shop:1');
    expect(await space.ran()).toEqual(['shop:1']);
    expect((await space.jobs()).map(stateOf)).not.toContain('Failed');
    await ok(installer.deploy(space, [slow('shop:1')]));
    expect(await space.ran()).toEqual(['shop:1']);
  });

  test('leaves nothing behind after an uninstall', async () => {
    const space = await queueBehind(bed, setup, ['shop:2']);
    await ok(installer.uninstall(space, [slow('shop:2')]));
    await eventually(() => space.jobs()).toEqual([]);
    // Only an uninstall that was seen ends an orphan, and kubectl leaves no record of one.
    if (!installer.isHelm && setup.strategy === 'replace') await space.finish('succeed', 'shop:1');
    await eventually(() => space.list('v1', 'pods')).toEqual([]);
    expect(await space.started()).toEqual(['shop:1']);
  });

  test('keeps a hold that the manifest would undo, and meets no conflict afterwards', async () => {
    const wide = (image, parallelism) => [slow(image, { spec: { parallelism, completions: 1 } })];
    const space = await queueBehind(bed, setup, []);
    for (const parallelism of [1, 2]) await ok(installer.deploy(space, wide('shop:2', parallelism)));
    expect(await space.held()).toEqual(['shop:2']);
    await space.finish('succeed', 'shop:1');
    await space.finish('succeed', 'shop:2');
    await space.ran();
    await ok(installer.deploy(space, wide('shop:2', 3)));
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
  });
});

describe.concurrent.each(QUEUEING.filter(({ installer }) => installer.isHelm))('a rollback by $name', (setup) => {
  const { installer } = setup;

  test('queues content that never ran in place of the queued run', async () => {
    const space = await queueBehind(bed, setup, ['shop:2', 'shop:3']);
    await ok(installer.rollBack(space, []));
    await eventually(() => space.held()).toEqual(['shop:2']);
    await space.finish('succeed', 'shop:1');
    await space.finish('succeed', 'shop:2');
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
  });

  test('returns at once during a run, and hands none of its fields on', async () => {
    const space = await bed.space({ annotations: { 'jobgate.io/strategy': setup.strategy } });
    await ok(installer.deploy(space, [job()]));
    await space.ran();
    await ok(
      installer.deploy(space, [slow('shop:2', { container: { env: [{ name: 'DROP_TABLES', value: 'yes' }] } })]),
    );
    await space.running('shop:2');
    await ok(installer.rollBack(space, [], '--wait', '--wait-for-jobs', '--timeout=60s'));
    await space.finish('succeed', 'shop:2');
    await space.idle();
    await ok(installer.deploy(space, [job({ image: 'shop:3' })]));
    expect(await space.ran()).toEqual(['shop:1', 'shop:2', 'shop:3']);
    const specs = (await space.jobs()).map(({ spec }) => spec.template.spec.containers[0]);
    expect(specs.find(({ image }) => image === 'shop:3').env).toBeUndefined();
  });
});

describe.concurrent('a hold', () => {
  test('is released after its namespace is unlabelled', async () => {
    const space = await queueBehind(bed, QUEUEING[2], ['shop:2']);
    await ok(bed.kubectl('label', 'namespace', space.name, 'jobgate.io/migrations-'));
    await space.finish('succeed', 'shop:1');
    await space.finish('succeed', 'shop:2');
    await eventually(async () => (await space.list('v1', 'pods')).length).toEqual(1);
  });

  test("ends when an orphan passes its Job's deadline", async () => {
    const space = await bed.space({ annotations: QUEUE });
    await ok(APPLY_SERVER_SIDE.deploy(space, [slow('shop:1', { spec: { activeDeadlineSeconds: 600 } })]));
    const { metadata } = await space.running();
    await ok(APPLY_SERVER_SIDE.deploy(space, [job({ image: 'shop:2' })]));
    const path = space.path('v1', `pods/${metadata.name}`);
    const terms = JSON.parse((await bed.api('GET', path)).metadata.annotations['jobgate.io/orphan']);
    // A hold of a second or so is not added to the deadline.
    expect([598_000, 599_000, 600_000]).toContain(terms.deadline - Date.parse(terms.startedAt));
    const annotations = { 'jobgate.io/orphan': JSON.stringify({ ...terms, deadline: Date.now() + 1000 }) };
    await bed.api('PATCH', path, { metadata: { annotations } });
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
    expect(await bed.find(path)).toBeUndefined();
  });
});

describe.concurrent('a write that a later policy refuses', () => {
  async function guarded(annotations, first) {
    const space = await bed.space({ annotations, labels: { 'no-ci': 'on' } });
    await ok(space.apply([...grant('ci', [{ apiGroups: ['*'], resources: ['*'], verbs: ['*'] }]), first]));
    await until(async () => (await space.kubectl('auth', 'can-i', 'delete', 'jobs', '--as=ci')).code === 0);
    return space;
  }

  test('runs nothing under replace, is reported, and runs once it is granted', async () => {
    const space = await guarded(REPLACE, job());
    await space.ran();
    expect(await fails(space.apply([job({ image: 'shop:2' })], '--as=ci'))).toContain('ci may not write Jobs');
    const event = await until(async () => (await space.events('MigrationStillHeld'))[0]);
    expect(event.message).toContain(`jobgate resume ${space.name}/db-migrate`);
    expect(await space.started()).toEqual(['shop:1']);
    await ok(space.apply([job({ image: 'shop:2' })]));
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
  });

  test('ends no run under Replace', async () => {
    const space = await guarded({ ...REPLACE, 'jobgate.io/concurrency': 'Replace' }, slow('shop:1'));
    await space.running();
    await fails(space.apply([job({ image: 'shop:2' })], '--as=ci'));
    await eventually(() => space.migration()).toMatchObject({ status: { phase: 'Queued' } });
    expect(await space.live()).toEqual(['shop:1']);
  });

  test('stops nothing under suffix', async () => {
    const space = await guarded({}, job({ outcome: 'stuck' }));
    const pod = await until(async () => (await space.list('v1', 'pods'))[0]);
    expect(await fails(space.apply([job({ image: 'shop:2' })], '--as=ci'))).toContain('ci may not write Jobs');
    expect(await space.jobs()).toMatchObject([{ metadata: { uid: pod.metadata.ownerReferences[0].uid } }]);
  });
});

describe.concurrent.each([APPLY, HELM_3])('a fix sent by $name', (installer) => {
  test.for([{ suspend: true }, { parallelism: 0 }])('runs although a person set %j', async (spec) => {
    const space = await bed.space({ annotations: REPLACE });
    await ok(installer.deploy(space, [job({ outcome: 'stuck' })]));
    await ok(space.kubectl('patch', 'job', 'db-migrate', `--patch=${JSON.stringify({ spec })}`));
    await ok(installer.deploy(space, [job({ image: 'shop:2' })]));
    expect(await space.ran()).toEqual(['shop:2']);
  });
});

describe.concurrent.each([APPLY, HELM_4])('under $name', (installer) => {
  test('new content waits for the pod of a deleted Job to end', async () => {
    const space = await bed.space();
    await ok(installer.deploy(space, [slow('shop:1')]));
    const { metadata } = await space.running();
    const path = space.path('v1', `pods/${metadata.name}`);
    // The sandbox has no kubelet to keep a pod terminating, so a finalizer does.
    await bed.api('PATCH', path, { metadata: { finalizers: [...metadata.finalizers, 'example.com/slow-exit'] } });
    await ok(space.kubectl('delete', 'jobs', '--all'));
    await ok(installer.deploy(space, [job({ image: 'shop:2' })]));
    await eventually(() => space.migration()).toMatchObject({ status: { phase: 'Queued' } });
    expect(await space.live()).toEqual(['shop:1']);
    await bed.api('PATCH', path, { metadata: { finalizers: null } });
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
  });

  test.for([
    [
      'a native sidecar',
      { initContainers: [{ name: 'mesh', image: 'mesh:1', restartPolicy: 'Always' }] },
      'initContainerStatuses',
      'mesh',
    ],
    [
      'a well-known proxy',
      {
        containers: [
          { name: 'migrate', image: 'shop:1' },
          { name: 'istio-proxy', image: 'proxy:1' },
        ],
      },
      'containerStatuses',
      'istio-proxy',
    ],
  ])('a run in which only %s is running gives way', async ([, pod, list, name]) => {
    const space = await bed.space();
    await ok(installer.deploy(space, [job({ outcome: 'stuck', pod })]));
    const { metadata } = await until(async () => (await space.list('v1', 'pods'))[0]);
    const status = {
      [list]: [{ name, image: 'x', imageID: '', restartCount: 0, ready: true, state: { running: {} } }],
    };
    await bed.api('PATCH', space.path('v1', `pods/${metadata.name}/status`), { status });
    await ok(installer.deploy(space, [job({ image: 'shop:2' })]));
    expect(await space.ran()).toEqual(['shop:2']);
  });
});

test.concurrent('a changed ConfigMap alone is not refused where the Job cannot be replaced', async () => {
  const space = await bed.space({ annotations: { 'jobgate.io/inputs': 'ConfigMaps' } });
  const release = (key) => [
    { ...configMap('sql'), data: { key } },
    job({ container: { envFrom: [{ configMapRef: { name: 'sql' } }] } }),
  ];
  await ok(APPLY_SERVER_SIDE.deploy(space, release('one')));
  await space.ran();
  await space.limitJobs(jobQuota(1));
  expect((await ok(APPLY_SERVER_SIDE.deploy(space, release('two')))).stderr).toContain('left in place');
  await until(async () => (await space.events('MigrationStale'))[0]);
});

describe.concurrent('unchanged content', () => {
  test('does not run again after a detour through the queue, even if its run began before jobgate', async () => {
    const space = await bed.space({ enabled: false, annotations: QUEUE });
    await ok(APPLY.deploy(space, [slow('shop:1')]));
    await space.running();
    await ok(bed.kubectl('label', 'namespace', space.name, 'jobgate.io/migrations=enabled'));
    for (const image of ['shop:2', 'shop:1']) await ok(APPLY.deploy(space, [slow(image)]));
    expect(await space.jobs()).toMatchObject([{ metadata: { labels: { 'jobgate.io/role': 'placeholder' } } }]);
    await space.finish('succeed');
    expect(await space.ran()).toEqual(['shop:1']);
  });

  test('leaves a bounded number of Jobs however often it is applied during a run', async () => {
    const space = await bed.space();
    const manifest = slow('shop:1', { annotations: { 'kubectl.kubernetes.io/last-applied-configuration': '{}' } });
    for (let count = 0; count < 25; count++)
      await bed.api('POST', space.path('batch/v1', 'jobs?fieldManager=kubectl'), manifest);
    await eventually(async () => (await space.jobs()).length).toEqual(11);
    await space.finish('succeed');
    expect(await space.ran()).toEqual(['shop:1']);
  });

  test('leaves a run that a controller has suspended in its queue', async () => {
    const space = await bed.space();
    const objects = [deployment('api'), job({ outcome: 'stuck' })];
    await ok(HELM_3.deploy(space, objects));
    const [{ metadata }] = await space.jobs();
    await bed.api('PATCH', space.path('batch/v1', `jobs/${metadata.name}?fieldManager=kueue`), {
      spec: { suspend: true },
    });
    await ok(HELM_3.deploy(space, objects));
    expect(await space.jobs()).toMatchObject([
      { metadata: { uid: metadata.uid } },
      { metadata: { labels: { 'jobgate.io/role': 'receipt' } } },
    ]);
  });
});
