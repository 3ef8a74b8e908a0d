import type { Cluster } from '../../cluster/client.ts';
import { withMetadata } from '../../cluster/edit.ts';
import { ApiError, hasStatus, ignoreStatus, isConflict } from '../../cluster/errors.ts';
import { JOBS, PODS } from '../../cluster/kinds.ts';
import { createdAt, type NamespacedRef } from '../../cluster/metadata.ts';
import type { Action } from '../../migrations/decide/actions.ts';
import { readPodsOf } from '../../migrations/io/observe.ts';
import { annotate, createFor, metadataPatch, patchSpec, release, remove } from '../../migrations/io/writes.ts';
import {
  annotationsFor,
  asDeclared,
  creatable,
  labelled,
  manifestOf,
  noted,
  standInFor,
} from '../../migrations/model/codec.ts';
import * as keys from '../../migrations/model/keys.ts';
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
export async function perform(
  cluster: Cluster,
  ref: NamespacedRef,
  action: Action,
  createsJobs: boolean,
  reporter: Reporter,
): Promise<void> {
  try {
    await carryOut(cluster, ref, action, createsJobs, reporter);
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    const answer = `the API server answered HTTP ${error.status}`;
    if (action.do === 'release' && !hasStatus(error, 404, 409)) {
      const message = `Job ${action.run.name} could not be released: ${answer}. To see why, and start it: ${commandFor('resume', ref)}`;
      tell(reporter, ref, 'Warning', 'MigrationStillHeld', message);
    }
    throw new ApiError(error.status, `could not ${action.do}: ${answer}`);
  }
}

async function carryOut(
  cluster: Cluster,
  ref: NamespacedRef,
  action: Action,
  createsJobs: boolean,
  reporter: Reporter,
): Promise<void> {
  switch (action.do) {
    case 'remove': {
      const { target, because } = action;
      await remove(cluster, target);
      const subject = target.job ? target.name : `the pods of ${target.name}`;
      tell(reporter, ref, 'Normal', 'MigrationRemoved', `removed ${subject}: ${describeRemoval(because)}`);
      // The webhook says this if the TTL controller comes first.
      if (because.is === 'expired' && because.reason !== 'not the latest success')
        tell(reporter, ref, 'Normal', 'MigrationExpired', describeExpiry(target.name, because.reason));
      return reporter.count('run_removed');
    }
    case 'expire pods':
      for (const pod of await readPodsOf(cluster, ref.namespace, action.run.uid)) await cluster.delete(PODS, pod);
      return;
    case 'release':
      await release(cluster, action.run, action.inputs && annotationsFor({ inputs: action.inputs }));
      tell(reporter, ref, 'Normal', 'MigrationReleased', `Job ${action.run.name} starts, now that the way is clear`);
      return reporter.count('run_released');
    case 'wait':
      if (action.wait.for === 'run' || Date.now() - createdAt(action.run.job) < REPORT_HOLD_AFTER_MS) return;
      return tell(
        reporter,
        ref,
        'Warning',
        'MigrationStillHeld',
        `Job ${action.run.name} has not started: ${describeWait(ref, action.wait)}`,
      );
    case 'decide':
      return decide(cluster, ref, action, createsJobs);
    case 'complete':
    case 'fail': {
      const spec = action.do === 'complete' ? { completions: 0 } : { activeDeadlineSeconds: 1 };
      await patchSpec(cluster, action.run.job, spec).catch(ignoreStatus(404));
      reporter.log.info({ ...ref, job: action.run.name }, `a waiting stand-in will ${action.do}, as its run did`);
      return reporter.count('receipt_settled');
    }
    case 'supersede':
      return annotate(cluster, action.run.job, { [keys.SUPERSEDED_ANNOTATION]: 'true' });
    case 'note revision':
      return annotate(cluster, action.run.job, { [keys.LAST_REVISION_ANNOTATION]: String(action.revision) });
    case 'note inputs':
      return annotate(cluster, action.run.job, annotationsFor({ inputs: action.inputs }));
    case 'alias':
      return alias(cluster, ref, action, createsJobs, reporter);
    case 'report bypass': {
      const beside = action.beside ? `, beside ${action.beside.name}, which was still running` : '';
      const message = `Job ${action.run.name} was created while jobgate was not enforcing, so it ran again${beside}. See: ${commandFor('status', ref)}`;
      return tell(reporter, ref, 'Warning', action.beside ? 'MigrationOverlapped' : 'MigrationBypassed', message);
    }
    case 'revisit':
      return;
  }
}

async function decide(
  cluster: Cluster,
  { namespace }: NamespacedRef,
  { run, sequence, stamp, standsFor }: Extract<Action, { do: 'decide' }>,
  createsJobs: boolean,
): Promise<void> {
  const place = { ...annotationsFor({ stamp }), [keys.SEQUENCE_ANNOTATION]: String(sequence) };
  const enqueue = async (): Promise<void> => {
    await cluster.patch(JOBS, run.job, metadataPatch({ ...place, [keys.HOLD_ANNOTATION]: 'queue' }));
  };
  if (!standsFor || !createsJobs) return enqueue();
  // A Job's `completions` cannot be lowered, so a receipt takes the held Job's name, which its installer waits for.
  const receipt = withMetadata(
    noted(standInFor(asDeclared(run.job, run.job), standsFor), { runUid: standsFor.uid }),
    { [keys.ROLE_LABEL]: 'receipt' },
    { ...place, [keys.HOLD_ANNOTATION]: undefined },
  );
  // AlreadyExists comes last, after validation and every policy. If the receipt would be refused, the Job runs again.
  const objection = await cluster
    .create(JOBS, creatable(receipt, namespace), { dryRun: true })
    .catch((error: unknown) => error);
  if (!isConflict(objection)) return enqueue();
  await cluster.delete(JOBS, run.job, { ifUnchanged: true });
  await createFor(cluster, receipt, namespace, run.job);
}

/** Something waits for a renamed Job by its declared name, so a Job of that name has to end as the run does. */
async function alias(
  cluster: Cluster,
  ref: NamespacedRef,
  { run, standsFor, waiter }: Extract<Action, { do: 'alias' }>,
  createsJobs: boolean,
  reporter: Reporter,
): Promise<void> {
  const waits = `${waiter} waits for Job ${ref.name}, which runs as ${standsFor.name}`;
  if (!createsJobs)
    return tell(
      reporter,
      ref,
      'Warning',
      'MigrationAwaited',
      `${waits}. Annotate it with ${keys.STRATEGY_ANNOTATION}=replace`,
    );
  const notes = { runUid: standsFor.uid, isDone: true, stamp: run.stamp, inputs: standsFor.inputs };
  const standIn = labelled(noted(standInFor(manifestOf(run), standsFor), notes), run.hash, 'placeholder');
  await createFor(cluster, standIn, ref.namespace, run.job);
  tell(reporter, ref, 'Normal', 'MigrationAwaited', `${waits}, so a Job of that name now stands for the run`);
}
