import type { Verdict } from '../../admission/verdict.ts';
import { patchBetween } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import { ifKnown, type Lookup } from '../../cluster/lookup.ts';
import { annotationOf, formatRef, labelOf, nameOf } from '../../cluster/metadata.ts';
import { isPending, owningRelease } from '../../helm/records.ts';
import { asDeclared, labelled, noted, suffixed } from '../model/codec.ts';
import type { Content } from '../model/content/changes.ts';
import { contentHash } from '../model/content/hash.ts';
import { HASH_LABEL, NAME_LABEL, RUN_AGAIN_ANNOTATION, STRATEGY_ANNOTATION } from '../model/keys.ts';
import { EMPTY_LINEAGE, historyOf, isFromEarlierLife, type Lineage } from '../model/lineage.ts';
import { uniqueRunName } from '../model/name.ts';
import * as words from '../report/words.ts';
import { type Decision, meetEarlierRuns, type StandIn, type Start } from './decision.ts';
import { type Cause, weigh } from './evidence.ts';
import { outcomeOf, refusal, roleOf, shapeFor } from './form.ts';
import { isApplied } from './requester.ts';
import { type NameReason, reasonToKeepName } from './strategy.ts';
import { type Facts, failureIn, type Submission } from './write.ts';

/**
 * Without the earlier runs there is no telling which sequence number is next. The seconds since this date are higher
 * than any count and fit in nine digits, and the worker puts the real number in their place.
 */
const SEQUENCE_EPOCH = Date.UTC(2025, 0, 1);

export function contentOfCreate({ job }: Submission, { inputs, lineage }: Facts): Content {
  // A Job that was exported or backed up may still carry a hold.
  const declared = asDeclared(job, job);
  // `jobgate rerun` sends the live Job, which another webhook may have edited, so its content is the latest one's.
  const latest = ifKnown(lineage)?.runs[0]?.hash;
  const isRerun =
    annotationOf(job, RUN_AGAIN_ANNOTATION) !== undefined && latest && labelOf(job, HASH_LABEL) === latest;
  return { job: declared, hash: isRerun ? latest : contentHash(declared), inputs };
}

/** Why the Job keeps its declared name, if it does. */
export function nameReason(
  submission: Submission,
  facts: Facts,
  waiter: Lookup<string>,
  quota: Lookup<string>,
): NameReason | undefined {
  const { job, ref, settings } = submission;
  const { lineage } = facts;
  const runs = ifKnown(lineage)?.runs;
  if (runs?.some(({ name }) => name === ref.name)) return { is: 'exists' };
  const isRerun = annotationOf(job, RUN_AGAIN_ANNOTATION) !== undefined;
  if (isRerun && runs?.[0]?.isSuffixed) return undefined;
  if (labelOf(job, NAME_LABEL) === ref.name) return { is: 'copy' };
  const wasRenamed = runs ? runs.length > 0 : lineage.is === 'failed' && !lineage.isLasting && facts.canRelease;
  const reason = reasonToKeepName({
    job,
    requester: submission.requester,
    recognition: submission.recognition,
    policy: facts.policy,
    detectsDrift: facts.detectsDrift,
    history: facts.hasCluster ? facts.history : undefined,
    watchingManagers: settings.watchingManagers,
    wasRenamed,
    waiter,
    quota,
  });
  // A renamed Job that jobgate can neither place nor hold could be taken for the latest run.
  const failure = failureIn(facts);
  return (
    reason ??
    (failure && (failure.isLasting || !facts.canRelease) ? { is: 'lookup failed', cause: failure.cause } : undefined)
  );
}

export function decideCreate(submission: Submission, facts: Facts, content: Content, keepsName: boolean): Decision {
  const { job, requester, now } = submission;
  const { history, policy, canRelease } = facts;
  const lineage = ifKnown(facts.lineage);
  // The API server is about to answer AlreadyExists, so no earlier run may be touched.
  if (lineage?.runs.some(({ name }) => name === nameOf(job)))
    return { is: 'start', cause: { reason: 'first run' }, stops: [] };

  const isRerun = annotationOf(job, RUN_AGAIN_ANNOTATION) !== undefined;
  const failure = failureIn(facts);
  const isUndecided = failure && !failure.isLasting && !(keepsName && lineage);
  if (isUndecided || !lineage) {
    const hold = isUndecided && canRelease ? (keepsName ? 'queue' : 'facts') : undefined;
    return { is: 'start', cause: { reason: isRerun ? 'rerun' : 'no evidence' }, hold, stops: [] };
  }
  const release = otherRelease(job, lineage);
  if (release) return { is: 'refuse', why: 'other release', release };

  const weighed = isRerun ? ({ reason: 'rerun' } as const) : weigh(content, lineage, history, policy.ignore);
  if ('run' in weighed && !keepsName) return { is: 'stand in', why: 'unchanged', ...weighed };
  const cause: Cause = 'run' in weighed ? { reason: 'no evidence' } : weighed;
  const isDeclarative = requester.isServerSideApply || isApplied(job) || owningRelease(job) !== undefined;
  // Without the Namespace the policy is unknown, and waiting is the one course that neither fails nor ends anything.
  const concurrency = facts.namespace.is === 'failed' ? 'Queue' : policy.concurrency;
  return meetEarlierRuns({
    content,
    cause,
    lineage,
    history,
    policy: { ...policy, concurrency },
    isDeclarative,
    canRelease,
    now,
  });
}

/** Helm refuses to take over another release's object, but it cannot see one that was renamed. */
function otherRelease(job: Job, lineage: Lineage): string | undefined {
  const [latest] = lineage.runs;
  const [ours, theirs] = [owningRelease(job), latest && owningRelease(latest.job)];
  if (!latest || !ours || !theirs || ours.name === theirs.name) return undefined;
  return historyOf(latest, lineage).is === 'known' && !isFromEarlierLife(latest, lineage)
    ? formatRef(theirs)
    : undefined;
}

export function answerCreate(
  submission: Submission,
  facts: Facts,
  content: Content,
  keepsName: NameReason | undefined,
  decision: Decision,
): Verdict {
  if (decision.is === 'refuse') {
    const admitted = answerCreate(submission, facts, content, keepsName, {
      is: 'start',
      cause: { reason: 'changed' },
      stops: [],
    });
    return refusal(submission, decision, admitted);
  }
  const { job, ref } = submission;
  const successor = named(submission, facts, content, decision, !keepsName);
  const patch = patchBetween(job, successor);
  if (decision.is === 'stand in') {
    const reason = words.describeStandIn(ref.name, nameOf(successor), decision);
    const hint =
      decision.why === 'unchanged' && !owningRelease(job) ? [`to run it again: ${words.commandFor('rerun', ref)}`] : [];
    return { outcome: outcomeOf(decision, 'receipt'), reason, patch, warnings: [reason, ...hint] };
  }

  const why = words.whyItRuns(decision.cause);
  const reason = keepsName
    ? `Job ${ref.name} keeps its name because ${words.whyItKeepsItsName(keepsName)}`
    : `Job ${ref.name} runs as ${nameOf(successor)} (${why})`;
  const isSurprising = !keepsName || (facts.policy.strategy === 'suffix' && keepsName.is !== 'exists');
  const hint = `select it with -l ${NAME_LABEL}=${ref.name}, or keep its name with ${STRATEGY_ANNOTATION}: replace`;
  const failure = failureIn(facts) ?? (keepsName?.is === 'lookup failed' ? keepsName : undefined);
  const warnings = [
    ...(isSurprising ? [reason] : []),
    ...(keepsName || owningRelease(job) ? [] : [hint]),
    ...(failure ? [`a lookup for Job ${ref.name} failed: ${failure.cause}`] : []),
    ...words.remarksOn(ref.name, decision),
  ];
  return {
    outcome: failure ? 'unchecked' : outcomeOf(decision, keepsName ? 'labelled' : 'renamed'),
    reason,
    patch,
    warnings,
  };
}

function named(
  submission: Submission,
  facts: Facts,
  content: Content,
  decision: Start | StandIn,
  isRenamed: boolean,
): Job {
  const { runs } = ifKnown(facts.lineage) ?? EMPTY_LINEAGE;
  const [latest] = runs;
  let shaped = shapeFor(decision, content, submission, facts);
  // A rerun comes with no Helm revision of its own, and the next upgrade needs to find the last one.
  if (decision.is === 'start' && decision.cause.reason === 'rerun' && !isPendingRelease(facts)) {
    shaped = noted(shaped, { stamp: latest?.stamp });
  }
  const role = roleOf(decision, isRenamed);
  if (!isRenamed) return labelled(shaped, content.hash, role);
  // Renamed and without evidence, a stand-in lets the installer wait but does not prove a run.
  if (decision.is === 'stand in' && decision.why === 'same as running') shaped = noted(shaped, { isDone: false });
  const next = Math.max(0, ...runs.map(({ sequence }) => sequence)) + 1;
  const isPlaced = facts.lineage.is === 'known';
  const sequence = isPlaced ? next : Math.floor((submission.now - SEQUENCE_EPOCH) / 1000);
  const renamed = suffixed(
    shaped,
    content.hash,
    role ?? 'run',
    sequence,
    runs.map(({ name }) => name),
  );
  // Runs that race must collide, so that only one starts. Unchanged applies must not, and only Helm takes turns.
  if (isPlaced && (decision.is === 'start' || owningRelease(submission.job))) return renamed;
  const name = uniqueRunName(submission.ref.name, content.hash, shaped.spec, submission.reviewUid);
  return { ...renamed, metadata: { ...renamed.metadata, name } };
}

function isPendingRelease({ history }: Facts): boolean {
  return isPending(ifKnown(history)?.[0].status);
}
