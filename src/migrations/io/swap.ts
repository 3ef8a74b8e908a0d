// The writes that give a declared Job's name to another Job. A review and the leader make the same ones.
import type { Cluster } from '../../cluster/client.ts';
import { ignoreStatus } from '../../cluster/errors.ts';
import { JOBS, type Job } from '../../cluster/kinds.ts';
import { type NamespacedRef, uidOf } from '../../cluster/metadata.ts';
import { declarationOf } from '../model/declared.ts';
import { bare } from '../model/job.ts';
import { MIGRATION_RESOURCES, type Migration, newMigration, statusOf } from '../model/migration.ts';
import { withOwnersOf } from '../model/requester.ts';

/** Notes on the Migration what is about to be deleted, so that the deletion ends nothing and can be undone. */
export async function noteReplacement(
  cluster: Cluster,
  ref: NamespacedRef,
  migration: Migration | undefined,
  live: Job,
): Promise<Migration> {
  const earlier = statusOf(migration).replacing;
  // A Job that was never confirmed is not one to go back to.
  const isUndone = earlier && (declarationOf(live).unconfirmed || earlier.uid === uidOf(live));
  const noted = isUndone ? earlier : { job: JSON.stringify(live), isChained: earlier !== undefined };
  const status = { replacing: { ...noted, uid: uidOf(live), at: Date.now() } };
  if (migration) return cluster.patch(MIGRATION_RESOURCES, migration, { status: { ...status, settled: null } });
  return cluster.create(MIGRATION_RESOURCES, { ...newMigration(ref), status } as Migration);
}

/** Creates a Job for the installer whose fields it lists. Resolves to nothing if the name is taken. */
export async function createFor(cluster: Cluster, job: Job): Promise<Job | undefined> {
  const created = await cluster.create(JOBS, bare(job)).catch(ignoreStatus(409));
  const { managedFields } = withOwnersOf(job, job).metadata;
  // The leader does the same if this is cut off.
  if (created && managedFields?.length) await cluster.mark(JOBS, created, { managedFields }).catch(() => undefined);
  return created;
}
