// Turns what an earlier release stored into declared Jobs and runs. It starts no run, stops none, and keeps the history.
// Each step can be repeated, and the newest Job loses its old marks last, so a conversion that is cut off resumes.
import type { Cluster } from '../../cluster/client.ts';
import { mergePatchBetween, withMetadata } from '../../cluster/edit.ts';
import { ignoreStatus } from '../../cluster/errors.ts';
import { JOBS, type Kind, PODS, type Pod } from '../../cluster/kinds.ts';
import { type KubeObject, labelOf, type NamespacedRef, nameOf, uidOf } from '../../cluster/metadata.ts';
import { withEntry } from '../decide/ledger.ts';
import { edit } from '../io/act.ts';
import type { MigrationSettings } from '../io/settings.ts';
import { createFor, noteReplacement } from '../io/swap.ts';
import { CONTROLLER_UID_LABEL, HASH_LABEL, JOB_NAME_LABEL, MIGRATION_NAME_LABEL, NAME_LABEL } from '../keys.ts';
import { declare, idOf } from '../model/declared.ts';
import { endOfJob } from '../model/job.ts';
import {
  type Entry,
  MAX_ENTRIES,
  MIGRATION_RESOURCES,
  type Migration,
  type MigrationStatus,
  newMigration,
  statusOf,
} from '../model/migration.ts';
import { imagesOf } from '../model/pods.ts';
import { withNote } from '../model/run.ts';
import {
  declaredFrom,
  entryFrom,
  isOldForm,
  newestFirst,
  type OldJob,
  readOldJob,
  withoutOldMarks,
} from './old-forms.ts';

export async function convert(cluster: Cluster, ref: NamespacedRef, { sidecars }: MigrationSettings): Promise<void> {
  const select = async <T extends KubeObject>(kind: Kind<T>): Promise<T[]> => {
    const selectors = [`${NAME_LABEL}=${ref.name},!${MIGRATION_NAME_LABEL}`, `${MIGRATION_NAME_LABEL}=${ref.name}`];
    return (
      await Promise.all(
        selectors.map((labelSelector) => cluster.list(kind, { namespace: ref.namespace, labelSelector })),
      )
    ).flat();
  };
  const [jobs, pods, stored] = await Promise.all([select(JOBS), select(PODS), cluster.get(MIGRATION_RESOURCES, ref)]);
  const olds = jobs
    .filter((job) => isOldForm(job) && !job.metadata.deletionTimestamp)
    .map(readOldJob)
    .sort(newestFirst);
  const orphans = pods.filter(isOldForm);
  if (olds.length + orphans.length === 0) return;

  // A Job that has taken the declared name since, as in an outage, is newer than all of these.
  const [newest] = olds;
  const holder = newest?.isRenamed ? await cluster.get(JOBS, { ...ref, name: newest.name }) : undefined;
  const isOutdated = holder !== undefined && !isOldForm(holder) && idOf(holder) !== uidOf((newest as OldJob).job);
  const declared = olds.filter((old) => (old === newest ? !isOutdated : !old.isRenamed && old.name !== newest?.name));
  const status = statusAfter(statusOf(stored), olds, orphans, declared, sidecars);
  let migration = stored
    ? await cluster.patch(
        MIGRATION_RESOURCES,
        stored,
        mergePatchBetween(stored, {
          ...withoutOldMarks(stored),
          status: { ...statusOf(stored), ...status, settled: undefined },
        }),
      )
    : await cluster.create(MIGRATION_RESOURCES, { ...newMigration(ref), status } as Migration);

  for (const pod of orphans)
    await edit(cluster, pod, withMetadata(withoutOldMarks(pod), { [MIGRATION_NAME_LABEL]: ref.name }));
  for (const old of olds.toReversed()) {
    const { job, is, isRenamed } = old;
    const isPlain = is === 'run' && !isRenamed;
    if (declared.includes(old) && !isPlain) {
      const made = declare(declaredFrom(old), ref.name, { was: uidOf(job) }, labelOf(job, HASH_LABEL));
      if (!isRenamed) {
        await noteReplacement(cluster, ref, migration, { ...made, metadata: { ...made.metadata, uid: uidOf(job) } });
        await cluster.delete(JOBS, job);
        migration = (await cluster.get(MIGRATION_RESOURCES, ref)) ?? migration;
      }
      await createFor(cluster, made);
    }
    const filed = withMetadata(withoutOldMarks(job), { [MIGRATION_NAME_LABEL]: ref.name });
    if (is !== 'run') await cluster.delete(JOBS, job).catch(ignoreStatus(409));
    else
      await edit(
        cluster,
        job,
        isPlain
          ? filed
          : withNote(filed, { entry: { ...entryFrom(job), installation: status.observed?.installation } }),
      );
  }
}

function statusAfter(
  { history = [], observed }: MigrationStatus,
  olds: OldJob[],
  orphans: Pod[],
  declared: OldJob[],
  sidecars: string[],
): MigrationStatus {
  const installation = observed?.installation ?? 'converted';
  const found: Entry[] = [
    ...olds
      .filter(({ is }) => is === 'run')
      .map(({ job }) => ({ ...entryFrom(job), job: nameOf(job), uid: uidOf(job), images: imagesOf(job, sidecars) })),
    ...orphans.map((pod) => ({
      ...entryFrom(pod),
      job: labelOf(pod, JOB_NAME_LABEL) ?? '',
      uid: labelOf(pod, CONTROLLER_UID_LABEL) ?? '',
      images: pod.spec.containers?.map(({ image }) => image ?? ''),
    })),
  ];
  // Content that was only queued has no run, and so no entry, until it starts.
  const recorded = history.filter(
    ({ uid }) => !olds.some(({ job, is }) => uidOf(job) === uid && (is === 'held' || is === 'uncommitted')),
  );
  const merged = new Map(recorded.map((entry) => [entry.uid, entry]));
  for (const entry of found) merged.set(entry.uid, { ...entry, ...merged.get(entry.uid) });
  const entries = [...merged.values()].sort((a, b) => (b.createdAt ?? '').localeCompare(a.createdAt ?? ''));

  // Runs before the last one that began afresh may have been on another database.
  const first = entries.findIndex(({ reason }) => reason === 'first run' || reason === 'no evidence');
  const own = entries.map((entry, index) =>
    entry.installation || (first >= 0 && index > first) ? entry : { ...entry, installation },
  );
  const shown = declared.reduceRight<Entry[]>((all, old) => {
    const entry = entryShown(old, olds, all, sidecars);
    return entry ? withEntry(all, { ...entry, installation, shownBy: [uidOf(old.job)] }) : all;
  }, own);
  const ids = [...new Set([...(observed?.jobs ?? []), ...declared.map(({ job }) => uidOf(job))])];
  return {
    history: shown.slice(0, MAX_ENTRIES),
    observed: { ...observed, jobs: ids, installation, name: declared[0]?.name ?? observed?.name },
  };
}

/** The entry that an old Job's content had come to. It has none if it was still waiting for its turn. */
function entryShown(old: OldJob, olds: OldJob[], entries: Entry[], sidecars: string[]): Entry | undefined {
  const { job, is, runUid, says } = old;
  const isAwaited = olds.some((other) => uidOf(other.job) === runUid && other.is === 'held');
  if (is === 'held' || isAwaited) return undefined;
  const own = { ...entryFrom(job), job: old.name, uid: uidOf(job), images: imagesOf(job, sidecars) };
  const run = entries.find(({ uid }) => uid === (is === 'run' ? own.uid : runUid));
  const isSame =
    run &&
    (is === 'run' ||
      (says === 'Skipped'
        ? run.result === 'Skipped'
        : run.hash === own.hash || says === 'Succeeded' || !endOfJob(job)));
  if (isSame) return { ...run, inputs: run.inputs ?? own.inputs };
  const end = {
    ...own,
    startedAt: undefined,
    finishedAt: own.createdAt,
    ...entries.find(({ uid }) => uid === own.uid),
  };
  // Nobody knows whether its write was refused, so it takes a person or a new revision to run it.
  if (is === 'uncommitted') return { ...end, result: 'Unknown' };
  if (endOfJob(job)?.result === 'Failed') return { ...end, result: 'Failed' };
  return says === 'nothing' ? { ...end, result: 'Skipped', reason: 'rollback' } : { ...end, result: says };
}
