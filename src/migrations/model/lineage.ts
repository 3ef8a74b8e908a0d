// A lineage is everything that belongs to one declared name. A migration whose name changes has several.
import { groupBy } from '../../basics/groups.ts';
import type { Job, Pod } from '../../cluster/kinds.ts';
import { ABSENT, ifKnown, type Lookup } from '../../cluster/lookup.ts';
import { createdAt, formatRef, labelOf } from '../../cluster/metadata.ts';
import type { ReleaseRecord } from '../../helm/records.ts';
import { endOfJob } from './job.ts';
import { CONTROLLER_UID_LABEL } from './keys.ts';
import {
  type Execution,
  isFinished,
  isIn,
  isKept,
  type Member,
  type Orphan,
  type Run,
  readJob,
  readOrphan,
  type StandIn,
  type StoredJob,
  type Viewpoint,
} from './members.ts';
import { hasStartedOver } from './stored.ts';

/** A Helm release's records, newest first. They are absent if there are none, which says nothing of what happened. */
export type Records = Lookup<[ReleaseRecord, ...ReleaseRecord[]]>;

export interface Lineage {
  /** Newest first. */
  jobs: StoredJob[];
  orphans: Orphan[];
  /** The unfinished runs that the same migration has under its other names. */
  relatives: Run[];
  /** By release, for those that stamped its members. */
  records: Map<string, Records>;
}

/** A Job that a watch saw and that is gone already. `survivors` are the UIDs of the Jobs that were there when it went. */
export type Departed = StoredJob & { survivors: string[] };

/** The departed Jobs that say something about this one. Sequence numbers start again once a lineage is empty. */
export function departedBeside({ uid }: StoredJob, departed: Departed[]): Departed[] {
  return departed.filter(({ survivors }) => survivors.includes(uid));
}

export const EMPTY_LINEAGE: Lineage = { jobs: [], orphans: [], relatives: [], records: new Map() };

/** A Job that only borrowed the label is left out. */
export function lineageOf(declared: string, jobs: Job[], pods: Pod[], viewpoint: Viewpoint): Lineage {
  const podsByJob = groupBy(pods, (pod) => labelOf(pod, CONTROLLER_UID_LABEL) ?? '');
  const members = jobs.flatMap((job) => {
    const uid = job.metadata.uid ?? '';
    // A Job that has ended or is being deleted no longer looks after its pods.
    const own = endOfJob(job) || job.metadata.deletionTimestamp ? undefined : podsByJob.get(uid);
    const member = readJob(job, own ?? [], viewpoint);
    if (!member.isRenamed && member.name !== declared) return [];
    if (own) podsByJob.delete(uid);
    return member;
  });
  const orphans = [...podsByJob.values()].map((group) => readOrphan(group, viewpoint));
  return { jobs: members.sort(newestFirst), orphans, relatives: [], records: new Map() };
}

export function newestFirst(a: StoredJob, b: StoredJob): number {
  const byAge = createdAt(b.job) - createdAt(a.job) || 0;
  if (a.overrules === b.uid || b.overrules === a.uid) return a.overrules === b.uid ? -1 : 1;
  // A Job of the declared name has a number only if it took the place of a renamed one, and then it shares that number.
  const byName = Number(a.isRenamed) - Number(b.isRenamed);
  if ([a, b].every(({ isRenamed, sequence }) => isRenamed || sequence > 0))
    return b.sequence - a.sequence || byName || byAge || b.name.localeCompare(a.name);
  // No installer creates a Job while the declared name is taken, so within one second that name came last.
  return byAge || byName;
}

/** The lineages of one migration, newest first, each with the others' runs as its relatives. */
export function related(lineages: Lineage[]): Lineage[] {
  const ageOf = ({ jobs: [latest] }: Lineage): number => (latest ? createdAt(latest.job) : 0);
  const revisionOf = ({ jobs: [latest] }: Lineage): number => latest?.stamp?.revision ?? 0;
  return lineages
    .map((lineage) => ({ ...lineage, relatives: lineages.filter((other) => other !== lineage).flatMap(unfinishedIn) }))
    .sort((a, b) => ageOf(b) - ageOf(a) || revisionOf(b) - revisionOf(a));
}

export function migrationIn({ jobs, orphans }: Lineage): string | undefined {
  return (jobs[0] ?? orphans.find(({ terms }) => terms))?.migration;
}

export function nextSequence({ jobs }: Lineage): number {
  return Math.max(0, ...jobs.map(({ sequence }) => sequence)) + 1;
}

export function executionsIn({ jobs }: Lineage): Execution[] {
  return jobs.filter((job) => job.is === 'execution');
}

/** Whether this member needs no other to show how its content went. */
export function isOwnProof(member: Member): boolean {
  return member.is !== 'stand-in' || member.counts === 'as done' || member.counts === 'as skipped';
}

/** What a stand-in stands for: a run, or a stand-in that has taken a run's place. */
export function standsFor(standIn: StandIn, { jobs, orphans }: Lineage): Member | undefined {
  if (!standIn.runUid) return undefined;
  const run = [...orphans, ...jobs].find(({ uid }) => uid === standIn.runUid);
  if (run) return run;
  // A restore from backup gives every Job a new UID, and during an outage nothing marks it as restored.
  const previous = jobs.find((job) => isOwnProof(job) && job.sequence < standIn.sequence);
  const isSameRun = previous?.is === 'execution' && previous.hash === standIn.hash && !previous.isSuperseded;
  return standIn.isRestored || isSameRun ? previous : undefined;
}

/** What the latest write asked for. There is nothing after a stand-in that stands for no run. */
export function wantedIn(lineage: Lineage): Member | undefined {
  const [latest] = lineage.jobs;
  return latest?.is === 'stand-in' ? standsFor(latest, lineage) : latest;
}

/** Whether a stand-in has yet to end as this run did. */
export function isAwaited({ uid }: Member, { jobs }: Lineage): boolean {
  return jobs.some((job) => job.is === 'stand-in' && job.runUid === uid && !isFinished(job));
}

/** A rollback ended it at once so that Helm would go on, though the run that it stands for had not ended. */
export function isProvisional(job: StoredJob): boolean {
  return job.is === 'stand-in' && !job.isRenamed && job.counts === 'with its run';
}

/** Everything that has a pod, or may get one. */
export function unfinishedIn(lineage: Lineage): Run[] {
  const runs = [...executionsIn(lineage).filter(({ isDeleting }) => !isDeleting), ...lineage.orphans];
  return runs.filter((run) => !isFinished(run));
}

/** The newest run that is at work for a release that still exists. */
export function runningIn(lineage: Lineage): Run | undefined {
  return unfinishedIn(lineage).find((run) => run.phase === 'Running' && !isFromEarlierLife(run, lineage));
}

/** The lineage as it would be if its queued runs were cancelled. */
export function withoutQueue(lineage: Lineage): Lineage {
  const queued = new Set<string | undefined>(lineage.jobs.filter((job) => isIn('Queued', job)).map(({ uid }) => uid));
  return { ...lineage, jobs: lineage.jobs.filter((job) => !queued.has(job.is === 'stand-in' ? job.runUid : job.uid)) };
}

export function recordsOf({ stamp }: Member, { records }: Lineage): Records {
  return (stamp && records.get(formatRef(stamp.release))) ?? ABSENT;
}

/** Whether the records prove that the release which stamped a member was uninstalled. Their absence proves nothing. */
export function isFromEarlierLife(member: Member, lineage: Lineage): boolean {
  const { stamp } = member;
  const [newest] = ifKnown(recordsOf(member, lineage)) ?? [];
  if (!stamp || !newest || isKept(member)) return false;
  if (newest.status === 'uninstalled') return true;
  // A restore from backup changes UIDs too, so only a fresh install counts as a new life.
  if (newest.status !== 'pending-install' || (member.is !== 'orphan' && member.isRestored)) return false;
  return hasStartedOver(newest, stamp);
}
