// How far an unfinished run has come, from its pods.
import { truncate } from '../../basics/text.ts';
import type { Job, Pod } from '../../cluster/kinds.ts';
import { createdAt } from '../../cluster/metadata.ts';
import {
  containerAtWork,
  containersOf,
  endOf,
  failureIn,
  isLive,
  lingeringIn,
  resultOf,
  statusesOf,
  workingNames,
} from './pods.ts';

/** How long a run gets to have a pod on a node, and then to start a container there, before it counts as stuck. */
const PATIENCE_MS = { unplaced: 10_000, placed: 60_000 };
/** A migration often ends its own proxy, which takes a moment to go. */
const LINGERING_MS = 5000;
/** The kubelet's words for a container that is simply on its way. */
const ON_ITS_WAY = ['ContainerCreating', 'PodInitializing'];

export interface Progress {
  phase: 'Starting' | 'Running' | 'Terminating';
  /** Why no container is at work, in Kubernetes' own words. */
  obstacle?: string;
  /** It cannot start, or keeps failing. To stop it cuts no work short. */
  isStuck: boolean;
  /** Pods whose work has ended, and that only a sidecar keeps alive. */
  lingering: Pod[];
  /** Its work has succeeded, although a sidecar keeps the Job from saying so. */
  hasSucceeded: boolean;
}

export function progressOf(job: Job | undefined, pods: Pod[], sidecars: string[], now: number): Progress {
  const working = workingNames(job ? containersOf(job) : (pods[0]?.spec ?? {}), sidecars);
  const live = pods.filter((pod) => isLive(pod, now));
  const lingering = live.filter(
    (pod) => lingeringIn(pod, working).length > 0 && now - Date.parse(endOf([pod], working) ?? '') >= LINGERING_MS,
  );
  const successes = lingering.filter((pod) => resultOf(pod, working) === 'Succeeded').length;
  const hasSucceeded = successes > 0 && (job?.status?.succeeded ?? 0) + successes >= (job?.spec.completions ?? 1);
  const base = { lingering, hasSucceeded, isStuck: false };
  if (live.some((pod) => containerAtWork(pod, working, now))) return { ...base, phase: 'Running' };

  const starting = live.filter((pod) => !pod.metadata.deletionTimestamp && !resultOf(pod, working));
  const hasFailures = Boolean(job?.status?.failed) || failureIn(pods, working) !== undefined;
  // A retry that has succeeded ends the backoff, although the Job is not complete yet.
  const succeeded = pods.filter((pod) => pod.status?.phase === 'Succeeded');
  const hasRecovered = succeeded.length > 0 && endOf(succeeded, working) === endOf(pods, working);
  const isEnding =
    live.length > 0 || (pods.length > 0 && !hasFailures) || hasRecovered || Boolean(job?.status?.active && pods.length);
  if (!job || (starting.length === 0 && isEnding)) return { ...base, phase: 'Terminating' };

  const obstacle = starting.map((pod) => obstacleOf(pod, working)).find(Boolean);
  const isRefusedByKubelet = starting.some((pod) => statusesOf(pod, working).length > 0 && obstacleOf(pod, working));
  const since = Math.max(Date.parse(job.status?.startTime ?? '') || createdAt(job), ...starting.map(createdAt));
  const patience = starting.some((pod) => pod.spec.nodeName) ? PATIENCE_MS.placed : PATIENCE_MS.unplaced;
  // Until the Job controller has counted a failure and let it pass, the run may be about to fail, with its log.
  const failed = pods.filter((pod) => pod.status?.phase === 'Failed').length;
  const isFailing =
    failed > (job.status?.failed ?? 0) || job.status?.conditions?.some(({ type }) => type === 'FailureTarget');
  if (isFailing && starting.length === 0) return { ...base, phase: 'Terminating' };
  const isBackingOff = hasFailures && starting.length === 0;
  return {
    ...base,
    phase: 'Starting',
    obstacle,
    isStuck: isRefusedByKubelet || isBackingOff || now - since >= patience,
  };
}

function obstacleOf(pod: Pod, working: string[]): string | undefined {
  const waiting = statusesOf(pod, working).find(
    ({ state }) => state?.waiting?.reason && !ON_ITS_WAY.includes(state.waiting.reason),
  );
  if (waiting) return `container ${waiting.name} is in ${waiting.state?.waiting?.reason}`;
  const unscheduled = pod.status?.conditions?.find(({ type, status }) => type === 'PodScheduled' && status === 'False');
  return unscheduled && `its pod has no node: ${truncate(unscheduled.message ?? '', 200)}`;
}
