import { createHash } from 'node:crypto';
import type { Logger } from 'pino';
import * as v from 'valibot';
import { causeOf } from '../basics/errors.ts';
import type { Cluster } from './client.ts';
import { hasStatus } from './errors.ts';
import { kind } from './kinds.ts';
import type { NamespacedRef } from './metadata.ts';

export const EVENTS = kind('v1', 'events', { count: v.nullish(v.number()) });

const MAX_QUEUED = 1000;
const MAX_MESSAGE_LENGTH = 1024;
/** Repeats within this time become one write, and writes stay clear of the request that caused them. */
const BATCH_MS = 250;

export interface Notice {
  about: NamespacedRef & { apiVersion: string; kind: string; uid?: string | null };
  type: 'Normal' | 'Warning';
  reason: string;
  message: string;
}

/** Writes Events in the background, at best effort. A repeat counts up one Event, whichever replica sees it. */
export class EventRecorder {
  readonly #cluster: Cluster;
  readonly #log: Logger;
  readonly #queued = new Map<string, { notice: Notice; count: number }>();
  #timer?: NodeJS.Timeout;
  #writing = Promise.resolve();

  constructor(cluster: Cluster, log: Logger) {
    this.#cluster = cluster;
    this.#log = log;
  }

  record(notice: Notice): void {
    const digest = createHash('sha256').update(JSON.stringify(notice)).digest('hex').slice(0, 16);
    const name = `jobgate.${digest}`;
    const queued = this.#queued.get(name);
    if (queued) queued.count++;
    else if (this.#queued.size < MAX_QUEUED) this.#queued.set(name, { notice, count: 1 });
    this.#timer ??= setTimeout(() => void this.flush(), BATCH_MS).unref();
  }

  flush(): Promise<void> {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#writing = this.#writing.then(async () => {
      for (const [name, { notice, count }] of this.#queued) {
        this.#queued.delete(name);
        await this.#write(name, notice, count).catch((error: unknown) => {
          this.#log.warn({ reason: notice.reason, cause: causeOf(error) }, 'could not record an Event');
        });
      }
    });
    return this.#writing;
  }

  async #write(name: string, { about, type, reason, message }: Notice, count: number): Promise<void> {
    const cluster = this.#cluster.within(5000);
    const metadata = { namespace: about.namespace, name };
    const now = new Date().toISOString();
    const event = {
      metadata,
      involvedObject: about,
      type,
      reason,
      message: message.slice(0, MAX_MESSAGE_LENGTH),
      source: { component: 'jobgate' },
      count,
      firstTimestamp: now,
      lastTimestamp: now,
    };
    try {
      await cluster.create(EVENTS, event);
    } catch (error) {
      const existing = hasStatus(error, 409) && (await cluster.get(EVENTS, metadata));
      if (!existing) throw error;
      await cluster.patch(EVENTS, existing, { count: (existing.count ?? 0) + count, lastTimestamp: now });
    }
  }
}
