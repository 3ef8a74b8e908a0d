// What people and the metrics are told when a Migration's status changes.
import { describeFailure, type Entry, type MigrationStatus } from '../migrations/model/migration.ts';
import type { Deed } from '../migrations/report/events.ts';
import type { Standing } from './reporter.ts';

const CONDITION_EVENTS: Record<string, string> = {
  Stale: 'MigrationStale',
  InputsUnread: 'MigrationInputsUnread',
  RecordsUnread: 'MigrationRecordsUnread',
  WorkloadAhead: 'WorkloadAhead',
};

/** The runs that have ended between the two. */
export function endedBetween(before: MigrationStatus, after: MigrationStatus): Entry[] {
  return (after.history ?? []).filter(
    ({ uid, result }) => result && !before.history?.some((each) => each.uid === uid && each.result),
  );
}

export function newsBetween(before: MigrationStatus, after: MigrationStatus): Deed[] {
  const ends = endedBetween(before, after).flatMap(({ job, result, failure, reason }): Deed[] => {
    if (result === 'Failed')
      return [
        {
          type: 'Warning',
          reason: 'MigrationFailed',
          message: `The run ${job} has failed: ${describeFailure(failure)}`,
        },
      ];
    const message =
      reason === 'rollback'
        ? 'A rollback returned to content that had succeeded, and ran nothing'
        : 'Its content was skipped';
    return result === 'Skipped' ? [{ type: 'Normal', reason: 'MigrationSkipped', message }] : [];
  });
  const fresh = (after.conditions ?? []).filter(
    ({ type, message }) => !before.conditions?.some((each) => each.type === type && each.message === message),
  );
  const conditions = fresh.flatMap(({ type, reason, message = '' }): Deed[] => {
    if (reason === 'CannotStart') return [{ type: 'Warning', reason: 'MigrationCannotStart', message }];
    if (reason === 'Queued' || reason === 'Circle') return [{ type: 'Normal', reason: 'MigrationQueued', message }];
    const event = CONDITION_EVENTS[type];
    return event ? [{ type: 'Warning', reason: event, message }] : [];
  });
  return [...ends, ...conditions];
}

export function standingOf({ phase, since, conditions }: MigrationStatus): Standing | undefined {
  const reason = conditions?.[0]?.reason;
  return (
    phase && {
      phase,
      since: reason === 'Suspended' ? undefined : Date.parse(since ?? ''),
      cannotStart: reason === 'CannotStart',
    }
  );
}
