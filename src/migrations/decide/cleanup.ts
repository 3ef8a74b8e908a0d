// Which Jobs and orphans are no longer wanted. Helm cannot delete a renamed Job, because it never learns the name.
import { ifKnown } from '../../cluster/lookup.ts';
import { createdAt, formatRef } from '../../cluster/metadata.ts';
import type { ReleaseRecord } from '../../helm/records.ts';
import { endOfJob } from '../model/job.ts';
import { executionsIn, isAwaited, isFromEarlierLife, type Lineage, recordsOf, unfinishedIn } from '../model/lineage.ts';
import { type Execution, isFinished, isIn, isKept, type Member, type StoredJob } from '../model/members.ts';
import { currentOutcome } from '../model/outcome.ts';
import type { Action, Circumstances, Removal, Retention } from './circumstances.ts';
import { expiryOf, reasonToLetExpire } from './expiry.ts';

/** Records also go missing for a while during a restore, or when `--history-max` prunes before it writes. */
const LASTING_ABSENCE_MS = { finished: 30_000, unfinished: 10 * 60_000 };
/** Each of these may have an installer waiting for it. Further ones are from a client that applies in a loop. */
const MAX_WAITING_STAND_INS = 10;
const WATCHED_MS = 15_000;

export function cleanUp(lineage: Lineage, circumstances: Circumstances): Action[] {
  const { retention } = circumstances;
  const owned = [
    // Without tidying, only what stands in a new run's way or is jobgate's own doing is removed.
    ...lineage.jobs.filter((job) => job.isRenamed && !job.isDeleting && (retention || !isFinished(job))),
    ...lineage.orphans.filter(({ terms }) => terms),
  ];
  const actions = owned.flatMap((on): Action[] => {
    const because =
      reasonFromRelease(on, lineage, circumstances) ??
      (retention && on.is !== 'orphan' ? reasonFromRetention(on, lineage, retention, circumstances) : undefined);
    const watchedUntil = because?.is === 'retention' ? mayBeWatchedUntil(on) : 0;
    if (circumstances.now < watchedUntil) return [{ do: 'revisit', at: watchedUntil }];
    if (because) return [{ do: 'remove', on, because }];
    const at = absenceEnd(on, lineage, circumstances);
    return at === undefined ? [] : [{ do: 'revisit', at }];
  });
  return retention ? [...actions, ...expire(lineage, circumstances, actions)] : actions;
}

/** Helm 3 polls a Job every two seconds and fails if it is gone, so one that has just ended stays a little longer. */
function mayBeWatchedUntil(member: Member): number {
  const hasWaited = member.is === 'stand-in' && (member.job.spec.completionMode === 'Indexed' || member.replaces);
  return (hasWaited && Date.parse(endOfJob(member.job)?.at ?? '') + WATCHED_MS) || 0;
}

function reasonFromRelease(member: Member, lineage: Lineage, circumstances: Circumstances): Removal | undefined {
  const { stamp } = member;
  if (!stamp || isKept(member)) return undefined;
  const release = formatRef(stamp.release);
  const { uninstalled, now } = circumstances;
  const records = recordsOf(member, lineage);
  const isRecordGone = records.is !== 'failed' && !ifKnown(records)?.some(({ uid }) => uid === stamp.recordUid);
  // People delete the record of a stuck install and install again, and its migration may still be at work.
  const isSpared = isIn('Running', member) && ifKnown(records)?.[0].status === 'pending-install';
  const isUninstalled =
    (isFromEarlierLife(member, lineage) && !isSpared) ||
    (uninstalled.includes(release) && isRecordGone) ||
    now >= (absenceEnd(member, lineage, circumstances) ?? Number.POSITIVE_INFINITY);
  if (isUninstalled) return { is: 'uninstalled', release };
  const record = revisionWithoutJob(lineage);
  if (!record || record !== ifKnown(records)?.[0]) return undefined;
  if (isDropped(member, record, circumstances)) return { is: 'dropped', release };
  return isOvertaken(member) ? { is: 'gave way', to: `revision ${record.revision} of ${release}` } : undefined;
}

/** Whether no record of the release accounts for this member, which may mean an uninstall that nobody saw. */
export function isUnaccountedFor(member: Member, lineage: Lineage): boolean {
  const { stamp, startedAt = '' } = member;
  const records = recordsOf(member, lineage);
  if (!stamp || records.is !== 'known') return stamp !== undefined && records.is === 'absent';
  // People delete the record of a stuck upgrade, so a lower revision alone does not make a new installation.
  const [newest] = records.value;
  return (
    newest.revision < stamp.revision && records.value.every(({ secret }) => createdAt(secret) > Date.parse(startedAt))
  );
}

/** When an absence will have lasted long enough to count as an uninstall. A running orphan needs one that was seen. */
function absenceEnd(member: Member, lineage: Lineage, { absentSince }: Circumstances): number | undefined {
  if (absentSince === undefined || isKept(member) || !isUnaccountedFor(member, lineage)) return undefined;
  if (member.is === 'orphan' && !isFinished(member)) return undefined;
  return absentSince + LASTING_ABSENCE_MS[isFinished(member) ? 'finished' : 'unfinished'];
}

/**
 * The deployed revision, if no Job is known to have come from it. It may have dropped the Job, or made one that is gone
 * already, so only its manifest can tell.
 */
export function revisionWithoutJob(lineage: Lineage): ReleaseRecord | undefined {
  const members: Member[] = lineage.jobs.length > 0 ? lineage.jobs : unfinishedIn(lineage);
  const [newest] = (members[0] && ifKnown(recordsOf(members[0], lineage))) ?? [];
  if (newest?.status !== 'deployed') return undefined;
  const isEarlier = (member: Member): boolean =>
    (member.stamp?.revision ?? 0) < newest.revision &&
    (member.is === 'orphan' || (member.isRenamed && (member.lastRevision ?? 0) < newest.revision));
  return members.every(isEarlier) ? newest : undefined;
}

/** A later revision's Job has come and gone, and the last write wins. A rerun or a restore is later still. */
function isOvertaken(member: Member): boolean {
  return (
    member.is === 'execution' && member.phase === 'Queued' && !member.isRestored && member.origin.reason !== 'rerun'
  );
}

function isDropped(member: Member, record: ReleaseRecord, { declared, emptySince }: Circumstances): boolean {
  // While its migration has a Job, under whatever name, an orphan runs on ahead of that.
  if (member.is === 'orphan' && (emptySince === undefined || isFinished(member))) return false;
  return declared?.get(record.uid)?.includes(member.declaredName) === false;
}

function reasonFromRetention(
  job: StoredJob,
  lineage: Lineage,
  retention: Retention,
  { policy }: Circumstances,
): Removal | undefined {
  const newest = (phase: string): Execution | undefined => executionsIn(lineage).find((run) => run.phase === phase);
  const spared = [
    lineage.jobs[0],
    currentOutcome(lineage).by,
    newest('Succeeded'),
    policy['failed-pods'] === 'Keep' && newest('Failed'),
  ];
  if (spared.includes(job) || isAwaited(job, lineage) || (job.is === 'execution' && !isFinished(job))) return undefined;

  // It handed its place to a Job of the declared name, and `kubectl delete -f` would leave it behind.
  const hasHandedOver =
    job.is === 'stand-in' && job.origin.reason === 'no evidence' && lineage.jobs.some(({ isRenamed }) => !isRenamed);
  if (hasHandedOver && isFinished(job)) return { is: 'retention', limit: 0 };
  const peers = lineage.jobs.filter((each) => each.is === job.is && isFinished(each) === isFinished(job));
  const limit = job.is === 'execution' ? retention.runs : isFinished(job) ? retention.receipts : MAX_WAITING_STAND_INS;
  return peers.indexOf(job) >= limit ? { is: 'retention', limit } : undefined;
}

/** Under `ttl: KeepLatest` the TTL controller was refused, and backs off for a long time. The worker does its part. */
function expire(lineage: Lineage, { policy, now }: Circumstances, planned: Action[]): Action[] {
  if (policy.ttl !== 'KeepLatest') return [];
  return lineage.jobs.flatMap((on): Action[] => {
    const at = expiryOf(on.job);
    const isGoing = on.isDeleting || planned.some((action) => action.do === 'remove' && action.on === on);
    if (at === undefined || isGoing) return [];
    if (now < at) return [{ do: 'revisit', at }];
    const reason = reasonToLetExpire(on, lineage, policy);
    if (reason) return [{ do: 'remove', on, because: { is: 'expired', reason } }];
    return on.is === 'execution' && on.phase !== 'Failed' ? [{ do: 'expire pods', on }] : [];
  });
}
