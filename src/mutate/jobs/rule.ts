import type { AdmissionRequest } from '../../admission/request.ts';
import type { Context, Rule } from '../../admission/rule.ts';
import { allow, type Outcome, unchecked, type Verdict, withWarnings } from '../../admission/verdict.ts';
import { checked } from '../../basics/wire.ts';
import type { User } from '../../cluster/access.ts';
import { type Cluster, FIELD_MANAGER } from '../../cluster/client.ts';
import { patchBetween, withMetadata } from '../../cluster/edit.ts';
import { JOBS, type Job } from '../../cluster/kinds.ts';
import { ABSENT, ifKnown, type Lookup, look } from '../../cluster/lookup.ts';
import { annotationOf, labelOf, nameOf } from '../../cluster/metadata.ts';
import { decideCopy } from '../../migrations/decide/copy.ts';
import { answerCreate, contentOfCreate, decideCreate, nameReason } from '../../migrations/decide/create.ts';
import type { Decision } from '../../migrations/decide/decision.ts';
import { policyOf } from '../../migrations/decide/policy.ts';
import { recognize } from '../../migrations/decide/recognition.ts';
import { requesterOf } from '../../migrations/decide/requester.ts';
import { installerNeedsName } from '../../migrations/decide/strategy.ts';
import { decideOrdinaryUpdate, decideUpdate, mayBeAccepted } from '../../migrations/decide/update.ts';
import {
  type Facts,
  factsWithoutCluster,
  gatherFacts,
  type MigrationSettings,
  type Submission,
} from '../../migrations/decide/write.ts';
import { lookUpNamespace, lookUpQuota, lookUpWaiter, readLineage } from '../../migrations/io/observe.ts';
import { checkPermissions, isAcceptedAsUpdate } from '../../migrations/io/preflight.ts';
import { carryOut } from '../../migrations/io/replace.ts';
import { noted } from '../../migrations/model/codec.ts';
import { changedPaths } from '../../migrations/model/content/changes.ts';
import { isMutableChange } from '../../migrations/model/content/mutability.ts';
import * as keys from '../../migrations/model/keys.ts';
import { isSuffixed, notesOn } from '../../migrations/model/run.ts';
import { MIGRATIONS } from './declaration.ts';

const EVENT_REASONS: Partial<Record<Outcome, string>> = {
  renamed: 'MigrationRenamed',
  receipt: 'MigrationUnchanged',
  replaced: 'MigrationReplaced',
  queued: 'MigrationQueued',
  held: 'MigrationHeld',
  refused: 'MigrationRefused',
};

export function migrationsRule(settings: MigrationSettings): Rule {
  return { declaration: MIGRATIONS, review: (request, context) => review(request, context, settings) };
}

async function review(request: AdmissionRequest, context: Context, settings: MigrationSettings): Promise<Verdict> {
  const job = checked(JOBS.schema, request.object, 'request.object');
  const old = request.operation === 'UPDATE' ? checked(JOBS.schema, request.oldObject, 'request.oldObject') : undefined;
  const requester = requesterOf(request, job, old);
  const ref = { namespace: request.namespace || job.metadata.namespace || 'default', name: nameOf(job) };
  if (old && requester.fieldManager === FIELD_MANAGER) return allow('jobgate has already handled it');
  if (!old && annotationOf(job, keys.OWN_CREATE_ANNOTATION) !== undefined)
    return admitOwnCreate(job, requester.username);

  const { is: recognition, reason } = recognize(job, settings.words, requester.isArgoCd);
  const submission = {
    job,
    ref,
    requester,
    recognition,
    isDryRun: request.dryRun === true,
    settings,
    now: Date.now(),
    reviewUid: request.uid,
  };
  if (!old && isSuffixed(job)) return reviewCopy(submission, context.cluster);
  if (recognition === 'excluded') return allow(reason);
  if (recognition === 'unmarked' && !(await handlesEveryJob(submission, old, context.cluster))) {
    const isAboutToFail = old && changedPaths(old, job).length > 0 && !isMutableChange(old, job);
    const warning = `Job ${ref.name} is not handled as a migration. If it is safe to run again, label it ${keys.MIGRATION_LABEL}=true to have it replaced when it changes`;
    return withWarnings(allow(reason), isAboutToFail ? [warning] : []);
  }

  const ordinary = old && decideOrdinaryUpdate(submission, old);
  if (ordinary) return ordinary;
  const user = request.userInfo ?? {};
  const { cluster } = context;
  if (!old) {
    const quota = cluster && mayBeRenamed(submission) ? lookUpQuota(cluster, ref.namespace) : undefined;
    const facts = cluster ? await gatherFacts(cluster, submission, false) : factsWithoutCluster(submission);
    return told(await reviewCreate(submission, facts, quota, context, user), submission, facts, cluster);
  }
  if (!cluster) return unchecked(`Job ${ref.name} was not replaced: jobgate runs without a cluster`);
  const mayAsk = context.isTrusted && context.mode === 'enforce' && mayBeAccepted(submission, old);
  const [facts, acceptance] = await Promise.all([
    gatherFacts(cluster, submission, true),
    mayAsk ? look(isAcceptedAsUpdate(cluster, job, old)) : ABSENT,
  ]);
  if (acceptance.is === 'failed')
    return unchecked(`Job ${ref.name} was not replaced: its dry run failed. Apply it again`);
  const plan = decideUpdate(submission, old, facts, ifKnown(acceptance) === true);
  return told(await carryOut(plan, submission, facts, context, user), submission, facts, cluster);
}

/** Anyone can set the annotation, but it only gets them the Job as they wrote it, as the opt-out label would. */
function admitOwnCreate(job: Job, username: string | undefined): Verdict {
  const signed = noted(job, { origin: { requester: username, ...notesOn(job).origin } });
  const admitted = withMetadata(signed, {}, { [keys.OWN_CREATE_ANNOTATION]: undefined });
  return { ...allow('jobgate has already handled it'), patch: patchBetween(job, admitted) };
}

async function reviewCopy({ job, ref, settings }: Submission, cluster: Cluster | undefined): Promise<Verdict> {
  if (!cluster) return allow('jobgate has already handled it');
  const declared = { ...ref, name: labelOf(job, keys.NAME_LABEL) ?? '' };
  const lineage = await look(readLineage(cluster, declared, settings));
  return decideCopy(job, ref.namespace, lineage, (await settings.abilities?.canRelease(ref.namespace)) ?? false);
}

/** Whether the policy `jobs: All` covers a Job that nothing marks as a migration. */
async function handlesEveryJob(
  { job, ref, settings }: Submission,
  old: Job | undefined,
  cluster: Cluster | undefined,
): Promise<boolean> {
  // A hold must be imposed again whatever the policy has become, and an unchanged stranger needs no lookup.
  if (old && annotationOf(old, keys.DECLARED_ANNOTATION) !== undefined) return true;
  if (old && !labelOf(old, keys.HASH_LABEL) && changedPaths(old, job).length === 0) return false;
  const namespace = cluster && ifKnown(await lookUpNamespace(cluster, ref.namespace));
  return policyOf(job, namespace, settings.defaults).jobs === 'All';
}

/** As far as the write alone tells, so that the lookups which decide it need not wait for the others. */
function mayBeRenamed({ job, requester, recognition, settings }: Submission): boolean {
  const { watchingManagers, defaults } = settings;
  return (
    !installerNeedsName({ job, requester, recognition, watchingManagers }) &&
    !policyOf(job, undefined, defaults).strategy
  );
}

async function reviewCreate(
  submission: Submission,
  facts: Facts,
  quota: Promise<Lookup<string>> | undefined,
  context: Context,
  user: User,
): Promise<Verdict> {
  const { ref, settings } = submission;
  const { cluster } = context;
  const content = contentOfCreate(submission, facts);
  let keepsName = nameReason(submission, facts, ABSENT, ABSENT);
  let decision = decideCreate(submission, facts, content, keepsName !== undefined);
  if (cluster && !keepsName && !facts.policy.strategy && decision.is !== 'refuse') {
    // Waiters are the dearest lookup. Once a migration has been renamed, the worker looks for them instead.
    const needsWaiter = ifKnown(facts.lineage)?.runs.length === 0 || !settings.createsJobs;
    const waiter = needsWaiter ? await lookUpWaiter(cluster, ref) : ABSENT;
    keepsName = nameReason(submission, facts, waiter, (await quota) ?? ABSENT);
    if (keepsName) decision = decideCreate(submission, facts, content, true);
  }
  if (cluster && decision.is === 'start' && decision.stops.length > 0 && context.mode === 'enforce') {
    const refusal = context.isTrusted ? await look(checkPermissions(cluster, user, ref, decision.stops)) : undefined;
    if (refusal?.is === 'known') return refusal.value;
    // If nobody can say that the requester may end a run at work, the new one waits for it.
    if (refusal?.is !== 'absent') decision = { ...decision, clears: 'idle', stops: [] } satisfies Decision;
  }
  return answerCreate(submission, facts, content, keepsName, decision);
}

/** Adds the policy's warnings, and an Event. */
function told(verdict: Verdict, { ref }: Submission, facts: Facts, cluster: Cluster | undefined): Verdict {
  const reason = EVENT_REASONS[verdict.outcome];
  const warned = withWarnings(verdict, facts.policy.warnings);
  if (!reason || !cluster) return warned;
  const type = verdict.outcome === 'refused' || verdict.outcome === 'held' ? 'Warning' : 'Normal';
  const message = verdict.summary ?? verdict.reason;
  const event = { about: { apiVersion: 'batch/v1', kind: 'Job', ...ref }, type, reason, message } as const;
  return { ...warned, event };
}
