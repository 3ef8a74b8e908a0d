// A live list can wait 100 ms for etcd, so a review first plans from the API server's cache, which may lack the last few
// milliseconds. This says which plans may rest on that. Any other is made again from live lists.
import { ifKnown } from '../../cluster/lookup.ts';
import { isPending, owningRelease } from '../../helm/records.ts';
import { unfinishedIn } from '../model/lineage.ts';
import { isIn } from '../model/members.ts';
import type { Plan } from './plans.ts';
import { type Facts, failureIn, type Write } from './write.ts';

/** `if confirmed` needs a read by name, which never waits, to show that the run is still there. */
export function restsOnHint(plan: Plan, { job, old }: Write, facts: Facts): 'yes' | 'if confirmed' | 'no' {
  const lineage = ifKnown(facts.lineage);
  if (!lineage || failureIn(facts) || facts.formerRuns.length > 0) return 'no';
  // Helm stores its pending record before it writes any Job.
  if (owningRelease(job) && !isPending(ifKnown(facts.records)?.[0].status)) return 'no';
  const live = lineage.jobs.find(({ isRenamed }) => !isRenamed);
  if (unfinishedIn(lineage).some((run) => run !== live || !isIn('Queued', run))) return 'no';
  // The review itself brings the live Job, and so shows whether the cache has caught up with it.
  if (old) return live?.job.metadata.resourceVersion === old.metadata.resourceVersion ? 'yes' : 'no';
  if (plan.do !== 'create' || live) return 'no';
  // A receipt follows from the revision before, which no other Job can have come between.
  if (plan.decision.is === 'stand in')
    return plan.decision.why === 'unchanged' && owningRelease(job) ? 'if confirmed' : 'no';
  // If a Job that the cache lacks had this content, the two have one name, and the API server refuses the second.
  return ['first run', 'changed'].includes(plan.decision.cause.reason) ? 'yes' : 'no';
}
