import { beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { WorkQueue } from '../../src/basics/queue.ts';
import { ManualClock } from '../support/clock.ts';

let clock: ManualClock;
beforeEach(() => {
  clock = new ManualClock();
});

const pass = (milliseconds = 0) => clock.pass(milliseconds);
const takes = (milliseconds) => () => new Promise((resolve) => clock.after(milliseconds, resolve));
const fail = () => Promise.reject(new Error('no'));

/** Runs a queue that records each start as `key@time`. */
function start(handle = async () => undefined, more = {}) {
  const [starts, warnings] = [[], []];
  const record = (key) => {
    starts.push(`${key}@${clock.elapsed()}`);
    return handle(key);
  };
  const log = { warn: (fields) => warnings.push(fields) };
  const queue = new WorkQueue({ name: 'test', handle: record, maxBackoffMs: 60_000, ...more }, log, clock);
  const stopping = new AbortController();
  onTestFinished(() => stopping.abort());
  return { queue, starts, warnings, stop: () => stopping.abort(), done: queue.run(stopping.signal) };
}

test.for([
  [undefined, ['a@0', 'b@10', 'c@20']],
  [2, ['a@0', 'b@0', 'c@10']],
  [8, ['a@0', 'b@0', 'c@0']],
])('with a concurrency of %s, keys start in order and once each', async ([concurrency, expected]) => {
  const { queue, starts } = start(takes(10), { concurrency });
  for (const key of 'abacb') queue.add(key);
  await pass(100);
  expect(starts).toEqual(expected);
});

test('a key added while it is handled is handled once more afterwards, and holds up no other', async () => {
  const { queue, starts } = start(takes(10), { concurrency: 4 });
  queue.add('a');
  await pass(3);
  for (const key of 'aab') queue.add(key);
  await pass(100);
  expect(starts).toEqual(['a@0', 'b@3', 'a@10']);
});

test.for([
  [60_000, 100],
  [100, 60_000],
])('of delays of %i and %i ms, the earlier wins', async (delays) => {
  const { queue, starts } = start();
  for (const delay of delays) queue.addAfter('a', delay);
  await pass(120_000);
  expect(starts).toEqual(['a@100']);
});

test('a stream of events does not put a key off', async () => {
  const { queue, starts } = start();
  for (const _ of [1, 2, 3]) {
    queue.addAfter('a', 100);
    await pass(40);
  }
  expect(starts).toEqual(['a@100']);
});

test('an event cuts a backoff short', async () => {
  const { queue, starts } = start(fail);
  for (let failures = 0; failures < 10; failures++) {
    queue.add('a');
    await pass();
  }
  queue.addAfter('a', 100);
  await pass(100);
  expect(starts.slice(10)).toEqual(['a@100']);
});

test('a handler may ask for its key again, however far ahead', async () => {
  const delays = [500, 2 ** 32];
  const { queue, starts } = start(async () => delays.shift());
  queue.add('a');
  await pass(120_000);
  expect(starts).toEqual(['a@0', 'a@500']);
});

test('failures back off up to the ceiling, and a success starts them afresh', async () => {
  const script = [fail, fail, fail, fail, async () => 7, fail, async () => undefined];
  const onFailure = vi.fn();
  const { queue, starts, warnings } = start(() => script.shift()(), { maxBackoffMs: 1000, onFailure });
  queue.add('a');
  await pass(60_000);
  const times = starts.map((each) => Number(each.slice(2)));
  for (const [index, longest] of [250, 500, 1000, 1000, 7, 250].entries()) {
    expect(times[index + 1] - times[index]).toBeLessThanOrEqual(longest);
    expect(times[index + 1] - times[index]).toBeGreaterThanOrEqual(Math.floor(longest * 0.75));
  }
  expect(warnings).toEqual(Array(5).fill({ work: 'test', key: 'a', cause: 'no' }));
  expect(onFailure).toHaveBeenCalledTimes(5);
});

test('a routine failure is retried without a warning', async () => {
  const { queue, starts, warnings } = start(fail, { isRoutine: () => true });
  queue.add('a');
  await pass(250);
  expect([starts.length, warnings]).toEqual([2, []]);
});

test('when stopped, it finishes the keys in hand, starts no other and leaves no timer', async () => {
  const { queue, starts, stop, done } = start((key) => takes(key === 'a' ? 10 : 20)(), { concurrency: 2 });
  const onDone = vi.fn();
  done.then(onDone);
  for (const key of 'abc') queue.add(key);
  queue.addAfter('d', 1000);
  await pass();
  stop();
  await pass(19);
  expect(onDone).not.toHaveBeenCalled();
  await pass(1);
  expect(onDone).toHaveBeenCalled();
  expect([starts, clock.pending]).toEqual([['a@0', 'b@0'], 0]);
});
