// The one place that knows how a Job's meaning is spelt in labels, annotations and overridden fields. That spelling
// is a stored format, which every later version must read: see docs/configuration.md.
import { isDeepStrictEqual } from 'node:util';
import * as v from 'valibot';
import { readJson, stringMap } from '../../basics/wire.ts';
import { type Changes, pick, removing, withMetadata } from '../../cluster/edit.ts';
import type { Job, Pod } from '../../cluster/kinds.ts';
import {
  annotationOf,
  createdAt,
  formatRef,
  type KubeObject,
  labelOf,
  nameOf,
  parseRef,
} from '../../cluster/metadata.ts';
import { IMMUTABLE_FIELDS } from './content/hash.ts';
import { bare, endOfJob, type Spec, withSpec, withTemplateLabels } from './job.ts';
import { GENERATED_LABELS, JOB_NAME_LABEL, JOB_NAME_LABELS, MIGRATION_NAME_LABEL, NAME_LABEL } from './keys.ts';
import { isRunName, suitsIndexedJob } from './name.ts';
import {
  HOLDS,
  type Hold,
  type Intent,
  type Marks,
  type Notes,
  REASONS,
  type Role,
  type Stored,
  type Terms,
} from './stored.ts';

const LABELS = { name: NAME_LABEL, migration: MIGRATION_NAME_LABEL, hash: 'jobgate.io/hash', role: 'jobgate.io/role' };

/** These describe one Job, so none of them passes to its replacement. */
const KEYS = {
  sequence: 'jobgate.io/sequence',
  release: 'jobgate.io/release',
  revision: 'jobgate.io/revision',
  recordUid: 'jobgate.io/record-uid',
  runUid: 'jobgate.io/run-uid',
  superseded: 'jobgate.io/superseded',
  replaces: 'jobgate.io/replaces',
  changes: 'jobgate.io/changes',
  hold: 'jobgate.io/hold',
  clears: 'jobgate.io/clears',
  declared: 'jobgate.io/declared',
  done: 'jobgate.io/done',
  origin: 'jobgate.io/origin',
  inputs: 'jobgate.io/input-digests',
  displaced: 'jobgate.io/displaced',
  lastRevision: 'jobgate.io/last-revision',
  restored: 'jobgate.io/restored',
  lastApplied: 'jobgate.io/last-applied',
  queueName: 'jobgate.io/queue-name',
  startedAt: 'jobgate.io/started-at',
  overrules: 'jobgate.io/overrules',
};
/** Addressed to the webhook, which removes them. */
const REQUESTS = { runAgain: 'jobgate.io/run-again', ownCreate: 'jobgate.io/own-create' };
const ORPHAN_KEY = 'jobgate.io/orphan';
const INTENT_KEY = 'jobgate.io/replacing';

const LAST_APPLIED = 'kubectl.kubernetes.io/last-applied-configuration';
/** Follows that annotation until a write commits the Job. With the exact text, kubectl would send no such write. */
const UNCOMMITTED_PADDING = ' ';
const KUEUE_LABEL = 'kueue.x-k8s.io/queue-name';

/** Fields that would make a Job without pods invalid, or leave it hanging. */
const NEEDS_PODS = removing(['successPolicy', 'maxFailedIndexes', 'backoffLimitPerIndex', 'managedBy']);
const HELD_FIELDS = ['parallelism', 'activeDeadlineSeconds'];
/** A Job's clock counts whole seconds, so a shorter hold is not worth a spec that differs from the manifest. */
const NEGLIGIBLE_HOLD_SECONDS = 2;
const NO_LABELS = removing(Object.values(LABELS));
const NO_ANNOTATIONS = removing([...Object.values(KEYS), ...Object.values(REQUESTS)]);

// Anyone can edit an annotation, so each is read through a schema.
const strings = v.array(v.string());
const originSchema = v.partial(
  v.object({
    ...v.entriesFromList(['requester', 'namespace', 'added', 'request'], v.string()),
    ...v.entriesFromList(['paused', 'onlyAdds', 'skipped'], v.boolean()),
    reason: v.picklist(REASONS),
    changes: strings,
  }),
);
const overriddenSchema = v.partial(
  v.object({
    ...v.entriesFromList(
      ['parallelism', 'completions', 'activeDeadlineSeconds', 'ttlSecondsAfterFinished'],
      v.nullable(v.number()),
    ),
    completionMode: v.nullable(v.string()),
    suspend: v.nullable(v.boolean()),
    ...v.entriesFromList(['podFailurePolicy', ...Object.keys(NEEDS_PODS)], v.unknown()),
  }),
);
const intentSchema = v.object({ replaces: v.string(), hash: v.string(), images: strings });
const termsSchema = v.object({
  hash: v.string(),
  working: strings,
  startedAt: v.optional(v.string()),
  deadline: v.optional(v.number()),
  restartLimit: v.number(),
  deciding: v.optional(strings),
  keepsFailure: v.boolean(),
});

export function decode(job: Job): Stored {
  const read = (key: keyof typeof KEYS): string | undefined => annotationOf(job, KEYS[key]);
  const [name, hash, clears] = [nameOf(job), labelOf(job, LABELS.hash) ?? '', read('clears')];
  const labelled = labelOf(job, LABELS.name);
  const isRenamed = labelled !== undefined && isRunName(name, labelled, hash);
  const declaredName = isRenamed ? labelled : name;
  // A version that does not know this key lets a replacement inherit it.
  const isOwnStart = Date.parse(read('startedAt') ?? '') >= (createdAt(job) || 0);
  return {
    name,
    declaredName,
    isRenamed,
    hash,
    sequence: countOf(read('sequence')),
    clears: clears === 'idle' || clears === 'all' ? clears : undefined,
    isSuperseded: read('superseded') !== undefined,
    isRestored: read('restored') !== undefined,
    lastRevision: countOf(read('lastRevision')),
    replaces: read('replaces'),
    startedAt: isOwnStart ? read('startedAt') : undefined,
    overrules: read('overrules'),
    ...notesOn(job, declaredName),
    ...roleOf(job),
  };
}

function roleOf(job: Job): Role {
  const role = labelOf(job, LABELS.role);
  if (role !== 'receipt' && role !== 'placeholder') return { is: 'execution', hold: holdOf(job) };
  const runUid = annotationOf(job, KEYS.runUid);
  const isDone = role === 'placeholder' && annotationOf(job, KEYS.done) === 'true';
  const isSkipped = readJson(originSchema, annotationOf(job, KEYS.origin))?.skipped;
  const counts = isDone ? (isSkipped ? 'as skipped' : 'as done') : runUid ? 'with its run' : 'for nothing';
  // A stand-in that waits has no deadline until it is given one to fail it.
  const { completions, activeDeadlineSeconds } = job.spec;
  const end = endOfJob(job)?.result ?? (completions === 0 ? 'Succeeded' : activeDeadlineSeconds && 'Failed');
  return { is: 'stand-in', counts, state: end ? (end === 'Failed' ? 'failed' : 'succeeded') : 'waiting', runUid };
}

function holdOf(job: Job): Hold | undefined {
  // A write that went by while jobgate was down may have undone the hold and left the annotation.
  const hold = job.spec.parallelism === 0 ? HOLDS.find((each) => each === annotationOf(job, KEYS.hold)) : undefined;
  const isCommitted = annotationOf(job, LAST_APPLIED)?.endsWith(UNCOMMITTED_PADDING) === false;
  return hold === 'commit' && isCommitted ? 'queue' : hold;
}

function notesOn(object: KubeObject, declaredName: string): Notes {
  const read = (key: keyof typeof KEYS): string | undefined => annotationOf(object, KEYS[key]);
  const [release, revision, recordUid] = [parseRef(read('release')), countOf(read('revision')), read('recordUid')];
  return {
    migration: labelOf(object, LABELS.migration) || declaredName,
    stamp: release && revision > 0 && recordUid ? { release, revision, recordUid } : undefined,
    origin: readJson(originSchema, read('origin')) ?? {},
    inputs: readJson(stringMap, read('inputs')),
    displaced: read('displaced')?.split(',') ?? [],
  };
}

function countOf(text: string | undefined): number {
  return text !== undefined && /^\d{1,9}$/.test(text) ? Number(text) : 0;
}

/** The Job to store, given the Job as it was declared. */
export function encode(declared: Job, stored: Stored): Job {
  const { name, isRenamed, hash } = stored;
  const labels = { ...namesOf(stored), [LABELS.hash]: hash };
  const applied = annotationOf(declared, LAST_APPLIED);
  const job = marked(withRole(withMetadata(unmarked(declared), labels), stored), stored);
  if (!isRenamed) {
    const isUncommitted = applied && stored.is === 'execution' && stored.hold === 'commit';
    return withMetadata(job, {}, { [LAST_APPLIED]: isUncommitted ? applied + UNCOMMITTED_PADDING : applied });
  }
  // Kueue would keep a stand-in waiting for quota that it never uses.
  const queueName = stored.is === 'stand-in' ? labelOf(declared, KUEUE_LABEL) : undefined;
  const renamed = withMetadata(
    // The API server generates these again, and refuses any that hold the declared name.
    withTemplateLabels(job, removing(JOB_NAME_LABELS)),
    stored.is === 'execution' ? { [LABELS.role]: 'run' } : { [KUEUE_LABEL]: undefined },
    // Under its own key, `kubectl apply --prune` would delete the run that its receipt stands for.
    { [LAST_APPLIED]: undefined, [KEYS.lastApplied]: applied, [KEYS.queueName]: queueName },
  );
  return { ...renamed, metadata: { ...renamed.metadata, name } };
}

function namesOf({ declaredName, migration }: Marks): Changes {
  return { [LABELS.name]: declaredName, [LABELS.migration]: migration === declaredName ? undefined : migration };
}

function withRole(job: Job, role: Stored): Job {
  if (role.is === 'execution') return role.hold ? held(job, role.hold) : job;
  const isReceipt = role.isRenamed && role.counts === 'with its run';
  const shaped =
    role.state === 'succeeded'
      ? completed(job, recordsSkip(role))
      : waiting(job, role.isRenamed || suitsIndexedJob(role.name));
  return withMetadata(
    role.state === 'failed' ? ended(shaped, 'failed') : shaped,
    { [LABELS.role]: isReceipt ? 'receipt' : 'placeholder' },
    { [KEYS.runUid]: role.runUid, [KEYS.done]: isReceipt || role.counts.startsWith('as ') ? 'true' : undefined },
  );
}

/** The record of a skip, or the stand-in of the declared name that takes over from it. */
function recordsSkip(role: Stored & { is: 'stand-in' }): boolean {
  if (role.isRenamed) return role.clears === 'all';
  return role.counts === 'as skipped' && role.runUid !== undefined && !role.replaces;
}

/** A stand-in that counted only with its run, once that run has succeeded. */
export function confirmed(job: Job): Job {
  return withMetadata(job, {}, { [KEYS.done]: 'true' });
}

/** Rewrites the marks that are named, and removes one that is `undefined`. */
export function marked<T extends KubeObject>(object: T, marks: Partial<Marks> & Partial<Role>): T {
  const { stamp, origin, inputs, displaced } = marks;
  const changes: Changes = {};
  const set = (mark: keyof Marks, key: keyof typeof KEYS, value: string | number | boolean | undefined): void => {
    if (mark in marks) changes[KEYS[key]] = value ? String(value) : undefined;
  };
  const skipped = 'counts' in marks && marks.counts === 'as skipped' ? { skipped: true } : {};
  set('stamp', 'release', stamp && formatRef(stamp.release));
  set('stamp', 'revision', stamp?.revision);
  set('stamp', 'recordUid', stamp?.recordUid);
  set('origin', 'origin', jsonOf({ ...origin, ...skipped }));
  set('inputs', 'inputs', jsonOf(inputs));
  set('displaced', 'displaced', displaced?.join(','));
  set('sequence', 'sequence', marks.sequence);
  set('clears', 'clears', marks.clears);
  set('isSuperseded', 'superseded', marks.isSuperseded);
  set('isRestored', 'restored', marks.isRestored);
  set('lastRevision', 'lastRevision', marks.lastRevision);
  set('replaces', 'replaces', marks.replaces);
  set('startedAt', 'startedAt', marks.startedAt);
  set('overrules', 'overrules', marks.overrules);
  return withMetadata(object, marks.hash ? { [LABELS.hash]: marks.hash } : {}, changes);
}

function jsonOf(map: object = {}): string | undefined {
  const text = JSON.stringify(map);
  return text === '{}' ? undefined : text;
}

/** A Job from before jobgate, as one of its lineage. */
export function adopted(job: Job, hash: string): Job {
  return withMetadata(job, { [LABELS.name]: nameOf(job), [LABELS.hash]: hash });
}

function unmarked(job: Job): Job {
  return withMetadata(job, NO_LABELS, NO_ANNOTATIONS);
}

/**
 * No pod starts, and every installer goes on waiting. `suspend` would not do: Flux reports a suspended Job as
 * Ready, and Argo CD reports a resumed one as Healthy.
 */
export function held(job: Job, hold: Hold): Job {
  return withMetadata(holdOf(job) ? job : stopped(job), {}, { [KEYS.hold]: hold });
}

/** The Job's clock runs during a hold, so its deadline is set aside. */
function stopped(job: Job): Job {
  return overriding(job, {
    parallelism: 0,
    ...(job.spec.activeDeadlineSeconds && { activeDeadlineSeconds: undefined }),
  });
}

/** Without the time of the start, the Job is one that has yet to be stored. */
export function unheld(job: Job, now?: number): Job {
  const declared = withoutOverrides(withMetadata(asDeclared(job), {}, { [KEYS.hold]: undefined }));
  const restored = withSpec(declared, { parallelism: overriddenIn(job).parallelism ?? 1 });
  if (now === undefined) return restored;
  const heldSeconds = Math.floor((now - Date.parse(job.status?.startTime ?? '')) / 1000);
  const timed = withLaterDeadline(restored, heldSeconds > NEGLIGIBLE_HOLD_SECONDS ? heldSeconds : 0);
  return marked(timed, { startedAt: new Date(now).toISOString().replace(/\.\d+/, '') });
}

function withLaterDeadline(job: Job, seconds: number): Job {
  const { activeDeadlineSeconds: declared } = job.spec;
  return declared && seconds > 0 ? overriding(job, { activeDeadlineSeconds: declared + seconds }) : job;
}

/** Forgets that the spec differs from the declared one. */
export function withoutOverrides(job: Job): Job {
  return withMetadata(job, {}, { [KEYS.declared]: undefined });
}

/** Kueue, or whatever else manages the Job, has a queue of its own and a say in `parallelism`. */
export function isQueuedElsewhere(job: Job): boolean {
  return Boolean(job.spec.managedBy) || labelOf(job, KUEUE_LABEL) !== undefined;
}

/** A write that went by while jobgate was down has undone its hold. */
export function hasLostItsHold(job: Job): boolean {
  return annotationOf(job, KEYS.hold) !== undefined && job.spec.parallelism !== 0;
}

/** Complete as soon as the Job controller sees it. Whatever can stay as declared does, so that no tool sees drift. */
function completed(job: Job, outlivesTtl: boolean): Job {
  const { suspend, completionMode, backoffLimitPerIndex, ttlSecondsAfterFinished } = job.spec;
  return overriding(job, {
    completions: 0,
    // A TTL must not take the decision away before it has been carried out.
    ...(outlivesTtl && typeof ttlSecondsAfterFinished === 'number' && { ttlSecondsAfterFinished: undefined }),
    ...(job.spec.managedBy || completionMode === 'Indexed' ? { ...NEEDS_PODS, completionMode: 'NonIndexed' } : {}),
    ...(backoffLimitPerIndex !== undefined && { podFailurePolicy: undefined }),
    ...(suspend && { suspend: false }),
  });
}

/** No pod, and not finished. Indexed if its name allows, because only then may `completions` be lowered later. */
function waiting(job: Job, isIndexed: boolean): Job {
  return overriding(job, {
    ...NEEDS_PODS,
    podFailurePolicy: undefined,
    activeDeadlineSeconds: undefined,
    suspend: false,
    completionMode: isIndexed ? 'Indexed' : 'NonIndexed',
    completions: 1,
    parallelism: 0,
  });
}

/** Whether an update can end this waiting stand-in in success. Any other has to make way for a complete one. */
export function canBeCompleted({ spec }: Job): boolean {
  return spec.completionMode === 'Indexed';
}

/** The update that ends a waiting stand-in. */
export function ended(job: Job, state: 'succeeded' | 'failed'): Job {
  return withSpec(job, state === 'succeeded' ? { completions: 0 } : { activeDeadlineSeconds: 1 });
}

/** Sets fields of the spec, and keeps their declared values in an annotation. */
function overriding(job: Job, fields: Spec): Job {
  const declared = Object.fromEntries(Object.keys(fields).map((field) => [field, job.spec[field] ?? null]));
  return withMetadata(withSpec(job, fields), {}, { [KEYS.declared]: JSON.stringify(declared) });
}

function overriddenIn(job: Job): Spec {
  return readJson<Spec>(overriddenSchema, annotationOf(job, KEYS.declared)) ?? {};
}

/** Whether its spec differs from the declared one, so that each write has to be given those differences again. */
export function isOverridden(job: Job): boolean {
  return annotationOf(job, KEYS.declared) !== undefined;
}

/** Undoes jobgate's overrides in a write, which inherits from the live Job whatever it does not state. */
export function asDeclared(job: Job, live: Job = job): Job {
  const overridden = Object.entries(overriddenIn(live));
  if (overridden.length === 0) return job;
  const isSameTemplate = isDeepStrictEqual(job.spec.template, live.spec.template);
  const inherited = overridden.filter(([field]) => {
    const value = live.spec[field];
    if (!isDeepStrictEqual(job.spec[field], value)) return false;
    // Where the override is an absence or a default, a new manifest may simply have dropped the field.
    return isSameTemplate || (value !== undefined && value !== false && value !== 'NonIndexed');
  });
  return withSpec(job, Object.fromEntries(inherited.map(([field, value]) => [field, value ?? undefined])));
}

/** A stored Job as a manifest that could be sent again under its declared name. */
export function manifestOf(job: Job): Job {
  const labels = { [KUEUE_LABEL]: labelOf(job, KUEUE_LABEL) ?? annotationOf(job, KEYS.queueName) };
  const { metadata, spec } = withMetadata(unmarked(bare(asDeclared(job))), labels, {
    [LAST_APPLIED]: lastApplied(job),
  });
  return { metadata: { ...metadata, name: decode(job).declaredName }, spec };
}

/** What a client-side `kubectl apply` last sent, as JSON. */
export function lastApplied(job: Job): string | undefined {
  return (annotationOf(job, LAST_APPLIED) ?? annotationOf(job, KEYS.lastApplied))?.replace(/ $/, '');
}

/** A manifest as a client-side `kubectl apply` sends it. */
export function asApplied(job: Job): Job {
  return withMetadata(job, {}, { [LAST_APPLIED]: JSON.stringify(job) });
}

/** A write as the API server would accept it over the live Job: with that Job's content, marks and overrides. */
export function asUpdateOf(job: Job, old: Job): Job {
  const overridden = Object.keys(overriddenIn(old));
  const kept = withSpec(withLiveMarks(job, old), pick(old.spec, [...IMMUTABLE_FIELDS, ...overridden, 'selector']));
  if (roleOf(old).is === 'stand-in' || overridden.length === 0) return kept;
  // An installer whose manifest states these sends them with every write, perhaps with new values.
  const declared = withoutOverrides(withSpec(kept, pick(asDeclared(job, old).spec, HELD_FIELDS)));
  if (holdOf(old)) return stopped(declared);
  const { activeDeadlineSeconds: before } = overriddenIn(old);
  return withLaterDeadline(declared, before ? (old.spec.activeDeadlineSeconds ?? before) - before : 0);
}

/** A PUT is the manifest as written, so it lacks what the API server and jobgate added to the live Job. */
export function withLiveMarks(job: Job, old: Job): Job {
  const kept = withMetadata(job, pick(old.metadata.labels, Object.values(LABELS)), {
    ...pick(old.metadata.annotations, Object.values(KEYS)),
    [REQUESTS.runAgain]: undefined,
  });
  if (job.spec.selector || !old.spec.selector) return kept;
  const generated = pick(old.spec.template.metadata?.labels, GENERATED_LABELS);
  return withSpec(withTemplateLabels(kept, generated), { selector: old.spec.selector });
}

/** Says in an answer which paths a replacement changes, since the answer itself must keep the old template. */
export function withChangesShown(job: Job, changes: string): { job: Job; annotation: string } {
  return { job: withMetadata(job, {}, { [KEYS.changes]: changes }), annotation: KEYS.changes };
}

/** A Job that jobgate can create itself. The mark tells jobgate's own webhook to leave it as it is. */
export function creatable(job: Job, namespace: string): Job {
  const { metadata, spec } = withMetadata(bare(job), {}, { [REQUESTS.ownCreate]: 'true' });
  return { metadata: { ...metadata, namespace }, spec };
}

/** The Job without that mark, or nothing if it has none. */
export function asOwnCreate(job: Job): Job | undefined {
  if (annotationOf(job, REQUESTS.ownCreate) === undefined) return undefined;
  return withMetadata(job, {}, { [REQUESTS.ownCreate]: undefined });
}

/** The identity of the `jobgate rerun` request that a write carries. */
export function requestIn(job: KubeObject): string | undefined {
  return annotationOf(job, REQUESTS.runAgain);
}

export function withRequest<T extends KubeObject>(job: T, request: string | undefined): T {
  return withMetadata(job, {}, { [REQUESTS.runAgain]: request });
}

/** The declared name of a Job that is held, or once was, from its metadata alone. */
export function heldNameOf(job: KubeObject): string | undefined {
  return annotationOf(job, KEYS.hold) === undefined ? undefined : labelOf(job, LABELS.name);
}

/** A Job that was exported from a cluster carries these. */
export function isOwnKey(key: string): boolean {
  return Object.hasOwn(NO_LABELS, key) || Object.values(KEYS).includes(key);
}

export function decodePod(pod: Pod): Notes & { declaredName: string; terms?: Terms } {
  const declaredName = labelOf(pod, LABELS.name) ?? labelOf(pod, JOB_NAME_LABEL) ?? '';
  return { ...notesOn(pod, declaredName), declaredName, terms: readJson(termsSchema, annotationOf(pod, ORPHAN_KEY)) };
}

/** A pod as it must be before it loses its Job. */
export function encodePod(pod: Pod, marks: Marks, terms: Terms): Pod {
  const { stamp, origin, inputs, displaced } = marks;
  const noted = marked(pod, { stamp, origin, inputs, displaced });
  // Under label tracking, Argo CD takes a pod without an owner for the application's own. It would prune the pod, and
  // call the application Degraded for as long as a failed one is kept.
  const sparedByArgoCd = {
    'argocd.argoproj.io/sync-options': 'Prune=false',
    'argocd.argoproj.io/compare-options': 'IgnoreExtraneous',
    'argocd.argoproj.io/ignore-healthcheck': 'true',
  };
  return withMetadata(noted, namesOf(marks), { ...sparedByArgoCd, [ORPHAN_KEY]: JSON.stringify(terms) });
}

/** A replacement that has begun, as it is noted on the Migration. It is all that is left if jobgate dies halfway. */
export function decodeIntent(migration: KubeObject): Intent | undefined {
  return readJson(intentSchema, annotationOf(migration, INTENT_KEY));
}

export function withIntent<T extends KubeObject>(migration: T, intent: Intent | undefined): T {
  return withMetadata(migration, {}, { [INTENT_KEY]: intent && JSON.stringify(intent) });
}
