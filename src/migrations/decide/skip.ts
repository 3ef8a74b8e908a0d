// Counting a migration's current content as done. One write records the decision: a new stand-in, which outranks every
// run. The rest follows from that, so the worker or a second command finishes what a first one left.
import type { Job } from '../../cluster/kinds.ts';
import type { NamespacedRef } from '../../cluster/metadata.ts';
import { canBeCompleted, encode, ended, manifestOf } from '../model/codec.ts';
import { type Lineage, nextSequence, unfinishedIn, wantedIn } from '../model/lineage.ts';
import { contentOf, type Member, type StandIn, type StoredJob } from '../model/members.ts';
import { currentOutcome } from '../model/outcome.ts';
import type { Stored } from '../model/stored.ts';
import { following, renamedAmong, unrenamed } from './form.ts';
import { withoutInheritedPause } from './inheritance.ts';
import type { Policy } from './policy.ts';
import { DEFAULT_WORDS, recognize, wordPattern } from './recognition.ts';

export type Step =
  /** Ends a waiting stand-in in success. */
  | { do: 'complete'; on: StandIn; job: Job }
  /** Deletes a Job, and gives its name to a finished stand-in for whoever waits on that name. */
  | { do: 'replace'; on: StoredJob; job: Job }
  | { do: 'add'; on: StoredJob; job: Job }
  | { do: 'delete'; on: Member };

/** The stand-in that records the decision. There is none if an earlier command has recorded it. */
export function planSkip(
  ref: NamespacedRef,
  lineage: Lineage,
  policy: Policy,
  requester?: string,
): { record?: Job } | { because: string } {
  const { jobs } = lineage;
  const [latest] = jobs;
  if (!latest) return { because: 'it has no Job' };
  const { handled, is } = recognize(latest.job, wordPattern(DEFAULT_WORDS), false);
  const isHandled = jobs.some(({ hash }) => hash) || handled || (is === 'unmarked' && policy.jobs === 'All');
  if (!isHandled) return { because: `jobgate does not handle Job ${latest.name}` };
  if (isBeingSkipped(lineage)) return {};
  const inTheWay = [...unfinishedIn(lineage), ...waitingIn(lineage)];
  const isDone = ['succeeded', 'skipped'].includes(currentOutcome(lineage).is);
  if (isDone && inTheWay.length === 0) return { because: 'its current content is done already' };
  for (const member of latest.isRenamed ? inTheWay : [latest, ...inTheWay]) {
    const [finalizer] = (member.is !== 'orphan' && member.job.metadata.finalizers) || [];
    if (finalizer) return { because: `the finalizer ${finalizer} would hold Job ${member.name}` };
  }

  const form: Stored = {
    ...unrenamed(contentOf(latest), latest.migration),
    is: 'stand-in',
    counts: 'as skipped',
    state: 'succeeded',
    clears: 'all',
    overrules: latest.isRenamed ? undefined : latest.uid,
    origin: { namespace: ref.namespace, requester },
    stamp: latest.stamp,
    inputs: (wantedIn(lineage) ?? latest).inputs,
  };
  const taken = jobs.map(({ name }) => name);
  return { record: renamedAmong(taken, manifestFor(latest), form, nextSequence(lineage)) };
}

export function isBeingSkipped(lineage: Lineage): boolean {
  return stepsOfSkip(lineage).length > 0 || lineage.jobs.some(({ overrules }) => overrules);
}

/** What is left to do. Stand-ins come first, since one whose run is gone would be failed. */
export function stepsOfSkip(lineage: Lineage): Step[] {
  // An unchanged deployment may have put a receipt in front of it.
  const skip = [lineage.jobs[0], wantedIn(lineage)].find(isSkip);
  const declared = lineage.jobs.find(({ isRenamed }) => !isRenamed);
  const isSpent = ({ overrules }: StoredJob): boolean =>
    Boolean(overrules && declared && (declared.uid !== overrules || isSkip(declared)));
  const spent = lineage.jobs.filter(isSpent);
  if (spent.length > 0) return spent.map((on) => ({ do: 'delete', on }));
  if (skip?.clears !== 'all' || skip.isDeleting) return [];

  const relatives = skip.overrules ? lineage.relatives.filter(({ is }) => is === 'orphan') : [];
  const others = [...waitingIn(lineage), ...unfinishedIn(lineage), ...relatives].filter(
    (member) => member.uid !== skip.overrules && (member.is !== 'orphan' || member.phase !== 'Terminating'),
  );
  return [...others.map(stop), ...(skip.overrules ? takeName(skip, declared) : [])];
}

function isSkip(job: Member | undefined): job is StandIn {
  return job?.is === 'stand-in' && job.counts === 'as skipped';
}

function waitingIn({ jobs }: Lineage): StandIn[] {
  return jobs
    .filter((job) => job.is === 'stand-in')
    .filter(({ state, isDeleting }) => state === 'waiting' && !isDeleting);
}

function manifestFor({ job }: StoredJob): Job {
  return manifestOf(withoutInheritedPause(job, job));
}

function stop(on: Member): Step {
  if (on.is === 'stand-in' && canBeCompleted(on.job)) return { do: 'complete', on, job: ended(on.job, 'succeeded') };
  // A new Job of the declared name would count as newer than the skip.
  if (on.is === 'orphan' || !on.isRenamed) return { do: 'delete', on };
  const { name, declaredName, migration, hash, sequence, stamp, job } = on;
  const marks = { name, declaredName, migration, hash, sequence, stamp, isRenamed: true, origin: {}, displaced: [] };
  const replaces = job.metadata.resourceVersion ?? undefined;
  const form: Stored = { ...marks, replaces, is: 'stand-in', counts: 'for nothing', state: 'succeeded' };
  return { do: 'replace', on, job: encode(manifestFor(on), form) };
}

/** The declared name goes to a stand-in that carries the skip on, so that the record is no longer needed. */
function takeName(skip: StandIn, declared: StoredJob | undefined): Step[] {
  const form = {
    ...unrenamed(contentOf(skip), skip.migration),
    stamp: skip.stamp,
    ...following({ is: 'skipped', by: skip }, 'as done'),
  };
  const job = encode(manifestFor(declared ?? skip), form);
  if (!declared) return [{ do: 'add', on: skip, job }];
  if (declared.isDeleting) return [];
  if (declared.is !== 'stand-in' || declared.state !== 'waiting' || !canBeCompleted(declared.job))
    return [{ do: 'replace', on: declared, job }];
  const { metadata } = encode(manifestFor(declared), { ...form, state: 'waiting' });
  return [{ do: 'complete', on: declared, job: ended({ ...declared.job, metadata }, 'succeeded') }];
}
