// Releases held Jobs as the worker would, for when jobgate is off or will not.
import { setTimeout } from 'node:timers/promises';
import type { Cluster } from '../cluster/client.ts';
import { isConflict } from '../cluster/errors.ts';
import { JOBS, metadataOf } from '../cluster/kinds.ts';
import { annotationOf, formatRef, labelOf, type NamespacedRef, refOf } from '../cluster/metadata.ts';
import { nextActions, type Wait } from '../migrations/decide/actions.ts';
import { lookUpHistory } from '../migrations/io/observe.ts';
import { release, remove } from '../migrations/io/writes.ts';
import { HOLD_ANNOTATION, NAME_LABEL } from '../migrations/model/keys.ts';
import { type Lineage, unfinishedIn, wantedRun } from '../migrations/model/lineage.ts';
import type { Attempt, Run } from '../migrations/model/run.ts';
import { commandFor, describeWait } from '../migrations/report/words.ts';
import {
  connect,
  decline,
  describeRun,
  type IncidentOptions,
  latestIn,
  ONLY_A_PLAN,
  parseMigration,
  readMigration,
} from './incident.ts';
import { printLines } from './output.ts';

/** A pod with no working container has nothing to shut down, so it goes well within this. */
const CLEARING_MS = 60_000;
const POLL_MS = 250;

interface ResumeOptions extends IncidentOptions {
  force?: boolean;
}

export interface Resumption {
  /** The one held Job that is still wanted. */
  next?: Run;
  /** Queued and stuck runs that give way to newer content. */
  outdated: Attempt[];
  /** Earlier runs that are still at work, or still ending. */
  going: Attempt[];
  /** Why `next` may not be wanted after all. Then nothing is done unless a person names it. */
  doubt?: Wait;
}

export function planResumption(lineage: Lineage, now: number): Resumption {
  const wanted = wantedRun(lineage);
  const unfinished = unfinishedIn(lineage);
  const next = lineage.runs.find((run) => run === wanted && run.hold && unfinished.includes(run));
  const earlier = unfinished.filter((attempt) => attempt !== wanted);
  const outdated = earlier.filter(({ phase }) => phase === 'Queued' || (next && phase === 'Starting'));
  if (!next) return { outdated, going: [] };
  return {
    next,
    outdated,
    going: earlier.filter((each) => !outdated.includes(each)),
    doubt: doubtAbout(next, lineage, now),
  };
}

/** Asks what the worker would do if nothing came before this run. */
function doubtAbout(run: Run, { histories }: Lineage, now: number): Wait | undefined {
  if (run.hold === 'commit') return { for: 'commit' };
  const actions = nextActions({ runs: [{ ...run, hold: 'queue' }], orphans: [], histories }, { now });
  if (actions.some((action) => action.do === 'release')) return undefined;
  return actions.find((action) => action.do === 'wait')?.wait ?? { for: 'release' };
}

export async function resumeCommand(argument: string | undefined, options: ResumeOptions): Promise<void> {
  const named = argument === undefined ? undefined : parseMigration(argument, options);
  if (options.force && !named) throw new Error('--force needs the name of one migration');
  const cluster = connect(options);
  let [isAnyHeld, isAnyPlanned] = [false, false];
  for (const ref of named ? [named] : await findHeld(cluster, options.namespace)) {
    const lineage = await readMigration(cluster, ref);
    if (named) latestIn(lineage, ref);
    const stamp = wantedRun(lineage)?.stamp;
    if (stamp) lineage.histories.set(formatRef(stamp.release), await lookUpHistory(cluster, stamp.release));
    const plan = planResumption(lineage, Date.now());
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
      const beside = going.length > 0 ? `, beside ${going.map(describeRun).join(', ')}` : '';
      printLines([
        ...outdated.map((run) => `  delete  ${describeRun(run)}, which gives way to newer content`),
        ...(next ? [`  start   Job ${next.name}${beside}`] : []),
      ]);
      if (options.yes) await carryOut(cluster, ref, plan, options.force === true);
    }
  }
  if (!isAnyHeld) printLines([named ? `No Job of ${formatRef(named)} is held.` : 'No Job is held.']);
  else if (isAnyPlanned) printLines([options.yes ? 'Done.' : ONLY_A_PLAN]);
}

function stillGoing(ref: NamespacedRef, going: Attempt[]): string {
  const earlier = going.map(describeRun).join(', ');
  return `an earlier run is still going, as ${earlier}. Resume it when that has ended, or let the two overlap: ${commandFor('resume', ref)} --force`;
}

async function findHeld(cluster: Cluster, namespace: string | undefined): Promise<NamespacedRef[]> {
  const refs = new Map<string, NamespacedRef>();
  for await (const job of cluster.each(metadataOf(JOBS), { namespace, labelSelector: NAME_LABEL })) {
    const ref = { ...refOf(job), name: labelOf(job, NAME_LABEL) ?? '' };
    if (ref.name && annotationOf(job, HOLD_ANNOTATION) !== undefined) refs.set(formatRef(ref), ref);
  }
  return [...refs.values()];
}

async function carryOut(cluster: Cluster, ref: NamespacedRef, plan: Resumption, mayOverlap: boolean): Promise<void> {
  for (const run of plan.outdated) await remove(cluster, run);
  if (!plan.next) return;
  for (const deadline = performance.now() + CLEARING_MS; ; await setTimeout(POLL_MS)) {
    const { next, going } = planResumption(await readMigration(cluster, ref), Date.now());
    // jobgate, or somebody else, has released it meanwhile.
    if (!next) return;
    if (next.uid !== plan.next.uid) throw new Error(`${formatRef(ref)} got newer content meanwhile; resume it again`);
    const isLate = performance.now() > deadline;
    if (going.length > 0 && !mayOverlap) {
      if (isLate) throw new Error(`Job ${next.name} is still held: ${stillGoing(ref, going)}`);
      continue;
    }
    try {
      return await release(cluster, next);
    } catch (error) {
      if (!isConflict(error) || isLate) throw error;
    }
  }
}
