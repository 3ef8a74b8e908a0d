import * as v from 'valibot';
import { causeOf } from '../basics/errors.ts';
import { optionalString } from '../basics/wire.ts';
import type { Cluster } from '../cluster/client.ts';
import { type Job, kind, NAMESPACES, PODS, type Pod, QUOTAS, ROLES, WORKLOADS } from '../cluster/kinds.ts';
import { labelOf, type NamespacedRef, nameOf } from '../cluster/metadata.ts';
import { selectorFor } from '../cluster/selectors.ts';
import { owningRelease, readHistory } from '../helm/records.ts';
import { limitsJobs, roleWaitsFor, workloadWaitsFor } from './dependents.ts';
import type { Facts } from './facts.ts';
import { CONTROLLER_UID_LABEL } from './keys.ts';
import { isInProgress, type Run, readRuns } from './run.ts';

const HELM_RELEASES = kind('helm.toolkit.fluxcd.io/v2', 'helmreleases', {
  spec: v.object({
    storageNamespace: optionalString,
    driftDetection: v.nullish(v.object({ mode: optionalString })),
  }),
});

export interface Subject {
  job: Job;
  ref: NamespacedRef;
  /** The Job that already has the declared name. It may predate jobgate, and then lacks the labels. */
  existing?: Run;
  /** False spares the lookups that only serve to choose a strategy. */
  mayRename: boolean;
}

/** Reads every fact live and at once: Helm creates a waiting Deployment only milliseconds before the Job. */
export async function observe(cluster: Cluster, { job, ref, existing, mayRename }: Subject): Promise<Facts> {
  const failures: string[] = [];
  const attempt = <T>(lookup: Promise<T>): Promise<T | undefined> =>
    lookup.catch((error: unknown) => void failures.push(causeOf(error)));

  const [earlier, namespace, release, waiter, quota] = await Promise.all([
    attempt(observeRuns(cluster, ref, existing)),
    attempt(cluster.get(NAMESPACES, { name: ref.namespace })),
    attempt(observeRelease(cluster, job)),
    mayRename ? attempt(findWaiter(cluster, ref)) : undefined,
    mayRename ? attempt(cluster.find(QUOTAS, { namespace: ref.namespace }, limitsJobs)) : undefined,
  ]);
  return {
    namespace,
    runs: earlier?.runs ?? [],
    running: earlier?.running ?? [],
    history: release?.history ?? [],
    detectsDrift: release?.detectsDrift ?? false,
    waiter,
    quota: quota && nameOf(quota),
    failures,
    knowsRuns: earlier !== undefined && namespace !== undefined,
    knowsHistory: release !== undefined || !owningRelease(job),
  };
}

async function observeRuns(
  cluster: Cluster,
  ref: NamespacedRef,
  existing: Run | undefined,
): Promise<Pick<Facts, 'runs' | 'running'>> {
  const listed = await readRuns(cluster, ref);
  const runs = existing ? [existing, ...listed.filter(({ name }) => name !== existing.name)] : listed;
  const running: string[] = [];
  for (const { uid } of runs.filter(isInProgress)) {
    const query = { namespace: ref.namespace, labelSelector: selectorFor({ [CONTROLLER_UID_LABEL]: uid }) };
    if (await cluster.find(PODS, query, hasRunningContainer)) running.push(uid);
  }
  return { runs, running };
}

function hasRunningContainer({ status }: Pod): boolean {
  // A pod on a lost node is marked Failed while its containers still read as running.
  if (status?.phase === 'Failed' || status?.phase === 'Succeeded') return false;
  return [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])].some(
    ({ state }) => state?.running,
  );
}

async function observeRelease(
  cluster: Cluster,
  job: Job,
): Promise<Pick<Facts, 'history' | 'detectsDrift'> | undefined> {
  const release = owningRelease(job);
  const name = labelOf(job, 'helm.toolkit.fluxcd.io/name');
  const namespace = labelOf(job, 'helm.toolkit.fluxcd.io/namespace');
  if (!name || !namespace) return release && { history: await readHistory(cluster, release), detectsDrift: false };

  const helmRelease = await cluster.get(HELM_RELEASES, { namespace, name });
  if (!helmRelease) throw new Error(`HelmRelease ${namespace}/${name} is not in this cluster`);
  const { storageNamespace, driftDetection } = helmRelease.spec;
  // Flux keeps a release's records beside the HelmRelease, not beside what it installs.
  const stored = release && { namespace: storageNamespace || namespace, name: release.name };
  return {
    history: stored ? await readHistory(cluster, stored) : [],
    detectsDrift: (driftDetection?.mode ?? 'disabled') !== 'disabled',
  };
}

async function findWaiter(cluster: Cluster, { namespace, name }: NamespacedRef): Promise<string | undefined> {
  const waiters = await Promise.all([
    ...Object.entries(WORKLOADS).map(async ([kindName, workloads]) => {
      const found = await cluster.find(workloads, { namespace }, (workload) => workloadWaitsFor(workload, name));
      return found && `${kindName}/${nameOf(found)}`;
    }),
    cluster
      .find(ROLES, { namespace }, (role) => roleWaitsFor(role, name))
      .then((role) => role && `Role/${nameOf(role)}`),
  ]);
  return waiters.find(Boolean);
}
