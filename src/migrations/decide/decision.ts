// Why a content runs, and what becomes of it: it runs, a Job without pods stands in for it, or it is refused.
import type { Job } from '../../cluster/kinds.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import { owningRelease } from '../../helm/records.ts';
import { held, isQueuedElsewhere, marked } from '../model/codec.ts';
import type { Content, Difference } from '../model/content/changes.ts';
import { changedInputs } from '../model/content/inputs.ts';
import { isPaused } from '../model/job.ts';
import { isOwnProof, type Lineage, type Records, runningIn, unfinishedIn } from '../model/lineage.ts';
import { isIn, type Member, type Run, readWithoutPods, type StoredJob } from '../model/members.ts';
import { canBeOrphaned } from '../model/orphans.ts';
import type { Outcome, Reached } from '../model/outcome.ts';
import type { Hold, Marks, Reason } from '../model/stored.ts';
import type { Policy } from './policy.ts';
import { advanceQueue } from './queue.ts';
import { isApplied, manifestStates } from './requester.ts';

const MAX_DISPLACED = 20;

/** Why a content has to run. */
export interface Cause {
  reason: Reason;
  difference?: Difference;
  doubt?: Doubt;
}

export type Doubt =
  { is: 'unproven' | 'paused' | 'create' | 'no record' | 'install' } | { is: 'unseen revision'; revision: number };

export interface ToRun {
  is: 'run';
  cause: Cause;
  hold?: Hold;
  clears?: Marks['clears'];
  /** The run that it is held behind. */
  behind?: Run;
  /** The unfinished runs that it ends. The requester must be allowed to delete them. */
  stops: Run[];
}

export type ToStandIn =
  | { is: 'stand in'; why: 'unchanged' | 'same as running'; outcome: Outcome & Reached }
  /** The write passes, the run at work is left to finish, and the content is still due. */
  | { is: 'stand in'; why: 'deferred'; run: Run; cause: Cause }
  | { is: 'stand in'; why: 'rollback skipped'; run?: Run };

/** Why new content cannot wait behind a running migration. */
export type Obstacle = 'forbidden' | 'unknown records' | 'more pods' | 'cannot hold';

export type Refusal =
  | { is: 'refuse'; why: 'running'; run: Run; obstacle: Obstacle }
  | { is: 'refuse'; why: 'other release'; release: string }
  | { is: 'refuse'; why: 'finalizer'; finalizer: string };

export type Decision = ToRun | ToStandIn | Refusal;

export interface Encounter {
  content: Content;
  outcome: Outcome;
  lineage: Lineage;
  records: Records;
  policy: Policy;
  /** The Job that has the declared name, if the write is an update. */
  live?: StoredJob;
  /** A new Job that cannot be renamed. */
  keepsName?: boolean;
  isRerun: boolean;
  /** A new Helm revision asks for a failed run's content again. */
  isRetry?: boolean;
  /** A plain create asks for one more run, even of the content that is running. */
  isDeclarative: boolean;
  canHold: boolean;
  mayStopRuns: boolean;
  now: number;
}

export function decide(encounter: Encounter): Decision {
  const { outcome } = encounter;
  const cause = causeToRun(encounter);
  if (outcome.is !== 'not run') {
    const isLatest = outcome.difference?.is === 'none' || outcome.difference?.is === 'ignorable';
    if (!cause && isLatest) return { is: 'stand in', why: 'unchanged', outcome };
    if (joinsRun(encounter)) return { is: 'stand in', why: 'same as running', outcome };
  }
  return meetEarlierRuns(encounter, cause ?? causeOfChange(outcome.difference));
}

/** Whatever doubt there is about the past, content that is at work now needs no second run. */
export function joinsRun(encounter: Pick<Encounter, 'outcome' | 'lineage' | 'isDeclarative' | 'isRerun'>): boolean {
  const { outcome, lineage, isDeclarative, isRerun } = encounter;
  return outcome.is !== 'not run' && outcome.by === runningIn(lineage) && isDeclarative && !isRerun;
}

/** A stand-in skips a migration, so every doubt ends in a run. The first row that matches decides. */
export function causeToRun(
  encounter: Pick<
    Encounter,
    'content' | 'outcome' | 'lineage' | 'records' | 'live' | 'keepsName' | 'isRerun' | 'isRetry'
  >,
): Cause | undefined {
  const { outcome, live, keepsName, isRerun, isRetry } = encounter;
  if (isRerun) return { reason: 'rerun', difference: live && outcome.difference };
  if (outcome.is === 'not run') return causeOfChange(outcome.difference);
  // An installer leaves a Job that it finds unchanged, as it would without jobgate, even one that has failed.
  if (live && !isRetry) return undefined;
  // `jobgate skip` has freed the name for a stand-in, and the installer got there first.
  if (outcome.by.is === 'stand-in' && outcome.by.overrules) return undefined;
  if (outcome.is === 'failed') return { reason: 'retry' };
  const doubt = doubtAbout(outcome.by, encounter);
  return doubt || keepsName ? { reason: 'no evidence', doubt } : undefined;
}

export function causeOfChange(difference: Difference | undefined): Cause {
  if (!difference) return { reason: 'first run' };
  if (difference.is === 'none') return { reason: 'no evidence', doubt: { is: 'unproven' } };
  return { reason: difference.is === 'rerun' ? 'rerun' : 'changed', difference };
}

/** Why a new Job may not rely on an earlier run of its content. */
function doubtAbout(
  witness: Member,
  { content: { job }, lineage, records }: Pick<Encounter, 'content' | 'lineage' | 'records'>,
): Doubt | undefined {
  const [latest] = lineage.jobs;
  // Whoever deletes a run, a TTL for one, wants the next apply to run it again.
  if (!latest || witness.is === 'orphan' || !isOwnProof(witness)) return { is: 'unproven' };
  // Writers that raced share a sequence number, and nobody knows whose content ran last.
  const rivals = lineage.jobs.filter(({ isRenamed, sequence }) => isRenamed && sequence === latest.sequence);
  if (latest.isRenamed && rivals.some(({ hash }) => hash !== latest.hash)) return { is: 'unproven' };
  if (isIn('Starting', witness) && wasDeclaredPaused(witness) && !isPaused(job)) return { is: 'paused' };
  return owningRelease(job) ? doubtAboutRelease(latest, records) : doubtAboutCreate(job);
}

function doubtAboutCreate(job: Job): Doubt | undefined {
  return isApplied(job) ? undefined : { is: 'create' };
}

function doubtAboutRelease({ stamp, isRestored }: StoredJob, records: Records): Doubt | undefined {
  const [current, previous] = ifKnown(records) ?? [];
  if (!current) return { is: 'no record' };
  // The database may be new.
  if (current.status === 'pending-install' || previous?.status === 'uninstalled') return { is: 'install' };
  // An upgrade may have gone by while jobgate was down. `--history-max` may have pruned the record before this one.
  const isSameLife = isRestored || previous?.revision !== stamp?.revision || previous?.uid === stamp?.recordUid;
  const revision = current.revision - 1;
  return stamp?.revision === revision && isSameLife ? undefined : { is: 'unseen revision', revision };
}

/** A run that a person or a queueing controller paused is theirs to resume. */
function wasDeclaredPaused({ job, origin }: StoredJob): boolean {
  if (!isPaused(job)) return false;
  if (origin.reason) return origin.paused === true;
  return manifestStates(job, job.spec.suspend ? 'suspend' : 'parallelism') !== 'no';
}

export function isRollback(records: Records): boolean {
  return ifKnown(records)?.[0].status === 'pending-rollback';
}

/** The hashes that were queued and have not started since, so that a rollback to one of them still has to run it. */
export function displacedIn(lineage: Lineage): string[] {
  const unfinished = unfinishedIn(lineage);
  if (unfinished.length === 0) return [];
  const queued = unfinished.filter(({ phase }) => phase === 'Queued').map(({ hash }) => hash);
  const remembered = [...unfinished, ...lineage.jobs.slice(0, 1)].flatMap(({ displaced }) => displaced);
  const started = unfinished.filter(({ phase }) => phase === 'Running').map(({ hash }) => hash);
  return [...new Set([...remembered, ...queued])].filter((hash) => !started.includes(hash)).slice(-MAX_DISPLACED);
}

/** Content that has to run meets the runs before it. The first row that matches decides. */
export function meetEarlierRuns(encounter: Encounter, given: Cause): Decision {
  const { content, lineage, records, policy } = encounter;
  const cause: Cause = isRollback(records) && given.reason !== 'rerun' ? { ...given, reason: 'rollback' } : given;
  const run = runningIn(lineage);
  const skipsRollback = isRollback(records) && policy.rollback === 'Skip';
  if (!run) return skipsRollback ? { is: 'stand in', why: 'rollback skipped' } : toRun(encounter, cause, 'idle');

  const obstacle = obstacleToQueueing(encounter, run);
  // --atomic rolls back exactly when a slow migration times out. A refusal would leave the release failed.
  if (isRollback(records)) {
    if (!obstacle && displacedIn(lineage).includes(content.hash)) return toRun(encounter, cause, 'idle');
    return skipsRollback
      ? { is: 'stand in', why: 'rollback skipped', run }
      : { is: 'stand in', why: 'deferred', run, cause };
  }
  // Without jobgate, a write that changes only ConfigMaps succeeds. So it neither fails nor ends a run here.
  const isSameJob = run.hash === content.hash && cause.reason !== 'rerun';
  const hasNewInputs =
    cause.difference?.is === 'inputs' || (isSameJob && changedInputs(run.inputs, content.inputs).length > 0);
  const concurrency = hasNewInputs ? 'Queue' : policy.concurrency;
  // Without Helm's records a rollback looks like an upgrade, and a rollback must not end a run.
  const knowsRecords = records.is === 'known' || !owningRelease(content.job);
  if (concurrency === 'Replace' && knowsRecords && encounter.canHold) return toRun(encounter, cause, 'all');
  if (concurrency === 'Queue' && !obstacle) return toRun(encounter, cause, 'idle');

  // The installer repeats what it has already been granted, so it is not refused now.
  const [latest] = lineage.jobs;
  const isRepeat = latest?.hash === content.hash;
  if (
    hasNewInputs ||
    (isRepeat && latest.is === 'stand-in' && latest.counts !== 'with its run' && cause.reason !== 'rerun')
  )
    return { is: 'stand in', why: 'deferred', run, cause };
  if (isRepeat && isIn('Queued', latest) && !obstacle) return toRun(encounter, cause, 'idle');
  const obstacles: Record<Policy['concurrency'], Obstacle> = {
    Forbid: 'forbidden',
    Queue: obstacle ?? 'forbidden',
    Replace: knowsRecords ? 'cannot hold' : 'unknown records',
  };
  return { is: 'refuse', why: 'running', run, obstacle: obstacles[concurrency] };
}

function obstacleToQueueing({ live, canHold }: Encounter, running: Run): Obstacle | undefined {
  if (!canHold) return 'cannot hold';
  return live === running && !canBeOrphaned(live) ? 'more pods' : undefined;
}

/** No review can see another that is under way. So under `Queue` the one leader starts every run, from what was stored. */
export function startsThroughLeader(job: Job, { concurrency }: Policy): boolean {
  return concurrency === 'Queue' && !isPaused(job) && !isQueuedElsewhere(job);
}

/** Asks what the worker would do with this run if it came in held. */
function toRun(encounter: Encounter, cause: Cause, wanted: 'idle' | 'all'): ToRun {
  const { content, lineage, live, canHold, mayStopRuns } = encounter;
  // A queued Job that is replaced has no pod to wait for.
  const isClear = unfinishedIn(lineage).every((run) => run === live && run.phase === 'Queued');
  if (!canHold || (isClear && !startsThroughLeader(content.job, encounter.policy)))
    return { is: 'run', cause, stops: [] };

  const clears = mayStopRuns ? wanted : 'idle';
  const newcomer = readWithoutPods({ ...marked(held(content.job, 'queue'), { clears, stamp: undefined }), status: {} });
  const { outdated, going } = advanceQueue({ ...lineage, jobs: [newcomer, ...lineage.jobs] });
  const behind = [...going, ...outdated].find(({ phase }) => phase !== 'Queued');
  return { is: 'run', cause, hold: 'queue', clears, stops: outdated, behind };
}
