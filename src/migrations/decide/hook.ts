import type { Job } from '../../cluster/kinds.ts';
import { encode } from '../model/codec.ts';
import { contentHash } from '../model/content/hash.ts';
import { type Lineage, unfinishedIn } from '../model/lineage.ts';
import type { Run } from '../model/members.ts';
import { unrenamed } from './form.ts';

/** A hook that has a migration's name joins its history, and waits for its run. Any other hook is left alone. */
export function planHook(
  job: Job,
  lineage: Lineage,
  { hasHistory, canHold, requester }: { hasHistory: boolean; canHold: boolean; requester?: string },
): { job: Job; behind?: Run } | undefined {
  if (!hasHistory && !lineage.jobs.some(({ hash }) => hash) && !lineage.orphans.some(({ terms }) => terms))
    return undefined;
  const unfinished = canHold ? unfinishedIn(lineage) : [];
  const behind = unfinished.find(({ phase }) => phase === 'Running') ?? unfinished[0];
  const marks = { ...unrenamed({ job, hash: contentHash(job) }), origin: { requester } };
  return { job: encode(job, { ...marks, is: 'execution', hold: behind && 'queue' }), behind };
}
