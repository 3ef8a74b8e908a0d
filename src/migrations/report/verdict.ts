// The answer that a plan gives to a review, with what people are told about it.
import { allow, type Outcome, refuse, unchecked, type Verdict, withWarnings } from '../../admission/verdict.ts';
import { patchBetween } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import { nameOf } from '../../cluster/metadata.ts';
import { owningRelease } from '../../helm/records.ts';
import type { ToRun, ToStandIn } from '../decide/decision.ts';
import { migrationOf } from '../decide/form.ts';
import type { Passing, Plan, Replacement } from '../decide/plans.ts';
import { type Facts, failureIn, type Write } from '../decide/write.ts';
import { decode } from '../model/codec.ts';
import { MIGRATION_LABEL, NAME_LABEL, RERUN_ANNOTATION, STRATEGY_ANNOTATION } from '../model/keys.ts';
import { aboutMigration } from './events.ts';
import * as words from './words.ts';

const EVENT_REASONS: Partial<Record<Outcome, string>> = {
  renamed: 'MigrationRenamed',
  receipt: 'MigrationUnchanged',
  replaced: 'MigrationReplaced',
  queued: 'MigrationQueued',
  held: 'MigrationHeld',
  refused: 'MigrationRefused',
};

/** A plan that was made at once has no facts. */
export function verdictOn(plan: Plan, write: Write, facts?: Facts): Verdict {
  if (plan.do !== 'refuse') {
    const patch = plan.job && patchBetween(write.job, plan.job);
    const verdict = wordsFor(plan, write, facts);
    return { ...verdict, patch, ...(plan.do === 'keep' && patch?.length && { outcome: 'patched' }) };
  }
  const reason = words.describeRefusal(write.ref.name, plan.refusal, write.now);
  if (plan.otherwise) return withWarnings(verdictOn(plan.otherwise, write, facts), [reason]);
  return inPlaceOf(
    { ...refuse(reason), summary: words.describeRefusal(write.ref.name, plan.refusal) },
    write,
    plan.fallback,
  );
}

/** Where there is a fallback, it is admitted, and the refusal is only a warning. */
export function inPlaceOf(refused: Verdict, { job }: Write, fallback: Job | undefined): Verdict {
  const { reason } = refused;
  return fallback ? { outcome: 'held', reason, patch: patchBetween(job, fallback), warnings: [reason] } : refused;
}

/** Adds the policy's warnings, and an Event. */
export function told(verdict: Verdict, { ref, job }: Write, facts: Facts): Verdict {
  const reason = EVENT_REASONS[verdict.outcome];
  const { earlyWaiter } = facts;
  const isEarly = earlyWaiter && verdict.outcome === 'queued';
  const warned = withWarnings(verdict, [
    ...facts.policy.warnings,
    ...(isEarly ? [words.describeEarlyWaiter(earlyWaiter, ref.name)] : []),
  ]);
  if (!reason || !facts.hasCluster) return warned;
  const type = verdict.outcome === 'refused' || verdict.outcome === 'held' ? 'Warning' : 'Normal';
  const message = verdict.summary ?? verdict.reason;
  const renaming = verdict.patch?.find(({ path }) => path === '/metadata/name');
  const name = renaming && 'value' in renaming ? String(renaming.value) : ref.name;
  const about = aboutMigration({ ...ref, name: migrationOf(job, facts) }, { name });
  return { ...warned, event: { ...about, type, reason, message } };
}

function wordsFor(plan: Exclude<Plan, { do: 'refuse' }>, write: Write, facts: Facts | undefined): Verdict {
  const { ref } = write;
  switch (plan.do) {
    case 'pass':
      return passing(plan.why, write);
    case 'give up':
      return unchecked(
        `Job ${ref.name} was not replaced: ${(facts && failureIn(facts))?.cause ?? 'its Namespace was not found'}`,
      );
    case 'keep': {
      const failed = `Job ${ref.name} has failed, and unchanged content does not run again. To retry: ${words.commandFor('rerun', ref)}`;
      return withWarnings(allow(`Job ${ref.name} is unchanged`), plan.outcome.is === 'failed' ? [failed] : []);
    }
    case 'restore':
      if (plan.as !== 'earlier run') return allow(`it is a restored ${plan.as}`);
      return warning('receipt', `Job ${ref.name} is a copy of an earlier run, so it starts no pod`);
    case 'leave':
      return standingIn(plan.decision, ref.name, 'a Job of that name');
    case 'create':
      return creating(plan, write, facts);
    case 'replace':
      return replacing(plan, write);
  }
}

function warning(outcome: Outcome, reason: string): Verdict {
  return { outcome, reason, warnings: [reason] };
}

function passing(why: Passing, { ref, old, recognition }: Write): Verdict {
  switch (why) {
    case 'not handled':
      return allow(recognition.reason);
    case 'not handled, and immutable':
      if (recognition.is === 'excluded') return allow(recognition.reason);
      return withWarnings(allow(recognition.reason), [
        `Job ${ref.name} is not handled as a migration. If it is safe to run again, label it ${MIGRATION_LABEL}=true, or annotate its Namespace with jobgate.io/jobs=All`,
      ]);
    case 'rerun of a renamed Job': {
      const command = words.commandFor('rerun', { ...ref, name: (old && decode(old).declaredName) ?? '' });
      return withWarnings(allow(PASSES.renamed), [
        `${RERUN_ANNOTATION} does nothing on a renamed Job. To run it again: ${command}`,
      ]);
    }
    default:
      return allow(PASSES[why]);
  }
}

const PASSES = {
  'own write': 'jobgate has already handled it',
  renamed: 'a renamed run is never replaced',
  'being deleted': 'it is being deleted',
  'outdated version': 'it is based on an outdated version, which the API server refuses',
  accepted: 'the API server accepts this change',
  overtaken: 'another writer has replaced the Job meanwhile',
};

function standingIn(decision: ToStandIn, name: string, standIn: string): Verdict {
  return warning('outcome' in decision ? 'receipt' : 'held', words.describeStandIn(name, standIn, decision));
}

function outcomeOfRun({ behind, clears }: ToRun, ordinary: Outcome): Outcome {
  return behind?.phase === 'Running' && clears !== 'all' ? 'queued' : ordinary;
}

function creating(
  { job, decision, keepsName }: Extract<Plan, { do: 'create' }>,
  write: Write,
  facts: Facts | undefined,
): Verdict {
  const { ref } = write;
  const isByHelm = owningRelease(job) !== undefined;
  if (decision.is === 'stand in') {
    const hint =
      decision.why === 'unchanged' && !isByHelm
        ? [`if its database is new, as after kubectl delete -f, run it again: ${words.commandFor('rerun', ref)}`]
        : [];
    return withWarnings(standingIn(decision, ref.name, nameOf(job)), hint);
  }
  const reason = keepsName
    ? `Job ${ref.name} keeps its name because ${words.whyItKeepsItsName(keepsName)}`
    : `Job ${ref.name} runs as ${nameOf(job)} (${words.whyItRuns(decision.cause)})`;
  const isSurprising = !keepsName || (facts?.policy.strategy === 'suffix' && keepsName.is !== 'exists');
  const hint = `select it with -l ${NAME_LABEL}=${ref.name}, or keep its name with ${STRATEGY_ANNOTATION}: replace`;
  const failure = (facts && failureIn(facts)) ?? (keepsName?.is === 'lookup failed' ? keepsName : undefined);
  const warnings = [
    ...(isSurprising ? [reason] : []),
    ...(keepsName || isByHelm ? [] : [hint]),
    ...(failure ? [`a lookup for Job ${ref.name} failed: ${failure.cause}`] : []),
    ...words.remarksOn(ref.name, decision),
  ];
  return {
    outcome: failure ? 'unchecked' : outcomeOfRun(decision, keepsName ? 'labelled' : 'renamed'),
    reason,
    warnings,
  };
}

function replacing({ decision, isCreatedByRetry }: Replacement, { ref, isDryRun }: Write): Verdict {
  // The create that follows is reviewed too, and tells how the new Job meets the earlier run.
  const isToldLater = isCreatedByRetry && !isDryRun;
  if (decision.is === 'stand in') {
    const verdict = standingIn(decision, ref.name, 'a Job of that name');
    return isToldLater ? { ...verdict, warnings: [] } : verdict;
  }
  const reason = `Job ${ref.name} is replaced to run its new content (${words.whyItRuns(decision.cause)})`;
  const warnings = [reason, ...(isToldLater ? [] : words.remarksOn(ref.name, decision))];
  return { outcome: outcomeOfRun(decision, 'replaced'), reason, warnings };
}
