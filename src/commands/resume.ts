// Starts held Jobs and gated pods as the workers would, for when jobgate is off or will not.
import { setTimeout } from 'node:timers/promises';
import type { Cluster } from '../cluster/client.ts';
import { isConflict } from '../cluster/errors.ts';
import { JOBS, metadataOf } from '../cluster/kinds.ts';
import { formatRef, type NamespacedRef, refOf } from '../cluster/metadata.ts';
import { EXPECTING_MS } from '../gate/decide.ts';
import { type Judged, surveyGates } from '../gate/observe.ts';
import { carryOut as lift } from '../gate/perform.ts';
import { selectsName, workloadOf } from '../gate/pods.ts';
import type { Queue } from '../migrations/decide/queue.ts';
import { DEFAULT_WORDS, wordPattern } from '../migrations/decide/recognition.ts';
import { planResumption } from '../migrations/decide/resume.ts';
import { readDeclared } from '../migrations/io/dropped.ts';
import { lookUpRecords } from '../migrations/io/observe.ts';
import { perform } from '../migrations/io/perform.ts';
import { remove } from '../migrations/io/writes.ts';
import { heldNameOf } from '../migrations/model/codec.ts';
import { NAME_LABEL } from '../migrations/model/keys.ts';
import { EMPTY_LINEAGE, wantedIn } from '../migrations/model/lineage.ts';
import type { Run } from '../migrations/model/members.ts';
import { commandFor, describeWait } from '../migrations/report/words.ts';
import {
  connect,
  decline,
  describeMember,
  type IncidentOptions,
  latestIn,
  ONLY_A_PLAN,
  parseMigration,
  readNamedMigration,
} from './incident.ts';
import { plural, printLines } from './output.ts';

/** A pod with no working container has nothing to shut down, so it goes well within this. */
const CLEARING_MS = 60_000;
const POLL_MS = 250;

interface ResumeOptions extends IncidentOptions {
  force?: boolean;
}

export async function resumeCommand(argument: string | undefined, options: ResumeOptions): Promise<void> {
  const named = argument === undefined ? undefined : parseMigration(argument, options);
  if (options.force && !named) throw new Error('--force needs the name of one migration');
  const cluster = connect(options);
  let [hasJob, isAnyHeld, isAnyPlanned] = [false, false, false];
  for (const ref of named ? [named] : await findHeld(cluster, options.namespace)) {
    const lineage = await readNamedMigration(cluster, ref);
    hasJob ||= lineage.jobs.length > 0;
    const stamp = wantedIn(lineage)?.stamp;
    if (stamp) lineage.records.set(formatRef(stamp.release), await lookUpRecords(cluster, stamp.release));
    const plan = planResumption(lineage, Date.now(), await readDeclared(cluster, ref.namespace, [lineage]));
    const { next, outdated, going, doubt } = plan;
    if (!next && outdated.length === 0) continue;
    isAnyHeld = true;

    printLines([`Migration ${formatRef(ref)}`]);
    if (doubt && !named) {
      decline(`  leave   Job ${next?.name}: ${describeWait(ref, doubt)}`);
    } else if (going.length > 0 && !options.force) {
      decline(`  leave   Job ${next?.name}: ${stillGoing(ref, going)}`);
    } else {
      isAnyPlanned = true;
      const beside = going.length > 0 ? `, beside ${going.map(describeMember).join(', ')}` : '';
      printLines([
        ...outdated.map((run) => `  delete  ${describeMember(run)}, which gives way to newer content`),
        ...(next ? [`  start   Job ${next.name}${beside}`] : []),
      ]);
      if (options.yes) await carryOut(cluster, ref, plan, options.force === true);
    }
  }
  for await (const judged of gatesOf(cluster, named, options)) {
    isAnyHeld = true;
    isAnyPlanned = (await resumePods(cluster, judged, options)) || isAnyPlanned;
  }
  // Pods may wait for a failure whose Job a TTL has removed.
  if (named && !hasJob && !isAnyHeld) latestIn(EMPTY_LINEAGE, named);
  if (!isAnyHeld) printLines([`No Job${named ? ` of ${formatRef(named)}` : ''} is held. No pod waits for one.`]);
  else if (isAnyPlanned) printLines([options.yes ? 'Done.' : ONLY_A_PLAN]);
}

async function* gatesOf(
  cluster: Cluster,
  named: NamespacedRef | undefined,
  options: ResumeOptions,
): AsyncGenerator<Judged> {
  // A person is asking, so nothing waits for a Job that may yet come.
  const now = Date.now() + EXPECTING_MS;
  for await (const judged of surveyGates(
    cluster,
    named?.namespace ?? options.namespace,
    wordPattern(DEFAULT_WORDS),
    now,
  )) {
    if (!named || selectsName(judged.cohort.selector, named.name)) yield judged;
  }
}

/** Resolves to whether there is anything to do. */
async function resumePods(
  cluster: Cluster,
  { cohort, decision }: Judged,
  { force, yes }: ResumeOptions,
): Promise<boolean> {
  const [pod] = cohort.pods;
  const { namespace } = refOf(pod);
  const pods = plural(cohort.pods.length, 'gated pod');
  printLines([workloadOf(pod).replace('/', ` ${namespace}/`)]);
  if (decision.do === 'wait' && 'on' in decision && !force) {
    const state = decision.for === 'fix' ? 'has failed' : 'has not ended';
    const anyway = `${commandFor('resume', { namespace, name: decision.on })} --force`;
    decline(
      `  leave   ${pods}: the migration ${decision.on} ${state}. Resume again once it has succeeded, or start them now: ${anyway}`,
    );
    return false;
  }
  printLines([decision.do === 'delete' ? `  delete  ${pods} of a withdrawn revision` : `  start   ${pods}`]);
  if (yes)
    await lift(cluster, { cohort, decision: decision.do === 'wait' ? { do: 'start', because: 'done' } : decision });
  return true;
}

function stillGoing(ref: NamespacedRef, going: Run[]): string {
  const earlier = going.map(describeMember).join(', ');
  return `an earlier run is still going, as ${earlier}. Resume it when that has ended, or let the two overlap: ${commandFor('resume', ref)} --force`;
}

async function findHeld(cluster: Cluster, namespace: string | undefined): Promise<NamespacedRef[]> {
  const refs = new Map<string, NamespacedRef>();
  for await (const job of cluster.each(metadataOf(JOBS), { namespace, labelSelector: NAME_LABEL })) {
    const ref = { ...refOf(job), name: heldNameOf(job) ?? '' };
    if (ref.name) refs.set(formatRef(ref), ref);
  }
  return [...refs.values()];
}

async function carryOut(cluster: Cluster, ref: NamespacedRef, plan: Queue, mayOverlap: boolean): Promise<void> {
  for (const run of plan.outdated) await remove(cluster, run);
  if (!plan.next) return;
  for (const deadline = performance.now() + CLEARING_MS; ; await setTimeout(POLL_MS)) {
    const { next, going } = planResumption(await readNamedMigration(cluster, ref), Date.now());
    // jobgate, or somebody else, has released it meanwhile.
    if (!next) return;
    if (next.uid !== plan.next.uid) throw new Error(`${formatRef(ref)} got newer content meanwhile; resume it again`);
    const isLate = performance.now() > deadline;
    if (going.length > 0 && !mayOverlap) {
      if (isLate) throw new Error(`Job ${next.name} is still held: ${stillGoing(ref, going)}`);
      continue;
    }
    try {
      return await perform(cluster, ref.namespace, { do: 'start', on: next, now: Date.now() });
    } catch (error) {
      if (!isConflict(error) || isLate) throw error;
    }
  }
}
