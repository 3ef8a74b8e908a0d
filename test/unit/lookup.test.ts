import { expect, test } from 'vitest';
import { shared } from '../../src/cluster/lookup.ts';
import { until } from '../support/until.ts';

/** Reads that end when the test says so. */
function reader(key: string, remainingMs = 60_000) {
  const reads = [];
  const ask = () => shared({ remainingMs }, key, () => new Promise((resolve) => reads.push({ resolve })));
  return { reads, ask };
}

test('nobody joins a read that began before they asked, and those who wait share the next', async () => {
  const { reads, ask } = reader('joining');
  const answers = Promise.all(['a', 'b', 'c'].map(ask));
  reads[0].resolve('first');
  (await until(() => reads[1])).resolve('second');
  expect(await answers).toEqual(['first', 'second', 'second']);
  expect(reads).toHaveLength(2);
});

test('a caller that waits keeps to its own deadline', async () => {
  const { ask } = reader('deadline', 10);
  void ask();
  await expect(ask()).rejects.toThrow('did not answer');
});
