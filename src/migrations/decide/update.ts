// Whether an update of a Job calls for a new one.
import type { Job } from '../../cluster/kinds.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import { annotationOf } from '../../cluster/metadata.ts';
import { owningRelease } from '../../helm/records.ts';
import { adopted, asDeclared, asUpdateOf, held, marked, requestIn, unheld, withLiveMarks } from '../model/codec.ts';
import { type Content, type Difference, differenceOf, RERUN_PATH } from '../model/content/changes.ts';
import { contentHash } from '../model/content/hash.ts';
import { changedInputs } from '../model/content/inputs.ts';
import { changedUnknownFields, isMutableChange } from '../model/content/mutability.ts';
import { RERUN_ANNOTATION } from '../model/keys.ts';
import { EMPTY_LINEAGE, unfinishedIn } from '../model/lineage.ts';
import { contentOf, holdOn, readWithoutPods, type StoredJob } from '../model/members.ts';
import { currentOutcome, type Outcome, outcomeOf } from '../model/outcome.ts';
import { startsThroughLeader } from './decision.ts';
import { afresh, withoutInheritedPause } from './inheritance.ts';
import type { Plan } from './plans.ts';
import { retries } from './redeployment.ts';
import { forcingRetry, planReplacement } from './replacement.ts';
import { ARGO_CD_MANAGER, appliesWholeJob, entryOf, installerEntries, isApplied } from './requester.ts';
import type { Facts, Write } from './write.ts';

/** Settles, without any lookup, every update that needs neither a new Job nor the lifting of a hold. */
export function planOrdinaryUpdate(write: Write, old: Job): Plan | undefined {
  const { job } = write;
  const live = readWithoutPods(old);
  if (live.isRenamed) {
    const rerun = annotationOf(job, RERUN_ANNOTATION);
    const isRerun = rerun && rerun !== annotationOf(old, RERUN_ANNOTATION);
    return { do: 'pass', why: isRerun ? 'rerun of a renamed Job' : 'renamed' };
  }
  if (live.isDeleting) return { do: 'pass', why: 'being deleted' };
  const version = job.metadata.resourceVersion;
  if (version && version !== old.metadata.resourceVersion && version !== live.replaces)
    return { do: 'pass', why: 'outdated version' };

  const outcome = currentOutcome({ ...EMPTY_LINEAGE, jobs: [live] });
  const needsFacts =
    isRerunRequest(job, live) ||
    isDue(write, outcome) ||
    commits(write, live) ||
    live.inputs ||
    (outcome.is === 'failed' && owningRelease(job) && isInstallers(write));
  if (needsFacts || changedUnknownFields(old, job).length > 0) return undefined;
  if (differenceOf(contentOf(live), contentOfUpdate(job, old)).is !== 'none')
    return mayBeAccepted(write) && isMutableChange(old, job) ? accept(job, live) : undefined;
  // A suspended Job may have been edited while jobgate was down, and then its label is out of date.
  return old.spec.suspend && mayBeAccepted(write) ? undefined : { do: 'keep', job: kept(job, live), outcome };
}

/** Whether the spec differs in a way that the API server might take as an update, so that no new Job is needed. */
export function mayBeAccepted({ job, old }: Write): boolean {
  const live = old && readWithoutPods(old);
  if (!old || live?.is !== 'execution' || live.hold || isRerunRequest(job, live)) return false;
  const { is, paths } = differenceOf(contentOf(live), contentOfUpdate(job, old));
  const differs = is !== 'none' || contentHash(job) !== contentHash(old) || changedUnknownFields(old, job).length > 0;
  return differs && !paths.includes(RERUN_PATH);
}

export function planUpdate(write: Write, old: Job, facts: Facts): Plan {
  const { job } = write;
  const read = ifKnown(facts.lineage);
  const live = read?.jobs.find(({ uid }) => uid === old.metadata.uid) ?? readWithoutPods(old);
  if (facts.isAccepted && changedInputs(live.inputs, facts.inputs).length === 0) return accept(job, live);

  // The installer is writing to this Job, so its content is the one that was asked for last.
  const lineage = { ...(read ?? EMPTY_LINEAGE), jobs: [live, ...(read?.jobs ?? []).filter((each) => each !== live)] };
  const sent = { ...contentOfUpdate(job, old), inputs: facts.inputs };
  const outcome = withUnknownFields(outcomeOf(lineage, sent, facts.policy.ignore), old, job);
  const { difference } = outcome;
  const isRerun = isRerunRequest(job, live);
  if (difference.is === 'inputs' && isDiffWithoutWrite(write, old))
    return { do: 'keep', job: kept(job, live), outcome };
  const [record] = ifKnown(facts.records) ?? [];
  const isRetry = outcome.is === 'failed' && isInstallers(write) && retries(live, record, facts.policy);
  if (difference.is === 'none' && !isRerun && !isRetry && !isDue(write, outcome))
    return { do: 'keep', job: committed(kept(job, live), write, live, facts), outcome };

  // Unchanged content must still pass over a stand-in, whose spec differs from it.
  if (!read || facts.namespace.is !== 'known')
    return { do: 'give up', job: difference.is === 'none' ? kept(job, live) : undefined };
  if (!read.jobs.includes(live))
    return { do: 'pass', why: 'overtaken', job: forcingRetry(write, old, sent, difference) };
  const content = contentOfReplacement(sent, live, difference, facts.manifest);
  return planReplacement(write, facts, { live, lineage, content, outcome, difference, isRerun, isRetry });
}

function contentOfUpdate(job: Job, old: Job): Content {
  const declared = asDeclared(job, old);
  return { job: declared, hash: contentHash(declared) };
}

function contentOfReplacement(sent: Content, live: StoredJob, difference: Difference, manifest?: Job): Content {
  const isChanged = difference.is === 'changed' || difference.is === 'ignorable';
  const job = isChanged ? afresh(sent.job, live, manifest) : withoutInheritedPause(sent.job, live.job);
  // The write may carry another webhook's edits of the live Job, which the declared hash does not cover.
  const isSame = difference.is === 'none' && job.spec.completions === sent.job.spec.completions;
  return { ...sent, job, hash: (isSame && live.hash) || contentHash(job) };
}

/** A field that is newer than jobgate is not in the hash, and may be immutable. */
function withUnknownFields(outcome: Outcome, old: Job, job: Job): Outcome & { difference: Difference } {
  const { difference = { is: 'none', paths: [] } } = outcome;
  const paths = changedUnknownFields(old, job).map((field) => `/spec/${field}`);
  if (paths.length === 0) return { ...outcome, difference };
  return { is: 'not run', difference: { is: 'changed', paths: [...difference.paths, ...paths] } };
}

/** The API server takes this change as it is, so the hash follows the content. */
function accept(job: Job, live: StoredJob): Plan {
  const hash = live.hash && contentHash(job);
  return { do: 'pass', why: 'accepted', job: marked(withLiveMarks(job, live.job), { hash }) };
}

/** The answer to a write of unchanged content. */
function kept(job: Job, live: StoredJob): Job {
  const old = live.job;
  let answer = asUpdateOf(job, old);
  // After a replacement, the API server retries a PUT that still carries the version of the replaced Job.
  if (live.replaces && job.metadata.resourceVersion === live.replaces)
    answer = { ...answer, metadata: { ...answer.metadata, resourceVersion: old.metadata.resourceVersion } };
  if (!live.hash) answer = adopted(answer, contentHash(old));
  // Removing `jobgate.io/rerun` runs nothing, but it is part of the hash.
  const dropsRerun = annotationOf(old, RERUN_ANNOTATION) && !annotationOf(job, RERUN_ANNOTATION);
  return dropsRerun ? marked(answer, { hash: contentOfUpdate(job, old).hash }) : answer;
}

/** The user's own write is here, so the Job that jobgate created for it may start once the way is clear. */
function committed(answer: Job, write: Write, live: StoredJob, facts: Facts): Job {
  if (!commits(write, live)) return answer;
  const lineage = ifKnown(facts.lineage);
  const isClear = lineage && unfinishedIn(lineage).every(({ uid }) => uid === live.uid);
  return isClear && !startsThroughLeader(live.declared, facts.policy)
    ? unheld(answer, write.now)
    : held(answer, 'queue');
}

/** Argo CD may diff on the server and apply on the client. It then sends no write, and would stay out of sync for good. */
function isDiffWithoutWrite({ isDryRun, requester }: Write, old: Job): boolean {
  return isDryRun && requester.isArgoCd && isApplied(old) && !entryOf(old, ARGO_CD_MANAGER, 'Apply');
}

function isRerunRequest(job: Job, live: StoredJob): boolean {
  const request = requestIn(job);
  return request !== undefined && request !== live.origin.request;
}

/** The live Job's content was left without a run, and its installer is now asking for it again. */
function isDue(write: Write, outcome: Outcome): boolean {
  return outcome.is === 'not run' && isInstallers(write);
}

/** Whether this write, once it is stored, shows that the content of a Job that jobgate created is wanted. */
function commits(write: Write, live: StoredJob): boolean {
  return holdOn(live) === 'commit' && (write.requester.username === live.origin.requester || isInstallers(write));
}

/** The write comes from whoever declares the Job, and not from a person or controller that adds a label. */
function isInstallers({ job, requester }: Write): boolean {
  const isInstaller = installerEntries(job).some(({ manager }) => manager === requester.client);
  return isInstaller || !requester.client || appliesWholeJob(requester, job);
}
