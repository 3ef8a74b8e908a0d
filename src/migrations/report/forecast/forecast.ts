// The rule's own decisions, with the facts taken from manifests instead of a cluster.
import type { Job } from '../../../cluster/kinds.ts';
import { known } from '../../../cluster/lookup.ts';
import { nameOf } from '../../../cluster/metadata.ts';
import { owningRelease } from '../../../helm/records.ts';
import { type ExpiryReason, reasonToLetExpire } from '../../decide/expiry.ts';
import { type Policy, policyOf } from '../../decide/policy.ts';
import { type Recognition, recognize, type Words } from '../../decide/recognition.ts';
import { type NameReason, reasonToKeepName } from '../../decide/strategy.ts';
import { contentHash } from '../../model/content/hash.ts';
import { EMPTY_LINEAGE } from '../../model/lineage.ts';
import { runName } from '../../model/name.ts';
import { type Run, runWithoutPods } from '../../model/run.ts';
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
  policy: Policy & { warnings: string[] };
  /** Absent if jobgate leaves the Job alone. */
  handling?: Handling;
}

export function forecast(input: Input, { words, defaults, isServerSideApply }: Assumptions): Forecast[] {
  return input.jobs.map((located) => {
    const job = located.object;
    const policy = policyOf(job, input.namespaceOf(job), defaults);
    const { is: recognition, handled, reason } = recognize(job, words, false);
    if (!handled && !(recognition === 'unmarked' && policy.jobs === 'All')) {
      return { ...located, recognition, reason, policy };
    }
    const waiters = input.waitersFor(job);
    const keepsName = reasonToKeepName({
      job,
      recognition,
      requester: { isServerSideApply, isArgoCd: false },
      watchingManagers: [],
      policy,
      detectsDrift: false,
      wasRenamed: false,
      waiter: known(waiters[0]),
      quota: known(input.quotaFor(job)),
    });
    const hash = contentHash(job);
    const runsAs = keepsName ? nameOf(job) : runName(nameOf(job), hash, job.spec);
    const handling = { keepsName, hash, runsAs, waiters };
    return { ...located, recognition, reason: handled ? reason : 'jobgate.io/jobs is All', policy, handling };
  });
}

/** Why the TTL would delete this Job once it has succeeded, or nothing if it has no TTL or would be kept. */
export function reasonToExpire({ object: job, policy, handling }: Forecast): ExpiryReason | undefined {
  if (typeof job.spec.ttlSecondsAfterFinished !== 'number') return undefined;
  if (!handling) return 'policy';
  const release = owningRelease(job);
  const run: Run = {
    ...runWithoutPods(job),
    phase: 'Succeeded',
    isSuffixed: !handling.keepsName,
    stamp: release && { release, revision: 1, recordUid: '' },
  };
  return reasonToLetExpire(run, { ...EMPTY_LINEAGE, runs: [run] }, policy);
}
