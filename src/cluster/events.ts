import { hash } from 'node:crypto';
import type { Logger } from 'pino';
import * as v from 'valibot';
import { causeOf } from '../basics/errors.ts';
import type { Cluster } from './client.ts';
import { hasStatus, ignoreStatus } from './errors.ts';
import { type Kind, kind, metadataOf } from './kinds.ts';
import type { NamespacedRef } from './metadata.ts';

export const EVENTS = kind('v1', 'events', { count: v.nullish(v.number()), message: v.nullish(v.string()) });

const MAX_QUEUED = 1000;
const MAX_MESSAGE_LENGTH = 1024;
/** Repeats within this time become one write, and writes stay clear of the request that caused them. */
const BATCH_MS = 250;

/** The batches in which a subject is looked for. A review comes before its object is stored, and its Migration later. */
const SEARCHES = [0, 2, 8];

export interface Subject extends NamespacedRef {
  apiVersion: string;
  kind: string;
  uid?: string | null;
  /** `kubectl describe` shows only the Events that have its object's UID. If that is not known, it is looked up here. */
  resource?: Kind;
}

export interface Notice {
  about: Subject;
  /** Gets the same Event, if it exists. */
  alsoAbout?: Subject;
  type: 'Normal' | 'Warning';
  reason: string;
  message: string;
}

interface Queued {
  notice: Notice;
  count: number;
  /** How many batches it has waited for its subject. */
  waited: number;
  needsSubject: boolean;
}

/** Writes Events in the background, at best effort. A repeat counts up one Event, whichever replica sees it. */
export class EventRecorder {
  readonly #cluster: Cluster;
  readonly #log: Logger;
  readonly #queued = new Map<string, Queued>();
  #timer?: NodeJS.Timeout;
  #writing = Promise.resolve();

  constructor(cluster: Cluster, log: Logger) {
    this.#cluster = cluster;
    this.#log = log;
  }

  record({ alsoAbout, ...notice }: Notice): void {
    this.#enqueue({ notice, count: 1, waited: 0, needsSubject: false });
    if (alsoAbout) this.#enqueue({ notice: { ...notice, about: alsoAbout }, count: 1, waited: 0, needsSubject: true });
  }

  flush(): Promise<void> {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#writing = this.#writing.then(async () => {
      for (const [key, queued] of [...this.#queued]) {
        this.#queued.delete(key);
        await this.#send(queued).catch((error: unknown) => {
          this.#log.warn({ reason: queued.notice.reason, cause: causeOf(error) }, 'could not record an Event');
        });
      }
    });
    return this.#writing;
  }

  #enqueue(fresh: Queued): void {
    const key = digestOf(fresh.notice);
    const queued = this.#queued.get(key);
    if (queued) queued.count += fresh.count;
    else if (this.#queued.size < MAX_QUEUED) this.#queued.set(key, fresh);
    this.#timer ??= setTimeout(() => void this.flush(), BATCH_MS).unref();
  }

  async #send(queued: Queued): Promise<void> {
    const { notice, count, waited, needsSubject } = queued;
    const { resource, ...about } = notice.about;
    const cluster = this.#cluster.within(5000);
    if (resource && !about.uid) {
      if (SEARCHES.includes(waited))
        about.uid = (await cluster.get(metadataOf(resource), about).catch(ignoreStatus(403)))?.metadata.uid;
      if (!about.uid && waited < Math.max(...SEARCHES)) return this.#enqueue({ ...queued, waited: waited + 1 });
      if (!about.uid && needsSubject) return;
    }
    await this.#write(cluster, { ...notice, about }, count);
  }

  async #write(cluster: Cluster, notice: Notice, count: number): Promise<void> {
    const { about, type, reason, message } = notice;
    const metadata = { namespace: about.namespace, name: `jobgate.${digestOf(notice)}` };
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

function digestOf({ about: { resource, ...about }, type, reason, message }: Notice): string {
  return hash('sha256', JSON.stringify([about, type, reason, message]), 'hex').slice(0, 16);
}
