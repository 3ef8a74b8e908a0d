// Migrations that need a person: failed, stuck, stale, held, or run beside another.
import { createdAt, formatRef, type NamespacedRef, refOf } from '../cluster/metadata.ts';
import { nextActions } from '../migrations/decide/actions.ts';
import { readNamed } from '../migrations/io/observe.ts';
import { executionsIn, type Lineage, unfinishedIn } from '../migrations/model/lineage.ts';
import { DEFAULT_SIDECARS } from '../migrations/model/pods.ts';
import {
  LINGERS,
  MIGRATION_RESOURCES,
  type MigrationStatus,
  NOT_READY,
  statusOf,
} from '../migrations/report/migration.ts';
import { commandFor } from '../migrations/report/words.ts';
import { type Check, command, type Finding, type Scope } from './check.ts';
import { surveyJobs } from './survey.ts';

const MINUTE_MS = 60_000;
/** How long a phase may last. The chart's alerts have the same limits. */
const PATIENCE_MS = {
  Starting: 15 * MINUTE_MS,
  Terminating: 15 * MINUTE_MS,
  Queued: 60 * MINUTE_MS,
  Running: 360 * MINUTE_MS,
};
/** A write commits, and the worker releases its Job, well within this. */
const FRESH_HOLD_MS = 10_000;

type Advice = Omit<Finding, 'subject'>;

export const unhealthyMigrations: Check = {
  name: 'unhealthy-migrations',
  absent: 'the Migration resource is not installed',
  async *run({ cluster, namespace }) {
    for await (const migration of cluster.each(MIGRATION_RESOURCES, { namespace })) {
      const ref = refOf(migration);
      const advice = adviceOnStatus(ref, statusOf(migration), Date.now());
      if (advice) yield { subject: `Migration ${formatRef(ref)}`, ...advice };
    }
  },
};

/** These two read Jobs and pods, because what they look for happens while jobgate writes no Migration. */
export const heldMigrations: Check = { name: 'held-migrations', run: (scope) => inspect(scope, 'held', adviceOnHold) };
export const overlappedMigrations: Check = {
  name: 'overlapped-migrations',
  run: (scope) => inspect(scope, 'bypassed', adviceOnOverlap),
};

async function* inspect(
  scope: Scope,
  suspects: 'held' | 'bypassed',
  advise: (ref: NamespacedRef, lineage: Lineage, now: number) => Advice | undefined,
): AsyncGenerator<Finding> {
  for (const ref of await (await surveyJobs(scope))[suspects]()) {
    const lineage = await readNamed(scope.cluster, ref, {
      sidecars: DEFAULT_SIDECARS,
      withDeclared: true,
      withEnded: true,
    });
    const advice = advise(ref, lineage, Date.now());
    if (advice) yield { subject: `Job ${formatRef(ref)}`, ...advice };
  }
}

export function adviceOnStatus(ref: NamespacedRef, status: MigrationStatus, now: number): Advice | undefined {
  const { phase, since = '', conditions = [], history: [newest] = [] } = status;
  const { reason, message = '' } = conditions.find(({ type }) => type === 'Ready') ?? {};
  if (reason === NOT_READY.uninstalled || reason === NOT_READY.suspended) return undefined;
  if (phase === 'Failed') {
    // Without a Job there is nothing to run again or to skip.
    const problem = `its latest run failed; read why, then deploy a fix${status.goneAt ? '' : ', or use jobgate rerun or jobgate skip'}`;
    const hasLogs = !status.goneAt && !newest?.failure?.podsGone;
    return { problem, remedy: hasLogs ? `${commandFor('logs', ref)} --failed` : commandFor('status', ref) };
  }
  if (message.includes(LINGERS) && now - Date.parse(since) > PATIENCE_MS.Terminating) {
    const problem = `${message}; make that container a native sidecar, or have the migration end it`;
    return { problem, remedy: command('kubectl', 'describe', 'job', newest?.job ?? ref.name, '-n', ref.namespace) };
  }
  const isLate = (limit: keyof typeof PATIENCE_MS): boolean =>
    phase === limit && now - Date.parse(since) > PATIENCE_MS[limit];
  if (isLate('Starting') || isLate('Terminating')) {
    const selector = `batch.kubernetes.io/job-name=${newest?.job ?? ref.name}`;
    return {
      problem: `it has been ${phase} since ${since}; the Events of its Job and pods say why`,
      remedy: `${command('kubectl', 'describe', 'job', newest?.job ?? ref.name, '-n', ref.namespace)}; ${command('kubectl', 'describe', 'pods', '-n', ref.namespace, '-l', selector)}`,
    };
  }
  if (isLate('Running')) return { problem: `it has been Running since ${since}`, remedy: commandFor('logs', ref) };
  if (reason === NOT_READY.notRun && status.goneAt) return { problem: message, remedy: commandFor('status', ref) };
  const unread = conditions.find(({ type }) => type === 'InputsUnread')?.message;
  if (unread)
    return {
      problem: `${unread}; let jobgate read it, or leave it out with jobgate.io/ignore`,
      remedy: commandFor('status', ref),
    };
  const remedy = commandFor('rerun', ref);
  const isStale = conditions.some(({ type, status: value }) => type === 'Stale' && value === 'True');
  if (!isStale && (reason !== NOT_READY.notRun || phase === 'Running')) return undefined;
  const problem = isStale
    ? 'a ConfigMap or Secret that it uses has changed since it ran'
    : 'its current content has not run, because an earlier run was left to finish when it was deployed';
  return { problem, remedy };
}

export function adviceOnHold(ref: NamespacedRef, lineage: Lineage, now: number): Advice | undefined {
  const unfinished = unfinishedIn(lineage);
  const held = executionsIn(lineage).find((run) => run.hold && unfinished.includes(run));
  if (!held) return undefined;
  const [age, since] = [now - createdAt(held.job), held.job.metadata.creationTimestamp];
  const before = [...unfinished, ...lineage.relatives].find(
    ({ phase }) => phase === 'Running' || phase === 'Terminating',
  );
  if (before && held.hold !== 'commit') {
    const problem = `${held.name} has been held since ${since}, behind a run that is still ${before.phase}`;
    return age > PATIENCE_MS.Queued ? { problem, remedy: commandFor('logs', ref) } : undefined;
  }
  const cause =
    held.hold === 'commit'
      ? 'the write that asked for it was refused or not seen; deploy again, or start it if it is wanted'
      : 'no run is before it';
  const problem = `${held.name} has been held since ${since}, and ${cause}`;
  return age > FRESH_HOLD_MS ? { problem, remedy: commandFor('resume', ref) } : undefined;
}

export function adviceOnOverlap(ref: NamespacedRef, lineage: Lineage, now: number): Advice | undefined {
  const { beside } = nextActions(lineage, { now }).find((action) => action.do === 'report bypass') ?? {};
  if (!beside) return undefined;
  return {
    problem: `it started while jobgate was not enforcing, and ran beside ${beside.name}; check what both did to the database`,
    remedy: [`job/${ref.name}`, beside.is === 'orphan' ? `pod/${beside.pods[0]?.metadata.name}` : `job/${beside.name}`]
      .map((name) => command('kubectl', 'logs', name, '-n', ref.namespace))
      .join('; '),
  };
}
