// The writes that both strategies have in common.
import { isDeepStrictEqual } from 'node:util';
import type { JsonObject } from '../../basics/wire.ts';
import type { Cluster } from '../../cluster/client.ts';
import { ignoreStatus, isConflict } from '../../cluster/errors.ts';
import { JOBS, type Job, metadataOf, PODS, type Pod } from '../../cluster/kinds.ts';
import { type KubeObject, refOf } from '../../cluster/metadata.ts';
import { managerFor } from '../decide/ownership.ts';
import { creatable } from '../model/codec.ts';
import { isIn, type Member, type StoredJob } from '../model/members.ts';

/** The webhook lets writes under jobgate's own field manager pass unseen, so a rerun has another. */
export const RERUN_MANAGER = 'jobgate-rerun';

/** What each strategy does in its own way for a command. */
export interface Adapter {
  /** Writes the latest Job's content again, and resolves to what was admitted. With a `request`, it runs in any case. */
  askAgain(cluster: Cluster, latest: StoredJob, request: string | undefined, dryRun: boolean): Promise<Job>;
}

/** The keys that differ, as a merge patch, in which null removes one. */
function changesBetween(before: JsonObject | null | undefined, after: JsonObject | null | undefined): JsonObject {
  const keys = Object.keys({ ...before, ...after }).filter((key) => !isDeepStrictEqual(before?.[key], after?.[key]));
  return Object.fromEntries(keys.map((key) => [key, after?.[key] ?? null]));
}

export function metadataPatch(
  { metadata: before }: KubeObject,
  { metadata: after }: KubeObject,
): KubeObject['metadata'] {
  const labels = changesBetween(before.labels, after.labels);
  return { labels, annotations: changesBetween(before.annotations, after.annotations) } as KubeObject['metadata'];
}

/** Gives this very object the marks of `edited`, whatever else has changed on it since it was read. */
export function annotate<T extends Job | Pod>(cluster: Cluster, target: T, edited: T): Promise<void> {
  return cluster.mark(metadataOf('template' in target.spec ? JOBS : PODS), target, metadataPatch(target, edited));
}

/** Makes a Job what `edited` is. Fails with 409 if it has changed since it was read. */
export async function rewrite(cluster: Cluster, job: Job, edited: Job): Promise<void> {
  const spec = changesBetween(job.spec, edited.spec);
  const patched = await cluster.patch(JOBS, job, { metadata: metadataPatch(job, edited), spec });
  if (Object.keys(spec).length > 0) await restoreOwners(cluster, patched, job);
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
  const fieldManager = managerFor(owned, manager);
  const created = await cluster.create(JOBS, creatable(job, namespace), { fieldManager }).catch(ignoreStatus(409));
  if (created) await restoreOwners(cluster, created, owned);
  return created;
}

/** Gives the fields of a Job that jobgate has written back to whoever owned them. */
export async function restoreOwners(cluster: Cluster, written: Job, owned: Job): Promise<void> {
  const managedFields = owned.metadata.managedFields?.filter(({ subresource }) => !subresource) ?? [];
  if (managedFields.length === 0) return;
  // By UID and not by version, since the Job controller is already writing its status.
  const changes = { metadata: { uid: written.metadata.uid, managedFields } };
  // The Job does its work either way, so a failure here must not fail the write.
  await cluster.patch(JOBS, { metadata: refOf(written) }, changes).catch(() => undefined);
}

/** Deletes a Job with its pods, or the pods of an orphan. */
export async function remove(cluster: Cluster, member: Member): Promise<void> {
  // A held Job that has been started since it was read is not the one that was judged.
  if (member.is !== 'orphan') return cluster.delete(JOBS, member.job, { ifUnchanged: isIn('Queued', member) });
  for (const pod of member.pods) await cluster.delete(PODS, pod);
}

/**
 * Gives a Job's name to a stand-in, for an installer that waits on that name. No update can do that, since `completions`
 * cannot be lowered. Resolves to false, with nothing changed, if the stand-in would be refused.
 */
export async function swap(cluster: Cluster, job: Job, standIn: Job): Promise<boolean> {
  const { namespace } = refOf(job);
  // AlreadyExists comes last, after validation and every policy.
  const objection = await cluster
    .create(JOBS, creatable(standIn, namespace), { dryRun: true })
    .catch((error: unknown) => error);
  if (!isConflict(objection)) return false;
  await cluster.delete(JOBS, job, { ifUnchanged: true });
  await createFor(cluster, standIn, namespace, job);
  return true;
}
