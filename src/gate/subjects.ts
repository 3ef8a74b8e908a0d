// How a migration looks to the gate, from its Jobs, from its history once they are gone, and from Helm's records.
import type { Job } from '../cluster/kinds.ts';
import { createdAt, nameOf } from '../cluster/metadata.ts';
import { isPending, modifiedAt, type ReleaseRecord } from '../helm/records.ts';
import { withoutNumbers } from '../migrations/decide/naming.ts';
import { decodeIntent } from '../migrations/model/codec.ts';
import { differenceOf } from '../migrations/model/content/changes.ts';
import { contentHash } from '../migrations/model/content/hash.ts';
import type { Digests } from '../migrations/model/content/inputs.ts';
import { endOfJob } from '../migrations/model/job.ts';
import { type Lineage, unfinishedIn } from '../migrations/model/lineage.ts';
import { contentOf, type StoredJob } from '../migrations/model/members.ts';
import { currentOutcome } from '../migrations/model/outcome.ts';
import { imagesOf } from '../migrations/report/history.ts';
import { type Entry, type Migration, statusOf } from '../migrations/report/migration.ts';
import type { Subject } from './decide.ts';

/** A pod follows its workload's write by about this much. */
const CONTROLLER_MS = 2000;
/** A record that is pending for longer was probably left by a Helm that died. */
const PENDING_MS = 10 * 60_000;

export function subjectOf(latest: StoredJob, lineage: Lineage, history: Entry[], inputs?: Digests): Subject {
  const { is, by } = currentOutcome(lineage, inputs);
  // Content that a rollback left without a run still must not meet the run that goes on.
  const state = is === 'not run' && unfinishedIn(lineage).length > 0 ? 'running' : is;
  const uid = by?.is === 'stand-in' ? by.runUid : by?.uid;
  const index = history.findIndex((entry) => entry.uid === uid);
  const isRepeat = is === 'failed' && index >= 0 && repeatsSuccess(history.slice(index));
  return { name: latest.declaredName, state, isRepeat, images: imagesOf(latest), writtenAt: createdAt(latest.job) };
}

/** A TTL takes a Job away, but not its failure. */
export function subjectWithoutJob(migration: Migration): Subject | undefined {
  const { phase, image, history = [] } = statusOf(migration);
  const states: Record<string, Subject['state']> = { Succeeded: 'succeeded', Skipped: 'skipped', Failed: 'failed' };
  if (!phase || phase === 'Removed') return undefined;
  return {
    name: nameOf(migration),
    state: decodeIntent(migration) ? 'not run' : (states[phase] ?? 'not run'),
    isRepeat: repeatsSuccess(history),
    images: image ? [image] : [],
    writtenAt: Date.parse(history[0]?.createdAt ?? '') || 0,
  };
}

/** Whether the first of these runs only repeats content that has succeeded, as far as anyone knows on the same database. */
function repeatsSuccess([run, ...earlier]: Entry[]): boolean {
  const isDone = ({ hash, result }: Entry): boolean =>
    hash === run?.hash && (result === 'Succeeded' || result === 'Skipped');
  const [previous] = earlier;
  if (!run || !previous || run.reason === 'changed' || run.reason === 'first run') return false;
  if (run.reason === 'rollback') return earlier.some(isDone);
  // Only a later Helm revision shows that the application was not installed anew, with a new database.
  const isReinstall = run.reason === 'no evidence' && (run.revision ?? 0) <= (previous.revision ?? 0);
  return !isReinstall && previous.hash === run.hash && (isDone(previous) || repeatsSuccess(earlier));
}

/** A failure under an earlier name is history once a later name has been deployed, even if its Job was left behind. */
export function isOutdated(job: StoredJob, others: StoredJob[]): boolean {
  const endedAt = Date.parse(endOfJob(job.job)?.at ?? '');
  const rank = ({ job, stamp }: StoredJob): number => createdAt(job) + (stamp?.revision ?? 0) / 1e6;
  return others.some((other) =>
    other.migration === job.migration
      ? rank(other) > rank(job)
      : withoutNumbers(other.declaredName) === withoutNumbers(job.declaredName) && createdAt(other.job) > endedAt,
  );
}

/** Until when this record speaks for everything that its release will write. */
export function accountedUntil(record: ReleaseRecord, now: number): number | undefined {
  const { status, secret } = record;
  if (isPending(status)) return now - createdAt(secret) < PENDING_MS ? Number.POSITIVE_INFINITY : undefined;
  return status === 'deployed' ? modifiedAt(record) + CONTROLLER_MS : undefined;
}

/** Whether Helm has yet to write the Job that a pending record declares. */
export function isAnnounced(manifest: Job, latest: StoredJob | undefined, { revision }: ReleaseRecord): boolean {
  if (!latest) return true;
  if (latest.stamp?.revision === revision) return false;
  // A renamed Job is created anew by each revision.
  return (
    latest.isRenamed || differenceOf(contentOf(latest), { job: manifest, hash: contentHash(manifest) }).is !== 'none'
  );
}
