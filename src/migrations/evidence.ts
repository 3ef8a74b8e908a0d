import type { Job } from '../cluster/kinds.ts';
import { annotationOf } from '../cluster/metadata.ts';
import { owningRelease, type ReleaseRecord } from '../helm/records.ts';
import type { Facts } from './facts.ts';
import { LAST_APPLIED_ANNOTATION } from './keys.ts';
import type { Run } from './run.ts';

/** Either the run that makes another one needless, or why the migration has to run. */
export type Evidence = { run: Run } | { run?: undefined; missing: string };

/** A receipt skips a migration, so every doubt ends in a run. */
export function findEvidence(job: Job, hash: string, { runs, history }: Facts): Evidence {
  const [latest] = runs;
  if (!latest) return { missing: 'its first run' };
  // Writers that raced share a sequence number, and nobody knows whose content ran last.
  if (runs.some((run) => run.sequence === latest.sequence && run.hash !== hash)) return { missing: 'new content' };

  const run = latest.role === 'receipt' ? runs.find(({ uid }) => uid === latest.runUid) : latest;
  if (run?.role !== 'run' || run.hash !== hash || run.isDeleting || run.isSuperseded) {
    return { missing: 'nothing shows that this content ran last' };
  }
  if (run.state === 'failed') return { missing: 'a retry of the failed run' };
  if (run.state === 'unfinished' && isPaused(run.job) && !isPaused(job))
    return { missing: 'the earlier run is paused' };

  const missing = owningRelease(job)
    ? gapInHistory(latest, history)
    : isApplied(job)
      ? undefined
      : 'a create always runs';
  return missing ? { missing } : { run };
}

function isPaused({ spec }: Job): boolean {
  return spec.suspend === true || spec.parallelism === 0;
}

function gapInHistory({ stamp }: Run, [current, previous]: ReleaseRecord[]): string | undefined {
  if (!current) return 'no Helm record was found';
  if (current.status === 'pending-install') return 'an install always runs';
  const follows = stamp?.revision === current.revision - 1 && stamp.recordUid === previous?.uid;
  // An upgrade may have gone by while jobgate was down.
  return follows ? undefined : `jobgate did not see revision ${current.revision - 1}`;
}

/** `kubectl apply` declares a state, where `kubectl create` asks for an action. */
export function isApplied(job: Job): boolean {
  return annotationOf(job, LAST_APPLIED_ANNOTATION) !== undefined;
}
