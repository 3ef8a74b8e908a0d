import type { Logger } from 'pino';
import type { EventRecorder } from '../cluster/events.ts';

/** A closed set, because it is a metric label. */
export const ACTIONS = ['run_removed', 'receipt_settled', 'release_retired', 'release_left', 'failure'] as const;

/** How background work reaches people. */
export interface Reporter {
  log: Logger;
  events: EventRecorder;
  count(action: (typeof ACTIONS)[number]): void;
  audited(check: string, findings: number, wasSkipped: boolean): void;
}
