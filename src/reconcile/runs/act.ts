// Performs one action for the worker, and tells people about it.
import type { Cluster } from '../../cluster/client.ts';
import { ApiError, hasStatus } from '../../cluster/errors.ts';
import { createdAt, type NamespacedRef } from '../../cluster/metadata.ts';
import type { Action } from '../../migrations/decide/circumstances.ts';
import { perform } from '../../migrations/io/perform.ts';
import { underLostKey } from '../../migrations/model/content/inputs.ts';
import { STRATEGY_ANNOTATION } from '../../migrations/model/keys.ts';
import type { StoredJob } from '../../migrations/model/members.ts';
import { aboutMigration } from '../../migrations/report/events.ts';
import {
  commandFor,
  describeExpiry,
  describeQueueing,
  describeRemoval,
  describeWait,
} from '../../migrations/report/words.ts';
import type { Reporter } from '../reporter.ts';
import type { Memo } from './memory.ts';

/** A write and its Helm revision normally commit well within this. */
export const REPORT_HOLD_AFTER_MS = 10_000;

/** A migration, and the Job of it that an Event is to show on. */
export interface Subject {
  ref: NamespacedRef;
  job?: StoredJob;
}

export function tell(
  { log, events }: Reporter,
  { ref, job }: Subject,
  type: 'Normal' | 'Warning',
  reason: string,
  message: string,
): void {
  log[type === 'Normal' ? 'info' : 'warn'](ref, message);
  events.record({ ...aboutMigration(ref, job), type, reason, message });
}

/** Another webhook's objection may quote the Job with its variables, so only the status is passed on to the log. */
export async function act(
  cluster: Cluster,
  subject: Subject,
  action: Action,
  memo: Memo,
  reporter: Reporter,
  now: number,
): Promise<void> {
  const { ref } = subject;
  try {
    await perform(cluster, ref.namespace, action);
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    const answer = `the API server answered HTTP ${error.status}`;
    if (action.do === 'start' && !hasStatus(error, 404, 409)) {
      const message = `Job ${action.on.name} could not be started: ${answer}. To see why, and start it: ${commandFor('resume', ref)}`;
      tell(reporter, { ref, job: action.on }, 'Warning', 'MigrationStillHeld', message);
    }
    throw new ApiError(error.status, `could not ${action.do}: ${answer}`);
  }
  announce(subject, action, memo, reporter, now);
}

function announce({ ref, job }: Subject, action: Action, memo: Memo, reporter: Reporter, now: number): void {
  const { on } = action;
  const subject = { ref, job: on && on.is !== 'orphan' && action.do !== 'remove' ? on : job === on ? undefined : job };
  const note = (reason: string, message: string): void => tell(reporter, subject, 'Normal', reason, message);
  const warn = (reason: string, message: string): void => tell(reporter, subject, 'Warning', reason, message);
  switch (action.do) {
    case 'remove': {
      const {
        because,
        on: { is, name },
      } = action;
      note(
        'MigrationRemoved',
        `removed ${is === 'orphan' ? `the pods of ${name}` : name}: ${describeRemoval(because)}`,
      );
      // The webhook says this if the TTL controller comes first.
      if (because.is === 'expired' && because.reason !== 'not the latest success')
        note('MigrationExpired', describeExpiry(name, because.reason));
      reporter.count('run_removed');
      break;
    }
    case 'start':
      note('MigrationReleased', `Job ${action.on.name} starts, since no earlier run is going`);
      reporter.count('run_released');
      break;
    case 'wait':
      if (action.wait.for === 'run' && action.wait.run.phase === 'Running' && memo.toldWait !== action.on.uid) {
        memo.toldWait = action.on.uid;
        note('MigrationQueued', describeQueueing(action.on.name, action.wait.run));
      }
      if (action.wait.for !== 'run' && now - createdAt(action.on.job) >= REPORT_HOLD_AFTER_MS)
        warn('MigrationStillHeld', `Job ${action.on.name}: ${describeWait(ref, action.wait)}`);
      break;
    case 'mark':
      if (underLostKey(action.on.inputs, action.marks.inputs).length > 0)
        warn(
          'MigrationInputsUnread',
          `Job ${action.on.name}: jobgate's input key was lost, so its Secrets as they are now count as already run`,
        );
      break;
    case 'complete':
    case 'fail':
      reporter.log.info({ ...ref, job: action.on.name }, `a waiting stand-in will ${action.do}, as its run did`);
      reporter.count('receipt_settled');
      break;
    case 'alias': {
      const waits = `${action.waiter} waits for Job ${action.on.declaredName}, which runs as ${action.run.name}`;
      if (action.standIn) note('MigrationAwaited', `${waits}, so a Job of that name now ends as that run does`);
      else warn('MigrationAwaited', `${waits}. Annotate it with ${STRATEGY_ANNOTATION}=replace`);
      break;
    }
    case 'report bypass': {
      const beside = action.beside ? `, beside ${action.beside.name}, which was still running` : '';
      const message = `Job ${action.on.name} started while jobgate was not enforcing${beside || ', so it ran again'}. See: ${commandFor('status', ref)}`;
      warn(action.beside ? 'MigrationOverlapped' : 'MigrationBypassed', message);
    }
  }
}
