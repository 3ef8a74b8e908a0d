// The one function that says what a lineage needs next. The worker carries its actions out.
import { withoutKeys } from '../../cluster/edit.ts';
import { createdAt } from '../../cluster/metadata.ts';
import {
  asDeclared,
  canBeCompleted,
  confirmed,
  encode,
  hasLostItsHold,
  isOverridden,
  manifestOf,
  withoutOverrides,
} from '../model/codec.ts';
import { underLostKey } from '../model/content/inputs.ts';
import { endOfJob, isHook, isPaused, withSpec } from '../model/job.ts';
import {
  departedBeside,
  executionsIn,
  isAwaited,
  isOwnProof,
  isProvisional,
  type Lineage,
  newestFirst,
  nextSequence,
  standsFor,
  unfinishedIn,
  wantedIn,
  withoutQueue,
} from '../model/lineage.ts';
import {
  contentOf,
  type Execution,
  holdOn,
  isFinished,
  isIn,
  type Orphan,
  type StandIn,
  type StoredJob,
} from '../model/members.ts';
import { limitPassed } from '../model/orphans.ts';
import { currentOutcome } from '../model/outcome.ts';
import { endOf } from '../model/pods.ts';
import type { Action, Circumstances } from './circumstances.ts';
import { cleanUp, revisionWithoutJob } from './cleanup.ts';
import { claimCopies } from './copy.ts';
import { expiryOf } from './expiry.ts';
import { following, unrenamed } from './form.ts';
import { decideLate } from './late.ts';
import { withOwnersRestored } from './ownership.ts';
import { DEFAULT_POLICY } from './policy.ts';
import { advanceQueue } from './queue.ts';
import { stepsOfSkip } from './skip.ts';

/** Under `failed-pods: Keep`, as long as the migration's history. */
const KEPT_FAILURE_MS = 30 * 24 * 3_600_000;
/** A name is free for a moment while a stand-in takes it. */
const NAME_GAP_MS = 3000;
const COMMAND_MS = 10_000;
const WATCH_LAG_MS = 3000;
/** Long enough for the rest of a backup to arrive. */
const SETTLING_MS = 6000;
/** A run under another name that has not begun its work by then is taken to be stuck. */
const IMAGE_PULL_MS = 60_000;

export function nextActions(lineage: Lineage, given: Partial<Circumstances> & { now: number }): Action[] {
  const circumstances = { policy: DEFAULT_POLICY, canCreate: true, departed: [], uninstalled: [], ...given };
  const claiming = claimCopies(lineage);
  if (claiming.length > 0) return claiming;
  const skipping = finishSkip(lineage, circumstances);
  if (skipping.length > 0) return skipping;
  const placing = place(lineage, circumstances);
  if (placing.length > 0) return placing;
  const tidying = cleanUp(lineage, circumstances);
  const doomed = new Set(tidying.flatMap((action) => (action.do === 'remove' ? action.on : [])));
  const others = [
    ...(circumstances.retention ? keepBooks(lineage, circumstances) : []),
    ...(circumstances.retention ? count(lineage) : []),
    ...redeploy(lineage, circumstances),
    ...reportBypass(lineage),
    ...lineage.orphans.flatMap((orphan) => tend(orphan, lineage, circumstances)),
    ...lineage.jobs.flatMap((job) => (job.is === 'stand-in' ? settle(job, lineage, circumstances) : [])),
    ...endLingering(lineage),
    ...lineage.jobs.flatMap((job) => amend(job, lineage)),
    ...moveQueue(lineage, circumstances),
    ...lineage.jobs.flatMap(restoreOwners),
  ];
  return [...tidying, ...others.filter(({ on }) => !(on && doomed.has(on)))];
}

/** A jobgate that may not create Jobs leaves the steps to the command, and only then stops the runs as for any newer Job. */
function finishSkip(lineage: Lineage, { canCreate, now }: Circumstances): Action[] {
  const steps = stepsOfSkip(lineage);
  const [latest] = lineage.jobs;
  if (canCreate || !latest || steps.length === 0) return steps.map((step) => ({ do: 'skip', on: step.on, step }));
  const at = createdAt(latest.job) + COMMAND_MS;
  return now < at ? [{ do: 'revisit', at }] : [];
}

/** Writers that race are numbered in the order of their reviews, but the one that was stored last is to run last. */
function place(lineage: Lineage, { arrivals, now }: Circumstances): Action[] {
  const renamed = lineage.jobs.filter((job) => job.isRenamed && !job.isRestored && holdOn(job) !== 'facts');
  if (!arrivals || renamed.length < 2 || !renamed.some(holdOn)) return [];
  const isUnseen = ({ uid, job }: StoredJob): boolean => !arrivals.includes(uid) && now - createdAt(job) < WATCH_LAG_MS;
  if (renamed.some(isUnseen)) return [{ do: 'revisit', at: now + WATCH_LAG_MS }];
  const [last] = arrivals.flatMap((uid) => lineage.jobs.filter((job) => job.uid === uid));
  if (!last || !renamed.includes(last) || !holdOn(last)) return [];
  const isOutranked = renamed.some((job) => job !== last && job.sequence >= last.sequence);
  return isOutranked ? [{ do: 'mark', on: last, marks: { sequence: nextSequence(lineage) } }] : [];
}

function moveQueue(lineage: Lineage, circumstances: Circumstances): Action[] {
  const undecided = executionsIn(lineage).findLast(({ hold, isDeleting }) => hold === 'facts' && !isDeleting);
  if (undecided) return [decideLate(undecided, lineage, circumstances)];

  const { next, outdated, going, doubt } = advanceQueue(lineage, circumstances.uninstalled.length > 0);
  // Nothing gives way to a write that may have been refused.
  if (next && doubt?.for === 'commit') return [{ do: 'wait', on: next, wait: doubt }];
  const because = { is: 'gave way', to: lineage.jobs[0]?.name ?? '' } as const;
  const removals = outdated.map((on): Action => ({ do: 'remove', on, because }));
  if (!next) return removals;
  const run = [...going, ...outdated].find(({ phase }) => phase !== 'Queued');
  const wait = run ? { for: 'run' as const, run } : doubt;
  if (wait) return [...removals, { do: 'wait', on: next, wait }];
  const { now, inputs } = circumstances;
  const at = earliestStart(next, lineage);
  return [...removals, now < at ? { do: 'revisit', at } : { do: 'start', on: next, inputs, now }];
}

/** These waits are too short to tell anyone about, and a watch usually ends them sooner. */
function earliestStart({ job, isRestored, declared }: Execution, { relatives }: Lineage): number {
  // The controller may still be making a pod for an earlier Job of this name, but not once it has seen this one.
  const isUnseen = !job.status?.startTime && !isPaused(declared) && !job.spec.managedBy;
  const own = isRestored || isUnseen ? createdAt(job) + SETTLING_MS : 0;
  const starting = relatives.filter(({ phase }) => phase === 'Starting');
  return Math.max(own, ...starting.map(({ startedAt = '' }) => Date.parse(startedAt) + IMAGE_PULL_MS || 0));
}

function amend(on: StoredJob, lineage: Lineage): Action[] {
  const { job } = on;
  if (on.isDeleting) return [];
  // The record of a skip had its TTL set aside until the skip was carried out.
  const { ttlSecondsAfterFinished } = on.declared.spec;
  if (job.spec.ttlSecondsAfterFinished !== ttlSecondsAfterFinished && !on.overrules)
    return [{ do: 'amend', on, job: withSpec(job, { ttlSecondsAfterFinished }) }];
  if (on.is === 'stand-in')
    return isProvisional(on) && isIn('Succeeded', standsFor(on, lineage))
      ? [{ do: 'amend', on, job: confirmed(job) }]
      : [];
  // Its deadline was put back by the length of its hold, which GitOps tools see as drift.
  const hasLaterDeadline = endOfJob(job) && isOverridden(job) && !on.hold && !hasLostItsHold(job);
  return hasLaterDeadline ? [{ do: 'amend', on, job: withoutOverrides(asDeclared(job)) }] : [];
}

function restoreOwners(on: StoredJob): Action[] {
  const managedFields = on.isRenamed || on.isDeleting ? undefined : withOwnersRestored(on.job);
  return managedFields ? [{ do: 'restore owners', on, managedFields }] : [];
}

/** Nothing else would ever end the sidecars of an earlier run. */
function endLingering(lineage: Lineage): Action[] {
  const [latest] = lineage.jobs;
  const earlier = executionsIn(lineage).filter((run) => run !== wantedIn(lineage) && !isAwaited(run, lineage));
  const because = { is: 'gave way', to: latest?.name ?? '' } as const;
  return earlier.flatMap((on) =>
    on.lingering.length > 0 && isFinished(on) && !on.isDeleting ? { do: 'remove', on, because } : [],
  );
}

/** A waiting stand-in ends as the run that it stands for does. */
function settle(standIn: StandIn, lineage: Lineage, { departed, canCreate }: Circumstances): Action[] {
  if (standIn.state !== 'waiting' || standIn.isDeleting) return [];
  const present = standsFor(standIn, lineage);
  if (present && !isFinished(present) && (present.is === 'orphan' || !present.isDeleting)) return [];
  // A short TTL may have removed the run before the worker came to look.
  const run = present ?? departed.find(({ uid }) => uid === standIn.runUid);
  const hasSucceeded = run?.is === 'stand-in' ? run.state === 'succeeded' : isIn('Succeeded', run);
  if (hasSucceeded && canBeCompleted(standIn.job)) return [{ do: 'complete', on: standIn }];
  if (!hasSucceeded || !canCreate) return [{ do: 'fail', on: standIn }];
  return [
    { do: 'complete', on: standIn, replacement: encode(manifestOf(standIn.job), { ...standIn, state: 'succeeded' }) },
  ];
}

/** Some waiters count succeeded pods instead of reading conditions. The Job controller leaves a finished Job alone. */
function count(lineage: Lineage): Action[] {
  if (unfinishedIn(lineage).length > 0) return [];
  return lineage.jobs.flatMap((on) => {
    if (on.is !== 'stand-in' || on.isDeleting || on.job.status?.succeeded || on.declared.spec.completions === 0)
      return [];
    const isWell =
      endOfJob(on.job)?.result === 'Succeeded' && !isProvisional(on) && !isIn('Failed', standsFor(on, lineage));
    return isWell ? { do: 'count', on } : [];
  });
}

function redeploy({ jobs: [on] }: Lineage, { redeployAt: at, now }: Circumstances): Action[] {
  if (!on || at === undefined) return [];
  return [now < at ? { do: 'revisit', at } : { do: 'redeploy', on }];
}

/** No controller looks after an orphan, so the worker enforces its Job's limits and removes it when it has ended. */
function tend(orphan: Orphan, lineage: Lineage, { now, emptySince }: Circumstances): Action[] {
  const { terms, phase, startedAt = '' } = orphan;
  if (!terms) return [];
  const limit = limitPassed(orphan, now);
  if (limit) return [{ do: 'remove', on: orphan, because: { is: 'limit', limit } }];
  if (!isFinished(orphan)) return terms.deadline && terms.deadline > now ? [{ do: 'revisit', at: terms.deadline }] : [];

  const isLatestFailure = !lineage.orphans.some(
    (other) => other.phase === 'Failed' && (other.startedAt ?? '') > startedAt,
  );
  const keptUntil = Date.parse(startedAt) + KEPT_FAILURE_MS;
  if (phase === 'Failed' && terms.keepsFailure && isLatestFailure && now < keptUntil)
    return [{ do: 'revisit', at: keptUntil }];
  // It is the pod of the latest Job in all but name, and goes when that Job's own pod would.
  const [latest] = lineage.jobs;
  if (phase === 'Succeeded' && latest && !latest.isRenamed && !latest.isDeleting && wantedIn(lineage) === orphan) {
    const at = expiryOf(latest.job);
    if (at === undefined) return [];
    if (now < at) return [{ do: 'revisit', at }];
  }
  const gapEnd = latest?.isDeleting ? now + NAME_GAP_MS : (emptySince ?? 0) + NAME_GAP_MS;
  if (phase === 'Succeeded' && now < gapEnd) return [{ do: 'revisit', at: gapEnd }];
  const isOnlyProof = lineage.jobs.some((job) => amend(job, lineage).length > 0);
  return isAwaited(orphan, lineage) || isOnlyProof ? [] : [{ do: 'remove', on: orphan, because: { is: 'ended' } }];
}

/** Writes down what would be lost if a newer Job were deleted, by a TTL for one. */
function keepBooks(lineage: Lineage, { departed, declared, inputs, waiter, canCreate }: Circumstances): Action[] {
  const [latest] = lineage.jobs;
  if (!latest) return [];
  // Whoever deletes the Job that has the declared name wants the next apply to run, even if it was only a stand-in.
  const gone = departedBeside(latest, departed)
    .filter((job) => !holdOn(job))
    .map((job): StoredJob => (job.is === 'stand-in' && !job.isRenamed ? { ...job, runUid: undefined } : job));
  const seen = { ...lineage, jobs: [...lineage.jobs, ...gone].sort(newestFirst) };
  const standing = [seen, withoutQueue(seen)].flatMap((each) => [each.jobs[0], wantedIn(each)]);
  const isOutdated = (job: StoredJob): boolean =>
    job.isRenamed &&
    isOwnProof(job) &&
    !job.isSuperseded &&
    !holdOn(job) &&
    !isRival(job, seen) &&
    !standing.includes(job);
  const actions = lineage.jobs
    .filter(isOutdated)
    .map((on): Action => ({ do: 'mark', on, marks: { isSuperseded: true } }));

  if (latest.isDeleting) return actions;
  const record = revisionWithoutJob(lineage);
  if (record && declared?.get(record.uid)?.includes(latest.declaredName))
    actions.push({ do: 'mark', on: latest, marks: { lastRevision: record.revision } });

  const outcome = currentOutcome(lineage);
  if (outcome.is === 'not run') return actions;
  const { by } = outcome;
  // A run that is still at work can be asked for again, and a backup must then restore it as the latest.
  if (by.is === 'execution' && by.isSuperseded && by !== seen.jobs[0] && by === wantedIn(seen))
    actions.push({ do: 'mark', on: by, marks: { isSuperseded: false } });
  // Until a pod has started, the ConfigMaps can still change what it will read.
  const hasStarted = by.is !== 'orphan' && (isIn('Running', by) || isFinished(by));
  if (hasStarted && !isHook(by.job) && Object.keys(inputs ?? {}).some((use) => !Object.hasOwn(by.inputs ?? {}, use))) {
    const recorded = withoutKeys(by.inputs, underLostKey(by.inputs, inputs));
    actions.push({ do: 'mark', on: by, marks: { inputs: { ...inputs, ...recorded } } });
  }
  if (waiter && seen.jobs.every((job) => job.isRenamed && holdOn(job) !== 'facts')) {
    const form = {
      ...unrenamed(contentOf(latest), latest.migration),
      stamp: latest.stamp,
      ...following(outcome, 'as done'),
    };
    const standIn = canCreate ? encode(manifestOf(latest.job), form) : undefined;
    actions.push({ do: 'alias', on: latest, standIn, run: by, waiter });
  }
  return actions;
}

/** Writers that raced with the same content share a sequence number, and neither outdates the other. */
function isRival(job: StoredJob, { jobs: [latest, ...older] }: Lineage): boolean {
  const tied = older.filter(({ sequence }) => sequence === latest?.sequence);
  return tied.includes(job) && tied.every(({ hash }) => hash === latest?.hash);
}

/** While jobgate is down, an installer may create the declared name beside a renamed run or an orphan, or undo a hold. */
function reportBypass(lineage: Lineage): Action[] {
  const [latest] = lineage.jobs;
  if (!latest || latest.isRenamed || (latest.hash && !hasLostItsHold(latest.job))) return [];
  const orphans = lineage.orphans.filter(({ terms }) => terms);
  const run = executionsIn(lineage).find((each) => each !== latest);
  const beside = [...(run ? [run] : []), ...orphans].find((each) => {
    const endedAt = each.is === 'orphan' ? endOf(each.pods, each.working) : endOfJob(each.job)?.at;
    return each.phase === 'Running' || Date.parse(endedAt ?? '') > createdAt(latest.job);
  });
  const isRepeat = run !== undefined && !latest.hash && !isHook(latest.job) && !(run.isSuperseded && isFinished(run));
  return isRepeat || beside ? [{ do: 'report bypass', on: latest, beside }] : [];
}
