// What why.ts is asked about one declared Job, and what its answer adds to the Migration's memory.

import { hash } from 'node:crypto';
import type { Job } from '../../cluster/kinds.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import { createdAt, labelOf, nameOf, uidOf } from '../../cluster/metadata.ts';
import { asksForRerun, RERUN_PATH } from '../content/changes.ts';
import { contentHash } from '../content/hash.ts';
import { changedInputs } from '../content/inputs.ts';
import { MIGRATION_LABEL } from '../keys.ts';
import { idOf, requestOn } from '../model/declared.ts';
import { isHook } from '../model/job.ts';
import { type Entry, type Reason, replacedJob } from '../model/migration.ts';
import { installerEntries } from '../model/requester.ts';
import { changesSince } from '../model/run.ts';
import {
  contentIn,
  entryShownBy,
  type InputWrite,
  jobOf,
  type Ledger,
  manifestIn,
  progressIn,
  type Snapshot,
} from '../model/snapshot.ts';
import { describe, ended, withEntry } from './ledger.ts';
import type { Answer, Question } from './why.ts';

export function questionFor(job: Job, snapshot: Snapshot, { history, observed }: Ledger): Question {
  const own = history.filter(({ installation }) => installation === observed.installation);
  const [helm, request, shown] = [ifKnown(snapshot.helm), requestOn(job), entryShownBy(history, job)];
  const lastRevision = Math.max(observed.revision ?? 0, own[0]?.revision ?? 0);
  // A revision asks nothing of a Job that is only left from an earlier one. Helm runs a hook by writing it.
  const isAskedFor = isHook(job) ? !shown : manifestIn(snapshot, nameOf(job)) !== undefined;
  const isNew = helm && helm.status !== 'failed' && lastRevision > 0 && helm.revision > lastRevision && isAskedFor;
  const installers = installerEntries(job).map(({ manager }) => manager);
  const isByInstaller = inputWrites(job, shown, snapshot).some(({ manager }) => installers.includes(manager));
  // Pods from before the run do not count, or a migration that writes its own input would run for ever.
  const isAwaitedAnew = (snapshot.awaitedSince ?? Number.NaN) >= (Date.parse(shown?.createdAt ?? '') || 0);
  return {
    content: contentIn(snapshot, job),
    policy: snapshot.policy,
    isOptedOut: labelOf(job, MIGRATION_LABEL) === 'false',
    history: own,
    hasEarlierInstallation: history.length > 0,
    shown,
    request: history.some((entry) => entry.request === request?.id) ? undefined : request,
    revision: isNew ? { isRollback: helm.isRollback, createdAt: createdAt(helm.secret) } : undefined,
    isDeployed: isNew || (isByInstaller && !isHook(job)) || isAwaitedAnew,
    isStuck: (entry) => progressIn(snapshot, entry).isStuck,
  };
}

/** The last writes of the inputs that have changed since a run. */
export function inputWrites(job: Job, shown: Entry | undefined, { inputs }: Snapshot): InputWrite[] {
  const read = inputs.get(uidOf(job));
  return changedInputs(shown?.inputs, read?.digests).flatMap(
    (path) => read?.writes.get(path.split('/', 2).join('/')) ?? [],
  );
}

/** The paths at which a Job differs from the latest run. */
export function changesOf(
  job: Job,
  { history: [latest], content }: Question,
  snapshot: Snapshot,
  { replacing }: Ledger,
): string[] {
  if (!latest) return [];
  const earlier = jobOf(snapshot, latest) ?? replacedJob(replacing);
  const spec = earlier && latest.hash !== content.hash ? changesSince(earlier, job) : [];
  return [
    ...(asksForRerun(latest, content) ? [RERUN_PATH] : []),
    ...spec,
    ...changedInputs(latest.inputs, content.inputs),
  ];
}

/** The ledger once a Job has been given an entry without a new run. That entry comes first. */
export function withAnswer(
  given: Answer & { do: 'show' | 'pass' },
  job: Job,
  question: Question,
  snapshot: Snapshot,
  ledger: Ledger,
): Ledger {
  const entry =
    given.do === 'show' ? joined(given.entry, job, question) : passed(given.reason, job, question, snapshot, ledger);
  const [helm, manifest] = [ifKnown(snapshot.helm), manifestIn(snapshot, nameOf(job))];
  const isCaughtUp = helm && !(isHook(job) && question.shown);
  const observed = isCaughtUp
    ? { ...ledger.observed, revision: helm.revision, declares: manifest && contentHash(manifest) }
    : ledger.observed;
  return { ...ledger, observed, history: withEntry(ledger.history, entry) };
}

/** An input or a policy that is new since the run counts as having been so from its start. */
function joined(entry: Entry, job: Job, { content: { work, rerun, inputs } }: Question): Entry {
  const shownBy = [...new Set([...(entry.shownBy ?? []), idOf(job)])];
  return { ...entry, shownBy, work, rerun: entry.rerun ?? rerun, inputs: { ...inputs, ...entry.inputs } };
}

/** A skip takes over the entry of the run that it ends, since an installer may be waiting for that very Job. */
function passed(
  reason: Reason | undefined,
  job: Job,
  { request, shown }: Question,
  snapshot: Snapshot,
  ledger: Ledger,
): Entry {
  const uid = hash('sha256', `${uidOf(job)} ${ledger.history[0]?.uid}`, 'hex').slice(0, 32);
  const own = { ...describe(job, snapshot, ledger), job: nameOf(job), uid, reason };
  const entry = request && shown && !shown.result ? { ...shown, inputs: own.inputs } : own;
  return ended({ ...entry, request: request?.id, requester: request?.by ?? entry.requester }, 'Skipped', own.createdAt);
}
