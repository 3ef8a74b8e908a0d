// What jobgate would make of the Jobs in some manifests.
import { withMetadata } from '../../../cluster/edit.ts';
import type { Job } from '../../../cluster/kinds.ts';
import { type KubeObject, nameOf } from '../../../cluster/metadata.ts';
import { contentHash } from '../../content/hash.ts';
import { reasonToLetExpire } from '../../decide/expiry.ts';
import { MIGRATION_LABEL } from '../../keys.ts';
import { isManaged, manifestOf } from '../../model/declared.ts';
import { LAST_APPLIED } from '../../model/job.ts';
import { runName } from '../../model/name.ts';
import { type Policy, policyOf } from '../../model/policy.ts';
import {
  eventsToKeep,
  isHandled,
  type Recognition,
  reasonToSuspect,
  recognize,
  type Words,
} from '../../recognise/recognition.ts';
import type { Input, Located } from './input.ts';

/** How the server is set up, and how the manifests will be sent to it. */
export interface Assumptions {
  words: Words;
  sidecars: string[];
  defaults: Policy;
  isServerSideApply: boolean;
}

export interface Handling {
  hash: string;
  /** The name of its run, unless an earlier run has that name. */
  runsAs: string;
  waiters: string[];
}

export interface Forecast extends Located<Job> {
  recognition: Recognition['is'];
  /** Why it is handled, or why not. */
  reason: string;
  policy: Policy & { warnings: string[] };
  /** Its Namespace, if the input holds that. */
  home?: KubeObject;
  /** Whether it only looks like a migration. */
  isCandidate?: boolean;
  /** With these events alone, its hook could be handled. */
  eventsToKeep?: string;
  /** Absent if jobgate leaves the Job alone. */
  handling?: Handling;
}

export function forecast(input: Input, { words, defaults }: Assumptions): Forecast[] {
  return input.jobs.map((located) => {
    const { object } = located;
    // A Job that was exported from a cluster is forecast as its manifest would be.
    const job = isManaged(object) ? manifestOf(object) : object;
    const recognition = recognize(job, words);
    const home = input.namespaceOf(job);
    const policy = policyOf(job, home, defaults);
    const told = { ...located, object: job, recognition: recognition.is, policy, home };
    if (!isHandled(job, recognition, policy)) return { ...told, ...whyLeftAlone(job, recognition, words) };
    const hash = contentHash(job);
    const handling = { hash, runsAs: runName(nameOf(job), hash, job.spec), waiters: input.waitersFor(job) };
    return {
      ...told,
      reason: recognition.is === 'migration' ? recognition.reason : 'jobgate.io/jobs is All',
      handling,
    };
  });
}

function whyLeftAlone(
  job: Job,
  { is, reason }: Recognition,
  words: Words,
): Pick<Forecast, 'reason' | 'isCandidate' | 'eventsToKeep'> {
  if (is === 'migration')
    return { reason: `${reason}, but a Helm hook is left alone unless jobgate.io/run-when is set` };
  const hint = is === 'unmarked' && reasonToSuspect(job);
  if (hint)
    return {
      reason: `it may be a migration, since ${hint}; label it ${MIGRATION_LABEL}=true if it is one`,
      isCandidate: true,
    };
  const events = eventsToKeep(job, words);
  return { reason: events ? `it is a migration, but ${reason} too` : reason, eventsToKeep: events };
}

/** Whether it is handled, or would be after the steps that `check` gives. */
export function mayBeHandled({ handling, recognition, isCandidate, eventsToKeep: events }: Forecast): boolean {
  return Boolean(handling || recognition === 'migration' || isCandidate || events);
}

/** Why the TTL would delete this Job once it has succeeded, or nothing if it has no TTL or would be kept. */
export function reasonToExpire({ object: job, handling, policy }: Forecast): string | undefined {
  if (typeof job.spec.ttlSecondsAfterFinished !== 'number') return undefined;
  // A manifest is taken to be applied.
  return handling
    ? reasonToLetExpire(withMetadata(job, {}, { [LAST_APPLIED]: '' }), policy)
    : 'jobgate does not handle it';
}
