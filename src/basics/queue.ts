import type { Logger } from 'pino';
import { type Clock, SYSTEM_CLOCK } from './clock.ts';
import { causeOf } from './errors.ts';
import { backoffMs } from './pause.ts';

export interface Worker {
  name: string;
  /** May resolve to the milliseconds after which it wants the key again. If it throws, the key is retried. */
  handle(key: string): Promise<number | undefined>;
  maxBackoffMs: number;
  /** How many keys may be handled at once. The default is 1. */
  concurrency?: number;
  /** Such an error is retried without a word in the log. */
  isRoutine?(error: unknown): boolean;
  onFailure?(): void;
}

/**
 * A key that is added many times while it waits is handled once. One that is added while it is being handled is
 * handled again afterwards, never twice at once.
 */
export class WorkQueue {
  readonly #worker: Worker;
  readonly #log: Logger;
  readonly #clock: Clock;
  readonly #due = new Set<string>();
  readonly #active = new Set<string>();
  readonly #delayed = new Map<string, { at: number; cancel: () => void }>();
  readonly #failures = new Map<string, number>();
  #wake?: () => void;

  constructor(worker: Worker, log: Logger, clock: Clock = SYSTEM_CLOCK) {
    this.#worker = worker;
    this.#log = log;
    this.#clock = clock;
  }

  /** How many keys are due or in hand. */
  get size(): number {
    return this.#due.size + this.#active.size;
  }

  add(key: string): void {
    this.#delayed.get(key)?.cancel();
    this.#delayed.delete(key);
    this.#due.add(key);
    this.#wake?.();
  }

  /** If the key is already waiting, the earlier of the two times wins. */
  addAfter(key: string, milliseconds: number): void {
    const at = this.#clock.elapsed() + milliseconds;
    const delayed = this.#delayed.get(key);
    if (this.#due.has(key) || (delayed && delayed.at <= at)) return;
    delayed?.cancel();
    this.#delayed.set(key, { at, cancel: this.#clock.after(milliseconds, () => this.add(key)) });
  }

  /** Resolves once the signal has aborted and the keys in hand are done. */
  async run(signal: AbortSignal): Promise<void> {
    signal.addEventListener('abort', () => this.#wake?.(), { once: true });
    while (!signal.aborted || this.#active.size > 0) {
      const key = signal.aborted ? undefined : this.#next();
      if (key === undefined) {
        await new Promise<void>((resolve) => {
          this.#wake = resolve;
        });
      } else {
        this.#due.delete(key);
        this.#active.add(key);
        void this.#attempt(key, signal).finally(() => {
          this.#active.delete(key);
          this.#wake?.();
        });
      }
    }
    for (const { cancel } of this.#delayed.values()) cancel();
    this.#delayed.clear();
  }

  #next(): string | undefined {
    if (this.#active.size >= (this.#worker.concurrency ?? 1)) return undefined;
    for (const key of this.#due) if (!this.#active.has(key)) return key;
    return undefined;
  }

  async #attempt(key: string, signal: AbortSignal): Promise<void> {
    const { name, handle, maxBackoffMs, isRoutine, onFailure } = this.#worker;
    try {
      const again = await handle(key);
      this.#failures.delete(key);
      if (again !== undefined) this.addAfter(key, again);
    } catch (error) {
      if (signal.aborted) return;
      const failures = this.#failures.get(key) ?? 0;
      this.#failures.set(key, failures + 1);
      this.addAfter(key, backoffMs(failures, maxBackoffMs));
      if (isRoutine?.(error)) return;
      this.#log.warn({ work: name, key, cause: causeOf(error) }, 'background work failed and will be retried');
      onFailure?.();
    }
  }
}
