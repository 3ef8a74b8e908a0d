import { ifKnown, known } from '../../cluster/lookup.ts';
import { createdAt } from '../../cluster/metadata.ts';
import { owningRelease, type ReleaseRecord } from '../../helm/records.ts';
import { encode, manifestOf } from '../model/codec.ts';
import { type Lineage, nextSequence, type Records, withoutQueue } from '../model/lineage.ts';
import { contentOf, type Execution, isFinished, type Member, type StoredJob } from '../model/members.ts';
import { outcomeOf } from '../model/outcome.ts';
import { hasStartedOver, type Marks, stampOf } from '../model/stored.ts';
import type { Action, Circumstances } from './circumstances.ts';
import { causeToRun, joinsRun } from './decision.ts';
import { type Following, following, unrenamed } from './form.ts';
import { declaresState } from './requester.ts';
import { wouldHaveKeptName } from './strategy.ts';
import { BLANK_FACTS } from './write.ts';

export function decideLate(run: Execution, lineage: Lineage, circumstances: Circumstances): Action {
  const { records: now, policy, inputs, canCreate } = circumstances;
  if (!now || (owningRelease(run.job) && now.is === 'failed' && !now.isLasting))
    return { do: 'wait', on: run, wait: { for: 'facts' } };
  const [current, ...older] = (ifKnown(now) ?? []).filter(({ secret }) => !(createdAt(secret) > createdAt(run.job)));
  const records: Records = current ? { is: 'known', value: [current, ...older] } : { is: 'absent' };
  const before = { ...lineage, jobs: lineage.jobs.slice(lineage.jobs.indexOf(run) + 1) };
  const sequence = run.isRenamed ? nextSequence(before) : run.sequence;
  const place = { sequence, stamp: current ? stampOf(current) : run.stamp };
  const deciding = { do: 'decide', on: run, place } as const;
  if (!canCreate) return deciding;
  const becoming = (form: Following & Partial<Marks>): Action => ({
    ...deciding,
    receipt: encode(manifestOf(run.job), { ...run, ...place, ...form }),
  });

  // An installer may be waiting on the name that it was given, so that stays as a receipt.
  const [previous] = before.jobs;
  if (previous && !previous.isRenamed && previous.sequence > 0 && previous.hash === run.hash)
    return becoming({ ...waitingFor(previous), sequence: previous.sequence });

  const content = { ...contentOf(run), inputs };
  const outcome = outcomeOf(before, content, policy.ignore);
  const encounter = { content, outcome, lineage: before, records, isRerun: run.origin.reason === 'rerun' };
  const joins =
    outcome.is !== 'not run' &&
    joinsRun({ ...encounter, isDeclarative: declaresState(run.job) }) &&
    !wasReinstalledSince(outcome.by, current, circumstances) &&
    // A finalizer would keep the name from its stand-in.
    !run.job.metadata.finalizers?.length;
  const joined = joins ? following(outcome, 'as done') : undefined;
  if (run.isRenamed && isOwedItsName(run, lineage, records, circumstances)) {
    const marks = { ...unrenamed(contentOf(run), run.migration), ...place, origin: run.origin };
    const role = joined ?? ({ is: 'execution', hold: 'queue' } as const);
    return { ...deciding, declared: encode(manifestOf(run.job), { ...marks, ...role }) };
  }
  if (run.isRenamed && outcome.is !== 'not run' && !causeToRun(encounter))
    return becoming(following(outcome, 'with its run'));
  return joined ? becoming(joined) : deciding;
}

/** A stand-in that waits may be made anew when it ends, so this follows the run behind it. */
function waitingFor(by: StoredJob): Following {
  const runUid = (by.is === 'stand-in' && !isFinished(by) && by.runUid) || by.uid;
  return { ...following({ is: 'queued', by }, 'with its run'), runUid };
}

/** The database may be new. Helm's record says so only while the installation lasts, which may be over by now. */
function wasReinstalledSince(
  { stamp }: Member,
  record: ReleaseRecord | undefined,
  { uninstalled }: Circumstances,
): boolean {
  if (uninstalled.length > 0) return true;
  return stamp !== undefined && record !== undefined && hasStartedOver(record, stamp);
}

/** Whether admission would have left it its declared name, and its installer still wants a Job of that name. */
function isOwedItsName(run: Execution, lineage: Lineage, records: Records, circumstances: Circumstances): boolean {
  const { records: now, hasOtherRecords, detectsDrift = false, policy, waiter } = circumstances;
  const [latest, ...earlier] = lineage.jobs;
  if (run !== latest || earlier.some(({ isRenamed }) => !isRenamed)) return false;
  // Nothing would remove such a Job if Helm has moved on, or has uninstalled the release.
  const [newest] = ifKnown(now) ?? [];
  const isCurrent = newest
    ? newest === ifKnown(records)?.[0] && !newest.status.startsWith('uninstall')
    : hasOtherRecords;
  if (owningRelease(run.job) && !isCurrent) return false;
  return wouldHaveKeptName(manifestOf(run.job), {
    ...BLANK_FACTS,
    policy: { ...policy, warnings: [] },
    records,
    detectsDrift,
    waiter: known(waiter),
    lineage: known(withoutQueue({ ...lineage, jobs: earlier })),
  });
}
