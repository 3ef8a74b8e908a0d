// Performs one action for the worker, and tells people about it.
import type { Cluster } from '../../cluster/client.ts';
import { ApiError, hasStatus } from '../../cluster/errors.ts';
import { createdAt, type NamespacedRef } from '../../cluster/metadata.ts';
import type { Action } from '../../migrations/decide/circumstances.ts';
import { perform } from '../../migrations/io/perform.ts';
import { STRATEGY_ANNOTATION } from '../../migrations/model/keys.ts';
import { commandFor, describeExpiry, describeRemoval, describeWait } from '../../migrations/report/words.ts';
import type { Reporter } from '../reporter.ts';

/** A write and its Helm revision normally commit well within this. */
export const REPORT_HOLD_AFTER_MS = 10_000;

export function tell(
  { log, events }: Reporter,
  ref: NamespacedRef,
  type: 'Normal' | 'Warning',
  reason: string,
  message: string,
): void {
  log[type === 'Normal' ? 'info' : 'warn'](ref, message);
  events.record({ about: { apiVersion: 'batch/v1', kind: 'Job', ...ref }, type, reason, message });
}

/** Another webhook's objection may quote the Job with its variables, so only the status is passed on to the log. */
export async function act(
  cluster: Cluster,
  ref: NamespacedRef,
  action: Action,
  reporter: Reporter,
  now: number,
): Promise<void> {
  try {
    await perform(cluster, ref.namespace, action);
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    const answer = `the API server answered HTTP ${error.status}`;
    if (action.do === 'start' && !hasStatus(error, 404, 409)) {
      const message = `Job ${action.on.name} could not be released: ${answer}. To see why, and start it: ${commandFor('resume', ref)}`;
      tell(reporter, ref, 'Warning', 'MigrationStillHeld', message);
    }
    throw new ApiError(error.status, `could not ${action.do}: ${answer}`);
  }
  announce(ref, action, reporter, now);
}

function announce(ref: NamespacedRef, action: Action, reporter: Reporter, now: number): void {
  const note = (reason: string, message: string): void => tell(reporter, ref, 'Normal', reason, message);
  const warn = (reason: string, message: string): void => tell(reporter, ref, 'Warning', reason, message);
  switch (action.do) {
    case 'remove': {
      const { on, because } = action;
      note(
        'MigrationRemoved',
        `removed ${on.is === 'orphan' ? `the pods of ${on.name}` : on.name}: ${describeRemoval(because)}`,
      );
      // The webhook says this if the TTL controller comes first.
      if (because.is === 'expired' && because.reason !== 'not the latest success')
        note('MigrationExpired', describeExpiry(on.name, because.reason));
      reporter.count('run_removed');
      break;
    }
    case 'start':
      note('MigrationReleased', `Job ${action.on.name} starts, now that the way is clear`);
      reporter.count('run_released');
      break;
    case 'wait':
      if (action.wait.for !== 'run' && now - createdAt(action.on.job) >= REPORT_HOLD_AFTER_MS)
        warn('MigrationStillHeld', `Job ${action.on.name} has not started: ${describeWait(ref, action.wait)}`);
      break;
    case 'complete':
    case 'fail':
      reporter.log.info({ ...ref, job: action.on.name }, `a waiting stand-in will ${action.do}, as its run did`);
      reporter.count('receipt_settled');
      break;
    case 'alias': {
      const waits = `${action.waiter} waits for Job ${ref.name}, which runs as ${action.run.name}`;
      if (action.standIn) note('MigrationAwaited', `${waits}, so a Job of that name now stands for the run`);
      else warn('MigrationAwaited', `${waits}. Annotate it with ${STRATEGY_ANNOTATION}=replace`);
      break;
    }
    case 'report bypass': {
      const beside = action.beside ? `, beside ${action.beside.name}, which was still running` : '';
      const message = `Job ${action.on.name} was created while jobgate was not enforcing, so it ran again${beside}. See: ${commandFor('status', ref)}`;
      warn(action.beside ? 'MigrationOverlapped' : 'MigrationBypassed', message);
    }
  }
}
