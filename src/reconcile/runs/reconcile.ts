// One pass over one migration: read what was committed, ask the domain what comes next, record it, and do it.
import type { Cluster } from '../../cluster/client.ts';
import { hasStatus } from '../../cluster/errors.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import { createdAt, formatRef, type NamespacedRef } from '../../cluster/metadata.ts';
import { isPending, owningRelease } from '../../helm/records.ts';
import { type Action, type Circumstances, nextActions, type Retention } from '../../migrations/decide/actions.ts';
import { isUnaccountedFor } from '../../migrations/decide/cleanup.ts';
import { type Policy, policyOf } from '../../migrations/decide/policy.ts';
import {
  lookUpHistory,
  lookUpNamespace,
  lookUpRelease,
  lookUpWaiter,
  readInputs,
  readLineage,
} from '../../migrations/io/observe.ts';
import { configMapsOf } from '../../migrations/model/content/inputs.ts';
import type { Departed, History, Lineage } from '../../migrations/model/lineage.ts';
import { isFinished, isPaused, type Run } from '../../migrations/model/run.ts';
import type { Reporter } from '../reporter.ts';
import type { Memo, Memory } from './memory.ts';
import { perform, REPORT_HOLD_AFTER_MS } from './perform.ts';
import { record } from './record.ts';

/** No watch tells of a container that ends, or of a pod that has lost its Job, so a held run is looked at this often. */
const HELD_POLL_MS = 1000;
/** Behind a run that is at work, which may be for hours. A watch tells of the usual end, that of its Job or orphan. */
const QUEUED_POLL_MS = 5000;
const SLOW_POLL_MS = 30_000;
/** An installer creates the workload that waits for a Job in the same command, or soon after. */
const WAITER_WINDOW_MS = 60_000;

export interface RunSettings {
  /** Empty for the whole cluster. */
  namespaces: string[];
  /** False outside `enforce` mode, where the worker only finishes what was begun: holds, orphans and stand-ins. */
  tidies: boolean;
  retention: Retention;
  historyDays: number;
  defaults: Policy;
  sidecars: string[];
  readsRecords: boolean;
  createsJobs: boolean;
}

const UNREADABLE: History = { is: 'failed', cause: "Helm's records are not read", isLasting: true };

/** Resolves to the milliseconds after which the migration wants another pass, if it does. */
export async function reconcile(
  cluster: Cluster,
  ref: NamespacedRef,
  memory: Memory,
  settings: RunSettings,
  reporter: Reporter,
): Promise<{ again?: number; countsInputs: boolean }> {
  const key = formatRef(ref);
  const memo = memory.memo(key);
  const { uninstalled = [], sightings } = memo;
  const read = (): Promise<Lineage> =>
    readLineage(cluster, ref, { sidecars: settings.sidecars, withDeclared: true, withEnded: true });
  const firstRead = await read();
  const histories = await readHistories(cluster, firstRead, settings.readsRecords);
  let lineage = { ...firstRead, histories };
  const now = Date.now();
  const isAbsent = [...lineage.runs, ...lineage.orphans].some((attempt) => isUnaccountedFor(attempt, lineage));
  memo.absentSince = isAbsent ? (memo.absentSince ?? now) : undefined;
  const surroundings = await readSurroundings(cluster, ref, lineage, memo, settings, now);
  const retention = settings.tidies ? settings.retention : undefined;
  const departed = (): Departed[] =>
    memory.departed(key).filter(({ uid }) => !lineage.runs.some((run) => run.uid === uid));
  const decide = (): Action[] =>
    nextActions(lineage, {
      ...surroundings,
      now,
      retention,
      departed: departed(),
      uninstalled,
      absentSince: memo.absentSince,
    });

  let actions = decide();
  if (actions.some(isDrastic)) {
    // Jobs and records cannot be read at one instant. An upgrade between the two reads would look like a release
    // without its Job, so both orders must agree. This also spares a run that has started since.
    const first = new Set(actions.filter(isDrastic).map(describe));
    lineage = { ...(await read()), histories };
    actions = decide();
    if (actions.some((action) => isDrastic(action) && !first.has(describe(action))))
      return { again: 0, countsInputs: false };
  }

  const statuses = [...histories.values()].map((history) => ifKnown(history)?.[0].status);
  // Helm writes a ConfigMap before its Job, which is not stale in between.
  const inputs = statuses.some(isPending) ? undefined : surroundings.inputs;
  const observation = {
    ref,
    lineage,
    departed: departed(),
    actions,
    inputs,
    isUninstalled: uninstalled.length > 0,
    now,
  };
  const recording = settings.tidies ? record(cluster, observation, memo, settings.historyDays, reporter) : undefined;
  await performAll(actions, recording, (action) => perform(cluster, ref, action, settings.createsJobs, reporter));
  const expiresAt = await recording;

  const [latest] = lineage.runs;
  if (surroundings.knowsWaiter) memo.searched = { uid: latest?.uid, at: now };
  const isStillUninstalling = statuses.includes('uninstalling') || actions.some((action) => action.do === 'remove');
  if (memo.uninstalled === uninstalled && !isStillUninstalling) memo.uninstalled = undefined;
  const isOver = !latest && lineage.orphans.length === 0 && expiresAt === undefined;
  if (isOver && memo.sightings === sightings) memory.memos.delete(key);

  const times = [
    expiresAt,
    ...actions.map((action) => nextLookFor(action, now)),
    nextPoll(lineage, surroundings.mayGetWaiter, now),
  ];
  const at = Math.min(...times.flatMap((time) => time ?? []));
  return {
    again: Number.isFinite(at) ? Math.max(at - now, 0) : undefined,
    countsInputs: surroundings.inputs !== undefined,
  };
}

/** The record comes before a removal, which erases what it tells. Neither it nor a refused chore holds up a release. */
async function performAll(
  actions: Action[],
  recording: Promise<unknown> | undefined,
  act: (action: Action) => Promise<void>,
): Promise<void> {
  const recorded = Promise.allSettled([recording]);
  let refusal: unknown;
  for (const action of actions) {
    if (action.do === 'remove') await recorded;
    await act(action).catch((error: unknown) => {
      if (!hasStatus(error, 403) || (action.do === 'remove' && !isFinished(action.target))) throw error;
      refusal ??= error;
    });
  }
  if (refusal) throw refusal;
}

/** These cannot be taken back. */
function isDrastic(action: Action): boolean {
  return action.do === 'fail' || (action.do === 'remove' && action.because.is !== 'retention');
}

function describe(action: Action): string {
  return `${action.do} ${'target' in action ? action.target.uid : 'run' in action && action.run.uid}`;
}

async function readHistories(
  cluster: Cluster,
  { runs, orphans }: Lineage,
  mayRead: boolean,
): Promise<Map<string, History>> {
  const releases = new Map(
    [...runs, ...orphans].flatMap(({ stamp }) => (stamp ? [[formatRef(stamp.release), stamp.release]] : [])),
  );
  const histories = new Map<string, History>();
  for (const [key, release] of releases) {
    const history = mayRead ? await lookUpHistory(cluster, release) : UNREADABLE;
    if (history.is === 'failed' && !history.isLasting) throw new Error(history.cause);
    histories.set(key, history);
  }
  return histories;
}

async function readSurroundings(
  cluster: Cluster,
  ref: NamespacedRef,
  { runs }: Lineage,
  memo: Memo,
  settings: RunSettings,
  now: number,
): Promise<
  Pick<Circumstances, 'policy' | 'inputs' | 'history' | 'waiter'> & { knowsWaiter: boolean; mayGetWaiter: boolean }
> {
  const [latest] = runs;
  if (!latest) return { policy: settings.defaults, knowsWaiter: false, mayGetWaiter: false };
  const namespace = await lookUpNamespace(cluster, ref.namespace);
  if (namespace.is === 'failed' && !namespace.isLasting) throw new Error(namespace.cause);
  const policy = policyOf(latest.job, ifKnown(namespace), settings.defaults);
  const undecided = runs.findLast(({ hold }) => hold === 'facts');
  const countsInputs = settings.tidies && policy.inputs === 'ConfigMaps' && configMapsOf(latest.job).length > 0;
  const seeksWaiters = settings.tidies && !policy.strategy && latest.isSuffixed;
  const looksForWaiter = seeksWaiters && mayHaveUnseenWaiter(latest, memo, now);
  const [inputs, release, waiter] = await Promise.all([
    countsInputs ? readInputs(cluster, ref.namespace, latest.job) : undefined,
    undecided && (settings.readsRecords ? lookUpRelease(cluster, undecided.job) : { history: UNREADABLE }),
    looksForWaiter ? lookUpWaiter(cluster, ref) : undefined,
  ]);
  if (waiter?.is === 'failed' && !waiter.isLasting && !latest.hold) throw new Error(waiter.cause);
  const knowsWaiter = waiter !== undefined && waiter.is !== 'failed' && !undecided;
  const mayGetWaiter = seeksWaiters && mayYetGetWaiter(latest, now);
  return { policy, inputs, history: release?.history, waiter: ifKnown(waiter), knowsWaiter, mayGetWaiter };
}

/** Admission looks for waiters only before a first run. That is enough for Helm, which creates workloads before Jobs. */
function mayHaveUnseenWaiter(latest: Run, { searched }: Memo, now: number): boolean {
  if (searched?.uid !== latest.uid) return !owningRelease(latest.job) || latest.origin.reason !== 'first run';
  // A run changes several times a second as it starts and ends, and each look lists the namespace's workloads.
  return mayYetGetWaiter(latest, now) && now - searched.at >= HELD_POLL_MS;
}

function mayYetGetWaiter({ job }: Run, now: number): boolean {
  return !owningRelease(job) && now - createdAt(job) < WAITER_WINDOW_MS;
}

function nextLookFor(action: Action, now: number): number | undefined {
  if (action.do === 'revisit') return action.at;
  if (action.do !== 'wait') return undefined;
  if (action.wait.for === 'run' && action.wait.attempt.phase === 'Running') return now + QUEUED_POLL_MS;
  if (action.wait.for === 'run' || action.wait.for === 'facts') return now + HELD_POLL_MS;
  const reportAt = createdAt(action.run.job) + REPORT_HOLD_AFTER_MS;
  return now < reportAt ? reportAt : now + SLOW_POLL_MS;
}

/** Polls slow down as the Job ages, because a Job that has not started in an hour will not start this second. */
function nextPoll({ runs, orphans }: Lineage, mayGetWaiter: boolean, now: number): number | undefined {
  const [latest] = runs;
  const isUnwatched =
    runs.some((run) => run.role === 'run' && !isFinished(run) && run.phase !== 'Running' && !isPaused(run.job)) ||
    orphans.some((orphan) => !isFinished(orphan));
  if (!isUnwatched && !mayGetWaiter) return undefined;
  return now + Math.min(Math.max(latest ? now - createdAt(latest.job) : SLOW_POLL_MS, HELD_POLL_MS), SLOW_POLL_MS);
}
