// An update cannot change a template, and a webhook cannot turn an update into a create. So the review deletes the
// declared Job, and answers with a write that finds it gone. That makes the API server retry the user's own request.

import { setTimeout } from 'node:timers/promises';
import { refuse, unchecked, type Verdict } from '../../admission/verdict.ts';
import { causeOf } from '../../basics/errors.ts';
import { isJsonObject, type JsonObject } from '../../basics/wire.ts';
import { isAllowed } from '../../cluster/access.ts';
import type { Cluster } from '../../cluster/client.ts';
import { pick, withMetadata } from '../../cluster/edit.ts';
import { hasStatus, ignoreStatus } from '../../cluster/errors.ts';
import { JOBS, type Job } from '../../cluster/kinds.ts';
import { labelOf, nameOf, uidOf } from '../../cluster/metadata.ts';
import { listPaths } from '../content/changes.ts';
import { contentHash, IMMUTABLE_FIELDS } from '../content/hash.ts';
import { createFor, noteReplacement } from '../io/swap.ts';
import { HASH_LABEL } from '../keys.ts';
import { CHANGES, declarationOf, isManaged, migrationOf, withDeclaration, withLiveMarks } from '../model/declared.ts';
import { bare, endOfJob, LAST_APPLIED, lastApplied, withSpec } from '../model/job.ts';
import { MIGRATION_RESOURCES } from '../model/migration.ts';
import { appliesWholeJob, entryOf } from '../model/requester.ts';
import { isRun } from '../model/run.ts';
import { noticeOf } from '../report/events.ts';
import type { Replacement } from './plan.ts';
import { obstacleTo } from './support.ts';
import { patched, type Review, type Write } from './write.ts';

/** How long a review waits for another writer of the same Job to get through. */
const TURN_MS = 2000;
const POLL_MS = 25;

/** `isBegun` says that the old Job may be gone, so that this verdict must be the answer. */
type Attempt = Verdict & { isBegun?: boolean };

/** Nothing is deleted unless the review is the API server's own, and the new Job could be created. */
export async function replace(
  cluster: Cluster,
  write: Write,
  old: Job,
  replacement: Replacement,
  review: Review,
): Promise<Attempt> {
  const { ref } = write;
  const notReplaced = (cause: string): Verdict => unchecked(`Job ${ref.name} was not replaced: ${cause}`);
  if (!review.isTrusted) return notReplaced("this review came with neither jobgate's token nor a client certificate");
  const verdict = { ...replaced(write, old, replacement), isBegun: true };
  if (review.mode !== 'enforce') return verdict;

  const [isCovered, obstacle, ...refusals] = await Promise.all([
    review.settings.coverage?.selectsNamed(cluster, ref.namespace),
    obstacleTo(replacement.job, review),
    checkPermissions(cluster, write),
    checkCreation(cluster, replacement.job),
  ]);
  if (isCovered === false || obstacle)
    return notReplaced(obstacle ?? `the webhook does not select namespace ${ref.namespace}`);
  const refusal = checkOld(old) ?? checkLeftovers(replacement) ?? refusals.find(Boolean);
  if (refusal) return refusal;
  if (!review.mayWrite) return verdict;

  try {
    return (await swap(cluster, write, old, replacement)) ?? verdict;
  } catch (error) {
    // Admitted, the write could land on a Job that is about to vanish, and be reported as a success.
    const reason = `Job ${ref.name} could not be replaced, and is put back if it is gone. Apply it again`;
    return { ...refuse(reason), detail: causeOf(error), isBegun: true };
  }
}

function checkOld(old: Job): Verdict | undefined {
  const [finalizer] = old.metadata.finalizers ?? [];
  if (finalizer) return refuse(`Job ${nameOf(old)} cannot be replaced: the finalizer ${finalizer} would hold it`);
  const isIdle =
    isManaged(old) || endOfJob(old) || (old.spec.suspend && !old.status?.active && !old.status?.terminating);
  if (isIdle) return undefined;
  return refuse(
    `Job ${nameOf(old)} was created without jobgate and has not ended, so it cannot be replaced yet. Apply it again once it has, or delete it`,
  );
}

function checkLeftovers({ job, leftovers }: Replacement): Verdict | undefined {
  if (leftovers.length === 0) return undefined;
  return refuse(
    `Job ${nameOf(job)} was left in place: Helm keeps ${listPaths(leftovers)} from a failed upgrade, and only its records say whether the chart still has that. Enable the namespace that holds them, or delete the Job, and upgrade again`,
  );
}

/** jobgate deletes nothing that the requester could not. */
async function checkPermissions(
  cluster: Cluster,
  { user, ref: { namespace, name } }: Write,
): Promise<Verdict | undefined> {
  const jobs = { group: 'batch', resource: 'jobs', namespace };
  const actions = [
    { ...jobs, verb: 'create' },
    { ...jobs, verb: 'delete', name },
  ];
  const permissions = await Promise.all(actions.map((action) => isAllowed(cluster, user, action)));
  const denied = actions.find((_, index) => !permissions[index]);
  return (
    denied &&
    refuse(`Job ${name} was left in place: ${user.username} may not ${denied.verb} Jobs in namespace ${namespace}`)
  );
}

async function checkCreation(cluster: Cluster, job: Job): Promise<Verdict | undefined> {
  try {
    // AlreadyExists comes last, after validation, every policy and the quota.
    await cluster.create(JOBS, bare(job), { dryRun: true }).catch(ignoreStatus(409));
    return undefined;
  } catch (error) {
    // A permission that jobgate itself lacks is no ground for a refusal.
    if (!hasStatus(error, 400, 403, 422) || error.message.includes('cannot create resource')) throw error;
    // The new Job is created before the quota controller has refunded the old one.
    const detail = error.message.includes('exceeded quota')
      ? `a replacement needs room for one spare Job (${error.message})`
      : error.message;
    return { ...refuse(`Job ${nameOf(job)} was left in place, since the new Job cannot be created`), detail };
  }
}

/** Resolves once the Job that the review shows is gone, or to a refusal if it has to stay. */
async function swap(
  cluster: Cluster,
  write: Write,
  old: Job,
  { migration, job }: Replacement,
): Promise<Verdict | undefined> {
  const { ref, requester } = write;
  // The retry of a whole server-side apply creates the Job. That of a patch or a PUT needs one to be there.
  const needsJob = !appliesWholeJob(requester, write.job);
  for (const patience = performance.now() + TURN_MS; ; await setTimeout(POLL_MS)) {
    // What is noted is read from the cluster, since a review may be made up.
    const [live, stored] = await Promise.all([cluster.get(JOBS, ref), cluster.get(MIGRATION_RESOURCES, migration)]);
    const isAnothersTurn = live ? declarationOf(live).unconfirmed !== undefined : needsJob;
    if (isAnothersTurn && performance.now() < patience) continue;
    if (!live || uidOf(live) !== uidOf(old)) return undefined;
    const isMadeUp =
      isRun(live) ||
      isManaged(live) !== isManaged(old) ||
      migrationOf(live) !== migrationOf(old) ||
      contentHash(live) !== contentHash(old);
    const refusal = isMadeUp ? refuse(`Job ${ref.name} is not the one that this review describes`) : checkOld(live);
    if (refusal) return refusal;
    if ((await noteReplacement(cluster, migration, stored, live).then(() => true, ignoreStatus(409))) === undefined)
      continue;
    await cluster.delete(JOBS, live).catch(ignoreStatus(409));
    if (!needsJob) return undefined;
    const unconfirmed = {
      at: Date.now(),
      client: requester.client,
      replaces: old.metadata.resourceVersion ?? undefined,
    };
    // With the old text here, kubectl sends its write again even if this one is refused.
    const awaiting = withMetadata(
      withDeclaration(job, { ...declarationOf(job), unconfirmed }),
      {},
      { [LAST_APPLIED]: lastApplied(live) },
    );
    await createFor(cluster, awaiting);
    return undefined;
  }
}

function replaced(write: Write, old: Job, { migration, job, answer, changes, warnings }: Replacement): Verdict {
  const paths = listPaths(changes);
  const outcome =
    answer.do === 'run'
      ? `runs (${answer.reason}${paths && `: ${paths}`})`
      : `starts no pod, because ${answer.because}`;
  const reason = `Job ${write.ref.name} is replaced, and ${outcome}`;
  const event = noticeOf(migration, { type: 'Normal', reason: 'MigrationReplaced', message: reason });
  const shown = forcingRetry(write, old, labelOf(job, HASH_LABEL), paths || answer.because);
  return { ...patched('replaced', reason, write, shown), warnings: [reason, ...warnings], event };
}

/** It passes validation, and its changed annotation forces a write. On a dry run, it tells the installer what changes. */
function forcingRetry({ job, requester }: Write, old: Job, hash: string | undefined, changes: string): Job {
  // The last two are valid only beside the immutable fields.
  const fields = pick(old.spec, [...IMMUTABLE_FIELDS, 'selector', 'podReplacementPolicy', 'maxFailedIndexes']);
  const shown = withMetadata(withSpec(withLiveMarks(job, old), fields), { [HASH_LABEL]: hash }, { [CHANGES]: changes });
  const entry = requester.isServerSideApply && entryOf(job, requester.fieldManager ?? '', 'Apply');
  if (!entry) return shown;
  // Argo CD's server-side diff drops every field that its own manager does not own.
  const fieldsV1 = owning(entry.fieldsV1, ['f:metadata', 'f:annotations', `f:${CHANGES}`]);
  const managedFields = job.metadata.managedFields?.map((each) => (each === entry ? { ...entry, fieldsV1 } : each));
  return { ...shown, metadata: { ...shown.metadata, managedFields } };
}

function owning(fields: unknown, [key, ...rest]: string[]): JsonObject {
  const owned = isJsonObject(fields) ? fields : {};
  return key === undefined ? owned : { ...owned, [key]: owning(owned[key], rest) };
}
