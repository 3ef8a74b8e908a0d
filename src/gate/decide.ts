// Whether a new version may start. It starts on a fact, and never because time has passed.
import { truncate } from '../basics/text.ts';
import type { Job } from '../cluster/kinds.ts';
import { WAIT_FOR_LABEL } from '../migrations/keys.ts';
import type { MigrationVerdict } from '../migrations/report/verdict.ts';
import { repositoryOf, selectsName, type Version } from './pods.ts';

/** The one guess: where nothing says whether a Job follows its workload, it is given this long to come. */
const GUESS_MS = 5000;

/** Something that a label may select: a migration, a hook, or a Job that Helm has yet to write. */
export interface Subject {
  /** The first is the one that commands take. */
  names: [string, ...string[]];
  verdict: Pick<MigrationVerdict, 'is' | 'message'> & Partial<MigrationVerdict>;
  /** Of its current content, of every content that it has had, and of the successes that still stand. */
  marks: { current: string[]; earlier: string[]; standing: string[] };
  /** When its declared Job was created, and when its latest success ended. */
  writtenAt: number;
  succeededAt: number;
  /** Helm's record speaks for all that its release wrote until then. */
  accountedUntil: number;
  /** If its inputs were edited after its run began, when that was. The run did the work for older pods. */
  staleAfter?: number;
  job?: Job;
}

/** The pods of a version, or a declared Job whose run has yet to start. */
export interface Waiter extends Pick<Version, 'selector' | 'since' | 'marks' | 'follows' | 'links'> {
  /** The name of the Job that it is, or that it belongs to. */
  own?: string;
}

export type Decision =
  | { do: 'start'; isGuess?: boolean }
  /** Its content is not done, and the subject's verdict says why. */
  | { do: 'wait'; for: 'content'; on: Subject }
  /** It has a new version of something that the Job had too, and the Job does not have it yet. */
  | { do: 'wait'; for: 'agreement'; on: Subject; mark: string }
  | { do: 'wait'; for: 'a migration' }
  | { do: 'wait'; for: 'a guess'; until: number }
  /** Its StatefulSet has moved on, and does not replace a pod that never became ready. */
  | { do: 'delete' };

/** The first row that matches decides. */
export function decideGate(waiter: Waiter, subjects: Subject[], now: number): Decision {
  const { selector, own, since } = waiter;
  const awaited = awaitedBy(selector, own, subjects);
  if (awaited.length === 0)
    return own && selectsName(selector, own) ? { do: 'start' } : { do: 'wait', for: 'a migration' };

  const unfinished =
    awaited.find(({ verdict, staleAfter = 0 }) => verdict.is === 'shut' && since >= staleAfter) ??
    awaited.find(({ verdict }) => verdict.is === 'pending');
  if (unfinished) return { do: 'wait', for: 'content', on: unfinished };

  const unaccounted = awaited.filter(({ accountedUntil }) => accountedUntil < since);
  for (const on of unaccounted.filter((subject) => !agreesAnew(waiter, subject))) {
    const mark = disagreement(waiter, on);
    if (mark) return { do: 'wait', for: 'agreement', on, mark };
  }
  const doubtful = unaccounted.filter((subject) => subject.writtenAt <= since && !agreesAnew(waiter, subject));
  if (doubtful.length > 0 && now < since + GUESS_MS) return { do: 'wait', for: 'a guess', until: since + GUESS_MS };
  return { do: 'start', isGuess: doubtful.some(({ succeededAt }) => succeededAt < since) };
}

/** Charts put their pod labels on their Jobs too. So a migration that its own label selects waits only for an exact name. */
export function awaitedBy<T extends { names: string[] }>(selector: string, own: string | undefined, all: T[]): T[] {
  const isSelf = own !== undefined && selectsName(selector, own);
  const isSelected = (name: string): boolean => (isSelf ? name === selector : selectsName(selector, name));
  return all.filter(({ names }) => !names.includes(own ?? '') && names.some(isSelected));
}

/** A mark of the waiter's that it used to share with the Job, and that the Job has not reached. */
function disagreement(
  { marks, follows, links = [] }: Waiter,
  { names: [name], marks: { current, earlier, standing } }: Subject,
): string | undefined {
  return marks.find((mark) => {
    const wasShared =
      links.includes(linkOf(name, mark)) ||
      follows.some((old) => repositoryOf(old) === repositoryOf(mark) && has(earlier, old));
    return (
      wasShared && current.some((other) => compare(mark, other) === 'differs') && !has([...current, ...standing], mark)
    );
  });
}

/** Whether the waiter has a new mark that the Job has too. A Job that was deleted may yet come back with the same one. */
function agreesAnew({ marks, follows }: Waiter, { marks: { current }, job }: Subject): boolean {
  return job !== undefined && marks.some((mark) => !has(follows, mark) && has(current, mark));
}

/** Where a waiter agrees with the migrations that it waits for. */
export function linksOf({ selector, own, marks }: Waiter, subjects: Subject[]): string[] {
  return awaitedBy(selector, own, subjects).flatMap(({ names: [name], marks: { current } }) =>
    marks.filter((mark) => has(current, mark)).map((mark) => linkOf(name, mark)),
  );
}

function linkOf(migration: string, mark: string): string {
  return `${migration} ${repositoryOf(mark)}`;
}

function has(marks: string[], mark: string): boolean {
  return marks.some((other) => compare(mark, other) === 'same');
}

/** A digest is not compared with a tag. */
export function compare(a: string, b: string): 'same' | 'differs' | undefined {
  if (repositoryOf(a) !== repositoryOf(b)) return undefined;
  const digestOf = (mark: string): string | undefined => mark.split('@')[1];
  const tagOf = (mark: string): string | undefined => /:([^:/]+)$/.exec(mark.replace(/@.*/, ''))?.[1];
  for (const partOf of [digestOf, tagOf]) {
    const [first, second] = [partOf(a), partOf(b)];
    if (first && second) return first === second ? 'same' : 'differs';
  }
  return a === b ? 'same' : undefined;
}

/** Whether a version that is running already does so without its content. */
export function isAhead(version: Pick<Version, 'since' | 'marks'>, decision: Decision): boolean {
  if (decision.do !== 'wait' || !('on' in decision)) return false;
  const { succeededAt, marks } = decision.on;
  // It may be the version of an earlier success, which serves while the next one is under way.
  const isOfEarlierSuccess = version.marks.some((mark) => has(marks.standing, mark) && !has(marks.current, mark));
  return decision.for === 'agreement' || (version.since > succeededAt && !isOfEarlierSuccess);
}

/** The migrations that this one waits for and that wait for it in turn, itself among them. */
export function circleThrough(name: string, selectors: Map<string, string>, all: { names: string[] }[]): string[] {
  const reachedFrom = (start: string): Set<string> => {
    const next = (from: string): string[] => {
      const selector = selectors.get(from);
      return selector === undefined ? [] : awaitedBy(selector, from, all).map(({ names }) => names.at(-1) ?? '');
    };
    const reached = new Set(next(start));
    for (const each of reached) for (const further of next(each)) reached.add(further);
    return reached;
  };
  const reached = reachedFrom(name);
  return reached.has(name) ? [...reached].filter((each) => reachedFrom(each).has(name)) : [];
}

/** Completes "it waits for". */
export function describeWait(decision: Decision & { do: 'wait' }, selector: string): string {
  switch (decision.for) {
    case 'content':
      return `the migration ${decision.on.names[0]}: ${decision.on.verdict.message}`;
    case 'agreement':
      return `the migration ${decision.on.names[0]} to have ${truncate(decision.mark, 200)} too, since the two used to agree. Deploy its Job, no later than this workload`;
    case 'a migration':
      return `a migration that ${WAIT_FOR_LABEL}=${selector} selects, and there is none. Give the label the name of a migration's Job or of its release, or take it off`;
    case 'a guess':
      return 'five seconds, in case a Job follows';
  }
}
