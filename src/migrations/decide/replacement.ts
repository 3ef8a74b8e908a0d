// How a decision about new content is carried out on a Job that has its declared name.
import type { Verdict } from '../../admission/verdict.ts';
import { withMetadata } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import { annotationOf } from '../../cluster/metadata.ts';
import { contentOf, labelled } from '../model/codec.ts';
import { addedPaths, type Content, type Difference, onlyAdds } from '../model/content/changes.ts';
import * as keys from '../model/keys.ts';
import type { Lineage } from '../model/lineage.ts';
import { canBeOrphaned } from '../model/orphans.ts';
import type { Attempt, Run } from '../model/run.ts';
import * as words from '../report/words.ts';
import { type Decision, displacedIn, isRollback, type StandIn, type Start } from './decision.ts';
import { outcomeOf, refusal, roleOf, shapeFor } from './form.ts';
import { forcingRetry, leaveInPlace } from './keep-live.ts';
import { appliesWholeJob } from './requester.ts';
import type { Facts, Submission } from './write.ts';

export interface Change {
  live: Run;
  lineage: Lineage;
  content: Content;
  difference: Difference;
}

/** The writes without which a verdict must not be given. */
export interface Replacement {
  old: Run;
  /** Its pods stay: they are at work, or their logs are wanted. */
  orphans: boolean;
  /** Other unfinished runs that the worker will delete for the successor. */
  stops: Attempt[];
  successor: Job;
  isCreatedByRetry: boolean;
  /** For the running orphan to remember, since the queued Job that knows them is about to go. */
  displaced: string[];
  /** What to answer if the preflight refuses. */
  ifRefused(refused: Verdict): Verdict;
}

export interface Plan {
  verdict: Verdict;
  replacement?: Replacement;
}

export function planReplacement(decision: Decision, submission: Submission, facts: Facts, change: Change): Plan {
  const { name } = submission.ref;
  const { live, lineage, content, difference } = change;
  const why = decision.is === 'start' ? words.whyItRuns(decision.cause) : words.listPaths(difference.paths);
  const reason =
    decision.is === 'stand in'
      ? words.describeStandIn(name, 'a Job of that name', decision)
      : `Job ${name} is replaced to run its new content (${why})`;
  const patch = forcingRetry(submission, live.job, content, difference);
  const verdict: Verdict = { outcome: 'replaced', reason, patch, warnings: [reason] };
  if (decision.is === 'refuse') return { verdict: refusal(submission, decision, verdict) };
  if (decision.is === 'stand in' && !canStandIn(decision, submission, facts, change)) {
    return { verdict: { ...leaveInPlace(submission, live, reason), outcome: outcomeOf(decision, 'held') } };
  }
  // Without jobgate, a write that changes only ConfigMaps succeeds.
  const ifRefused = (refused: Verdict): Verdict =>
    difference.is === 'inputs' ? leaveInPlace(submission, live, refused.reason) : refused;
  const [finalizer] = live.job.metadata.finalizers ?? [];
  if (finalizer)
    return { verdict: ifRefused(refusal(submission, { is: 'refuse', why: 'finalizer', finalizer }, verdict)) };

  const start = decision.is === 'start' ? decision : undefined;
  // Even under `Replace` the pod is spared for now, since the write may yet be refused. The worker ends it afterwards.
  const runsOn = live.phase === 'Running' && canBeOrphaned(live);
  const keepsLogs = live.phase === 'Failed' && live.role === 'run' && facts.policy['failed-pods'] === 'Keep';
  return {
    verdict: {
      ...verdict,
      outcome: outcomeOf(decision, 'replaced'),
      warnings: [reason, ...(start ? [...words.remarksOn(name, start), ...leftOversOf(live, submission, facts)] : [])],
    },
    replacement: {
      old: live,
      orphans: runsOn || (keepsLogs && facts.canRelease),
      stops: start?.stops.filter((each) => each !== live) ?? [],
      successor: successorFor(decision, submission, facts, change),
      isCreatedByRetry: isCreatedByRetry(decision, submission),
      displaced: live.phase === 'Queued' ? displacedIn(lineage) : [],
      ifRefused,
    },
  };
}

/**
 * The API server retries a server-side apply, and creates the Job itself if the manifest is a whole one. That create
 * is reviewed afresh. It cannot know that a change was ignored, since the Job to compare it with is gone by then.
 */
function isCreatedByRetry(decision: Start | StandIn, { job, requester }: Submission): boolean {
  return appliesWholeJob(requester, job) && !(decision.is === 'stand in' && decision.why === 'unchanged');
}

/** A write that needs no run is never refused. If no stand-in can take the live Job's name, that Job stays. */
function canStandIn(decision: StandIn, submission: Submission, facts: Facts, { live, difference }: Change): boolean {
  const isThereAlready = difference.is === 'none' && live.role === 'placeholder' && decision.why === 'rollback around';
  if (isThereAlready || difference.is === 'inputs' || live.job.metadata.finalizers?.length) return false;
  if (live.phase === 'Running' && !(facts.canRelease && canBeOrphaned(live))) return false;
  return submission.settings.createsJobs || isCreatedByRetry(decision, submission);
}

/** Client-side Helm patches from its last deployed manifest, so it never removes what a failed revision added. */
function leftOversOf({ stamp, origin }: Run, { ref, requester }: Submission, { history }: Facts): string[] {
  const hasFailed = ifKnown(history)?.some(
    ({ revision, status }) => revision === stamp?.revision && status === 'failed',
  );
  if (requester.isServerSideApply || !hasFailed || !origin.added || isRollback(history)) return [];
  return [
    `Job ${ref.name} keeps what the failed revision ${stamp?.revision} added (${origin.added}), even if the chart has dropped it. Roll back or delete the Job before an upgrade to be rid of that`,
  ];
}

function successorFor(decision: Start | StandIn, submission: Submission, facts: Facts, { live, content }: Change): Job {
  const { job } = submission;
  const added = addedPaths(contentOf(live).job, content.job);
  const origin = {
    request: annotationOf(job, keys.RUN_AGAIN_ANNOTATION),
    onlyAdds: onlyAdds(contentOf(live).job, content.job) || undefined,
    added: added.length > 0 ? words.listPaths(added) : undefined,
  };
  // The user's write has yet to pass validation, so what jobgate creates for it must not start by itself.
  const isHeld = decision.is === 'start' && facts.canRelease;
  const shaped = shapeFor(isHeld ? { ...decision, hold: 'commit' } : decision, content, submission, facts, origin);
  const applied = annotationOf(job, keys.LAST_APPLIED_ANNOTATION);
  const annotations = {
    [keys.REPLACES_ANNOTATION]: live.job.metadata.resourceVersion ?? '',
    [keys.LAST_APPLIED_ANNOTATION]: applied && isHeld ? applied + keys.UNCOMMITTED_PADDING : applied,
  };
  return withMetadata(labelled(shaped, content.hash, roleOf(decision, false)), {}, annotations);
}
