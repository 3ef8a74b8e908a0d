// Helm cannot see a renamed run or an orphan, so a hook that takes a migration's name would start beside it.
import type { AdmissionRequest } from '../../admission/request.ts';
import type { Context, Rule } from '../../admission/rule.ts';
import { allow, unchecked, type Verdict } from '../../admission/verdict.ts';
import { checked } from '../../basics/wire.ts';
import { patchBetween } from '../../cluster/edit.ts';
import { JOBS, metadataOf } from '../../cluster/kinds.ts';
import { look } from '../../cluster/lookup.ts';
import { nameOf } from '../../cluster/metadata.ts';
import { planHook } from '../../migrations/decide/hook.ts';
import type { MigrationSettings } from '../../migrations/io/facts.ts';
import { readLineage } from '../../migrations/io/observe.ts';
import { isJobName } from '../../migrations/model/name.ts';
import { MIGRATION_RESOURCES } from '../../migrations/report/migration.ts';
import { describeQueueing } from '../../migrations/report/words.ts';
import { HOOKS } from './declaration.ts';

export function hookRule(settings: MigrationSettings): Rule {
  return { declaration: HOOKS, review: (request, context) => review(request, context, settings) };
}

async function review(request: AdmissionRequest, { cluster }: Context, settings: MigrationSettings): Promise<Verdict> {
  const job = checked(JOBS.schema, request.object, 'request.object');
  const ref = { namespace: request.namespace || 'default', name: nameOf(job) };
  if (!cluster || !isJobName(ref.name)) return allow('it is a Helm hook');
  const [lineage, history, canHold = false] = await Promise.all([
    look(readLineage(cluster, ref, settings)),
    look(cluster.get(metadataOf(MIGRATION_RESOURCES), ref)),
    settings.abilities?.canHold(ref.namespace),
  ]);
  if (lineage.is !== 'known') return unchecked(`the earlier runs of Job ${ref.name} could not be read`);
  const requester = request.userInfo?.username ?? undefined;
  const planned = planHook(job, lineage.value, { hasHistory: history.is === 'known', canHold, requester });
  if (!planned) return allow('it is a Helm hook');
  const { behind } = planned;
  const reason = behind ? describeQueueing(ref.name, behind) : `the hook ${ref.name} has the name of a migration`;
  return {
    outcome: behind ? 'queued' : 'labelled',
    reason,
    patch: patchBetween(job, planned.job),
    warnings: behind && [reason],
  };
}
