// Counts a migration's current content as done. It needs no webhook, since an incident may be what took jobgate down.
import * as v from 'valibot';
import { optionalString } from '../basics/wire.ts';
import type { Cluster } from '../cluster/client.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { JOBS, type Job, kind } from '../cluster/kinds.ts';
import { formatRef, type NamespacedRef, nameOf, refOf } from '../cluster/metadata.ts';
import { evidenceIn } from '../migrations/decide/evidence.ts';
import { DEFAULT_WORDS, recognize, wordPattern } from '../migrations/decide/recognition.ts';
import { annotate, createFor, orphan, patchSpec, remove } from '../migrations/io/writes.ts';
import * as shapes from '../migrations/model/codec.ts';
import { ROLE_LABEL } from '../migrations/model/keys.ts';
import { type Lineage, unfinishedIn, wantedRun } from '../migrations/model/lineage.ts';
import { type Attempt, isFinished, type Run } from '../migrations/model/run.ts';
import {
  connect,
  decline,
  describeRun,
  type IncidentOptions,
  latestIn,
  ONLY_A_PLAN,
  parseMigration,
  readMigration,
} from './incident.ts';
import { printLines } from './output.ts';

const SELF_REVIEWS = kind('authentication.k8s.io/v1', 'selfsubjectreviews', {
  status: v.object({ userInfo: v.object({ username: optionalString }) }),
});

/** Bounds the wait for the garbage collector to free an orphaned Job's name. */
const ORPHANING_MS = 30_000;

export type Step =
  /** Ends a waiting stand-in in success. With `notes`, it becomes the Job that says the content is done. */
  | { do: 'complete'; run: Run; notes?: shapes.Notes }
  /** Deletes a Job, and gives its name to a finished stand-in for whoever waits on that name. */
  | { do: 'replace'; run: Run; standIn: Job }
  | { do: 'add'; run: Run; standIn: Job }
  | { do: 'delete'; run: Attempt };

export async function skipCommand(argument: string, options: IncidentOptions): Promise<void> {
  const ref = parseMigration(argument, options);
  const cluster = connect(options);
  const lineage = await readMigration(cluster, ref);
  const steps = planSkip(ref, lineage, await whoAmI(cluster));
  if (!Array.isArray(steps)) return decline(`Migration ${formatRef(ref)} is not skipped: ${steps.because}.`);
  // Nothing is deleted unless its stand-in would be admitted. AlreadyExists comes last, after every other check.
  for (const step of steps) {
    if (!('standIn' in step)) continue;
    await cluster
      .create(JOBS, shapes.creatable(step.standIn, ref.namespace), { dryRun: true })
      .catch(ignoreStatus(409));
  }

  printLines([`Migration ${formatRef(ref)}`, ...steps.map(describe)]);
  if (!options.yes) return printLines([ONLY_A_PLAN]);
  for (const step of steps) await carryOut(cluster, ref, step);
  printLines([`Skipped ${formatRef(ref)}. Its current content counts as done.`]);
}

/** Where the API server does not say, the webhook fills the name in. */
async function whoAmI(cluster: Cluster): Promise<string | undefined> {
  const review = await cluster.create(SELF_REVIEWS, { metadata: {} }).catch(ignoreStatus(403, 404));
  return review?.status.userInfo.username ?? undefined;
}

/**
 * The order matters while the worker is running. It would fail a waiting stand-in whose run is gone, and release a
 * queued run whose predecessor is gone. So stand-ins come first, then the latest Job, and then the earlier runs.
 */
export function planSkip(ref: NamespacedRef, lineage: Lineage, requester?: string): Step[] | { because: string } {
  const { runs } = lineage;
  const latest = latestIn(lineage, ref);
  const isHandled = runs.some(({ hash }) => hash) || recognize(latest.job, wordPattern(DEFAULT_WORDS), false).handled;
  if (!isHandled) return { because: `jobgate does not handle Job ${latest.name}` };
  const unfinished = unfinishedIn(lineage);
  const waiting = runs.filter((run) => run.role !== 'run' && !isFinished(run) && isStillWaiting(run));
  const isDone = evidenceIn(runs)?.run.phase === 'Succeeded';
  if (isDone && unfinished.length + waiting.length === 0) return { because: 'its current content is done already' };

  const { hash } = shapes.contentOf(latest);
  const done = { stamp: latest.stamp, inputs: (wantedRun(lineage) ?? latest).inputs, isDone: true, runUid: undefined };
  const skipped = { ...done, origin: { namespace: ref.namespace, requester, skipped: true } };
  const sequence = Math.max(...runs.map((run) => run.sequence)) + 1;
  const stop = (run: Attempt): Step => {
    const own = runs.find((each) => each === run && each.isSuffixed);
    // A new Job counts as newer than one that has the declared name, so it must not bring other content back.
    if (!own || (!latest.isSuffixed && own.hash !== hash)) return { do: 'delete', run };
    const notes = own.hash === hash ? done : { stamp: own.stamp };
    return { do: 'replace', run: own, standIn: inPlaceOf(own, notes, own.sequence) };
  };
  const mark = (): Step => {
    if (waiting.includes(latest)) return { do: 'complete', run: latest, notes: skipped };
    if (!latest.isSuffixed || unfinished.includes(latest))
      return { do: 'replace', run: latest, standIn: inPlaceOf(latest, skipped, sequence) };
    const taken = runs.map(({ name }) => name);
    const standIn = shapes.suffixed(standInFor(latest, skipped), hash, 'placeholder', sequence, taken);
    return { do: 'add', run: latest, standIn };
  };
  const steps: Step[] = [
    ...waiting.filter((run) => run !== latest).map((run): Step => ({ do: 'complete', run })),
    mark(),
    ...unfinished.filter((run) => run !== latest).map(stop),
  ];
  const stuck = steps.find((step) => step.do === 'replace' && step.run.job.metadata.finalizers?.length)?.run;
  return stuck
    ? { because: `the finalizer ${stuck.job?.metadata.finalizers?.[0]} would hold Job ${stuck.name}` }
    : steps;
}

/** The worker has neither completed it nor set the deadline that fails it. */
function isStillWaiting({ job, isDeleting }: Run): boolean {
  return !isDeleting && job.spec.completions !== 0 && !job.spec.activeDeadlineSeconds;
}

function standInFor(run: Run, notes: shapes.Notes): Job {
  const manifest = shapes.manifestOf({ ...run, job: shapes.withoutInheritedPause(run.job, run.job) });
  return shapes.noted(shapes.completed(manifest), notes);
}

function inPlaceOf(run: Run, notes: shapes.Notes, sequence: number): Job {
  const [standIn, { hash }] = [standInFor(run, notes), shapes.contentOf(run)];
  if (!run.isSuffixed) return shapes.labelled(standIn, hash, 'placeholder');
  const renamed = shapes.suffixed(standIn, hash, 'placeholder', sequence, []);
  return { ...renamed, metadata: { ...renamed.metadata, name: run.name } };
}

function describe(step: Step): string {
  switch (step.do) {
    case 'complete':
      return `  finish  Job ${step.run.name}, which waits for a run`;
    case 'replace':
      return `  replace ${describeRun(step.run)} with a finished Job that has no pods`;
    case 'add':
      return `  create  Job ${nameOf(step.standIn)}, a finished Job that has no pods`;
    case 'delete':
      return `  delete  ${describeRun(step.run)}`;
  }
}

async function carryOut(cluster: Cluster, ref: NamespacedRef, step: Step): Promise<void> {
  if (step.do === 'delete') return remove(cluster, step.run);
  const { run } = step;
  if (step.do === 'complete') {
    // Without its version, since the Job controller may have written its status since.
    const { uid, managedFields } = run.job.metadata;
    const job = { ...run.job, metadata: { ...refOf(run.job), uid, managedFields } };
    await patchSpec(cluster, job, { completions: 0 });
    if (step.notes) await annotate(cluster, job, shapes.annotationsFor(step.notes), { [ROLE_LABEL]: 'placeholder' });
    return;
  }
  if (step.do === 'replace') {
    // Whoever skips a failed run still has to find out why it failed, so its pods stay for their logs.
    const keepsPods = run.role === 'run' && run.phase === 'Failed';
    await (keepsPods ? orphan(cluster.within(ORPHANING_MS), run, true) : remove(cluster, run));
  }
  if (!(await createFor(cluster, step.standIn, ref.namespace, run.job)))
    throw new Error(`somebody else created Job ${nameOf(step.standIn)} meanwhile; skip it again`);
}
