import type { Logger } from 'pino';
import * as v from 'valibot';
import { type Clock, SYSTEM_CLOCK } from '../basics/clock.ts';
import { causeOf } from '../basics/errors.ts';
import { pause } from '../basics/pause.ts';
import { optionalNumber, optionalString } from '../basics/wire.ts';
import type { Cluster } from './client.ts';
import { hasStatus } from './errors.ts';
import { kind } from './kinds.ts';

export const LEASES = kind('coordination.k8s.io/v1', 'leases', {
  spec: v.nullish(
    v.object({ holderIdentity: optionalString, renewTime: optionalString, leaseDurationSeconds: optionalNumber }),
  ),
});
export const LEASE_NAME = 'jobgate';

export interface LeaseTiming {
  /** How long the Lease must stand still before another replica takes it. */
  durationMs: number;
  /** A leader steps down once its last renewal is this old. */
  renewDeadlineMs: number;
  /** The pause between attempts. */
  retryMs: number;
  attemptMs: number;
  clock: Clock;
}

/** A leader that steps down has one more `attemptMs` for its last calls, which still ends well within the duration. */
export const LEASE_TIMING: LeaseTiming = {
  durationMs: 15_000,
  renewDeadlineMs: 10_000,
  retryMs: 2000,
  attemptMs: 2000,
  clock: SYSTEM_CLOCK,
};

export interface Candidate {
  namespace: string;
  identity: string;
  /**
   * Runs while this replica leads, and returns once its signal aborts. A process that was paused may act before it
   * notices that, so `cluster` refuses every call that could fall into another leader's time.
   */
  lead(signal: AbortSignal, cluster: Cluster): Promise<void>;
}

/** Competes for the Lease until the signal aborts, then hands it back. */
export async function campaign(
  cluster: Cluster,
  candidate: Candidate,
  log: Logger,
  signal: AbortSignal,
  timing: LeaseTiming = LEASE_TIMING,
): Promise<void> {
  const { clock } = timing;
  const lease = new Lease(cluster, candidate, timing);
  let term: { controller: AbortController; work: Promise<void> } | undefined;
  let renewed = Number.NEGATIVE_INFINITY;
  let lastCause: string | undefined;
  let cancelDeadline = (): void => {};
  const leftMs = (): number => renewed + timing.renewDeadlineMs - clock.elapsed();
  const stepDown = async (): Promise<void> => {
    term?.controller.abort();
    await term?.work;
    term = undefined;
  };

  while (!signal.aborted) {
    const started = clock.elapsed();
    try {
      renewed = (await lease.acquire()) ? started : Number.NEGATIVE_INFINITY;
      lastCause = undefined;
    } catch (error) {
      const cause = causeOf(error);
      if (!hasStatus(error, 409) && cause !== lastCause) log.warn({ cause }, 'cannot reach the Lease');
      lastCause = cause;
    }
    const leads = leftMs() > 0;
    if (term && (!leads || term.controller.signal.aborted)) {
      log.warn('no longer leading');
      await stepDown();
    }
    if (leads && !term) {
      log.info('leading: background work runs here');
      const controller = new AbortController();
      const mandated = cluster.with({ mandateMs: () => leftMs() + timing.attemptMs });
      term = { controller, work: candidate.lead(controller.signal, mandated) };
    }
    // The next attempt may hang past the deadline.
    cancelDeadline();
    if (term) cancelDeadline = clock.after(leftMs(), () => term?.controller.abort());
    await pause(timing.retryMs, signal, clock);
  }
  cancelDeadline();
  if (!term) return;
  await stepDown();
  await lease.release().catch((error: unknown) => log.warn({ cause: causeOf(error) }, 'could not release the Lease'));
}

class Lease {
  readonly #cluster: Cluster;
  readonly #identity: string;
  readonly #ref: { namespace: string; name: string };
  readonly #timing: LeaseTiming;
  #seen = { version: '', at: 0 };

  constructor(cluster: Cluster, { namespace, identity }: Candidate, timing: LeaseTiming) {
    this.#timing = timing;
    this.#cluster = cluster;
    this.#identity = identity;
    this.#ref = { namespace, name: LEASE_NAME };
  }

  async acquire(): Promise<boolean> {
    const { attemptMs, clock } = this.#timing;
    const cluster = this.#cluster.within(attemptMs);
    const lease = await cluster.get(LEASES, this.#ref);
    const renewTime = new Date(clock.now()).toISOString().replace('Z', '000Z');
    const leaseDurationSeconds = Math.ceil(this.#timing.durationMs / 1000);
    const spec = { holderIdentity: this.#identity, leaseDurationSeconds, renewTime };
    if (!lease) {
      const created = { metadata: this.#ref, spec };
      await cluster.create(LEASES, created);
      return true;
    }
    // Expiry is judged on our own clock, by how long the Lease has stood still, so clock skew does not matter.
    const version = lease.metadata.resourceVersion ?? '';
    if (version !== this.#seen.version) this.#seen = { version, at: clock.elapsed() };
    const hasExpired = clock.elapsed() - this.#seen.at > this.#timing.durationMs;
    const holder = lease.spec?.holderIdentity;
    if (holder && holder !== this.#identity && !hasExpired) return false;
    await cluster.patch(LEASES, lease, { spec });
    return true;
  }

  async release(): Promise<void> {
    const cluster = this.#cluster.within(this.#timing.attemptMs);
    const lease = await cluster.get(LEASES, this.#ref);
    if (lease?.spec?.holderIdentity !== this.#identity) return;
    await cluster.patch(LEASES, lease, { spec: { holderIdentity: null } });
  }
}
