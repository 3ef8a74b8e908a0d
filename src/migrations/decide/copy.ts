// A renamed Job that is created again comes from a backup, without its UID and status.
import { allow, type Verdict } from '../../admission/verdict.ts';
import { patchBetween, withMetadata } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import type { Lookup } from '../../cluster/lookup.ts';
import { completed, held, noted, unheld } from '../model/codec.ts';
import * as keys from '../model/keys.ts';
import { type Lineage, unfinishedIn } from '../model/lineage.ts';
import { type Run, runWithoutPods, type Stamp } from '../model/run.ts';

/** At most the latest run of a backup runs, and the copy has nothing to do with the original's release. */
export function decideCopy(job: Job, namespace: string, lineage: Lookup<Lineage>, canRelease: boolean): Verdict {
  const copy = runWithoutPods(job);
  const notes = { stamp: stampFor(copy, namespace), origin: { ...copy.origin, namespace }, clears: undefined };
  const marked = withMetadata(noted(copy.hold ? unheld(job) : job, notes), {}, { [keys.RESTORED_ANNOTATION]: 'true' });
  const answer = (shaped: Job, reason: string): Verdict => ({ ...allow(reason), patch: patchBetween(job, shaped) });
  if (copy.role !== 'run') return answer(marked, 'it is a restored stand-in');

  const runs = lineage.is === 'known' ? lineage.value.runs : [];
  if (copy.isSuperseded || runs.some(({ role, sequence }) => role === 'run' && sequence > copy.sequence)) {
    const reason = `Job ${copy.name} is a copy of an earlier run, so it starts no pod`;
    const standIn = withMetadata(completed(marked), { [keys.ROLE_LABEL]: 'placeholder' });
    return { ...answer(standIn, reason), outcome: 'receipt', warnings: [reason] };
  }
  const isClear = lineage.is === 'known' && unfinishedIn(lineage.value).length === 0;
  return answer(isClear || !canRelease ? marked : held(marked, 'queue'), 'it is a copy of the latest run');
}

/** Records that were beside the original are taken to be beside the copy. Any others cannot be placed. */
function stampFor({ stamp, origin }: Run, namespace: string): Stamp | undefined {
  const home = origin.namespace ?? stamp?.release.namespace;
  if (!stamp || home === namespace) return stamp;
  return stamp.release.namespace === home ? { ...stamp, release: { ...stamp.release, namespace } } : undefined;
}
