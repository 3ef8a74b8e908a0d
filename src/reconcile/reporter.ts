import type { Logger } from 'pino';
import type { EventRecorder } from '../cluster/events.ts';
import type { MIGRATION_PHASES, RESULTS } from '../migrations/report/migration.ts';

/** A closed set, because it is a metric label. */
export const ACTIONS = [
  'run_removed',
  'run_released',
  'receipt_settled',
  'release_retired',
  'release_left',
  'failure',
] as const;

/** Where one migration stands, for the metrics. */
export interface Standing {
  phase: (typeof MIGRATION_PHASES)[number];
  /** In milliseconds since the epoch. Absent while its owner has suspended it. */
  since?: number;
  isHeldWithoutRun: boolean;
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
  /** The same for the times at which the gated pods were created. */
  showGates(gated: (() => number[]) | undefined): void;
  gateLifted(seconds: number): void;
  audited(check: string, findings: number, wasSkipped: boolean): void;
}
