import { once } from 'node:events';
import type { Coverage } from '../admission/coverage.ts';
import type { Grants } from '../admission/grants.ts';
import type { NeedSettings } from '../admission/needs.ts';
import { publishMissing } from '../audit/installation.ts';
import { auditOwn } from '../audit/own.ts';
import { causeOf } from '../basics/errors.ts';
import { pause } from '../basics/pause.ts';
import type { Cluster } from '../cluster/client.ts';
import { type RetirementSettings, RetirementWorker } from '../handover/worker/worker.ts';
import { wordPattern } from '../migrations/recognise/recognition.ts';
import { GateWorker, type GateWorkerSettings } from './gate.ts';
import type { Reporter } from './reporter.ts';
import { keepRights } from './rights.ts';
import { type RunSettings, RunWorker } from './runs.ts';

/** The first audit waits, so that it does not compete with the reviews that follow a restart. */
const FIRST_AUDIT_MS = 60_000;

export interface BackgroundSettings extends RetirementSettings, NeedSettings {
  migrationWords: string[];
  grants?: Grants;
  coverage: Coverage;
  runs: RunSettings & GateWorkerSettings;
  permissions: { missing?: string[]; canRun(namespace?: string): Promise<boolean> };
}

/** All that the leader does besides answering reviews. Returns once the signal aborts. */
export async function runBackground(
  cluster: Cluster,
  settings: BackgroundSettings,
  reporter: Reporter,
  signal: AbortSignal,
): Promise<void> {
  await Promise.all([
    once(signal, 'abort'),
    lookAfterRuns(cluster, settings, reporter, signal),
    keepPublishing(cluster.with({ signal }), settings, signal),
    settings.releases === 'enforce' && new RetirementWorker(cluster, settings, reporter, signal).run(),
    settings.auditInterval > 0 && keepAuditing(cluster.with({ signal }), settings, reporter, signal),
  ]);
}

/** A declared Job or a gate outlives the mode that made it, so these workers run in every mode in which they are able to. */
async function lookAfterRuns(
  cluster: Cluster,
  settings: BackgroundSettings,
  reporter: Reporter,
  signal: AbortSignal,
): Promise<void> {
  const { runs, permissions, grants } = settings;
  const scopes = runs.namespaces.length > 0 ? runs.namespaces : [undefined];
  const isAble = async (): Promise<boolean> =>
    (await Promise.all(scopes.map((namespace) => permissions.canRun(namespace)))).includes(true);
  while (!signal.aborted && settings.migrations !== 'enforce' && !(await isAble())) await pause(1000, signal);
  await Promise.race([grants?.ready, once(signal, 'abort')]);
  if (signal.aborted) return;

  const gate: GateWorker = new GateWorker(cluster, runs, reporter, signal, (ref) => migrations.nudge(ref));
  const migrations = new RunWorker(cluster, runs, reporter, signal, (namespace, isAhead) =>
    gate.nudge(namespace, isAhead),
  );
  await Promise.all([
    gate.run(),
    migrations.run(),
    grants && keepRights(cluster.with({ signal }), { ...settings, grants }, reporter, signal),
  ]);
}

async function keepPublishing(cluster: Cluster, settings: BackgroundSettings, signal: AbortSignal): Promise<void> {
  let published: string | undefined;
  for (; !signal.aborted; await pause(1000, signal)) {
    const { missing } = settings.permissions;
    if (!missing || String(missing) === published) continue;
    try {
      await publishMissing(cluster, settings.namespace, missing);
      published = String(missing);
    } catch {
      // The campaign reports a Lease that cannot be written, and soon ends this term.
    }
  }
}

async function keepAuditing(
  cluster: Cluster,
  settings: BackgroundSettings,
  reporter: Reporter,
  signal: AbortSignal,
): Promise<void> {
  const { auditInterval, migrationWords, inventory } = settings;
  const { log } = reporter;
  await pause(Math.min(auditInterval, FIRST_AUDIT_MS), signal);
  for (; !signal.aborted; await pause(auditInterval, signal)) {
    try {
      const tallies = await auditOwn({ cluster, words: wordPattern(migrationWords), inventory }, settings);
      for (const { check, count, examples, isSkipped } of tallies) {
        reporter.audited(check, count, isSkipped);
        for (const { problem, ...finding } of examples) log.warn({ check, ...finding }, problem);
      }
      const findings = tallies.reduce((sum, { count }) => sum + count, 0);
      const skipped = tallies.filter(({ isSkipped }) => isSkipped).map(({ check }) => check);
      log.info({ findings, skipped }, 'audited the cluster');
    } catch (error) {
      if (signal.aborted) return;
      log.warn({ cause: causeOf(error) }, 'the audit failed');
      reporter.count('failure');
    }
  }
}
