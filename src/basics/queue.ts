import type { Logger } from 'pino';
import { causeOf } from './errors.ts';
import { backoffMs } from './pause.ts';

export interface Worker {
  name: string;
  /** May resolve to the milliseconds after which it wants the key again. If it throws, the key is retried. */
  handle(key: string): Promise<number | undefined>;
  maxBackoffMs: number;
  /** Such an error is retried without a word in the log. */
  isRoutine?(error: unknown): boolean;
  onFailure?(): void;
}

/** Handles one key at a time. A key that is added many times while it waits is handled once. */
export class WorkQueue {
  readonly #worker: Worker;
  readonly #log: Logger;
  readonly #due = new Set<string>();
  readonly #timers = new Map<string, NodeJS.Timeout>();
  readonly #failures = new Map<string, number>();
  #wake?: () => void;

  constructor(worker: Worker, log: Logger) {
    this.#worker = worker;
    this.#log = log;
  }

  add(key: string): void {
    clearTimeout(this.#timers.get(key));
    this.#timers.delete(key);
    this.#due.add(key);
    this.#wake?.();
  }

  /** Does nothing if the key is already waiting. */
  addAfter(key: string, milliseconds: number): void {
    if (this.#due.has(key) || this.#timers.has(key)) return;
    this.#timers.set(key, setTimeout(() => this.add(key), milliseconds).unref());
  }

  async run(signal: AbortSignal): Promise<void> {
    signal.addEventListener('abort', () => this.#wake?.(), { once: true });
    while (!signal.aborted) {
      const [key] = this.#due;
      if (key === undefined) {
        await new Promise<void>((resolve) => {
          this.#wake = resolve;
        });
      } else {
        this.#due.delete(key);
        await this.#attempt(key, signal);
      }
    }
    for (const timer of this.#timers.values()) clearTimeout(timer);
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
