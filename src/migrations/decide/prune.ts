// Which runs are deleted. The history keeps what they did.
import type { Job, Pod } from '../../cluster/kinds.ts';
import { controllerOf, labelOf, uidOf } from '../../cluster/metadata.ts';
import { MIGRATION_NAME_LABEL } from '../keys.ts';
import { endOfJob } from '../model/job.ts';
import { isLive } from '../model/pods.ts';
import { isCopy, isUnstarted, podsOf } from '../model/run.ts';
import { entryShownBy, type Ledger, type Snapshot, unstartedRunOf } from '../model/snapshot.ts';

export interface Removal {
  object: Job | Pod;
  because: string;
}

export function prune(snapshot: Snapshot, { history }: Ledger, isRemoved: boolean): Removal[] {
  const { runs, declared, keepRuns, isQuotaFull } = snapshot;
  const finished = history.filter(
    ({ uid, result }) => result !== 'Superseded' && runs.some((run) => uidOf(run) === uid && endOfJob(run)),
  );
  const landmarks = [
    finished.find(({ result }) => result === 'Succeeded'),
    finished.find(({ result, failure }) => result === 'Failed' || failure),
  ];
  const kept = finished.filter(
    (entry, index) => index < keepRuns || landmarks.includes(entry) || entry.shownBy?.length,
  );

  const reasonToDelete = (run: Job): string | undefined => {
    const entry = history.find(({ uid }) => uid === uidOf(run));
    if (isRemoved) return 'its declared Job was deleted';
    if (isCopy(run)) return 'it is a copy from a backup';
    if (isUnstarted(run)) {
      const isWanted = declared.some((job) => unstartedRunOf(snapshot, job) === run && !entryShownBy(history, job));
      return isWanted ? undefined : 'it never started, and is no longer needed';
    }
    if (entry?.result === 'Superseded') return 'it was stopped';
    if (!endOfJob(run)) return undefined;
    if (!entry || !kept.includes(entry)) return `only the last ${keepRuns} are kept`;
    return isQuotaFull && entry === kept.at(-1) ? "the namespace's quota needs room for one more Job" : undefined;
  };
  const recent = history.slice(0, keepRuns).flatMap((entry) => podsOf(entry, snapshot.pods));
  const strays = snapshot.pods.filter((pod) => {
    const isOwnerless = !controllerOf(pod) && labelOf(pod, MIGRATION_NAME_LABEL) && !pod.metadata.deletionTimestamp;
    return isOwnerless && (isRemoved || !(isLive(pod, snapshot.now) || recent.includes(pod)));
  });
  return [
    ...runs.map((object) => ({ object, because: reasonToDelete(object) ?? '' })).filter(({ because }) => because),
    ...strays.map((object) => ({ object, because: 'its Job is gone' })),
  ];
}
