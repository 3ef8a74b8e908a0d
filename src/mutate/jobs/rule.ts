import type { AdmissionRequest } from '../../admission/request.ts';
import type { Context, Rule } from '../../admission/rule.ts';
import { allow, type Outcome, unchecked, type Verdict, withWarnings } from '../../admission/verdict.ts';
import { checked } from '../../basics/wire.ts';
import { FIELD_MANAGER } from '../../cluster/client.ts';
import { patchBetween } from '../../cluster/edit.ts';
import type { Notice } from '../../cluster/events.ts';
import { JOBS, type Job } from '../../cluster/kinds.ts';
import { annotationOf, labelOf, nameOf } from '../../cluster/metadata.ts';
import { contentHash } from '../../migrations/content/hash.ts';
import { NO_FACTS } from '../../migrations/facts.ts';
import { NAME_LABEL, REPLACES_ANNOTATION } from '../../migrations/keys.ts';
import { observe } from '../../migrations/observe.ts';
import { policyOf } from '../../migrations/policy.ts';
import { recognize } from '../../migrations/recognition.ts';
import { requesterOf } from '../../migrations/requester.ts';
import { isSuffixed, runOf } from '../../migrations/run.ts';
import { labelled } from '../../migrations/shapes.ts';
import { act } from './act.ts';
import { decideCreate } from './decide-create.ts';
import { decideOrdinaryUpdate, decideReplacement } from './decide-update.ts';
import { MIGRATIONS } from './declaration.ts';

export interface MigrationSettings {
  words: RegExp;
  watchingManagers: string[];
}

const EVENT_REASONS: Partial<Record<Outcome, string>> = {
  renamed: 'MigrationRenamed',
  receipt: 'MigrationUnchanged',
  replaced: 'MigrationReplaced',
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
  if (old ? requester.fieldManager === FIELD_MANAGER : isSuffixed(job)) return allow('jobgate has already handled it');
  // The mark can be forged, or copied with an exported Job, so it buys only the name and never the hash.
  if (!old && isSuccessor(job)) {
    return { ...allow('it succeeds a replaced Job'), patch: patchBetween(job, labelled(job, contentHash(job))) };
  }
  const { handled, reason } = recognize(job, settings.words, requester.isArgoCd);
  if (!handled) return allow(reason);

  const hash = contentHash(job);
  const ordinary = old && decideOrdinaryUpdate(job, old, hash, requester);
  if (ordinary) return ordinary;
  const { cluster } = context;
  if (old && !cluster) return unchecked(`Job ${nameOf(job)} was not replaced: jobgate runs without a cluster`);

  const namespace = request.namespace || job.metadata.namespace || 'default';
  const mayRename = !old && !requester.isServerSideApply;
  const subject = { job, ref: { namespace, name: nameOf(job) }, existing: old && runOf(old), mayRename };
  const facts = cluster ? await observe(cluster, subject) : NO_FACTS;
  const submission = { job, hash, namespace, requester, isDryRun: request.dryRun === true, facts, now: Date.now() };
  const plan = old ? decideReplacement(submission, old) : decideCreate(submission, settings.watchingManagers);
  const verdict = await act(submission, plan, context, request.userInfo ?? {});
  const event = cluster && eventFor(verdict, namespace, nameOf(job));
  return withWarnings(event ? { ...verdict, event } : verdict, policyOf(job, facts.namespace).warnings);
}

function isSuccessor(job: Job): boolean {
  return annotationOf(job, REPLACES_ANNOTATION) !== undefined && labelOf(job, NAME_LABEL) === nameOf(job);
}

function eventFor(verdict: Verdict, namespace: string, name: string): Notice | undefined {
  const reason = EVENT_REASONS[verdict.outcome];
  if (!reason) return undefined;
  const type = verdict.outcome === 'refused' || verdict.outcome === 'held' ? 'Warning' : 'Normal';
  // A refusal's age would make each repeat a new Event.
  const message = verdict.reason.replace(/ \(for \w+\)/, '');
  return { about: { apiVersion: 'batch/v1', kind: 'Job', namespace, name }, type, reason, message };
}
