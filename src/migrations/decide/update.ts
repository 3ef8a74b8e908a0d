// Whether an update of a Job calls for a new one.
import { allow, unchecked, type Verdict, withWarnings } from '../../admission/verdict.ts';
import { withMetadata } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import { annotationOf, labelOf } from '../../cluster/metadata.ts';
import { contentOf, unheld, withoutInheritedPause } from '../model/codec.ts';
import { type Content, type Difference, differenceOf, RERUN_PATH } from '../model/content/changes.ts';
import { contentHash } from '../model/content/hash.ts';
import { changedInputs } from '../model/content/inputs.ts';
import { changedUnknownFields, isMutableChange } from '../model/content/mutability.ts';
import * as keys from '../model/keys.ts';
import { type Lineage, runBehind, unfinishedIn } from '../model/lineage.ts';
import { canBeOrphaned } from '../model/orphans.ts';
import { type Run, runWithoutPods } from '../model/run.ts';
import { commandFor } from '../report/words.ts';
import { meetEarlierRuns, type StandIn } from './decision.ts';
import { type Cause, causeFor, differenceFrom } from './evidence.ts';
import { accept, contentOfUpdate, forcingRetry, isRetriedPut, keep } from './keep-live.ts';
import { type Change, type Plan, planReplacement } from './replacement.ts';
import { ARGO_CD_MANAGER, appliesWholeJob, entryOf, installerEntries, isApplied, manifestStates } from './requester.ts';
import { type Facts, failureIn, type Submission } from './write.ts';

/** Settles, without any lookup, every update that needs neither a new Job nor the release of a hold. */
export function decideOrdinaryUpdate(submission: Submission, old: Job): Verdict | undefined {
  const { job } = submission;
  const live = runWithoutPods(old);
  if (live.isSuffixed) return updateOfRenamed(submission, old);
  if (live.isDeleting) return allow('it is being deleted');
  const version = job.metadata.resourceVersion;
  if (version && version !== old.metadata.resourceVersion && !isRetriedPut(job, old)) {
    return allow('it is based on an outdated version, which the API server refuses');
  }

  const needsFacts = isRerunRequest(job, live) || isDue(submission, live) || commits(submission, live) || live.inputs;
  if (needsFacts || changedUnknownFields(old, job).length > 0) return undefined;
  if (differenceOf(contentOf(live), contentOfUpdate(job, old)).is !== 'none') {
    return mayBeAccepted(submission, old) && isMutableChange(old, job) ? accept(job, old) : undefined;
  }
  // A suspended Job may have been edited while jobgate was down, and then its label is out of date.
  return old.spec.suspend && mayBeAccepted(submission, old) ? undefined : keep(submission, live);
}

function updateOfRenamed({ job, ref }: Submission, old: Job): Verdict {
  const rerun = annotationOf(job, keys.RERUN_ANNOTATION);
  const command = commandFor('rerun', { ...ref, name: labelOf(old, keys.NAME_LABEL) ?? '' });
  const warning = `${keys.RERUN_ANNOTATION} does nothing on a renamed Job. To run it again: ${command}`;
  const isRerun = rerun && rerun !== annotationOf(old, keys.RERUN_ANNOTATION);
  return withWarnings(allow('a renamed run is never replaced'), isRerun ? [warning] : []);
}

/** Whether the spec differs in a way that the API server might take as an update, so that no new Job is needed. */
export function mayBeAccepted({ job }: Submission, old: Job): boolean {
  const live = runWithoutPods(old);
  if (live.role !== 'run' || live.hold || isRerunRequest(job, live)) return false;
  const { is, paths } = differenceOf(contentOf(live), contentOfUpdate(job, old));
  const differs = is !== 'none' || contentHash(job) !== contentHash(old) || changedUnknownFields(old, job).length > 0;
  return differs && !paths.includes(RERUN_PATH);
}

/** `isAccepted` is what a dry run of the update showed. */
export function decideUpdate(submission: Submission, old: Job, facts: Facts, isAccepted: boolean): Plan {
  const { job, ref, now } = submission;
  const lineage = ifKnown(facts.lineage);
  const live = lineage?.runs.find(({ uid }) => uid === old.metadata.uid) ?? runWithoutPods(old);
  if (isAccepted && changedInputs(live.inputs, facts.inputs).length === 0) return { verdict: accept(job, old) };

  const sent = { ...contentOfUpdate(job, old), inputs: facts.inputs };
  const run = lineage?.runs.find((each) => each === runBehind(live, lineage)) ?? live;
  const difference = withUnknownFields(differenceFrom({ latest: live, run }, sent, facts.policy.ignore), old, job);
  if (difference.is === 'inputs' && isDiffWithoutWrite(submission, old)) return { verdict: keep(submission, live) };
  const cause = causeOf(submission, live, difference);
  if (!cause && difference.is === 'none') return { verdict: keepOrRelease(submission, live, lineage) };

  if (!lineage || facts.namespace.is !== 'known') {
    const left = unchecked(
      `Job ${ref.name} was not replaced: ${failureIn(facts)?.cause ?? 'its Namespace was not found'}`,
    );
    // Unchanged content must still pass over a stand-in, whose spec differs from it.
    return { verdict: difference.is === 'none' ? { ...left, patch: keep(submission, live).patch } : left };
  }
  if (!lineage.runs.includes(live)) {
    const patch = forcingRetry(submission, old, sent, difference);
    return { verdict: { ...allow('another writer has replaced the Job meanwhile'), patch } };
  }

  const change = { live, lineage, content: contentOfSuccessor(sent, live, difference), difference };
  const decision =
    (cause ? undefined : standInForIgnored(submission, facts, change, run)) ??
    meetEarlierRuns({
      ...facts,
      ...change,
      cause: cause ?? causeFor(difference),
      replaces: live,
      isDeclarative: true,
      now,
    });
  return planReplacement(decision, submission, facts, change);
}

/** Argo CD may diff on the server and apply on the client. It then sends no write, and would stay out of sync for good. */
function isDiffWithoutWrite({ isDryRun, requester }: Submission, old: Job): boolean {
  return isDryRun && requester.isArgoCd && isApplied(old) && !entryOf(old, ARGO_CD_MANAGER, 'Apply');
}

function withUnknownFields(difference: Difference, old: Job, job: Job): Difference {
  const paths = changedUnknownFields(old, job).map((field) => `/spec/${field}`);
  return paths.length > 0 ? { is: 'changed', paths: [...difference.paths, ...paths] } : difference;
}

/** Why the content has to run. There is no cause if it is unchanged, or has changed only in what is ignored. */
function causeOf(submission: Submission, live: Run, difference: Difference): Cause | undefined {
  if (isRerunRequest(submission.job, live)) return { reason: 'rerun', difference };
  if (difference.is === 'none') return isDue(submission, live) ? { reason: 'no evidence' } : undefined;
  return difference.is === 'ignorable' && (live.role === 'run' || live.isDone) ? undefined : causeFor(difference);
}

function contentOfSuccessor(sent: Content, live: Run, difference: Difference): Content {
  const job = withoutInheritedPause(sent.job, live.job);
  // The write may carry another webhook's edits of the live Job, which the declared hash does not cover.
  const isSame = difference.is === 'none' && job.spec.completions === sent.job.spec.completions;
  return { ...sent, job, hash: (isSame && live.hash) || contentHash(job) };
}

/** The user's own write is here, so the Job that jobgate created for it may start once the way is clear. */
function keepOrRelease(submission: Submission, live: Run, lineage: Lineage | undefined): Verdict {
  if (!commits(submission, live)) return keep(submission, live);
  const isClear = lineage && unfinishedIn(lineage).every(({ uid }) => uid === live.uid);
  return keep(submission, live, (kept) =>
    isClear ? unheld(kept) : withMetadata(kept, {}, { [keys.HOLD_ANNOTATION]: 'queue' }),
  );
}

/** An ignored change gets a stand-in with the new content, so that no tool sees drift. If it cannot, it runs after all. */
function standInForIgnored(
  { job, requester }: Submission,
  facts: Facts,
  { live, difference }: Change,
  run: Run,
): StandIn | undefined {
  const overridden = run.phase === 'Succeeded' ? ['completions'] : ['completions', 'parallelism'];
  const wouldDrift = requester.isArgoCd && overridden.some((field) => manifestStates(job, field) === 'yes');
  if (wouldDrift || (live.phase === 'Running' && !(facts.canRelease && canBeOrphaned(live)))) return undefined;
  // If the live Job is itself waiting for an orphan, the new stand-in takes that wait over.
  const awaited = run === live && live.runUid ? { ...live, uid: live.runUid } : run;
  return { is: 'stand in', why: 'unchanged', run: awaited, difference };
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
  const isFromAuthor = submission.requester.username === live.origin.requester;
  return live.hold === 'commit' && (isFromAuthor || isInstallers(submission));
}

/** The write comes from whoever declares the Job, and not from a person or controller that adds a label. */
function isInstallers({ job, requester }: Submission): boolean {
  const isInstaller = installerEntries(job).some(({ manager }) => manager === requester.client);
  return isInstaller || !requester.client || appliesWholeJob(requester, job);
}
