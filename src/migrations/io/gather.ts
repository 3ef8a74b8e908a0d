// Reads the snapshot of one migration.
import { causeOf } from '../../basics/errors.ts';
import { MalformedError } from '../../basics/wire.ts';
import type { Cluster } from '../../cluster/client.ts';
import { hasStatus, ignoreStatus } from '../../cluster/errors.ts';
import { EVENTS } from '../../cluster/events.ts';
import { JOBS, type Job, metadataOf, PODS, type Pod, QUOTAS } from '../../cluster/kinds.ts';
import { type Failure, known, type Lookup, readNamespace, shared } from '../../cluster/lookup.ts';
import {
  controllerOf,
  createdAt,
  type KubeObject,
  labelOf,
  type NamespacedRef,
  nameOf,
  parseRef,
  refOf,
  uidOf,
} from '../../cluster/metadata.ts';
import { isLabelValue, selectorFor } from '../../cluster/selectors.ts';
import { owningRelease } from '../../helm/records.ts';
import { findRevisionOfHook, locateRelease, type Revision, readRevision } from '../../helm/revision.ts';
import { milliUnits } from '../content/quantity.ts';
import { JOB_NAME_LABEL, MIGRATION_NAME_LABEL, NAME_LABEL } from '../keys.ts';
import { endOfJob, isHook, isPaused } from '../model/job.ts';
import { MIGRATION_RESOURCES, type Observed, replacedJob } from '../model/migration.ts';
import { isLive } from '../model/pods.ts';
import { policyOf } from '../model/policy.ts';
import { isRun, noteOn } from '../model/run.ts';
import { manifestIn, type Snapshot, storedLedger } from '../model/snapshot.ts';
import { isHandled, recognize } from '../recognise/recognition.ts';
import { readInputs } from './inputs.ts';
import type { MigrationSettings } from './settings.ts';

/** The Job controller has created a pod well within this, unless something refuses it. */
const FIRST_POD_MS = 2000;
const JOB_QUOTA = 'count/jobs.batch';

export interface Gathered extends Snapshot {
  namespace?: KubeObject;
}

export async function gather(cluster: Cluster, ref: NamespacedRef, settings: MigrationSettings): Promise<Gathered> {
  const [jobs, namespace] = await Promise.all([
    readJobs(cluster, ref),
    readNamespace(cluster, ref.namespace).catch(ignoreStatus(403)),
  ]);
  const declared = jobs.filter((job) => !isRun(job) && !job.metadata.deletionTimestamp).sort(oldestFirst);
  const runs = jobs.filter((job) => isRun(job) && noteOn(job) && !job.metadata.deletionTimestamp);
  // After the Jobs, since a review notes a replacement here before it deletes one. So no replacement passes for a deletion.
  const migration = await cluster.get(MIGRATION_RESOURCES, ref);
  const { observed, replacing } = storedLedger(migration);
  const newest = declared.at(-1) ?? replacedJob(replacing);
  const defaults = settings.defaults ?? policyOf({ metadata: { annotations: observed.policy } }, undefined);
  const policy = policyOf(newest ?? { metadata: {} }, namespace, defaults);
  // A Job from before jobgate, or from an outage, has no labels.
  const handled = declared.filter(
    (job) => labelOf(job, NAME_LABEL) || isHandled(job, recognize(job, settings.words), policy),
  );

  const undecided = handled.filter((job) => job === newest || !endOfJob(job));
  const [pods, helm, inputs, isQuotaFull] = await Promise.all([
    readPods(cluster, ref, [ref.name, observed.name ?? '', ...jobs.map(nameOf)], [...handled, ...runs]),
    settings.readsSecrets ? lookUpHelm(cluster, newest, observed) : UNREAD,
    Promise.all(
      undecided.map(async (job) => [uidOf(job), await readInputs(cluster, job, policy, settings, observed)] as const),
    ),
    runs.length > 0 && readIsQuotaFull(cluster, ref.namespace),
  ]);
  // A rollback returns to an older name, whose Job Helm may have left.
  const isCurrent = (job: Job): number => Number(manifestIn({ helm, ref }, nameOf(job)) !== undefined);
  return {
    ref,
    now: Date.now(),
    sidecars: settings.sidecars,
    keepRuns: settings.keepRuns,
    policy,
    namespace,
    migration,
    declared: handled.sort((a, b) => isCurrent(a) - isCurrent(b)),
    runs,
    pods,
    inputs: new Map(inputs),
    helm,
    isQuotaFull,
    refusal: await readRefusal(cluster, runs, pods),
  };
}

function oldestFirst(a: Job, b: Job): number {
  return createdAt(a) - createdAt(b) || nameOf(a).localeCompare(nameOf(b), 'en', { numeric: true });
}

async function readJobs(cluster: Cluster, { namespace, name }: NamespacedRef): Promise<Job[]> {
  const labelSelector = selectorFor({ [MIGRATION_NAME_LABEL]: name });
  const [labelled, named] = await Promise.all([
    cluster.list(JOBS, { namespace, labelSelector }),
    cluster.get(JOBS, { namespace, name }),
  ]);
  const isPlain = named && labelOf(named, MIGRATION_NAME_LABEL) === undefined && !isRun(named);
  // A Job that only borrowed the labels is left out.
  const own = labelled.filter((job) => isRun(job) || labelOf(job, NAME_LABEL) === nameOf(job));
  return isPlain && !own.some((job) => nameOf(job) === name) ? [...own, named] : own;
}

/** The pods of a plain Job have no label of jobgate's. They count while they live, even once their Job is gone. */
async function readPods(
  cluster: Cluster,
  { namespace, name }: NamespacedRef,
  names: string[],
  jobs: Job[],
): Promise<Pod[]> {
  const selectors = [
    selectorFor({ [MIGRATION_NAME_LABEL]: name }),
    `!${MIGRATION_NAME_LABEL},${JOB_NAME_LABEL} in (${[...new Set(names)].filter(isLabelValue)})`,
  ];
  const [own = [], plain = []] = await Promise.all(
    selectors.map((labelSelector) => cluster.list(PODS, { namespace, labelSelector })),
  );
  const isOwned = (pod: Pod): boolean => jobs.some((job) => uidOf(job) === controllerOf(pod)?.uid);
  return [...own, ...plain.filter((pod) => isOwned(pod) || isLive(pod, Date.now()))];
}

const UNREAD: Failure = { is: 'failed', cause: 'jobgate may not read Secrets', isLasting: true };

/** A failure that may pass is thrown, so that nothing is decided without the record. */
export async function lookUpHelm(
  cluster: Cluster,
  job: KubeObject | undefined,
  observed: Observed = {},
): Promise<Lookup<Revision>> {
  const release = job
    ? (owningRelease(job) || isHook(job)) && (await locateRelease(cluster, job))
    : parseRef(observed.release);
  try {
    const named = release ? await readRevision(cluster, release) : undefined;
    return known(named ?? (job && isHook(job) ? await findRevisionOfHook(cluster, job) : undefined));
  } catch (error) {
    if (error instanceof MalformedError) return { is: 'failed', cause: causeOf(error), isLasting: true };
    if (!hasStatus(error, 403)) throw error;
    const home = release ? release.namespace : job?.metadata.namespace;
    return {
      is: 'failed',
      cause: `they are in namespace ${home}. To let jobgate read its Secrets, enable that one too`,
      isLasting: true,
    };
  }
}

/** The Jobs are counted here, since the quota's own count lags behind a deletion. */
async function readIsQuotaFull(cluster: Cluster, namespace: string): Promise<boolean> {
  const quotas = await shared(cluster, `quotas ${namespace}`, () => cluster.list(QUOTAS, { namespace })).catch(
    ignoreStatus(403),
  );
  const limit = Math.min(
    ...(quotas ?? []).map(({ spec }) => Number(milliUnits(String(spec?.hard?.[JOB_QUOTA] ?? '1E'))) / 1000),
  );
  return limit < 1e6 && (await cluster.list(metadataOf(JOBS), { namespace })).length >= limit;
}

async function readRefusal(cluster: Cluster, runs: Job[], pods: Pod[]): Promise<string | undefined> {
  const run = runs.find((each) => !endOfJob(each) && !isPaused(each) && Date.now() - createdAt(each) > FIRST_POD_MS);
  if (!run || pods.some((pod) => controllerOf(pod)?.uid === uidOf(run))) return undefined;
  const query = {
    namespace: refOf(run).namespace,
    fieldSelector: `involvedObject.uid=${uidOf(run)},reason=FailedCreate`,
  };
  const [event] = (await cluster.list(EVENTS, query).catch(ignoreStatus(403))) ?? [];
  // Another webhook's words may quote the pod, so only a quota's are repeated.
  return (
    event &&
    (/exceeded quota: .*/.exec(event.message ?? '')?.[0] ??
      `its pod is refused; see kubectl describe job ${nameOf(run)}`)
  );
}
