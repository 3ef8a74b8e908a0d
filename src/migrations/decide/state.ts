// Names the state of a migration. This is the one verdict: the leader acts on it, and everyone else reports it.
import type { Job } from '../../cluster/kinds.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import { nameOf, uidOf } from '../../cluster/metadata.ts';
import { isPending } from '../../helm/records.ts';
import { contentOf, isSameSpec, onlyAdds } from '../content/changes.ts';
import { changedInputs } from '../content/inputs.ts';
import { isManaged } from '../model/declared.ts';
import { isHook, isPaused } from '../model/job.ts';
import { type Entry, isDone, type Reason, statusOf } from '../model/migration.ts';
import { isLive } from '../model/pods.ts';
import { countingOf } from '../model/policy.ts';
import { isArgoCd, syncWaveOf } from '../model/requester.ts';
import { podsOf } from '../model/run.ts';
import {
  contentIn,
  entryShownBy,
  type Holdup,
  type Ledger,
  manifestIn,
  progressIn,
  type Snapshot,
} from '../model/snapshot.ts';
import { isRenameOf } from '../recognise/naming.ts';
import { counts, unconfirmedUntil } from './confirmation.ts';
import { ledgerOf } from './ledger.ts';
import { changesOf, inputWrites, questionFor, withAnswer } from './question.ts';
import { type Question, whyRun } from './why.ts';

/** An installer writes a release's ConfigMaps, Secrets and Jobs well within this of each other. */
const SETTLING_MS = 3000;
/** Between two sync waves lies a whole rollout, for which Kubernetes allows this long. */
const WAVE_MS = 10 * 60_000;

export type State =
  /** A review has changed the declared Job, and the write that it was for has not been stored. */
  | { is: 'Unconfirmed'; until: number }
  /** Helm's newest revision declares content that is not in the cluster. If it is pending, that may yet come. */
  | { is: 'Announced'; revision: number; isPending: boolean }
  /** It needs a run. Until `at`, its installer may still be about to write the Job. */
  | { is: 'Due'; job: Job; cause: Cause; at: number; awaitsWave: boolean }
  | { is: 'Queued'; job: Job; cause: Cause; behind: Holdup }
  | { is: 'Running' | 'Succeeded' | 'Failed' | 'Skipped'; entry: Entry }
  /** Its inputs have changed since it succeeded, and nothing has deployed them. */
  | { is: 'Stale'; entry: Entry; changes: string[] }
  | { is: 'Removed'; entry?: Entry; since: number };

export interface Cause {
  reason: Reason;
  because: string;
  changes: string[];
}

export interface Assessment {
  state: State;
  /** What the Migration is to remember from now on. */
  ledger: Ledger;
  /** The declared Jobs that count, oldest first. */
  declared: Job[];
}

export function stateOf(snapshot: Snapshot): Assessment {
  const declared = snapshot.declared.filter((job) => counts(job, snapshot));
  let ledger = ledgerOf(snapshot, declared);
  const until = unconfirmedUntil(snapshot, declared, ledger);
  if (until !== undefined) return { state: { is: 'Unconfirmed', until }, ledger, declared };

  // Jobs of different names each get their turn, oldest first. The newest speaks for the migration.
  const turns = declared.filter(
    (job) => job === declared.at(-1) || !(entryShownBy(ledger.history, job) || isPaused(job)),
  );
  let state = withoutJob(snapshot, ledger);
  for (const job of turns) {
    [state, ledger] = stateOfJob(job, snapshot, ledger);
    if (state.is === 'Due' || state.is === 'Queued') break;
  }
  return { state, ledger, declared };
}

function withoutJob(snapshot: Snapshot, { history: [entry], observed: { name = '', leaves, release } }: Ledger): State {
  const helm = ifKnown(snapshot.helm);
  const isItsJob = (job: Job): boolean => nameOf(job) === name || isRenameOf(nameOf(job), name);
  const isUnwritten = isPending(helm?.status) || (helm?.status === 'failed' && !manifestIn(snapshot, name));
  if (isUnwritten && helm?.jobs.some(isItsJob))
    return { is: 'Announced', revision: helm.revision, isPending: isPending(helm.status) };
  // Helm's delete policies take a hook's Job, and leave its runs for as long as the release has that hook.
  const hasHook = helm ? helm.hooks.some(isItsJob) : snapshot.helm.is === 'failed' || !release;
  if (entry && leaves === 'as a hook' && hasHook) return showing(entry);
  return { is: 'Removed', entry, since: Date.parse(statusOf(snapshot.migration).goneAt ?? '') || snapshot.now };
}

function stateOfJob(job: Job, snapshot: Snapshot, ledger: Ledger): [State, Ledger] {
  const question = questionFor(job, snapshot, ledger);
  const announced = question.shown && !question.request && announcement(job, snapshot, ledger);
  if (announced) return [announced, ledger];

  const answer = whyRun(question);
  if (answer.do === 'run') {
    const cause = {
      reason: answer.reason,
      because: answer.because,
      changes: changesOf(job, question, snapshot, ledger),
    };
    const behind = whatHoldsUp(job, question, snapshot, ledger);
    return [
      behind ? { is: 'Queued', job, cause, behind } : { is: 'Due', job, cause, ...dueAt(job, question, snapshot) },
      ledger,
    ];
  }
  if (answer.do === 'stay stale') {
    const { entry } = answer;
    const changes = changedInputs(entry.inputs, question.content.inputs);
    return [isDone(entry) ? { is: 'Stale', entry, changes } : showing(entry), ledger];
  }
  const answered = withAnswer(answer, job, question, snapshot, ledger);
  return [showing(answered.history[0] as Entry), answered];
}

/** A deployed revision has written all that it will. One that is pending or has failed may not have. */
function announcement(job: Job, snapshot: Snapshot, { observed }: Ledger): State | undefined {
  const helm = ifKnown(snapshot.helm);
  if (!helm || helm.status === 'deployed' || isHook(job)) return undefined;
  const announced = { is: 'Announced', revision: helm.revision, isPending: isPending(helm.status) } as const;
  const manifest = manifestIn(snapshot, nameOf(job));
  if (!manifest) return helm.jobs.some((each) => isRenameOf(nameOf(each), nameOf(job))) ? announced : undefined;
  const content = contentOf(manifest, countingOf(snapshot.policy));
  const isThere =
    content.hash === observed.declares ||
    isSameSpec(contentIn(snapshot, job), content) ||
    (onlyAdds(manifest, job) && !content.rerun);
  return isThere ? undefined : announced;
}

function whatHoldsUp(job: Job, { shown }: Question, snapshot: Snapshot, { history }: Ledger): Holdup | undefined {
  // A Job that shows a run is first made anew, which a plain one cannot be while it runs.
  const [finalizer] = job.metadata.finalizers ?? [];
  if (shown && finalizer) return { by: 'a person', words: `someone to take the finalizer ${finalizer} off its Job` };
  if (shown) return isManaged(job) || shown.result ? undefined : { by: 'a run', words: `the run ${shown.job}` };
  if (isPaused(job)) return { by: 'a person', words: 'someone to resume its Job' };
  const unfinished = history.filter(({ result }) => !result);
  // A plain Job that cannot start is not jobgate's to stop, and must not hold up its own fix.
  const isPassedOver = (entry: Entry): boolean =>
    snapshot.declared.some((each) => uidOf(each) === entry.uid) && progressIn(snapshot, entry).isStuck;
  const run = unfinished.find((entry) => !isPassedOver(entry));
  if (run) return { by: 'a run', words: `the run ${run.job}` };
  const passedOver = unfinished.flatMap((entry) => podsOf(entry, snapshot.pods));
  const pod = snapshot.pods.find((each) => isLive(each, snapshot.now) && !passedOver.includes(each));
  return pod ? { by: 'a pod', words: `the pod ${nameOf(pod)} to end` } : snapshot.blocker;
}

/** A Job that is due without having been written gets a moment, in case its installer is about to write it. */
function dueAt(
  job: Job,
  { shown, request, revision }: Question,
  snapshot: Snapshot,
): { at: number; awaitsWave: boolean } {
  if (!shown || request || (revision && ifKnown(snapshot.helm)?.status === 'deployed'))
    return { at: 0, awaitsWave: false };
  const writes = inputWrites(job, shown, snapshot);
  const awaitsWave = writes.some(({ manager, wave }) => isArgoCd(manager) && wave < syncWaveOf(job));
  const last = Math.max(...writes.map(({ at }) => at), revision?.createdAt ?? 0, snapshot.awaitedSince ?? 0);
  return { at: last + (awaitsWave ? WAVE_MS : SETTLING_MS), awaitsWave };
}

function showing(entry: Entry): State {
  if (!entry.result) return { is: 'Running', entry };
  return { is: entry.result === 'Succeeded' || entry.result === 'Skipped' ? entry.result : 'Failed', entry };
}
