// What a write can need. `job` is the Job as it is to be admitted, where that differs from the write.
import type { Job } from '../../cluster/kinds.ts';
import type { Difference } from '../model/content/changes.ts';
import type { Execution, Run, StoredJob } from '../model/members.ts';
import type { Outcome } from '../model/outcome.ts';
import type { Refusal, ToRun, ToStandIn } from './decision.ts';
import type { NameReason } from './strategy.ts';
import type { Write } from './write.ts';

export type Plan =
  /** No content is at stake. */
  | { do: 'pass'; why: Passing; job?: Job }
  /** A lookup failed, so the write goes on as it would without jobgate. */
  | { do: 'give up'; job?: Job }
  /** A new Job, which is renamed unless it `keepsName`. The `orphans` lose their Jobs before Helm can delete them. */
  | { do: 'create'; job: Job; decision: ToRun | ToStandIn; keepsName?: NameReason; orphans: Execution[] }
  /** A renamed Job that comes back from a backup. */
  | { do: 'restore'; job: Job; as: 'stand-in' | 'earlier run' | 'latest run' }
  /** The live Job has this content already. */
  | { do: 'keep'; job: Job; outcome: Outcome }
  /** The live Job has other content, and stays, because no stand-in can take its name. */
  | { do: 'leave'; job: Job; decision: ToStandIn }
  | Replacement
  /** The refusal is only a warning where there is a plan to follow `otherwise`, or a Job to admit as a `fallback`. */
  | { do: 'refuse'; refusal: Refusal; otherwise?: Plan; fallback?: Job };

export type Passing =
  | 'own write'
  | 'not handled'
  | 'not handled, and immutable'
  | 'renamed'
  | 'rerun of a renamed Job'
  | 'being deleted'
  | 'outdated version'
  | 'accepted'
  | 'overtaken';

/** The live Job is deleted during the review, and `replacement` takes its name. */
export interface Replacement {
  do: 'replace';
  /** The answer to the review, which is never stored. */
  job: Job;
  decision: ToRun | ToStandIn;
  difference: Difference;
  live: StoredJob;
  replacement: Job;
  /** The pods of the live Job stay: they are at work, or their logs are wanted. */
  orphans: boolean;
  /** Other unfinished runs that the worker will delete for the replacement. */
  stops: Run[];
  isCreatedByRetry: boolean;
  /** For the running orphan to remember, since the queued Job that knows them is about to go. */
  displaced: string[];
  /** What to admit in place of a refusal, if the replacement cannot be made. */
  fallback?: Job;
}

/**
 * A run may well have ended between a dry run and the real write, so a dry run is only warned. But Flux applies nothing
 * unless every dry run passes, and a refusal there spares it a release that is half applied.
 */
export function refusing({ isDryRun, requester }: Write, refusal: Refusal, otherwise: () => Plan): Plan {
  const mayPass = isDryRun && refusal.why === 'running' && requester.client !== 'kustomize-controller';
  return { do: 'refuse', refusal, otherwise: mayPass ? otherwise() : undefined };
}
