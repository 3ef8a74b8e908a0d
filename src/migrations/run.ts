import type { Cluster } from '../cluster/client.ts';
import { JOBS, type Job } from '../cluster/kinds.ts';
import { annotationOf, type KubeObject, labelOf, type NamespacedRef, nameOf, parseRef } from '../cluster/metadata.ts';
import { selectorFor } from '../cluster/selectors.ts';
import { RESOURCE_POLICY_ANNOTATION, type ReleaseRecord } from '../helm/records.ts';
import * as keys from './keys.ts';
import { isRunName } from './name.ts';

/**
 * - `run`: has pods.
 * - `receipt`: stands for an earlier run of the same content, and has none.
 * - `placeholder`: lets the installer go on without pods, and proves nothing.
 */
export type Role = 'run' | 'receipt' | 'placeholder';

/** The Helm revision that created a Job. The UID tells a reinstalled release from its earlier life. */
export interface Stamp {
  release: NamespacedRef;
  revision: number;
  recordUid: string;
}

/** One of the Jobs that share a declared name. */
export interface Run {
  job: Job;
  name: string;
  uid: string;
  hash: string;
  role: Role;
  state: 'succeeded' | 'failed' | 'unfinished';
  isSuffixed: boolean;
  /** Creation times have one-second steps, too coarse to order runs by. */
  sequence: number;
  stamp?: Stamp;
  /** The run that a receipt or a waiting placeholder stands for. */
  runUid?: string;
  isSuperseded: boolean;
  isDeleting: boolean;
}

export function isSuffixed(job: KubeObject): boolean {
  const declared = labelOf(job, keys.NAME_LABEL);
  return declared !== undefined && isRunName(nameOf(job), declared, labelOf(job, keys.HASH_LABEL) ?? '');
}

export function runOf(job: Job): Run {
  const role = labelOf(job, keys.ROLE_LABEL);
  const has = (type: string): boolean =>
    job.status?.conditions?.some((c) => c.type === type && c.status === 'True') ?? false;
  return {
    job,
    name: nameOf(job),
    uid: job.metadata.uid ?? '',
    hash: labelOf(job, keys.HASH_LABEL) ?? '',
    role: role === 'receipt' || role === 'placeholder' ? role : 'run',
    state: has('Complete') ? 'succeeded' : has('Failed') ? 'failed' : 'unfinished',
    isSuffixed: isSuffixed(job),
    sequence: countOf(annotationOf(job, keys.SEQUENCE_ANNOTATION)),
    stamp: stampOf(job),
    runUid: annotationOf(job, keys.RUN_ANNOTATION),
    isSuperseded: annotationOf(job, keys.SUPERSEDED_ANNOTATION) !== undefined,
    isDeleting: Boolean(job.metadata.deletionTimestamp),
  };
}

export function stampOf(job: KubeObject): Stamp | undefined {
  const release = parseRef(annotationOf(job, keys.RELEASE_ANNOTATION));
  const revision = countOf(annotationOf(job, keys.REVISION_ANNOTATION));
  const recordUid = annotationOf(job, keys.RECORD_ANNOTATION);
  return release && revision > 0 && recordUid ? { release, revision, recordUid } : undefined;
}

function countOf(text: string | undefined): number {
  return text !== undefined && /^\d{1,9}$/.test(text) ? Number(text) : 0;
}

/** The Jobs of one declared name, newest first. A Job that only borrowed the label is not among them. */
export async function readRuns(cluster: Cluster, { namespace, name }: NamespacedRef): Promise<Run[]> {
  const jobs = await cluster.list(JOBS, { namespace, labelSelector: selectorFor({ [keys.NAME_LABEL]: name }) });
  return jobs
    .map(runOf)
    .filter((run) => run.isSuffixed || run.name === name)
    .sort((a, b) => b.sequence - a.sequence);
}

export function isInProgress(run: Run): boolean {
  return run.role === 'run' && run.state === 'unfinished' && !run.isDeleting;
}

export function isKept(run: Run): boolean {
  return annotationOf(run.job, RESOURCE_POLICY_ANNOTATION) === 'keep';
}

/** Whether the release that stamped a run is gone, given the records that bear its name now, newest first. */
export function isUninstalled({ stamp, job }: Run, history: ReleaseRecord[]): boolean {
  const [newest] = history;
  if (!stamp) return false;
  if (!newest || newest.status === 'uninstalled') return true;
  if (newest.revision < stamp.revision) {
    // People delete the record of a stuck upgrade, and its migration may still be running.
    const created = ({ metadata }: KubeObject): string => metadata.creationTimestamp ?? '';
    return newest.status === 'pending-install' || history.every(({ secret }) => created(secret) > created(job));
  }
  // A restore from backup changes UIDs too, so only a fresh install counts as a new life.
  const sameRevision = history.find(({ revision }) => revision === stamp.revision);
  return newest.status === 'pending-install' && sameRevision !== undefined && sameRevision.uid !== stamp.recordUid;
}
