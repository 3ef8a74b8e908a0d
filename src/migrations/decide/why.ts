// Why a declared Job runs, or need not. The leader, admission, the gate and every command ask here.
import { asksForRerun, type Content, isSameContent } from '../content/changes.ts';
import { changedInputs } from '../content/inputs.ts';
import { RERUN_ANNOTATION } from '../keys.ts';
import type { Request } from '../model/declared.ts';
import { type Entry, isDone, type Reason } from '../model/migration.ts';
import type { Policy } from '../model/policy.ts';

export interface Question {
  content: Content;
  /** By default it ignores labels, resources and scheduling, and a rollback is skipped. */
  policy: Policy;
  /** The Job has been labelled `jobgate.io/migration: "false"` since jobgate took it on. */
  isOptedOut?: boolean;
  /**
   * The runs and skips of this installation, newest first. An installation ends when its Job is deleted, other than to be
   * replaced, and the next one may have another database.
   */
  history: Entry[];
  hasEarlierInstallation: boolean;
  /** The run that this very Job shows already. Each change of the template makes a new Job, which shows none. */
  shown?: Entry;
  /** What `jobgate rerun` or `jobgate skip` asked for, if nothing has answered it yet. */
  request?: Request;
  /** A Helm revision that has come since the migration was last settled. */
  revision?: { isRollback: boolean; createdAt: number };
  /** Whether changed inputs came from the Job's own installer, with a new Helm revision, or with new pods that wait. */
  isDeployed: boolean;
  /** Whether a run cannot start, or keeps failing. */
  isStuck(entry: Entry): boolean;
}

export type Answer =
  /** The content has had its run, or is having it. */
  | { do: 'show'; entry: Entry; because: string }
  /** The same, but its inputs have changed since, and nothing has deployed them. */
  | { do: 'stay stale'; entry: Entry; because: string }
  /** It counts as done, without a run. */
  | { do: 'pass'; reason?: 'rollback'; because: string }
  | { do: 'run'; reason: Reason; because: string };

type Check = (question: Question) => Answer | false | undefined;

/** The first check that has an answer decides. */
const CHECKS: Check[] = [
  skipWasAskedFor,
  rerunWasAskedFor,
  itWasOptedOut,
  inputsWereOnlyEdited,
  sameContentIsAtWork,
  everyRevisionRuns,
  itsOwnRunStands,
  nothingHasRun,
  sameContentRanLast,
  contentHadSucceeded,
  manifestAsksForRerun,
];

export function whyRun(question: Question): Answer {
  for (const check of CHECKS) {
    const answer = check(question);
    if (answer) return answer;
  }
  return { do: 'run', reason: 'changed', because: 'it has changed' };
}

function skipWasAskedFor({ request }: Question): ReturnType<Check> {
  return request?.do === 'skip' && { do: 'pass', because: 'a skip was asked for' };
}

function rerunWasAskedFor({ request }: Question): ReturnType<Check> {
  return request?.do === 'rerun' && { do: 'run', reason: 'rerun', because: 'a rerun was asked for' };
}

function itWasOptedOut({ isOptedOut, shown }: Question): ReturnType<Check> {
  return isOptedOut && shown && { do: 'show', entry: shown, because: 'it is no longer a migration' };
}

/** Only a deployment starts a run. */
function inputsWereOnlyEdited({ shown, content, isDeployed }: Question): ReturnType<Check> {
  const isStale = shown && !isDeployed && changedInputs(shown.inputs, content.inputs).length > 0;
  return isStale && { do: 'stay stale', entry: shown, because: 'its inputs have changed since it ran' };
}

function sameContentIsAtWork(question: Question): ReturnType<Check> {
  const entry = question.history.find((each) => !each.result && isSameContent(each, question.content));
  const isJoined = entry && !mayMend(question, entry);
  return isJoined && { do: 'show', entry, because: `the same content is running as ${entry.job}` };
}

/** Once a run fails or is stuck, even an ignored change counts: more memory or another node is how people retry. */
function mayMend({ content, isStuck }: Question, entry: Entry): boolean {
  const isInTrouble = entry.result ? entry.result === 'Failed' : entry.failure !== undefined || isStuck(entry);
  return isInTrouble && entry.hash !== content.hash;
}

function everyRevisionRuns({ policy, revision, history, content }: Question): ReturnType<Check> {
  if (policy['run-when'] !== 'Always' || !revision || revision.isRollback) return undefined;
  const hasRun = history.some((entry) => isDone(entry) && isSameContent(entry, content));
  return hasRun && { do: 'run', reason: 'new revision', because: 'jobgate.io/run-when is Always' };
}

/** An installer leaves an unchanged Job alone, even a failed one. But a new Helm revision may have mended its cause. */
function itsOwnRunStands(question: Question): ReturnType<Check> {
  const { shown, content, revision } = question;
  if (!shown || changedInputs(shown.inputs, content.inputs).length > 0 || mayMend(question, shown)) return undefined;
  const isRetried = !isDone(shown) && revision && revision.createdAt >= Date.parse(shown.finishedAt ?? '');
  return !isRetried && { do: 'show', entry: shown, because: 'it is unchanged' };
}

/** Without evidence, run. */
function nothingHasRun({ history, hasEarlierInstallation }: Question): ReturnType<Check> {
  if (history.length > 0) return undefined;
  return hasEarlierInstallation
    ? { do: 'run', reason: 'no evidence', because: 'it was deleted and made again, so its database may be new' }
    : { do: 'run', reason: 'first run', because: 'it is its first run' };
}

function sameContentRanLast({ history: [latest], content }: Question): ReturnType<Check> {
  if (!latest || !isSameContent(latest, content)) return undefined;
  if (isDone(latest)) return { do: 'show', entry: latest, because: 'nothing that counts has changed' };
  return latest.hash === content.hash
    ? { do: 'run', reason: 'retry', because: 'its last run did not succeed' }
    : { do: 'run', reason: 'changed', because: 'it has changed since a run that did not succeed' };
}

/** An old tool on a newer schema fails, or undoes it. */
function contentHadSucceeded({ history, content, policy }: Question): ReturnType<Check> {
  if (!standingSuccesses(history).some((entry) => isSameContent(entry, content))) return undefined;
  const because = 'it is a rollback to content that had succeeded';
  return { do: policy.rollback === 'Run' ? 'run' : 'pass', reason: 'rollback', because };
}

function manifestAsksForRerun({ history: [latest], content }: Question): ReturnType<Check> {
  const isRerun = latest?.work === content.work && asksForRerun(latest, content);
  return isRerun && { do: 'run', reason: 'rerun', because: `${RERUN_ANNOTATION} has a new value` };
}

/** The successes that no rollback has gone back behind. To go forward again is no rollback, and runs. */
export function standingSuccesses(history: Entry[]): Entry[] {
  return history.filter(isDone).reduceRight<Entry[]>((standing, entry) => {
    const content = { hash: '', work: '', inputs: {}, ...entry };
    const returnsTo = standing.findIndex((earlier) => isSameContent(earlier, content));
    return [...(returnsTo < 0 ? standing : standing.slice(0, returnsTo)), entry];
  }, []);
}
