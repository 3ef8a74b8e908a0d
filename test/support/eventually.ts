import { expect, vi } from 'vitest';

/** Like `expect.poll`, which loses track of its test when tests run concurrently. */
export function eventually(probe: () => unknown, timeout = 60_000) {
  const matcher = (name: string) => (expected) =>
    vi.waitFor(async () => expect(await probe())[name](expected), { timeout, interval: 100 });
  return { toEqual: matcher('toEqual'), toMatchObject: matcher('toMatchObject'), toContain: matcher('toContain') };
}
