// What the default policies promise under every GitOps tool.
import { expect, test } from 'vitest';
import { eventually } from './eventually.ts';
import { ok } from './exec.ts';
import type { App } from './gitops.ts';
import { patiently } from './gitops.ts';
import { configMap, inputs, job, READING } from './objects.ts';
import { app as application, isTold, migration, rollout } from './rollout.ts';
import type { Space } from './space.ts';
import { until } from './until.ts';

export interface Traits {
  /** Whether the tool creates a missing Job again without a commit. */
  heals: boolean;
  /** Whether the tool counts a Job as ready before it has finished. */
  isReadyEarly?: boolean;
  /** Whether the tool takes no request to compare while it waits for a first installation. */
  isBusyWhileWaiting?: boolean;
}

const hasStarted = (space: Space, count: number) => patiently(async () => (await space.started()).length >= count);
const podsIn = (space: Space) => space.names('v1', 'pods?labelSelector=jobgate.io/run');

export function isQueued(space: Space, image: string) {
  return patiently(async () => {
    const { status } = await space.migration();
    return status.image === image && status.conditions[0].message.startsWith('it waits for the run');
  });
}

async function rerun({ bed, name }: Space) {
  await ok(bed.jobgate('rerun', `${name}/db-migrate`, '--yes'));
}

async function expectToEndWith(app: App, images: string[]) {
  await hasStarted(app.space, images.length);
  await app.expectNoDrift();
  expect(await app.space.ran()).toEqual(images);
}

/** `create` makes an app in a new namespace, which gets the given options. */
export function testBehaviours(create: (namespace?: object) => Promise<App>, traits: Traits) {
  test('each content runs once, and a revert runs nothing', async () => {
    const app = await create();
    await app.deploy([job({ image: 'shop:1' })]);
    await app.deploy([job({ image: 'shop:2' })]);
    expect(await app.space.ran()).toEqual(['shop:1', 'shop:2']);
    await app.deploy([job({ image: 'shop:2' }), configMap('unrelated')]);
    await app.deploy([job({ image: 'shop:1' })]);
    await expectToEndWith(app, ['shop:1', 'shop:2']);
    await app.deploy([job({ image: 'shop:2' })]);
    await expectToEndWith(app, ['shop:1', 'shop:2', 'shop:2']);
    expect(await podsIn(app.space)).toHaveLength(3);
  });

  test('a commit during a run deploys by itself afterwards', async () => {
    const app = await create();
    await app.deploy([job({ image: 'shop:1' })]);
    await app.commitSlow([job({ image: 'shop:2', outcome: 'run' })]);
    await app.space.running('shop:2');
    await app.commit([job({ image: 'shop:3', outcome: 'succeed' })]);
    await isQueued(app.space, 'shop:3');
    expect(await app.space.live()).toEqual(['shop:2']);
    if (!traits.isReadyEarly) expect(await app.report()).toMatchObject({ isReady: false });
    await app.space.finish('succeed', 'shop:2');
    await app.ready();
    await expectToEndWith(app, ['shop:1', 'shop:2', 'shop:3']);
  });

  const expiring = (image: string) => job({ image, spec: { ttlSecondsAfterFinished: 1 } });

  test('a TTL causes no loop', async () => {
    const app = await create();
    const images = [];
    for (const image of ['shop:1', 'shop:2']) {
      await app.deploy([expiring(image)]);
      await hasStarted(app.space, images.push(image));
      await app.space.ran();
      const { status } = await app.space.declared();
      await until(() => Date.now() > Date.parse(status.completionTime) + 3000);
      await expectToEndWith(app, images);
    }
  });

  if (traits.heals) {
    test('under ttl: Honor, a TTL does cause a loop', async () => {
      const app = await create({ annotations: { 'jobgate.io/ttl': 'Honor' } });
      await app.commit([expiring('shop:1')]);
      await patiently(async () => {
        await app.compare();
        return (await app.space.started()).length >= 3;
      });
      await app.remove();
    });
  }

  test('a changed script runs once, and so does a changed database address', async () => {
    const app = await create();
    await app.deploy([...inputs(), job(READING)]);
    await app.deploy([...inputs('CREATE TABLE b'), job(READING)]);
    await expectToEndWith(app, ['shop:1', 'shop:1']);
    await app.deploy([...inputs('CREATE TABLE b', 'postgres://two'), job(READING)]);
    await expectToEndWith(app, ['shop:1', 'shop:1', 'shop:1']);
  });

  test('a run under one name is not cut short by the next name', async () => {
    const app = await create();
    const version = (n, outcome) => [job({ name: `db-migrate-1-0-${n}`, image: `shop:${n}`, outcome })];
    await app.deploy(version(0, 'succeed'));
    await app.commitSlow(version(1, 'run'));
    await app.space.running('shop:1');
    await app.commit(version(2, 'succeed'));
    await isQueued(app.space, 'shop:2');
    await app.space.finish('succeed', 'shop:1');
    await hasStarted(app.space, 3);
    const { history } = await app.space.reaches('Succeeded', 'shop:2');
    expect(history.map(({ result }) => result)).toEqual(['Succeeded', 'Succeeded', 'Succeeded']);
  });

  test('an ignored change runs nothing and leaves no drift, and the next real one runs', async () => {
    const app = await create();
    const tuned = { podLabels: { chart: '2' }, container: { resources: { requests: { cpu: '200m' } } } };
    await app.deploy([job({ podLabels: { chart: '1' } })]);
    await app.deploy([job(tuned)]);
    await expectToEndWith(app, ['shop:1']);
    await app.deploy([job({ ...tuned, image: 'shop:2' })]);
    await expectToEndWith(app, ['shop:1', 'shop:2']);
  });

  test('`jobgate rerun` runs once', async () => {
    const app = await create();
    await app.deploy([job()]);
    await rerun(app.space);
    await expectToEndWith(app, ['shop:1', 'shop:1']);
    await app.deploy([job(), configMap('unrelated')]);
    await app.deploy([job({ image: 'shop:2' })]);
    await expectToEndWith(app, ['shop:1', 'shop:1', 'shop:2']);
  });

  test('the application waits, through a failure, a rollback and a fix', async () => {
    const app = await create();
    const { space } = app;
    const version = (n, outcome) => [application(`shop:${n}`), migration(`shop:${n}`, { outcome })];
    const hasPods = (pods) => eventually(() => rollout(space), 120_000).toEqual(pods);
    await app.commitSlow(version(1, 'run'));
    await isTold(space, 'shop:1', 'WaitingForMigration');
    expect(await rollout(space)).toEqual(['shop:1 gated']);
    if (!traits.isBusyWhileWaiting) await app.compare();
    expect(JSON.stringify(await app.report())).not.toMatch(/Degraded|OutOfSync|"modified"/);
    await space.finish('succeed');
    await hasPods(['shop:1 bound']);
    await app.expectNoDrift();

    await app.commitSlow(version(2, 'fail'));
    await isTold(space, 'shop:2', 'MigrationFailed');
    expect(await rollout(space)).toEqual(['shop:1 bound', 'shop:2 gated']);
    await app.commit(version(1, 'succeed'));
    await hasPods(['shop:1 bound']);
    await app.ready();
    await app.deploy(version(3, 'succeed'));
    await hasPods(['shop:3 bound']);
    await app.expectNoDrift();
  });

  test('nothing is left after deletion, and a queued run never starts', async () => {
    const app = await create();
    await app.deploy([job({ image: 'shop:1' })]);
    await app.commitSlow([job({ image: 'shop:2', outcome: 'run' })]);
    await app.space.running('shop:2');
    await app.commitSlow([job({ image: 'shop:3', outcome: 'succeed' })]);
    await isQueued(app.space, 'shop:3');
    await app.remove();
    await eventually(() => app.space.jobNames()).toEqual([]);
    await eventually(() => podsIn(app.space)).toEqual([]);
    expect(await app.space.started()).toEqual(['shop:1', 'shop:2']);
  });
}
