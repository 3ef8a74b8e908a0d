import { ifKnown, known } from '../../cluster/lookup.ts';
import { createdAt } from '../../cluster/metadata.ts';
import { owningRelease } from '../../helm/records.ts';
import { encode, manifestOf } from '../model/codec.ts';
import { type Lineage, nextSequence, type Records, withoutQueue } from '../model/lineage.ts';
import { contentOf, type Execution } from '../model/members.ts';
import { outcomeOf, type Reached } from '../model/outcome.ts';
import { stampOf } from '../model/stored.ts';
import type { Action, Circumstances } from './circumstances.ts';
import { causeToRun } from './decision.ts';
import { following, unrenamed } from './form.ts';
import { wouldHaveKeptName } from './strategy.ts';
import { BLANK_FACTS } from './write.ts';

export function decideLate(run: Execution, lineage: Lineage, circumstances: Circumstances): Action {
  const { records: now, policy, inputs, canCreate } = circumstances;
  if (!now || (owningRelease(run.job) && now.is === 'failed' && !now.isLasting))
    return { do: 'wait', on: run, wait: { for: 'facts' } };
  const [current, ...older] = (ifKnown(now) ?? []).filter(({ secret }) => !(createdAt(secret) > createdAt(run.job)));
  const records: Records = current ? { is: 'known', value: [current, ...older] } : { is: 'absent' };
  const before = { ...lineage, jobs: lineage.jobs.slice(lineage.jobs.indexOf(run) + 1) };
  const place = { sequence: nextSequence(before), stamp: current ? stampOf(current) : run.stamp };
  const deciding = { do: 'decide', on: run, place } as const;
  if (!canCreate) return deciding;
  const asReceipt = (outcome: Reached, { sequence } = place): Action => {
    const form = { ...run, ...place, sequence, ...following(outcome, 'with its run') };
    return { ...deciding, receipt: encode(manifestOf(run.job), form) };
  };

  // An installer may be waiting on the name that it was given, so that stays as a receipt.
  const [previous] = before.jobs;
  if (previous && !previous.isRenamed && previous.sequence > 0 && previous.hash === run.hash)
    return asReceipt({ is: 'queued', by: previous }, { ...place, sequence: previous.sequence });
  if (isOwedItsName(run, lineage, records, circumstances)) {
    const marks = { ...unrenamed(contentOf(run), run.migration), ...place, origin: run.origin };
    return { ...deciding, declared: encode(manifestOf(run.job), { ...marks, is: 'execution', hold: 'queue' }) };
  }

  const content = { ...contentOf(run), inputs };
  const outcome = outcomeOf(before, content, policy.ignore);
  const cause = causeToRun({ content, outcome, lineage: before, records, isRerun: run.origin.reason === 'rerun' });
  return cause || outcome.is === 'not run' ? deciding : asReceipt(outcome);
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
