// At most one run waits, the newest. It starts once nothing else has a pod or can get one.
import { ifKnown } from '../../cluster/lookup.ts';
import { type Lineage, recordsOf, unfinishedIn, wantedIn } from '../model/lineage.ts';
import type { Execution, Run } from '../model/members.ts';

/** Why a held Job may not start yet. */
export type Wait = { for: 'run'; run: Run } | { for: 'commit' | 'facts' | 'records' | 'release' };

/** The worker, admission and `jobgate resume` all read the queue from this. */
export interface Queue {
  /** The one held Job that is still wanted. */
  next?: Execution;
  /** Earlier runs that give way to the latest Job. */
  outdated: Run[];
  /** Earlier runs that are left to end. */
  going: Run[];
  /** Why `next` may not be wanted after all. */
  doubt?: Wait;
}

/** `isUninstalled` says that a watch saw an uninstall. */
export function advanceQueue(lineage: Lineage, isUninstalled = false): Queue {
  const [latest] = lineage.jobs;
  if (!latest) return { outdated: [], going: [] };
  const [wanted, unfinished] = [wantedIn(lineage), unfinishedIn(lineage)];
  const next = wanted?.is === 'execution' && wanted.hold && unfinished.includes(wanted) ? wanted : undefined;
  const clears = next ? (next.clears ?? 'idle') : latest.clears;
  // A run with no working container gives way: the fix must not queue behind the fault.
  const givesWay = ({ phase, expectsPod }: Run): boolean =>
    phase === 'Queued' ||
    (phase === 'Starting' && clears !== undefined && !expectsPod) ||
    (phase === 'Running' && clears === 'all');
  // Another name's Job is never deleted, since its installer may still declare it.
  const relatives = lineage.relatives.filter(
    ({ phase, expectsPod }) => expectsPod || (phase !== 'Queued' && phase !== 'Starting'),
  );
  const earlier = unfinished.filter((run) => run !== wanted);
  return {
    next,
    outdated: earlier.filter(givesWay),
    going: [...earlier.filter((run) => !givesWay(run)), ...relatives],
    doubt: next && doubtAbout(next, lineage, isUninstalled),
  };
}

function doubtAbout(run: Execution, lineage: Lineage, isUninstalled: boolean): Wait | undefined {
  if (run.hold === 'commit' && !isCommitted(run, lineage)) return { for: 'commit' };
  const records = recordsOf(run, lineage);
  if (!run.stamp || (records.is === 'failed' && records.isLasting)) return undefined;
  // Helm itself deletes a Job that has its declared name, so one that is still here is still wanted.
  if (records.is !== 'known')
    return (run.isRenamed && !run.isRestored) || isUninstalled ? { for: 'records' } : undefined;
  // A queued run must not slip through while its release is being rolled back or uninstalled.
  const [{ status, revision }] = records.value;
  const isUndone = status.startsWith('uninstall') || (status === 'pending-rollback' && revision > run.stamp.revision);
  return isUndone ? { for: 'release' } : undefined;
}

/**
 * Helm says `deployed` only if its write passed. A later revision that sent no write also wants this content,
 * unless the content only adds fields: Helm does not take back what a failed revision added.
 */
function isCommitted(run: Execution, lineage: Lineage): boolean {
  const own = run.stamp?.revision ?? 0;
  return (ifKnown(recordsOf(run, lineage)) ?? []).some(
    ({ status, revision }) => status === 'deployed' && (revision === own || (revision > own && !run.origin.onlyAdds)),
  );
}
