import type { Cluster } from '../../cluster/client.ts';
import { hasStatus } from '../../cluster/errors.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import { createdAt, formatRef, type NamespacedRef } from '../../cluster/metadata.ts';
import { isPending } from '../../helm/records.ts';
import { nextActions } from '../../migrations/decide/actions.ts';
import type { Action, Circumstances } from '../../migrations/decide/circumstances.ts';
import { isUnaccountedFor } from '../../migrations/decide/cleanup.ts';
import type { Policy } from '../../migrations/decide/policy.ts';
import { readDeclared } from '../../migrations/io/dropped.ts';
import { readLineage, readMigration } from '../../migrations/io/observe.ts';
import { isPaused } from '../../migrations/model/job.ts';
import {
  type Departed,
  EMPTY_LINEAGE,
  executionsIn,
  type Lineage,
  migrationIn,
} from '../../migrations/model/lineage.ts';
import { isFinished, type Member } from '../../migrations/model/members.ts';
import type { Observation } from '../../migrations/report/history.ts';
import type { Reporter } from '../reporter.ts';
import { act, REPORT_HOLD_AFTER_MS } from './act.ts';
import type { Memo, Memory } from './memory.ts';
import { record } from './record.ts';
import { attemptOn, type RunSettings, readRecordsOf, readSurroundings } from './surroundings.ts';

/** No watch tells of a container that ends, or of a pod that has lost its Job, so a held run is looked at this often. */
const HELD_POLL_MS = 1000;
/** Behind a run that is at work, which may be for hours. A watch tells of the usual end, that of its Job or orphan. */
const QUEUED_POLL_MS = 5000;
const SLOW_POLL_MS = 30_000;

/** Resolves to the milliseconds after which the migration wants another pass, if it does. */
export async function reconcile(
  cluster: Cluster,
  ref: NamespacedRef,
  memory: Memory,
  settings: RunSettings,
  reporter: Reporter,
): Promise<{ again?: number; counts?: Policy['inputs'] }> {
  const key = formatRef(ref);
  const memo = memory.memo(key);
  const { uninstalled = [], sightings } = memo;
  const read = (): Promise<Lineage[]> => readOwn(cluster, ref, memo, settings);
  const firstRead = await read();
  const records = await readRecordsOf(cluster, firstRead.flatMap(membersOf), settings.readsRecords);
  const now = settings.clock.now();
  const withRecords = (found: Lineage[]): Lineage[] => found.map((each) => ({ ...each, records }));
  const lineages = withRecords(firstRead);
  const isAbsent = lineages.some((each) => membersOf(each).some((member) => isUnaccountedFor(member, each)));
  memo.absentSince = isAbsent ? (memo.absentSince ?? now) : undefined;
  const surroundings = await readSurroundings(cluster, ref, lineages, memo, settings, now);
  const circumstances = {
    ...surroundings,
    now,
    retention: settings.tidies ? settings.retention : undefined,
    canCreate: settings.createsJobs,
    uninstalled,
    declared: await readDeclared(cluster, ref.namespace, lineages),
    absentSince: memo.absentSince,
  };
  const decide = (found: Lineage[]): Decided => {
    memo.emptySince = found.some(({ jobs }) => jobs.length > 0) ? undefined : (memo.emptySince ?? now);
    const { emptySince, arrivals = [] } = memo;
    return decideOn(withRecords(found), memory.departed(key), { ...circumstances, emptySince, arrivals });
  };

  let decided = decide(firstRead);
  if (decided.actions.some(isDrastic)) {
    // Jobs, pods and records cannot be read at one instant. An upgrade between two reads would look like a release
    // without its Job, so both orders must agree. This also spares a run that has started since.
    const first = new Set(decided.actions.filter(isDrastic).map(describe));
    decided = decide(await read());
    if (decided.actions.some((action) => isDrastic(action) && !first.has(describe(action)))) return { again: 0 };
  }

  const { lineage, earlier, actions } = decided;
  const [latest] = lineage.jobs;
  const statuses = [...records.values()].map((each) => ifKnown(each)?.[0].status);
  // Helm writes a ConfigMap before its Job, which is not stale in between.
  const inputs = statuses.some(isPending) || surroundings.redeployAt !== undefined ? undefined : surroundings.inputs;
  const observation = {
    ...decided,
    ref,
    inputs,
    unread: surroundings.unread,
    isUninstalled: uninstalled.length > 0,
    now,
  };
  const recording = settings.tidies ? record(cluster, observation, memo, settings.historyDays, reporter) : undefined;
  await performAll(actions, recording, (action) => act(cluster, { ref, job: latest }, action, memo, reporter, now));
  const expiresAt = await recording;

  if (latest && actions.some((action) => action.do === 'redeploy'))
    memo.redeployed = attemptOn(latest, surroundings.inputs);
  if (surroundings.knowsWaiter) memo.searched = { uid: latest?.uid, at: now };
  const isStillUninstalling = statuses.includes('uninstalling') || actions.some((action) => action.do === 'remove');
  if (memo.uninstalled === uninstalled && !isStillUninstalling) memo.uninstalled = undefined;
  const isOver = [lineage, ...earlier].flatMap(membersOf).length === 0 && expiresAt === undefined;
  if (isOver && memo.sightings === sightings) memory.memos.delete(key);

  const times = [
    expiresAt,
    ...actions.map((action) => nextLookFor(action, now)),
    ...[lineage, ...earlier].map((each) => nextPoll(each, surroundings.mayGetWaiter, now)),
  ];
  const at = Math.min(...times.flatMap((time) => time ?? []));
  return {
    again: Number.isFinite(at) ? Math.max(at - now, 0) : undefined,
    counts: surroundings.inputs ? surroundings.policy.inputs : undefined,
  };
}

/** Newest first. A Job that has this migration's name may belong to another, of a shorter name. */
async function readOwn(
  cluster: Cluster,
  ref: NamespacedRef,
  { names }: Memo,
  { sidecars }: RunSettings,
): Promise<Lineage[]> {
  const reading = { sidecars, withDeclared: true, withEnded: true };
  const lineages = names
    ? await readMigration(cluster, ref, reading, names)
    : [await readLineage(cluster, ref, reading)];
  return lineages.filter((lineage) => (migrationIn(lineage) ?? ref.name) === ref.name);
}

function membersOf({ jobs, orphans }: Lineage): Member[] {
  return [...jobs, ...orphans];
}

type Decided = Pick<Observation, 'lineage' | 'earlier' | 'departed' | 'actions'>;

function decideOn(lineages: Lineage[], gone: Departed[], circumstances: Omit<Circumstances, 'departed'>): Decided {
  const [lineage = EMPTY_LINEAGE, ...earlier] = lineages;
  const departed = gone.filter(({ uid }) => !lineages.some(({ jobs }) => jobs.some((job) => job.uid === uid)));
  const all = lineages.toReversed().flatMap((each) =>
    nextActions(each, {
      ...circumstances,
      // What was read about the surroundings is about the newest name.
      ...(each !== lineage && { inputs: undefined, waiter: undefined, redeployAt: undefined }),
      departed: departed.filter(({ declaredName }) => declaredName === each.jobs[0]?.declaredName),
    }),
  );
  // Two names may each have a Job ready. The older one goes first, even if it has yet to be decided.
  const first = all.find((action) => action.do === 'start' || action.do === 'decide');
  return { lineage, earlier, departed, actions: all.filter((action) => action.do !== 'start' || action === first) };
}

/** The record comes before a removal, which erases what it tells. Neither it nor a refused chore holds up a start. */
async function performAll(
  actions: Action[],
  recording: Promise<unknown> | undefined,
  carryOut: (action: Action) => Promise<void>,
): Promise<void> {
  const recorded = Promise.allSettled([recording]);
  let refusal: unknown;
  for (const action of actions) {
    if (action.do === 'remove' || action.do === 'skip') await recorded;
    await carryOut(action).catch((error: unknown) => {
      if (!hasStatus(error, 403) || (action.do === 'remove' && !isFinished(action.on))) throw error;
      refusal ??= error;
    });
  }
  if (refusal) throw refusal;
}

/** These cannot be taken back. */
function isDrastic(action: Action): boolean {
  if (action.do === 'decide') return action.declared !== undefined;
  if (action.do === 'remove') return action.because.is !== 'retention';
  return action.do === 'fail' || action.do === 'start' || action.do === 'redeploy';
}

function describe(action: Action): string {
  return `${action.do} ${action.on?.uid}`;
}

function nextLookFor(action: Action, now: number): number | undefined {
  if (action.do === 'revisit') return action.at;
  if (action.do !== 'wait') return undefined;
  if (action.wait.for === 'run' && action.wait.run.phase === 'Running') return now + QUEUED_POLL_MS;
  if (action.wait.for === 'run' || action.wait.for === 'facts') return now + HELD_POLL_MS;
  const reportAt = createdAt(action.on.job) + REPORT_HOLD_AFTER_MS;
  return now < reportAt ? reportAt : now + SLOW_POLL_MS;
}

/** Polls slow down as the Job ages, because a Job that has not started in an hour will not start this second. */
function nextPoll(lineage: Lineage, mayGetWaiter: boolean, now: number): number | undefined {
  const [latest] = lineage.jobs;
  const isUnwatched =
    executionsIn(lineage).some((run) => !isFinished(run) && run.phase !== 'Running' && !isPaused(run.job)) ||
    lineage.orphans.some((orphan) => !isFinished(orphan));
  if (!isUnwatched && !mayGetWaiter) return undefined;
  return now + Math.min(Math.max(latest ? now - createdAt(latest.job) : SLOW_POLL_MS, HELD_POLL_MS), SLOW_POLL_MS);
}
