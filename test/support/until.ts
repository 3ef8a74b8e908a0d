import { setTimeout } from 'node:timers/promises';

/** Polls until `probe` gives something truthy without throwing, and resolves to that. */
export async function until<T>(probe: () => T | Promise<T>, timeoutMs = 60_000): Promise<NonNullable<T>> {
  const deadline = performance.now() + timeoutMs;
  // Made here, where the stack still shows the caller.
  const timeout = new Error(`timed out waiting for ${probe}`);
  for (;;) {
    try {
      const value = await probe();
      if (value) return value;
    } catch (error) {
      timeout.cause = error;
    }
    if (performance.now() > deadline) throw timeout;
    await setTimeout(100);
  }
}
