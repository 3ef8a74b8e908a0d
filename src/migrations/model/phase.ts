// How far a run has come. A run whose Job is gone is judged by the same function as one that has a Job.
import type { Job, Pod } from '../../cluster/kinds.ts';
import { createdAt, nameOf } from '../../cluster/metadata.ts';
import { endOfJob, isPaused } from './job.ts';
import { containerAtWork, endOf, isLive, lingeringIn, resultOf } from './pods.ts';
import type { Terms } from './stored.ts';

/** How long the Job controller and the kubelet get for the step from one pod to the next, or to the Job's end. */
const NEXT_STEP_MS = 60_000;
/** A Job that has no pod by then cannot get one, for lack of quota or of its service account. */
const FIRST_POD_MS = 5000;

/** docs/architecture.md has a diagram of these. */
export const PHASES = ['Queued', 'Starting', 'Running', 'Terminating', 'Succeeded', 'Failed'] as const;
export type Phase = (typeof PHASES)[number];

export interface Progress {
  phase: Phase;
  /** Of a Job, those that have not ended. */
  pods: Pod[];
  /** The names of its working containers. */
  working: string[];
  /** The one of them that is at work. */
  container?: string;
  /** The sidecars that keep a pod alive although its work has ended. */
  lingering: string[];
  /** It has only just been let start, so the Job controller may be creating its first pod at this moment. */
  expectsPod: boolean;
}

/** What looks after the pods: their Job, jobgate on the terms of a Job that is gone, or nothing. */
interface Keeper {
  job?: Job;
  isHeld?: boolean;
  startedAt?: string;
  terms?: Terms;
}

export function progressOf(pods: Pod[], working: string[], keeper: Keeper, now: number): Progress {
  const live = pods.filter((pod) => isLive(pod, now));
  const container = live.map((pod) => containerAtWork(pod, working, now)).find(Boolean);
  const lingering = [...new Set(live.flatMap((pod) => lingeringIn(pod, working)))];
  const { job, isHeld, terms } = keeper;

  function phase(): Phase {
    const end = job && endOfJob(job);
    if (end) return end.result;
    // The garbage collector is about to delete a pod whose owner is gone.
    const isDoomed = ({ metadata }: Pod): boolean =>
      Boolean(metadata.deletionTimestamp || (!job && !terms && metadata.ownerReferences?.length));
    if (live.length > 0 && live.every(isDoomed)) return 'Terminating';
    if (container) return 'Running';
    const isWorkLeft = live.some((pod) => !resultOf(pod, working));
    if (job && isWorkLeft && isBetweenPods(job, live, now)) return 'Running';
    if (job && live.length === 0) return awaitsVerdict(job, now) ? 'Terminating' : isHeld ? 'Queued' : 'Starting';
    if (isWorkLeft) return 'Starting';

    const deciding = pods.filter((pod) => terms?.deciding?.includes(nameOf(pod)));
    const ended = job ? live : deciding.length > 0 ? deciding : pods;
    const result = ended.every((pod) => resultOf(pod, working) === 'Succeeded') ? 'Succeeded' : 'Failed';
    if (!job) return result;
    // The Job controller's verdict is a moment away, unless a sidecar keeps it from ever coming.
    if (lingering.length === 0) return 'Terminating';
    return isFinal(result, job, ended, now - Date.parse(endOf(ended, working) ?? '')) ? result : 'Starting';
  }

  const current = phase();
  const isNew = now - Date.parse(keeper.startedAt ?? '') < FIRST_POD_MS;
  const expectsPod = current === 'Starting' && live.length === 0 && isNew && job !== undefined && !isPaused(job);
  return { phase: current, pods: job ? live : pods, working, container, lingering, expectsPod };
}

/** A Job that needs several pods is at work while it starts the next one. */
function isBetweenPods({ status }: Job, live: Pod[], now: number): boolean {
  const isFresh = (pod: Pod): boolean => !pod.metadata.deletionTimestamp && now - createdAt(pod) < NEXT_STEP_MS;
  return Boolean(status?.succeeded) && live.some(isFresh);
}

/** Its pods have ended, and the Job controller has yet to say how. */
function awaitsVerdict({ status }: Job, now: number): boolean {
  const { succeeded, failed } = status?.uncountedTerminatedPods ?? {};
  // The controller withholds its verdict for as long as a pod is terminating, which on a lost node is for ever.
  const isDecided = status?.conditions?.some(
    ({ type, lastTransitionTime }) =>
      (type === 'SuccessCriteriaMet' || type === 'FailureTarget') &&
      now - Date.parse(lastTransitionTime ?? '') < NEXT_STEP_MS,
  );
  return Boolean(status?.active || succeeded?.length || failed?.length || isDecided);
}

/** Whether the Job would end so if its sidecars did. A failure may yet be retried, if they are only slow to go. */
function isFinal(result: 'Succeeded' | 'Failed', { spec, status }: Job, ended: Pod[], sinceMs: number): boolean {
  if (result === 'Succeeded') return (status?.succeeded ?? 0) + ended.length >= (spec.completions ?? 1);
  const isLastTry = !spec.podFailurePolicy && (status?.failed ?? 0) >= (spec.backoffLimit ?? Number.POSITIVE_INFINITY);
  return isLastTry || sinceMs >= NEXT_STEP_MS;
}
