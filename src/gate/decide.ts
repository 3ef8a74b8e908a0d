// Whether gated pods may start. No pod starts before its due content has succeeded, and none waits when nothing is coming.
import type { Outcome } from '../migrations/model/outcome.ts';
import { type Cohort, imagesIn, repositoryOf, selectsName } from './pods.ts';

/** An installer may write the Job this long after the workload. */
export const SETTLING_MS = 5000;
/** How long a Job is waited for that there is reason to expect. */
export const EXPECTING_MS = 60_000;

/** One migration of the namespace, as the gate sees it. */
export interface Subject {
  /** Its declared name. */
  name: string;
  /** Of the content that was asked for last. `announced` is one that Helm has yet to write. */
  state: Outcome['is'] | 'announced';
  /** That content failed, but it had succeeded before. */
  isRepeat?: boolean;
  images: string[];
  /** When its latest Job was created. */
  writtenAt: number;
  /** Until when Helm was known to be writing its release. By then it had written all that it would. */
  accountedUntil?: number;
  /** A quota keeps its pod from being created. */
  lacksRoom?: boolean;
}

export interface GateFacts {
  now: number;
  subjects: Subject[];
  isCleared: boolean;
  /** The declared name of the migration that these pods carry out themselves. */
  own?: string;
  /** They belong to a hook that Helm waits for before it writes any migration. */
  isEarlyHook?: boolean;
  /** Their StatefulSet has moved on to another revision. */
  isWithdrawn?: boolean;
  /** The migrations that cannot work until these pods do. */
  neededBy: string[];
  /** For each migration whose own pods are gated, the value of their label. */
  selectors: Map<string, string>;
}

export type Decision =
  | { do: 'start'; because: 'cleared' | 'own' | 'done' }
  /** They start although something is amiss, since the gate must never keep a healthy version down. */
  | { do: 'start'; because: 'selects nothing' }
  | { do: 'start'; because: 'no new Job' | 'needed' | 'no room' | 'circle'; on: string }
  | { do: 'wait'; for: 'run' | 'fix'; on: string }
  | { do: 'wait'; for: 'settling' | 'Job'; until: number }
  | { do: 'delete' };

/** The first row that matches decides. */
export function decideGate(cohort: Cohort, facts: GateFacts): Decision {
  const { selector, since } = cohort;
  const { now, own, subjects } = facts;
  if (facts.isCleared || cohort.alreadyRuns) return { do: 'start', because: 'cleared' };
  // A StatefulSet does not replace a pod that never became ready, so a rollback would stay stuck behind this one.
  if (facts.isWithdrawn) return { do: 'delete' };
  if (facts.isEarlyHook || own === selector) return { do: 'start', because: 'own' };

  const awaited = awaitedBy(selector, own, subjects);
  const blocking = awaited.filter(blocks);
  const obstacle = blocking.map((subject) => deadlockWith(subject, facts)).find(Boolean);
  if (obstacle) return obstacle;
  const [first] = [...blocking.filter(({ state }) => state === 'failed'), ...blocking];
  // These pods may be those of the fix, whose Job is about to be written.
  if (first?.state === 'failed' && first.writtenAt < since && now < since + SETTLING_MS)
    return { do: 'wait', for: 'settling', until: since + SETTLING_MS };
  if (first) return { do: 'wait', for: first.state === 'failed' ? 'fix' : 'run', on: first.name };

  const after = (milliseconds: number, reason: 'settling' | 'Job', then: Decision): Decision =>
    now < since + milliseconds ? { do: 'wait', for: reason, until: since + milliseconds } : then;
  if (awaited.length === 0 && own && selectsName(selector, own))
    return after(SETTLING_MS, 'settling', { do: 'start', because: 'own' });
  if (awaited.length === 0) return after(EXPECTING_MS, 'Job', { do: 'start', because: 'selects nothing' });
  const expected = awaited.find((subject) => isExpected(subject, cohort));
  if (expected) return after(EXPECTING_MS, 'Job', { do: 'start', because: 'no new Job', on: expected.name });
  const isSettled = awaited.every((subject) => hasCome(subject, since));
  return after(isSettled ? 0 : SETTLING_MS, 'settling', { do: 'start', because: 'done' });
}

/** Charts put their pod labels on their Jobs too. So a migration that its own label selects waits only for an exact name. */
export function awaitedBy<T extends { name: string }>(selector: string, own: string | undefined, all: T[]): T[] {
  const isSelf = own !== undefined && selectsName(selector, own);
  return all.filter(({ name }) => name !== own && (isSelf ? name === selector : selectsName(selector, name)));
}

function blocks({ state, isRepeat }: Subject): boolean {
  return state === 'queued' || state === 'running' || (state === 'failed' && !isRepeat);
}

function deadlockWith(
  { name: on, lacksRoom }: Subject,
  { neededBy, own, selectors, subjects }: GateFacts,
): Decision | undefined {
  if (neededBy.includes(on)) return { do: 'start', because: 'needed', on };
  if (lacksRoom) return { do: 'start', because: 'no room', on };
  const circle = own === undefined ? [] : circleThrough(own, selectors, subjects);
  // One of them is enough, and the others then wait for it as they meant to.
  return circle.includes(on) && circle.toSorted()[0] === own ? { do: 'start', because: 'circle', on } : undefined;
}

/** The migrations that this one waits for and that wait for it in turn, itself among them. */
export function circleThrough(name: string, selectors: Map<string, string>, all: { name: string }[]): string[] {
  const reachedFrom = (start: string): Set<string> => {
    const next = (from: string): string[] => {
      const selector = selectors.get(from);
      return selector === undefined ? [] : awaitedBy(selector, from, all).map((each) => each.name);
    };
    const reached = new Set(next(start));
    for (const each of reached) for (const further of next(each)) reached.add(further);
    return reached;
  };
  const reached = reachedFrom(name);
  return reached.has(name) ? [...reached].filter((each) => reachedFrom(each).has(name)) : [];
}

/** Whether the deployment that brought these pods has written this migration, or is known to leave it as it is. */
function hasCome({ writtenAt, accountedUntil = 0 }: Subject, since: number): boolean {
  return writtenAt >= since || accountedUntil >= since;
}

function isExpected(subject: Subject, { pods: [pod], since }: Cohort): boolean {
  if (subject.state === 'announced' || subject.state === 'not run') return true;
  const images = imagesIn(pod.spec);
  const hasNewTag = subject.images.some(
    (old) => !images.includes(old) && images.some((image) => repositoryOf(image) === repositoryOf(old)),
  );
  // Only Helm's word counts against that. A Job of the same second may be that of the deployment before.
  return hasNewTag && subject.writtenAt <= since && (subject.accountedUntil ?? 0) < since;
}
