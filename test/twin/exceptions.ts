// Every difference from the twin that is allowed. docs/testing.md gives the same list, with the reasons.
import { NUMBERED } from './histories.ts';
import { type Breach, before, isDone, type Scene, standingRuns, type Turn, workIn } from './invariants.ts';
import type { Run } from './side.ts';

interface Exception {
  excuses: Breach['invariant'][];
  when(scene: Scene, breach: Breach): unknown;
}

/** The steps since the gated namespace last started a pod, other than this run's. */
function sinceLastRun({ gated, turns }: Scene, run?: Run): Turn[] {
  return turns.slice((before(gated, run)?.from ?? 1) - 1);
}

/** The gated namespace's last run in this installation, if it did this work. */
function lastLike(scene: Scene, { work }: Run): Run | undefined {
  const last = standingRuns(scene).at(-1);
  return last?.work === work ? last : undefined;
}

const isUnanswered = ({ weather, api }: Turn) => weather === 'down' || typeof weather === 'number' || api === 'failing';
const changesScript = ({ policies, manifest }: Turn, since?: Run) =>
  policies.inputs !== 'None' && manifest.script !== since?.script;
const keepsJob = ({ manifest, policies }: Turn) => manifest.hasTtl && policies.ttl !== 'Honor';

/** What a policy is there to spare or to add. */
const ASKED_FOR: Record<string, Exception> = {
  inputs: {
    excuses: ['again', 'killed'],
    when: (scene, { invariant, run }) => {
      if (invariant === 'killed')
        return scene.turn.policies.concurrency === 'Replace' && changesScript(scene.turn, run);
      return sinceLastRun(scene, run).some((turn) => changesScript(turn, before(scene.gated, run)));
    },
  },
  ignore: {
    excuses: ['skipped'],
    when: (scene, { run }) => {
      const last = lastLike(scene, run);
      const wasWell =
        last && (isDone(last) || last.to === undefined || last.to > (scene.turn.caughtUpWith ?? scene.turn).number);
      return wasWell && sinceLastRun(scene).some(({ policies }) => policies.ignore !== '');
    },
  },
  'ttl: KeepLatest': {
    // What is kept can be in the way of a write, and is in a backup. In the twin it has expired.
    excuses: ['skipped', 'again', 'succeeds', 'left'],
    when: (scene, { invariant, run }) => {
      const { turn, setup } = scene;
      if (!scene.turns.some(keepsJob)) return false;
      if (invariant === 'succeeds') return isUnanswered(turn) || turn.move.refused;
      if (invariant === 'skipped' && isUnanswered(turn) && turn.results?.gated.code) return true;
      if (invariant === 'left') return setup.jobName === NUMBERED;
      return invariant === 'again' ? turn.move.do === 'restore' : lastLike(scene, run);
    },
  },
  'rollback: Skip': {
    excuses: ['skipped', 'early', 'waits'],
    when: (scene, { invariant, run, waiter }) => {
      const work = invariant === 'skipped' ? run.work : workIn(scene.turn.deployed);
      const isSpared = invariant !== 'waits' || waiter === 'a pod by its label';
      const hadSucceeded = standingRuns(scene)
        .slice(0, -1)
        .some((each) => each.work === work && isDone(each));
      return isSpared && hadSucceeded && scene.turn.policies.rollback !== 'Run';
    },
  },
  'concurrency: Queue': {
    // The twin's Helm ends a run to start the next name. With jobgate that one waited, and a later one took its place.
    excuses: ['skipped'],
    when: ({ turn }, { run }) => run.from < turn.number && run.wasAwaited,
  },
};

/** What holds under any policy. */
const INHERENT: Record<string, Exception> = {
  'A retry': {
    excuses: ['again'],
    when: ({ gated }, { run }) => gated.installer.isHelm && before(gated, run)?.state === 'failed',
  },
  'A write that no replica answers': {
    // It cannot change the queued Job, and a Job that it creates is a plain one, which waits for nothing.
    excuses: ['succeeds', 'at once', 'again', 'killed'],
    when: ({ turn }) => isUnanswered(turn) && turn.metRun,
  },
};

export const EXCEPTIONS = { ...ASKED_FOR, ...INHERENT };

/** The name of the exception that covers a breach, if there is one. */
export function excuseFor(breach: Breach, scene: Scene): string | undefined {
  const covers = ({ excuses, when }: Exception) => excuses.includes(breach.invariant) && when(scene, breach);
  return Object.entries(EXCEPTIONS).find(([, exception]) => covers(exception))?.[0];
}
