// The one function that says what a lineage needs next. The worker carries its actions out, and admission asks it
// what would happen to a new run.
import { ifKnown } from '../../cluster/lookup.ts';
import { annotationOf, createdAt } from '../../cluster/metadata.ts';
import { owningRelease } from '../../helm/records.ts';
import { contentOf } from '../model/codec.ts';
import type { Digests } from '../model/content/inputs.ts';
import { LAST_APPLIED_ANNOTATION, UNCOMMITTED_PADDING } from '../model/keys.ts';
import {
  type Departed,
  departedBeside,
  type History,
  historyOf,
  type Lineage,
  newestFirst,
  runBehind,
  unfinishedIn,
  wantedRun,
} from '../model/lineage.ts';
import { limitPassed, type Orphan } from '../model/orphans.ts';
import { type Attempt, endOfJob, isFinished, type Run, type Stamp } from '../model/run.ts';
import { cleanUp, lastRevisionOf, type Removal } from './cleanup.ts';
import { evidenceIn, weigh, withoutQueue } from './evidence.ts';
import { DEFAULT_POLICY, type Policy } from './policy.ts';

export interface Retention {
  runs: number;
  receipts: number;
}

/** What the worker knows besides the lineage. */
export interface Circumstances {
  now: number;
  policy: Policy;
  /** Absent when nothing is to be tidied, as in `warn` mode. Holds are released either way. */
  retention?: Retention;
  departed: Departed[];
  /** Releases whose uninstall a watch saw. */
  uninstalled: string[];
  /** Since when a release has had no record that accounts for its runs, if it has none now. */
  absentSince?: number;
  /** The digests of the ConfigMaps as they are now, under `inputs: ConfigMaps`. */
  inputs?: Digests;
  /** The records of the release of a Job that was held for lack of facts. */
  history?: History;
  /** Something that waits for a renamed Job by its declared name. */
  waiter?: string;
}

/** Why a held Job is not released yet. */
export type Wait = { for: 'run'; attempt: Attempt } | { for: 'commit' | 'facts' | 'records' | 'release' };

export type Action =
  /** Deletes a Job with its pods, or the pods of an orphan. */
  | { do: 'remove'; target: Run | Orphan; because: Removal }
  /** Deletes the pods of a Job that outlives its TTL. */
  | { do: 'expire pods'; run: Run }
  | { do: 'release'; run: Run; inputs?: Digests }
  | { do: 'wait'; run: Run; wait: Wait }
  /** Gives a Job that was held for lack of facts its place, or turns it into a receipt. */
  | { do: 'decide'; run: Run; sequence: number; stamp?: Stamp; standsFor?: Run }
  | { do: 'complete' | 'fail' | 'supersede'; run: Run }
  | { do: 'note revision'; run: Run; revision: number }
  | { do: 'note inputs'; run: Run; inputs: Digests }
  | { do: 'alias'; run: Run; standsFor: Attempt; waiter: string }
  | { do: 'report bypass'; run: Run; beside?: Attempt }
  | { do: 'revisit'; at: number };

export function nextActions(lineage: Lineage, given: Partial<Circumstances> & { now: number }): Action[] {
  const circumstances = { policy: DEFAULT_POLICY, departed: [], uninstalled: [], ...given };
  const tidying = cleanUp(lineage, circumstances);
  const doomed = new Set<Attempt>(tidying.flatMap((action) => (action.do === 'remove' ? action.target : [])));
  const others = [
    ...(circumstances.retention ? keepBooks(lineage, circumstances) : []),
    ...reportBypass(lineage),
    ...lineage.orphans.flatMap((orphan) => tend(orphan, lineage, circumstances)),
    ...lineage.runs.flatMap((run) => settle(run, lineage, circumstances)),
    ...advanceQueue(lineage, circumstances),
  ];
  const subjectOf = (action: Action): Attempt | undefined =>
    'target' in action ? action.target : 'run' in action ? action.run : undefined;
  return [...tidying, ...others.filter((action) => !doomed.has(subjectOf(action) as Attempt))];
}

/** At most one run waits, the newest. It starts once nothing else has a pod or can get one. */
function advanceQueue(lineage: Lineage, circumstances: Circumstances): Action[] {
  const [latest] = lineage.runs;
  if (!latest) return [];
  const undecided = lineage.runs.findLast(({ hold, isDeleting }) => hold === 'facts' && !isDeleting);
  if (undecided) return [decide(undecided, lineage, circumstances)];

  const wanted = wantedRun(lineage);
  const next = lineage.runs.find((run) => run === wanted && run.hold && !run.isDeleting && !isFinished(run));
  if (next?.hold === 'commit' && !isCommitted(next, lineage))
    return [{ do: 'wait', run: next, wait: { for: 'commit' } }];

  const clears = next?.clears ?? (next ? 'idle' : latest.clears);
  const earlier = unfinishedIn(lineage).filter((attempt) => attempt !== wanted);
  const removals = earlier.flatMap((target): Action[] => {
    const { phase } = target;
    // A run with no working container gives way: the fix must not queue behind the fault.
    const givesWay =
      phase === 'Queued' || (phase === 'Starting' && clears) || (phase === 'Running' && clears === 'all');
    return givesWay ? [{ do: 'remove', target, because: { is: 'gave way', to: latest.name } }] : [];
  });
  if (!next) return removals;

  const [attempt] = earlier.filter(({ phase }) => phase !== 'Queued');
  const wait: Wait | undefined = attempt ? { for: 'run', attempt } : waitForRelease(next, lineage, circumstances);
  const { inputs } = circumstances;
  return [...removals, wait ? { do: 'wait', run: next, wait } : { do: 'release', run: next, inputs }];
}

/**
 * Helm says `deployed` only if its write passed. A later revision that sent no write also wants this content,
 * unless the content only adds fields: Helm does not take back what a failed revision added.
 */
function isCommitted(run: Run, lineage: Lineage): boolean {
  // kubectl's write went by unreviewed, and replaced the text that jobgate had padded.
  if (annotationOf(run.job, LAST_APPLIED_ANNOTATION)?.endsWith(UNCOMMITTED_PADDING) === false) return true;
  const revision = run.stamp?.revision ?? 0;
  return (ifKnown(historyOf(run, lineage)) ?? []).some(
    (record) =>
      (record.status === 'deployed' && record.revision === revision) ||
      (record.status === 'deployed' && record.revision > revision && !run.origin.onlyAdds),
  );
}

/** A queued run must not slip through while its release is being rolled back or uninstalled. */
function waitForRelease(run: Run, lineage: Lineage, { uninstalled }: Circumstances): Wait | undefined {
  const history = historyOf(run, lineage);
  if (!run.stamp || (history.is === 'failed' && history.isLasting)) return undefined;
  // Helm itself deletes a Job that has its declared name, so one that is still here is still wanted.
  if (history.is !== 'known') return run.isSuffixed || uninstalled.length > 0 ? { for: 'records' } : undefined;
  const [{ status, revision }] = history.value;
  const isUndone = status.startsWith('uninstall') || (status === 'pending-rollback' && revision > run.stamp.revision);
  return isUndone ? { for: 'release' } : undefined;
}

/** Makes the decision that admission had no facts for, on the records as they were then. */
function decide(run: Run, lineage: Lineage, { history, policy, inputs }: Circumstances): Action {
  const isNeeded = owningRelease(run.job) !== undefined;
  if (!history || (isNeeded && history.is === 'failed' && !history.isLasting)) {
    return { do: 'wait', run, wait: { for: 'facts' } };
  }
  const [current, ...older] = (ifKnown(history) ?? []).filter(
    ({ secret }) => !(createdAt(secret) > createdAt(run.job)),
  );
  const then: History = current ? { is: 'known', value: [current, ...older] } : { is: 'absent' };
  const earlier = lineage.runs.slice(lineage.runs.indexOf(run) + 1);
  const weighed = weigh({ ...contentOf(run), inputs }, { ...lineage, runs: earlier }, then, policy.ignore);
  return {
    do: 'decide',
    run,
    sequence: (earlier[0]?.sequence ?? 0) + 1,
    stamp: current && { release: current.release, revision: current.revision, recordUid: current.uid },
    standsFor: 'run' in weighed && run.origin.reason !== 'rerun' ? weighed.run : undefined,
  };
}

/** A waiting stand-in ends as the run that it stands for does. */
function settle(standIn: Run, lineage: Lineage, { departed }: Circumstances): Action[] {
  const { completions, activeDeadlineSeconds } = standIn.job.spec;
  const isSettled = isFinished(standIn) || completions === 0 || activeDeadlineSeconds;
  if (standIn.role === 'run' || standIn.isDeleting || isSettled) return [];
  const present = runBehind(standIn, lineage);
  const isDeleted = lineage.runs.some((run) => run === present && run.isDeleting);
  if (present && !isFinished(present) && !isDeleted) return [];
  // A short TTL may have removed the run before the worker came to look.
  const run = present ?? departed.find(({ uid }) => uid === standIn.runUid);
  return [{ do: run?.phase === 'Succeeded' ? 'complete' : 'fail', run: standIn }];
}

/** Under `failed-pods: Keep`, as long as the migration's history. */
const KEPT_FAILURE_MS = 30 * 24 * 3_600_000;

/** No controller looks after an orphan, so the worker enforces its Job's limits and removes it when it has ended. */
function tend(orphan: Orphan, lineage: Lineage, { now }: Circumstances): Action[] {
  const { terms, phase, startedAt = '' } = orphan;
  if (!terms) return [];
  const limit = limitPassed(orphan, now);
  if (limit) return [{ do: 'remove', target: orphan, because: { is: 'limit', limit } }];
  if (!isFinished(orphan)) return terms.deadline && terms.deadline > now ? [{ do: 'revisit', at: terms.deadline }] : [];

  const isAwaited = lineage.runs.some((run) => run.runUid === orphan.uid && !isFinished(run));
  const isLatestFailure = !lineage.orphans.some(
    (other) => other.phase === 'Failed' && (other.startedAt ?? '') > startedAt,
  );
  const keptUntil = Date.parse(startedAt) + KEPT_FAILURE_MS;
  if (phase === 'Failed' && terms.keepsFailure && isLatestFailure && now < keptUntil)
    return [{ do: 'revisit', at: keptUntil }];
  return isAwaited ? [] : [{ do: 'remove', target: orphan, because: { is: 'ended' } }];
}

/** Writes down what would be lost if a newer Job were deleted, by a TTL for one. */
function keepBooks(lineage: Lineage, { departed, inputs, waiter }: Circumstances): Action[] {
  const { runs } = lineage;
  const [latest] = runs;
  if (!latest) return [];
  // Whoever deletes the Job that has the declared name wants the next apply to run, even if it was only a stand-in.
  const gone = departedBeside(latest, departed).map(
    (run): Run => (run.isSuffixed ? run : { ...run, role: 'run', runUid: undefined }),
  );
  const seen = [...runs, ...gone.filter(({ hold }) => !hold)].sort(newestFirst);
  const current = [evidenceIn(seen), evidenceIn(withoutQueue(seen))].map((evidence) => evidence?.run);
  const standing = [...current, wantedRun({ ...lineage, runs: seen })];
  const isOutdated = (run: Run): boolean =>
    run.isSuffixed &&
    (run.role === 'run' || run.isDone) &&
    !run.isSuperseded &&
    !run.hold &&
    !isRival(run, seen) &&
    !standing.includes(run);
  const actions = runs.filter(isOutdated).map((run): Action => ({ do: 'supersede', run }));

  if (latest.isDeleting) return actions;
  const revision = lastRevisionOf(latest, departed);
  if (latest.isSuffixed && latest.stamp && revision > lastRevisionOf(latest))
    actions.push({ do: 'note revision', run: latest, revision });

  const run = evidenceIn(runs)?.run;
  // Until a pod has started, the ConfigMaps can still change what it will read.
  const hasStarted = run && (run.phase === 'Running' || isFinished(run));
  if (run && hasStarted && Object.keys(inputs ?? {}).some((use) => !Object.hasOwn(run.inputs ?? {}, use))) {
    actions.push({ do: 'note inputs', run, inputs: { ...inputs, ...run.inputs } });
  }
  const standsFor = wantedRun(lineage);
  if (
    waiter &&
    standsFor &&
    !latest.isSuperseded &&
    seen.every(({ isSuffixed, hold }) => isSuffixed && hold !== 'facts')
  ) {
    actions.push({ do: 'alias', run: latest, standsFor, waiter });
  }
  return actions;
}

/** Writers that raced with the same content share a sequence number, and neither outdates the other. */
function isRival(run: Run, [latest, ...older]: Run[]): boolean {
  const tied = older.filter(({ sequence }) => sequence === latest?.sequence);
  return tied.includes(run) && tied.every(({ hash }) => hash === latest?.hash);
}

/** While jobgate is down, an installer does not find the renamed Job and creates the declared one, which runs again. */
function reportBypass({ runs }: Lineage): Action[] {
  const [latest, previous] = runs;
  if (!latest || latest.isSuffixed || latest.hash || !previous) return [];
  const earlier = runs.find((run) => run !== latest && run.role === 'run');
  if (!earlier || (earlier.isSuperseded && isFinished(earlier))) return [];
  const endedAt = Date.parse(endOfJob(earlier.job)?.at ?? '');
  const overlapped = earlier.phase === 'Running' || endedAt > createdAt(latest.job);
  return [{ do: 'report bypass', run: latest, beside: overlapped ? earlier : undefined }];
}
