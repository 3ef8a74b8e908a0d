// A TTL deletes a finished Job, and the next apply then runs it again. A GitOps tool does so in a loop.
import type { Job } from '../../cluster/kinds.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import { nameOf } from '../../cluster/metadata.ts';
import { defaultPullPolicy } from '../content/defaults.ts';
import { configMapsOf } from '../content/inputs.ts';
import { expiryOf, isHook } from '../model/job.ts';
import { containersOf } from '../model/pods.ts';
import type { Policy } from '../model/policy.ts';
import { declaresState } from '../model/requester.ts';
import { manifestIn, type Snapshot } from '../model/snapshot.ts';
import type { Action } from './action.ts';

/** Why the TTL may delete this Job, or nothing if it is to be kept. */
export function reasonToLetExpire(job: Job, policy: Policy): string | undefined {
  if (policy.ttl !== 'KeepLatest') return 'jobgate.io/ttl is Honor';
  if (isHook(job)) return 'it is a Helm hook';
  // The next `kubectl create` needs the name.
  if (!declaresState(job)) return 'it was created, and not applied';
  // Some people rely on the TTL to run the Job again for a change that jobgate cannot see.
  if (movingImages(job).length > 0) return 'its image has a moving tag, which only a new run would pick up';
  if (policy.inputs === 'None' && configMapsOf(job).length > 0)
    return 'it uses a ConfigMap while jobgate.io/inputs is None, so only a new run would pick up a change';
  return undefined;
}

/**
 * A Job outlives its TTL only while it is declared. Helm 3 cannot roll a failed revision back past a Job that this
 * lacks, and the TTL controller may not ask again for many minutes.
 */
export function expire(job: Job, snapshot: Snapshot): Action[] {
  const [helm, until] = [ifKnown(snapshot.helm), expiryOf(job)];
  if (!helm || helm.status === 'deployed' || !until || isHook(job) || manifestIn(snapshot, nameOf(job))) return [];
  const because = `its TTL has passed, and Helm's revision ${helm.revision} does not declare it`;
  return [snapshot.now < until ? { do: 'Wait', until } : { do: 'Delete', object: job, because }];
}

/** Images with the tag `latest` or none, or with a word such as `main` that is always pulled. */
export function movingImages(job: Job): string[] {
  const { initContainers, containers } = containersOf(job);
  return [...(initContainers ?? []), ...(containers ?? [])].flatMap(({ image, imagePullPolicy }) => {
    const isBranch = imagePullPolicy === 'Always' && /:[a-z_-]+$/i.test(image ?? '');
    return !image?.includes('@') && (isBranch || defaultPullPolicy(image) === 'Always') ? (image ?? '') : [];
  });
}
