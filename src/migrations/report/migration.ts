// The Migration resource: a record for people. Nothing reads it to decide whether a migration runs.
import * as v from 'valibot';
import { kind, type ObjectOf } from '../../cluster/kinds.ts';
import { PHASES } from '../model/phase.ts';
import { REASONS } from '../model/stored.ts';

export const MIGRATION_PHASES = [...PHASES, 'Skipped', 'NotRun', 'Removed'] as const;
export const RESULTS = ['Succeeded', 'Failed', 'Skipped', 'Superseded', 'Unknown'] as const;

const text = v.optional(v.string());

const entrySchema = v.object({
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
});

const statusSchema = v.object({
  phase: v.optional(v.picklist(MIGRATION_PHASES)),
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
  /** A fingerprint of the Jobs, present while they need nothing. A new leader skips a migration that still matches. */
  settled: text,
  /** When its last Job went. */
  goneAt: text,
});

export type Entry = v.InferOutput<typeof entrySchema>;
export type MigrationStatus = v.InferOutput<typeof statusSchema>;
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

/** The reasons of the Ready condition that are not phases. */
export const NOT_READY = {
  suspended: 'Suspended',
  held: 'HeldWithoutRun',
  notRun: 'NotRun',
  uninstalled: 'Uninstalled',
};

/** In the message of the Ready condition, after the name of a sidecar. */
export const LINGERS = 'keeps its pod alive, so its Job does not end';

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
