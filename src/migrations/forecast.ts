// The rule's own decisions, with the facts taken from manifests instead of a cluster.
import * as v from 'valibot';
import { checked, isJsonObject, type JsonObject, MalformedError } from '../basics/wire.ts';
import { JOBS, type Job, QUOTAS, ROLES, WORKLOADS } from '../cluster/kinds.ts';
import { known } from '../cluster/lookup.ts';
import { type KubeObject, nameOf, objectSchema } from '../cluster/metadata.ts';
import type { FileManifest, FileProblem } from '../manifests/files.ts';
import { contentHash } from './content/hash.ts';
import { limitsJobs, roleWaitsFor, workloadWaitsFor } from './dependents.ts';
import { runName } from './name.ts';
import { policyOf } from './policy.ts';
import { type Recognition, recognize, type Words } from './recognition.ts';
import { reasonToKeepName } from './strategy.ts';
import { whyItKeepsItsName } from './words.ts';

interface Handling {
  handled: true;
  strategy: 'suffix' | 'replace';
  strategyReason: string;
  hash: string;
  runsAs: string;
  waiters: string[];
  warnings: string[];
}

export type Forecast = { file: string; line: number; namespace?: string; name: string; reason: string } & (
  | { handled: false }
  | Handling
);

/** An object of the input that could bear on a Job. */
type Neighbour = KubeObject & JsonObject & { kind: string };

const RELEVANT_KINDS = new Set([...Object.keys(WORKLOADS), 'Role', 'ResourceQuota', 'Namespace']);

const jobTypeSchema = v.object({ apiVersion: v.literal('batch/v1'), kind: v.literal('Job') });

export function forecast(
  manifests: FileManifest[],
  words: Words,
  isServerSideApply: boolean,
): { jobs: Forecast[]; problems: FileProblem[] } {
  const neighbours = manifests.flatMap(({ object }): Neighbour[] =>
    RELEVANT_KINDS.has(object.kind) && v.is(objectSchema, object) ? [object] : [],
  );
  const jobs: Forecast[] = [];
  const problems: FileProblem[] = [];
  for (const { file, line, object } of manifests) {
    if (!looksLikeJob(object)) continue;
    try {
      checked(jobTypeSchema, object, 'Job');
      const job = checked(JOBS.schema, withoutNulls(object), 'Job');
      const name = nameOf(job) || job.metadata.generateName;
      if (!name) throw new MalformedError('Job.metadata.name is missing');
      const { is, handled, reason } = recognize(job, words, false);
      const subject = { file, line, namespace: job.metadata.namespace || undefined, name, reason };
      jobs.push({ ...subject, ...(handled ? handling(job, is, neighbours, isServerSideApply) : { handled }) });
    } catch (error) {
      if (!(error instanceof MalformedError)) throw error;
      problems.push({ file, line, cause: error.message });
    }
  }
  return { jobs, problems };
}

/** A misspelt Job must not pass for no Job at all. One of a custom API group is somebody else's kind. */
function looksLikeJob({ apiVersion, kind }: FileManifest['object']): boolean {
  return /^\W*job\W*$/i.test(kind.normalize('NFKC')) && !/\..*\//.test(apiVersion);
}

/** A template that renders `label:` with no value leaves a null, which the API server stores as an empty string. */
function withoutNulls(value: unknown, key = ''): unknown {
  if (Array.isArray(value)) return value.map((item) => withoutNulls(item));
  if (!isJsonObject(value)) return value;
  const isStringMap = key === 'labels' || key === 'annotations' || key === 'nodeSelector';
  return Object.fromEntries(
    Object.entries(value).map(([name, each]) => [name, isStringMap ? (each ?? '') : withoutNulls(each, name)]),
  );
}

function handling(
  job: Job,
  recognition: Recognition['is'],
  neighbours: Neighbour[],
  isServerSideApply: boolean,
): Handling {
  const name = nameOf(job);
  const home = job.metadata.namespace;
  // An object with no namespace goes wherever the installer is pointed, which may be the Job's.
  const near = neighbours.filter(({ metadata }) => !home || !metadata.namespace || metadata.namespace === home);
  const waiters = near.filter((object) => waitsFor(object, name)).map((object) => `${object.kind}/${nameOf(object)}`);
  const quota = near.find(
    (object) => object.kind === 'ResourceQuota' && v.is(QUOTAS.schema, object) && limitsJobs(object),
  );
  const namespace = near.find((object) => object.kind === 'Namespace' && nameOf(object) === home);
  const reason = reasonToKeepName({
    job,
    recognition,
    requester: { isServerSideApply, isArgoCd: false },
    watchingManagers: [],
    policy: policyOf(job, namespace),
    detectsDrift: false,
    wasRenamed: false,
    waiter: known(waiters[0]),
    quota: known(quota && nameOf(quota)),
  });
  const keepsName = reason && whyItKeepsItsName(reason);
  const hash = contentHash(job);
  return {
    handled: true,
    strategy: keepsName ? 'replace' : 'suffix',
    strategyReason: keepsName ?? 'unless its installer needs the name, as Helm 4, Flux, Fleet and Argo CD do',
    hash,
    runsAs: keepsName ? name : runName(name, hash, job.spec),
    waiters,
    warnings: policyOf(job, namespace).warnings,
  };
}

function waitsFor(object: Neighbour, jobName: string): boolean {
  if (object.kind === 'Role') return v.is(ROLES.schema, object) && roleWaitsFor(object, jobName);
  return v.is(WORKLOADS.Deployment.schema, object) && workloadWaitsFor(object, jobName);
}
