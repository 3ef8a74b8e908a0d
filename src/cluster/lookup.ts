import { causeOf } from '../basics/errors.ts';
import type { Cluster } from './client.ts';
import { hasStatus } from './errors.ts';
import { NAMESPACES } from './kinds.ts';
import type { KubeObject } from './metadata.ts';

/** What came of asking the cluster. "Nothing found" and "could not ask" call for different decisions. */
export type Lookup<T> = { is: 'known'; value: T } | { is: 'absent' } | Failure;

export interface Failure {
  is: 'failed';
  cause: string;
  /** Asking again will not help, as with a missing permission. */
  isLasting: boolean;
}

export const ABSENT: Lookup<never> = { is: 'absent' };

export function known<T>(value: T | undefined): Lookup<T> {
  return value === undefined ? ABSENT : { is: 'known', value };
}

export function look<T>(reading: Promise<T | undefined>): Promise<Lookup<T>> {
  return reading.then(known, (error) => ({ is: 'failed', cause: causeOf(error), isLasting: hasStatus(error, 403) }));
}

/** For callers that treat absence and failure alike. */
export function ifKnown<T>(lookup: Lookup<T> | undefined): T | undefined {
  return lookup?.is === 'known' ? lookup.value : undefined;
}

/** A slow read holds up the next one of its kind no longer than this. */
const MAX_WAIT_MS = 100;

interface Flight {
  current: Promise<unknown>;
  next?: Promise<unknown>;
}

const flights = new Map<string, Flight>();

/**
 * Lets callers that ask the same thing at once share one read. Nobody joins a read that is already under way,
 * because it could miss a write that came just before they asked. They share the next one instead.
 */
export function shared<T>(cluster: Cluster, question: string, read: () => Promise<T>): Promise<T> {
  // A review does not wait its turn behind background work.
  const key = `${cluster.hasDeadline ? 'review' : 'background'} ${question}`;
  const start = (): Promise<T> => {
    const current = read();
    const flight: Flight = { current };
    flights.set(key, flight);
    const land = (): boolean => flights.get(key) === flight && !flight.next && flights.delete(key);
    current.then(land, land);
    return current;
  };
  const flight = flights.get(key);
  if (!flight) return start();
  flight.next ??= new Promise<unknown>((resolve) => {
    setTimeout(resolve, MAX_WAIT_MS).unref();
    flight.current.then(resolve, resolve);
  }).then(start);
  const result = flight.next as Promise<T>;
  // The read has the deadline of whoever started it, which may be later than this caller's.
  return new Promise<T>((resolve, reject) => {
    const giveUp = (): void => reject(new Error('the API server did not answer in time'));
    const timer = setTimeout(giveUp, Math.max(cluster.remainingMs, 1));
    result.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

export function readNamespace(cluster: Cluster, name: string): Promise<KubeObject | undefined> {
  return shared(cluster, `namespace ${name}`, () => cluster.get(NAMESPACES, { name }));
}
