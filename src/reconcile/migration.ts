// One look at one migration. The leader takes these, and so does a command when there is no leader.
import { truncate } from '../basics/text.ts';
import { isJsonObject } from '../basics/wire.ts';
import type { Cluster } from '../cluster/client.ts';
import { mergePatchBetween } from '../cluster/edit.ts';
import { type ApiError, hasStatus } from '../cluster/errors.ts';
import { labelOf, type NamespacedRef } from '../cluster/metadata.ts';
import { selectsName } from '../gate/pods.ts';
import { readLabelledPods } from '../gate/read-subjects.ts';
import { readStanding } from '../gate/standing.ts';
import { next } from '../migrations/decide/next.ts';
import { POLL_MS } from '../migrations/decide/tend.ts';
import { act } from '../migrations/io/act.ts';
import type { MigrationSettings } from '../migrations/io/settings.ts';
import { NAME_LABEL, WAIT_FOR_LABEL } from '../migrations/keys.ts';
import {
  MIGRATION_RESOURCES,
  type Migration,
  type MigrationStatus,
  newMigration,
  statusOf,
} from '../migrations/model/migration.ts';
import type { Deed } from '../migrations/report/events.ts';
import { nextStatus } from '../migrations/report/status.ts';
import { commandFor } from '../migrations/report/verdict.ts';
import { fileJobs } from './filing.ts';

const DAY_MS = 86_400_000;

export interface ReconcileSettings extends MigrationSettings {
  historyDays: number;
  /** Whether a plain Job in this namespace is to be given a Migration. */
  adopts(cluster: Cluster, namespace: string): Promise<boolean>;
}

export interface Listener {
  tell(deed: Deed): void;
  /** The Migration has been brought up to date. `after` is absent if there is none. */
  recorded(before: MigrationStatus, after: MigrationStatus | undefined): void;
}

/** Resolves to the milliseconds after which it wants another look, even if no watch calls for one. */
export async function reconcile(
  cluster: Cluster,
  ref: NamespacedRef,
  settings: ReconcileSettings,
  listener: Listener,
): Promise<number | undefined> {
  // 1. Read, and name the state.
  const { snapshot, assessment } = await readStanding(cluster, ref, settings);
  const { migration, namespace, declared, runs } = snapshot;
  const before = statusOf(migration);
  const isUnknown = !migration && runs.length === 0 && declared.every((job) => !labelOf(job, NAME_LABEL));
  const isLeftAlone = isUnknown && (declared.length === 0 || !(await settings.adopts(cluster, ref.namespace)));
  if (isLeftAlone || namespace?.metadata.deletionTimestamp) return void listener.recorded(before, undefined);

  // 2. A Job that belongs to another migration, or to none yet, is labelled first.
  if (await fileJobs(cluster, snapshot)) return 0;

  // 3. Store what was decided. This fails if a review has begun a replacement since the Migration was read.
  const plan = next(assessment, snapshot);
  const status = nextStatus(assessment, plan, snapshot);
  const goneFor = snapshot.now - Date.parse(status.goneAt ?? '');
  const isForgotten =
    plan.actions.length === 0 &&
    runs.length === 0 &&
    (goneFor >= settings.historyDays * DAY_MS || !status.history) &&
    declared.length === 0;
  if (isForgotten) {
    // The next version of a workload that waits for it would find nothing to wait for.
    if (status.history && status.observed?.leaves && (await isAwaited(cluster, ref))) return DAY_MS;
    if (migration) await cluster.delete(MIGRATION_RESOURCES, migration, { ifUnchanged: true });
    return void listener.recorded(before, undefined);
  }
  const isRefusedStill = assessment.state.is === 'Due' && before.conditions?.[0]?.reason === 'CannotStart';
  // A command cannot see a change in a Secret, so the next leader is to look again.
  const told = {
    ...status,
    ...(isRefusedStill && { conditions: before.conditions }),
    ...(!settings.inputKey && { settled: undefined }),
  };
  const stored = migration || assessment.declared.length > 0 ? await store(cluster, ref, migration, told) : undefined;
  listener.recorded(before, stored && told);

  // 4. Act.
  for (const action of plan.actions) {
    try {
      const deed = await act(cluster, action, { ...snapshot, migration: stored });
      if (deed) listener.tell(deed);
    } catch (error) {
      if (!hasStatus(error, 400, 403, 422) || !('job' in action) || action.do === 'CopyStatus') throw error;
      const refused = nextStatus(assessment, plan, snapshot, describeRefusal(error, ref));
      await store(cluster, ref, stored, refused);
      listener.recorded(told, refused);
      // Another webhook's words may quote the Job, so they stay out of the log.
      throw new Error(`the API server refused to create a Job, with HTTP ${error.status}`, { cause: error });
    }
  }
  // A Job that is still being deleted may hold the name for a long time.
  if (plan.actions.some((action) => action.do === 'RestoreJob')) return POLL_MS;
  if (plan.actions.some((action) => action.do !== 'Wait')) return 0;
  const times = plan.actions.flatMap((action) => (action.do === 'Wait' ? action.until - Date.now() : []));
  if (times.length > 0) return Math.max(0, Math.min(...times));
  return status.goneAt && runs.length === 0 ? settings.historyDays * DAY_MS - goneFor : undefined;
}

async function isAwaited(cluster: Cluster, { namespace, name }: NamespacedRef): Promise<boolean> {
  return (await readLabelledPods(cluster, namespace)).some((pod) =>
    selectsName(labelOf(pod, WAIT_FOR_LABEL) ?? '', name),
  );
}

async function store(
  cluster: Cluster,
  ref: NamespacedRef,
  migration: Migration | undefined,
  status: MigrationStatus,
): Promise<Migration> {
  if (!migration) return cluster.create(MIGRATION_RESOURCES, { ...newMigration(ref), status } as Migration);
  const changes = mergePatchBetween(isJsonObject(migration.status) ? migration.status : {}, status);
  return Object.keys(changes).length > 0
    ? cluster.patch(MIGRATION_RESOURCES, migration, { status: changes })
    : migration;
}

function describeRefusal({ message }: ApiError, ref: NamespacedRef): string {
  const quota = /exceeded quota: .*/.exec(message)?.[0];
  if (quota) return `its run cannot be created, and needs room for one more Job (${truncate(quota, 300)})`;
  return `the API server refuses jobgate's Job. To see why, and to start it with your own rights: ${commandFor('resume', ref)}`;
}
