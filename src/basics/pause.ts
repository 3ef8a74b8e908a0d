import { type Clock, SYSTEM_CLOCK } from './clock.ts';

/** Waits, or returns early once the signal aborts. */
export function pause(milliseconds: number, signal: AbortSignal, clock: Clock = SYSTEM_CLOCK): Promise<void> {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve();
    const end = (): void => {
      cancel();
      signal.removeEventListener('abort', end);
      resolve();
    };
    const cancel = clock.after(milliseconds, end);
    signal.addEventListener('abort', end);
  });
}

/** Doubles from a quarter of a second, with jitter so that replicas do not retry in step. */
export function backoffMs(failures: number, ceilingMs: number): number {
  return Math.min(250 * 2 ** failures, ceilingMs) * (0.75 + Math.random() / 4);
}
