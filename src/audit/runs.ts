// Migrations that need a person: failed, stuck, stale, without a leader, or behind their workload.

import { createdAt, formatRef, type NamespacedRef, refOf } from '../cluster/metadata.ts';
import { readStanding } from '../gate/standing.ts';
import { COMMAND_SETTINGS } from '../migrations/io/settings.ts';
import { endOfJob } from '../migrations/model/job.ts';
import {
  describeFailure,
  MIGRATION_RESOURCES,
  type MigrationStatus,
  type Phase,
  statusOf,
} from '../migrations/model/migration.ts';
import { commandFor, verdictOf } from '../migrations/report/verdict.ts';
import type { Check, Finding } from './check.ts';
import { surveyJobs } from './survey.ts';

const MINUTE_MS = 60_000;
/** How long a phase may last. The chart's alerts have the same limits. */
const PATIENCE_MS: Partial<Record<Phase, number>> = {
  Starting: 15 * MINUTE_MS,
  Terminating: 15 * MINUTE_MS,
  Queued: 60 * MINUTE_MS,
  Running: 360 * MINUTE_MS,
};
/** The leader has started a run, or shown its end, well within this. */
const LEADER_MS = 10_000;

type Advice = Omit<Finding, 'subject'>;

export const unhealthyMigrations: Check = {
  name: 'unhealthy-migrations',
  absent: 'the Migration resource is not installed',
  async *run({ cluster, namespace }) {
    for await (const migration of cluster.each(MIGRATION_RESOURCES, { namespace })) {
      const ref = refOf(migration);
      for (const advice of adviceOnStatus(ref, statusOf(migration), Date.now()))
        yield { subject: `Migration ${formatRef(ref)}`, ...advice };
    }
  },
};

function adviceOnStatus(
  ref: NamespacedRef,
  { phase, since, conditions = [], history = [] }: MigrationStatus,
  now: number,
): Advice[] {
  const [{ reason, message = '' } = {}] = conditions;
  const ahead = conditions.find(({ type }) => type === 'WorkloadAhead')?.message;
  const isOverdue =
    phase && reason !== 'Suspended' && now - Date.parse(since ?? '') > (PATIENCE_MS[phase] ?? Number.POSITIVE_INFINITY);
  const isStale = conditions.some(({ type }) => type === 'Stale');
  const status = commandFor('status', ref);
  const all = [
    phase === 'Failed' && {
      problem: `its latest run has failed: ${describeFailure(history[0]?.failure)}`,
      remedy: `${commandFor('logs', ref)} --failed`,
    },
    phase === 'NotRun' && { problem: message, remedy: isStale ? commandFor('rerun', ref) : status },
    reason === 'CannotStart' && { problem: message, remedy: commandFor('resume', ref) },
    isOverdue && { problem: `it has been ${phase} since ${since}: ${message}`, remedy: status },
    ahead && { problem: ahead, remedy: status },
  ];
  return all.flatMap((each) => each || []);
}

/** It reads the Jobs, because what it looks for happens while nobody writes the Migration. */
export const heldMigrations: Check = {
  name: 'held-migrations',
  absent: 'the Migration resource is not installed',
  async *run(scope) {
    for (const ref of (await surveyJobs(scope)).unfinished) {
      const { snapshot, assessment } = await readStanding(scope.cluster, ref, {
        ...COMMAND_SETTINGS,
        words: scope.words,
        readsSecrets: scope.readsSecrets ?? true,
      });
      const { state, declared } = assessment;
      const since =
        state.is === 'Due'
          ? createdAt(state.job)
          : 'entry' in state
            ? Date.parse(state.entry?.finishedAt ?? '')
            : Number.NaN;
      const isWaiting =
        state.is === 'Due'
          ? statusOf(snapshot.migration).conditions?.[0]?.reason !== 'CannotStart'
          : declared.some((job) => !endOfJob(job));
      if (!isWaiting || !(snapshot.now - since > LEADER_MS)) continue;
      yield {
        subject: `Migration ${formatRef(ref)}`,
        problem: `no leader has attended to its Job lately: ${verdictOf(assessment, snapshot).message}`,
        remedy: commandFor('resume', ref),
      };
    }
  },
};
