// The things that must hold after every step. "Gated" is the namespace with jobgate, and "twin" the one without.
import type { Result } from '../support/exec.ts';
import { stateOf } from '../support/space.ts';
import { passing } from '../support/waiters.ts';
import { type Manifest, type Move, NUMBERED, type Policies, type Setup, type Step, type Weather } from './histories.ts';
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
  metRenamed: boolean;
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
}

export interface Breach {
  invariant: keyof typeof INVARIANTS;
  what: string;
  run?: Run;
  waiter?: string;
}

export const isDone = ({ state, wasSkipped }: Run) => Boolean(wasSkipped) || state === 'succeeded';
export const describeRun = ({ work, trim }: Run) => `${work} (${trim})`;

/** The run before this one on its side, or without one, the side's latest. */
export function before(side: Side, run?: Run): Run | undefined {
  return side.runs[(side.runs.includes(run) ? side.runs.indexOf(run) : side.runs.length) - 1];
}

/** The runs that one side started in this step, less one for each like it that the other side started since `from`. */
function unmatched(side: Side, other: Side, { turn }: Scene, from = turn.number): Run[] {
  const others = other.runs.filter((run) => run.from >= from);
  const keyOf = turn.policies.ignore ? ({ work }: Run) => work : describeRun;
  return side.runs.filter((run) => {
    if (run.from !== turn.number) return false;
    const match = others.findIndex((each) => keyOf(each) === keyOf(run));
    return match < 0 || !others.splice(match, 1);
  });
}

export const INVARIANTS = {
  /** A command that succeeds in the twin succeeds with jobgate. */
  succeeds({ turn: { results } }: Scene) {
    const isWorse = results?.twin.code === 0 && results.gated.code !== 0;
    return isWorse ? [{ what: `the command failed only with jobgate: ${results.gated.output.trim()}` }] : [];
  },

  /** No more migrations run at once. */
  'at once'({ setup, twin, gated, turn }: Scene) {
    const started = (side: Side) => side.runs.filter(({ from }) => from === turn.number);
    // Helm creates a Job with a new name before it deletes the old one, so there only a run that goes on counts.
    const count = (side: Side, run: Run) =>
      setup.jobName === NUMBERED ? side.running.filter((other) => other !== run).length + 1 : run.atOnce;
    const limit = Math.max(1, twin.running.length, ...started(twin).map((run) => count(twin, run)));
    return started(gated)
      .filter((run) => count(gated, run) > limit)
      .map((run) => ({
        run,
        what: `${describeRun(run)} made ${count(gated, run)} at once, and the twin had ${limit}`,
      }));
  },

  /** None that the twin runs is skipped. */
  skipped(scene: Scene) {
    const { setup, twin, gated, turn } = scene;
    // Helm ends the twin's earlier run to start one of a new name. Under `Queue` that one is only put off.
    const isQueued = ({ work }: Run) =>
      setup.jobName === NUMBERED &&
      gated.running.length > 0 &&
      gated.jobs.some(
        (job) => stateOf(job) === 'Unfinished' && !job.spec.parallelism && workOf(job.spec.template.spec) === work,
      );
    const missing = unmatched(twin, gated, scene, turn.caughtUpWith?.number).filter((run) => !isQueued(run));
    return missing.map((run) => ({ run, what: `${describeRun(run)} ran only in the twin` }));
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
    return ['jobs', 'pods']
      .filter((kind) => gated[kind].length > twin[kind].length)
      .map((kind) => ({ what: `these ${kind} are left: ${gated[kind].map(({ metadata }) => metadata.name)}` }));
  },

  /** Nothing runs again that the twin does not. */
  again(scene: Scene) {
    const { setup, twin, gated } = scene;
    const isLike = (run: Run, other?: Run) => other !== undefined && describeRun(other) === describeRun(run);
    // What the twin ran last, and jobgate had put off until now, is late and no repeat.
    const isDue = (last?: Run) =>
      (setup.jobName === NUMBERED && before(twin).from > last?.from) || !isLike(before(twin), last);
    const isLate = (run: Run) => isLike(run, before(twin)) && isDue(before(gated, run));
    return unmatched(gated, twin, scene)
      .filter((run) => !isLate(run))
      .map((run) => ({ run, what: `${describeRun(run)} ran only with jobgate` }));
  },

  /** A waiter that goes on in the twin goes on with jobgate, once the run is done there too. */
  waits({ setup: { jobName, hasWaiter }, twin, gated }: Scene) {
    const run = before(gated);
    if (!hasWaiter || !run || !isDone(run)) return [];
    // A skip leaves no pod that succeeded, and the twin has nothing like it.
    const expected = passing(jobName, twin).filter((waiter) => !run.wasSkipped || waiter !== 'a pod by its label');
    const stuck = expected.filter((waiter) => !passing(jobName, gated).includes(waiter));
    return stuck.map((waiter) => ({ run, waiter, what: `a waiter for ${waiter} goes on only in the twin` }));
  },

  /** No waiter goes on for content that has not run. */
  early({ setup: { jobName }, gated, turn: { deployed } }: Scene) {
    const run = gated.runs.findLast(isDone);
    if (!deployed?.hasJob || run?.work === workOf(jobOf(deployed, '').spec.template.spec)) return [];
    return passing(jobName, gated).map((waiter) => ({ run, waiter, what: `a waiter for ${waiter} goes on too early` }));
  },
};

/** Breaches of these may yet be mended by jobgate's background work. */
export const EVENTUAL = ['skipped', 'left', 'waits', 'early'];

export function breachesIn(scene: Scene): Breach[] {
  return Object.entries(INVARIANTS).flatMap(([invariant, check]) =>
    check(scene).map((breach) => ({ invariant, ...breach })),
  );
}
