// Under Queue, two pods of one migration are never alive at once, whoever writes and whatever the Job is called.
import { pino } from 'pino';
import { describe, expect, test } from 'vitest';
import { follow } from '../../src/cluster/follow.ts';
import { JOBS, PODS } from '../../src/cluster/kinds.ts';
import { eventually } from '../support/eventually.ts';
import { fails, ok } from '../support/exec.ts';
import { APPLY, APPLY_SERVER_SIDE, HELM_3, HELM_4 } from '../support/installers.ts';
import { job } from '../support/objects.ts';
import { QUEUEING, queueBehind, slow } from '../support/queueing.ts';
import { stateOf } from '../support/space.ts';
import { useSharedBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const bed = useSharedBed();
const QUEUE = { 'jobgate.io/concurrency': 'Queue' };
const HELMS = [HELM_3, HELM_4];
const { RACE_ROUNDS = 4 } = process.env;
const imageOf = ({ spec }) => (spec.template?.spec ?? spec).containers[0].image;
const statusOf = async (space) => (await space.migration())?.status;

/** Watches a namespace for the most pods that were alive at once, and for the order in which Jobs were stored. */
async function observe({ onTestFinished }, space) {
  const seen = { mostAlive: 0, stored: new Map() };
  const alive = new Set();
  const stopping = new AbortController();
  onTestFinished(() => stopping.abort());
  const watch = (kind, onObject) =>
    new Promise((onListed) => {
      const follower = { kind, query: { namespace: space.name }, onObject, onListed };
      void follow(bed.sandbox.cluster, follower, pino({ enabled: false }), stopping.signal);
    });
  await watch(JOBS, (each) => seen.stored.set(each.metadata.uid, imageOf(each)));
  await watch(PODS, ({ metadata, status }, how) => {
    if (how === 'deleted' || /Succeeded|Failed/.test(status.phase)) alive.delete(metadata.uid);
    else seen.mostAlive = Math.max(seen.mostAlive, alive.add(metadata.uid).size);
  });
  return seen;
}

describe.concurrent('eight contents at the same moment', () => {
  const WRITES = {
    suffix: (space, body) => bed.api('POST', space.path('batch/v1', 'jobs?fieldManager=kubectl-create'), body),
    replace: (space, body) =>
      bed.api('PATCH', space.path('batch/v1', 'jobs/db-migrate?fieldManager=ci&force=true'), body, {
        'content-type': 'application/apply-patch+yaml',
      }),
  };

  test.for(['suffix', 'replace'])(
    'under %s run one at a time, and the last to be stored runs last',
    { timeout: 900_000 },
    async (strategy, context) => {
      const space = await bed.space({ annotations: QUEUE });
      const seen = await observe(context, space);
      for (let round = 0; round < Number(RACE_ROUNDS); round++) {
        const images = Array.from({ length: 8 }, (_, index) => `shop:${round}.${index}`);
        const writes = await Promise.allSettled(images.map((image) => WRITES[strategy](space, slow(image))));
        expect(writes.filter(({ status }) => status === 'fulfilled').length).toBeGreaterThan(
          strategy === 'suffix' ? 7 : 0,
        );
        await until(async () => {
          const [live] = await space.live();
          if (live) await space.finish('succeed', live).catch(() => undefined);
          return !live && (await space.jobs()).every((each) => stateOf(each) !== 'Unfinished');
        }, 120_000);
        expect([seen.mostAlive, (await space.started()).at(-1)]).toEqual([1, [...seen.stored.values()].at(-1)]);
      }
    },
  );
});

describe.concurrent('a Job with a deadline', () => {
  test.for(QUEUEING.slice(0, 3))('queues under $name, and gets all of its time', async (setup) => {
    const space = await queueBehind(bed, setup, []);
    const timed = [slow('shop:2', { spec: { activeDeadlineSeconds: 600 } })];
    await ok(setup.installer.deploy(space, timed));
    const find = async () => (await space.jobs()).find((each) => imageOf(each) === 'shop:2');
    await until(async () => Date.now() - Date.parse((await find()).status.startTime) > 4000);
    expect((await find()).spec.activeDeadlineSeconds).toBeUndefined();
    await space.finish('succeed', 'shop:1');
    const pod = await space.running('shop:2');
    await ok(setup.installer.deploy(space, timed));
    const { spec, status, metadata } = await find();
    const startedAt = metadata.annotations['jobgate.io/started-at'];
    const left = spec.activeDeadlineSeconds - (Date.parse(startedAt) - Date.parse(status.startTime)) / 1000;
    expect([left, startedAt <= pod.metadata.creationTimestamp]).toEqual([600, true]);
    await space.finish('succeed', 'shop:2');
    await eventually(async () => (await find()).spec.activeDeadlineSeconds).toEqual(600);
    await eventually(() => statusOf(space)).toMatchObject({
      phase: 'Succeeded',
      startedAt,
      duration: expect.any(String),
    });
  });
});

describe.concurrent.each(HELMS)('$name', (installer) => {
  const atomic = [installer === HELM_4 ? '--rollback-on-failure' : '--atomic', '--wait-for-jobs', '--timeout=6s'];

  test.for(['succeed', 'fail'])('rolls back to the content at work, which goes on to %s', async (outcome) => {
    const space = await queueBehind(bed, { installer, strategy: installer.strategy }, []);
    expect(await fails(installer.deploy(space, [slow('shop:2')], ...atomic))).toContain('has been rolled back');
    expect(await space.live()).toEqual(['shop:1']);
    await space.finish(outcome);
    await until(async () => (await statusOf(space)).settled);
    expect((await statusOf(space)).conditions[0].status).toBe(outcome === 'succeed' ? 'True' : 'False');
    await ok(installer.deploy(space, [slow('shop:1')]));
    if (outcome === 'fail') await space.finish('succeed');
    expect(await space.ran()).toEqual(outcome === 'fail' ? ['shop:1', 'shop:1'] : ['shop:1']);
  });

  test.for([
    ['the revision', () => 'db-migrate-{{ .Release.Revision }}'],
    ['random letters', (n) => `db-migrate-${['xkqzp', 'bwtrm', 'hnvdc'][n]}`],
  ])('lets a run go on, and the next wait, where the name ends in %s', async ([, nameOf], context) => {
    const space = await bed.space({ annotations: QUEUE });
    const seen = await observe(context, space);
    for (const n of [0, 1, 2]) {
      await ok(installer.deploy(space, [slow(`shop:${n}`, { name: nameOf(n) })]));
      if (n === 0) await space.running();
      else await eventually(() => statusOf(space)).toMatchObject({ phase: 'Queued', image: `shop:${n}` });
    }
    await space.finish('succeed', 'shop:0');
    await space.finish('succeed', 'shop:2');
    expect([await space.ran(), seen.mostAlive]).toEqual([['shop:0', 'shop:2'], 1]);
  });

  test('has one Migration for ten numbered revisions, of which three failed', async () => {
    const space = await bed.space();
    const outcomes = [
      'fail',
      'succeed',
      'succeed',
      'fail',
      'succeed',
      'succeed',
      'succeed',
      'succeed',
      'fail',
      'succeed',
    ];
    const name = 'db-migrate-{{ .Release.Revision }}';
    for (const [index, outcome] of outcomes.entries()) {
      await ok(installer.deploy(space, [job({ name, image: `shop:${index + 1}`, outcome })]));
      await eventually(() => statusOf(space)).toMatchObject({
        phase: outcome === 'fail' ? 'Failed' : 'Succeeded',
        revision: index + 1,
      });
    }
    expect((await space.kubectl('get', 'migrations')).stdout).toMatch(
      /^NAME.*\ndb-migrate +Succeeded +shop:10 +10 .*\n$/,
    );
    const { history } = JSON.parse(
      (await ok(bed.jobgate('status', `${space.name}/db-migrate-10`, '-o', 'json'))).stdout,
    );
    expect(history.map(({ result }) => (result === 'Failed' ? 'fail' : 'succeed')).reverse()).toEqual(outcomes);
    expect(await bed.findings(`--namespace=${space.name}`)).toEqual([]);
  });

  test('runs every one of several numbered Jobs', async () => {
    const space = await bed.space({ annotations: QUEUE });
    await ok(
      installer.deploy(
        space,
        [1, 2, 3].map((n) => job({ name: `db-migrate-${n}`, image: `shard:${n}` })),
      ),
    );
    expect((await space.ran()).sort()).toEqual(['shard:1', 'shard:2', 'shard:3']);
    await eventually(() => space.names('migrations.jobgate.io/v1alpha1', 'migrations')).toEqual([
      'db-migrate-1',
      'db-migrate-2',
      'db-migrate-3',
    ]);
  });

  test('says once what a queued Job waits for, and shows it on the Job and the Migration', async () => {
    const space = await queueBehind(bed, { installer, strategy: installer.strategy }, []);
    const { metadata } = await space.running();
    const { stderr } = await ok(installer.deploy(space, [slow('shop:2')]));
    const behind = installer.strategy === 'suffix' ? metadata.labels['job-name'] : `pod ${metadata.name}`;
    expect(stderr.match(/is queued behind.*/g)).toEqual([expect.stringMatching(`${behind},.*kubectl get migrations`)]);
    const held = (await space.jobs()).find((each) => imageOf(each) === 'shop:2');
    for (const subject of [`job/${held.metadata.name}`, 'migration/db-migrate'])
      await eventually(async () => (await space.kubectl('describe', subject)).stdout).toContain('so it has no pod');
  });

  test('shows a failed migration as Removed once its release is uninstalled', async () => {
    const space = await bed.space();
    await ok(installer.deploy(space, [job({ outcome: 'fail' })]));
    await eventually(() => statusOf(space)).toMatchObject({ phase: 'Failed' });
    await ok(installer.uninstall(space, []));
    await eventually(() => statusOf(space)).toMatchObject({ phase: 'Removed', history: [{ result: 'Failed' }] });
    expect(await bed.findings(`--namespace=${space.name}`)).toEqual([]);
  });
});

test.concurrent.for([APPLY, APPLY_SERVER_SIDE])('a failed Job that $name deletes is Removed too', async (installer) => {
  const space = await bed.space();
  await ok(installer.deploy(space, [job({ outcome: 'fail' })]));
  await eventually(() => statusOf(space)).toMatchObject({ phase: 'Failed' });
  await ok(installer.uninstall(space, [job()]));
  await eventually(() => statusOf(space)).toMatchObject({ phase: 'Removed' });
});

test.concurrent('of a running and a queued Job in a backup, only the latest runs', async () => {
  const source = await queueBehind(bed, { installer: APPLY, strategy: 'suffix' }, ['shop:2']);
  const target = await bed.space({ annotations: QUEUE });
  const jobs = (await source.jobs()).sort((a, b) => imageOf(a).localeCompare(imageOf(b)));
  for (const {
    metadata: { name, labels, annotations },
    spec: { selector: _, template, ...spec },
  } of jobs) {
    const own = Object.fromEntries(Object.entries(labels).filter(([key]) => key.startsWith('jobgate.io/')));
    const copy = { metadata: { name, labels: own, annotations }, spec: { ...spec, template: { spec: template.spec } } };
    await bed.api('POST', target.path('batch/v1', 'jobs'), copy);
  }
  expect(await target.ran()).toEqual(['shop:2']);
});
