// Reads a migration's Jobs, pods and Helm records. Reads that coincide are shared.
import * as v from 'valibot';
import { optionalString } from '../../basics/wire.ts';
import type { Cluster } from '../../cluster/client.ts';
import { JOBS, type Job, kind, metadataOf, PODS, type Pod } from '../../cluster/kinds.ts';
import { ABSENT, ifKnown, type Lookup, look, readNamespace, shared, sharedAmong } from '../../cluster/lookup.ts';
import { formatRef, type KubeObject, labelOf, type NamespacedRef, nameOf } from '../../cluster/metadata.ts';
import { isLabelValue, selectorFor } from '../../cluster/selectors.ts';
import { isPending, owningRelease, readRecords } from '../../helm/records.ts';
import { CONTROLLER_UID_LABEL, JOB_NAME_LABEL, MIGRATION_NAME_LABEL, NAME_LABEL } from '../model/keys.ts';
import { EMPTY_LINEAGE, type Lineage, lineageOf, migrationIn, type Records, related } from '../model/lineage.ts';
import { looksLikeRunOf } from '../model/name.ts';

const HELM_RELEASES = kind('helm.toolkit.fluxcd.io/v2', 'helmreleases', {
  spec: v.object({
    storageNamespace: optionalString,
    driftDetection: v.nullish(v.object({ mode: optionalString })),
  }),
});

const UNFINISHED_PODS = 'status.phase!=Succeeded,status.phase!=Failed';

export interface Reading {
  sidecars: string[];
  /** Also fetch the Job that has the declared name. One made without jobgate has no labels to be listed by. */
  withDeclared?: boolean;
  /** Also list the orphans that have ended. */
  withEnded?: boolean;
}

/** The Jobs and pods of one declared name. Pods are listed by themselves, since a pod outlives a deleted Job. */
export async function readLineage(cluster: Cluster, ref: NamespacedRef, reading: Reading): Promise<Lineage> {
  const { namespace, name } = ref;
  const ours = { namespace, labelSelector: selectorFor({ [NAME_LABEL]: name }) };
  const readJobs = async (): Promise<Job[]> => {
    const listed = await readLabelledJobs(cluster, ref);
    if (!reading.withDeclared || listed.some((job) => nameOf(job) === name)) return listed;
    const declared = await cluster.get(JOBS, ref);
    return declared ? [...listed, declared] : listed;
  };
  const [found, unfinished, marked] = await Promise.all([
    readJobs(),
    readUnfinishedPods(cluster, ref),
    reading.withEnded ? cluster.list(PODS, ours) : [],
  ]);
  const jobs = new Map(found.map((job) => [nameOf(job), job]));
  // A pod that ended between the two lists is in both, and the ended one is the truth.
  const pods = new Map([...unfinished, ...marked].map((pod) => [nameOf(pod), pod]));

  const foreign = new Set<string>();
  for (const owner of unlistedOwners([...pods.values()], jobs)) {
    const job = await cluster.get(JOBS, { namespace, name: owner });
    if (job && (owner === name || labelOf(job, NAME_LABEL) === name)) jobs.set(owner, job);
    else if (job) foreign.add(owner);
  }
  const own = [...pods.values()].filter((pod) => !foreign.has(labelOf(pod, JOB_NAME_LABEL) ?? ''));
  return lineageOf(name, [...jobs.values()], own, { sidecars: reading.sidecars, now: Date.now() });
}

/** The lineages of one migration, newest first. `names` are those that it is known to have had. */
export async function readMigration(
  cluster: Cluster,
  ref: NamespacedRef,
  reading: Reading,
  names: Iterable<string> = [],
): Promise<Lineage[]> {
  const query = { namespace: ref.namespace, labelSelector: selectorFor({ [MIGRATION_NAME_LABEL]: ref.name }) };
  const labelled = await Promise.all([JOBS, PODS].map((each) => cluster.list(metadataOf(each), query)));
  const all = new Set([ref.name, ...names, ...labelled.flat().flatMap((each) => labelOf(each, NAME_LABEL) ?? [])]);
  return related(await Promise.all([...all].map((name) => readLineage(cluster, { ...ref, name }, reading))));
}

/** The lineage that people mean by a name: that of the Job so declared, or else the newest of the migration so named. */
export async function readNamed(cluster: Cluster, ref: NamespacedRef, reading: Reading): Promise<Lineage> {
  const lineages = await readMigration(cluster, ref, reading);
  const [newest = EMPTY_LINEAGE] = lineages;
  const name = migrationIn(newest) ?? ref.name;
  if (name === ref.name) return lineages.find(migrationIn) ?? newest;
  const whole = await readMigration(cluster, { ...ref, name }, reading);
  return whole.find(({ jobs }) => jobs[0]?.declaredName === ref.name) ?? newest;
}

/** The API server goes through a whole namespace for each list, so one list serves all the names that are asked for. */
async function readLabelledJobs(cluster: Cluster, { namespace, name }: NamespacedRef): Promise<Job[]> {
  const jobs = await sharedAmong(cluster, `jobs ${namespace}`, name, (names) =>
    cluster.list(JOBS, { namespace, labelSelector: `${NAME_LABEL} in (${names.filter(isLabelValue).join()})` }),
  );
  return jobs.filter((job) => labelOf(job, NAME_LABEL) === name);
}

async function readUnfinishedPods(cluster: Cluster, { namespace, name }: NamespacedRef): Promise<Pod[]> {
  const belongsTo = (pod: Pod, declared: string): boolean => {
    const owner = labelOf(pod, JOB_NAME_LABEL) ?? '';
    return owner === declared || looksLikeRunOf(owner, declared);
  };
  const pods = await sharedAmong(cluster, `pods ${namespace}`, name, async (names) => {
    const found: Pod[] = [];
    const query = { namespace, labelSelector: JOB_NAME_LABEL, fieldSelector: UNFINISHED_PODS };
    for await (const pod of cluster.each(PODS, query)) if (names.some((each) => belongsTo(pod, each))) found.push(pod);
    return found;
  });
  return pods.filter((pod) => belongsTo(pod, name));
}

/** Such a Job may be gone, may be newer than the list, or may be somebody else's with a similar name. */
function unlistedOwners(pods: Pod[], jobs: Map<string, Job>): Set<string> {
  const owned = pods.filter(({ metadata }) => metadata.ownerReferences?.length);
  return new Set(owned.map((pod) => labelOf(pod, JOB_NAME_LABEL) ?? '').filter((owner) => !jobs.has(owner)));
}

/** All the pods of one Job, ended or not. */
export function readPodsOf(cluster: Cluster, namespace: string, uid: string): Promise<Pod[]> {
  return cluster.list(PODS, { namespace, labelSelector: selectorFor({ [CONTROLLER_UID_LABEL]: uid }) });
}

export function lookUpNamespace(cluster: Cluster, name: string): Promise<Lookup<KubeObject>> {
  return look(readNamespace(cluster, name));
}

export function lookUpRecords(cluster: Cluster, release: NamespacedRef): Promise<Records> {
  return look(
    shared(cluster, `records ${formatRef(release)}`, async () => {
      const [newest, ...older] = await readRecords(cluster, release);
      return newest && ([newest, ...older] satisfies [unknown, ...unknown[]]);
    }),
  );
}

export interface Release {
  records: Records;
  detectsDrift: boolean;
}

export const NO_RELEASE: Release = { records: ABSENT, detectsDrift: false };

/** The Helm release that a Job belongs to. */
export async function lookUpRelease(cluster: Cluster, job: Job): Promise<Release> {
  const release = owningRelease(job);
  if (!release) return NO_RELEASE;
  const name = labelOf(job, 'helm.toolkit.fluxcd.io/name');
  const namespace = labelOf(job, 'helm.toolkit.fluxcd.io/namespace');
  if (!name || !namespace) return { records: await lookUpOwnRecords(cluster, release, job), detectsDrift: false };

  const helmRelease = await look(cluster.get(HELM_RELEASES, { namespace, name }));
  // Flux may run in another cluster, and then nothing here says where the records are.
  if (helmRelease.is !== 'known') return { records: helmRelease, detectsDrift: false };
  const { storageNamespace, driftDetection } = helmRelease.value.spec;
  return {
    // Flux keeps a release's records beside the HelmRelease, not beside what it installs.
    records: await lookUpRecords(cluster, { namespace: storageNamespace || namespace, name: release.name }),
    detectsDrift: (driftDetection?.mode ?? 'disabled') !== 'disabled',
  };
}

/** A release that was restored into another namespace goes on naming the old one, but keeps its records in the new. */
async function lookUpOwnRecords(cluster: Cluster, release: NamespacedRef, job: Job): Promise<Records> {
  const isDeploying = (records: Records): boolean => isPending(ifKnown(records)?.[0].status);
  const named = await lookUpRecords(cluster, release);
  const { namespace } = job.metadata;
  if (!namespace || namespace === release.namespace || isDeploying(named)) return named;
  const beside = await lookUpRecords(cluster, { ...release, namespace });
  return isDeploying(beside) || named.is === 'absent' ? beside : named;
}
