// Under `inputs: All`, a deployment can call for a run although it leaves the Job as it is: it changes an input, or it
// is a new Helm revision after a failure. A client-side installer then sends no write, so the worker sends one for it.
import type { Job } from '../../cluster/kinds.ts';
import { createdAt, nameOf } from '../../cluster/metadata.ts';
import { isPending, modifiedAt, owningRelease, type ReleaseRecord } from '../../helm/records.ts';
import { differenceOf } from '../model/content/changes.ts';
import { contentHash } from '../model/content/hash.ts';
import type { Digests } from '../model/content/inputs.ts';
import { endOfJob, isHook } from '../model/job.ts';
import type { Lineage } from '../model/lineage.ts';
import { contentOf, isFinished, type StoredJob } from '../model/members.ts';
import { currentOutcome } from '../model/outcome.ts';
import type { Policy } from './policy.ts';
import { installerEntries } from './requester.ts';

/** An installer writes a release's ConfigMaps, Secrets and Jobs well within this of each other. */
const SETTLING_MS = 1500;

/** The last write of a ConfigMap or Secret. */
export interface InputWrite {
  /** As in `secrets/database`. */
  input: string;
  manager: string;
  at: number;
}

export interface Deployment {
  writes: InputWrite[];
  /** The newest of its Helm release, and the Jobs that it declares if those were read. */
  record?: ReleaseRecord;
  declared?: Job[];
}

/** The paths of the inputs that have changed since the latest Job ran, which are none if it only failed. */
export function unansweredIn(lineage: Lineage, policy: Policy, inputs: Digests | undefined): string[] | undefined {
  const [latest] = lineage.jobs;
  if (
    policy.inputs !== 'All' ||
    !latest ||
    latest.isRenamed ||
    latest.isDeleting ||
    !isFinished(latest) ||
    isHook(latest.job)
  )
    return undefined;
  const { is, difference } = currentOutcome(lineage, inputs);
  if (difference?.is === 'inputs') return difference.paths;
  return is === 'failed' && owningRelease(latest.job) ? [] : undefined;
}

/** When to write the Job again, if a deployment asked for that. Someone who only edits an input has deployed nothing. */
export function redeploymentTime(
  latest: StoredJob,
  changed: string[],
  policy: Policy,
  { writes, record, declared }: Deployment,
): number | undefined {
  const own = writes.filter(({ input }) => changed.some((path) => `${path}/`.startsWith(`${input}/`)));
  const changedAt = Math.max(0, ...own.map(({ at }) => at));
  if (!record) {
    // Argo CD is left out, since the Job may be about to change in a later wave.
    const isByInstaller = own.some(
      ({ manager }) => manager.startsWith('kubectl') && manager === installerEntries(latest.job)[0]?.manager,
    );
    return isByInstaller ? changedAt + SETTLING_MS : undefined;
  }
  if (changed.length === 0 && !retries(latest, record, policy)) return undefined;
  const manifest = declared?.find((job) => nameOf(job) === latest.name);
  // A write would bring back a Job that Helm has just deleted, or run one that it only keeps.
  if (declared && !manifest) return undefined;
  if (record.status === 'deployed') return modifiedAt(record) < changedAt ? undefined : 0;
  // Helm may be waiting for pods that need this run. If it declares other content, it sends a write of its own.
  const sendsNothing =
    manifest && differenceOf(contentOf(latest), { job: manifest, hash: contentHash(manifest) }).is === 'none';
  return isPending(record.status) && sendsNothing
    ? Math.max(changedAt, createdAt(record.secret) + 1000) + SETTLING_MS
    : undefined;
}

/** Whether this Helm revision came after a failed run, and may have mended something that jobgate cannot see. */
export function retries({ job, stamp }: StoredJob, record: ReleaseRecord | undefined, { inputs }: Policy): boolean {
  if (inputs !== 'All' || (record?.status !== 'pending-upgrade' && record?.status !== 'deployed')) return false;
  const failedAt = Date.parse(endOfJob(job)?.at ?? '');
  return record.revision > (stamp?.revision ?? 0) && createdAt(record.secret) >= failedAt;
}
