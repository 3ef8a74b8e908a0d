// `ttlSecondsAfterFinished` erases the evidence of a run. Under `ttl: KeepLatest`, the latest run outlives it.
import type { Job } from '../../cluster/kinds.ts';
import { defaultPullPolicy } from '../model/content/defaults.ts';
import { configMapsOf } from '../model/content/inputs.ts';
import { endOfJob, isHook } from '../model/job.ts';
import { isOwnProof, type Lineage, withoutQueue } from '../model/lineage.ts';
import type { StoredJob } from '../model/members.ts';
import { currentOutcome } from '../model/outcome.ts';
import { containersOf } from '../model/pods.ts';
import type { Policy } from './policy.ts';

export type ExpiryReason =
  'policy' | 'hook' | 'not the latest success' | 'untracked' | 'moving tag' | 'uncounted ConfigMap';

/** When a finished Job's TTL ends, in milliseconds since the epoch. */
export function expiryOf(job: Job): number | undefined {
  const ttl = job.spec.ttlSecondsAfterFinished;
  const endedAt = Date.parse(endOfJob(job)?.at ?? '');
  return typeof ttl === 'number' && !Number.isNaN(endedAt) ? endedAt + ttl * 1000 : undefined;
}

/** Why the TTL may delete this Job, or nothing if it is to be kept. */
export function reasonToLetExpire(stored: StoredJob, lineage: Lineage, policy: Policy): ExpiryReason | undefined {
  if (policy.ttl !== 'KeepLatest') return 'policy';
  if (isHook(stored.job)) return 'hook';
  const unqueued = withoutQueue(lineage);
  const { is, by } = currentOutcome(unqueued);
  // Whoever comes to look needs its logs, and `rerun` and `skip` need its content.
  if (is === 'failed' && stored === by && policy['failed-pods'] === 'Keep') return undefined;
  const isProven = (is === 'succeeded' || is === 'skipped') && isOwnProof(by);
  if (!isProven || (stored !== by && stored !== unqueued.jobs[0])) return 'not the latest success';
  // `kubectl delete -f` misses such a Job, so the next install, on a new database, would get a receipt.
  if (stored.isRenamed && !stored.stamp) return 'untracked';
  return reasonToRelyOnTtl(stored.job, policy);
}

/** Some people rely on the TTL to run the Job again for a change that jobgate cannot see. */
function reasonToRelyOnTtl(job: Job, policy: Policy): ExpiryReason | undefined {
  if (movingImages(job).length > 0) return 'moving tag';
  return policy.inputs === 'None' && configMapsOf(job).length > 0 ? 'uncounted ConfigMap' : undefined;
}

/** Images with the tag `latest`, or none, and no digest. */
export function movingImages(job: Job): string[] {
  const { initContainers, containers } = containersOf(job);
  return [...(initContainers ?? []), ...(containers ?? [])]
    .map(({ image }) => image ?? '')
    .filter((image) => !image.includes('@') && defaultPullPolicy(image) === 'Always');
}
