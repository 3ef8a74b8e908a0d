// A replacement in place is the one thing that a review writes, because it must free the name before it answers.
import type { Context } from '../../admission/rule.ts';
import { refuse, type Verdict } from '../../admission/verdict.ts';
import { causeOf } from '../../basics/errors.ts';
import type { User } from '../../cluster/access.ts';
import type { Cluster } from '../../cluster/client.ts';
import { ApiError, isConflict } from '../../cluster/errors.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import type { Plan, Replacement } from '../decide/replacement.ts';
import type { Facts, Submission } from '../decide/write.ts';
import { annotationsFor } from '../model/codec.ts';
import { runningIn } from '../model/lineage.ts';
import { checkPermissions, checkSuccessor } from './preflight.ts';
import { annotate, createFor, orphan, remove } from './writes.ts';

/** On top of the calls that a replacement makes, for a call that is slower than the last. */
const SPARE_MS = 500;
/** Once the old Job is gone, its successor is worth creating even after the API server has given up on the review. */
const FINISH_MS = 30_000;

/** Nothing is deleted unless the review is the API server's own and the preflight passes. */
export async function carryOut(
  { verdict, replacement }: Plan,
  submission: Submission,
  facts: Facts,
  context: Context,
  user: User,
): Promise<Verdict> {
  const { ref, settings } = submission;
  const { cluster } = context;
  if (!replacement || !cluster || context.mode !== 'enforce') return verdict;
  const failOpen = (cause: unknown, advice = ''): Verdict => {
    const told = causeOf(cause) + advice;
    // Another webhook's words may quote the Job, so they are for the client and not for the log.
    const logged = cause instanceof ApiError ? `the API server answered HTTP ${cause.status}` : told;
    const failed = `Job ${ref.name} was not replaced`;
    return { outcome: 'unchecked', reason: `${failed}: ${logged}`, warnings: [`${failed}: ${told}`] };
  };
  if (!context.isTrusted) return failOpen("this review came with neither jobgate's token nor a client certificate");

  const { old, stops, successor, isCreatedByRetry } = replacement;
  try {
    const started = performance.now();
    const [isCovered, ...refusals] = await Promise.all([
      settings.coverage?.selects(cluster, facts.namespace) ?? true,
      checkPermissions(cluster, user, ref, [old, ...stops]),
      checkSuccessor(cluster, ref, old, successor),
    ]);
    if (!isCovered) return failOpen(`the webhook does not select namespace ${ref.namespace}`);
    const refused = refusals.find(Boolean);
    if (refused) return replacement.ifRefused(refused);
    if (!context.mayWrite) return verdict;
    // A dry run passes through every other webhook, so no later call is likely to take longer than this one did.
    const neededMs = callsOf(replacement) * (performance.now() - started) + SPARE_MS;
    if (cluster.remainingMs < neededMs)
      return failOpen('the API server is too slow to finish in time', '. Apply it again');
  } catch (error) {
    return failOpen(error, '. Apply it again');
  }

  try {
    await freeName(cluster, replacement, facts);
    if (isCreatedByRetry) return verdict;
    if (!settings.createsJobs) {
      const reason = `Job ${ref.name} was deleted to make way for its new content, and jobgate may not create Jobs. Apply it again`;
      // The API server retries and then reports only that the Job was not found, but it passes warnings on.
      return { ...refuse(reason), warnings: [reason] };
    }
    await createFor(cluster.within(FINISH_MS), successor, ref.namespace, submission.job, submission.requester.client);
    return verdict;
  } catch (error) {
    // Another writer replaced the Job first. Our answer makes the API server retry against that one.
    if (isConflict(error)) return verdict;
    // Admitted, the write could land on a Job that is about to vanish, and be reported as a success.
    const { reason, warnings } = failOpen(error, '. The earlier Job may be gone already. Apply it again');
    return { ...refuse(reason), detail: error instanceof ApiError ? warnings?.[0] : undefined };
  }
}

/** The calls that must end before the review does. Giving the fields back to their managers need not. */
function callsOf({ orphans, isCreatedByRetry, displaced }: Replacement): number {
  return (orphans ? 4 : 1) + (isCreatedByRetry ? 0 : 1) + (displaced.length > 0 ? 1 : 0);
}

async function freeName(cluster: Cluster, { old, orphans, displaced }: Replacement, facts: Facts): Promise<void> {
  const lineage = ifKnown(facts.lineage);
  const running = lineage && runningIn(lineage);
  const [pod] = running && !running.job && displaced.length > 0 ? running.pods : [];
  if (pod) await annotate(cluster, pod, annotationsFor({ displaced }));
  await (orphans ? orphan(cluster, old, facts.policy['failed-pods'] === 'Keep') : remove(cluster, old));
}
