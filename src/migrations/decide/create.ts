// What a new Job needs.
import type { Job } from '../../cluster/kinds.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import { formatRef } from '../../cluster/metadata.ts';
import { isPending, owningRelease } from '../../helm/records.ts';
import { asDeclared, decode, encode, requestIn } from '../model/codec.ts';
import type { Content } from '../model/content/changes.ts';
import { contentHash } from '../model/content/hash.ts';
import { isFromEarlierLife, type Lineage, nextSequence, recordsOf } from '../model/lineage.ts';
import { uniqueRunName } from '../model/name.ts';
import { canBeOrphaned } from '../model/orphans.ts';
import { outcomeOf } from '../model/outcome.ts';
import { type Stored, stampOf } from '../model/stored.ts';
import { type Decision, decide, type ToRun, type ToStandIn } from './decision.ts';
import { following, formFor, renamed, renamedAmong } from './form.ts';
import { type Plan, refusing } from './plans.ts';
import { declaresState } from './requester.ts';
import { reasonToKeepName } from './strategy.ts';
import { type Facts, failureIn, type Write } from './write.ts';

/**
 * Without the earlier runs there is no telling which sequence number is next. The seconds since this date are higher
 * than any count and fit in nine digits, and the worker puts the real number in their place.
 */
const SEQUENCE_EPOCH = Date.UTC(2025, 0, 1);

export function planCreate(write: Write, facts: Facts): Plan {
  const content = contentOf(write, facts);
  const keepsName = reasonToKeepName(write, facts);
  // Helm cannot delete a run that was renamed, so that one is waited for under any policy.
  const formerRuns = facts.formerRuns.filter(
    (run) => facts.canHold && canBeOrphaned(run) && (facts.policy.concurrency === 'Queue' || run.isRenamed),
  );
  const creating = (decided: ToRun | ToStandIn): Plan => {
    const [behind] = formerRuns;
    const decision = decided.is === 'run' && behind ? { ...decided, hold: 'queue' as const, behind } : decided;
    const form = formFor(decision, content, write, facts);
    // A rerun comes with no Helm revision of its own, and the next upgrade needs to find the last one.
    const isRerun = form.origin.reason === 'rerun' && !isPending(ifKnown(facts.records)?.[0].status);
    if (isRerun) form.stamp = ifKnown(facts.lineage)?.jobs[0]?.stamp;
    // The same goes for a Job that is made anew between two revisions.
    const [record] = ifKnown(facts.records) ?? [];
    if (keepsName && record?.status === 'deployed') form.stamp ??= stampOf(record);
    const isReceipt =
      !keepsName && decision.is === 'stand in' && decision.why === 'unchanged' && form.is === 'stand-in';
    const stored = isReceipt ? { ...form, ...following(decision.outcome, 'with its run'), state: form.state } : form;
    return {
      do: 'create',
      decision,
      orphans: decision.is === 'run' && decision.hold ? formerRuns : [],
      keepsName,
      job: keepsName ? encode(content.job, form) : named(content.job, stored, write, facts),
    };
  };
  const decision = decideCreate(write, facts, content, keepsName !== undefined);
  if (decision.is !== 'refuse') return creating(decision);
  return refusing(write, decision, () => creating({ is: 'run', cause: { reason: 'changed' }, stops: [] }));
}

function contentOf({ job }: Write, { inputs, lineage }: Facts): Content {
  // A Job that was exported or backed up may still carry a hold.
  const declared = asDeclared(job);
  // `jobgate rerun` sends the live Job, which another webhook may have edited, so its content is the latest one's.
  const { hash } = decode(job);
  const latest = ifKnown(lineage)?.jobs[0]?.hash ?? hash;
  const isRerun = requestIn(job) !== undefined && hash && hash === latest;
  return { job: declared, hash: isRerun ? hash : contentHash(declared), inputs };
}

function decideCreate(
  { job, ref, requester, now }: Write,
  facts: Facts,
  content: Content,
  keepsName: boolean,
): Decision {
  const lineage = ifKnown(facts.lineage);
  // The API server is about to answer AlreadyExists, so no earlier run may be touched. But that Job may go first.
  if (lineage?.jobs.some(({ name }) => name === ref.name))
    return { is: 'run', cause: { reason: 'first run' }, hold: facts.canHold ? 'queue' : undefined, stops: [] };

  const isRerun = requestIn(job) !== undefined;
  const failure = failureIn(facts);
  const isUndecided = failure && !failure.isLasting && !(keepsName && lineage);
  if (isUndecided || !lineage) {
    const hold = isUndecided && facts.canHold ? 'facts' : undefined;
    return { is: 'run', cause: { reason: isRerun ? 'rerun' : 'no evidence' }, hold, stops: [] };
  }
  const release = otherRelease(job, lineage);
  if (release) return { is: 'refuse', why: 'other release', release };

  // Without the Namespace the policy is unknown, and waiting is the one course that neither fails nor ends anything.
  const policy = facts.namespace.is === 'failed' ? { ...facts.policy, concurrency: 'Queue' as const } : facts.policy;
  const outcome = outcomeOf(lineage, content, policy.ignore);
  const isDeclarative = declaresState(job, requester.isServerSideApply);
  return decide({ ...facts, content, outcome, lineage, policy, keepsName, isRerun, isDeclarative, now });
}

/** Helm refuses to take over another release's object, but it cannot see one that was renamed. */
function otherRelease(job: Job, lineage: Lineage): string | undefined {
  const [latest] = lineage.jobs;
  const [ours, theirs] = [owningRelease(job), latest && owningRelease(latest.job)];
  if (!latest || !ours || !theirs || ours.name === theirs.name) return undefined;
  const isInstalled = recordsOf(latest, lineage).is === 'known' && !isFromEarlierLife(latest, lineage);
  return isInstalled ? formatRef(theirs) : undefined;
}

function named(job: Job, form: Stored, { id, now }: Write, facts: Facts): Job {
  const lineage = ifKnown(facts.lineage);
  // Runs that race must collide, so that only one starts. Unchanged applies must not, and only Helm takes turns.
  if (lineage && (form.is === 'execution' || owningRelease(job))) {
    const taken = lineage.jobs.map(({ name }) => name);
    return renamedAmong(taken, job, form, nextSequence(lineage));
  }
  const sequence = lineage ? nextSequence(lineage) : Math.floor((now - SEQUENCE_EPOCH) / 1000);
  return renamed(job, form, sequence, (spec) => uniqueRunName(form.declaredName, form.hash, spec, id));
}
