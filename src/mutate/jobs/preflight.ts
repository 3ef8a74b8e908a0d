import { refuse, type Verdict } from '../../admission/verdict.ts';
import { isAllowed, type User } from '../../cluster/access.ts';
import type { Cluster } from '../../cluster/client.ts';
import { hasStatus } from '../../cluster/errors.ts';
import { JOBS, type Job } from '../../cluster/kinds.ts';
import { annotationOf, nameOf } from '../../cluster/metadata.ts';
import { RERUN_ANNOTATION } from '../../migrations/keys.ts';
import { runOf } from '../../migrations/run.ts';
import { creatable, withGeneratedFields } from '../../migrations/shapes.ts';
import type { Submission } from './decide-create.ts';
import { acceptedUpdate } from './decide-update.ts';
import type { Clearing } from './plan.ts';

/** Everything that must hold before a Job is deleted. Returns the verdict to give if something does not. */
export async function preflight(
  cluster: Cluster,
  { job, namespace }: Submission,
  { remove, successor, replacement }: Clearing,
  user: User,
): Promise<Verdict | undefined> {
  const [first] = remove;
  if (!first) return undefined;
  const jobs = { group: 'batch', resource: 'jobs', namespace };
  const actions = [{ ...jobs, verb: 'create' }, ...remove.map(({ name }) => ({ ...jobs, verb: 'delete', name }))];
  const [isNeedless, permissions, objection] = await Promise.all([
    replacement !== undefined && isAcceptedAsUpdate(cluster, job, replacement.old),
    Promise.all(actions.map((action) => isAllowed(cluster, user, action))),
    objectionTo(cluster, creatable(successor, namespace, first.job)),
  ]);
  if (isNeedless && replacement) return acceptedUpdate(job, replacement.old);
  const denied = actions.find((_, index) => !permissions[index]);
  const earlier = remove.map(({ name }) => name).join(', ');
  const left = `Job ${nameOf(job)} has new content, but ${earlier} was left in place`;
  if (denied) return refuse(`${left}: ${user.username} may not ${denied.verb} Jobs in namespace ${namespace}`);
  return objection ? { ...refuse(`${left}, since its successor cannot be created`), detail: objection } : undefined;
}

/** A later webhook may undo the difference, and a newer API server may allow it. Only the server knows. */
async function isAcceptedAsUpdate(cluster: Cluster, job: Job, old: Job): Promise<boolean> {
  const isRerun = (annotationOf(job, RERUN_ANNOTATION) ?? '') !== (annotationOf(old, RERUN_ANNOTATION) ?? '');
  if (isRerun || runOf(old).role === 'placeholder') return false;
  const update = withGeneratedFields(job, old);
  try {
    // Without a version, so that the Job controller's status writes cannot make it conflict.
    await cluster.update(
      JOBS,
      { ...update, metadata: { ...update.metadata, resourceVersion: undefined } },
      { dryRun: true },
    );
    return true;
  } catch (error) {
    if (hasStatus(error, 400, 403, 404, 409, 422)) return false;
    throw error;
  }
}

async function objectionTo(cluster: Cluster, successor: Job): Promise<string | undefined> {
  try {
    await cluster.create(JOBS, successor, { dryRun: true });
    return undefined;
  } catch (error) {
    // AlreadyExists comes last, after validation, admission and quota have all passed.
    if (hasStatus(error, 409)) return undefined;
    // A permission that jobgate itself lacks is no ground for a refusal.
    if (!hasStatus(error, 400, 403, 422) || error.message.includes('cannot create resource')) throw error;
    const isFull = error.message.includes('exceeded quota');
    // The new Job is created before the quota controller has refunded the old one.
    return isFull ? `a replacement needs room for one spare Job (${error.message})` : error.message;
  }
}
