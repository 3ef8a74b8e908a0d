// One pass over one migration: read what was committed, ask the domain what comes next, record it, and do it.
import type { Cluster } from '../../cluster/client.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import { createdAt, formatRef, type NamespacedRef } from '../../cluster/metadata.ts';
import { isPending, owningRelease } from '../../helm/records.ts';
import { type Action, type Circumstances, nextActions, type Retention } from '../../migrations/actions.ts';
import { isUnaccountedFor } from '../../migrations/cleanup.ts';
import { configMapsOf } from '../../migrations/content/inputs.ts';
import type { History, Lineage } from '../../migrations/lineage.ts';
import {
  lookUpHistory,
  lookUpNamespace,
  lookUpRelease,
  lookUpWaiter,
  readInputs,
  readLineage,
} from '../../migrations/observe.ts';
import { type Policy, policyOf } from '../../migrations/policy.ts';
import { isFinished, isPaused, type Run, runWithoutPods } from '../../migrations/run.ts';
import type { Reporter } from '../reporter.ts';
import type { Memory } from './memory.ts';
import { perform } from './perform.ts';
import { record } from './record.ts';

/** No watch tells of a container that ends, or of a pod that has lost its Job, so a held run is looked at this often. */
const HELD_POLL_MS = 1000;
const SLOW_POLL_MS = 30_000;
/** An installer creates the workload that waits for a Job in the same command, or soon after. */
const WAITER_WINDOW_MS = 60_000;
/** Well below the longest delay that a timer can hold. */
const MAX_DELAY_MS = 24 * 3_600_000;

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
  const uninstalled = memo.uninstalled ?? [];
  const read = (): Promise<Lineage> =>
    readLineage(cluster, ref, { sidecars: settings.sidecars, withDeclared: true, withEnded: true });
  let lineage = await read();
  const histories = await readHistories(cluster, lineage, settings.readsRecords);
  lineage = { ...lineage, histories };
  const now = Date.now();
  const isAbsent = [...lineage.runs, ...lineage.orphans].some((attempt) => isUnaccountedFor(attempt, lineage));
  memo.absentSince = isAbsent ? (memo.absentSince ?? now) : undefined;
  const surroundings = await readSurroundings(cluster, ref, lineage, settings, now);
  const circumstances = (): Circumstances => ({
    ...surroundings,
    now,
    retention: settings.tidies ? settings.retention : undefined,
    departed: memory
      .departed(key)
      .map(runWithoutPods)
      .filter(({ uid }) => !lineage.runs.some((run) => run.uid === uid)),
    uninstalled,
    absentSince: memo.absentSince,
  });
  let actions = nextActions(lineage, circumstances());

  if (actions.some(isDrastic)) {
    // Jobs and records cannot be read at one instant. An upgrade between the two reads would look like a release
    // without its Job, so both orders must agree. This also spares a run that has started since.
    lineage = { ...(await read()), histories };
    const first = new Set(actions.filter(isDrastic).map(describe));
    const second = nextActions(lineage, circumstances());
    if (second.some((action) => isDrastic(action) && !first.has(describe(action))))
      return { again: 100, countsInputs: false };
    actions = second;
  }

  const { departed, inputs } = circumstances();
  const isDeploying = [...histories.values()].some((history) => isPending(ifKnown(history)?.[0].status));
  const observation = {
    ref,
    lineage,
    departed,
    actions,
    inputs: isDeploying ? undefined : inputs,
    isUninstalled: uninstalled.length > 0,
    now,
  };
  // The record comes first, since a removal erases what it tells. But it must never hold up a release.
  const recording = settings.tidies ? record(cluster, observation, memo, settings.historyDays, reporter) : undefined;
  const recorded = Promise.allSettled([recording]);
  for (const action of actions) {
    if (action.do === 'remove') await recorded;
    await perform(cluster, ref, action, settings.createsJobs, reporter);
  }
  const expiresAt = await recording;

  const isEmpty = lineage.runs.length + lineage.orphans.length === 0;
  const isUninstalling = [...histories.values()].some((history) => ifKnown(history)?.[0].status === 'uninstalling');
  const isStillRemoving = actions.some((action) => action.do === 'remove');
  if (memo.uninstalled === uninstalled && !isUninstalling && !isStillRemoving) memo.uninstalled = undefined;
  if (isEmpty && expiresAt === undefined && departed.length === 0) memory.memos.delete(key);
  const delays = [
    ...actions.map((action) => delayFor(action, now)),
    ...pollsFor(lineage, surroundings.looksForWaiter, now),
    (expiresAt ?? Number.NaN) - now,
  ];
  const again = Math.min(...delays.filter((delay) => !Number.isNaN(delay)));
  return {
    again: Number.isFinite(again) ? Math.min(Math.max(again, 0), MAX_DELAY_MS) : undefined,
    countsInputs: inputs !== undefined,
  };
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
  settings: RunSettings,
  now: number,
): Promise<Pick<Circumstances, 'policy' | 'inputs' | 'history' | 'waiter'> & { looksForWaiter: boolean }> {
  const [latest] = runs;
  if (!latest) return { policy: settings.defaults, looksForWaiter: false };
  const namespace = await lookUpNamespace(cluster, ref.namespace);
  if (namespace.is === 'failed' && !namespace.isLasting) throw new Error(namespace.cause);
  const policy = policyOf(latest.job, ifKnown(namespace), settings.defaults);
  const undecided = runs.findLast(({ hold }) => hold === 'facts');
  const countsInputs = settings.tidies && policy.inputs === 'ConfigMaps' && configMapsOf(latest.job).length > 0;
  const looksForWaiter =
    settings.tidies &&
    !policy.strategy &&
    mayHaveUnseenWaiter(latest) &&
    now - createdAt(latest.job) < WAITER_WINDOW_MS;
  const [inputs, release, waiter] = await Promise.all([
    countsInputs ? readInputs(cluster, ref.namespace, latest.job) : undefined,
    undecided && (settings.readsRecords ? lookUpRelease(cluster, undecided.job) : { history: UNREADABLE }),
    looksForWaiter ? lookUpWaiter(cluster, ref) : undefined,
  ]);
  return { policy, inputs, history: release?.history, waiter: ifKnown(waiter), looksForWaiter };
}

/** Helm creates workloads before Jobs, so admission has seen a waiter if it looked for one. */
function mayHaveUnseenWaiter({ isSuffixed, job, role, origin }: Run): boolean {
  return isSuffixed && (!owningRelease(job) || role !== 'run' || origin.reason === 'no evidence');
}

function delayFor(action: Action, now: number): number {
  if (action.do === 'revisit') return action.at - now;
  if (action.do !== 'wait') return Number.NaN;
  return action.wait.for === 'run' || action.wait.for === 'facts' ? HELD_POLL_MS : SLOW_POLL_MS;
}

/** These slow down as the Job ages, because a Job that has not started in an hour will not start this second. */
function pollsFor({ runs, orphans }: Lineage, looksForWaiter: boolean, now: number): number[] {
  const [latest] = runs;
  const age = latest ? now - createdAt(latest.job) : SLOW_POLL_MS;
  const isUnwatched =
    runs.some((run) => run.role === 'run' && !isFinished(run) && run.phase !== 'Running' && !isPaused(run.job)) ||
    orphans.some((orphan) => !isFinished(orphan));
  const awaitsWaiter = looksForWaiter && latest && !owningRelease(latest.job);
  return isUnwatched || awaitsWaiter ? [Math.min(Math.max(age, HELD_POLL_MS), SLOW_POLL_MS)] : [];
}
