// Everything that must hold before a Job is deleted.
import { refuse, type Verdict } from '../../admission/verdict.ts';
import { isAllowed, type User } from '../../cluster/access.ts';
import type { Cluster } from '../../cluster/client.ts';
import { hasStatus } from '../../cluster/errors.ts';
import { JOBS, type Job } from '../../cluster/kinds.ts';
import type { NamespacedRef } from '../../cluster/metadata.ts';
import { creatable, withLiveMarks } from '../model/codec.ts';
import type { Member } from '../model/members.ts';

/** jobgate deletes nothing that the requester could not. Returns the refusal if that would not hold. */
export async function checkPermissions(
  cluster: Cluster,
  user: User,
  { namespace, name }: NamespacedRef,
  ended: Member[],
): Promise<Verdict | undefined> {
  const jobs = { group: 'batch', resource: 'jobs', namespace };
  const actions = [{ ...jobs, verb: 'create' }, ...ended.map((run) => ({ ...jobs, verb: 'delete', name: run.name }))];
  const permissions = await Promise.all(actions.map((action) => isAllowed(cluster, user, action)));
  const denied = actions.find((_, index) => !permissions[index]);
  return (
    denied &&
    refuse(`${leftInPlace(name, ended)}: ${user.username} may not ${denied.verb} Jobs in namespace ${namespace}`)
  );
}

/** Returns the refusal if the replacement would not pass validation, other webhooks and quota. */
export async function checkReplacement(
  cluster: Cluster,
  { namespace, name }: NamespacedRef,
  old: Member,
  replacement: Job,
): Promise<Verdict | undefined> {
  try {
    await cluster.create(JOBS, creatable(replacement, namespace), { dryRun: true });
    return undefined;
  } catch (error) {
    // AlreadyExists comes last, after validation, admission and quota have all passed.
    if (hasStatus(error, 409)) return undefined;
    // A permission that jobgate itself lacks is no ground for a refusal.
    if (!hasStatus(error, 400, 403, 422) || error.message.includes('cannot create resource')) throw error;
    // The new Job is created before the quota controller has refunded the old one.
    const isFull = error.message.includes('exceeded quota');
    const detail = isFull ? `a replacement needs room for one spare Job (${error.message})` : error.message;
    return { ...refuse(`${leftInPlace(name, [old])}, since the new Job cannot be created`), detail };
  }
}

function leftInPlace(name: string, runs: Member[]): string {
  return `Job ${name} has new content, but ${runs.map((run) => run.name).join(', ')} was left in place`;
}

/** A later webhook may undo the difference, and a newer API server may allow it. Only the server knows. */
export async function isAcceptedAsUpdate(cluster: Cluster, job: Job, old: Job): Promise<boolean> {
  const update = withLiveMarks(job, old);
  // Without a version, so that the Job controller's status writes cannot make it conflict.
  const metadata = { ...update.metadata, resourceVersion: undefined };
  try {
    await cluster.update(JOBS, { ...update, metadata }, { dryRun: true });
    return true;
  } catch (error) {
    if (hasStatus(error, 400, 403, 404, 409, 422)) return false;
    throw error;
  }
}
