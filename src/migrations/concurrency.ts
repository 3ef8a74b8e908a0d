import type { Job } from '../cluster/kinds.ts';
import { formatRef, nameOf } from '../cluster/metadata.ts';
import type { Facts } from './facts.ts';
import { CONCURRENCY_ANNOTATION } from './keys.ts';
import { policyOf } from './policy.ts';
import { isInProgress, isKept, isUninstalled, type Run } from './run.ts';

/** What new content does about the unfinished runs before it. */
export type Encounter =
  | { action: 'proceed'; remove: Run[] }
  /** `hold` admits the write but starts no pod. */
  | { action: 'hold' | 'refuse'; running: Run };

export function meetEarlierRuns(job: Job, facts: Facts): Encounter {
  if (!facts.knowsRuns) return { action: 'proceed', remove: [] };
  const unfinished = facts.runs.filter(isInProgress);
  const running = runningRun(facts);
  // A run with no running container gives way: the fix must not queue behind the fault.
  if (!running) return { action: 'proceed', remove: unfinished };
  // --atomic rolls back exactly when a slow migration times out. A refusal would leave the release failed.
  if (facts.history[0]?.status === 'pending-rollback') return { action: 'hold', running };
  const mayEndIt = facts.knowsHistory && policyOf(job, facts.namespace).concurrency === 'Replace';
  return mayEndIt ? { action: 'proceed', remove: unfinished } : { action: 'refuse', running };
}

/** The newest run that has a running container and is still wanted. */
export function runningRun(facts: Facts): Run | undefined {
  return facts.runs.find((run) => facts.running.includes(run.uid) && !isLeftOver(run, facts));
}

/** The release was uninstalled and installed again before clean-up got to its run. */
function isLeftOver(run: Run, { history }: Facts): boolean {
  const [current] = history;
  if (!run.stamp || !current || isKept(run)) return false;
  return formatRef(run.stamp.release) === formatRef(current.release) && isUninstalled(run, history);
}

export function stillRunning(job: Job, running: Run, facts: Facts, now: number): string {
  const started = Date.parse(running.job.status?.startTime ?? running.job.metadata.creationTimestamp ?? '');
  const seconds = Math.max(0, Math.round((now - started) / 1000)) || 0;
  const age = seconds < 120 ? `${seconds}s` : `${Math.round(seconds / 60)}m`;
  const advice = facts.knowsHistory
    ? `Wait for it, delete it, or annotate the Job or its Namespace with ${CONCURRENCY_ANNOTATION}=Replace`
    : "Wait for it or delete it: Helm's records could not be read, and a rollback must not end it";
  return `Job ${nameOf(job)} cannot start while its earlier run ${running.name} is still running (for ${age}). ${advice}`;
}

export function rolledBackAround(job: Job, running: Run): string {
  return (
    `the rollback did not run Job ${nameOf(job)}, because ${running.name} is still running and was left to finish. ` +
    'The next upgrade runs what is due'
  );
}
