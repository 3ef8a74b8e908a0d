// The little that the worker remembers of each migration. Jobs themselves are read afresh each time.

import type { Clock } from '../../basics/clock.ts';
import type { Job } from '../../cluster/kinds.ts';
import type { Departed } from '../../migrations/model/lineage.ts';
import { readWithoutPods } from '../../migrations/model/members.ts';
import { type MigrationStatus, NOT_READY } from '../../migrations/report/migration.ts';
import type { Standing } from '../reporter.ts';

/** Long enough for the replacement of a Job to be compared with it, and for a failing pass to be retried. */
const DEPARTED_MS = 30_000;
/** A namespace that is deleted takes all its Jobs at once. */
const MAX_DEPARTED = 500;
/** More than a history holds. Each pass over a migration goes through them. */
const MAX_DEPARTED_OF_ONE = 25;

export interface Memo {
  /** From the Migration's status. */
  settled?: string;
  standing?: Standing;
  /** The Helm release of its newest Job, and the newest revision that is known to need nothing. */
  release?: string;
  revision?: number;
  /** What its Jobs read, as in `secrets/database`. */
  inputs?: string[];
  /** The Job and the inputs for which the worker last sent a write. */
  redeployed?: string;
  /** The releases that were seen being uninstalled, until their runs are gone. */
  uninstalled?: string[];
  absentSince?: number;
  emptySince?: number;
  /** The newest Job for which waiters have been looked up, and when that last was. */
  searched?: { uid?: string; at: number };
  /** Counts what the watch saw, so that a pass does not forget a Job that came after it read. */
  sightings?: number;
  /** Its Jobs, as far as the watch has come. */
  uids?: string[];
  /** Those that the watch saw being created, the latest first. */
  arrivals?: string[];
  /** Its declared names, if any differs from its own. */
  names?: string[];
  /** The last wait that people were told of. */
  toldWait?: string;
}

export class Memory {
  /** By `namespace/name`. */
  readonly memos = new Map<string, Memo>();
  #departed: { key: string; run: Departed; at: number }[] = [];
  readonly #clock: Clock;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  memo(key: string): Memo {
    const memo = this.memos.get(key) ?? {};
    this.memos.set(key, memo);
    return memo;
  }

  /** A Job with a TTL of zero is gone before it can be read, so the watch's last sight of it is kept for a while. */
  depart(key: string, job: Job): void {
    const metadata = { ...job.metadata, managedFields: undefined, deletionTimestamp: undefined };
    const now = this.#clock.now();
    const recent = this.#departed.filter(({ at }) => now - at < DEPARTED_MS).slice(0, MAX_DEPARTED);
    const run = { ...readWithoutPods({ ...job, metadata }), survivors: this.memo(key).uids ?? [] };
    this.#departed = [{ key, run, at: now }, ...recent];
  }

  /** Newest first. */
  departed(key: string): Departed[] {
    const now = this.#clock.now();
    const recent = this.#departed.filter((each) => each.key === key && now - each.at < DEPARTED_MS);
    return recent.slice(0, MAX_DEPARTED_OF_ONE).map(({ run }) => run);
  }

  standings(): Standing[] {
    return [...this.memos.values()].flatMap(({ standing }) => standing ?? []);
  }
}

/** A migration that its owner suspended or uninstalled is nothing to raise an alert about. */
export function standingOf({ phase, since, conditions }: MigrationStatus): Standing | undefined {
  const reason = conditions?.find(({ type }) => type === 'Ready')?.reason;
  if (!phase || reason === NOT_READY.uninstalled) return undefined;
  const isSuspended = reason === NOT_READY.suspended;
  return {
    phase,
    since: isSuspended ? undefined : Date.parse(since ?? ''),
    isHeldWithoutRun: reason === NOT_READY.held,
  };
}
