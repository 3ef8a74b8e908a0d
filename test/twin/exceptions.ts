// Every difference from the twin that is allowed. docs/testing.md gives the same list, with the reasons.
import { NUMBERED } from './histories.ts';
import { jobOf } from './installer.ts';
import { type Breach, before, isDone, type Scene, type Turn } from './invariants.ts';
import { type Run, workOf } from './side.ts';

interface Exception {
  excuses: Breach['invariant'][];
  when(scene: Scene, run: Run): unknown;
  /** For the two invariants about waiters, which last from step to step. */
  whenWaiting?(scene: Scene, breach: Breach): unknown;
}

/** The steps since the gated namespace last started a pod, other than this run's. */
function sinceLastRun({ gated, turns }: Scene, run?: Run): Turn[] {
  return turns.slice((before(gated, run)?.from ?? 1) - 1);
}

/** The gated namespace's last run was the same as this one, and nothing was uninstalled since. */
function isRepeat(scene: Scene, run: Run): boolean {
  const last = before(scene.gated, run);
  const wasRemoved = sinceLastRun(scene, run).some(({ move }) =>
    ['uninstall', 'drop the Job', 'delete the namespace'].includes(move.do),
  );
  return !wasRemoved && last?.work === run.work && (last.trim === run.trim || Boolean(scene.turn.policies.ignore));
}

const BY_POD = 'a pod by its label';
export const asksFor = ({ manifest }: Pick<Turn, 'manifest'>, run: Run) =>
  workOf(jobOf(manifest, '').spec.template.spec) === run.work;
const isRollback = ({ move, results }: Turn) =>
  move.do === 'roll back' || (['deploy atomically', 'time out'].includes(move.do) && results.gated.code !== 0);

/** A rollback skipped this content, and no deployment has changed it since. */
function staysSkipped(scene: Scene, run: Run): boolean {
  const since = sinceLastRun(scene);
  const { deployed } = since.findLast((turn) => turn.policies.rollback && isRollback(turn)) ?? {};
  if (!deployed || !asksFor({ manifest: deployed }, run)) return false;
  const { policies, manifest } = scene.turn.caughtUpWith ?? scene.turn;
  return Boolean(policies.ignore) || (manifest.cpu === deployed.cpu && manifest.chartVersion === deployed.chartVersion);
}

/** jobgate had made way for a write that was then refused, and no command has passed since, other than this step's. */
function lostJobToRefusal({ turns, turn }: Scene): boolean {
  const passed = turns.findLast((each) => each !== turn && each.results?.gated.code === 0);
  return turns
    .slice(passed?.number)
    .some(({ move, results }) => move.refused === 'user' && /is replaced|starts no pod/.test(results.gated.output));
}

const mayBeUnanswered = ({ weather }: Turn) => weather === 'down' || typeof weather === 'number';

const keepsFailures = ({ turns }: Scene) => turns.some(({ policies }) => policies['failed-pods']);

/** No Job is left, and no pod but an orphan that is at work, or a failure that is kept for its logs. */
function hasOnlyOrphans(scene: Scene): boolean {
  const isOrphan = ({ metadata, status }) =>
    !metadata.ownerReferences && (status.phase === 'Running' || (status.phase === 'Failed' && keepsFailures(scene)));
  return scene.gated.jobs.length === 0 && scene.gated.pods.every(isOrphan);
}

/** What a policy is there to spare or to add. */
const ASKED_FOR: Record<string, Exception> = {
  inputs: {
    excuses: ['again'],
    when: (scene, run) =>
      sinceLastRun(scene, run).some(
        ({ policies, manifest }) => policies.inputs && manifest.script !== before(scene.gated, run)?.script,
      ),
  },
  ignore: {
    excuses: ['skipped'],
    when: ({ gated, turn }, run) => {
      const [last, asked] = [before(gated), turn.caughtUpWith ?? turn];
      const wasWell =
        last?.wasSkipped || last?.state === 'succeeded' || last?.state === 'running' || last?.to > asked.number;
      return asked.policies.ignore && last?.work === run.work && wasWell;
    },
  },
  'ttl: KeepLatest': {
    excuses: ['skipped', 'again'],
    when: (scene, run) => {
      const isKept = sinceLastRun(scene, run).some(({ manifest, policies }) => manifest.hasTtl && policies.ttl);
      // What was kept is also in a backup, and a restored Job runs.
      const isSparedOrRestored = scene.twin.runs.includes(run) || scene.turn.move.do === 'restore';
      const last = before(scene.gated, run);
      const wasKept =
        last && (isDone(last) || sinceLastRun(scene, run).some(({ policies }) => policies['failed-pods']));
      return isKept && isSparedOrRestored && isRepeat(scene, run) && wasKept;
    },
    whenWaiting: (scene, { waiter }) =>
      waiter === BY_POD && sinceLastRun(scene).some(({ manifest }) => manifest.hasTtl),
  },
  'rollback: Skip': {
    excuses: ['skipped'],
    when: (scene, run) => {
      const { gated, turn, turns } = scene;
      // A backup holds what the last command left, and a skipped run stays skipped when it is restored.
      const asked = turn.move.do === 'restore' ? turns.findLast(({ results }) => results) : (turn.caughtUpWith ?? turn);
      return gated.installer.isHelm && ((turn.policies.rollback && isRollback(asked)) || staysSkipped(scene, run));
    },
    whenWaiting: (scene) => sinceLastRun(scene).some((turn) => turn.policies.rollback && isRollback(turn)),
  },
  'failed-pods: Keep': {
    excuses: ['left'],
    when: (scene) => hasOnlyOrphans(scene) && scene.gated.running.length === 0,
  },
};

/** What holds under any policy. */
const INHERENT: Record<string, Exception> = {
  'A retry': {
    excuses: ['again'],
    when: ({ gated, turn }, run) =>
      (turn.metRenamed || (turn.policies.inputs === 'All' && gated.installer.isHelm)) &&
      before(gated, run)?.state === 'failed',
  },
  'A TTL that comes or goes': {
    excuses: ['skipped', 'again'],
    when: (scene, run) => {
      const since = sinceLastRun(scene, run);
      const hasChanged = new Set(since.map(({ manifest }) => manifest.hasTtl)).size > 1;
      return hasChanged && since.some(({ metRenamed }) => metRenamed) && isRepeat(scene, run);
    },
  },
  'A rollback during a run': {
    excuses: ['skipped'],
    when: (scene, run) =>
      scene.gated.installer.isHelm &&
      scene.turn.caughtUpWith &&
      sinceLastRun(scene, run).some(
        (turn) => isRollback(turn) && turn.metRun && asksFor({ manifest: turn.deployed ?? turn.manifest }, run),
      ),
    whenWaiting: (scene) =>
      scene.gated.installer.isHelm && sinceLastRun(scene).some((turn) => isRollback(turn) && turn.metRun),
  },
  'A write that no replica answers': {
    excuses: ['again', 'at once'],
    when: (scene, run) => {
      const { setup, turn } = scene;
      if (mayBeUnanswered(turn)) return turn.metRenamed || (setup.jobName === NUMBERED && turn.metRun);
      // Only the restore of a Job without marks can have renamed what a server-side apply declares.
      const isServerSide = ['Helm 4', 'kubectl apply --server-side'].includes(setup.installer);
      const [first, ...since] = sinceLastRun(scene, run);
      // A restore that jobgate does not see gives Helm's records new UIDs, as a new installation would.
      const isFirstUpgrade = scene.gated.installer.isHelm && since.every((each) => each === turn || !each.results);
      const isInDoubt = isServerSide || (mayBeUnanswered(first) && isFirstUpgrade);
      const isAlone = scene.gated.running.every((each) => each === run);
      return first.move.do === 'restore' && isInDoubt && turn.metRenamed && isAlone;
    },
  },
  'A revision that left no Job': {
    excuses: ['again'],
    when: ({ gated, turn, turns }) => {
      const previous = turns.findLast((each) => each !== turn && each.results);
      return gated.installer.isHelm && turn.metRenamed && previous?.results.gated.code;
    },
  },
  'A user who may not write Jobs': {
    excuses: ['succeeds', 'skipped', 'again'],
    when: (scene, run) => {
      const { turn } = scene;
      if (!run) return turn.move.refused === 'user' && turn.metRenamed;
      return lostJobToRefusal(scene) && (turn.move.do === 'restore' || scene.gated.runs.includes(run));
    },
    whenWaiting: lostJobToRefusal,
  },
  'An uninstall that jobgate does not see': {
    excuses: ['left'],
    when: (scene) => {
      const { setup, turn } = scene;
      const isUnseen = setup.driver !== 'secret' || (turn.move.do === 'uninstall' && turn.weather !== 'up');
      return isUnseen && (turn.metRenamed || hasOnlyOrphans(scene));
    },
  },
};

export const EXCEPTIONS = { ...ASKED_FOR, ...INHERENT };

/** The name of the exception that covers a breach, if there is one. */
export function excuseFor(breach: Breach, scene: Scene): string | undefined {
  const covers = ({ excuses, when, whenWaiting }: Exception) =>
    breach.waiter ? whenWaiting?.(scene, breach) : excuses.includes(breach.invariant) && when(scene, breach.run);
  return Object.entries(EXCEPTIONS).find(([, exception]) => covers(exception))?.[0];
}
