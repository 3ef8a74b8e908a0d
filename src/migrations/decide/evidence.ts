// A stand-in skips a migration, so it needs evidence that the content has run. Every doubt ends in a run.
import type { Job } from '../../cluster/kinds.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import { owningRelease } from '../../helm/records.ts';
import { contentOf } from '../model/codec.ts';
import { type Content, type Difference, differenceOf } from '../model/content/changes.ts';
import { type History, type Lineage, runBehind } from '../model/lineage.ts';
import { isPaused, type Reason, type Run } from '../model/run.ts';
import { isApplied, manifestStates } from './requester.ts';

/** `latest` tells which content was last asked for, and `run` how that went. They are often the same Job. */
export interface Evidence {
  latest: Run;
  run: Run;
}

export type Doubt =
  { is: 'unproven' | 'paused' | 'create' | 'no record' | 'install' } | { is: 'unseen revision'; revision: number };

/** Why a content has to run. */
export interface Cause {
  reason: Reason;
  difference?: Difference;
  doubt?: Doubt;
}

export function evidenceIn(runs: Run[]): Evidence | undefined {
  const [latest] = runs;
  if (!latest) return undefined;
  // Writers that raced share a sequence number, and nobody knows whose content ran last.
  const rivals = runs.filter(({ isSuffixed, sequence }) => isSuffixed && sequence === latest.sequence);
  if (latest.isSuffixed && rivals.some(({ hash }) => hash !== latest.hash)) return undefined;
  if (latest.role === 'placeholder' && !latest.isDone) return undefined;

  const behind = runBehind(latest, { runs, orphans: [] });
  const run = runs.find((each) => each === behind) ?? (latest.role === 'receipt' ? undefined : latest);
  return run && !run.isDeleting && !run.isSuperseded ? { latest, run } : undefined;
}

/** The lineage as it would be if its queued runs were cancelled. */
export function withoutQueue(runs: Run[]): Run[] {
  const queued = new Set(runs.filter(({ phase }) => phase === 'Queued').map(({ uid }) => uid));
  return runs.filter(({ uid, runUid }) => !queued.has(uid) && !queued.has(runUid ?? ''));
}

/** After a run that failed or cannot start, every change counts: more memory or another node is how people retry. */
export function differenceFrom({ latest, run }: Evidence, content: Content, ignore: string[]): Difference {
  const mayIgnore = run.phase === 'Succeeded' || run.phase === 'Running' || (run.isDone && run.phase !== 'Failed');
  return differenceOf({ ...contentOf(latest), inputs: run.inputs }, content, mayIgnore ? ignore : []);
}

export function causeFor(difference: Difference): Cause {
  return { reason: difference.is === 'rerun' ? 'rerun' : 'changed', difference };
}

/** Either the run that makes another one needless, or why this new Job has to run. */
export function weigh(
  content: Content,
  { runs }: Lineage,
  history: History,
  ignore: string[],
): { run: Run; difference: Difference } | Cause {
  const [latest] = runs;
  if (!latest) return { reason: 'first run' };
  const unqueued = evidenceIn(withoutQueue(runs));
  // Content that is running needs no second run, even if other content was queued behind it meanwhile.
  const candidates = [evidenceIn(runs), unqueued?.run.phase === 'Running' ? unqueued : undefined];

  for (const evidence of candidates) {
    const difference = evidence && differenceFrom(evidence, content, ignore);
    if (!evidence || (difference?.is !== 'none' && difference?.is !== 'ignorable')) continue;
    if (evidence.run.phase === 'Failed') return { reason: 'retry' };
    const doubt = doubtAbout(evidence.run, latest, content.job, history);
    return doubt ? { reason: 'no evidence', doubt } : { run: evidence.run, difference };
  }
  const difference = differenceFrom(candidates[0] ?? { latest, run: latest }, content, candidates[0] ? ignore : []);
  return difference.is === 'none' ? { reason: 'no evidence', doubt: { is: 'unproven' } } : causeFor(difference);
}

function doubtAbout(run: Run, latest: Run, job: Job, history: History): Doubt | undefined {
  if (run.phase === 'Starting' && wasDeclaredPaused(run) && !isPaused(job)) return { is: 'paused' };
  if (!owningRelease(job)) return isApplied(job) ? undefined : { is: 'create' };

  const [current, previous] = ifKnown(history) ?? [];
  if (!current) return { is: 'no record' };
  // The database may be new.
  if (current.status === 'pending-install' || previous?.status === 'uninstalled') return { is: 'install' };
  // An upgrade may have gone by while jobgate was down. `--history-max` may have pruned the record before this one.
  const { stamp, isRestored } = latest;
  const isSameLife = isRestored || previous?.revision !== stamp?.revision || previous?.uid === stamp?.recordUid;
  const revision = current.revision - 1;
  return stamp?.revision === revision && isSameLife ? undefined : { is: 'unseen revision', revision };
}

/** A run that a person or a queueing controller paused is theirs to resume. */
function wasDeclaredPaused({ job, origin }: Run): boolean {
  if (!isPaused(job)) return false;
  if (origin.reason) return origin.paused === true;
  return manifestStates(job, job.spec.suspend ? 'suspend' : 'parallelism') !== 'no';
}
