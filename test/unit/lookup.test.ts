import { expect, test } from 'vitest';
import { sharedAmong } from '../../src/cluster/lookup.ts';
import { until } from '../support/until.ts';

/** Reads that end when the test says so. */
function reader(key: string, remainingMs = 60_000) {
  const reads = [];
  const ask = (subject) =>
    sharedAmong(
      { remainingMs },
      key,
      subject,
      (subjects) => new Promise((resolve) => reads.push({ subjects, resolve })),
    );
  return { reads, ask };
}

test('nobody joins a read that began before they asked, and those who wait share the next', async () => {
  const { reads, ask } = reader('joining');
  const answers = Promise.all(['a', 'b', 'c'].map(ask));
  reads[0].resolve('first');
  (await until(() => reads[1])).resolve('second');
  expect(await answers).toEqual(['first', 'second', 'second']);
  expect(reads.map(({ subjects }) => subjects)).toEqual([['a'], ['b', 'c']]);
});

test('every subject is read, in batches of a bounded size', async () => {
  const { reads, ask } = reader('batches');
  const subjects = Array.from({ length: 200 }, (_, index) => `job-${index}`);
  for (const subject of subjects) void ask(subject);
  await until(() => reads.flatMap((read) => read.subjects).length === subjects.length);
  for (const read of reads) read.resolve();
  expect(new Set(reads.flatMap((read) => read.subjects))).toEqual(new Set(subjects));
  expect(Math.max(...reads.map((read) => read.subjects.length))).toBe(50);
});

test('a caller that waits keeps to its own deadline', async () => {
  const { ask } = reader('deadline', 10);
  void ask('a');
  await expect(ask('b')).rejects.toThrow('did not answer');
});
