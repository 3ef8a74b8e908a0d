// Brings a Migration's memory up to date with its Jobs: which runs there were, how they went, and which declared Job
// continues them.
import { truncate } from '../../basics/text.ts';
import type { Job } from '../../cluster/kinds.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import { controllerOf, formatRef, nameOf, timestampOf, uidOf } from '../../cluster/metadata.ts';
import { owningRelease } from '../../helm/records.ts';
import { declarationOf, idOf, isManaged, migrationOf } from '../model/declared.ts';
import { endOfJob, isHook, versionOf } from '../model/job.ts';
import { type Entry, MAX_ENTRIES, replacedJob } from '../model/migration.ts';
import { containersOf, endOf, failureIn, imagesOf, isLive, resultOf, workingNames } from '../model/pods.ts';
import { isCopy, noteOn, podsOf } from '../model/run.ts';
import {
  contentIn,
  entryShownBy,
  jobOf,
  type Ledger,
  progressIn,
  type Snapshot,
  storedLedger,
} from '../model/snapshot.ts';

/** Names and annotations are anyone's to write, so what comes from them is cut short. */
const MAX_TEXT_LENGTH = 256;

/** `declared` are the Jobs that count, oldest first. */
export function ledgerOf(snapshot: Snapshot, declared: Job[]): Ledger {
  const stored = storedLedger(snapshot.migration);
  const replaced = replacedJob(stored.replacing);
  const withRuns = { ...stored, history: withNewRuns(stored.history, snapshot.runs) };
  // The leader may never have met the Job that was replaced.
  const begun = replaced ? meet(withRuns, replaced, snapshot, stored.replacing?.isChained === true) : withRuns;
  const met = declared.reduce((ledger, job) => meet(ledger, job, snapshot, continues(ledger, job, snapshot)), begun);

  const present = [...declared, ...(replaced ? [replaced] : [])].map(idOf);
  const stillThere = (ids: string[] = []): string[] => [...new Set(ids)].filter((id) => present.includes(id));
  return {
    ...met,
    observed: { ...met.observed, jobs: stillThere(met.observed.jobs) },
    history: met.history.map((entry) => ({ ...withProgress(entry, snapshot), shownBy: stillThere(entry.shownBy) })),
  };
}

/** A run carries its own entry, so the history loses none to a crash, and is rebuilt if it is deleted. */
function withNewRuns(history: Entry[], runs: Job[]): Entry[] {
  const oldest = history.length < MAX_ENTRIES ? '' : (history.at(-1)?.createdAt ?? '');
  const fresh = runs.flatMap((run) => {
    const { entry } = noteOn(run) ?? {};
    const isKnown =
      history.some(({ uid }) => uid === uidOf(run)) || (endOfJob(run) && (entry?.createdAt ?? '') <= oldest);
    if (!entry || isKnown || isCopy(run)) return [];
    return {
      ...entry,
      job: nameOf(run),
      uid: uidOf(run),
      shownBy: [...(entry.shownBy ?? []), controllerOf(run)?.uid ?? ''],
    };
  });
  return fresh.sort((a, b) => (a.createdAt ?? '').localeCompare(b.createdAt ?? '')).reduce(withEntry, history);
}

/** Puts an entry first. A declared Job shows one entry at a time. */
export function withEntry(history: Entry[], entry: Entry): Entry[] {
  const others = history
    .filter(({ uid }) => uid !== entry.uid)
    .map((each) => ({ ...each, shownBy: each.shownBy?.filter((id) => !entry.shownBy?.includes(id)) }));
  return [entry, ...others].slice(0, MAX_ENTRIES);
}

/** Whether the earlier runs are evidence for a new Job. One that was deleted and made again continues nothing. */
function continues({ observed, replacing }: Ledger, job: Job, { helm, declared }: Snapshot): boolean {
  if (replacing) return true;
  const isAnotherName = nameOf(job) !== observed.name;
  if (helm.is !== 'known') return isAnotherName && declared.some((other) => observed.jobs?.includes(idOf(other)));
  // Helm itself deletes a hook, and a Job whose name has changed.
  const isRenamed = isAnotherName || (helm.value.isRollback && nameOf(job) !== migrationOf(job));
  return (
    helm.value.installedAt === observed.installedAt && (isRenamed || isHook(job) || observed.leaves === 'as a hook')
  );
}

function meet(ledger: Ledger, job: Job, snapshot: Snapshot, isContinuation: boolean): Ledger {
  const { history, observed } = ledger;
  const id = idOf(job);
  if (observed.jobs?.includes(id)) return ledger;
  const shown = entryShownBy(history, job);
  const installation = (isContinuation && observed.installation) || shown?.installation || id;
  const installedAt = ifKnown(snapshot.helm)?.installedAt;
  // The revisions of a new installation begin again.
  const kept = installation === observed.installation ? observed : { jobs: observed.jobs };
  const met = {
    ...ledger,
    observed: { ...kept, jobs: [...(observed.jobs ?? []), id], installation, installedAt, name: nameOf(job) },
  };

  // A plain Job is its own run, and so is a finished one whose history was lost.
  const end = endOfJob(job);
  if (shown || (isManaged(job) && !end)) return met;
  const createdAt = job.metadata.creationTimestamp ?? undefined;
  const own = {
    ...describe(job, snapshot, met),
    job: nameOf(job),
    uid: uidOf(job),
    createdAt,
    startedAt: job.status?.startTime ?? createdAt,
  };
  return { ...met, history: withEntry(history, jobOf(snapshot, own) ? own : ended(own, end?.result, end?.at)) };
}

/** What an entry says of the declared Job that it is for. */
export function describe(job: Job, snapshot: Snapshot, { observed }: Ledger): Omit<Entry, 'job' | 'uid'> {
  const short = (text: string): string => truncate(text, MAX_TEXT_LENGTH);
  const helm = ifKnown(snapshot.helm);
  const release = helm?.release ?? owningRelease(job);
  const { requester } = declarationOf(job);
  return {
    ...contentIn(snapshot, job),
    images: imagesOf(job, snapshot.sidecars).slice(0, MAX_ENTRIES).map(short),
    version: versionOf(job),
    release: release && short(formatRef(release)),
    revision: helm?.revision,
    requester: requester && short(requester),
    hook: isHook(job) || undefined,
    installation: observed.installation,
    shownBy: [idOf(job)],
    createdAt: timestampOf(snapshot.now),
  };
}

function withProgress(entry: Entry, snapshot: Snapshot): Entry {
  if (entry.result) return entry;
  const [job, pods] = [jobOf(snapshot, entry), podsOf(entry, snapshot.pods)];
  const working = workingNames(job ? containersOf(job) : (pods[0]?.spec ?? {}), snapshot.sidecars);
  // Under `restartPolicy: OnFailure` the pod is deleted at its limit, so its exits are noted while it loops.
  const failure = failureIn(pods, working) ?? entry.failure;
  const end = job && endOfJob(job);
  const progress = progressIn(snapshot, entry);
  if (end?.result === 'Succeeded' || progress.hasSucceeded)
    return ended({ ...entry, failure: undefined }, 'Succeeded', end?.at ?? endOf(pods, working));
  if (end) return ended({ ...entry, failure: { reason: end.reason, ...failure } }, 'Failed', end.at);
  if (job || pods.some((pod) => isLive(pod, snapshot.now))) return { ...entry, phase: progress.phase, failure };
  // Its Job is gone. A pod that was left behind still shows how the work ended.
  const results = pods.filter((pod) => !pod.metadata.deletionTimestamp).map((pod) => resultOf(pod, working));
  const result = results.includes('Succeeded') ? 'Succeeded' : (results[0] ?? 'Unknown');
  return ended({ ...entry, failure }, result, endOf(pods, working) ?? timestampOf(snapshot.now));
}

export function ended(entry: Entry, result: Entry['result'], finishedAt: string | undefined): Entry {
  return { ...entry, phase: undefined, result, finishedAt };
}
