// What a migration's pods are doing.

import * as v from 'valibot';
import { type Job, type Pod, podSpecSchema } from '../../cluster/kinds.ts';

/** Proxies that people declare as ordinary containers, and that never exit. */
export const DEFAULT_SIDECARS = [
  'istio-proxy',
  'linkerd-proxy',
  'envoy',
  'envoy-sidecar',
  'cloud-sql-proxy',
  'cloudsql-proxy',
  'alloydb-auth-proxy',
  'vault-agent',
  'daprd',
];

/** Past its grace period and this margin, a terminating pod is on a lost node, and waiting will not end it. */
const TERMINATION_MARGIN_MS = 60_000;
/** The kubelet takes a moment, or an image pull, to go from an init container to the next one. */
const BETWEEN_CONTAINERS_MS = 30_000;

/** As much as the kubelet takes from the end of a log. */
const MAX_MESSAGE_LENGTH = 2048;

type PodSpec = Pod['spec'];
type Container = NonNullable<PodSpec['containers']>[number];
export type ContainerStatus = NonNullable<NonNullable<Pod['status']>['containerStatuses']>[number];

export interface PodFailure {
  container?: string;
  exitCode?: number;
  reason?: string;
  /** What the container left in its termination log. It may hold anything, so it goes into no log or Event. */
  message?: string;
  restarts?: number;
}

export function containersOf({ spec: { template } }: Job): PodSpec {
  return v.is(podSpecSchema, template.spec) ? template.spec : {};
}

export function commandOf({ command, args }: Container): string {
  return [...(command ?? []), ...(args ?? [])].join(' ');
}

/** The containers that do the migration's work, as opposed to sidecars. */
function workingContainers({ initContainers, containers }: PodSpec, sidecars: string[]): Container[] {
  const main = (containers ?? []).filter(({ name }) => !sidecars.includes(name ?? ''));
  const init = (initContainers ?? []).filter(({ restartPolicy }) => restartPolicy !== 'Always');
  // If every container has a proxy's name, one of them is the migration after all.
  return [...init, ...(main.length > 0 ? main : (containers ?? []))];
}

export function workingNames(spec: PodSpec, sidecars: string[]): string[] {
  return workingContainers(spec, sidecars).map(({ name }) => name ?? '');
}

export function isLive({ metadata, status }: Pod, now: number): boolean {
  // A pod on a lost node is marked Failed while its containers still read as running.
  if (status?.phase === 'Failed' || status?.phase === 'Succeeded') return false;
  return !metadata.deletionTimestamp || now < Date.parse(metadata.deletionTimestamp) + TERMINATION_MARGIN_MS;
}

export function statusesOf({ status }: Pod, working: string[]): ContainerStatus[] {
  const all = [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])];
  return all.filter(({ name }) => working.includes(name ?? ''));
}

/** The name of a working container that is at work. */
export function containerAtWork(pod: Pod, working: string[], now: number): string | undefined {
  if (pod.metadata.deletionTimestamp || !isLive(pod, now)) return undefined;
  const statuses = statusesOf(pod, working);
  const hasJustHandedOver = ({ state }: ContainerStatus): boolean =>
    pod.status?.phase === 'Pending' &&
    state?.terminated?.exitCode === 0 &&
    now - Date.parse(state.terminated.finishedAt ?? '') < BETWEEN_CONTAINERS_MS;
  return (statuses.find(({ state }) => state?.running) ?? statuses.findLast(hasJustHandedOver))?.name ?? undefined;
}

/** How the pod's work ended, even if a sidecar keeps the pod itself running. */
export function resultOf(pod: Pod, working: string[]): 'Succeeded' | 'Failed' | undefined {
  const phase = pod.status?.phase;
  const statuses = statusesOf(pod, working);
  const haveAllSucceeded =
    statuses.length === working.length && statuses.every(({ state }) => state?.terminated?.exitCode === 0);
  if (phase === 'Succeeded' || haveAllSucceeded) return 'Succeeded';
  const hasFailedForGood =
    statuses.some(({ state }) => state?.terminated?.exitCode) && pod.spec.restartPolicy === 'Never';
  return phase === 'Failed' || hasFailedForGood ? 'Failed' : undefined;
}

/** The ordinary containers that live on in a pod whose work has ended. Kubernetes ends a native sidecar by itself. */
export function lingeringIn(pod: Pod, working: string[]): string[] {
  const alive = resultOf(pod, working) ? pod.status?.containerStatuses?.filter(({ state }) => state?.running) : [];
  return (alive ?? []).map(({ name }) => name ?? '').filter((name) => !working.includes(name));
}

/** When the last of these pods' containers ended. */
export function endOf(pods: Pod[], working: string[]): string | undefined {
  const times = pods.flatMap((pod) =>
    statusesOf(pod, working).flatMap(({ state }) => state?.terminated?.finishedAt ?? []),
  );
  return times.sort().at(-1);
}

/** The latest container that exited with an error. */
export function failureIn(pods: Pod[], working: string[]): PodFailure | undefined {
  const exits = pods
    .flatMap((pod) => statusesOf(pod, working))
    .map(({ name, restartCount, state, lastState }) => ({
      name,
      restartCount,
      ...(state?.terminated ?? lastState?.terminated),
    }))
    .filter(({ exitCode }) => exitCode)
    .sort((a, b) => (b.finishedAt ?? '').localeCompare(a.finishedAt ?? ''));
  const [exit] = exits;
  return (
    exit && {
      container: exit.name ?? undefined,
      exitCode: exit.exitCode ?? undefined,
      reason: exit.reason ?? undefined,
      message: exit.message?.trim().slice(-MAX_MESSAGE_LENGTH) || undefined,
      restarts: exit.restartCount || undefined,
    }
  );
}

/** Those of its working containers, the main ones first. */
export function imagesOf(job: Job, sidecars: string[] = DEFAULT_SIDECARS): string[] {
  const spec = containersOf(job);
  const working = workingNames(spec, sidecars);
  const containers = [...(spec.containers ?? []), ...(spec.initContainers ?? [])];
  return [...new Set(containers.filter(({ name }) => working.includes(name ?? '')).map(({ image }) => image ?? ''))];
}
