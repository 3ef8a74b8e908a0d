// The runs of a migration, newest first. An entry outlives its Job.
import { truncate } from '../../basics/text.ts';
import { formatRef, type NamespacedRef } from '../../cluster/metadata.ts';
import { owningRelease } from '../../helm/records.ts';
import type { Action } from '../decide/circumstances.ts';
import { decode } from '../model/codec.ts';
import { differenceOf } from '../model/content/changes.ts';
import type { Digests } from '../model/content/inputs.ts';
import { endOfJob, isHook, isPaused } from '../model/job.ts';
import { type Lineage, newestFirst } from '../model/lineage.ts';
import { contentOf, isFinished, isIn, type Member, type StoredJob } from '../model/members.ts';
import { containersOf, DEFAULT_SIDECARS, endOf, failureIn, type PodFailure, workingNames } from '../model/pods.ts';
import type { Intent } from '../model/stored.ts';
import type { Entry } from './migration.ts';

const MAX_ENTRIES = 20;
/** Annotations are anyone's to edit, so what comes from them is cut short. */
const MAX_TEXT_LENGTH = 256;

export interface Observation {
  ref: NamespacedRef;
  /** The newest of its lineages. */
  lineage: Lineage;
  earlier: Lineage[];
  intent?: Intent;
  /** Jobs that a watch saw and that are gone already, newest first. */
  departed: StoredJob[];
  /** What the worker is about to do. */
  actions: Action[];
  /** By the UID of a failed Job. */
  failures: Map<string, PodFailure & { podsGone?: boolean }>;
  /** Why a Secret is not counted. */
  unread?: string[];
  inputs?: Digests;
  isUninstalled: boolean;
  now: number;
}

export function nextHistory(previous: Entry[], observation: Observation): Entry[] {
  const lineages = [observation.lineage, ...observation.earlier];
  const jobs = [...lineages.flatMap((each) => each.jobs), ...observation.departed].sort(latestFirst).map(asItsSkip);
  // An orphan comes first, since it knows more than the last sight of its Job.
  const members = [...lineages.flatMap(({ orphans }) => orphans.filter(({ terms }) => terms)), ...jobs];
  const known = new Set(previous.map(({ uid }) => uid));
  const fresh = new Set([...jobs, ...members].filter(isEntry).map(({ uid }) => uid));
  const entries = [...[...fresh].filter((uid) => !known.has(uid)), ...known].flatMap((uid) => {
    const job = jobs.find((each) => each.uid === uid);
    const member = job && isFinished(job) ? job : members.find((each) => each.uid === uid);
    const first = job ?? member;
    const before = previous.find((entry) => entry.uid === uid) ?? (first && firstEntry(first, jobs, previous[0]));
    return before ? { ...before, ...progressOf(before, member, jobs, observation) } : [];
  });
  return entries.sort((a, b) => (b.createdAt ?? '').localeCompare(a.createdAt ?? '')).slice(0, MAX_ENTRIES);
}

function latestFirst(a: StoredJob, b: StoredJob): number {
  const byRevision = a.declaredName === b.declaredName ? 0 : (b.stamp?.revision ?? 0) - (a.stamp?.revision ?? 0);
  return byRevision || newestFirst(a, b);
}

/** All the stand-ins that carry one skip on make one entry. */
function asItsSkip(job: StoredJob): StoredJob {
  if (job.is !== 'stand-in' || job.counts !== 'as skipped') return job;
  return { ...job, uid: job.runUid ?? job.uid, name: job.overrules ? job.declaredName : job.name };
}

/** A stand-in is no run, but a skip is worth knowing of. */
function isEntry(member: Member): boolean {
  if (member.is === 'stand-in') return member.counts === 'as skipped';
  return member.is === 'orphan' || member.hold !== 'facts';
}

function short(value: string): string {
  return truncate(value, MAX_TEXT_LENGTH);
}

/** Those of its working containers. */
export function imagesOf(member: Member): string[] {
  const spec = (member.is === 'orphan' ? member.pods[0]?.spec : containersOf(member.job)) ?? {};
  const working = member.is === 'stand-in' ? workingNames(spec, DEFAULT_SIDECARS) : member.working;
  const containers = [...(spec.containers ?? []), ...(spec.initContainers ?? [])];
  const images = containers.filter(({ name }) => working.includes(name ?? '')).map(({ image }) => short(image ?? ''));
  return [...new Set(images)].slice(0, MAX_ENTRIES);
}

function firstEntry(member: Member, jobs: StoredJob[], earlier: Entry | undefined): Entry {
  const { name, uid, stamp, origin } = member;
  const stored = member.is === 'orphan' ? undefined : member;
  const release = stamp?.release ?? (stored && owningRelease(stored.job));
  const cause = stored?.is === 'execution' ? causeOf(stored, jobs[jobs.indexOf(stored) + 1], earlier) : undefined;
  return {
    job: name,
    uid,
    hash: short(stored ? contentOf(stored).hash : member.hash),
    images: imagesOf(member),
    release: release && short(formatRef(release)),
    // A rerun under the declared name comes with no Helm revision, but its content does.
    revision: stamp?.revision ?? (origin.request && earlier?.hash === member.hash ? earlier.revision : undefined),
    hook: (stored && isHook(stored.job)) || undefined,
    requester: origin.requester && short(origin.requester),
    reason: cause?.reason ?? origin.reason,
    changes: (cause?.changes ?? origin.changes)?.slice(0, MAX_ENTRIES).map(short),
    createdAt: stored?.job.metadata.creationTimestamp ?? member.startedAt,
  };
}

/** Admission sees no predecessor after a server-side replacement or a TTL, but the worker does. */
function causeOf(
  run: StoredJob,
  before: StoredJob | undefined,
  earlier: Entry | undefined,
): Pick<Entry, 'reason' | 'changes'> | undefined {
  const { reason, changes } = run.origin;
  const isBlind = reason === 'first run' || (reason !== undefined && reason !== 'retry' && !changes);
  if (!isBlind || !(before || earlier)) return undefined;
  const difference = before && differenceOf(contentOf(before), contentOf(run));
  const isChanged = difference ? difference.is !== 'none' : earlier?.hash !== run.hash;
  const paths = isChanged ? difference?.paths : undefined;
  if (reason === 'rollback' || reason === 'rerun') return { reason, changes: paths };
  if (isChanged) return { reason: difference?.is === 'rerun' ? 'rerun' : 'changed', changes: paths };
  return { reason: (before ? endOfJob(before.job)?.result : earlier?.result) === 'Failed' ? 'retry' : 'no evidence' };
}

function progressOf(
  entry: Entry,
  member: Member | undefined,
  jobs: StoredJob[],
  observation: Observation,
): Partial<Entry> {
  if (entry.result && entry.result !== 'Unknown') return {};
  if (member?.is === 'stand-in') return { result: 'Skipped', finishedAt: endOfJob(member.job)?.at ?? entry.createdAt };
  const { departed, actions, failures } = observation;
  const job = member?.is === 'execution' ? member.job : undefined;
  const isQueued = member && !isFinished(member) && job && isPaused(job);
  // A hold runs the Job's own clock. Where the end of the hold was not noted, its pods tell when it started.
  const hasWaited = member?.is === 'execution' && member.clears !== undefined && !decode(member.job).startedAt;
  const firstPod = hasWaited ? member.pods[0]?.metadata.creationTimestamp : undefined;
  const own = hasWaited && !isFinished(member) ? undefined : member?.startedAt;
  const startedAt = entry.startedAt ?? (isQueued ? undefined : (firstPod ?? own));
  const over = { startedAt, phase: undefined };

  if (member && isFinished(member)) {
    const { pods, working } = member;
    const end = job && endOfJob(job);
    const finishedAt = end?.at ?? endOf(pods, working);
    if (isIn('Succeeded', member)) return { ...over, finishedAt, result: 'Succeeded', failure: undefined };
    const cause = { reason: end?.reason, ...entry.failure, ...(failures.get(entry.uid) ?? failureIn(pods, working)) };
    return { ...over, finishedAt, result: 'Failed', failure: cause };
  }
  // Under `restartPolicy: OnFailure` the pod is deleted at its limit, so its exits are noted while it loops.
  const failure = (member && failureIn(member.pods, member.working)) ?? entry.failure;
  const removal = actions.find((action) => action.do === 'remove' && action.on.uid === entry.uid);
  const because = removal?.do === 'remove' ? removal.because : undefined;
  if (because?.is === 'limit')
    return { ...over, result: 'Failed', failure: { ...failure, reason: because.limit, podsGone: true } };
  if (because?.is === 'gave way') return { ...over, result: 'Superseded' };
  if (member && (member.is === 'orphan' || !departed.includes(member)))
    return { startedAt, phase: member.phase, result: undefined, failure };
  // It is gone. Only a watch that saw it go unfinished, and saw what came after it, can say why.
  return { ...over, result: member && jobs[0] !== member ? 'Superseded' : 'Unknown' };
}
