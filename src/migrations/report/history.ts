// The Migration resource: a record for people. Nothing reads it to decide whether a migration runs.
import { hash } from 'node:crypto';
import * as v from 'valibot';
import { truncate } from '../../basics/text.ts';
import { type Job, kind, type ObjectOf } from '../../cluster/kinds.ts';
import { formatRef, type NamespacedRef } from '../../cluster/metadata.ts';
import { owningRelease } from '../../helm/records.ts';
import type { Action } from '../decide/actions.ts';
import { evidenceIn } from '../decide/evidence.ts';
import { contentOf } from '../model/codec.ts';
import { differenceOf } from '../model/content/changes.ts';
import { changedInputs, type Digests } from '../model/content/inputs.ts';
import { type Lineage, newestFirst, runBehind } from '../model/lineage.ts';
import type { Orphan } from '../model/orphans.ts';
import { containersOf, endOf, failureIn, type PodFailure } from '../model/pods.ts';
import { endOfJob, isFinished, isPaused, PHASES, REASONS, type Run } from '../model/run.ts';
import { commandFor, describeWait, listPaths } from './words.ts';

const MAX_ENTRIES = 20;
/** Annotations are anyone's to edit, so what comes from them is cut short. */
const MAX_TEXT_LENGTH = 256;

export const MIGRATION_PHASES = [...PHASES, 'Skipped'] as const;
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
  /** Absent until it has ended. */
  result: v.optional(v.picklist(RESULTS)),
  failure: v.optional(v.object({ container: text, exitCode: v.optional(v.number()), reason: text })),
});

const statusSchema = v.object({
  phase: v.optional(v.picklist(MIGRATION_PHASES)),
  /** When the phase last changed. */
  since: text,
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
type Condition = NonNullable<MigrationStatus['conditions']>[number];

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

export interface Observation {
  ref: NamespacedRef;
  lineage: Lineage;
  /** Jobs that a watch saw and that are gone already, newest first. */
  departed: Run[];
  /** What the worker is about to do. */
  actions: Action[];
  /** By the UID of a failed Job. */
  failures: Map<string, PodFailure>;
  inputs?: Digests;
  isUninstalled: boolean;
  now: number;
}

/** Adds up in any order, so that a list can be folded into it one Job at a time. */
export function addToFingerprint(sum: number, job: Job): number {
  const digest = hash('sha256', `${job.metadata.uid} ${endOfJob(job)?.result}`, 'hex');
  return (sum + Number.parseInt(digest.slice(0, 12), 16)) % 2 ** 48;
}

export function nextStatus(previous: MigrationStatus, observation: Observation): MigrationStatus {
  const { lineage, actions, now } = observation;
  const time = new Date(now).toISOString().replace(/\.\d+/, '');
  const history = nextEntries(previous.history ?? [], observation);
  const [newest] = history;
  const phase = phaseOf(lineage, newest);
  const dated = (condition: Condition): Condition => {
    const before = previous.conditions?.find(
      ({ type, status }) => type === condition.type && status === condition.status,
    );
    return { ...condition, lastTransitionTime: before?.lastTransitionTime ?? time };
  };
  const isSettled = actions.length === 0 && lineage.orphans.length === 0 && lineage.runs.every(isFinished);
  const labelled = lineage.runs.filter((run) => run.hash).map(({ job }) => job);
  const isSameSpell = phase === previous.phase && newest?.uid === previous.history?.[0]?.uid;
  const status = {
    phase,
    since: (isSameSpell && previous.since) || time,
    image: newest?.images?.[0],
    revision: newest?.revision,
    startedAt: newest?.startedAt,
    duration: newest && formatDuration(durationOf(newest)),
    conditions: [readiness(phase, newest, previous, observation), ...staleness(observation)].map(dated),
    history,
    settled: isSettled ? String(labelled.reduce(addToFingerprint, 0)) : undefined,
    goneAt: lineage.runs.length > 0 ? undefined : (previous.goneAt ?? time),
  };
  return JSON.parse(JSON.stringify(status));
}

function nextEntries(previous: Entry[], observation: Observation): Entry[] {
  const { lineage, departed } = observation;
  const jobs = [...lineage.runs, ...departed].sort(newestFirst);
  const isEntry = ({ role, hold, origin }: Run): boolean =>
    (role === 'run' && hold !== 'facts') || origin.skipped === true;
  const orphans = lineage.orphans.filter(({ terms }) => terms);
  const uids = new Set([...jobs.filter(isEntry), ...orphans].map(({ uid }) => uid));
  const known = new Set(previous.map(({ uid }) => uid));
  const entries = [...[...uids].filter((uid) => !known.has(uid)), ...known].map((uid) => {
    const run = jobs.find((each) => each.uid === uid);
    const orphan = orphans.find((each) => each.uid === uid);
    const before = previous.find((entry) => entry.uid === uid) ?? firstEntry(run, orphan, jobs, previous[0]);
    return { ...before, ...progressOf(before, run, orphan, jobs, observation) };
  });
  return entries.sort((a, b) => (b.createdAt ?? '').localeCompare(a.createdAt ?? '')).slice(0, MAX_ENTRIES);
}

function firstEntry(run: Run | undefined, orphan: Orphan | undefined, jobs: Run[], earlier: Entry | undefined): Entry {
  const { name = '', uid = '', stamp, origin = {}, working = [] } = run ?? orphan ?? {};
  const { containers, initContainers } = (run ? containersOf(run.job) : orphan?.pods[0]?.spec) ?? {};
  const images = [...(containers ?? []), ...(initContainers ?? [])].filter((each) => working.includes(each.name ?? ''));
  const release = stamp?.release ?? (run && owningRelease(run.job));
  const short = (value: string): string => truncate(value, MAX_TEXT_LENGTH);
  const cause = run && causeOf(run, jobs[jobs.indexOf(run) + 1], earlier);
  return {
    job: name,
    uid,
    hash: run ? contentOf(run).hash : orphan && short(orphan.hash),
    images: [...new Set(images.map(({ image }) => short(image ?? '')))].slice(0, MAX_ENTRIES),
    release: release && short(formatRef(release)),
    // A rerun under the declared name comes with no Helm revision, but its content does.
    revision: stamp?.revision ?? (origin.request && earlier?.hash === run?.hash ? earlier?.revision : undefined),
    requester: origin.requester && short(origin.requester),
    reason: cause?.reason ?? origin.reason,
    changes: (cause?.changes ?? origin.changes)?.slice(0, MAX_ENTRIES).map(short),
    createdAt: run?.job.metadata.creationTimestamp ?? orphan?.startedAt,
  };
}

/** Admission sees no predecessor after a server-side replacement or a TTL, but the worker does. */
function causeOf(
  run: Run,
  before: Run | undefined,
  earlier: Entry | undefined,
): Pick<Entry, 'reason' | 'changes'> | undefined {
  const { reason, changes } = run.origin;
  const isBlind =
    reason === 'first run' || (reason !== undefined && reason !== 'retry' && !changes && !run.origin.skipped);
  if (!isBlind || !(before || earlier)) return undefined;
  const difference = before && differenceOf(contentOf(before), contentOf(run));
  const isChanged = difference ? difference.is !== 'none' : earlier?.hash !== run.hash;
  const paths = isChanged ? difference?.paths : undefined;
  if (reason === 'rollback' || reason === 'rerun') return { reason, changes: paths };
  if (isChanged) return { reason: difference?.is === 'rerun' ? 'rerun' : 'changed', changes: paths };
  return { reason: (before?.phase ?? earlier?.result) === 'Failed' ? 'retry' : 'no evidence' };
}

function progressOf(
  entry: Entry,
  run: Run | undefined,
  orphan: Orphan | undefined,
  jobs: Run[],
  { lineage, actions, failures }: Observation,
): Partial<Entry> {
  if (entry.result && entry.result !== 'Unknown') return {};
  if (run?.origin.skipped) return { result: 'Skipped', finishedAt: endOfJob(run.job)?.at ?? entry.createdAt };
  const isQueued = run?.hold !== undefined || (run && isPaused(run.job) && !isFinished(run));
  // A hold runs the Job's own clock, so its pods tell better when it started.
  const firstPod = (run?.pods[0] ?? orphan?.pods[0])?.metadata.creationTimestamp;
  const hasWaited = run && run.clears !== undefined && !isFinished(run);
  const startedAt =
    entry.startedAt ?? (isQueued ? undefined : (firstPod ?? (hasWaited ? undefined : (run ?? orphan)?.startedAt)));

  const end = run && endOfJob(run.job);
  if (end) {
    const failure = end.result === 'Failed' ? { reason: end.reason, ...failures.get(entry.uid) } : undefined;
    return { startedAt, finishedAt: end.at, result: end.result, failure };
  }
  if (orphan?.phase === 'Succeeded' || orphan?.phase === 'Failed') {
    const { pods, working, phase } = orphan;
    return {
      startedAt,
      finishedAt: endOf(pods, working),
      result: phase,
      failure: phase === 'Failed' ? failureIn(pods, working) : undefined,
    };
  }
  const removal = actions.find((action) => action.do === 'remove' && action.target.uid === entry.uid);
  const because = removal?.do === 'remove' ? removal.because : undefined;
  if (because?.is === 'limit') return { startedAt, result: 'Failed', failure: { reason: because.limit } };
  if (because?.is === 'gave way') return { startedAt, result: 'Superseded' };
  if (orphan || lineage.runs.some(({ uid }) => uid === entry.uid)) return { startedAt, result: undefined };
  // It is gone. Only a watch that saw it go unfinished, and saw what came after it, can say why.
  return { startedAt, result: run && jobs[0]?.uid !== run.uid ? 'Superseded' : 'Unknown' };
}

function phaseOf(lineage: Lineage, newest: Entry | undefined): MigrationStatus['phase'] {
  const [latest] = lineage.runs;
  if (latest?.role === 'run') return latest.phase;
  if (latest?.origin.skipped) return 'Skipped';
  const attempt = [...lineage.orphans, ...lineage.runs].find(({ uid }) => uid === (latest?.runUid ?? newest?.uid));
  if (attempt && !attempt.origin.skipped) return attempt.phase;
  const unfinished =
    lineage.orphans.find((orphan) => !isFinished(orphan)) ?? lineage.runs.find((run) => run.phase === 'Running');
  return unfinished?.phase ?? MIGRATION_PHASES.find((phase) => phase === newest?.result);
}

function readiness(
  phase: MigrationStatus['phase'],
  newest: Entry | undefined,
  previous: MigrationStatus,
  { ref, lineage, actions, isUninstalled }: Observation,
): Condition {
  const [latest] = lineage.runs;
  const notReady = (reason: string, message?: string): Condition => ({
    type: 'Ready',
    status: 'False',
    reason,
    message,
  });
  const wasUninstalled = previous.conditions?.some(({ reason }) => reason === NOT_READY.uninstalled);
  if (!latest && (isUninstalled || wasUninstalled))
    return notReady(NOT_READY.uninstalled, 'its Helm release was uninstalled');
  const wait = actions.find((action) => action.do === 'wait')?.wait;
  if (wait) return notReady(wait.for === 'run' ? 'Queued' : NOT_READY.held, describeWait(ref, wait));
  if (latest?.role === 'placeholder' && !latest.isDone && !runBehind(latest, lineage)) {
    return notReady(NOT_READY.notRun, `its current content has not run. To run it: ${commandFor('rerun', ref)}`);
  }
  if (phase === 'Succeeded' || phase === 'Skipped') return { type: 'Ready', status: 'True', reason: phase };
  if (phase === 'Failed') {
    const { container, exitCode, reason } = newest?.failure ?? {};
    const cause = container
      ? `container ${container} exited with ${exitCode}`
      : `it failed (${reason ?? 'no reason was seen'})`;
    return notReady(phase, `${cause}. To see why: ${commandFor('logs', ref)} --failed`);
  }
  const isSuspended = phase === 'Starting' && latest && isPaused(contentOf(latest).job);
  return notReady(isSuspended ? NOT_READY.suspended : (phase ?? 'Unknown'));
}

/** A client-side installer sends no write for an unchanged Job, so admission never learns that its inputs changed. */
function staleness({ ref, lineage, inputs }: Observation): Condition[] {
  const run = evidenceIn(lineage.runs)?.run;
  const changed = run?.hold ? [] : changedInputs(run?.inputs, inputs);
  if (changed.length === 0) return [];
  const message = `${listPaths(changed)} changed since it ran. To run it again: ${commandFor('rerun', ref)}`;
  return [{ type: 'Stale', status: 'True', reason: 'InputsChanged', message }];
}

/** In seconds, or NaN for a run that has not both started and ended. */
export function durationOf({ startedAt = '', finishedAt = '' }: Entry): number {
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
