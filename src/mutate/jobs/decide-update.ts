// An update of a Job that has its declared name.

import { allow, unchecked, type Verdict, withWarnings } from '../../admission/verdict.ts';
import { isJsonObject, type JsonObject } from '../../basics/wire.ts';
import { patchBetween, pick, withMetadata } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import { annotationOf, labelOf, nameOf } from '../../cluster/metadata.ts';
import { type Content, type Difference, differenceOf, onlyAdds } from '../../migrations/content/changes.ts';
import { contentHash } from '../../migrations/content/hash.ts';
import { changedUnknownFields, isMutableChange } from '../../migrations/content/mutability.ts';
import {
  type Decision,
  displacedIn,
  isRollback,
  meetEarlierRuns,
  type StandIn,
  type Start,
} from '../../migrations/decision.ts';
import { type Cause, causeFor, differenceFrom } from '../../migrations/evidence.ts';
import * as keys from '../../migrations/keys.ts';
import { type Lineage, runBehind, unfinishedIn } from '../../migrations/lineage.ts';
import { canBeOrphaned } from '../../migrations/orphans.ts';
import { appliesWholeJob, entryOf, installerEntries, manifestStates } from '../../migrations/requester.ts';
import { type Attempt, type Run, runWithoutPods } from '../../migrations/run.ts';
import {
  asDeclared,
  asUpdateOf,
  contentOf,
  labelled,
  noted,
  unheld,
  withLiveMarks,
  withoutInheritedPause,
} from '../../migrations/shapes.ts';
import * as words from '../../migrations/words.ts';
import { refusal } from './decide-create.ts';
import type { Facts, Submission } from './submission.ts';
import { outcomeOf, roleOf, shapeFor } from './successor.ts';

/** The writes without which a verdict must not be given. */
export interface Replacement {
  old: Run;
  /** Its pods stay: they are at work, or their logs are wanted. */
  orphans: boolean;
  /** Other unfinished runs that the worker will delete for the successor. */
  stops: Attempt[];
  successor: Job;
  /** The API server retries a server-side apply, and creates the Job itself if the manifest is a whole one. */
  isCreatedByRetry: boolean;
  /** For the running orphan to remember, since the queued Job that knows them is about to go. */
  displaced: string[];
}

export interface Plan {
  verdict: Verdict;
  replacement?: Replacement;
}

/** Settles, without any lookup, every update that needs neither a new Job nor the release of a hold. */
export function decideOrdinaryUpdate(submission: Submission, old: Job): Verdict | undefined {
  const { job, ref } = submission;
  const live = runWithoutPods(old);
  if (live.isSuffixed) {
    const isRerun = annotationOf(job, keys.RERUN_ANNOTATION) !== annotationOf(old, keys.RERUN_ANNOTATION);
    const declared = { ...ref, name: labelOf(old, keys.NAME_LABEL) ?? '' };
    const warning = `${keys.RERUN_ANNOTATION} does nothing on a renamed Job. To run it again: ${words.commandFor('rerun', declared)}`;
    return withWarnings(allow('a renamed run is never replaced'), isRerun ? [warning] : []);
  }
  if (live.isDeleting) return allow('it is being deleted');
  const version = job.metadata.resourceVersion;
  const isStale = Boolean(version) && version !== old.metadata.resourceVersion;
  if (isStale && !isRetriedPut(job, old))
    return allow('it is based on an outdated version, which the API server refuses');

  const needsFacts = isRerunRequest(job, live) || isDue(submission, live) || live.inputs || commits(submission, live);
  if (needsFacts || changedUnknownFields(old, job).length > 0) return undefined;
  const content = contentOfUpdate(job, old);
  const difference = differenceOf(contentOf(live), content);
  // A suspended Job may have been edited while jobgate was down, and then its label is out of date.
  if (difference.is === 'none')
    return old.spec.suspend && content.hash !== contentHash(old) && live.role === 'run'
      ? undefined
      : keep(submission, live);
  const isOrdinary =
    difference.is === 'changed' && !difference.paths.includes('/rerun') && !live.hold && live.role === 'run';
  return isOrdinary && isMutableChange(old, job) ? accept(job, old) : undefined;
}

/** After a replacement, the API server retries a PUT that still carries the version of the replaced Job. */
function isRetriedPut(job: Job, old: Job): boolean {
  const version = job.metadata.resourceVersion;
  return version !== old.metadata.resourceVersion && version === annotationOf(old, keys.REPLACES_ANNOTATION);
}

function isRerunRequest(job: Job, live: Run): boolean {
  const request = annotationOf(job, keys.RUN_AGAIN_ANNOTATION);
  return request !== undefined && request !== live.origin.request;
}

/** A rollback left this content without a run, and its installer is now asking for it again. */
function isDue(submission: Submission, live: Run): boolean {
  return live.role === 'placeholder' && !live.isDone && isInstallers(submission);
}

/** Whether this write, once it is stored, shows that the content of a Job that jobgate created is wanted. */
function commits(submission: Submission, live: Run): boolean {
  return (
    live.hold === 'commit' && (submission.requester.username === live.origin.requester || isInstallers(submission))
  );
}

/** The write comes from whoever declares the Job, and not from a person or controller that adds a label. */
function isInstallers({ job, requester }: Submission): boolean {
  const isInstaller = installerEntries(job).some(({ manager }) => manager === requester.client);
  return isInstaller || !requester.client || appliesWholeJob(requester, job);
}

function contentOfUpdate(job: Job, old: Job): Content {
  const declared = asDeclared(job, old);
  return { job: declared, hash: contentHash(declared) };
}

/** The API server takes this change as it is, so the label follows the content. */
export function accept(job: Job, old: Job): Verdict {
  const hash = labelOf(old, keys.HASH_LABEL) && contentHash(job);
  const patch = patchBetween(job, withMetadata(withLiveMarks(job, old), { [keys.HASH_LABEL]: hash }));
  return { ...allow('the API server accepts this change'), patch };
}

function keep({ job, ref }: Submission, live: Run, edit: (kept: Job) => Job = (kept) => kept): Verdict {
  const old = live.job;
  let kept = edit(asUpdateOf(job, old));
  if (isRetriedPut(job, old))
    kept = { ...kept, metadata: { ...kept.metadata, resourceVersion: old.metadata.resourceVersion } };
  // A Job from before jobgate joins its lineage with the first write that passes.
  if (!live.hash) kept = labelled(kept, contentHash(old));
  // Removing `jobgate.io/rerun` runs nothing, but it is part of the hash.
  if (live.hash && annotationOf(old, keys.RERUN_ANNOTATION) && !annotationOf(job, keys.RERUN_ANNOTATION)) {
    kept = withMetadata(kept, { [keys.HASH_LABEL]: contentOfUpdate(job, old).hash });
  }
  const patch = patchBetween(job, kept);
  const warning = `Job ${ref.name} has failed, and unchanged content does not run again. To retry: ${words.commandFor('rerun', ref)}, or change its ${keys.RERUN_ANNOTATION} annotation`;
  return {
    outcome: patch.length > 0 ? 'patched' : 'allowed',
    reason: `Job ${ref.name} is unchanged`,
    patch,
    warnings: live.phase === 'Failed' ? [warning] : [],
  };
}

/** Whether a dry run could show that the API server takes this update, so that no new Job is needed. */
export function mayBeAccepted({ job }: Submission, old: Job): boolean {
  const live = runWithoutPods(old);
  const { is, paths } = differenceOf(contentOf(live), contentOfUpdate(job, old));
  const differs = is !== 'none' || changedUnknownFields(old, job).length > 0 || contentHash(job) !== contentHash(old);
  return differs && !paths.includes('/rerun') && !isRerunRequest(job, live) && live.role === 'run' && !live.hold;
}

export function decideUpdate(submission: Submission, old: Job, facts: Facts, isAccepted: boolean): Plan {
  const { job, ref, now } = submission;
  if (isAccepted) return { verdict: accept(job, old) };
  const lineage = facts.lineage.is === 'known' ? facts.lineage.value : undefined;
  const live = lineage?.runs.find(({ uid }) => uid === old.metadata.uid) ?? runWithoutPods(old);
  const content = { ...contentOfUpdate(job, old), inputs: facts.inputs };
  const run = lineage?.runs.find((each) => each === runBehind(live, lineage)) ?? live;
  const difference = withUnknownFields(differenceFrom({ latest: live, run }, content, facts.policy.ignore), old, job);
  const cause = causeOf(submission, live, difference);
  if (!cause && difference.is === 'none') return { verdict: keepOrRelease(submission, live, lineage) };

  const failure = [facts.lineage, facts.namespace].find((lookup) => lookup.is === 'failed');
  if (!lineage || facts.namespace.is !== 'known') {
    const left = unchecked(`Job ${ref.name} was not replaced: ${failure?.cause ?? 'its Namespace was not found'}`);
    return { verdict: difference.is === 'none' ? { ...left, patch: keep(submission, live).patch } : left };
  }
  // Another writer has replaced the Job since. A changed answer makes the API server retry against the new one.
  if (!lineage.runs.includes(live))
    return {
      verdict: {
        ...allow('the Job has been replaced meanwhile'),
        patch: answerPatch(submission, old, content, difference),
      },
    };

  const fresh = withoutInheritedPause(content.job, old);
  const isSameContent =
    difference.is === 'none' && live.hash && fresh.spec.completions === content.job.spec.completions;
  const next = { ...content, job: fresh, hash: isSameContent ? live.hash : contentHash(fresh) };
  const encounter = {
    content: next,
    lineage,
    history: facts.history,
    policy: facts.policy,
    replaces: live,
    isDeclarative: true,
    canRelease: facts.canRelease,
    now,
  };
  const decision =
    (!cause && ignore(submission, facts, live, run, difference)) ||
    meetEarlierRuns({ ...encounter, cause: cause ?? causeFor(difference) });
  return planFor(decision, submission, facts, { live, lineage, next, difference });
}

function withUnknownFields(difference: Difference, old: Job, job: Job): Difference {
  const paths = changedUnknownFields(old, job).map((field) => `/spec/${field}`);
  return paths.length > 0 ? { is: 'changed', paths: [...difference.paths, ...paths] } : difference;
}

function causeOf(submission: Submission, live: Run, difference: Difference): Cause | undefined {
  if (isRerunRequest(submission.job, live)) return { reason: 'rerun', difference };
  const isDueNow = isDue(submission, live);
  if (difference.is === 'none') return isDueNow ? { reason: 'no evidence' } : undefined;
  const mayIgnore = difference.is === 'ignorable' && (live.role === 'run' || live.isDone);
  return mayIgnore ? undefined : causeFor(difference);
}

/** The user's own write is here, so the Job that jobgate created for it may start once the way is clear. */
function keepOrRelease(submission: Submission, live: Run, lineage: Lineage | undefined): Verdict {
  if (!commits(submission, live)) return keep(submission, live);
  const isClear = lineage && unfinishedIn(lineage).every(({ uid }) => uid === live.uid);
  return keep(submission, live, (kept) =>
    isClear ? unheld(kept) : withMetadata(kept, {}, { [keys.HOLD_ANNOTATION]: 'queue' }),
  );
}

/** An ignored change gets a stand-in with the new content, so that no tool sees drift. Otherwise it runs after all. */
function ignore(
  { job, requester }: Submission,
  { canRelease }: Facts,
  live: Run,
  run: Run,
  difference: Difference,
): StandIn | undefined {
  const wouldDrift =
    requester.isArgoCd &&
    (manifestStates(job, 'completions') === 'yes' ||
      (run.phase !== 'Succeeded' && manifestStates(job, 'parallelism') === 'yes'));
  if (wouldDrift || (live.phase === 'Running' && !(canRelease && canBeOrphaned(live)))) return undefined;
  // A waiting stand-in's run is an orphan by now, and the new stand-in goes on waiting for it.
  const awaited =
    live.role === 'placeholder' && live.runUid && run === live && live.phase !== 'Succeeded'
      ? { ...live, uid: live.runUid }
      : run;
  return { is: 'stand in', why: 'unchanged', run: awaited, difference };
}

interface Situation {
  live: Run;
  lineage: Lineage;
  next: Content;
  difference: Difference;
}

function planFor(decision: Decision, submission: Submission, facts: Facts, situation: Situation): Plan {
  const { job, ref, requester, settings } = submission;
  const { live, lineage, next, difference } = situation;
  const patch = answerPatch(submission, live.job, next, difference);
  const isReplaced = (why: string): string => `Job ${ref.name} is replaced to run its new content (${why})`;
  const [finalizer] = live.job.metadata.finalizers ?? [];
  if (decision.is === 'refuse' || finalizer) {
    const reason = isReplaced(words.listPaths(difference.paths));
    const refused =
      decision.is === 'refuse' ? decision : ({ is: 'refuse', why: 'finalizer', finalizer: finalizer ?? '' } as const);
    const isHarmless = decision.is === 'stand in' || difference.is === 'inputs';
    return {
      verdict: isHarmless
        ? leaveInPlace(submission, live, `the finalizer ${finalizer} holds it`)
        : refusal(submission, refused, { outcome: 'replaced', reason, patch, warnings: [reason] }),
    };
  }
  const isAtWork = live.phase === 'Running' && !(decision.is === 'start' && decision.clears === 'all');
  if (decision.is === 'stand in') {
    const reason = words.describeStandIn(ref.name, 'a Job of that name', decision);
    const isThere = difference.is === 'none' && live.role === 'placeholder' && decision.why === 'rollback around';
    const isStuck = isAtWork && !(facts.canRelease && canBeOrphaned(live));
    const needsCreate = decision.why === 'unchanged' || !appliesWholeJob(requester, job);
    if (isThere || isStuck || difference.is === 'inputs' || (needsCreate && !settings.createsJobs)) {
      return {
        verdict: {
          ...leaveInPlace(submission, live),
          outcome: outcomeOf(decision, 'held'),
          reason,
          warnings: [reason],
        },
      };
    }
  }

  const cause =
    decision.is === 'start' &&
    (isRollback(facts.history) ? { ...decision.cause, reason: 'rollback' as const } : decision.cause);
  const reason =
    decision.is === 'start' && cause
      ? isReplaced(words.whyItRuns(cause))
      : words.describeStandIn(ref.name, 'a Job of that name', decision as StandIn);
  const remarks = decision.is === 'start' ? words.remarksOn(ref.name, decision) : [];
  const isCreatedByRetry =
    appliesWholeJob(requester, job) && !(decision.is === 'stand in' && decision.why === 'unchanged');
  return {
    verdict: { outcome: outcomeOf(decision, 'replaced'), reason, patch, warnings: [reason, ...remarks] },
    replacement: {
      old: live,
      orphans:
        isAtWork ||
        (live.phase === 'Failed' && live.role === 'run' && facts.policy['failed-pods'] === 'Keep' && facts.canRelease),
      stops: decision.is === 'start' ? decision.stops.filter((each) => each !== live) : [],
      successor: successorFor(decision, submission, facts, situation),
      isCreatedByRetry,
      displaced: live.phase === 'Queued' ? displacedIn(lineage) : [],
    },
  };
}

/** The write succeeds and the live Job stays as it is, so that a later write still sees what is due. */
function leaveInPlace(submission: Submission, live: Run, because?: string): Verdict {
  const rerun = pick(live.job.metadata.annotations, [keys.RERUN_ANNOTATION]);
  const kept = withMetadata(asUpdateOf(submission.job, live.job), {}, rerun);
  const reason = `Job ${submission.ref.name} is left as it is: ${because}`;
  return { outcome: 'held', reason, patch: patchBetween(submission.job, kept), warnings: [reason] };
}

function successorFor(decision: Start | StandIn, submission: Submission, facts: Facts, { live, next }: Situation): Job {
  const { job } = submission;
  const origin = {
    request: annotationOf(job, keys.RUN_AGAIN_ANNOTATION),
    onlyAdds: onlyAdds(contentOf(live).job, next.job) || undefined,
  };
  // The user's write has yet to pass validation, so what jobgate creates for it must not start by itself.
  const isHeld = decision.is === 'start' && facts.canRelease;
  let successor = shapeFor(isHeld ? { ...decision, hold: 'commit' } : decision, next, submission, facts, origin);
  if (decision.is === 'stand in' && decision.run?.uid === live.uid && live.phase === 'Succeeded')
    successor = noted(successor, { runUid: undefined });
  const applied = annotationOf(job, keys.LAST_APPLIED_ANNOTATION);
  return withMetadata(
    labelled(successor, next.hash, roleOf(decision, false)),
    {},
    {
      [keys.REPLACES_ANNOTATION]: live.job.metadata.resourceVersion ?? '',
      // With the exact text, applying the same file again after a refusal would send no write to release the Job.
      [keys.LAST_APPLIED_ANNOTATION]: applied && isHeld ? `${applied} ` : applied,
    },
  );
}

/**
 * This answer is never stored. It passes validation, and its changed annotation forces a write that finds the old
 * Job gone, so that the API server retries. On a dry run, the same annotation tells the installer that a write is due.
 */
function answerPatch(
  { job, requester }: Submission,
  old: Job,
  { hash }: Content,
  { paths }: Difference,
): Verdict['patch'] {
  const changes = words.listPaths(paths) || 'it is due to run';
  const answer = withMetadata(
    asUpdateOf(job, old),
    { [keys.NAME_LABEL]: nameOf(job), [keys.HASH_LABEL]: hash },
    { [keys.CHANGES_ANNOTATION]: changes },
  );
  const entry = requester.isServerSideApply && entryOf(job, requester.fieldManager ?? '', 'Apply');
  if (!entry) return patchBetween(job, answer);
  // Argo CD's server-side diff drops every field that its own manager does not own.
  const owned = structuredClone(entry.fieldsV1 ?? {});
  const child = (parent: JsonObject, key: string): JsonObject => {
    const existing = parent[key];
    const value = isJsonObject(existing) ? existing : {};
    parent[key] = value;
    return value;
  };
  child(child(child(owned, 'f:metadata'), 'f:annotations'), `f:${keys.CHANGES_ANNOTATION}`);
  const managedFields = job.metadata.managedFields?.map((each) =>
    each === entry ? { ...entry, fieldsV1: owned } : each,
  );
  return patchBetween(job, { ...answer, metadata: { ...answer.metadata, managedFields } });
}
