// What becomes of new content: it runs, a Job without pods stands in for it, or it is refused.
import { ifKnown } from '../../cluster/lookup.ts';
import { owningRelease } from '../../helm/records.ts';
import { held, noted } from '../model/codec.ts';
import type { Content, Difference } from '../model/content/changes.ts';
import { changedInputs } from '../model/content/inputs.ts';
import { type History, type Lineage, runningIn, unfinishedIn } from '../model/lineage.ts';
import { canBeOrphaned } from '../model/orphans.ts';
import { type Attempt, type Clearance, type Hold, type Run, runWithoutPods } from '../model/run.ts';
import { nextActions } from './actions.ts';
import type { Cause } from './evidence.ts';
import type { Policy } from './policy.ts';

const MAX_DISPLACED = 20;

export interface Start {
  is: 'start';
  cause: Cause;
  hold?: Hold;
  clears?: Clearance;
  /** The run that it is held behind. */
  behind?: Attempt;
  /** The unfinished runs that it ends. The requester must be allowed to delete them. */
  stops: Attempt[];
}

export type StandIn =
  | { is: 'stand in'; why: 'unchanged'; run: Attempt; difference: Difference }
  | { is: 'stand in'; why: 'same as running' | 'rollback around'; run: Attempt }
  | { is: 'stand in'; why: 'rollback skipped'; run?: Attempt };

/** Why new content cannot wait behind a running migration. */
export type Obstacle = 'forbidden' | 'unknown history' | 'deadline' | 'more pods' | 'cannot release';

export type Refusal =
  | { is: 'refuse'; why: 'running'; run: Attempt; obstacle: Obstacle }
  | { is: 'refuse'; why: 'other release'; release: string }
  | { is: 'refuse'; why: 'finalizer'; finalizer: string };

export type Decision = Start | StandIn | Refusal;

export interface Encounter {
  content: Content;
  cause: Cause;
  lineage: Lineage;
  history: History;
  policy: Policy;
  /** The Job whose name the new one takes. */
  replaces?: Run;
  /** A plain create asks for one more run, even of the content that is running. */
  isDeclarative: boolean;
  canRelease: boolean;
  now: number;
}

export function isRollback(history: History): boolean {
  return ifKnown(history)?.[0].status === 'pending-rollback';
}

/** The hashes that were queued and have not started since, so that a rollback to one of them still has to run it. */
export function displacedIn(lineage: Lineage): string[] {
  const unfinished = unfinishedIn(lineage);
  if (unfinished.length === 0) return [];
  const queued = unfinished.filter(({ phase }) => phase === 'Queued').map(({ hash }) => hash);
  const remembered = [...unfinished, ...lineage.runs.slice(0, 1)].flatMap(({ displaced }) => displaced);
  const started = unfinished.filter(({ phase }) => phase === 'Running').map(({ hash }) => hash);
  return [...new Set([...remembered, ...queued])].filter((hash) => !started.includes(hash)).slice(-MAX_DISPLACED);
}

/** Content that has to run meets the runs before it. The first row that matches decides. */
export function meetEarlierRuns(encounter: Encounter): Decision {
  const { content, cause, lineage, history, policy } = encounter;
  const run = runningIn(lineage);
  const skipsRollback = isRollback(history) && policy.rollback === 'Skip';
  if (!run) return skipsRollback ? { is: 'stand in', why: 'rollback skipped' } : start(encounter, 'idle');

  const isSameJob = run.hash === content.hash && cause.reason !== 'rerun';
  const hasNewInputs =
    cause.difference?.is === 'inputs' || (isSameJob && changedInputs(run.inputs, content.inputs).length > 0);
  // Two contents can share a hash and still differ, and then the comparison with the latest Job has said so.
  const isSame = isSameJob && !hasNewInputs && (run !== lineage.runs[0] || cause.reason !== 'changed');
  if (isSame && encounter.isDeclarative) return { is: 'stand in', why: 'same as running', run };

  const obstacle = obstacleToQueueing(encounter, run);
  // --atomic rolls back exactly when a slow migration times out. A refusal would leave the release failed.
  if (isRollback(history)) {
    if (!obstacle && displacedIn(lineage).includes(content.hash)) return start(encounter, 'idle');
    return skipsRollback
      ? { is: 'stand in', why: 'rollback skipped', run }
      : { is: 'stand in', why: 'rollback around', run };
  }
  // Without jobgate, a write that changes only ConfigMaps succeeds. So it neither fails nor ends a run here.
  const concurrency = hasNewInputs ? 'Queue' : policy.concurrency;
  // Without Helm's records a rollback looks like an upgrade, and a rollback must not end a run.
  const knowsHistory = history.is === 'known' || !owningRelease(content.job);
  if (concurrency === 'Replace' && knowsHistory && encounter.canRelease) return start(encounter, 'all');
  if (concurrency === 'Queue' && !obstacle) return start(encounter, 'idle');

  // The installer repeats what it has already been granted, so it is not refused now.
  const [latest] = lineage.runs;
  const isRepeat = latest?.role === 'placeholder' && latest.hash === content.hash && cause.reason !== 'rerun';
  if (isRepeat || hasNewInputs) return { is: 'stand in', why: 'rollback around', run };
  if (latest?.phase === 'Queued' && latest.hash === content.hash && !obstacle) return start(encounter, 'idle');
  const obstacles: Record<Policy['concurrency'], Obstacle> = {
    Forbid: 'forbidden',
    Queue: obstacle ?? 'forbidden',
    Replace: knowsHistory ? 'cannot release' : 'unknown history',
  };
  return { is: 'refuse', why: 'running', run, obstacle: obstacles[concurrency] };
}

function obstacleToQueueing({ content, replaces, canRelease }: Encounter, running: Attempt): Obstacle | undefined {
  if (!canRelease) return 'cannot release';
  // That clock runs during a hold, and cannot be moved.
  if (content.job.spec.activeDeadlineSeconds) return 'deadline';
  return replaces === running && !canBeOrphaned(replaces) ? 'more pods' : undefined;
}

/** Asks what the worker would do with this run if it came in held. */
function start(encounter: Encounter, clears: Clearance): Start {
  const { content, lineage, history, replaces, canRelease, now } = encounter;
  const isByRollback = isRollback(history) && encounter.cause.reason !== 'rerun';
  const cause: Cause = isByRollback ? { ...encounter.cause, reason: 'rollback' } : encounter.cause;
  const unfinished: Attempt[] = unfinishedIn(lineage);
  // A queued Job that is replaced has no pod to wait for.
  const isClear = unfinished.every((each) => each === replaces && each.phase === 'Queued');
  if (isClear || !canRelease) return { is: 'start', cause, stops: [] };

  const newcomer = runWithoutPods({ ...noted(held(content.job, 'queue'), { clears, stamp: undefined }), status: {} });
  const actions = nextActions({ ...lineage, runs: [newcomer, ...lineage.runs] }, { now });
  const stops = actions.flatMap((action) =>
    action.do === 'remove' && unfinished.includes(action.target) ? action.target : [],
  );
  const wait = actions.find((action) => action.do === 'wait')?.wait;
  return { is: 'start', cause, hold: 'queue', clears, stops, behind: wait?.for === 'run' ? wait.attempt : undefined };
}
