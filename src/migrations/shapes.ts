// The forms in which a Job is admitted or created.

import { type Changes, pick, removing, withChanges, withMetadata } from '../cluster/edit.ts';
import type { Job } from '../cluster/kinds.ts';
import { formatRef, labelOf, nameOf } from '../cluster/metadata.ts';
import type { ReleaseRecord } from '../helm/records.ts';
import { IMMUTABLE_FIELDS } from './content/hash.ts';
import * as keys from './keys.ts';
import { runName } from './name.ts';
import type { Role, Run } from './run.ts';

/** Fields that would make a Job without pods invalid, or leave it hanging, or fail it early. */
const NEEDS_PODS = removing([
  'successPolicy',
  'podFailurePolicy',
  'maxFailedIndexes',
  'backoffLimitPerIndex',
  'managedBy',
  'activeDeadlineSeconds',
]);

export function labelled(job: Job, hash: string, role?: Role): Job {
  return withMetadata(job, { [keys.NAME_LABEL]: nameOf(job), [keys.HASH_LABEL]: hash, [keys.ROLE_LABEL]: role });
}

/** Complete as soon as the Job controller sees it. */
export function completed(job: Job): Job {
  return withSpec(job, { ...NEEDS_PODS, suspend: false, completionMode: 'NonIndexed', completions: 0 });
}

/** No pod, and not finished. Indexed, because only then may `completions` be lowered later. */
export function waiting(job: Job): Job {
  return withSpec(job, { ...NEEDS_PODS, suspend: false, completionMode: 'Indexed', completions: 1, parallelism: 0 });
}

export interface Lineage {
  hash: string;
  role: Role;
  earlier: Run[];
  record?: ReleaseRecord;
  standsFor?: Run;
}

export function suffixed(job: Job, { hash, role, earlier, record, standsFor }: Lineage): Job {
  const sequence = (earlier[0]?.sequence ?? 0) + 1;
  const taken = earlier.map(({ name }) => name);
  const result = withMetadata(
    // The API server generates these again, and refuses any that hold the declared name.
    labelled(withTemplateLabels(job, removing(keys.JOB_NAME_LABELS)), hash, role),
    {},
    {
      [keys.SEQUENCE_ANNOTATION]: String(sequence),
      [keys.RELEASE_ANNOTATION]: record && formatRef(record.release),
      [keys.REVISION_ANNOTATION]: record && String(record.revision),
      [keys.RECORD_ANNOTATION]: record?.uid,
      [keys.RUN_ANNOTATION]: standsFor?.uid,
      [keys.SUPERSEDED_ANNOTATION]: undefined,
      // With it, `kubectl apply --prune` would delete the run that its receipt stands for.
      [keys.LAST_APPLIED_ANNOTATION]: undefined,
    },
  );
  result.metadata.name = runName(nameOf(job), hash, job.spec, taken, sequence);
  return result;
}

/** The requested Job with the live one's content, which the API server accepts as an update. */
export function withContentOf(job: Job, old: Job): Job {
  return withSpec(job, pick(old.spec, [...IMMUTABLE_FIELDS, 'selector']));
}

/** A PUT is the manifest as written, so it lacks what the API server and jobgate added to the live Job. */
export function withGeneratedFields(job: Job, old: Job): Job {
  if (job.spec.selector || !old.spec.selector) return job;
  const generated = pick(old.spec.template.metadata?.labels, keys.GENERATED_LABELS);
  const restored = withSpec(withTemplateLabels(job, generated), { selector: old.spec.selector });
  return withMetadata(restored, pick(old.metadata.labels, [keys.NAME_LABEL, keys.HASH_LABEL, keys.ROLE_LABEL]));
}

/** A Job that jobgate can create itself. The annotation keeps jobgate's own webhook from renaming it. */
export function creatable(job: Job, namespace: string, replaces: Job): Job {
  const generated = removing(keys.GENERATED_LABELS);
  const { name, labels, annotations, ownerReferences, finalizers } = withMetadata(job, generated, {
    [keys.REPLACES_ANNOTATION]: replaces.metadata.resourceVersion ?? '',
  }).metadata;
  const { spec } = withSpec(withTemplateLabels(job, generated), { selector: undefined });
  return { metadata: { namespace, name, labels, annotations, ownerReferences, finalizers }, spec };
}

/** The Job that follows `old` under the same name. */
export function successorOf(job: Job, old: Job, hash: string): Job {
  // A patch of a placeholder inherits the zero that kept it from running.
  const inheritsZero = labelOf(old, keys.ROLE_LABEL) === 'placeholder' && job.spec.completions === 0;
  return labelled(inheritsZero ? withSpec(job, { completions: 1 }) : job, hash);
}

function withSpec(job: Job, fields: Partial<Job['spec']>): Job {
  return { ...job, spec: { ...job.spec, ...fields } };
}

function withTemplateLabels(job: Job, changes: Changes): Job {
  const { template } = job.spec;
  const labels = withChanges(template.metadata?.labels, changes);
  if (labels === template.metadata?.labels) return job;
  return withSpec(job, { template: { ...template, metadata: { ...template.metadata, labels } } });
}
