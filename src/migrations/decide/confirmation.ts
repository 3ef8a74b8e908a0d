// A review is only a proposal: a later policy may refuse its write, and a stranger may have made it up.
import type { Job } from '../../cluster/kinds.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import { labelOf, nameOf, uidOf } from '../../cluster/metadata.ts';
import { isPending } from '../../helm/records.ts';
import { contentHash } from '../content/hash.ts';
import { HASH_LABEL } from '../keys.ts';
import { CONFIRMING_MS, declarationOf } from '../model/declared.ts';
import { lastApplied } from '../model/job.ts';
import { replacedJob, statusOf } from '../model/migration.ts';
import { type Ledger, manifestIn, type Snapshot, unstartedRunOf } from '../model/snapshot.ts';

/** A Job that a review made counts once something shows that the user's own write was stored. */
export function counts(job: Job, snapshot: Snapshot): boolean {
  const { unconfirmed } = declarationOf(job);
  if (!unconfirmed || unstartedRunOf(snapshot, job)) return true;
  // The webhook confirms a write that it sees. These two signs remain if a replica died before that.
  const replaced = replacedJob(statusOf(snapshot.migration).replacing);
  if (lastApplied(job) !== (replaced && lastApplied(replaced))) return true;
  const [helm, manifest] = [ifKnown(snapshot.helm), manifestIn(snapshot, nameOf(job))];
  // Helm marks a revision as failed as soon as one of its writes is refused.
  const isAccepted =
    helm?.status === 'deployed' || (isPending(helm?.status) && snapshot.now >= unconfirmed.at + CONFIRMING_MS);
  return isAccepted && manifest !== undefined && contentHash(manifest) === labelOf(job, HASH_LABEL);
}

/** Until when the write of a review may yet be stored, if one is awaited. */
export function unconfirmedUntil(snapshot: Snapshot, counted: Job[], { replacing }: Ledger): number | undefined {
  const doubtful = snapshot.declared.find((job) => !counted.includes(job));
  if (doubtful) return (declarationOf(doubtful).unconfirmed?.at ?? 0) + CONFIRMING_MS;
  if (!replacing) return undefined;
  const holder = counted.find((job) => nameOf(job) === replacedJob(replacing)?.metadata.name);
  const until = replacing.at + CONFIRMING_MS;
  return !holder || (uidOf(holder) === replacing.uid && snapshot.now < until) ? until : undefined;
}
