import type { Coverage } from '../../admission/coverage.ts';
import type { Cluster } from '../../cluster/client.ts';
import type { Job } from '../../cluster/kinds.ts';
import { ABSENT, type Failure, ifKnown, known, type Lookup, look } from '../../cluster/lookup.ts';
import { formatRef, type KubeObject, type NamespacedRef } from '../../cluster/metadata.ts';
import type { Abilities } from '../io/abilities.ts';
import { lookUpHistory, lookUpNamespace, lookUpRelease, NO_RELEASE, readInputs, readLineage } from '../io/observe.ts';
import { configMapsOf, type Digests } from '../model/content/inputs.ts';
import { EMPTY_LINEAGE, type History, type Lineage } from '../model/lineage.ts';
import { type Policy, policyOf } from './policy.ts';
import type { Recognition, Words } from './recognition.ts';
import type { Requester } from './requester.ts';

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

/** A write of a migration Job. */
export interface Submission {
  job: Job;
  ref: NamespacedRef;
  requester: Requester;
  recognition: Recognition['is'];
  isDryRun: boolean;
  settings: MigrationSettings;
  now: number;
  /** Differs from one review to the next. */
  reviewUid: string;
}

/** What the cluster says about it. */
export interface Facts {
  hasCluster: boolean;
  namespace: Lookup<KubeObject>;
  /** Without the Namespace's annotations, unless that is known. */
  policy: Policy & { warnings: string[] };
  lineage: Lookup<Lineage>;
  history: History;
  detectsDrift: boolean;
  inputs?: Digests;
  canRelease: boolean;
}

/** With no cluster there is nothing to collide with, so a Job is renamed. */
export function factsWithoutCluster({ job, settings }: Submission): Facts {
  const policy = policyOf(job, undefined, settings.defaults);
  return {
    hasCluster: false,
    namespace: ABSENT,
    policy,
    lineage: known(EMPTY_LINEAGE),
    ...NO_RELEASE,
    canRelease: false,
  };
}

export async function gatherFacts(cluster: Cluster, submission: Submission, isUpdate: boolean): Promise<Facts> {
  const { job, ref, settings } = submission;
  const [namespace, lineage, release, canRelease] = await Promise.all([
    lookUpNamespace(cluster, ref.namespace),
    look(readLineage(cluster, ref, { sidecars: settings.sidecars, withDeclared: isUpdate })),
    settings.readsRecords ? lookUpRelease(cluster, job) : NO_RELEASE,
    settings.abilities?.canRelease(ref.namespace) ?? false,
  ]);
  const policy = policyOf(job, ifKnown(namespace), settings.defaults);
  const countsInputs = policy.inputs === 'ConfigMaps' && configMapsOf(job).length > 0;
  const [inputs] = await Promise.all([
    countsInputs ? readInputs(cluster, ref.namespace, job) : undefined,
    lineage.is === 'known' && addHistories(cluster, lineage.value, release.history, settings.readsRecords),
  ]);
  return { hasCluster: true, namespace, policy, lineage, ...release, inputs, canRelease };
}

/** The Job's own release is known already. The newest run may belong to another. */
async function addHistories(
  cluster: Cluster,
  { runs, histories }: Lineage,
  own: History,
  mayRead: boolean,
): Promise<void> {
  if (own.is === 'known') histories.set(formatRef(own.value[0].release), own);
  const other = runs[0]?.stamp?.release;
  if (mayRead && other && own.is === 'known' && !histories.has(formatRef(other))) {
    histories.set(formatRef(other), await lookUpHistory(cluster, other));
  }
}

export function failureIn({ lineage, namespace, history }: Facts): Failure | undefined {
  return [lineage, namespace, history].find((lookup) => lookup.is === 'failed');
}
