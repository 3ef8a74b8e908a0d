// The members of a lineage: its Jobs, each an execution or a stand-in, and the pods that have outlived theirs.
import type { Job, Pod } from '../../cluster/kinds.ts';
import { annotationOf, labelOf } from '../../cluster/metadata.ts';
import { RESOURCE_POLICY_ANNOTATION } from '../../helm/records.ts';
import { asDeclared, decode, decodePod } from './codec.ts';
import type { Content } from './content/changes.ts';
import { contentHash } from './content/hash.ts';
import { endOfJob } from './job.ts';
import { CONTROLLER_UID_LABEL, JOB_NAME_LABEL } from './keys.ts';
import { type Progress, progressOf } from './phase.ts';
import { containersOf, DEFAULT_SIDECARS, workingNames } from './pods.ts';
import type { Notes, Stored, Terms } from './stored.ts';

interface Live {
  job: Job;
  /** The Job as its installer declared it, as far as that can be told. */
  declared: Job;
  uid: string;
  isDeleting: boolean;
  startedAt?: string;
}

export type Execution = Extract<Stored, { is: 'execution' }> & Live & Progress;
export type StandIn = Extract<Stored, { is: 'stand-in' }> & Live;
export type StoredJob = Execution | StandIn;

export interface Orphan extends Notes, Progress {
  is: 'orphan';
  /** The name and the UID of the Job that it had. */
  name: string;
  uid: string;
  declaredName: string;
  hash: string;
  startedAt?: string;
  /** Present if jobgate parted the pods from their Job, and so has to look after them. */
  terms?: Terms;
}

/** One execution of a content, whether or not its Job still exists. */
export type Run = Execution | Orphan;
export type Member = StoredJob | Orphan;

/** What is needed to tell what a pod is doing. */
export interface Viewpoint {
  sidecars: string[];
  now: number;
}

export function readJob(job: Job, pods: Pod[], { sidecars, now }: Viewpoint): StoredJob {
  const stored = decode(job);
  const live = {
    job,
    declared: { ...asDeclared(job), metadata: { ...job.metadata, name: stored.declaredName } },
    uid: job.metadata.uid ?? '',
    isDeleting: Boolean(job.metadata.deletionTimestamp),
    startedAt: stored.startedAt ?? job.status?.startTime ?? job.metadata.creationTimestamp ?? undefined,
  };
  if (stored.is === 'stand-in') return { ...stored, ...live };
  const keeper = { job, isHeld: stored.hold !== undefined, startedAt: live.startedAt };
  const working = workingNames(containersOf(job), sidecars);
  return { ...stored, ...live, ...progressOf(pods, working, keeper, now) };
}

/** Without its pods, the phase of an execution is exact only if it is queued or finished. */
export function readWithoutPods(job: Job): StoredJob {
  const read = readJob(job, [], { sidecars: DEFAULT_SIDECARS, now: 0 });
  return read.is === 'execution' && read.phase === 'Terminating' ? { ...read, phase: 'Starting' } : read;
}

/** The pods must be those of one Job. */
export function readOrphan(pods: [Pod, ...Pod[]], { sidecars, now }: Viewpoint): Orphan {
  const [first] = pods;
  const { terms, ...notes } = decodePod(first);
  return {
    is: 'orphan',
    name: labelOf(first, JOB_NAME_LABEL) ?? '',
    uid: labelOf(first, CONTROLLER_UID_LABEL) ?? '',
    hash: terms?.hash ?? '',
    startedAt: terms?.startedAt ?? first.metadata.creationTimestamp ?? undefined,
    terms,
    ...notes,
    ...progressOf(pods, terms?.working ?? workingNames(first.spec, sidecars), { terms }, now),
  };
}

export function contentOf({ declared, hash, inputs }: StoredJob): Content {
  return { job: declared, hash: hash || contentHash(declared), inputs };
}

export function isFinished(member: Member): boolean {
  if (member.is === 'stand-in') return endOfJob(member.job) !== undefined;
  return member.phase === 'Succeeded' || member.phase === 'Failed';
}

export function isIn(phase: Progress['phase'], member: Member | undefined): boolean {
  return member !== undefined && member.is !== 'stand-in' && member.phase === phase;
}

export function holdOn(member: Member | undefined): Execution['hold'] {
  return member?.is === 'execution' ? member.hold : undefined;
}

/** Whether Helm would leave it behind in an uninstall. */
export function isKept(member: Member): boolean {
  return member.is !== 'orphan' && annotationOf(member.job, RESOURCE_POLICY_ANNOTATION) === 'keep';
}
