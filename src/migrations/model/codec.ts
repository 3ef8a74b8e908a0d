// The forms in which a Job is admitted or created, and the way back to what its installer declared.
import { isDeepStrictEqual } from 'node:util';
import * as v from 'valibot';
import { readJson } from '../../basics/wire.ts';
import { type Changes, pick, removing, withChanges, withMetadata } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import { annotationOf, formatRef, labelOf, nameOf } from '../../cluster/metadata.ts';
import { manifestStates } from '../decide/requester.ts';
import type { Content } from './content/changes.ts';
import { contentHash, IMMUTABLE_FIELDS } from './content/hash.ts';
import type { Digests } from './content/inputs.ts';
import * as keys from './keys.ts';
import { runName } from './name.ts';
import type { Attempt, Clearance, Hold, Origin, Role, Run, Stamp } from './run.ts';

type Spec = Partial<Job['spec']>;

/** Fields that would make a Job without pods invalid, or leave it hanging. */
const NEEDS_PODS = removing(['successPolicy', 'maxFailedIndexes', 'backoffLimitPerIndex', 'managedBy']);
const NO_LABELS = removing(keys.OWN_LABELS);
const NO_ANNOTATIONS = removing([...keys.OWN_ANNOTATIONS, keys.RUN_AGAIN_ANNOTATION, keys.OWN_CREATE_ANNOTATION]);
const KUEUE_LABEL = 'kueue.x-k8s.io/queue-name';

/** What jobgate notes on a Job. A key that is left out stays as it is, and `undefined` removes one. */
export interface Notes {
  stamp?: Stamp;
  origin?: Origin;
  inputs?: Digests;
  displaced?: string[];
  clears?: Clearance;
  runUid?: string;
  isDone?: boolean;
}

export function annotationsFor(notes: Notes): Changes {
  const { stamp, origin, inputs, displaced, clears, runUid, isDone } = notes;
  const changes: Changes = {};
  if ('stamp' in notes) {
    changes[keys.RELEASE_ANNOTATION] = stamp && formatRef(stamp.release);
    changes[keys.REVISION_ANNOTATION] = stamp && String(stamp.revision);
    changes[keys.RECORD_ANNOTATION] = stamp?.recordUid;
  }
  if ('origin' in notes) changes[keys.ORIGIN_ANNOTATION] = origin && JSON.stringify(origin);
  if ('inputs' in notes)
    changes[keys.DIGESTS_ANNOTATION] = Object.keys(inputs ?? {}).length > 0 ? JSON.stringify(inputs) : undefined;
  if ('displaced' in notes) changes[keys.DISPLACED_ANNOTATION] = displaced?.join(',') || undefined;
  if ('clears' in notes) changes[keys.CLEARS_ANNOTATION] = clears;
  if ('runUid' in notes) changes[keys.RUN_ANNOTATION] = runUid;
  if ('isDone' in notes) changes[keys.DONE_ANNOTATION] = isDone ? 'true' : undefined;
  return changes;
}

export function noted(job: Job, notes: Notes): Job {
  return withMetadata(job, {}, annotationsFor(notes));
}

export function labelled(job: Job, hash: string, role?: Role): Job {
  return withMetadata(job, { [keys.NAME_LABEL]: nameOf(job), [keys.HASH_LABEL]: hash, [keys.ROLE_LABEL]: role });
}

/** Without anything that jobgate noted on an earlier Job. */
export function unmarked(job: Job): Job {
  return withMetadata(job, NO_LABELS, NO_ANNOTATIONS);
}

/**
 * No pod starts, and every installer goes on waiting. `suspend` would not do: Flux reports a suspended Job as
 * Ready, and Argo CD reports a resumed one as Healthy.
 */
export function held(job: Job, hold: Hold): Job {
  return withMetadata(overriding(job, { parallelism: 0 }), {}, { [keys.HOLD_ANNOTATION]: hold });
}

export function unheld(job: Job): Job {
  const restored = withSpec(job, { parallelism: overriddenIn(job).parallelism ?? 1 });
  return withMetadata(restored, {}, removing([keys.HOLD_ANNOTATION, keys.DECLARED_ANNOTATION]));
}

/** Complete as soon as the Job controller sees it. Whatever can stay as declared does, so that no tool sees drift. */
export function completed(job: Job): Job {
  const { suspend, completionMode, backoffLimitPerIndex } = job.spec;
  return overriding(job, {
    completions: 0,
    ...(job.spec.managedBy || completionMode === 'Indexed' ? { ...NEEDS_PODS, completionMode: 'NonIndexed' } : {}),
    ...(backoffLimitPerIndex !== undefined && { podFailurePolicy: undefined }),
    ...(suspend && { suspend: false }),
  });
}

/** No pod, and not finished. Indexed, because only then may `completions` be lowered later. */
export function waiting(job: Job): Job {
  return overriding(job, {
    ...NEEDS_PODS,
    podFailurePolicy: undefined,
    activeDeadlineSeconds: undefined,
    suspend: false,
    completionMode: 'Indexed',
    completions: 1,
    parallelism: 0,
  });
}

/** A Job without pods that ends as this run does. */
export function standInFor(job: Job, run: Attempt): Job {
  return run.phase === 'Succeeded' ? completed(job) : waiting(job);
}

/** Sets fields of the spec, and keeps their declared values in an annotation. */
function overriding(job: Job, fields: Spec): Job {
  const declared = Object.fromEntries(Object.keys(fields).map((field) => [field, job.spec[field] ?? null]));
  return withMetadata(withSpec(job, fields), {}, { [keys.DECLARED_ANNOTATION]: JSON.stringify(declared) });
}

/** Anyone can edit the annotation, so only the fields that jobgate overrides are read from it. */
const overriddenSchema = v.partial(
  v.object({
    parallelism: v.nullable(v.number()),
    completions: v.nullable(v.number()),
    completionMode: v.nullable(v.string()),
    suspend: v.nullable(v.boolean()),
    activeDeadlineSeconds: v.nullable(v.number()),
    podFailurePolicy: v.unknown(),
    ...v.entriesFromList(Object.keys(NEEDS_PODS), v.unknown()),
  }),
);

function overriddenIn(job: Job): Spec {
  return readJson<Spec>(overriddenSchema, annotationOf(job, keys.DECLARED_ANNOTATION)) ?? {};
}

/** Undoes jobgate's overrides in a write, which inherits from the live Job whatever it does not state. */
export function asDeclared(job: Job, live: Job): Job {
  const isSameTemplate = isDeepStrictEqual(job.spec.template, live.spec.template);
  const inherited = Object.entries(overriddenIn(live)).filter(([field]) => {
    const value = live.spec[field];
    if (!isDeepStrictEqual(job.spec[field], value)) return false;
    // Where the override is an absence or a default, a new manifest may simply have dropped the field.
    return isSameTemplate || (value !== undefined && value !== false && value !== 'NonIndexed');
  });
  return withSpec(job, Object.fromEntries(inherited.map(([field, value]) => [field, value ?? undefined])));
}

/** A live Job as its installer declared it, as far as that can be told. */
export function contentOf({ job, hash, inputs, isSuffixed }: Run): Content {
  const name = isSuffixed ? labelOf(job, keys.NAME_LABEL) : nameOf(job);
  const declared = { ...asDeclared(job, job), metadata: { ...job.metadata, name } };
  return { job: declared, hash: hash || contentHash(declared), inputs };
}

/** A pause that a person, a controller or another webhook put on the old Job must not keep its successor from running. */
export function withoutInheritedPause(job: Job, old: Job): Job {
  const isInherited = (field: string): boolean =>
    job.spec[field] === old.spec[field] && manifestStates(job, field) === 'no';
  // A zero that a webhook wrote at creation belongs to the installer in `managedFields`, so `maybe` is not enough.
  const isZeroInherited =
    job.spec.completions === 0 && old.spec.completions === 0 && manifestStates(job, 'completions') !== 'yes';
  return withSpec(job, {
    ...(job.spec.suspend && isInherited('suspend') && { suspend: false }),
    ...(job.spec.parallelism === 0 && isInherited('parallelism') && { parallelism: 1 }),
    ...(isZeroInherited && { completions: 1 }),
  });
}

export function suffixed(job: Job, hash: string, role: Role, sequence: number, taken: string[]): Job {
  const result = withMetadata(
    // The API server generates these again, and refuses any that hold the declared name.
    labelled(withTemplateLabels(job, removing(keys.JOB_NAME_LABELS)), hash, role),
    // Kueue would keep a stand-in waiting for quota that it never uses.
    role === 'run' ? {} : { [KUEUE_LABEL]: undefined },
    {
      [keys.SEQUENCE_ANNOTATION]: String(sequence),
      // Under its own key, `kubectl apply --prune` would delete the run that its receipt stands for.
      [keys.LAST_APPLIED_ANNOTATION]: undefined,
      [keys.SAVED_APPLY_ANNOTATION]: annotationOf(job, keys.LAST_APPLIED_ANNOTATION),
    },
  );
  result.metadata.name = runName(nameOf(job), hash, job.spec, taken, sequence);
  return result;
}

/** A live Job as a manifest that could be sent again under its declared name. */
export function manifestOf(run: Run): Job {
  const applied = annotationOf(run.job, keys.SAVED_APPLY_ANNOTATION);
  return withMetadata(
    unmarked(bare(contentOf(run).job)),
    {},
    applied ? { [keys.LAST_APPLIED_ANNOTATION]: applied } : {},
  );
}

/** A write as the API server would accept it over the live Job: with that Job's content, marks and overrides. */
export function asUpdateOf(job: Job, old: Job): Job {
  const overridden = Object.keys(overriddenIn(old));
  const kept = withSpec(withLiveMarks(job, old), pick(old.spec, [...IMMUTABLE_FIELDS, ...overridden, 'selector']));
  if (annotationOf(old, keys.HOLD_ANNOTATION) === undefined) return kept;
  // An installer whose manifest states `parallelism` sends it with every write, perhaps with a new value.
  const declared = JSON.stringify({ parallelism: asDeclared(job, old).spec.parallelism });
  return withMetadata(kept, {}, { [keys.DECLARED_ANNOTATION]: declared });
}

/** A PUT is the manifest as written, so it lacks what the API server and jobgate added to the live Job. */
export function withLiveMarks(job: Job, old: Job): Job {
  const marked = withMetadata(job, pick(old.metadata.labels, keys.OWN_LABELS), {
    ...pick(old.metadata.annotations, keys.OWN_ANNOTATIONS),
    [keys.RUN_AGAIN_ANNOTATION]: undefined,
  });
  if (job.spec.selector || !old.spec.selector) return marked;
  const generated = pick(old.spec.template.metadata?.labels, keys.GENERATED_LABELS);
  return withSpec(withTemplateLabels(marked, generated), { selector: old.spec.selector });
}

/** A Job that jobgate can create itself. The annotation tells jobgate's own webhook to leave it as it is. */
export function creatable(job: Job, namespace: string): Job {
  const { metadata, spec } = withMetadata(bare(job), {}, { [keys.OWN_CREATE_ANNOTATION]: 'true' });
  return { metadata: { ...metadata, namespace }, spec };
}

/** Without what the API server generates. */
function bare(job: Job): Job {
  const generated = removing(keys.GENERATED_LABELS);
  const { name, namespace, labels, annotations, ownerReferences, finalizers } = withMetadata(job, generated).metadata;
  const { spec } = withSpec(withTemplateLabels(job, generated), { selector: undefined });
  return { metadata: { namespace, name, labels, annotations, ownerReferences, finalizers }, spec };
}

function withSpec(job: Job, fields: Spec): Job {
  return { ...job, spec: { ...job.spec, ...fields } };
}

function withTemplateLabels(job: Job, changes: Changes): Job {
  const { template } = job.spec;
  const labels = withChanges(template.metadata?.labels, changes);
  if (labels === template.metadata?.labels) return job;
  return withSpec(job, { template: { ...template, metadata: { ...template.metadata, labels } } });
}
