import { allow, refuse, unchecked, type Verdict } from '../../admission/verdict.ts';
import { truncate } from '../../basics/text.ts';
import { patchBetween, pick, withMetadata } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import { annotationOf, labelOf, nameOf } from '../../cluster/metadata.ts';
import { meetEarlierRuns, rolledBackAround, stillRunning } from '../../migrations/concurrency.ts';
import { changedPaths, contentHash } from '../../migrations/content/hash.ts';
import { isMutableChange } from '../../migrations/content/mutability.ts';
import { CHANGES_ANNOTATION, HASH_LABEL, REPLACES_ANNOTATION, RERUN_ANNOTATION } from '../../migrations/keys.ts';
import { appliesWholeJob, type Requester } from '../../migrations/requester.ts';
import { runOf } from '../../migrations/run.ts';
import { labelled, successorOf, withContentOf, withGeneratedFields } from '../../migrations/shapes.ts';
import type { Submission } from './decide-create.ts';
import type { Plan } from './plan.ts';

/** Settles, without any lookup, every update that needs no new Job. */
export function decideOrdinaryUpdate(job: Job, old: Job, hash: string, requester: Requester): Verdict | undefined {
  const live = runOf(old);
  if (live.isSuffixed) return allow('a renamed run is never replaced');
  if (live.isDeleting) return allow('it is being deleted');

  const version = job.metadata.resourceVersion;
  const isStale = Boolean(version) && version !== old.metadata.resourceVersion;
  // After a replacement, the API server retries a PUT that still carries the version of the replaced Job.
  const isRetry = isStale && version === annotationOf(old, REPLACES_ANNOTATION);
  if (isStale && !isRetry) return allow('it is based on an outdated version, which the API server refuses');

  if (live.role === 'placeholder' && requester.isServerSideApply) return undefined;
  if (hash === contentHash(old)) return keepContent(job, old, isRetry);
  if (isMutableChange(old, job)) return acceptedUpdate(job, old);
  // The label holds the content as declared; another webhook may have edited the live template since.
  return hash === live.hash ? keepContent(job, old, isRetry) : undefined;
}

export function acceptedUpdate(job: Job, old: Job): Verdict {
  return { ...allow('the API server accepts this change'), patch: patchBetween(job, withGeneratedFields(job, old)) };
}

function keepContent(job: Job, old: Job, isRetry: boolean): Verdict {
  const kept = withContentOf(withGeneratedFields(job, old), old);
  const { resourceVersion } = (isRetry ? old : job).metadata;
  const patch = patchBetween(job, { ...kept, metadata: { ...kept.metadata, resourceVersion } });
  const warning = `Job ${nameOf(job)} has failed, and unchanged content does not run again. To retry, change its ${RERUN_ANNOTATION} annotation`;
  return {
    outcome: patch.length > 0 ? 'patched' : 'allowed',
    reason: `Job ${nameOf(job)} is unchanged`,
    patch,
    warnings: runOf(old).state === 'failed' ? [warning] : [],
  };
}

/** New content for a Job that has its declared name. */
export function decideReplacement(submission: Submission, old: Job): Plan {
  const { job, hash, facts, requester, isDryRun } = submission;
  const name = nameOf(job);
  if (!facts.knowsRuns) {
    return {
      verdict: unchecked(`Job ${name} was not replaced: ${facts.failures[0] ?? 'its Namespace was not found'}`),
    };
  }
  const [finalizer] = old.metadata.finalizers ?? [];
  if (finalizer) return { verdict: refuse(`Job ${name} cannot be replaced: the finalizer ${finalizer} would hold it`) };

  const unchanged = withContentOf(withGeneratedFields(job, old), old);
  const encounter = meetEarlierRuns(job, facts);
  if (encounter.action === 'hold') {
    const reason = rolledBackAround(job, encounter.running);
    const held = withMetadata(
      unchanged,
      { [HASH_LABEL]: labelOf(old, HASH_LABEL) },
      pick(old.metadata.annotations, [RERUN_ANNOTATION]),
    );
    return { verdict: { outcome: 'held', reason, patch: patchBetween(job, held), warnings: [reason] } };
  }
  const refusals = encounter.action === 'refuse' ? [stillRunning(job, encounter.running, facts, submission.now)] : [];
  if (refusals[0] && !isDryRun) return { verdict: refuse(refusals[0]) };

  // This answer is never stored: it passes validation, and its new label forces a write that finds the old Job
  // gone, so that the API server retries. On a dry run, the same label tells the installer that a write is due.
  const changes = truncate(changedPaths(old, job).join(', '), 200) || 'a rollback left it without a run';
  const answer = withMetadata(labelled(unchanged, hash), {}, isDryRun ? { [CHANGES_ANNOTATION]: changes } : {});
  const reason = `Job ${name} is replaced to run its new content (${changes})`;
  const others = encounter.action === 'proceed' ? encounter.remove.filter((run) => run.name !== name) : [];
  return {
    verdict: { outcome: 'replaced', reason, patch: patchBetween(job, answer), warnings: [reason, ...refusals] },
    clearing: {
      remove: [...others, runOf(old)],
      successor: successorOf(job, old, hash),
      replacement: { old, isCreatedByRetry: appliesWholeJob(requester, job) },
    },
  };
}
