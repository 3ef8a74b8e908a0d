// Keeps a migration's Migration resource up to date.
import { isDeepStrictEqual } from 'node:util';
import type { Cluster } from '../../cluster/client.ts';
import { ignoreStatus } from '../../cluster/errors.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import { parseRef } from '../../cluster/metadata.ts';
import { lookUpRecords, readPodsOf } from '../../migrations/io/observe.ts';
import { decodeIntent, withIntent } from '../../migrations/model/codec.ts';
import { wantedIn } from '../../migrations/model/lineage.ts';
import { failureIn } from '../../migrations/model/pods.ts';
import type { Observation } from '../../migrations/report/history.ts';
import { durationOf, MIGRATION_RESOURCES, type MigrationStatus, statusOf } from '../../migrations/report/migration.ts';
import { nextStatus } from '../../migrations/report/status.ts';
import type { Reporter } from '../reporter.ts';
import { tell } from './act.ts';
import { type Memo, standingOf } from './memory.ts';

const DAY_MS = 24 * 3_600_000;
/**
 * A migration with neither Jobs nor a Migration is dropped from the metrics at its next pass. No watch tells when a
 * person, or the end of its namespace, deletes a Migration, so that pass is asked for.
 */
const FORGETTING_MS = 5 * 60_000;

/** Resolves to the time at which a Migration without Jobs is due for another look, or to be removed. */
export async function record(
  cluster: Cluster,
  seen: Omit<Observation, 'failures'>,
  memo: Memo,
  historyDays: number,
  reporter: Reporter,
): Promise<number | undefined> {
  const { ref, lineage, departed, now } = seen;
  const stored = await cluster.get(MIGRATION_RESOURCES, ref).catch(ignoreStatus(403));
  if (!stored && lineage.jobs.length + lineage.orphans.length + departed.length === 0) return undefined;
  const previous = statusOf(stored);
  const noted = stored && decodeIntent(stored);
  const isCarriedOut =
    lineage.jobs.some(({ uid }) => uid !== noted?.replaces) ||
    departed.some(({ uid, hash }) => uid !== noted?.replaces && hash === noted?.hash);
  const intent = isCarriedOut ? undefined : noted;
  const [failures, isUninstalled] = await Promise.all([
    readFailures(cluster, seen, previous),
    seen.isUninstalled || (lineage.jobs.length === 0 && (await isReleaseGone(cluster, previous))),
  ]);
  const status = nextStatus(previous, { ...seen, failures, intent, isUninstalled });

  const expiresAt = status.goneAt ? Date.parse(status.goneAt) + historyDays * DAY_MS : undefined;
  if (stored && expiresAt !== undefined && now >= expiresAt)
    return void (await cluster.delete(MIGRATION_RESOURCES, stored));
  const standing = standingOf(status);
  let isStored = stored !== undefined;
  if (!isDeepStrictEqual(status, stored?.status) || intent !== noted) {
    const migration = {
      apiVersion: MIGRATION_RESOURCES.apiVersion,
      kind: 'Migration',
      metadata: stored ? withIntent(stored, intent).metadata : ref,
      status,
    };
    // Without the CRD, or in a namespace that is being deleted, everything else goes on.
    const writing = stored
      ? cluster.update(MIGRATION_RESOURCES, migration)
      : cluster.create(MIGRATION_RESOURCES, migration);
    isStored = (await writing.catch(ignoreStatus(403, 404))) !== undefined;
    if (isStored) announce(previous, status, seen, reporter);
  }
  const isPhaseUnchanged = !isStored && standing && standing.phase === memo.standing?.phase;
  Object.assign(memo, {
    settled: status.settled,
    standing: isPhaseUnchanged ? { ...standing, since: memo.standing?.since } : standing,
  });
  const mayBeDropped = !isStored || standing?.phase === 'Failed';
  return expiresAt !== undefined && mayBeDropped ? Math.min(expiresAt, now + FORGETTING_MS) : expiresAt;
}

/** An uninstall that no watch saw. A run has a revision only if its release had a record that jobgate could read. */
async function isReleaseGone(cluster: Cluster, { phase, history: [last] = [] }: MigrationStatus): Promise<boolean> {
  const release = last?.revision && phase !== 'Removed' ? parseRef(last.release) : undefined;
  const records = release && (await lookUpRecords(cluster, release));
  return records?.is === 'absent' || ifKnown(records)?.[0].status === 'uninstalled';
}

/** The pods of a failed Job are read once, when its failure is first recorded. */
async function readFailures(
  cluster: Cluster,
  { ref, lineage, earlier, departed }: Omit<Observation, 'failures'>,
  { history }: MigrationStatus,
): Promise<Observation['failures']> {
  const failures: Observation['failures'] = new Map();
  for (const { uid, phase, working } of [...[lineage, ...earlier].flatMap(({ jobs }) => jobs), ...departed].filter(
    (job) => job.is === 'execution',
  )) {
    if (phase !== 'Failed' || history?.some((entry) => entry.uid === uid && entry.result)) continue;
    const pods = await readPodsOf(cluster, ref.namespace, uid);
    const podsGone = pods.every(({ metadata }) => metadata.deletionTimestamp) || undefined;
    failures.set(uid, { ...failureIn(pods, working), podsGone });
  }
  return failures;
}

function announce(
  previous: MigrationStatus,
  status: MigrationStatus,
  { ref, lineage }: Pick<Observation, 'ref' | 'lineage'>,
  reporter: Reporter,
): void {
  for (const entry of status.history ?? []) {
    const before = previous.history?.find(({ uid }) => uid === entry.uid);
    if (entry.result && !before?.result) reporter.runEnded(entry.result, durationOf(entry));
  }
  const wanted = wantedIn(lineage);
  const subject = { ref, job: wanted && wanted.is !== 'orphan' ? wanted : lineage.jobs[0] };
  for (const { type, reason, message = '' } of status.conditions ?? []) {
    if (previous.conditions?.some((each) => each.type === type && each.message === message)) continue;
    if (type === 'Stale') tell(reporter, subject, 'Warning', 'MigrationStale', `Job ${ref.name}: ${message}`);
    if (type === 'InputsUnread')
      tell(reporter, subject, 'Warning', 'MigrationInputsUnread', `Job ${ref.name}: ${message}`);
    if (reason === 'Failed') tell(reporter, subject, 'Warning', 'MigrationFailed', `Job ${ref.name}: ${message}`);
  }
}
