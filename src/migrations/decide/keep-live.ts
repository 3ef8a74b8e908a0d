// The answers to an update that leave the live Job in place.
import { allow, type Verdict } from '../../admission/verdict.ts';
import { isJsonObject, type JsonObject } from '../../basics/wire.ts';
import { patchBetween, pick, withMetadata } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import { annotationOf, labelOf } from '../../cluster/metadata.ts';
import { asDeclared, asUpdateOf, labelled, withLiveMarks } from '../model/codec.ts';
import type { Content, Difference } from '../model/content/changes.ts';
import { contentHash } from '../model/content/hash.ts';
import * as keys from '../model/keys.ts';
import type { Run } from '../model/run.ts';
import { commandFor, listPaths } from '../report/words.ts';
import { entryOf } from './requester.ts';
import type { Submission } from './write.ts';

export function contentOfUpdate(job: Job, old: Job): Content {
  const declared = asDeclared(job, old);
  return { job: declared, hash: contentHash(declared) };
}

/** After a replacement, the API server retries a PUT that still carries the version of the replaced Job. */
export function isRetriedPut(job: Job, old: Job): boolean {
  const version = job.metadata.resourceVersion;
  return version !== old.metadata.resourceVersion && version === annotationOf(old, keys.REPLACES_ANNOTATION);
}

/** The API server takes this change as it is, so the label follows the content. */
export function accept(job: Job, old: Job): Verdict {
  const hash = labelOf(old, keys.HASH_LABEL) && contentHash(job);
  const patch = patchBetween(job, withMetadata(withLiveMarks(job, old), { [keys.HASH_LABEL]: hash }));
  return { ...allow('the API server accepts this change'), patch };
}

/** The content is unchanged. `edit` may change the hold. */
export function keep({ job, ref }: Submission, live: Run, edit: (kept: Job) => Job = (kept) => kept): Verdict {
  const old = live.job;
  let kept = edit(asUpdateOf(job, old));
  if (isRetriedPut(job, old)) {
    kept = { ...kept, metadata: { ...kept.metadata, resourceVersion: old.metadata.resourceVersion } };
  }
  // A Job from before jobgate joins its lineage with the first write that passes.
  if (!live.hash) kept = labelled(kept, contentHash(old));
  // Removing `jobgate.io/rerun` runs nothing, but it is part of the hash.
  if (annotationOf(old, keys.RERUN_ANNOTATION) && !annotationOf(job, keys.RERUN_ANNOTATION)) {
    kept = withMetadata(kept, { [keys.HASH_LABEL]: contentOfUpdate(job, old).hash });
  }
  const patch = patchBetween(job, kept);
  const warning = `Job ${ref.name} has failed, and unchanged content does not run again. To retry: ${commandFor('rerun', ref)}`;
  return {
    outcome: patch.length > 0 ? 'patched' : 'allowed',
    reason: `Job ${ref.name} is unchanged`,
    patch,
    warnings: live.phase === 'Failed' ? [warning] : [],
  };
}

/** The write succeeds but the live Job keeps its content, so that a later write still sees what is due. */
export function leaveInPlace({ job }: Submission, live: Run, reason: string): Verdict {
  const kept = withMetadata(
    asUpdateOf(job, live.job),
    {},
    pick(live.job.metadata.annotations, [keys.RERUN_ANNOTATION]),
  );
  return { outcome: 'held', reason, patch: patchBetween(job, kept), warnings: [reason] };
}

/**
 * The answer to a replacement, which is never stored. It passes validation, and its changed annotation forces a write
 * that finds the old Job gone, so that the API server retries. On a dry run, it tells the installer that a write is due.
 */
export function forcingRetry(
  { job, ref, requester }: Submission,
  old: Job,
  { hash }: Content,
  { paths }: Difference,
): Verdict['patch'] {
  const labels = { [keys.NAME_LABEL]: ref.name, [keys.HASH_LABEL]: hash };
  const answer = withMetadata(asUpdateOf(job, old), labels, {
    [keys.CHANGES_ANNOTATION]: listPaths(paths) || 'it is due to run',
  });
  const entry = requester.isServerSideApply && entryOf(job, requester.fieldManager ?? '', 'Apply');
  if (!entry) return patchBetween(job, answer);
  // Argo CD's server-side diff drops every field that its own manager does not own.
  const fieldsV1 = owning(entry.fieldsV1, ['f:metadata', 'f:annotations', `f:${keys.CHANGES_ANNOTATION}`]);
  const managedFields = job.metadata.managedFields?.map((each) => (each === entry ? { ...entry, fieldsV1 } : each));
  return patchBetween(job, { ...answer, metadata: { ...answer.metadata, managedFields } });
}

function owning(fields: unknown, [key, ...rest]: string[]): JsonObject {
  const owned = isJsonObject(fields) ? fields : {};
  return key === undefined ? owned : { ...owned, [key]: owning(owned[key], rest) };
}
