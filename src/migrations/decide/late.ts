// A new Job whose lookups failed at admission is renamed and held. The worker makes the decision that was left open.
import type { Job } from '../../cluster/kinds.ts';
import { ifKnown, known } from '../../cluster/lookup.ts';
import { createdAt } from '../../cluster/metadata.ts';
import { owningRelease } from '../../helm/records.ts';
import { encode, manifestOf } from '../model/codec.ts';
import { type Lineage, nextSequence, type Records } from '../model/lineage.ts';
import { contentOf, type Execution, holdOn, type StoredJob } from '../model/members.ts';
import { outcomeOf, type Reached } from '../model/outcome.ts';
import { type Stamp, stampOf } from '../model/stored.ts';
import type { Action, Circumstances } from './circumstances.ts';
import { causeToRun } from './decision.ts';
import { following, unrenamed } from './form.ts';
import { wouldHaveKeptName } from './strategy.ts';
import { BLANK_FACTS } from './write.ts';

export function decideLate(run: Execution, lineage: Lineage, circumstances: Circumstances): Action {
  const { records: now, policy, inputs, waiter, canCreate } = circumstances;
  if (!now || (owningRelease(run.job) && now.is === 'failed' && !now.isLasting))
    return { do: 'wait', on: run, wait: { for: 'facts' } };
  const records = recordsWhenCreated(run, now);
  const before = { ...lineage, jobs: lineage.jobs.slice(lineage.jobs.indexOf(run) + 1) };
  const place = { sequence: nextSequence(before), stamp: stampFrom(records) };
  const deciding = (outcome?: Reached): Action => {
    const form = outcome && canCreate && { ...run, ...place, ...following(outcome, 'with its run') };
    return { do: 'decide', on: run, place, receipt: form ? encode(manifestOf(run.job), form) : undefined };
  };

  const [latest = run] = lineage.jobs;
  if (!latest.isRenamed && latest.hash === run.hash && holdOn(latest)) return deciding({ is: 'queued', by: latest });
  const facts = { ...BLANK_FACTS, policy: { ...policy, warnings: [] }, records, waiter: known(waiter) };
  const isOwedName = wouldHaveKeptName(manifestOf(run.job), { ...facts, lineage: known(before) });
  if (isOwedName && canCreate && holdOn(latest) === 'facts' && lineage.jobs.every(({ isRenamed }) => isRenamed))
    return { do: 'give name', on: latest, job: underDeclaredName(latest, stampFrom(recordsWhenCreated(latest, now))) };

  const content = { ...contentOf(run), inputs };
  const outcome = outcomeOf(before, content, policy.ignore);
  const cause = causeToRun({ content, outcome, lineage: before, records, isRerun: run.origin.reason === 'rerun' });
  return deciding(cause || outcome.is === 'not run' ? undefined : outcome);
}

function recordsWhenCreated({ job }: StoredJob, records: Records): Records {
  const [current, ...older] = (ifKnown(records) ?? []).filter(({ secret }) => !(createdAt(secret) > createdAt(job)));
  return current ? { is: 'known', value: [current, ...older] } : { is: 'absent' };
}

function stampFrom(records: Records): Stamp | undefined {
  const [current] = ifKnown(records) ?? [];
  return current && stampOf(current);
}

/** The Job that admission would have stored. The renamed one becomes its receipt, since an installer may wait on it. */
function underDeclaredName(renamed: StoredJob, stamp: Stamp | undefined): Job {
  const marks = { ...unrenamed(contentOf(renamed), renamed.migration), origin: renamed.origin, stamp };
  return encode(manifestOf(renamed.job), { ...marks, is: 'execution', hold: 'queue' });
}
