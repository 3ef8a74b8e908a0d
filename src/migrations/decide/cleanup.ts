// Which Jobs and orphans are no longer wanted. Helm cannot delete a renamed Job, because it never learns the name.
import { ifKnown } from '../../cluster/lookup.ts';
import { annotationOf, createdAt, formatRef } from '../../cluster/metadata.ts';
import { LAST_REVISION_ANNOTATION } from '../model/keys.ts';
import {
  type Departed,
  departedBeside,
  historyOf,
  isFromEarlierLife,
  type Lineage,
  newestFirst,
} from '../model/lineage.ts';
import type { Orphan } from '../model/orphans.ts';
import { type Attempt, countOf, endOfJob, isFinished, isKept, type Run } from '../model/run.ts';
import type { Action, Circumstances, Retention } from './actions.ts';
import { evidenceIn } from './evidence.ts';
import { type ExpiryReason, expiryOf, reasonToLetExpire } from './expiry.ts';

/** Records also go missing for a while during a restore, or when `--history-max` prunes before it writes. */
const LASTING_ABSENCE_MS = { finished: 30_000, unfinished: 10 * 60_000 };
/** Each of these may have an installer waiting for it. Further ones are from a client that applies in a loop. */
const MAX_WAITING_STAND_INS = 10;
const WATCHED_MS = 15_000;

export type Removal =
  | { is: 'uninstalled' | 'dropped'; release: string }
  | { is: 'retention'; limit: number }
  | { is: 'gave way'; to: string }
  | { is: 'limit'; limit: string }
  | { is: 'expired'; reason: ExpiryReason }
  | { is: 'ended' };

export function cleanUp(lineage: Lineage, circumstances: Circumstances): Action[] {
  const { retention } = circumstances;
  const owned = [
    ...lineage.runs.filter(({ isSuffixed }) => isSuffixed),
    ...lineage.orphans.filter(({ terms }) => terms),
  ];
  const actions = owned.flatMap((target): Action[] => {
    if (target.job && target.isDeleting) return [];
    // Without tidying, only what stands in a new run's way or is jobgate's own doing is removed.
    if (!retention && target.job && isFinished(target)) return [];
    const because =
      reasonFromRelease(target, lineage, circumstances) ??
      (retention && target.job && reasonFromRetention(target, lineage, retention, circumstances));
    const watchedUntil = target.job && because?.is === 'retention' ? mayBeWatchedUntil(target) : 0;
    if (circumstances.now < watchedUntil) return [{ do: 'revisit', at: watchedUntil }];
    if (because) return [{ do: 'remove', target, because }];
    const at = absenceEnd(target, lineage, circumstances);
    return at === undefined ? [] : [{ do: 'revisit', at }];
  });
  return retention ? [...actions, ...expire(lineage, circumstances, actions)] : actions;
}

/** Helm 3 polls a Job every two seconds and fails if it is gone, so one that has just ended stays a little longer. */
function mayBeWatchedUntil({ role, job }: Run): number {
  const hasWaited = role !== 'run' && job.spec.completionMode === 'Indexed';
  return (hasWaited && Date.parse(endOfJob(job)?.at ?? '') + WATCHED_MS) || 0;
}

function reasonFromRelease(target: Run | Orphan, lineage: Lineage, circumstances: Circumstances): Removal | undefined {
  if (!target.stamp || isKept(target)) return undefined;
  const release = formatRef(target.stamp.release);
  const { uninstalled, now } = circumstances;
  const history = historyOf(target, lineage);
  const isRecordGone = history.is !== 'failed' && !ifKnown(history)?.some(({ uid }) => uid === target.stamp?.recordUid);
  // People delete the record of a stuck install and install again, and its migration may still be at work.
  const isSpared = target.phase === 'Running' && ifKnown(history)?.[0].status === 'pending-install';
  const isUninstalled =
    (isFromEarlierLife(target, lineage) && !isSpared) ||
    (uninstalled.includes(release) && isRecordGone) ||
    now >= (absenceEnd(target, lineage, circumstances) ?? Number.POSITIVE_INFINITY);
  if (isUninstalled) return { is: 'uninstalled', release };
  return target.job && isDropped(target, lineage, circumstances.departed) ? { is: 'dropped', release } : undefined;
}

/** Whether no record of the release accounts for this run, which may mean an uninstall that nobody saw. */
export function isUnaccountedFor(attempt: Attempt, lineage: Lineage): boolean {
  const { stamp, startedAt = '' } = attempt;
  const history = historyOf(attempt, lineage);
  if (!stamp || history.is !== 'known') return stamp !== undefined && history.is === 'absent';
  // People delete the record of a stuck upgrade, so a lower revision alone does not make a new installation.
  const [newest] = history.value;
  return (
    newest.revision < stamp.revision && history.value.every(({ secret }) => createdAt(secret) > Date.parse(startedAt))
  );
}

/** When an absence will have lasted long enough to count as an uninstall. A running orphan needs one that was seen. */
function absenceEnd(target: Run | Orphan, lineage: Lineage, { absentSince }: Circumstances): number | undefined {
  if (absentSince === undefined || isKept(target) || !isUnaccountedFor(target, lineage)) return undefined;
  if (!target.job && !isFinished(target)) return undefined;
  return absentSince + LASTING_ABSENCE_MS[isFinished(target) ? 'finished' : 'unfinished'];
}

/** The newest revision known to have declared this Job, though the Job that it made may have expired since. */
export function lastRevisionOf(latest: Run, departed: Departed[] = []): number {
  const later = departedBeside(latest, departed).filter((run) => newestFirst(run, latest) < 0);
  const noted = countOf(annotationOf(latest.job, LAST_REVISION_ANNOTATION));
  return Math.max(noted, ...[latest, ...later].map(({ stamp }) => stamp?.revision ?? 0));
}

/** Each revision that declares the Job makes one, renamed or under its own name. */
function isDropped(run: Run, lineage: Lineage, departed: Departed[]): boolean {
  const [latest] = lineage.runs;
  const [newest] = ifKnown(historyOf(run, lineage)) ?? [];
  if (!latest?.stamp || newest?.status !== 'deployed' || lineage.runs.some(({ isSuffixed }) => !isSuffixed))
    return false;
  return (
    formatRef(latest.stamp.release) === formatRef(newest.release) &&
    lineage.runs.every((each) => lastRevisionOf(each, departed) < newest.revision)
  );
}

function reasonFromRetention(
  run: Run,
  { runs }: Lineage,
  retention: Retention,
  { policy }: Circumstances,
): Removal | undefined {
  const newest = (phase: string): Run | undefined => runs.find((each) => each.role === 'run' && each.phase === phase);
  const spared = [
    runs[0],
    evidenceIn(runs)?.run,
    newest('Succeeded'),
    policy['failed-pods'] === 'Keep' && newest('Failed'),
  ];
  const isAwaited = runs.some((each) => each.runUid === run.uid && !isFinished(each));
  if (spared.includes(run) || isAwaited || (run.role === 'run' && !isFinished(run))) return undefined;

  const peers = runs.filter(
    (each) => (each.role === 'run') === (run.role === 'run') && isFinished(each) === isFinished(run),
  );
  const limit = run.role === 'run' ? retention.runs : isFinished(run) ? retention.receipts : MAX_WAITING_STAND_INS;
  return peers.indexOf(run) >= limit ? { is: 'retention', limit } : undefined;
}

/** Under `ttl: KeepLatest` the TTL controller was refused, and backs off for a long time. The worker does its part. */
function expire(lineage: Lineage, { policy, now }: Circumstances, planned: Action[]): Action[] {
  if (policy.ttl !== 'KeepLatest') return [];
  return lineage.runs.flatMap((run): Action[] => {
    const at = expiryOf(run.job);
    if (at === undefined || run.isDeleting || planned.some((action) => action.do === 'remove' && action.target === run))
      return [];
    if (now < at) return [{ do: 'revisit', at }];
    const reason = reasonToLetExpire(run, lineage, policy);
    if (reason) return [{ do: 'remove', target: run, because: { is: 'expired', reason } }];
    return run.role === 'run' ? [{ do: 'expire pods', run }] : [];
  });
}
