import { once } from 'node:events';
import type { NeedSettings } from '../admission/needs.ts';
import { publishMissing } from '../audit/installation.ts';
import { auditOwn } from '../audit/own.ts';
import { causeOf } from '../basics/errors.ts';
import { pause } from '../basics/pause.ts';
import type { Cluster } from '../cluster/client.ts';
import { type RetirementSettings, RetirementWorker } from '../handover/worker/worker.ts';
import { wordPattern } from '../migrations/decide/recognition.ts';
import type { Abilities } from '../migrations/io/facts.ts';
import { GateWorker, type GateWorkerSettings } from './gate.ts';
import type { Reporter } from './reporter.ts';
import type { RunSettings } from './runs/surroundings.ts';
import { RunWorker } from './runs/worker.ts';

/** The first audit waits, so that it does not compete with the reviews that follow a restart. */
const FIRST_AUDIT_MS = 60_000;

export interface BackgroundSettings extends RetirementSettings, NeedSettings {
  migrationWords: string[];
  runs: RunSettings;
  gate: GateWorkerSettings;
  permissions: Abilities & { missing?: string[] };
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

/** A hold or a gate outlives the mode that imposed it, so these workers run in every mode in which they are able to. */
async function lookAfterRuns(
  cluster: Cluster,
  settings: BackgroundSettings,
  reporter: Reporter,
  signal: AbortSignal,
): Promise<void> {
  const { runs, permissions } = settings;
  const scopes = runs.namespaces.length > 0 ? runs.namespaces : [undefined];
  const isAble = async (): Promise<boolean> =>
    (await Promise.all(scopes.map((namespace) => permissions.canHold(namespace)))).includes(true);
  while (!signal.aborted && !runs.tidies && !(await isAble())) await pause(1000, signal);
  if (signal.aborted) return;
  const gate = new GateWorker(cluster, settings.gate, reporter, signal);
  await Promise.all([
    gate.run(),
    new RunWorker(cluster, runs, reporter, signal, (namespace) => gate.nudge(namespace)).run(),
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
