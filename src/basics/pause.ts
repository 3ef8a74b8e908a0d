import { setTimeout } from 'node:timers/promises';

/** Waits, or returns early once the signal aborts. */
export async function pause(milliseconds: number, signal: AbortSignal): Promise<void> {
  await setTimeout(milliseconds, undefined, { signal }).catch(() => undefined);
}

/** Doubles from a quarter of a second, with jitter so that replicas do not retry in step. */
export function backoffMs(failures: number, ceilingMs: number): number {
  return Math.min(250 * 2 ** failures, ceilingMs) * (0.75 + Math.random() / 4);
}
