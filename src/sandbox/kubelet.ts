import { pino } from 'pino';
import { WorkQueue } from '../basics/queue.ts';
import type { JsonObject } from '../basics/wire.ts';
import type { Cluster } from '../cluster/client.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { EVENTS } from '../cluster/events.ts';
import { follow } from '../cluster/follow.ts';
import { PODS, type Pod } from '../cluster/kinds.ts';
import { annotationOf, formatRef, labelOf, parseRef, refOf } from '../cluster/metadata.ts';

/** On a pod or its template: `succeed`, `fail`, `run`, `init` (stays in an init container) or `stuck` (cannot pull its image). */
export const OUTCOME_ANNOTATION = 'sandbox.jobgate.io/outcome';

const PHASES: Record<string, string> = {
  succeed: 'Succeeded',
  fail: 'Failed',
  run: 'Running',
  init: 'Pending',
  stuck: 'Pending',
};

/** Where there is no scheduler, a pod starts without being bound. */
export interface Placement {
  hasScheduler: boolean;
}

/**
 * Stands in for the kubelet, without containers. A Job's pod ends at once, in failure if its image's tag ends in
 * `broken`. Any other pod keeps running.
 */
export async function runKubelet(cluster: Cluster, placement: Placement, signal: AbortSignal): Promise<void> {
  const log = pino({ enabled: false });
  const handle = (key: string): Promise<undefined> => advance(cluster, key, placement);
  const queue = new WorkQueue({ name: 'pods', handle, maxBackoffMs: 1000, concurrency: 4 }, log);
  const onObject = (pod: Pod): void => {
    if (outcomeDue(pod, placement)) queue.add(formatRef(refOf(pod)));
  };
  await Promise.all([queue.run(signal), follow(cluster, { kind: PODS, query: {}, onObject }, log, signal)]);
}

function outcomeDue(pod: Pod, { hasScheduler }: Placement): string | undefined {
  if (hasScheduler ? !pod.spec.nodeName : pod.spec.schedulingGates?.length) return undefined;
  if (hasScheduler && pod.metadata.deletionGracePeriodSeconds) return 'stop';
  const ending = pod.spec.containers?.some(({ image }) => image?.endsWith('broken')) ? 'fail' : 'succeed';
  const outcome = annotationOf(pod, OUTCOME_ANNOTATION) ?? (labelOf(pod, 'job-name') ? ending : 'run');
  const phase = pod.status?.phase;
  const isOver = phase === 'Succeeded' || phase === 'Failed' || pod.metadata.deletionTimestamp;
  const { initContainerStatuses, containerStatuses } = pod.status ?? {};
  const isThere = phase === PHASES[outcome] && (outcome === 'init' ? initContainerStatuses : containerStatuses);
  return isOver || isThere || !PHASES[outcome] ? undefined : outcome;
}

async function advance(cluster: Cluster, key: string, placement: Placement): Promise<undefined> {
  const ref = parseRef(key);
  const pod = ref && (await cluster.get(PODS, ref));
  const outcome = pod && outcomeDue(pod, placement);
  if (!pod || !outcome) return;
  if (outcome === 'stop') return void (await cluster.delete(PODS, pod, { atOnce: true }));
  // One Event for each pod that ran, which outlasts the pod.
  const started = {
    metadata: { namespace: ref.namespace, name: `started.${pod.metadata.uid}`, labels: pod.metadata.labels },
    involvedObject: { apiVersion: 'v1', kind: 'Pod', ...ref, uid: pod.metadata.uid },
    type: 'Normal',
    reason: 'Started',
    message: pod.spec.containers?.[0]?.image,
  };
  if (outcome !== 'stuck') await cluster.create(EVENTS, started).catch(ignoreStatus(403, 409));
  await cluster.patch(PODS, pod, { status: statusFor(pod, outcome) }, { subresource: 'status' });
}

function statusFor({ spec }: Pod, outcome: string): JsonObject {
  const now = new Date().toISOString();
  const isRunning = outcome === 'run' || outcome === 'init';
  const exit = outcome === 'fail' ? { exitCode: 1, reason: 'Error' } : { exitCode: 0, reason: 'Completed' };
  const state =
    outcome === 'stuck'
      ? { waiting: { reason: 'ImagePullBackOff' } }
      : isRunning
        ? { running: { startedAt: now } }
        : { terminated: { ...exit, finishedAt: now } };
  const statuses = (containers: Pod['spec']['containers']): JsonObject[] | undefined =>
    containers?.map(({ name, image }) => ({
      name,
      image,
      imageID: '',
      restartCount: 0,
      ready: outcome === 'run',
      state,
    }));
  return {
    phase: PHASES[outcome],
    conditions: [{ type: 'Ready', status: outcome === 'run' ? 'True' : 'False', lastTransitionTime: now }],
    ...(outcome === 'init'
      ? { initContainerStatuses: statuses(spec.initContainers) }
      : { containerStatuses: statuses(spec.containers) }),
  };
}
