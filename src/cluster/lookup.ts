import { causeOf } from '../basics/errors.ts';
import type { Cluster } from './client.ts';
import { hasStatus } from './errors.ts';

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

const flights = new Map<string, { current: Promise<unknown>; next?: Promise<unknown> }>();

/**
 * Lets callers that ask the same thing at once share one read. Nobody joins a read that is already under way,
 * because it could miss a write that came just before they asked. They share the next one instead.
 */
export function shared<T>(cluster: Cluster, key: string, read: () => Promise<T>): Promise<T> {
  const start = (): Promise<T> => {
    const flight: { current: Promise<T>; next?: Promise<T> } = { current: read() };
    flights.set(key, flight);
    const land = (): boolean => flights.get(key) === flight && !flight.next && flights.delete(key);
    flight.current.then(land, land);
    return flight.current;
  };
  const flight = flights.get(key);
  if (!flight) return start();
  flight.next ??= new Promise<unknown>((resolve) => {
    setTimeout(resolve, MAX_WAIT_MS).unref();
    flight.current.then(resolve, resolve);
  }).then(start);
  // The read has the deadline of whoever started it, which may be later than this caller's.
  const { next } = flight;
  return new Promise<T>((resolve, reject) => {
    const timer = setTimeout(
      reject,
      Math.max(cluster.remainingMs, 1),
      new Error('the API server did not answer in time'),
    );
    (next as Promise<T>).then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
