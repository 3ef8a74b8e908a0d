import { setImmediate } from 'node:timers/promises';
import type { Clock } from '../../src/basics/clock.ts';

/** Time that passes only when a test says so. */
export class ManualClock implements Clock {
  readonly #began: number;
  readonly #timers = new Set<{ at: number; action: () => void }>();
  #elapsed = 0;

  constructor(now = Date.now()) {
    this.#began = now;
  }

  /** The number of timers that are set. */
  get pending() {
    return this.#timers.size;
  }

  now() {
    return this.#began + this.#elapsed;
  }

  elapsed() {
    return this.#elapsed;
  }

  after(milliseconds: number, action: () => void) {
    const timer = { at: this.#elapsed + milliseconds, action };
    this.#timers.add(timer);
    return () => void this.#timers.delete(timer);
  }

  /** Fires each timer that falls due, in order, and lets what it began go on before the next. */
  async pass(milliseconds = 0) {
    const end = this.#elapsed + milliseconds;
    for (await setImmediate(); ; await setImmediate()) {
      const [next] = [...this.#timers].filter(({ at }) => at <= end).sort((a, b) => a.at - b.at);
      this.#elapsed = next?.at ?? end;
      if (!next) return;
      this.#timers.delete(next);
      next.action();
    }
  }
}
