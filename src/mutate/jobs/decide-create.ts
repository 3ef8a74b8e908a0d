import { refuse, type Verdict, withWarnings } from '../../admission/verdict.ts';
import { patchBetween } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import { nameOf } from '../../cluster/metadata.ts';
import { isPending, owningRelease } from '../../helm/records.ts';
import { meetEarlierRuns, rolledBackAround, runningRun, stillRunning } from '../../migrations/concurrency.ts';
import { findEvidence, isApplied } from '../../migrations/evidence.ts';
import type { Facts } from '../../migrations/facts.ts';
import { NAME_LABEL, STRATEGY_ANNOTATION } from '../../migrations/keys.ts';
import type { Requester } from '../../migrations/requester.ts';
import type { Role, Run } from '../../migrations/run.ts';
import { completed, labelled, suffixed, waiting } from '../../migrations/shapes.ts';
import { reasonToKeepName } from '../../migrations/strategy.ts';
import type { Plan } from './plan.ts';

/** A write of a migration Job, with all that is known about it. */
export interface Submission {
  job: Job;
  hash: string;
  namespace: string;
  requester: Requester;
  isDryRun: boolean;
  facts: Facts;
  now: number;
}

export function decideCreate(submission: Submission, watchingManagers: string[]): Plan {
  const { job, hash, requester, facts } = submission;
  const keepsName = reasonToKeepName(job, requester, facts, watchingManagers);
  // The API server is about to answer AlreadyExists, so no earlier run may be touched.
  if (facts.runs.some(({ name }) => name === nameOf(job))) return start(submission, keepsName, '', []);

  const evidence = findEvidence(job, hash, facts);
  if (evidence.run && !keepsName) return { verdict: standIn(submission, 'receipt', evidence.run) };

  const joined = joinSameContent(submission, watchingManagers);
  if (joined) return { verdict: joined };

  const encounter = meetEarlierRuns(job, facts);
  const why = evidence.run ? '' : evidence.missing;
  if (encounter.action === 'proceed') return start(submission, keepsName, why, encounter.remove);
  if (encounter.action === 'hold') return { verdict: hold(submission, encounter.running) };

  const refusal = stillRunning(job, encounter.running, facts, submission.now);
  // The run may well have ended by the time of the real write.
  if (submission.isDryRun) return { verdict: withWarnings(start(submission, keepsName, why, []).verdict, [refusal]) };
  return { verdict: refuse(refusal) };
}

/** Without jobgate this write would succeed and wait for the running Job, so it does here, but proves nothing. */
function joinSameContent(submission: Submission, watchingManagers: string[]): Verdict | undefined {
  const { job, hash, requester, facts } = submission;
  const running = runningRun(facts);
  if (running?.hash !== hash || !(owningRelease(job) || isApplied(job))) return undefined;
  // That run was renamed, so a lookup that fails now is no reason to need the name.
  if (reasonToKeepName(job, requester, { ...facts, failures: [] }, watchingManagers)) return undefined;
  const verdict = standIn(submission, 'placeholder', running);
  const [failure] = facts.failures;
  return failure ? withWarnings({ ...verdict, outcome: 'unchecked' }, [`a lookup failed: ${failure}`]) : verdict;
}

function start(submission: Submission, keepsName: string | undefined, why: string, remove: Run[]): Plan {
  const { job, hash, facts } = submission;
  const successor = keepsName ? labelled(job, hash) : renamed(submission, job, 'run');
  const patch = patchBetween(job, successor);
  const clearing = remove.length > 0 ? { remove, successor } : undefined;
  if (keepsName) {
    const reason = `Job ${nameOf(job)} keeps its name because ${keepsName}`;
    if (facts.failures.length === 0) return { verdict: { outcome: 'labelled', reason, patch }, clearing };
    const warning = `Job ${nameOf(job)} keeps its name. A lookup failed: ${facts.failures[0]}`;
    return { verdict: { outcome: 'unchecked', reason, patch, warnings: [warning] }, clearing };
  }
  const reason = `Job ${nameOf(job)} runs as ${nameOf(successor)} (${why})`;
  const hint = `select it with -l ${NAME_LABEL}=${nameOf(job)}, or keep its name with ${STRATEGY_ANNOTATION}: replace`;
  const warnings = owningRelease(job) ? [reason] : [reason, hint];
  return { verdict: { outcome: 'renamed', reason, patch, warnings }, clearing };
}

/** A Job without pods that ends as `run` does. */
function standIn(submission: Submission, role: Role, run: Run): Verdict {
  const { job, namespace } = submission;
  const hasEnded = run.state === 'succeeded';
  const receipt = renamed(submission, hasEnded ? completed(job) : waiting(job), role, run);
  const status = hasEnded ? `already ran as ${run.name}` : `is in progress as ${run.name}`;
  const reason = `Job ${nameOf(job)} is unchanged and ${status}; ${nameOf(receipt)} stands for that run and starts no pod`;
  const hint = `to run it again: kubectl delete job -n ${namespace} -l ${NAME_LABEL}=${nameOf(job)}, then apply again`;
  const warnings = owningRelease(job) ? [reason] : [reason, hint];
  return { outcome: 'receipt', reason, patch: patchBetween(job, receipt), warnings };
}

function hold(submission: Submission, running: Run): Verdict {
  const { job, hash, requester } = submission;
  const placeholder = requester.isServerSideApply
    ? labelled(completed(job), hash, 'placeholder')
    : renamed(submission, completed(job), 'placeholder');
  const reason = rolledBackAround(job, running);
  return { outcome: 'held', reason, patch: patchBetween(job, placeholder), warnings: [reason] };
}

function renamed({ hash, facts }: Submission, job: Job, role: Role, standsFor?: Run): Job {
  const [newest] = facts.history;
  const record = isPending(newest?.status) ? newest : undefined;
  return suffixed(job, { hash, role, earlier: facts.runs, record, standsFor });
}
