import type { Result } from '../support/exec.ts';
import { stateOf } from '../support/space.ts';
import { passing } from '../support/waiters.ts';
import type { Manifest, Move, Policies, Setup, Step, Weather } from './histories.ts';
import { jobOf } from './installer.ts';
import { type Run, type Side, workOf } from './side.ts';

/** A step as it was played. */
export interface Turn extends Omit<Step, 'moves'> {
  number: number;
  move: Move;
  weather: Weather;
  manifest: Manifest;
  policies: Policies;
  /** What was so in the gated namespace when the step began. */
  metRun: boolean;
  /** Whether a plain Job, which jobgate cannot replace, was at work there. */
  metPlainRun: boolean;
  /** The step at which the gated namespace's present installation began. */
  installedAt: number;
  results?: { twin: Result; gated: Result };
  /** What the gated side took last. */
  deployed?: Manifest;
  /** The earlier step whose command the twin has now repeated, since a running Job had made it fail. */
  caughtUpWith?: Turn;
}

export interface Scene {
  setup: Setup;
  twin: Side;
  gated: Side;
  turn: Turn;
  /** All so far, this one included. */
  turns: Turn[];
  /** What the twin has yet to be given, since a running Job made it refuse that. */
  owedWork?: string;
}

export interface Breach {
  invariant: keyof typeof INVARIANTS;
  what: string;
  run?: Run;
  waiter?: string;
}

export const isDone = ({ state, wasSkipped }: Run) => Boolean(wasSkipped) || state === 'succeeded';
export const workIn = (manifest?: Manifest) => manifest?.hasJob && workOf(jobOf(manifest, '').spec.template.spec);
export const describeRun = ({ work, trim }: Run) => `${work} (${trim})`;

/** The run before this one on its side, or without one, the side's latest. */
export function before(side: Side, run?: Run): Run | undefined {
  return side.runs[(side.runs.includes(run) ? side.runs.indexOf(run) : side.runs.length) - 1];
}

/** The gated namespace's runs since it was last installed, oldest first. */
export function standingRuns({ gated, turn }: Scene): Run[] {
  return gated.runs.filter(({ from }) => from >= turn.installedAt);
}

/** Pairs each run with one of the same work on the other side, which may have come at another step. */
export function pairsIn({ twin, gated }: Scene): [Run, Run][] {
  const open = twin.runs.filter(({ isAccounted, isOwed }) => !isAccounted || isOwed);
  return gated.runs.flatMap((run) => {
    const match = run.isAccounted ? -1 : open.findLastIndex(({ work }) => work === run.work);
    return match < 0 ? [] : [[run, open.splice(match, 1)[0]]];
  });
}

function unpaired(side: Side, scene: Scene): Run[] {
  const paired = pairsIn(scene).flat();
  return side.runs.filter((run) => !run.isAccounted && !paired.includes(run));
}

/** Whether a declared Job of this work waits behind a run. */
export function isQueued({ gated }: Scene, work: string): boolean {
  return (
    gated.running.length > 0 &&
    gated.declared.some((job) => stateOf(job) === 'Unfinished' && workOf(job.spec.template.spec) === work)
  );
}

export const INVARIANTS = {
  /** A command that succeeds in the twin succeeds with jobgate. */
  succeeds({ turn: { results } }: Scene) {
    const isWorse = results?.twin.code === 0 && results.gated.code !== 0;
    return isWorse ? [{ what: `the command failed only with jobgate: ${results.gated.output.trim()}` }] : [];
  },

  /** While jobgate answers, a deployment succeeds. The twin is helped only if it has, so this keeps that honest. */
  deploys({ turn: { move, results, weather, api, metPlainRun } }: Scene) {
    const isDue = ['deploy', 'roll back', 'race'].includes(move.do) && !move.refused && !metPlainRun;
    const isAnswered = (weather === 'up' || weather === 'crashes' || weather === 'paused') && api !== 'failing';
    const isImmutable =
      results?.gated.code && /immutable|jobgate/.test(results.gated.output.replace(/^.*Warning.*$/gim, ''));
    return isDue && isAnswered && isImmutable ? [{ what: `the command failed: ${results.gated.output.trim()}` }] : [];
  },

  /** Runs never overlap, unless they do in the twin. */
  'at once'({ twin, gated, turn }: Scene) {
    return gated.runs
      .filter(({ from, atOnce }) => from === turn.number && atOnce > Math.max(1, twin.running.length))
      .map((run) => ({ run, what: `${describeRun(run)} made ${run.atOnce} at once` }));
  },

  /** None that the twin runs is skipped. */
  skipped(scene: Scene) {
    return unpaired(scene.twin, scene)
      .filter(({ work }) => !isQueued(scene, work))
      .map((run) => ({ run, what: `${describeRun(run)} ran only in the twin` }));
  },

  /** What was deployed last has run with its script, or is queued. The twin is no measure of that. */
  current(scene: Scene) {
    const { gated, turn, turns } = scene;
    const work = workIn(turn.deployed);
    if (!work || turn.results?.gated.code !== 0 || gated.running.length > 0) return [];
    const countsScript = turns.every(({ policies }) => policies.inputs !== 'None');
    const runs = standingRuns(scene);
    const isOfIt = (run: Run) => run.work === work && (!countsScript || run.script === turn.deployed.script);
    const hasRun = runs.some((run) => isOfIt(run) && (run === runs.at(-1) || isDone(run)));
    return hasRun ? [] : [{ what: `${work} has not run with script ${turn.deployed.script}` }];
  },

  /** No running pod that the twin keeps is killed. */
  killed({ twin, gated, turn }: Scene) {
    const isKept = (run: Run) => twin.running.some(({ work, from }) => work === run.work && from < turn.number);
    return gated.runs
      .filter((run) => run.state === 'killed' && run.to === turn.number && isKept(run))
      .map((run) => ({ run, what: `${describeRun(run)} was killed, and runs on in the twin` }));
  },

  /** No more is left after an uninstall, or after an upgrade to a chart without the Job. */
  left({ twin, gated, turn: { move, results } }: Scene) {
    if ((move.do !== 'uninstall' && move.do !== 'drop the Job') || results.gated.code !== 0) return [];
    const left = gated.declared.length > 0 ? gated.declared : [...gated.jobs, ...gated.pods];
    const allowed = gated.declared.length > 0 ? twin.jobs.length : 0;
    return left.length > allowed ? [{ what: `these are left: ${left.map(({ metadata }) => metadata.name)}` }] : [];
  },

  /** Nothing runs again that the twin does not. */
  again(scene: Scene) {
    return unpaired(scene.gated, scene)
      .filter(({ work }) => work !== scene.owedWork)
      .map((run) => ({ run, what: `${describeRun(run)} ran only with jobgate` }));
  },

  /** A waiter that goes on in the twin goes on with jobgate, once the run is done there too. */
  waits({ setup: { jobName, hasWaiter }, twin, gated }: Scene) {
    const run = before(gated);
    if (!hasWaiter || !run || !isDone(run) || !gated.declared.length) return [];
    // A skip leaves no pod that succeeded, and the twin has nothing like it.
    const expected = passing(jobName, twin).filter((waiter) => !run.wasSkipped || waiter !== 'a pod by its label');
    const stuck = expected.filter((waiter) => !passing(jobName, gated).includes(waiter));
    return stuck.map((waiter) => ({ run, waiter, what: `a waiter for ${waiter} goes on only in the twin` }));
  },

  /** No waiter goes on for content that has not run. */
  early({ setup: { jobName }, gated, turn: { deployed } }: Scene) {
    const run = gated.runs.findLast(isDone);
    if (!deployed?.hasJob || run?.work === workIn(deployed)) return [];
    return passing(jobName, gated).map((waiter) => ({ run, waiter, what: `a waiter for ${waiter} goes on too early` }));
  },
};

/** Breaches of these may yet be mended by jobgate's background work. */
export const EVENTUAL = ['skipped', 'current', 'left', 'waits', 'early'];

export function breachesIn(scene: Scene): Breach[] {
  return Object.entries(INVARIANTS).flatMap(([invariant, check]) =>
    check(scene).map((breach) => ({ invariant, ...breach })),
  );
}
