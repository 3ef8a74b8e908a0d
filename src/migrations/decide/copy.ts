// A Job from a backup has lost its UID and its status. At most the latest run of a backup runs.
import { ifKnown } from '../../cluster/lookup.ts';
import { refOf } from '../../cluster/metadata.ts';
import { decode, encode, held, isOverridden, manifestOf, marked, unheld } from '../model/codec.ts';
import { EMPTY_LINEAGE, executionsIn, type Lineage } from '../model/lineage.ts';
import type { Stamp, Stored } from '../model/stored.ts';
import type { Action } from './circumstances.ts';
import type { Plan } from './plans.ts';
import type { Facts, Write } from './write.ts';

export function planCopy({ job, ref: { namespace } }: Write, { lineage, canHold, hasCluster }: Facts): Plan {
  if (!hasCluster) return { do: 'pass', why: 'own write' };
  const copy = decode(job);
  const origin = { ...copy.origin, namespace };
  const marks = { stamp: stampFor(copy, namespace), origin, clears: undefined, startedAt: undefined, isRestored: true };
  if (copy.is === 'stand-in') return { do: 'restore', as: 'stand-in', job: marked(job, marks) };

  const isOutdated = executionsIn(ifKnown(lineage) ?? EMPTY_LINEAGE).some(({ sequence }) => sequence > copy.sequence);
  if (copy.isSuperseded || isOutdated) {
    const standIn: Stored = { ...copy, ...marks, is: 'stand-in', counts: 'for nothing', state: 'succeeded' };
    const { metadata, spec } = encode(manifestOf(job), standIn);
    return { do: 'restore', as: 'earlier run', job: { ...job, metadata: { ...job.metadata, ...metadata }, spec } };
  }
  const restored = marked(isOverridden(job) ? unheld(job) : job, marks);
  // A later run may be next in the backup.
  return { do: 'restore', as: 'latest run', job: canHold ? held(restored, 'queue') : restored };
}

/** Copies that came from another namespace while jobgate was down would go on belonging to the release there. */
export function claimCopies({ jobs }: Lineage): Action[] {
  return jobs.flatMap((on) => {
    const { namespace } = refOf(on.job);
    if (on.isDeleting || (on.origin.namespace ?? namespace) === namespace) return [];
    return {
      do: 'mark',
      on,
      marks: { stamp: stampFor(on, namespace), origin: { ...on.origin, namespace }, isRestored: true },
    };
  });
}

/** Records that were beside the original are taken to be beside the copy. Any others cannot be placed. */
function stampFor({ stamp, origin }: Stored, namespace: string): Stamp | undefined {
  const home = origin.namespace ?? stamp?.release.namespace;
  if (!stamp || home === namespace) return stamp;
  return stamp.release.namespace === home ? { ...stamp, release: { ...stamp.release, namespace } } : undefined;
}
