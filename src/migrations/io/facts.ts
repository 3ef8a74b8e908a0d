// Reads the facts that `plan` wants about a write.
import type { Coverage } from '../../admission/coverage.ts';
import type { Cluster } from '../../cluster/client.ts';
import { ABSENT, ifKnown, known, look } from '../../cluster/lookup.ts';
import { formatRef } from '../../cluster/metadata.ts';
import { isCopy } from '../decide/plan.ts';
import { type Policy, policyOf } from '../decide/policy.ts';
import type { Words } from '../decide/recognition.ts';
import { heedsWaiter, installerNeedsName, reasonToKeepName } from '../decide/strategy.ts';
import { BLANK_FACTS, type Facts, type Write } from '../decide/write.ts';
import { decode } from '../model/codec.ts';
import { configMapsOf } from '../model/content/inputs.ts';
import { EMPTY_LINEAGE, type Lineage, type Records } from '../model/lineage.ts';
import {
  lookUpNamespace,
  lookUpQuota,
  lookUpRecords,
  lookUpRelease,
  lookUpWaiter,
  NO_RELEASE,
  readInputs,
  readLineage,
} from './observe.ts';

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
  /** Both are absent when jobgate runs without a cluster. */
  abilities?: Abilities;
  coverage?: Coverage;
}

export async function readPolicy(cluster: Cluster | undefined, write: Write, defaults: Policy): Promise<Policy> {
  return policyOf(write.job, cluster && ifKnown(await lookUpNamespace(cluster, write.ref.namespace)), defaults);
}

export async function gatherFacts(
  cluster: Cluster | undefined,
  write: Write,
  settings: MigrationSettings,
): Promise<Facts> {
  const { job, old, ref } = write;
  const { watchingManagers, defaults, sidecars, readsRecords } = settings;
  const given = {
    ...BLANK_FACTS,
    watchingManagers,
    canCreate: settings.createsJobs,
    policy: policyOf(job, undefined, defaults),
  };
  if (!cluster) return { ...given, hasCluster: false, lineage: known(EMPTY_LINEAGE) };

  // Begun with the other lookups if the write alone does not rule a new name out.
  const mayBeRenamed = !old && !isCopy(write) && !given.policy.strategy && !installerNeedsName(write, watchingManagers);
  const quota = mayBeRenamed ? lookUpQuota(cluster, ref.namespace) : undefined;
  const [namespace, lineage, release, canHold] = await Promise.all([
    lookUpNamespace(cluster, ref.namespace),
    look(
      readLineage(cluster, { ...ref, name: decode(job).declaredName }, { sidecars, withDeclared: old !== undefined }),
    ),
    readsRecords ? lookUpRelease(cluster, job) : NO_RELEASE,
    settings.abilities?.canHold(ref.namespace) ?? false,
  ]);
  const policy = policyOf(job, ifKnown(namespace), defaults);
  const facts = { ...given, namespace, policy, lineage, ...release, canHold };
  const countsInputs = policy.inputs === 'ConfigMaps' && configMapsOf(job).length > 0;
  const isNameOpen = quota !== undefined && !policy.strategy && !reasonToKeepName(write, facts);
  const [inputs, waiter] = await Promise.all([
    countsInputs ? readInputs(cluster, ref.namespace, job) : undefined,
    // The dearest lookup, so it is made only where it can decide.
    isNameOpen && heedsWaiter(facts) ? lookUpWaiter(cluster, ref) : ABSENT,
    lineage.is === 'known' && addRecords(cluster, lineage.value, release.records),
  ]);
  return { ...facts, inputs, waiter, quota: isNameOpen ? await quota : ABSENT };
}

/** The Job's own release is known already. The newest Job may belong to another. */
async function addRecords(cluster: Cluster, { jobs, records }: Lineage, own: Records): Promise<void> {
  if (own.is !== 'known') return;
  records.set(formatRef(own.value[0].release), own);
  const other = jobs[0]?.stamp?.release;
  if (other && !records.has(formatRef(other))) records.set(formatRef(other), await lookUpRecords(cluster, other));
}
