// Takes a write from its facts to its verdict, and makes the one kind of write that cannot wait for the worker: a
// replacement has to free its name before the review is answered.
import type { Context } from '../../admission/rule.ts';
import { refuse, unchecked, type Verdict } from '../../admission/verdict.ts';
import { causeOf } from '../../basics/errors.ts';
import type { User } from '../../cluster/access.ts';
import type { Cluster } from '../../cluster/client.ts';
import { ApiError, isConflict } from '../../cluster/errors.ts';
import { ABSENT, ifKnown, look } from '../../cluster/lookup.ts';
import { dependsOnPolicy, plan, planAtOnce } from '../decide/plan.ts';
import type { Plan, Replacement } from '../decide/plans.ts';
import { mayBeAccepted } from '../decide/update.ts';
import type { Facts, Write } from '../decide/write.ts';
import { decode } from '../model/codec.ts';
import { EMPTY_LINEAGE } from '../model/lineage.ts';
import type { StoredJob } from '../model/members.ts';
import { stampOf } from '../model/stored.ts';
import { inPlaceOf, told, verdictOn } from '../report/verdict.ts';
import { type MigrationSettings, type Planned, readAndPlan, readPolicy } from './facts.ts';
import { checkPermissions, checkReplacement, isAcceptedAsUpdate } from './preflight.ts';
import { callsOf, freeName, orphan } from './replace.ts';
import { createFor } from './writes.ts';

/** On top of the calls that a replacement makes, for a call that is slower than the last. */
const SPARE_MS = 500;
/** Once the old Job is gone, its replacement is worth creating even after the API server has given up on the review. */
const FINISH_MS = 30_000;

interface Review extends Context {
  user: User;
  settings: MigrationSettings;
}

export async function reviewWrite(write: Write, review: Review): Promise<Verdict> {
  const { cluster, settings, isTrusted, mode } = review;
  const { job, old, ref } = write;
  const policy = dependsOnPolicy(write) ? await readPolicy(cluster, write, settings.defaults) : undefined;
  const planned = planAtOnce(write, policy);
  if (planned) return verdictOn(planned, write);
  if (old && !cluster) return unchecked(`Job ${ref.name} was not replaced: jobgate runs without a cluster`);

  const mayAsk = old && cluster && isTrusted && mode === 'enforce' && mayBeAccepted(write);
  const [read, acceptance] = await Promise.all([
    readAndPlan(cluster, write, settings),
    mayAsk ? look(isAcceptedAsUpdate(cluster, job, old)) : ABSENT,
  ]);
  if (acceptance.is === 'failed')
    return unchecked(`Job ${ref.name} was not replaced: its dry run failed. Apply it again`);
  const facts = { ...read.facts, isAccepted: ifKnown(acceptance) === true };
  const final = facts.isAccepted ? { facts, planned: plan(write, facts) } : read;
  return told(await carryOut(write, final, review), write, facts);
}

async function carryOut(write: Write, { facts, planned }: Planned, review: Review): Promise<Verdict> {
  const { cluster, mode, isTrusted, user } = review;
  if (!cluster || mode !== 'enforce') return verdictOn(planned, write, facts);
  if (planned.do === 'replace') return replace(cluster, planned, write, facts, review);
  if (planned.do === 'create' && planned.orphans.length > 0 && review.mayWrite) {
    const parted = await look(spareFromHelm(cluster, planned, write, facts, review));
    // Helm then ends that run, as it would without jobgate.
    if (parted.is === 'failed') review.log.warn({ ...write.ref }, 'could not spare the run under its former name');
  }
  const stops = planned.do === 'create' && planned.decision.is === 'run' ? planned.decision.stops : [];
  if (stops.length === 0) return verdictOn(planned, write, facts);

  const refusal = isTrusted ? await look(checkPermissions(cluster, user, write.ref, stops)) : undefined;
  if (refusal?.is === 'known') return refusal.value;
  // If nobody can say that the requester may end a run at work, the new one waits for it.
  return verdictOn(refusal?.is === 'absent' ? planned : plan(write, { ...facts, mayStopRuns: false }), write, facts);
}

/** Helm creates the Job with the new name first, so this is the last moment to part the earlier run from its Job. */
async function spareFromHelm(
  cluster: Cluster,
  { job, orphans }: Extract<Plan, { do: 'create' }>,
  { ref }: Write,
  facts: Facts,
  { settings, user }: Review,
): Promise<void> {
  const isCovered = (await settings.coverage?.selects(cluster, facts.namespace)) ?? true;
  if (!isCovered || (await checkPermissions(cluster, user, ref, orphans))) return;
  const { migration } = decode(job);
  for (const run of orphans)
    await orphan(cluster, { ...stamped(run, facts), migration }, facts.policy['failed-pods'] === 'Keep');
}

/** A Job from before jobgate has no stamp, and without one its orphan would outlive an uninstall. */
function stamped<T extends StoredJob>(job: T, { records }: Facts): T {
  const all = ifKnown(records) ?? [];
  const record = all.find(({ status }) => status === 'deployed') ?? all[0];
  return job.stamp || !record ? job : { ...job, stamp: stampOf(record) };
}

/** Nothing is deleted unless the review is the API server's own and the preflight passes. */
async function replace(
  cluster: Cluster,
  planned: Replacement,
  write: Write,
  facts: Facts,
  review: Review,
): Promise<Verdict> {
  const { ref } = write;
  const { live, stops, replacement, isCreatedByRetry } = planned;
  const verdict = verdictOn(planned, write, facts);
  const failOpen = (cause: unknown, advice = ''): Verdict => {
    const whole = causeOf(cause) + advice;
    // Another webhook's words may quote the Job, so they are for the client and not for the log.
    const logged = cause instanceof ApiError ? `the API server answered HTTP ${cause.status}` : whole;
    const failed = `Job ${ref.name} was not replaced`;
    return { outcome: 'unchecked', reason: `${failed}: ${logged}`, warnings: [`${failed}: ${whole}`] };
  };
  if (!review.isTrusted) return failOpen("this review came with neither jobgate's token nor a client certificate");

  try {
    const started = performance.now();
    const [isCovered, ...refusals] = await Promise.all([
      review.settings.coverage?.selects(cluster, facts.namespace) ?? true,
      checkPermissions(cluster, review.user, ref, [live, ...stops]),
      checkReplacement(cluster, ref, live, replacement),
    ]);
    if (!isCovered) return failOpen(`the webhook does not select namespace ${ref.namespace}`);
    const refused = refusals.find(Boolean);
    if (refused) return inPlaceOf(refused, write, planned.fallback);
    if (!review.mayWrite) return verdict;
    // A dry run passes through every other webhook, so no later call is likely to take longer than this one did.
    const neededMs = callsOf(planned) * (performance.now() - started) + SPARE_MS;
    if (cluster.remainingMs < neededMs)
      return failOpen('the API server is too slow to finish in time', '. Apply it again');
  } catch (error) {
    return failOpen(error, '. Apply it again');
  }

  try {
    await freeName(
      cluster,
      { ...planned, live: stamped(live, facts) },
      ifKnown(facts.lineage) ?? EMPTY_LINEAGE,
      facts.policy['failed-pods'] === 'Keep',
    );
    if (isCreatedByRetry) return verdict;
    if (!facts.canCreate) {
      const reason = `Job ${ref.name} was deleted to make way for its new content, and jobgate may not create Jobs. Apply it again`;
      // The API server retries and then reports only that the Job was not found, but it passes warnings on.
      return { ...refuse(reason), warnings: [reason] };
    }
    await createFor(cluster.within(FINISH_MS), replacement, ref.namespace, write.job, write.requester.client);
    return verdict;
  } catch (error) {
    // Another writer replaced the Job first. Our answer makes the API server retry against that one.
    if (isConflict(error)) return verdict;
    // Admitted, the write could land on a Job that is about to vanish, and be reported as a success.
    const { reason, warnings } = failOpen(error, '. The earlier Job may be gone already. Apply it again');
    return { ...refuse(reason), detail: error instanceof ApiError ? warnings?.[0] : undefined };
  }
}
