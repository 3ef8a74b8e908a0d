// Reads the facts that `plan` wants about a write.
import type { Coverage } from '../../admission/coverage.ts';
import type { Cluster } from '../../cluster/client.ts';
import { JOBS, type Job, metadataOf } from '../../cluster/kinds.ts';
import { ABSENT, ifKnown, known, look } from '../../cluster/lookup.ts';
import { formatRef, nameOf, refOf } from '../../cluster/metadata.ts';
import { readDeclaredJobs } from '../../helm/declared.ts';
import { hasLaterRevision, isPending, type ReleaseRecord } from '../../helm/records.ts';
import { restsOnHint } from '../decide/hints.ts';
import { formerNames } from '../decide/naming.ts';
import { isCopy, plan } from '../decide/plan.ts';
import type { Plan } from '../decide/plans.ts';
import { leavesStrategyOpen, type Policy, policyOf } from '../decide/policy.ts';
import type { Words } from '../decide/recognition.ts';
import { heedsWaiter, reasonToKeepName } from '../decide/strategy.ts';
import { BLANK_FACTS, type Facts, type Write } from '../decide/write.ts';
import { decode } from '../model/codec.ts';
import { changedPaths } from '../model/content/changes.ts';
import { EMPTY_LINEAGE, executionsIn, type Lineage, migrationIn, type Records, runningIn } from '../model/lineage.ts';
import { type InputKey, readInputs } from './inputs.ts';
import { lookUpEarlyWaiter, lookUpQuota, lookUpWaiter } from './neighbours.ts';
import { lookUpNamespace, lookUpRecords, lookUpRelease, NO_RELEASE, readLineage } from './observe.ts';

/** What jobgate's own permissions let it promise. */
export interface Abilities {
  /** Whether the worker could lift a hold in this namespace, or in every one. */
  canHold(namespace?: string): Promise<boolean>;
}

export interface MigrationSettings {
  words: Words;
  watchingManagers: string[];
  sidecars: string[];
  defaults: Policy;
  readsRecords: boolean;
  createsJobs: boolean;
  inputKey: InputKey;
  /** Both are absent when jobgate runs without a cluster. */
  abilities?: Abilities;
  coverage?: Coverage;
}

export async function readPolicy(cluster: Cluster | undefined, write: Write, defaults: Policy): Promise<Policy> {
  return policyOf(write.job, cluster && ifKnown(await lookUpNamespace(cluster, write.ref.namespace)), defaults);
}

export interface Planned {
  facts: Facts;
  planned: Plan;
}

/** From the API server's cache where the plan can rest on that, and otherwise from live lists. */
export async function readAndPlan(
  cluster: Cluster | undefined,
  write: Write,
  settings: MigrationSettings,
): Promise<Planned> {
  const hinted = await readFacts(cluster?.with({ isHint: true }), write, settings);
  const planned = plan(write, hinted);
  if (!cluster) return { facts: hinted, planned };
  const rests = restsOnHint(planned, write, hinted);
  const isSound = rests !== 'no' && ifKnown(await look(confirm(cluster, planned, hinted, rests === 'if confirmed')));
  // A lookup that used up the review's time is not made again.
  if (isSound || cluster.remainingMs <= 0) return { facts: hinted, planned };
  const facts = await readFacts(cluster, write, settings);
  return { facts, planned: plan(write, facts) };
}

async function confirm(cluster: Cluster, planned: Plan, { records }: Facts, needsWitness: boolean): Promise<boolean> {
  const [record] = ifKnown(records) ?? [];
  // A rollback can follow its failed upgrade so closely that the cache still shows the upgrade.
  if (!needsWitness) return !record || !(await hasLaterRevision(cluster, record));
  const witness = planned.do === 'create' && 'outcome' in planned.decision ? planned.decision.outcome.by : undefined;
  if (!record || !witness || witness.is === 'orphan') return false;
  const [isOutdated, current] = await Promise.all([
    hasLaterRevision(cluster, record),
    cluster.get(metadataOf(JOBS), refOf(witness.job)),
  ]);
  return !isOutdated && current?.metadata.resourceVersion === witness.job.metadata.resourceVersion;
}

async function readFacts(cluster: Cluster | undefined, write: Write, settings: MigrationSettings): Promise<Facts> {
  const { job, old, ref } = write;
  const { watchingManagers, defaults, sidecars, readsRecords } = settings;
  const given = {
    ...BLANK_FACTS,
    watchingManagers,
    canCreate: settings.createsJobs,
    policy: policyOf(job, undefined, defaults),
  };
  if (!cluster) return { ...given, hasCluster: false, lineage: known(EMPTY_LINEAGE) };

  const [namespace, lineage, release, canHold] = await Promise.all([
    lookUpNamespace(cluster, ref.namespace),
    look(
      readLineage(cluster, { ...ref, name: decode(job).declaredName }, { sidecars, withDeclared: old !== undefined }),
    ),
    readsRecords ? lookUpRelease(cluster, job) : NO_RELEASE,
    settings.abilities?.canHold(ref.namespace) ?? false,
  ]);
  const policy = policyOf(job, ifKnown(namespace), defaults);
  const read = { ...given, namespace, policy, lineage, ...release, canHold };
  const facts = { ...read, ...ifKnown(await look(askHelm(cluster, write, read, settings))) };
  const mayQueue = lineage.is === 'known' && runningIn(lineage.value) && policy.concurrency === 'Queue';
  const isNameOpen = !old && !isCopy(write) && leavesStrategyOpen(policy) && !reasonToKeepName(write, facts);
  const [inputs, quota, waiter, earlyWaiter] = await Promise.all([
    readInputs(cluster, ref.namespace, job, policy, settings.inputKey),
    isNameOpen ? lookUpQuota(cluster, ref.namespace, release.records) : ABSENT,
    // The dearest lookup, so it is made only where it can decide.
    isNameOpen && heedsWaiter(facts) ? lookUpWaiter(cluster, ref, job, release.records) : ABSENT,
    mayQueue ? lookUpEarlyWaiter(cluster, ref, release.records) : ABSENT,
    lineage.is === 'known' && addRecords(cluster, lineage.value, release.records),
  ]);
  const warnings = [...policy.warnings, ...(inputs?.problems ?? [])];
  return {
    ...facts,
    policy: { ...policy, warnings },
    inputs: inputs?.digests,
    waiter,
    earlyWaiter: ifKnown(earlyWaiter),
    quota,
  };
}

/** What only the manifests in Helm's records can tell. They are large, so they are read only where they may matter. */
async function askHelm(
  cluster: Cluster,
  { job, old, ref, requester }: Write,
  { records, lineage }: Facts,
  { sidecars }: MigrationSettings,
): Promise<Partial<Facts> | undefined> {
  const [pending, ...earlier] = ifKnown(records) ?? [];
  if (!pending || !isPending(pending.status) || lineage.is !== 'known') return undefined;
  const isHere = ({ metadata }: Job): boolean => (metadata.namespace || ref.namespace) === ref.namespace;
  const declaredIn = async (record: ReleaseRecord): Promise<Job[]> =>
    (await readDeclaredJobs(cluster, record)).filter(isHere);
  if (old) {
    if (requester.isServerSideApply || changedPaths(old, job).length === 0) return undefined;
    return { manifest: (await declaredIn(pending)).find((each) => nameOf(each) === ref.name) };
  }
  // Helm deletes what the last deployed revision declared. A rollback deletes what the last revision did.
  const former = [...new Set([earlier[0], earlier.find(({ status }) => status === 'deployed')])].flatMap(
    (each) => each ?? [],
  );
  if (migrationIn(lineage.value) || (former.length === 0 && !/\d/.test(ref.name))) return undefined;
  const [now = [], ...before] = await Promise.all([pending, ...former].map(declaredIn));
  const declarations = {
    revision: pending.revision,
    now: now.map(nameOf),
    before: [...new Set(before.flat().map(nameOf))],
  };
  const lineages = await Promise.all(
    formerNames(ref.name, declarations).map((name) =>
      readLineage(cluster, { ...ref, name }, { sidecars, withDeclared: true }),
    ),
  );
  return { declarations, formerRuns: lineages.flatMap(executionsIn).filter(({ phase }) => phase === 'Running') };
}

/** The Job's own release is known already. The newest Job may belong to another. */
async function addRecords(cluster: Cluster, { jobs, records }: Lineage, own: Records): Promise<void> {
  if (own.is !== 'known') return;
  records.set(formatRef(own.value[0].release), own);
  const other = jobs[0]?.stamp?.release;
  if (other && !records.has(formatRef(other))) records.set(formatRef(other), await lookUpRecords(cluster, other));
}
