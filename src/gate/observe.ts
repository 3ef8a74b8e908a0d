// Reads what the gate's decision needs about one namespace. The leader and the commands share it.
import { groupBy } from '../basics/groups.ts';
import type { Cluster } from '../cluster/client.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { JOBS, type Kind, metadataOf, type Pod, SERVICES, STATEFUL_SETS, WORKLOADS } from '../cluster/kinds.ts';
import { ifKnown, look } from '../cluster/lookup.ts';
import { type KubeObject, labelOf, type NamespacedRef, nameOf, refOf } from '../cluster/metadata.ts';
import { owningRelease } from '../helm/records.ts';
import type { MigrationSettings } from '../migrations/io/settings.ts';
import { RUN_LABEL, WAIT_FOR_LABEL } from '../migrations/keys.ts';
import { type Decision, decideGate, type Subject } from './decide.ts';
import { needsPods } from './needs.ts';
import { isEarlyHook, ownerOf, REVISION_LABEL, selectsName, type Version, versionsOf } from './pods.ts';
import { type Found, readLabelledPods, readSubjects } from './read-subjects.ts';
import { readStanding } from './standing.ts';

const OWNERS: Record<string, Kind> = { ...WORKLOADS, Job: JOBS };

export interface Judged {
  version: Version;
  decision: Decision;
  /** Why its wait is unlikely to end by itself. */
  deadlock?: string;
}

export async function judge(
  cluster: Cluster,
  namespace: string,
  versions: Version[],
  settings: MigrationSettings,
): Promise<{ judged: Judged[]; found: Found[] }> {
  if (versions.length === 0) return { judged: [], found: [] };
  const owners = await Promise.all(versions.map((version) => readOwner(cluster, version)));
  const selecting = (name: string): Version[] => versions.filter(({ selector }) => selectsName(selector, name));
  const asking = {
    namespace,
    isWanted: (name: string) => selecting(name).length > 0,
    releasesOf: owners.flatMap((owner) => (owner && owningRelease(owner) ? owner : [])),
    read: (ref: NamespacedRef) => readStanding(cluster, ref, settings),
  };
  const found = await readSubjects(cluster, asking, settings);
  const subjects = found.map(({ subject }) => subject);
  const judged = await Promise.all(
    versions.map(async (version, index): Promise<Judged> => {
      const job = ownerOf(version.first)?.kind === 'Job' ? owners[index] : undefined;
      if (isExempt(version.first, job)) return { version, decision: { do: 'start' } };
      if (version.gated.length > 0 && (await readWithdrawal(cluster, version.first)))
        return { version, decision: { do: 'delete' } };
      const decision = decideGate({ ...version, own: job && nameOf(job) }, subjects, Date.now());
      const isStalled = version.gated.length > 0 && decision.do === 'wait' && decision.for === 'content';
      return {
        version,
        decision,
        deadlock: isStalled ? await readNeed(cluster, version.first, decision.on) : undefined,
      };
    }),
  );
  return { judged, found };
}

/** A run has waited as its declared Job, and a hook must not wait for what comes after it. */
export function isExempt(pod: Pod, job: KubeObject | undefined): boolean {
  const isOwnLabel = job !== undefined && labelOf(pod, WAIT_FOR_LABEL) === nameOf(job);
  return labelOf(pod, RUN_LABEL) !== undefined || isEarlyHook(pod) || isEarlyHook(job) || isOwnLabel;
}

async function readOwner(cluster: Cluster, { workload, first }: Version): Promise<KubeObject | undefined> {
  const [kind = '', name = ''] = workload.split('/');
  const owners = Object.hasOwn(OWNERS, kind) ? OWNERS[kind] : undefined;
  return owners && cluster.get(metadataOf(owners), { ...refOf(first), name }).catch(ignoreStatus(403));
}

async function readWithdrawal(cluster: Cluster, pod: Pod): Promise<boolean> {
  const owner = ownerOf(pod);
  if (owner?.kind !== 'StatefulSet') return false;
  const set = await cluster.get(STATEFUL_SETS, { ...refOf(pod), name: owner.name }).catch(ignoreStatus(403));
  const { observedGeneration, currentRevision, updateRevision } = set?.status ?? {};
  const revision = labelOf(pod, REVISION_LABEL);
  const { type, rollingUpdate } = set?.spec?.updateStrategy ?? {};
  // Below a partition the controller would make the same pod again. Without `rollingUpdate` it chooses one itself.
  const isPartitioned = revision === currentRevision && type !== 'OnDelete' && rollingUpdate?.partition !== 0;
  return (
    set !== undefined && observedGeneration === set.metadata.generation && revision !== updateRevision && !isPartitioned
  );
}

/** Only a guess, so it explains a wait and never ends one. */
async function readNeed(cluster: Cluster, pod: Pod, { job, names: [name] }: Subject): Promise<string | undefined> {
  if (!job || ownerOf(pod)?.kind === 'Job') return undefined;
  const services = ifKnown(await look(cluster.list(SERVICES, { namespace: refOf(pod).namespace }))) ?? [];
  const isNeeded = needsPods(job, { labels: pod.metadata.labels ?? {}, spec: pod.spec }, services);
  return isNeeded ? `${name} seems to need this very pod. If so, take ${WAIT_FOR_LABEL} off its workload` : undefined;
}

/** The versions that have gated pods, as a command sees them. A cleared version has none, so it needs no clearances. */
export async function surveyGates(
  cluster: Cluster,
  namespace: string | undefined,
  settings: MigrationSettings,
): Promise<Judged[]> {
  const all: Judged[] = [];
  for (const [name, pods] of groupBy(await readLabelledPods(cluster, namespace), (pod) => refOf(pod).namespace)) {
    const waiting = versionsOf(pods).filter(({ gated }) => gated.length > 0);
    all.push(...(await judge(cluster, name, waiting, settings)).judged);
  }
  return all;
}
