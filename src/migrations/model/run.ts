// A run and its phase, as read from a Job and its pods.
import * as v from 'valibot';
import { readJson, stringMap } from '../../basics/wire.ts';
import type { Job, Pod } from '../../cluster/kinds.ts';
import {
  annotationOf,
  createdAt,
  type KubeObject,
  labelOf,
  type NamespacedRef,
  nameOf,
  parseRef,
} from '../../cluster/metadata.ts';
import { RESOURCE_POLICY_ANNOTATION } from '../../helm/records.ts';
import type { Digests } from './content/inputs.ts';
import * as keys from './keys.ts';
import { isRunName } from './name.ts';
import { containerAtWork, containersOf, DEFAULT_SIDECARS, isLive, workingNames } from './pods.ts';

/** How long the Job controller and the kubelet get for the step from one pod to the next, or to the Job's end. */
const HANDOVER_MS = 60_000;

/** docs/architecture.md has a diagram of these. */
export const PHASES = ['Queued', 'Starting', 'Running', 'Terminating', 'Succeeded', 'Failed'] as const;
export type Phase = (typeof PHASES)[number];

/**
 * - `run`: has pods.
 * - `receipt`: stands for an earlier run of the same content, and has none.
 * - `placeholder`: lets the installer go on without pods. It proves nothing, unless it is marked as done.
 */
export type Role = 'run' | 'receipt' | 'placeholder';

/**
 * What a held Job waits for.
 * - `queue`: the runs before it.
 * - `commit`: the user's own write, since jobgate created this Job before that write had passed validation.
 * - `facts`: the worker's decision, since the lookups failed at admission.
 */
const HOLDS = ['queue', 'commit', 'facts'] as const;
export type Hold = (typeof HOLDS)[number];

/** Which earlier runs the worker stops for this Job: those that are not at work, or all of them. */
export type Clearance = 'idle' | 'all';

export const REASONS = ['first run', 'changed', 'retry', 'rollback', 'rerun', 'no evidence'] as const;
export type Reason = (typeof REASONS)[number];

const originSchema = v.partial(
  v.object({
    reason: v.picklist(REASONS),
    changes: v.array(v.string()),
    requester: v.string(),
    /** Where it was admitted, which tells a copy from the original. */
    namespace: v.string(),
    /** Its manifest suspended it, as opposed to a person or a controller. */
    paused: v.boolean(),
    /** Its content only adds to that of the Job it replaced. */
    onlyAdds: v.boolean(),
    /** The paths that it added, as text. */
    added: v.string(),
    /** The `jobgate rerun` request that it answers. */
    request: v.string(),
    /** A person or the `rollback` policy let its content pass without a run. */
    skipped: v.boolean(),
  }),
);

/** What only admission knows of a Job. It rides on the Job as an annotation. */
export type Origin = v.InferOutput<typeof originSchema>;

/** The Helm revision that created a Job. The UID tells a reinstalled release from its earlier life. */
export interface Stamp {
  release: NamespacedRef;
  revision: number;
  recordUid: string;
}

/** One execution of a migration, whether or not its Job still exists. */
export interface Attempt {
  /** Of the Job. */
  name: string;
  uid: string;
  hash: string;
  phase: Phase;
  pods: Pod[];
  /** The names of its working containers. */
  working: string[];
  /** The one of them that is at work. */
  container?: string;
  startedAt?: string;
  stamp?: Stamp;
  inputs?: Digests;
  origin: Origin;
  /** The hashes of queued runs that gave way to newer content while this one waited or ran, and so never ran. */
  displaced: string[];
  job?: Job;
}

/** One of the Jobs that share a declared name. */
export interface Run extends Attempt {
  job: Job;
  role: Role;
  hold?: Hold;
  clears?: Clearance;
  isSuffixed: boolean;
  /** Creation times have one-second steps, too coarse to order runs by. */
  sequence: number;
  /** The run that a receipt or a waiting placeholder stands for. */
  runUid?: string;
  isDone: boolean;
  isSuperseded: boolean;
  isRestored: boolean;
  isDeleting: boolean;
}

/** What is needed to tell what a pod is doing. */
export interface Viewpoint {
  sidecars: string[];
  now: number;
}

export function isSuffixed(job: KubeObject): boolean {
  const declared = labelOf(job, keys.NAME_LABEL);
  return declared !== undefined && isRunName(nameOf(job), declared, labelOf(job, keys.HASH_LABEL) ?? '');
}

export function runOf(job: Job, pods: Pod[], { sidecars, now }: Viewpoint): Run {
  const role = labelOf(job, keys.ROLE_LABEL);
  const clears = annotationOf(job, keys.CLEARS_ANNOTATION);
  const working = workingNames(containersOf(job), sidecars);
  const container = pods.map((pod) => containerAtWork(pod, working, now)).find(Boolean);
  // A write that went by while jobgate was down may have undone the hold and left the annotation.
  const hold =
    job.spec.parallelism === 0 ? HOLDS.find((each) => each === annotationOf(job, keys.HOLD_ANNOTATION)) : undefined;
  const live = pods.filter((pod) => isLive(pod, now));
  return {
    job,
    name: nameOf(job),
    uid: job.metadata.uid ?? '',
    hash: labelOf(job, keys.HASH_LABEL) ?? '',
    role: role === 'receipt' || role === 'placeholder' ? role : 'run',
    phase:
      endOfJob(job)?.result ??
      (container || isBetweenPods(job, live, now)
        ? 'Running'
        : isEnding(job, live, now)
          ? 'Terminating'
          : hold
            ? 'Queued'
            : 'Starting'),
    pods: live,
    working,
    container,
    hold,
    clears: clears === 'idle' || clears === 'all' ? clears : undefined,
    startedAt: job.status?.startTime ?? job.metadata.creationTimestamp ?? undefined,
    isSuffixed: isSuffixed(job),
    sequence: countOf(annotationOf(job, keys.SEQUENCE_ANNOTATION)),
    runUid: annotationOf(job, keys.RUN_ANNOTATION),
    isDone: role === 'placeholder' && annotationOf(job, keys.DONE_ANNOTATION) === 'true',
    isSuperseded: annotationOf(job, keys.SUPERSEDED_ANNOTATION) !== undefined,
    isRestored: annotationOf(job, keys.RESTORED_ANNOTATION) !== undefined,
    isDeleting: Boolean(job.metadata.deletionTimestamp),
    ...notesOn(job),
  };
}

/** A Job read without its pods. Its phase is exact only if it is queued or finished. */
export function runWithoutPods(job: Job): Run {
  const run = runOf(job, [], { sidecars: DEFAULT_SIDECARS, now: 0 });
  return run.phase === 'Terminating' ? { ...run, phase: 'Starting' } : run;
}

/** The annotations that a Job hands on to its pods when they are parted from it. */
export function notesOn(object: KubeObject): Pick<Attempt, 'stamp' | 'inputs' | 'origin' | 'displaced'> {
  return {
    stamp: stampOf(object),
    inputs: readJson(stringMap, annotationOf(object, keys.DIGESTS_ANNOTATION)),
    origin: readJson(originSchema, annotationOf(object, keys.ORIGIN_ANNOTATION)) ?? {},
    displaced: annotationOf(object, keys.DISPLACED_ANNOTATION)?.split(',') ?? [],
  };
}

export function endOfJob(job: Job): { result: 'Succeeded' | 'Failed'; at?: string; reason?: string } | undefined {
  const end = job.status?.conditions?.find(({ type, status }) => /^(Complete|Failed)$/.test(type) && status === 'True');
  if (!end) return undefined;
  const result = end.type === 'Complete' ? 'Succeeded' : 'Failed';
  return { result, at: end.lastTransitionTime ?? undefined, reason: end.reason ?? undefined };
}

/** A Job that needs several pods is at work while it starts the next one. */
function isBetweenPods({ status }: Job, live: Pod[], now: number): boolean {
  const isFresh = (pod: Pod): boolean => !pod.metadata.deletionTimestamp && now - createdAt(pod) < HANDOVER_MS;
  return Boolean(status?.succeeded) && live.some(isFresh);
}

/** Its pods are being deleted, or have ended and the Job controller has yet to say how. */
function isEnding({ status }: Job, live: Pod[], now: number): boolean {
  if (live.length > 0) return live.every(({ metadata }) => metadata.deletionTimestamp);
  const { succeeded, failed } = status?.uncountedTerminatedPods ?? {};
  // The controller withholds its verdict for as long as a pod is terminating, which on a lost node is for ever.
  const isDecided = status?.conditions?.some(
    ({ type, lastTransitionTime }) =>
      (type === 'SuccessCriteriaMet' || type === 'FailureTarget') &&
      now - Date.parse(lastTransitionTime ?? '') < HANDOVER_MS,
  );
  return Boolean(status?.active || succeeded?.length || failed?.length || isDecided);
}

export function stampOf(object: KubeObject): Stamp | undefined {
  const release = parseRef(annotationOf(object, keys.RELEASE_ANNOTATION));
  const revision = countOf(annotationOf(object, keys.REVISION_ANNOTATION));
  const recordUid = annotationOf(object, keys.RECORD_ANNOTATION);
  return release && revision > 0 && recordUid ? { release, revision, recordUid } : undefined;
}

export function countOf(text: string | undefined): number {
  return text !== undefined && /^\d{1,9}$/.test(text) ? Number(text) : 0;
}

export function isFinished({ phase }: Attempt): boolean {
  return phase === 'Succeeded' || phase === 'Failed';
}

export function isPaused({ spec }: Job): boolean {
  return spec.suspend === true || spec.parallelism === 0;
}

export function isKept({ job }: Attempt): boolean {
  return job !== undefined && annotationOf(job, RESOURCE_POLICY_ANNOTATION) === 'keep';
}
