// An update passes, unless it brings other content or asks a finished Job for another run. Then the Job is replaced.
import { allow, unchecked, type Verdict, withWarnings } from '../../admission/verdict.ts';
import { pick } from '../../cluster/edit.ts';
import { ignoreStatus } from '../../cluster/errors.ts';
import { JOBS, type Job } from '../../cluster/kinds.ts';
import { annotationOf, labelOf, type ManagedFieldsEntry, uidOf } from '../../cluster/metadata.ts';
import { owningRelease } from '../../helm/records.ts';
import { changedPaths, RERUN_PATH } from '../content/changes.ts';
import { contentHash, IMMUTABLE_FIELDS } from '../content/hash.ts';
import { configMapsOf, secretsOf } from '../content/inputs.ts';
import { changedUnknownFields, isMutableChange } from '../content/mutability.ts';
import { HASH_LABEL, MIGRATION_LABEL, NAME_LABEL, RERUN_ANNOTATION } from '../keys.ts';
import { confirmed, declarationOf, isManaged, labelled, migrationOf, withLiveMarks } from '../model/declared.ts';
import { endOfJob, lastApplied, withSpec } from '../model/job.ts';
import { installerEntries } from '../model/requester.ts';
import { isRun } from '../model/run.ts';
import { recognize } from '../recognise/recognition.ts';
import { appliedManifest } from './afresh.ts';
import { planReplacement } from './plan.ts';
import { replace } from './replace.ts';
import { isOurs, isWhole, patched, type Review, type Write } from './write.ts';

export async function reviewUpdate(write: Write, old: Job, review: Review): Promise<Verdict> {
  const { job, ref, requester } = write;
  const version = job.metadata.resourceVersion;
  const isOutdated =
    version && version !== old.metadata.resourceVersion && version !== declarationOf(old).unconfirmed?.replaces;
  if (isRun(old) || isOutdated) return allow('it is not a change of a declared Job');

  const changes = changesIn(job, old);
  const recognition = recognize(job, review.settings.words, requester.isArgoCd);
  const isKnown = labelOf(old, NAME_LABEL) === ref.name && labelOf(job, MIGRATION_LABEL) !== 'false';
  if (!isKnown && (changes.length === 0 || !(await isOurs(write, recognition, review)))) {
    const isDoomed = recognition.is === 'unmarked' && changedPaths(old, job).length > 0 && !isMutableChange(old, job);
    return withWarnings(
      allow(recognition.reason),
      isDoomed ? [`Job ${ref.name} is immutable and is not handled: ${recognition.reason}`] : [],
    );
  }

  const kept = patched('allowed', 'its content is unchanged', write, unchanged(write, old));
  if (changes.length === 0 && !mayAskAgain(write, old)) return kept;
  // In a namespace that has just been enabled, this is where jobgate gets its rights.
  await review.settings.canRun?.(ref.namespace, review);
  // The API server would let an Indexed Job grow, but its run would not follow.
  const needsRun = changes.includes(RERUN_PATH) || (isManaged(old) && changes.includes(specPath('completions')));
  if (changes.length > 0 && !needsRun && (await isAcceptedAsUpdate(job, old, review))) {
    const accepted = withLiveMarks(job, old);
    return patched(
      'allowed',
      'the API server accepts this change',
      write,
      isKnown ? labelled(accepted, migrationOf(old)) : accepted,
    );
  }
  if (!review.cluster)
    return changes.length > 0 ? unchecked(`Job ${ref.name} was not replaced: jobgate runs without a cluster`) : kept;

  const replacement = await planReplacement(review.cluster, write, old, changes, review.settings);
  if (changes.length > 0) return replace(review.cluster, write, old, replacement, review);
  if (replacement.answer.do !== 'run') return withWarnings(kept, replacement.warnings);
  // Without jobgate this write succeeds. If the Job cannot be replaced now, the leader does that later.
  const verdict = await replace(review.cluster, write, old, replacement, review);
  return verdict.isBegun ? verdict : kept;
}

/** Where a write's content differs from the live Job's. */
function changesIn(job: Job, old: Job): string[] {
  const rerun = annotationOf(job, RERUN_ANNOTATION);
  const reruns = rerun && rerun !== annotationOf(old, RERUN_ANNOTATION) ? [RERUN_PATH] : [];
  const sent = { ...job, spec: appliedManifest(job, old)?.spec ?? job.spec };
  // kubectl removes a field only if the live Job says that it was applied, which a new declared Job does not yet.
  const isBlind = lastApplied(old) === undefined && isManaged(old);
  // If this is what was declared before, any difference from the live Job is another webhook's work.
  if ([sent, isBlind ? sent : job].some((each) => contentHash(each) === labelOf(old, HASH_LABEL)))
    return changedUnknownFields(old, job).map(specPath);
  return [...reruns, ...changedPaths(old, isBlind ? sent : job), ...changedUnknownFields(old, job).map(specPath)];
}

function specPath(field: string): string {
  return `/spec/${field}`;
}

/** The write with the live Job's content and marks. If it is the one that the Job was made for, it confirms the Job. */
function unchanged({ job, requester }: Write, old: Job): Job {
  const kept = withSpec(withLiveMarks(job, old), pick(old.spec, [...IMMUTABLE_FIELDS, 'selector']));
  const { unconfirmed, requester: username } = declarationOf(old);
  if (
    !unconfirmed ||
    username !== requester.username ||
    (requester.fieldManager && unconfirmed.client !== requester.fieldManager)
  )
    return kept;
  // The API server retries a PUT with the version of the Job that was replaced.
  const metadata = { ...kept.metadata, resourceVersion: old.metadata.resourceVersion };
  return confirmed({ ...kept, metadata });
}

/** Whether an installer's write of unchanged content could call for a run: for its inputs, as a retry, or by policy. */
function mayAskAgain({ job, requester }: Write, old: Job): boolean {
  // Argo CD may diff on the server and apply on the client. It then sends no write, and would stay out of sync for good.
  const isSameWay = ({ manager, operation }: ManagedFieldsEntry): boolean =>
    manager === requester.client && (operation === 'Apply') === requester.isServerSideApply;
  const isInstallers = installerEntries(old).some(isSameWay) || isWhole(job, old);
  const mayCount =
    owningRelease(job) || endOfJob(old)?.result === 'Failed' || configMapsOf(job).length + secretsOf(job).length > 0;
  return (
    isInstallers &&
    Boolean(mayCount) &&
    !declarationOf(old).unconfirmed &&
    (isManaged(old) || endOfJob(old) !== undefined)
  );
}

/** A later webhook may undo the difference, and a suspended Job may be edited. Only the API server knows. */
async function isAcceptedAsUpdate(job: Job, old: Job, { cluster, isTrusted, mode }: Review): Promise<boolean> {
  const isEdited = changedPaths(old, job).length + changedUnknownFields(old, job).length > 0;
  if (!isEdited || (isMutableChange(old, job) && changedUnknownFields(old, job).length === 0)) return isEdited;
  if (!cluster || !isTrusted || mode !== 'enforce') return false;
  const update = withLiveMarks(job, old);
  // Without a version, so that a write of the status cannot make it conflict.
  const metadata = { ...update.metadata, resourceVersion: undefined };
  const stored = await cluster
    .update(JOBS, { ...update, metadata }, { dryRun: true })
    .catch(ignoreStatus(400, 403, 404, 409, 422));
  return stored !== undefined && uidOf(stored) === uidOf(old);
}
