// One name cannot hold two Jobs, so under `replace` a run goes on without its Job, whose limits jobgate then keeps.
import { nameOf } from '../../cluster/metadata.ts';
import { contentOf, type Execution, type Orphan } from './members.ts';
import { restartsOf } from './pods.ts';
import type { Terms } from './stored.ts';

/** Kubernetes' default for `backoffLimit`. */
const DEFAULT_RESTART_LIMIT = 6;

/** Nothing creates pods for an orphan, so it must already have all that it needs. */
export function canBeOrphaned({ job, pods }: Execution): boolean {
  const needed = (job.spec.completions ?? 1) - (job.status?.succeeded ?? 0);
  return !job.spec.managedBy && needed <= pods.filter(({ metadata }) => !metadata.deletionTimestamp).length;
}

export function termsFor(run: Execution, keepsFailure: boolean): Terms {
  const { job, working, startedAt, pods } = run;
  const { activeDeadlineSeconds, backoffLimit } = job.spec;
  const clockStart = job.status?.startTime ?? startedAt;
  const deadline = activeDeadlineSeconds ? Date.parse(clockStart ?? '') + activeDeadlineSeconds * 1000 : undefined;
  const restartLimit = backoffLimit ?? DEFAULT_RESTART_LIMIT;
  const deciding = pods.filter(({ metadata }) => !metadata.deletionTimestamp).map(nameOf);
  // A Job from before jobgate has no hash of its own, and once it is gone there is nothing left to compute one from.
  return { hash: contentOf(run).hash, working, startedAt, deadline, restartLimit, deciding, keepsFailure };
}

/** The limit of its Job that an unfinished orphan has passed, in the Job controller's words. */
export function limitPassed(orphan: Orphan, now: number): 'DeadlineExceeded' | 'BackoffLimitExceeded' | undefined {
  const { terms, pods, phase } = orphan;
  if (!terms || (phase !== 'Running' && phase !== 'Starting')) return undefined;
  if (terms.deadline !== undefined && now >= terms.deadline) return 'DeadlineExceeded';
  const restarts = pods.reduce((sum, pod) => sum + restartsOf(pod), 0);
  return restarts >= Math.max(terms.restartLimit, 1) ? 'BackoffLimitExceeded' : undefined;
}
