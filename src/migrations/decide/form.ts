// The Job that a decision calls for, and what people are told about it.
import { refuse, type Verdict, withWarnings } from '../../admission/verdict.ts';
import type { Job } from '../../cluster/kinds.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import { isPending } from '../../helm/records.ts';
import { completed, held, type Notes, noted, standInFor, unmarked } from '../model/codec.ts';
import type { Content } from '../model/content/changes.ts';
import { EMPTY_LINEAGE } from '../model/lineage.ts';
import { isPaused, type Origin, type Role } from '../model/run.ts';
import { describeRefusal } from '../report/words.ts';
import { displacedIn, type Refusal, type StandIn, type Start } from './decision.ts';
import type { Facts, Submission } from './write.ts';

/** A history entry has no use for more, and annotations have a size limit. */
const MAX_NOTED_PATHS = 20;

/** Everything but its name and labels, which depend on the strategy. */
export function shapeFor(
  decision: Start | StandIn,
  content: Content,
  { ref, requester }: Submission,
  { history, lineage }: Facts,
  more: Origin = {},
): Job {
  const [newest] = ifKnown(history) ?? [];
  const stamp = newest && isPending(newest.status) ? { ...newest, recordUid: newest.uid } : undefined;
  const origin = { requester: requester.username, namespace: ref.namespace, ...more };
  const job = unmarked(content.job);
  const displaced = displacedIn(ifKnown(lineage) ?? EMPTY_LINEAGE);
  if (decision.is === 'stand in') {
    const { run } = decision;
    const follows = decision.why === 'unchanged' || decision.why === 'same as running';
    const skipped = decision.why === 'rollback skipped';
    const notes: Notes = {
      stamp,
      origin: skipped ? { ...origin, reason: 'rollback', skipped } : origin,
      runUid: follows ? run?.uid : undefined,
      inputs: follows ? run?.inputs : undefined,
      isDone: follows || skipped,
      displaced,
      // A rollback leaves a run at work alone, but not one that is stuck.
      clears: skipped && !run ? 'idle' : undefined,
    };
    return noted(follows && run ? standInFor(job, run) : completed(job), notes);
  }
  const { cause, hold, clears } = decision;
  const changes = cause.difference?.paths.slice(0, MAX_NOTED_PATHS);
  return noted(hold ? held(job, hold) : job, {
    stamp,
    origin: { ...origin, reason: cause.reason, changes, paused: isPaused(job) || undefined },
    inputs: content.inputs,
    clears,
    displaced,
  });
}

/** Under its declared name a stand-in is always a placeholder, the one role whose zero no version hands on. */
export function roleOf(decision: Start | StandIn, isRenamed: boolean): Role | undefined {
  if (decision.is === 'start') return isRenamed ? 'run' : undefined;
  return isRenamed && decision.why === 'unchanged' ? 'receipt' : 'placeholder';
}

export function outcomeOf(decision: Start | StandIn, ordinary: Verdict['outcome']): Verdict['outcome'] {
  if (decision.is === 'stand in') return decision.why.startsWith('rollback') ? 'held' : 'receipt';
  return decision.behind?.phase === 'Running' && decision.clears !== 'all' ? 'queued' : ordinary;
}

/** `admitted` is the answer if nothing stood in the way. */
export function refusal({ ref, requester, isDryRun, now }: Submission, decision: Refusal, admitted: Verdict): Verdict {
  const reason = describeRefusal(ref.name, decision, now);
  // The run may well have ended by the time of the real write. But Flux applies nothing unless every dry run
  // passes, so a refusal here spares it a release that is half applied.
  const mayPass = isDryRun && decision.why === 'running' && requester.client !== 'kustomize-controller';
  if (mayPass) return withWarnings(admitted, [reason]);
  return { ...refuse(reason), summary: describeRefusal(ref.name, decision) };
}
