import { once } from 'node:events';
import { setTimeout } from 'node:timers/promises';

/** A long wait polls less often, which leaves the machine to the programs that it waits for. */
const pauseAfter = (waitedMs: number) => Math.min(100 + waitedMs / 4, 1000);

/** Repeats `attempt` until it no longer throws, or else throws its last error, even while an attempt hangs. */
export async function retry<T>(attempt: () => T | Promise<T>, timeoutMs: number): Promise<T> {
  const started = performance.now();
  const deadline = AbortSignal.timeout(timeoutMs);
  let lastError: unknown = new Error(`no attempt ended within ${timeoutMs} ms`);
  const expiry = once(deadline, 'abort').then(() => Promise.reject(lastError));
  const attempting = async () => attempt();
  for (;;) {
    try {
      return await Promise.race([expiry, attempting()]);
    } catch (error) {
      if (deadline.aborted) throw error;
      lastError = error;
      await setTimeout(pauseAfter(performance.now() - started));
    }
  }
}

/** Polls until `probe` gives something truthy without throwing, and resolves to that. */
export function until<T>(probe: () => T | Promise<T>, timeoutMs = 60_000): Promise<NonNullable<T>> {
  // Made here, where the stack still shows the caller.
  const timeout = new Error(`timed out waiting for ${probe}`);
  return retry(async () => {
    try {
      const value = await probe();
      if (value) return value;
    } catch (error) {
      timeout.cause = error;
    }
    throw timeout;
  }, timeoutMs);
}

/** Waits until whatever is created next has a later creation time than all that exists. */
export function nextSecond() {
  const now = () => Math.floor(Date.now() / 1000);
  const began = now();
  return until(() => now() > began);
}
