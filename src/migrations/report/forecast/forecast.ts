// The server's own `plan`, on facts that are made up from manifests.
import type { Job } from '../../../cluster/kinds.ts';
import { ABSENT, known } from '../../../cluster/lookup.ts';
import { nameOf } from '../../../cluster/metadata.ts';
import { owningRelease, type ReleaseRecord } from '../../../helm/records.ts';
import { type ExpiryReason, reasonToLetExpire } from '../../decide/expiry.ts';
import { plan } from '../../decide/plan.ts';
import type { Plan } from '../../decide/plans.ts';
import { type Policy, policyOf } from '../../decide/policy.ts';
import { type Recognition, recognize, type Words } from '../../decide/recognition.ts';
import type { NameReason } from '../../decide/strategy.ts';
import { BLANK_FACTS, type Facts, type Write } from '../../decide/write.ts';
import { asApplied, decode, manifestOf, marked, unheld } from '../../model/codec.ts';
import type { Digests } from '../../model/content/inputs.ts';
import { EMPTY_LINEAGE, type Lineage } from '../../model/lineage.ts';
import { holdOn, readWithoutPods, type StoredJob } from '../../model/members.ts';
import type { Input, Located } from './input.ts';

/** How the server is set up, and how the manifests will be sent to it. */
export interface Assumptions {
  words: Words;
  sidecars: string[];
  defaults: Policy;
  isServerSideApply: boolean;
}

export interface Handling {
  /** Absent if the Job is renamed. */
  keepsName?: NameReason;
  hash: string;
  runsAs: string;
  waiters: string[];
}

export interface Forecast extends Located<Job> {
  recognition: Recognition['is'];
  /** Why it is handled, or why not. */
  reason: string;
  policy: Facts['policy'];
  /** Absent if jobgate leaves the Job alone. */
  handling?: Handling;
  /** What the server is given when the Job is installed, and what it then stores. */
  write: Write;
  facts: Facts;
  stored: Job;
}

export function forecast(input: Input, { words, defaults, isServerSideApply }: Assumptions): Forecast[] {
  const names = input.jobs.map(({ object }) => nameOf(object));
  return input.jobs.map((located) => {
    const { object } = located;
    // A Job that was exported from a cluster is forecast as its manifest would be.
    const manifest = decode(object).hash ? manifestOf(object) : object;
    const job = isServerSideApply || owningRelease(manifest) ? manifest : asApplied(manifest);
    const recognition = recognize(job, words, false);
    const ref = { namespace: job.metadata.namespace ?? '', name: nameOf(job) };
    const requester = { isServerSideApply, isArgoCd: false };
    const write = { job, ref, requester, recognition, isDryRun: false, now: 0, id: '' };
    const policy = policyOf(job, input.namespaceOf(job), defaults);
    const waiters = input.waitersFor(job);
    const facts = {
      ...BLANK_FACTS,
      namespace: known({ metadata: {} }),
      policy,
      lineage: known(EMPTY_LINEAGE),
      records: recordsFor(job, 'pending-install'),
      waiter: known(waiters[0]),
      quota: known(input.quotaFor(job)),
      canHold: true,
      declarations: { revision: 1, now: names, before: [] },
    };
    const planned = plan(write, facts);
    const handling = planned.do === 'create' ? { ...handlingOf(planned), waiters } : undefined;
    const reason = handling && !recognition.handled ? 'jobgate.io/jobs is All' : recognition.reason;
    const stored = planned.do === 'create' ? planned.job : job;
    return { ...located, recognition: recognition.is, reason, policy, handling, write, facts, stored };
  });
}

function handlingOf({ job, keepsName }: Extract<Plan, { do: 'create' }>): Omit<Handling, 'waiters'> {
  return { keepsName, hash: decode(job).hash, runsAs: nameOf(job) };
}

/** A release's records with these statuses, newest first. */
export function recordsFor(job: Job, status: string, ...earlier: string[]): Facts['records'] {
  const owner = owningRelease(job);
  if (!owner) return ABSENT;
  const release = { ...owner, namespace: owner.namespace || 'default' };
  const recordOf = (each: string, revision: number): ReleaseRecord => ({
    release,
    revision,
    status: each,
    uid: String(revision),
    secret: { metadata: {} },
  });
  return known([
    recordOf(status, earlier.length + 1),
    ...earlier.map((each, index) => recordOf(each, earlier.length - index)),
  ]);
}

/** The lineage once the Job has been installed and has succeeded. */
export function afterSuccess({ stored }: Forecast, inputs?: Digests): Lineage & { jobs: [StoredJob] } {
  const job = holdOn(readWithoutPods(stored)) ? unheld(stored) : stored;
  const status = { conditions: [{ type: 'Complete', status: 'True' }] };
  const finished = marked({ ...job, metadata: { ...job.metadata, uid: 'installed' }, status }, { inputs });
  return { ...EMPTY_LINEAGE, jobs: [readWithoutPods(finished)] };
}

/** Why the TTL would delete this Job once it has succeeded, or nothing if it has no TTL or would be kept. */
export function reasonToExpire(forecast: Forecast): ExpiryReason | undefined {
  if (typeof forecast.object.spec.ttlSecondsAfterFinished !== 'number') return undefined;
  if (!forecast.handling) return 'policy';
  const lineage = afterSuccess(forecast);
  return reasonToLetExpire(lineage.jobs[0], lineage, forecast.policy);
}
