// What other content needs where a Job has the declared name.
import { isJsonObject, type JsonObject } from '../../basics/wire.ts';
import { pick, withMetadata } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import { adopted, asUpdateOf, encode, withChangesShown } from '../model/codec.ts';
import { type Content, type Difference, listPaths, onlyAdds } from '../model/content/changes.ts';
import { withSpec } from '../model/job.ts';
import { RERUN_ANNOTATION } from '../model/keys.ts';
import type { Lineage } from '../model/lineage.ts';
import { isIn, type StoredJob } from '../model/members.ts';
import { canBeOrphaned } from '../model/orphans.ts';
import type { Outcome } from '../model/outcome.ts';
import {
  causeOfChange,
  type Decision,
  decide,
  displacedIn,
  meetEarlierRuns,
  type ToRun,
  type ToStandIn,
} from './decision.ts';
import { formFor } from './form.ts';
import { type Plan, type Replacement, refusing } from './plans.ts';
import { appliesWholeJob, entryOf, manifestStates } from './requester.ts';
import type { Facts, Write } from './write.ts';

export interface Change {
  live: StoredJob;
  lineage: Lineage;
  content: Content;
  outcome: Outcome;
  difference: Difference;
  isRerun: boolean;
  isRetry: boolean;
}

export function planReplacement(write: Write, facts: Facts, change: Change): Plan {
  const { live, difference } = change;
  const decision = decideChange(write, facts, change);
  if (decision.is === 'refuse') {
    const toRun: ToRun = { is: 'run', cause: causeOfChange(difference), stops: [] };
    return refusing(write, decision, () => replacing(toRun, write, facts, change));
  }
  if (decision.is === 'stand in' && !canStandIn(decision, write, facts, change))
    return { do: 'leave', job: leftInPlace(write, live), decision };
  const [finalizer] = live.job.metadata.finalizers ?? [];
  const replacement = replacing(decision, write, facts, change);
  if (!finalizer) return replacement;
  return { do: 'refuse', refusal: { is: 'refuse', why: 'finalizer', finalizer }, fallback: replacement.fallback };
}

/** An ignored change gets a stand-in with the new content, so that no tool sees drift. If it cannot, it runs after all. */
function decideChange({ job, requester, now }: Write, facts: Facts, change: Change): Decision {
  const encounter = { ...facts, ...change, isDeclarative: true, now };
  const decision = decide(encounter);
  if (decision.is !== 'stand in' || decision.why !== 'unchanged') return decision;
  const overridden = decision.outcome.is === 'running' ? ['completions', 'parallelism'] : ['completions'];
  const wouldDrift = requester.isArgoCd && overridden.some((field) => manifestStates(job, field) === 'yes');
  if (!wouldDrift && canFreeName(change.live, facts)) return decision;
  return meetEarlierRuns(encounter, causeOfChange(change.difference));
}

function canFreeName(live: StoredJob, { canHold }: Facts): boolean {
  return live.is !== 'execution' || live.phase !== 'Running' || (canHold && canBeOrphaned(live));
}

/** A write that needs no run is never refused. If no stand-in can take the live Job's name, that Job stays. */
function canStandIn(decision: ToStandIn, write: Write, facts: Facts, { live, difference }: Change): boolean {
  const isThereAlready = difference.is === 'none' && live.is === 'stand-in' && decision.why === 'deferred';
  if (isThereAlready || difference.is === 'inputs' || live.job.metadata.finalizers?.length) return false;
  return canFreeName(live, facts) && (facts.canCreate || isCreatedByRetry(decision, write));
}

/**
 * The API server retries a server-side apply, and creates the Job itself if the manifest is a whole one. That create
 * is reviewed afresh. It cannot know that a change was ignored, since the Job to compare it with is gone by then.
 */
function isCreatedByRetry(decision: ToRun | ToStandIn, { job, requester }: Write): boolean {
  return appliesWholeJob(requester, job) && !(decision.is === 'stand in' && decision.why === 'unchanged');
}

function replacing(decision: ToRun | ToStandIn, write: Write, facts: Facts, change: Change): Replacement {
  const { live, lineage, content, difference } = change;
  // Even under `Replace` the pod is spared for now, since the write may yet be refused. The worker ends it afterwards.
  const runsOn = live.is === 'execution' && live.phase === 'Running' && canBeOrphaned(live);
  const keepsLogs = isIn('Failed', live) && facts.policy['failed-pods'] === 'Keep' && facts.canHold;
  // Its pod still has the logs of the last run, and is what some waiters look for.
  const isStoodFor =
    isIn('Succeeded', live) && decision.is === 'stand in' && decision.why === 'unchanged' && facts.canHold;
  return {
    do: 'replace',
    job: forcingRetry(write, live.job, content, difference),
    decision,
    difference,
    live,
    replacement: replacementFor(decision, write, facts, change),
    orphans: runsOn || keepsLogs || isStoodFor,
    stops: decision.is === 'run' ? decision.stops.filter((run) => run !== live) : [],
    isCreatedByRetry: isCreatedByRetry(decision, write),
    displaced: isIn('Queued', live) ? displacedIn(lineage) : [],
    // Without jobgate, a write that changes only ConfigMaps succeeds.
    fallback: difference.is === 'inputs' ? leftInPlace(write, live) : undefined,
  };
}

function replacementFor(decision: ToRun | ToStandIn, write: Write, facts: Facts, { live, content }: Change): Job {
  // The user's write has yet to pass validation, so what jobgate creates for it must not start by itself.
  const isHeld = decision.is === 'run' && facts.canHold;
  const form = formFor(isHeld ? { ...decision, hold: 'commit' } : decision, content, write, facts);
  const origin = {
    ...form.origin,
    onlyAdds: onlyAdds(live.declared, content.job) || undefined,
  };
  return encode(content.job, { ...form, origin, replaces: live.job.metadata.resourceVersion ?? undefined });
}

/** The write succeeds but the live Job keeps its content, so that a later write still sees what is due. */
function leftInPlace({ job }: Write, live: StoredJob): Job {
  return withMetadata(asUpdateOf(job, live.job), {}, pick(live.job.metadata.annotations, [RERUN_ANNOTATION]));
}

/**
 * The answer to a replacement, which is never stored. It passes validation, and its changed annotation forces a write
 * that finds the old Job gone, so that the API server retries. On a dry run, it tells the installer that a write is due.
 */
export function forcingRetry({ job, requester }: Write, old: Job, { hash }: Content, { paths }: Difference): Job {
  // These are valid only beside immutable fields, which the answer takes from the old Job.
  const valid = withSpec(asUpdateOf(job, old), pick(old.spec, ['podReplacementPolicy', 'maxFailedIndexes']));
  const shown = withChangesShown(adopted(valid, hash), listPaths(paths) || 'it is due to run');
  const entry = requester.isServerSideApply && entryOf(job, requester.fieldManager ?? '', 'Apply');
  if (!entry) return shown.job;
  // Argo CD's server-side diff drops every field that its own manager does not own.
  const fieldsV1 = owning(entry.fieldsV1, ['f:metadata', 'f:annotations', `f:${shown.annotation}`]);
  const managedFields = job.metadata.managedFields?.map((each) => (each === entry ? { ...entry, fieldsV1 } : each));
  return { ...shown.job, metadata: { ...shown.job.metadata, managedFields } };
}

function owning(fields: unknown, [key, ...rest]: string[]): JsonObject {
  const owned = isJsonObject(fields) ? fields : {};
  return key === undefined ? owned : { ...owned, [key]: owning(owned[key], rest) };
}
