// What the leader does about a state. The next look at the cluster finds what is left.
import { truncate } from '../../basics/text.ts';
import { FIELD_MANAGER } from '../../cluster/client.ts';
import { mergePatchBetween, withMetadata } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import { controllerOf, createdAt, labelOf, nameOf, timestampOf, uidOf } from '../../cluster/metadata.ts';
import { changedPaths, onlyAdds } from '../content/changes.ts';
import { contentHash } from '../content/hash.ts';
import { HASH_LABEL, NAME_LABEL } from '../keys.ts';
import {
  confirmed,
  type DeclaredNote,
  declarationOf,
  declare,
  idOf,
  isManaged,
  manifestOf,
  migrationOf,
  requestOn,
  withRequest,
} from '../model/declared.ts';
import { endOfJob, isPaused, LAST_APPLIED, lastApplied } from '../model/job.ts';
import { type Entry, isDone, MAX_ENTRIES, replacedJob } from '../model/migration.ts';
import { installerEntries, withOwnersOf } from '../model/requester.ts';
import { isRun, noteOn } from '../model/run.ts';
import {
  entryShownBy,
  jobOf,
  type Ledger,
  manifestIn,
  progressIn,
  type Snapshot,
  unstartedRunOf,
} from '../model/snapshot.ts';
import type { Action } from './action.ts';
import { expire } from './expiry.ts';
import { describe, ended } from './ledger.ts';
import { statusToShow } from './mirror.ts';
import { prune } from './prune.ts';
import type { Assessment, State } from './state.ts';
import { POLL_MS, tend } from './tend.ts';

/** An installer that deletes a Job and makes another does both within this. */
const DELETION_MS = 3000;
/** After an outage longer than this, the Job that a review deleted may belong to an application that is gone. */
const RESTORING_MS = 10 * 60_000;
/** `kubectl apply --prune` would delete a declared Job that it takes for its own and has not seen. It is done by then. */
const PRUNING_MS = 10_000;

export interface Plan {
  /** It is stored before any of the actions is taken. */
  ledger: Ledger;
  actions: Action[];
}

export function next(assessment: Assessment, snapshot: Snapshot): Plan {
  const { state, declared } = assessment;
  if (state.is === 'Unconfirmed') return awaitWrite(state.until, assessment, snapshot);
  const handovers = declared.flatMap((job) => handBack(job, snapshot, assessment.ledger));
  const isHandingBack = handovers.some((action) => action.do === 'Edit');

  // A run that has been failing ends as a failure, and so keeps its logs.
  const history = assessment.ledger.history.map((entry) =>
    mustStop(entry, assessment, snapshot)
      ? ended(entry, entry.failure ? 'Failed' : 'Superseded', timestampOf(snapshot.now))
      : entry,
  );
  const { observed, replacing } = assessment.ledger;
  const ledger = {
    history,
    // A removal ends the installation, even in a release that goes on.
    observed: isGone(state, snapshot) ? { ...observed, installedAt: undefined } : observed,
    replacing: isHandingBack ? replacing : undefined,
  };
  const own = advance(state, snapshot, ledger);
  const others = declared.filter((job) => !own.some((action) => action.do === 'RenewJob' && action.old === job));
  const pruned = prune(snapshot, ledger, isGone(state, snapshot));
  const kept = history.filter(({ uid }) => !pruned.some(({ object }) => uidOf(object) === uid));
  const actions = [
    ...handovers,
    ...pruned.map((each): Action => ({ do: 'Delete', ...each })),
    // An installer that sees the Job end looks for its pods next, so they are linked first.
    ...kept.flatMap((entry) => tend(entry, declared, snapshot)),
    ...own,
    ...others.flatMap((job) => expire(job, snapshot)),
    ...others.flatMap((job) => mirror(job, snapshot, ledger)),
  ];
  return { ledger, actions };
}

function isGone(state: State, { now }: Snapshot): boolean {
  return state.is === 'Removed' && now >= state.since + DELETION_MS;
}

function awaitWrite(until: number, { ledger, declared }: Assessment, { now, declared: all }: Snapshot): Plan {
  if (now < until) return { ledger, actions: [{ do: 'Wait', until }] };
  const unconfirmed = all.find((job) => !declared.includes(job));
  const old = now < until + RESTORING_MS ? replacedJob(ledger.replacing) : undefined;
  if (!old || declarationOf(old).unconfirmed)
    return { ledger: { ...ledger, replacing: undefined }, actions: [{ do: 'RestoreJob', unconfirmed }] };
  const job = renewed(old, { ...declarationOf(old), was: idOf(old) });
  return { ledger, actions: [{ do: 'RestoreJob', unconfirmed, job }] };
}

function renewed(old: Job, declaration: DeclaredNote, manifest: Job = manifestOf(old)): Job {
  const hash = changedPaths(manifest, old).length === 0 ? labelOf(old, HASH_LABEL) : undefined;
  const job = withRequest(declare(manifest, migrationOf(old), declaration, hash), requestOn(old));
  return { ...job, metadata: { ...job.metadata, managedFields: old.metadata.managedFields } };
}

/** Gives a Job that jobgate created all that its installer's own write would have given it. */
function handBack(job: Job, snapshot: Snapshot, { replacing }: Ledger): Action[] {
  const run = snapshot.runs.find((each) => controllerOf(each)?.uid === uidOf(job));
  const original = unstartedRunOf(snapshot, job) ?? replacedJob(replacing);
  const isOurs = (each: Job): boolean => installerEntries(each).every(({ manager }) => manager === FIELD_MANAGER);
  const owned = original && isOurs(job) && !isOurs(original) ? withOwnersOf(job, original) : job;
  const applied = lastApplied(job) === undefined && run ? noteOn(run)?.applied : undefined;
  const until = createdAt(job) + PRUNING_MS;
  const settled = applied && snapshot.now >= until ? withMetadata(owned, {}, { [LAST_APPLIED]: applied }) : owned;
  const edited = declarationOf(job).unconfirmed ? confirmed(settled) : settled;
  if (edited !== job) return [{ do: 'Edit', object: job, edited }];
  return applied ? [{ do: 'Wait', until }] : [];
}

/** A run at work is stopped only by a skip, by `concurrency: Replace`, or by a deletion that is no replacement. */
function mustStop(entry: Entry, { state, ledger }: Assessment, snapshot: Snapshot): boolean {
  const run = jobOf(snapshot, entry);
  if (entry.result || !run || !isRun(run)) return false;
  if (state.is === 'Removed') return isGone(state, snapshot);
  const isUnwanted = !entry.shownBy?.length;
  const isDeleted =
    entry.installation !== ledger.observed.installation &&
    (snapshot.helm.is === 'known' || labelOf(run, NAME_LABEL) === ledger.observed.name);
  if (isUnwanted && isDeleted) return true;
  if (
    state.is === 'Skipped' &&
    state.entry.request &&
    Date.parse(state.entry.finishedAt ?? '') >= Date.parse(entry.createdAt ?? '')
  )
    return true;
  const isOvertaken = state.is === 'Queued' && !isPaused(state.job);
  if ((isOvertaken || isUnwanted) && progressIn(snapshot, entry).isStuck) return true;
  return isOvertaken && snapshot.policy.concurrency === 'Replace' && state.cause.reason !== 'rollback';
}

function advance(state: State, snapshot: Snapshot, ledger: Ledger): Action[] {
  const { now } = snapshot;
  if (state.is === 'Removed' && !isGone(state, snapshot)) return [{ do: 'Wait', until: state.since + DELETION_MS }];
  // A watch tells of the end of a run, but not of a plain Job's pod or of another migration.
  if (state.is === 'Queued')
    return isPaused(state.job) || ledger.history.some(({ result }) => !result)
      ? []
      : [{ do: 'Wait', until: now + POLL_MS }];
  if (state.is !== 'Due') return [];
  const { job, cause, at } = state;
  if (now < at) return [...(state.awaitsWave ? invitingWrite(job) : []), { do: 'Wait', until: at }];
  if (entryShownBy(ledger.history, job))
    return [
      {
        do: 'RenewJob',
        old: job,
        job: renewed(job, {}, intended(job, snapshot)),
      },
    ];

  const request = requestOn(job);
  const described = describe(job, snapshot, ledger);
  const entry = {
    ...described,
    reason: cause.reason,
    changes: cause.changes.slice(0, MAX_ENTRIES).map((path) => truncate(path, 256)),
    startedAt: described.createdAt,
    request: request?.id,
    requester: request?.by ?? described.requester,
  };
  return [{ do: 'StartRun', job, note: { entry }, unstarted: unstartedRunOf(snapshot, job) }];
}

/**
 * A client-side apply sends nothing for an unchanged Job, so nobody would learn that its wave has come. It does send a
 * write to put back the newline at the end of its own annotation.
 */
function invitingWrite(job: Job): Action[] {
  const applied = lastApplied(job);
  if (!applied?.endsWith('\n')) return [];
  return [{ do: 'Edit', object: job, edited: withMetadata(job, {}, { [LAST_APPLIED]: applied.trimEnd() }) }];
}

/** Helm 3 takes away only what its last deployed revision declared, so a Job keeps what a failed one added. */
function intended(job: Job, snapshot: Snapshot): Job {
  const [manifest, recorded] = [manifestOf(job), manifestIn(snapshot, nameOf(job))];
  const hasLeftovers = recorded && contentHash(recorded) !== labelOf(job, HASH_LABEL) && onlyAdds(recorded, job);
  return hasLeftovers && ifKnown(snapshot.helm)?.status !== 'failed' ? { ...manifest, spec: recorded.spec } : manifest;
}

/** Has a declared Job show its run. */
function mirror(job: Job, snapshot: Snapshot, { history }: Ledger): Action[] {
  const entry = entryShownBy(history, job);
  const [end, isOwnRun] = [endOfJob(job), entry?.uid === uidOf(job) && !isManaged(job)];
  const isOverruled =
    entry && isDone(entry) && (end ? end.result === 'Failed' : entry.result === 'Skipped' && !isManaged(job));
  if (isOverruled && !job.metadata.finalizers?.length)
    return [{ do: 'RenewJob', old: job, job: renewed(job, declarationOf(job)) }];
  if (end || isOwnRun || !isManaged(job)) return [];
  const status = statusToShow(job, entry, entry && jobOf(snapshot, entry), snapshot.now);
  return Object.keys(mergePatchBetween(job.status, status)).length > 0 ? [{ do: 'CopyStatus', job, status }] : [];
}
