import { expect } from 'vitest';
import { retry } from './until.ts';

/** Like `expect.poll`, which loses track of its test when tests run concurrently. */
export function eventually(probe: () => unknown, timeoutMs = 60_000) {
  const matcher = (name: string) => (expected) => retry(async () => expect(await probe())[name](expected), timeoutMs);
  return { toEqual: matcher('toEqual'), toMatchObject: matcher('toMatchObject'), toContain: matcher('toContain') };
}
