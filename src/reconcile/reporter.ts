import type { Logger } from 'pino';
import { type Worker, WorkQueue } from '../basics/queue.ts';
import { isConflict } from '../cluster/errors.ts';
import type { EventRecorder } from '../cluster/events.ts';
import type { Phase, RESULTS } from '../migrations/model/migration.ts';

/** A closed set, because it is a metric label. */
export const ACTIONS = ['run_removed', 'run_released', 'release_retired', 'release_left', 'failure'] as const;

/** Where one migration stands, for the metrics. */
export interface Standing {
  phase: Phase;
  /** In milliseconds since the epoch. Absent while its owner has suspended it. */
  since?: number;
  cannotStart: boolean;
}

/** Where the gate stands, for the metrics. */
export interface Gates {
  pods: { since: number; isTrouble?: boolean }[];
  /** How many workloads run a version whose content has not succeeded. */
  ahead: number;
}

/** How background work reaches people. */
export interface Reporter {
  log: Logger;
  events: EventRecorder;
  count(action: (typeof ACTIONS)[number]): void;
  /** `seconds` is NaN for a run that never started, or whose end nobody saw. */
  runEnded(result: (typeof RESULTS)[number], seconds: number): void;
  /** The metrics ask `standings` at each scrape, until this is called with nothing. */
  showMigrations(standings: (() => Standing[]) | undefined): void;
  showGates(gates: (() => Gates) | undefined): void;
  gateLifted(seconds: number): void;
  audited(check: string, findings: number, wasSkipped: boolean): void;
}

/** A queue for the leader. A conflict only means that somebody else wrote first, and any other failure is counted. */
export function leaderQueue(worker: Worker, { log, count }: Reporter): WorkQueue {
  return new WorkQueue({ ...worker, isRoutine: isConflict, onFailure: () => count('failure') }, log);
}
