// The ways in which public charts wait for a Job by its name. Each says whether such a waiter would go on now.
import { stateOf } from './space.ts';

const named = (name, jobs) => jobs.find(({ metadata }) => metadata.name === name);

export const WAITERS = {
  /** `kubectl wait --for=condition=complete`, or a loop on that condition. */
  'the condition': (name, { jobs }) => stateOf(named(name, jobs) ?? {}) === 'Complete',
  /** A loop until `{.status.succeeded}` prints 1. */
  'status.succeeded': (name, { jobs }) => named(name, jobs)?.status.succeeded === 1,
  /** The line "Pods Statuses" of `kubectl describe job`: none active, and one succeeded. */
  'pod counts': (name, { jobs }) => {
    const { active, succeeded } = named(name, jobs)?.status ?? {};
    return !active && succeeded > 0;
  },
  /** `kubectl wait pod -l job-name=NAME --for=jsonpath={.status.phase}=Succeeded`. */
  'a pod by its label': (name, { pods }) =>
    pods.some(({ metadata, status }) => metadata.labels['job-name'] === name && status.phase === 'Succeeded'),
};

/** The names of the waiters that would go on. */
export function passing(name: string, found: { jobs: object[]; pods: object[] }): string[] {
  return Object.keys(WAITERS).filter((waiter) => WAITERS[waiter](name, found));
}
