// The Migration resource: the history of a migration, and what the leader has seen of it.

import * as v from 'valibot';
import { readJson, stringMap } from '../../basics/wire.ts';
import { JOBS, type Job, kind, type ObjectOf } from '../../cluster/kinds.ts';
import type { NamespacedRef } from '../../cluster/metadata.ts';

export const PHASES = [
  'Queued',
  'Starting',
  'Running',
  'Terminating',
  'Succeeded',
  'Failed',
  'Skipped',
  'NotRun',
  'Removed',
] as const;
export const REASONS = ['first run', 'changed', 'retry', 'rollback', 'rerun', 'no evidence', 'new revision'] as const;
/** Runs beyond these are forgotten. */
export const MAX_ENTRIES = 20;
export const RESULTS = ['Succeeded', 'Failed', 'Skipped', 'Superseded', 'Unknown'] as const;

const text = v.optional(v.string());

const texts = v.optional(v.array(v.string()));
export const entrySchema = v.object({
  job: v.string(),
  uid: v.string(),
  hash: text,
  images: v.optional(v.array(v.string())),
  release: text,
  revision: v.optional(v.number()),
  requester: text,
  reason: v.optional(v.picklist(REASONS)),
  changes: v.optional(v.array(v.string())),
  createdAt: text,
  startedAt: text,
  finishedAt: text,
  /** Present until it has ended, and then `result` is. */
  phase: v.optional(v.picklist(PHASES)),
  result: v.optional(v.picklist(RESULTS)),
  failure: v.optional(
    v.object({
      container: text,
      exitCode: v.optional(v.number()),
      reason: text,
      message: text,
      restarts: v.optional(v.number()),
      podsGone: v.optional(v.boolean()),
    }),
  ),
  hook: v.optional(v.boolean()),
  /** The label `app.kubernetes.io/version` of its Job. */
  version: text,
  work: text,
  rerun: text,
  inputs: v.optional(stringMap),
  /** Runs with the same value share a database, as far as anyone can tell. */
  installation: text,
  /** The declared Jobs that show it. */
  shownBy: texts,
  /** The `jobgate rerun` or `jobgate skip` that it answers. */
  request: text,
});

/** What the leader saw last. A decision compares the cluster with this, and never with a process's memory. */
const observedSchema = v.object({
  /** The declared Jobs that it has met, and that are still there. */
  jobs: texts,
  installation: text,
  /** Of the newest declared Job. */
  name: text,
  /** Whether that Job's deletion is part of its life, as that of a hook or a Job with a TTL is. */
  leaves: v.optional(v.picklist(['as a hook', 'at its TTL'])),
  /** Where Helm keeps the release's records, as namespace/name. */
  release: text,
  /** When Helm installed the release, which all of its revisions repeat. It goes when the migration is removed. */
  installedAt: text,
  /** The last revision that called for nothing more. */
  revision: v.optional(v.number()),
  /** The hash of the Job in that revision's manifest, which another webhook may have edited on its way in. */
  declares: text,
  /** The next three let a command decide as the server does, without its flags and its key. */
  policy: v.optional(stringMap),
  inputs: v.optional(stringMap),
  /** The version of each input and of the release, by its path. */
  versions: v.optional(stringMap),
});

/** A declared Job is being deleted so that another can take its name. */
const replacingSchema = v.object({
  /** The UID of the Job that is deleted. */
  uid: v.string(),
  /** The Job to put back if no write follows, as JSON. */
  job: v.string(),
  at: v.number(),
  /** That Job was itself a replacement, which the leader had yet to meet. */
  isChained: v.optional(v.boolean()),
});

const statusSchema = v.object({
  phase: v.optional(v.picklist(PHASES)),
  /** When the phase last changed. */
  since: text,
  /** The content that the phase, the image and the conditions speak of. */
  hash: text,
  image: text,
  revision: v.optional(v.number()),
  startedAt: text,
  duration: text,
  conditions: v.optional(
    v.array(v.object({ type: v.string(), status: v.string(), reason: text, message: text, lastTransitionTime: text })),
  ),
  history: v.optional(v.array(entrySchema)),
  observed: v.optional(observedSchema),
  replacing: v.optional(replacingSchema),
  /** The workloads that run a version whose content has not succeeded. The gate writes this. */
  ahead: texts,
  /** A fingerprint of the Jobs, present while they need nothing. A new leader skips a migration that still matches. */
  settled: text,
  /** When its last Job went. */
  goneAt: text,
});

export type Entry = v.InferOutput<typeof entrySchema>;
export type MigrationStatus = v.InferOutput<typeof statusSchema>;
export type Observed = v.InferOutput<typeof observedSchema>;
export type Replacing = v.InferOutput<typeof replacingSchema>;
export type Phase = (typeof PHASES)[number];
export type Reason = (typeof REASONS)[number];
export type Condition = NonNullable<MigrationStatus['conditions']>[number];

export const MIGRATION_RESOURCES = kind('migrations.jobgate.io/v1alpha1', 'migrations', {
  status: v.optional(v.unknown()),
});
export type Migration = ObjectOf<typeof MIGRATION_RESOURCES>;

/** A status that someone has edited into another shape reads as empty. */
export function statusOf(migration: Migration | undefined): MigrationStatus {
  const result = v.safeParse(statusSchema, migration?.status);
  return result.success ? result.output : {};
}

/** Whether its content counts as done. */
export function isDone({ result }: Entry): boolean {
  return result === 'Succeeded' || result === 'Skipped';
}

/** The Job that a replacement deleted, as it was in the cluster. */
export function replacedJob(replacing: Replacing | undefined): Job | undefined {
  return readJson(
    v.custom<Job>((value) => v.is(JOBS.schema, value)),
    replacing?.job,
  );
}

/** In seconds, or NaN for a run that has not both started and ended. */
export function durationOf({ startedAt = '', finishedAt = '' }: Pick<Entry, 'startedAt' | 'finishedAt'>): number {
  return Math.max(0, (Date.parse(finishedAt) - Date.parse(startedAt)) / 1000);
}

/** As kubectl shows a duration: `41s`, `5m3s`, `2h10m` or `12d`. */
export function formatDuration(seconds: number): string | undefined {
  if (Number.isNaN(seconds)) return undefined;
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor((seconds % 3600) / 60)];
  if (seconds < 120) return `${Math.floor(seconds)}s`;
  if (hours >= 48) return `${Math.floor(hours / 24)}d`;
  return hours > 0 ? `${hours}h${minutes}m` : `${minutes}m${Math.floor(seconds % 60)}s`;
}

/** As in `container migrate exited with 1, after 3 restarts`. */
export function describeFailure({ container, exitCode, reason, restarts }: Entry['failure'] = {}): string {
  if (!container) return `it failed (${reason ?? 'no reason was seen'})`;
  return `container ${container} exited with ${exitCode}${restarts ? `, after ${restarts} restart${restarts > 1 ? 's' : ''}` : ''}`;
}

export function newMigration({ namespace, name }: NamespacedRef): Migration & { apiVersion: string; kind: string } {
  return { apiVersion: MIGRATION_RESOURCES.apiVersion, kind: 'Migration', metadata: { namespace, name } };
}
