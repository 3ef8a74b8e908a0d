import type { Context } from '../../admission/rule.ts';
import { type Verdict, withWarnings } from '../../admission/verdict.ts';
import { causeOf } from '../../basics/errors.ts';
import type { User } from '../../cluster/access.ts';
import type { Cluster } from '../../cluster/client.ts';
import { ApiError, hasStatus, ignoreStatus } from '../../cluster/errors.ts';
import { JOBS, type Job } from '../../cluster/kinds.ts';
import { nameOf, refOf } from '../../cluster/metadata.ts';
import { creatable } from '../../migrations/shapes.ts';
import type { Submission } from './decide-create.ts';
import type { Clearing, Plan } from './plan.ts';
import { preflight } from './preflight.ts';

/** A replacement is not begun with less time than this, lest the API server give up on us halfway. */
const MIN_TIME_TO_REPLACE_MS = 500;

/**
 * Makes the writes that a verdict depends on. Nothing is deleted unless the review is the API server's own
 * and the preflight passes. If a write fails, the request goes on as it would without jobgate.
 */
export async function act(
  submission: Submission,
  { verdict, clearing }: Plan,
  context: Context,
  user: User,
): Promise<Verdict> {
  const { cluster } = context;
  if (!clearing || !cluster || context.mode !== 'enforce') return verdict;
  const failOpen = (cause: unknown, advice = ''): Verdict => {
    const name = nameOf(submission.job);
    const told = causeOf(cause) + advice;
    if (!clearing.replacement) {
      return withWarnings({ ...verdict, outcome: 'unchecked' }, [`an earlier run of Job ${name} may go on: ${told}`]);
    }
    // Another webhook's words may quote the Job, so they are for the client and not for the log.
    const logged = cause instanceof ApiError ? `the API server answered HTTP ${cause.status}` : told;
    const failed = `Job ${name} was not replaced`;
    return { outcome: 'unchecked', reason: `${failed}: ${logged}`, warnings: [`${failed}: ${told}`] };
  };
  if (!context.isTrusted) return failOpen("this review came with neither jobgate's token nor a client certificate");

  let advice = '. Apply it again';
  try {
    const instead = await preflight(cluster, submission, clearing, user);
    if (instead || !context.mayWrite) return instead ?? verdict;
    if (cluster.remainingMs < MIN_TIME_TO_REPLACE_MS) return failOpen('too little time was left');
    advice = '. The earlier Job may be gone already. Apply it again';
    await clear(cluster, submission, clearing);
  } catch (error) {
    return failOpen(error, advice);
  }
  const stopped = clearing.remove.filter(({ state }) => state === 'unfinished');
  return withWarnings(
    verdict,
    stopped.map((run) => `deleted the unfinished run ${run.name} to make way`),
  );
}

async function clear(cluster: Cluster, { job, namespace, requester }: Submission, clearing: Clearing): Promise<void> {
  const { remove, successor, replacement } = clearing;
  try {
    for (const run of remove) await cluster.delete(JOBS, run.job);
  } catch (error) {
    // Another writer replaced the Job first. Our answer makes the API server retry against that one.
    if (hasStatus(error, 409)) return;
    throw error;
  }
  if (!replacement || replacement.isCreatedByRetry) return;
  // Under a manager of our own, the user's next server-side apply would conflict.
  const options = { fieldManager: requester.fieldManager };
  const manifest = creatable(successor, namespace, replacement.old);
  const created = await cluster.create(JOBS, manifest, options).catch(ignoreStatus(409));
  if (created) await restoreOwners(cluster, created, job);
}

/** A create gives every field to one manager, so that whoever applied the old Job would meet a conflict next time. */
async function restoreOwners(cluster: Cluster, created: Job, requested: Job): Promise<void> {
  const managedFields = requested.metadata.managedFields?.filter(({ subresource }) => !subresource) ?? [];
  if (!managedFields.some(({ operation }) => operation === 'Apply')) return;
  // By UID and not by version, since the Job controller is already writing its status.
  const changes = { metadata: { uid: created.metadata.uid, managedFields } };
  // The new Job runs either way, so a failure here must not fail the write.
  await cluster.patch(JOBS, { metadata: refOf(created) }, changes).catch(() => undefined);
}
