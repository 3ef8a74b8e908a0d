// A lineage is everything that belongs to one declared name.
import type { Job, Pod } from '../../cluster/kinds.ts';
import { ABSENT, ifKnown, type Lookup } from '../../cluster/lookup.ts';
import { createdAt, formatRef, labelOf, nameOf } from '../../cluster/metadata.ts';
import type { ReleaseRecord } from '../../helm/records.ts';
import { CONTROLLER_UID_LABEL } from './keys.ts';
import { type Orphan, orphanOf } from './orphans.ts';
import { type Attempt, endOfJob, isFinished, isKept, isSuffixed, type Run, runOf, type Viewpoint } from './run.ts';

/** A release's records, newest first. It is absent if there are none, which says nothing of what happened. */
export type History = Lookup<[ReleaseRecord, ...ReleaseRecord[]]>;

export interface Lineage {
  /** Newest first. */
  runs: Run[];
  orphans: Orphan[];
  /** By release, for those that stamped its runs. */
  histories: Map<string, History>;
}

/** A Job that a watch saw and that is gone already. */
export interface Departed extends Run {
  /** The UIDs of the Jobs that were there when it went. */
  survivors: string[];
}

/** The departed Jobs that say something about this one. Sequence numbers start again once a lineage is empty. */
export function departedBeside({ uid }: Run, departed: Departed[]): Departed[] {
  return departed.filter(({ survivors }) => survivors.includes(uid));
}

export const EMPTY_LINEAGE: Lineage = { runs: [], orphans: [], histories: new Map() };

/** A Job that only borrowed the label is left out. */
export function lineageOf(declared: string, jobs: Job[], pods: Pod[], viewpoint: Viewpoint): Lineage {
  const podsByJob = new Map<string, [Pod, ...Pod[]]>();
  for (const pod of pods) {
    const uid = labelOf(pod, CONTROLLER_UID_LABEL) ?? '';
    if (!podsByJob.get(uid)?.push(pod)) podsByJob.set(uid, [pod]);
  }
  const runs = jobs
    .filter((job) => isSuffixed(job) || nameOf(job) === declared)
    .map((job) => {
      const uid = job.metadata.uid ?? '';
      // A Job that has ended or is being deleted no longer looks after its pods.
      const own = endOfJob(job) || job.metadata.deletionTimestamp ? undefined : podsByJob.get(uid);
      if (own) podsByJob.delete(uid);
      return runOf(job, own ?? [], viewpoint);
    });
  const orphans = [...podsByJob.values()].map((group) => orphanOf(group, viewpoint));
  return { runs: runs.sort(newestFirst), orphans, histories: new Map() };
}

export function newestFirst(a: Run, b: Run): number {
  const byAge = createdAt(b.job) - createdAt(a.job) || 0;
  if (a.isSuffixed && b.isSuffixed) return b.sequence - a.sequence || byAge || b.name.localeCompare(a.name);
  // No installer creates a Job while the declared name is taken, so within one second that name came last.
  return byAge || Number(a.isSuffixed) - Number(b.isSuffixed);
}

/** The run that a stand-in stands for. */
export function runBehind(standIn: Run, { runs, orphans }: Pick<Lineage, 'runs' | 'orphans'>): Attempt | undefined {
  if (!standIn.runUid) return undefined;
  const run = [...orphans, ...runs].find(({ uid }) => uid === standIn.runUid);
  // A restore from backup gives every Job a new UID.
  if (run || !standIn.isRestored) return run;
  return runs.find(({ role, isDone, sequence }) => (role === 'run' || isDone) && sequence < standIn.sequence);
}

/** The run that the latest write asked for. There is none after a stand-in that stands for no run. */
export function wantedRun(lineage: Lineage): Attempt | undefined {
  const [latest] = lineage.runs;
  return latest?.role === 'run' ? latest : latest && runBehind(latest, lineage);
}

/** Everything that has a pod, or may get one. */
export function unfinishedIn({ runs, orphans }: Lineage): (Run | Orphan)[] {
  return [...runs.filter(({ role, isDeleting }) => role === 'run' && !isDeleting), ...orphans].filter(
    (attempt) => !isFinished(attempt),
  );
}

/** The newest run that is at work for a release that still exists. */
export function runningIn(lineage: Lineage): Run | Orphan | undefined {
  return unfinishedIn(lineage).find((attempt) => attempt.phase === 'Running' && !isFromEarlierLife(attempt, lineage));
}

export function historyOf({ stamp }: Attempt, { histories }: Lineage): History {
  return (stamp && histories.get(formatRef(stamp.release))) ?? ABSENT;
}

/** Whether the records prove that the release which stamped a run was uninstalled. Their absence proves nothing. */
export function isFromEarlierLife(attempt: Run | Orphan, lineage: Lineage): boolean {
  const { stamp } = attempt;
  const history = ifKnown(historyOf(attempt, lineage));
  if (!stamp || !history || isKept(attempt)) return false;
  const [newest] = history;
  if (newest.status === 'uninstalled') return true;
  // A restore from backup changes UIDs too, so only a fresh install counts as a new life.
  if (newest.status !== 'pending-install' || (attempt.job && attempt.isRestored)) return false;
  return newest.revision <= stamp.revision && newest.uid !== stamp.recordUid;
}
