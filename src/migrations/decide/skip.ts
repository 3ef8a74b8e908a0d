// What it takes to count a migration's current content as done.
import type { Job } from '../../cluster/kinds.ts';
import type { NamespacedRef } from '../../cluster/metadata.ts';
import { canBeCompleted, encode, ended, manifestOf } from '../model/codec.ts';
import { type Lineage, nextSequence, unfinishedIn, wantedIn } from '../model/lineage.ts';
import { contentOf, type Run, type StandIn, type StoredJob } from '../model/members.ts';
import { currentOutcome } from '../model/outcome.ts';
import type { Stored } from '../model/stored.ts';
import { renamedAmong, unrenamed } from './form.ts';
import { DEFAULT_WORDS, recognize, wordPattern } from './recognition.ts';
import { withoutInheritedPause } from './requester.ts';

export type Step =
  /** Ends a waiting stand-in in success. */
  | { do: 'complete'; run: StandIn; completed: Job }
  /** Deletes a Job, and gives its name to a finished stand-in for whoever waits on that name. */
  | { do: 'replace'; run: StoredJob; standIn: Job }
  | { do: 'add'; run: StoredJob; standIn: Job }
  | { do: 'delete'; run: Run };

/**
 * The order matters while the worker is running. It would fail a waiting stand-in whose run is gone, and start a
 * queued run whose predecessor is gone. So stand-ins come first, then the latest Job, and then the earlier runs.
 */
export function planSkip(ref: NamespacedRef, lineage: Lineage, requester?: string): Step[] | { because: string } {
  const { jobs } = lineage;
  const [latest] = jobs;
  if (!latest) return { because: 'it has no Job' };
  const isHandled = jobs.some(({ hash }) => hash) || recognize(latest.job, wordPattern(DEFAULT_WORDS), false).handled;
  if (!isHandled) return { because: `jobgate does not handle Job ${latest.name}` };
  const unfinished = unfinishedIn(lineage);
  const waiting = jobs
    .filter((job) => job.is === 'stand-in')
    .filter((job) => job.state === 'waiting' && !job.isDeleting && canBeCompleted(job.job));
  const isDone = ['succeeded', 'skipped'].includes(currentOutcome(lineage).is);
  if (isDone && unfinished.length + waiting.length === 0) return { because: 'its current content is done already' };

  const content = contentOf(latest);
  const { inputs } = wantedIn(lineage) ?? latest;
  const done: Stored = {
    ...unrenamed(content),
    is: 'stand-in',
    counts: 'as done',
    state: 'succeeded',
    stamp: latest.stamp,
    inputs,
  };
  const origin = { namespace: ref.namespace, requester };
  const skipped: Stored = {
    ...done,
    counts: 'as skipped',
    origin,
    sequence: latest.isRenamed ? nextSequence(lineage) : 0,
  };
  const manifest = ({ job }: StoredJob): Job => manifestOf(withoutInheritedPause(job, job));
  const inPlaceOf = (job: StoredJob, form: Stored): Job =>
    encode(manifest(job), { ...form, name: job.name, isRenamed: job.isRenamed });

  const stop = (run: Run): Step => {
    // A new Job counts as newer than one that has the declared name, so it must not bring other content back.
    if (run.is === 'orphan' || !run.isRenamed || (!latest.isRenamed && run.hash !== content.hash))
      return { do: 'delete', run };
    const { hash, stamp, sequence } = run;
    const form: Stored =
      hash === content.hash ? done : { ...done, counts: 'for nothing', hash, stamp, inputs: undefined };
    return { do: 'replace', run, standIn: inPlaceOf(run, { ...form, sequence }) };
  };
  const complete = (run: StandIn): Step => {
    const job = run === latest ? inPlaceOf(run, { ...skipped, state: 'waiting', sequence: run.sequence }) : run.job;
    return { do: 'complete', run, completed: ended({ ...run.job, metadata: job.metadata }, 'succeeded') };
  };
  const mark = (): Step => {
    if (latest.is === 'stand-in' && waiting.includes(latest)) return complete(latest);
    if (!latest.isRenamed || unfinished.some((run) => run === latest))
      return { do: 'replace', run: latest, standIn: inPlaceOf(latest, skipped) };
    const taken = jobs.map(({ name }) => name);
    return { do: 'add', run: latest, standIn: renamedAmong(taken, manifest(latest), skipped, skipped.sequence) };
  };
  const steps = [
    ...waiting.filter((job) => job !== latest).map(complete),
    mark(),
    ...unfinished.filter((run) => run !== latest).map(stop),
  ];
  for (const step of steps) {
    const [finalizer] = (step.do === 'replace' && step.run.job.metadata.finalizers) || [];
    if (finalizer) return { because: `the finalizer ${finalizer} would hold Job ${step.run.name}` };
  }
  return steps;
}
