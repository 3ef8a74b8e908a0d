// One pass of the worker: what it reads, the order in which it writes, and when it asks to come back.
import { describe, expect, test } from 'vitest';
import { ApiError } from '../../src/cluster/errors.ts';
import { Memory } from '../../src/reconcile/runs/memory.ts';
import { reconcile } from '../../src/reconcile/runs/reconcile.ts';
import { ManualClock } from '../support/clock.ts';
import { MemoryCluster } from '../support/memory-cluster.ts';
import { releaseRecord } from '../support/records.ts';
import { NOW, orphan, run, SETTINGS } from '../support/runs.ts';

const REF = { namespace: 'shop', name: 'db-migrate' };
const DAY = 86_400_000;
const queued = run(2, { state: 'Queued', image: 'shop:2' });
const nameOf = ({ job }) => `jobs/${job.metadata.name}`;

function worker(members, { secrets = [], ...settings } = {}) {
  const inShop = (each) => ({ ...each, metadata: { ...each.metadata, namespace: 'shop' } });
  const cluster = new MemoryCluster({
    namespaces: [{ metadata: { name: 'shop' } }],
    jobs: members.flatMap(({ job }) => job ?? []),
    pods: members.flatMap(({ pods }) => pods).map(inShop),
    secrets: secrets.map(inShop),
  });
  const clock = new ManualClock(NOW);
  const [memory, events] = [new Memory(clock), []];
  const silent = () => {};
  const reporter = {
    log: { info: silent, warn: silent },
    events: { record: ({ reason }) => events.push(reason) },
    count: silent,
    runEnded: silent,
  };
  const all = { ...SETTINGS, tidies: true, retention: { runs: 3, receipts: 1 }, historyDays: 30, clock, ...settings };
  const pass = () => reconcile(cluster, REF, memory, all, reporter);
  return { cluster, clock, memory, events, pass, status: () => cluster.all('migrations')[0]?.status };
}

describe('a held Job', () => {
  test('starts when the way is clear, and people are told', async () => {
    const { cluster, events, pass } = worker([run(1), queued]);
    await pass();
    expect(cluster.all('jobs')[1].spec.parallelism).toBe(1);
    expect(events).toEqual(['MigrationReleased']);
  });

  test('is looked at again while a run is at work, since no watch tells of a container that ends', async () => {
    const { cluster, pass, status } = worker([run(1, { state: 'Running' }), queued]);
    expect((await pass()).again).toBe(5000);
    expect([status().phase, cluster.all('jobs')[1].spec.parallelism]).toEqual(['Queued', 0]);
  });

  test('starts although a chore is forbidden, and the pass still fails', async () => {
    const { cluster, pass } = worker([orphan(1, { status: { phase: 'Succeeded' } }), queued]);
    cluster.before = (verb) => verb === 'delete' && raise(new ApiError(403, 'no'));
    await expect(pass()).rejects.toMatchObject({ status: 403 });
    expect(cluster.all('jobs')[0].spec.parallelism).toBe(1);
  });

  test('is reported once it has waited ten seconds for its write', async () => {
    const { clock, events, pass } = worker([run(1, { state: 'Queued', hold: 'commit', keepsName: true })], {});
    await pass();
    expect(events).toEqual(['MigrationStillHeld']);
    await clock.pass(1000);
    expect((await pass()).again).toBe(30_000);
  });

  test('starts outside enforce mode, where no history is written', async () => {
    const { cluster, pass } = worker([run(1), queued], { tidies: false });
    await pass();
    expect(cluster.writes).toEqual([`patch ${nameOf(queued)}`]);
  });
});

describe('a removal', () => {
  const stuck = run(1, { state: 'Starting' });

  test('comes after the record of what it erases', async () => {
    const { cluster, pass, status } = worker([stuck, queued]);
    await pass();
    expect(cluster.writes).toEqual(['create migrations/db-migrate', `delete ${nameOf(stuck)}`]);
    expect(status().history.map(({ result }) => result)).toEqual([undefined, 'Superseded']);
  });

  test('spares a run that has started between two reads', async () => {
    const { cluster, pass } = worker([stuck, queued]);
    cluster.before = (_, plural) => {
      if (plural === 'namespaces') cluster.all('pods')[0].status = run(1, { state: 'Running' }).pods[0].status;
    };
    await pass();
    expect(cluster.writes.filter((write) => write.startsWith('delete'))).toEqual([]);
  });

  test('waits until the records of a release have been missing for half a minute', async () => {
    const { cluster, clock, pass } = worker([run(1, { revision: 1 })]);
    expect((await pass()).again).toBe(30_000);
    await clock.pass(29_999);
    await pass();
    expect(cluster.all('jobs')).toHaveLength(1);
    await clock.pass(1);
    await pass();
    expect(cluster.all('jobs')).toEqual([]);
  });

  test('is not made while the records cannot be read', async () => {
    const { cluster, pass } = worker([run(1, { revision: 1 })], { secrets: [releaseRecord('shop', {})] });
    cluster.before = (_, plural) => plural === 'secrets' && raise(new ApiError(503, 'unavailable'));
    await expect(pass()).rejects.toThrow('unavailable');
    expect(cluster.writes).toEqual([]);
  });
});

test('a Migration outlives its Jobs by the days of history, and is then forgotten', async () => {
  const { cluster, clock, memory, pass, status } = worker([run(1)]);
  await pass();
  cluster.all('jobs').pop();
  expect((await pass()).again).toBe(30 * DAY);
  expect(status()).toMatchObject({ phase: 'Succeeded', goneAt: expect.any(String) });
  await clock.pass(30 * DAY);
  await pass();
  expect([status(), memory.memos.size]).toEqual([undefined, 0]);
});

test('a second pass over a finished migration writes nothing', async () => {
  const { cluster, pass } = worker([run(1)]);
  await pass();
  cluster.writes.length = 0;
  expect([(await pass()).again, cluster.writes]).toEqual([undefined, []]);
});

function raise(error: Error): never {
  throw error;
}
