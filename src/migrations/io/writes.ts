// The writes that admission, the worker and the commands have in common.
import { setTimeout } from 'node:timers/promises';
import type { Cluster } from '../../cluster/client.ts';
import type { Changes } from '../../cluster/edit.ts';
import { ignoreStatus } from '../../cluster/errors.ts';
import { JOBS, type Job, metadataOf, PODS, type Pod } from '../../cluster/kinds.ts';
import { type KubeObject, refOf } from '../../cluster/metadata.ts';
import { installerEntries } from '../decide/requester.ts';
import { creatable, unheld } from '../model/codec.ts';
import { DECLARED_ANNOTATION, HOLD_ANNOTATION } from '../model/keys.ts';
import { orphanMarks } from '../model/orphans.ts';
import type { Attempt, Run } from '../model/run.ts';
import { readPodsOf } from './observe.ts';

/** The garbage collector frees an orphaned Job's name within 50 to 220 ms on a busy machine. */
const NAME_POLL_MS = 25;

/** As a merge patch, in which null removes a key. */
export function metadataPatch(annotations: Changes, labels: Changes = {}): { metadata: KubeObject['metadata'] } {
  const nulled = (changes: Changes): object =>
    Object.fromEntries(Object.entries(changes).map(([key, value]) => [key, value ?? null]));
  return { metadata: { labels: nulled(labels), annotations: nulled(annotations) } as KubeObject['metadata'] };
}

/** Marks this very object, whatever else has changed on it since it was read. */
export async function annotate(
  cluster: Cluster,
  target: Job | Pod,
  annotations: Changes,
  labels?: Changes,
): Promise<void> {
  const { metadata } = metadataPatch(annotations, labels);
  const kind = metadataOf('template' in target.spec ? JOBS : PODS);
  await cluster.mark(kind, target, metadata);
}

/** Lets a held Job start. Fails with 409 if the Job has changed since it was read. */
export async function release(cluster: Cluster, { job }: Run, notes: Changes = {}): Promise<void> {
  const annotations = { ...notes, [HOLD_ANNOTATION]: undefined, [DECLARED_ANNOTATION]: undefined };
  await patchSpec(cluster, job, { parallelism: unheld(job).spec.parallelism }, annotations);
}

export async function patchSpec(
  cluster: Cluster,
  job: Job,
  spec: Partial<Job['spec']>,
  annotations: Changes = {},
): Promise<void> {
  const patched = await cluster.patch(JOBS, job, { ...metadataPatch(annotations), spec });
  await restoreOwners(cluster, patched, job);
}

/**
 * Creates `job` for whoever wrote `owned`: under a manager of jobgate's own, that installer's next server-side
 * apply would conflict. Resolves to nothing if the name is taken.
 */
export async function createFor(
  cluster: Cluster,
  job: Job,
  namespace: string,
  owned: Job,
  manager?: string,
): Promise<Job | undefined> {
  const fieldManager = manager ?? installerEntries(owned)[0]?.manager ?? undefined;
  const created = await cluster.create(JOBS, creatable(job, namespace), { fieldManager }).catch(ignoreStatus(409));
  if (created) await restoreOwners(cluster, created, owned);
  return created;
}

/** A write takes ownership of the fields that it sets, so that whoever applied them would meet a conflict next time. */
export async function restoreOwners(cluster: Cluster, written: Job, owned: Job): Promise<void> {
  const managedFields = owned.metadata.managedFields?.filter(({ subresource }) => !subresource) ?? [];
  if (managedFields.length === 0) return;
  // By UID and not by version, since the Job controller is already writing its status.
  const changes = { metadata: { uid: written.metadata.uid, managedFields } };
  // The Job does its work either way, so a failure here must not fail the write.
  await cluster.patch(JOBS, { metadata: refOf(written) }, changes).catch(() => undefined);
}

/** Deletes a Job with its pods, or the pods of an orphan. */
export async function remove(cluster: Cluster, { job, pods }: Attempt): Promise<void> {
  if (job) return cluster.delete(JOBS, job);
  for (const pod of pods) await cluster.delete(PODS, pod);
}

/** Deletes a Job and leaves its pods, marked first so that the worker finds them. Resolves once the name is free. */
export async function orphan(cluster: Cluster, run: Run, keepsFailure: boolean): Promise<void> {
  const ref = refOf(run.job);
  const { labels, annotations } = orphanMarks(run, keepsFailure);
  const pods = await readPodsOf(cluster, ref.namespace, run.uid);
  await Promise.all(pods.map((pod) => annotate(cluster, pod, annotations, labels)));
  await cluster.delete(JOBS, run.job, { orphan: pods.length > 0 });
  // The cluster's deadline ends this loop.
  while ((await cluster.get(metadataOf(JOBS), ref))?.metadata.uid === run.uid) await setTimeout(NAME_POLL_MS);
}
