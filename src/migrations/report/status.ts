// What a Migration says: the verdict, the history, and what the leader is to remember.

import { hash } from 'node:crypto';
import { ifKnown } from '../../cluster/lookup.ts';
import { formatRef, type KubeObject, type NamespacedRef, nameOf, timestampOf, uidOf } from '../../cluster/metadata.ts';
import type { ReleaseRecord } from '../../helm/records.ts';
import { reasonToLetExpire } from '../decide/expiry.ts';
import { describe } from '../decide/ledger.ts';
import type { Plan } from '../decide/next.ts';
import type { Assessment, State } from '../decide/state.ts';
import { isHook } from '../model/job.ts';
import {
  type Condition,
  durationOf,
  type Entry,
  formatDuration,
  type MigrationStatus,
  type Observed,
  statusOf,
} from '../model/migration.ts';
import { asAnnotations, DEFAULT_POLICY } from '../model/policy.ts';
import type { Ledger, Snapshot } from '../model/snapshot.ts';
import { type MigrationVerdict, verdictOf } from './verdict.ts';

/** Adds up in any order, so that a list can be folded into it one Job at a time. */
export function addToFingerprint(sum: number, job: KubeObject): number {
  const digest = hash('sha256', `${uidOf(job)} ${job.metadata.resourceVersion}`, 'hex');
  return (sum + Number.parseInt(digest.slice(0, 12), 16)) % 2 ** 48;
}

/** The path under which a release's version is remembered. */
export function releasePath(release: NamespacedRef): string {
  return `releases/${formatRef(release)}`;
}

export function releaseVersion({ revision, status }: ReleaseRecord): string {
  return `${revision} ${status}`;
}

/** `refusal` is why the leader could not create a Job, if it tried. */
export function nextStatus(
  assessment: Assessment,
  { ledger, actions }: Plan,
  snapshot: Snapshot,
  refusal?: string,
): MigrationStatus {
  const { state, declared } = assessment;
  const previous = statusOf(snapshot.migration);
  // A write that may never be stored changes nothing that people see.
  if (state.is === 'Unconfirmed') return asStored({ ...previous, ...ledger, settled: undefined });

  const time = timestampOf(snapshot.now);
  const verdict = refusal
    ? { ...verdictOf(assessment, snapshot), reason: 'CannotStart', message: refusal }
    : verdictOf(assessment, snapshot);
  const subject = subjectOf(state, snapshot, ledger, previous);
  const dated = (condition: Condition): Condition => {
    const before = previous.conditions?.find(
      ({ type, status }) => type === condition.type && status === condition.status,
    );
    return { ...condition, lastTransitionTime: before?.lastTransitionTime ?? time };
  };
  const isReady = verdict.is === 'open' && verdict.phase !== 'Removed';
  const ready = { type: 'Ready', status: isReady ? 'True' : 'False', reason: verdict.reason, message: verdict.message };
  const isSettled = actions.length === 0 && declared.length > 0 && verdict.is !== 'pending';
  return asStored({
    ...ledger,
    observed: observedIn(assessment, snapshot, ledger),
    phase: verdict.phase,
    since: (verdict.phase === previous.phase && subject.hash === previous.hash && previous.since) || time,
    hash: subject.hash,
    image: subject.images?.[0],
    revision: subject.revision,
    startedAt: subject.startedAt,
    duration: formatDuration(durationOf(subject)),
    conditions: [ready, ...remarks(assessment, verdict, snapshot)].map(dated),
    ahead: previous.ahead,
    settled: isSettled ? String([...declared, ...snapshot.runs].reduce(addToFingerprint, 0)) : undefined,
    goneAt: declared.length > 0 ? undefined : (previous.goneAt ?? time),
  });
}

/** Without the keys that hold nothing. */
function asStored(status: MigrationStatus): MigrationStatus {
  const isEmpty = (value: unknown): boolean => typeof value === 'object' && Object.keys(value ?? {}).length === 0;
  return JSON.parse(JSON.stringify(status), (key, value) => (key && isEmpty(value) ? undefined : value));
}

/** The content that the status speaks of. */
function subjectOf(
  state: State,
  snapshot: Snapshot,
  ledger: Ledger,
  { hash, image, revision }: MigrationStatus,
): Partial<Entry> {
  if ('job' in state) return describe(state.job, snapshot, ledger);
  // Content that was deleted in the queue has no entry.
  const isElse = state.is === 'Removed' && hash !== undefined && state.entry?.hash !== hash;
  if ('entry' in state && state.entry && !isElse) return state.entry;
  return { hash, images: image ? [image] : [], revision: state.is === 'Announced' ? state.revision : revision };
}

function remarks(
  { state, declared }: Assessment,
  verdict: MigrationVerdict,
  { inputs, migration, helm }: Snapshot,
): Condition[] {
  const newest = declared.at(-1);
  const { ahead } = statusOf(migration);
  const unread = newest && inputs.get(uidOf(newest))?.problems.join('; ');
  const all = [
    state.is === 'Stale' && { type: 'Stale', reason: 'InputsChanged', message: verdict.message },
    unread && { type: 'InputsUnread', reason: 'NotCounted', message: unread },
    helm.is === 'failed' && {
      type: 'RecordsUnread',
      reason: 'NotRead',
      message: `Helm's records cannot be read, so a hook runs each time, an unchanged upgrade retries no failure, and pods wait five seconds for a Job to follow them: ${helm.cause}`,
    },
    ahead?.length && {
      type: 'WorkloadAhead',
      reason: 'NotMigrated',
      message: `${ahead.join(', ')} runs a version whose migration has not succeeded`,
    },
  ];
  return all.flatMap((each) => (each ? { ...each, status: 'True' } : []));
}

function observedIn({ declared }: Assessment, { inputs, helm, policy }: Snapshot, { observed }: Ledger): Observed {
  const [job, revision] = [declared.at(-1), ifKnown(helm)];
  const read = job && inputs.get(uidOf(job));
  const versions = Object.fromEntries([
    ...[...(read?.writes ?? [])].map(([path, { version }]) => [path, version]),
    ...(revision ? [[releasePath(revision.release), releaseVersion(revision)]] : []),
  ]);
  if (!job) return { ...observed, versions };
  const defaults = asAnnotations(DEFAULT_POLICY);
  const hasExpiry = typeof job.spec.ttlSecondsAfterFinished === 'number';
  return {
    ...observed,
    name: nameOf(job),
    leaves: isHook(job) ? 'as a hook' : hasExpiry && reasonToLetExpire(job, policy) ? 'at its TTL' : undefined,
    release: revision ? formatRef(revision.release) : observed.release,
    installedAt: revision?.installedAt ?? observed.installedAt,
    policy: Object.fromEntries(Object.entries(asAnnotations(policy)).filter(([key, value]) => defaults[key] !== value)),
    inputs: read?.digests,
    versions,
  };
}
