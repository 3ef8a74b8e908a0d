// What the worker reads about a migration besides its Jobs and pods.
import type { Clock } from '../../basics/clock.ts';
import type { Cluster } from '../../cluster/client.ts';
import { ignoreStatus } from '../../cluster/errors.ts';
import { ifKnown, look } from '../../cluster/lookup.ts';
import { createdAt, formatRef, type NamespacedRef } from '../../cluster/metadata.ts';
import { readDeclaredJobs } from '../../helm/declared.ts';
import { hasConfigMapRecords, isPending, owningRelease } from '../../helm/records.ts';
import type { Circumstances, Retention } from '../../migrations/decide/circumstances.ts';
import { leavesStrategyOpen, type Policy, policyOf } from '../../migrations/decide/policy.ts';
import { redeploymentTime, unansweredIn } from '../../migrations/decide/redeployment.ts';
import { type InputKey, type Inputs, readInputs } from '../../migrations/io/inputs.ts';
import { lookUpWaiter } from '../../migrations/io/neighbours.ts';
import { lookUpNamespace, lookUpRecords, lookUpRelease, NO_RELEASE } from '../../migrations/io/observe.ts';
import type { Digests } from '../../migrations/model/content/inputs.ts';
import { EMPTY_LINEAGE, type Lineage, type Records, recordsOf } from '../../migrations/model/lineage.ts';
import { holdOn, type Member, type StoredJob } from '../../migrations/model/members.ts';
import type { Memo } from './memory.ts';

/** An installer creates the workload that waits for a Job in the same command, or soon after. */
const WAITER_WINDOW_MS = 60_000;
/** A run changes several times a second as it starts and ends, and each look lists the namespace's workloads. */
const WAITER_POLL_MS = 1000;
const UNREADABLE: Records = { is: 'failed', cause: "Helm's records are not read", isLasting: true };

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
  inputKey: InputKey;
  clock: Clock;
}

interface Surroundings
  extends Pick<
    Circumstances,
    'policy' | 'inputs' | 'records' | 'hasOtherRecords' | 'detectsDrift' | 'waiter' | 'redeployAt'
  > {
  unread?: string[];
  knowsWaiter: boolean;
  mayGetWaiter: boolean;
}

export async function readRecordsOf(
  cluster: Cluster,
  members: Member[],
  mayRead: boolean,
): Promise<Map<string, Records>> {
  const releases = new Map(members.flatMap(({ stamp }) => (stamp ? [[formatRef(stamp.release), stamp.release]] : [])));
  const records = new Map<string, Records>();
  for (const [key, release] of releases) {
    const found = mayRead ? await lookUpRecords(cluster, release) : UNREADABLE;
    if (found.is === 'failed' && !found.isLasting) throw new Error(found.cause);
    records.set(key, found);
  }
  return records;
}

export async function readSurroundings(
  cluster: Cluster,
  ref: NamespacedRef,
  lineages: Lineage[],
  memo: Memo,
  settings: RunSettings,
  now: number,
): Promise<Surroundings> {
  const [lineage = EMPTY_LINEAGE] = lineages;
  const [latest] = lineage.jobs;
  if (!latest) return { policy: settings.defaults, knowsWaiter: false, mayGetWaiter: false };
  const namespace = await lookUpNamespace(cluster, ref.namespace);
  if (namespace.is === 'failed' && !namespace.isLasting) throw new Error(namespace.cause);
  const policy = policyOf(latest.job, ifKnown(namespace), settings.defaults);
  const undecided = lineages.flatMap(({ jobs }) => jobs).findLast((job) => holdOn(job) === 'facts');
  const owner = undecided && owningRelease(undecided.job);
  const seeksWaiters = settings.tidies && leavesStrategyOpen(policy) && latest.isRenamed;
  const looksForWaiter = seeksWaiters && mayHaveUnseenWaiter(latest, memo, now);
  // Helm has written a revision's workloads once one of its Jobs exists, so all of those Jobs can share one look.
  const records = recordsOf(latest, lineage);
  const isOfNewest = ifKnown(records)?.[0].uid === latest.stamp?.recordUid;
  const [inputs, release, waiter] = await Promise.all([
    settings.tidies ? readInputs(cluster, ref.namespace, latest.job, policy, settings.inputKey) : undefined,
    undecided &&
      (settings.readsRecords ? lookUpRelease(cluster, undecided.job) : { ...NO_RELEASE, records: UNREADABLE }),
    looksForWaiter
      ? lookUpWaiter(cluster, { ...ref, name: latest.declaredName }, latest.job, isOfNewest ? records : undefined)
      : undefined,
  ]);
  if (waiter?.is === 'failed' && !waiter.isLasting && !holdOn(latest)) throw new Error(waiter.cause);
  const knowsWaiter = waiter !== undefined && waiter.is !== 'failed' && !undecided;
  const mayGetWaiter = seeksWaiters && mayYetGetWaiter(latest, now);
  // If a write ran nothing, as when a finalizer holds the Job, another would do no better.
  const isTried = memo.redeployed === attemptOn(latest, inputs?.digests);
  const redeployAt = isTried ? undefined : await readRedeployment(cluster, lineage, policy, inputs, settings);
  return {
    policy,
    inputs: inputs?.digests,
    unread: inputs?.problems,
    redeployAt,
    ...release,
    hasOtherRecords:
      owner && release?.records.is === 'absent' && (await hasConfigMapRecords(cluster, owner).catch(ignoreStatus(403))),
    waiter: ifKnown(waiter),
    knowsWaiter,
    mayGetWaiter,
  };
}

/** Admission looks for waiters only before a first run. That is enough for Helm, which creates workloads before Jobs. */
function mayHaveUnseenWaiter(latest: StoredJob, { searched }: Memo, now: number): boolean {
  if (searched?.uid !== latest.uid) return !owningRelease(latest.job) || latest.origin.reason !== 'first run';
  return mayYetGetWaiter(latest, now) && now - searched.at >= WAITER_POLL_MS;
}

function mayYetGetWaiter({ job }: StoredJob, now: number): boolean {
  return !owningRelease(job) && now - createdAt(job) < WAITER_WINDOW_MS;
}

export function attemptOn({ uid }: StoredJob, inputs: Digests = {}): string {
  return [uid, ...Object.values(inputs)].join();
}

async function readRedeployment(
  cluster: Cluster,
  lineage: Lineage,
  policy: Policy,
  inputs: Inputs | undefined,
  settings: RunSettings,
): Promise<number | undefined> {
  const [latest] = lineage.jobs;
  const changed = settings.createsJobs ? unansweredIn(lineage, policy, inputs?.digests) : undefined;
  if (!latest || !changed) return undefined;
  const [record] = (settings.readsRecords && ifKnown((await lookUpRelease(cluster, latest.job)).records)) || [];
  const isLater = record && (isPending(record.status) || record.revision !== latest.stamp?.revision);
  const declared = isLater ? ifKnown(await look(readDeclaredJobs(cluster, record))) : undefined;
  return redeploymentTime(latest, changed, policy, { writes: inputs?.writes ?? [], record, declared });
}
