import type { Context } from '../../admission/rule.ts';
import { unchecked, type Verdict, withWarnings } from '../../admission/verdict.ts';
import type { User } from '../../cluster/access.ts';
import type { Cluster } from '../../cluster/client.ts';
import { causeOf, hasStatus, ignoreStatus } from '../../cluster/errors.ts';
import { JOBS } from '../../cluster/kinds.ts';
import { nameOf } from '../../cluster/metadata.ts';
import type { Submission } from './decide-create.ts';
import type { Clearing, Plan } from './plan.ts';
import { preflight } from './preflight.ts';
import { creatable } from './shapes.ts';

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
  const failOpen = (cause: string): Verdict => {
    const name = nameOf(submission.job);
    if (clearing.replacement) return unchecked(`Job ${name} was not replaced: ${cause}`);
    return withWarnings({ ...verdict, outcome: 'unchecked' }, [`an earlier run of Job ${name} may go on: ${cause}`]);
  };
  if (!context.isTrusted) return failOpen("this review came with neither jobgate's token nor a client certificate");

  try {
    const instead = await preflight(cluster, submission, clearing, user);
    if (instead || !context.mayWrite) return instead ?? verdict;
    if (cluster.remainingMs < MIN_TIME_TO_REPLACE_MS) return failOpen('too little time was left');
    await clear(cluster, submission, clearing);
  } catch (error) {
    return failOpen(`${causeOf(error)}. Apply it again`);
  }
  const stopped = clearing.remove.filter(({ state }) => state === 'unfinished');
  return withWarnings(
    verdict,
    stopped.map(({ name }) => `deleted the unfinished run ${name} to make way`),
  );
}

async function clear(cluster: Cluster, { namespace, requester }: Submission, clearing: Clearing): Promise<void> {
  const { remove, successor, replacement } = clearing;
  try {
    for (const { job } of remove) await cluster.delete(JOBS, job);
  } catch (error) {
    // Another writer replaced the Job first. Our answer makes the API server retry against that one.
    if (hasStatus(error, 409)) return;
    throw error;
  }
  if (!replacement || replacement.isCreatedByRetry) return;
  // Under a manager of our own, the user's next server-side apply would conflict.
  const options = { fieldManager: requester.fieldManager };
  await cluster.create(JOBS, creatable(successor, namespace, replacement.old), options).catch(ignoreStatus(409));
}
