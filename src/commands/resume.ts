// Does the leader's work with the user's own rights, for when jobgate is off or gone.

import { setTimeout } from 'node:timers/promises';
import type { Cluster } from '../cluster/client.ts';
import { JOBS } from '../cluster/kinds.ts';
import { formatRef, type NamespacedRef, refOf } from '../cluster/metadata.ts';
import { describeWait } from '../gate/decide.ts';
import { type Judged, surveyGates } from '../gate/observe.ts';
import { carryOut } from '../gate/perform.ts';
import { selectsName } from '../gate/pods.ts';
import { readStanding } from '../gate/standing.ts';
import { titleOf } from '../gate/words.ts';
import { next } from '../migrations/decide/next.ts';
import { COMMAND_SETTINGS } from '../migrations/io/settings.ts';
import { NAME_LABEL } from '../migrations/keys.ts';
import { isManaged, migrationOf } from '../migrations/model/declared.ts';
import { endOfJob } from '../migrations/model/job.ts';
import { commandFor, verdictOf } from '../migrations/report/verdict.ts';
import { isOldForm } from '../migrations/upgrade/old-forms.ts';
import {
  connect,
  decline,
  type IncidentOptions,
  ONLY_A_PLAN,
  parseMigration,
  readNamed,
  resolveMigration,
  standIn,
} from './incident.ts';
import { plural, printLines } from './output.ts';

/** A run that has not ended by then is left to a later `resume`. */
const PATIENCE_MS = 20_000;
const POLL_MS = 250;

interface ResumeOptions extends IncidentOptions {
  force?: boolean;
}

export async function resumeCommand(argument: string | undefined, options: ResumeOptions): Promise<void> {
  const cluster = connect(options);
  const named = argument === undefined ? undefined : await resolveMigration(cluster, parseMigration(argument, options));
  if (options.force && !named) throw new Error('--force needs the name of one migration');
  const namespace = named?.namespace ?? options.namespace;

  const unfinished = (await findUnfinished(cluster, namespace)).filter(({ name }) => !named || name === named.name);
  for (const ref of unfinished) {
    const { snapshot, assessment } = await readNamed(cluster, ref);
    printLines([`Migration ${formatRef(ref)}`, `  resume  ${verdictOf(assessment, snapshot).message}`]);
  }
  if (options.yes) await Promise.all(unfinished.map((ref) => drive(cluster, ref, options.force ? 0 : PATIENCE_MS)));

  const gates = (await surveyGates(cluster, namespace, COMMAND_SETTINGS)).filter(
    ({ version }) => !named || selectsName(version.selector, named.name),
  );
  for (const judged of gates) await resumePods(cluster, judged, options);
  if (unfinished.length + gates.length === 0) printLines(['No Job and no pod is waiting.']);
  else if (!options.yes) printLines([ONLY_A_PLAN]);
  else if (!process.exitCode) printLines(['Done.']);
}

/** The migrations with a Job that cannot end without jobgate. */
async function findUnfinished(cluster: Cluster, namespace: string | undefined): Promise<NamespacedRef[]> {
  const refs = new Map<string, NamespacedRef>();
  for await (const job of cluster.each(JOBS, { namespace, labelSelector: NAME_LABEL })) {
    const ref = { ...refOf(job), name: migrationOf(job) };
    if (!endOfJob(job) && (isManaged(job) || isOldForm(job))) refs.set(formatRef(ref), ref);
  }
  return [...refs.values()];
}

async function drive(cluster: Cluster, ref: NamespacedRef, patienceMs: number): Promise<void> {
  for (const deadline = performance.now() + patienceMs; ; await setTimeout(POLL_MS)) {
    await standIn(cluster, ref);
    const { snapshot, assessment } = await readStanding(cluster, ref, COMMAND_SETTINGS);
    const isBusy = next(assessment, snapshot).actions.some((action) => action.do !== 'Wait');
    if (!isBusy && snapshot.declared.every((job) => !isManaged(job) || endOfJob(job))) return;
    if (performance.now() >= deadline)
      return patienceMs > 0
        ? decline(
            `Migration ${formatRef(ref)} has not ended: ${verdictOf(assessment, snapshot).message}. Resume again later.`,
          )
        : undefined;
  }
}

async function resumePods(cluster: Cluster, judged: Judged, { force, yes }: ResumeOptions): Promise<void> {
  const { version, decision } = judged;
  const pods = plural(version.gated.length, 'gated pod');
  printLines([titleOf(version)]);
  // A person is asking, so nothing waits for a Job that may yet come.
  if (decision.do === 'wait' && decision.for !== 'a guess' && !force) {
    const anyway = commandFor('resume', {
      ...refOf(version.first),
      name: 'on' in decision ? decision.on.names[0] : version.selector,
    });
    return decline(
      `  leave   ${pods} waiting for ${describeWait(decision, version.selector)}`,
      `          To start them all the same: ${anyway} --force`,
    );
  }
  printLines([decision.do === 'delete' ? `  delete  ${pods} of a withdrawn revision` : `  start   ${pods}`]);
  if (yes) await carryOut(cluster, { version, decision: decision.do === 'wait' ? { do: 'start' } : decision });
}
