// Keeps a run and its pods in step with its entry, and with the declared Job that shows it.
import { mergePatchBetween, pick, removing, withMetadata } from '../../cluster/edit.ts';
import type { Job, Pod } from '../../cluster/kinds.ts';
import { labelOf, nameOf } from '../../cluster/metadata.ts';
import { JOB_NAME_LABELS, MIGRATION_NAME_LABEL, NAME_LABEL, RUN_LABEL } from '../keys.ts';
import { idOf } from '../model/declared.ts';
import { endOfJob, withSpec } from '../model/job.ts';
import { type Entry, isDone } from '../model/migration.ts';
import { containersOf, failureIn, isLive, workingNames } from '../model/pods.ts';
import { isRun, linkTo, ownersOf, podsOf, sealed, TUNABLE_FIELDS } from '../model/run.ts';
import { jobOf, progressIn, type Snapshot } from '../model/snapshot.ts';
import type { Action } from './action.ts';

/** Only the time shows that a run is stuck, or that a sidecar lingers. */
export const POLL_MS = 2000;

export function tend(entry: Entry, declared: Job[], snapshot: Snapshot): Action[] {
  const run = jobOf(snapshot, entry);
  const { phase, lingering } = progressIn(snapshot, entry);
  const isWatched = entry.result || (run && isRun(run) && phase === 'Running');
  const wait: Action[] = isWatched ? [] : [{ do: 'Wait', until: snapshot.now + POLL_MS }];
  if (run && !isRun(run)) return endOfJob(run) ? keepPods(entry, run, snapshot) : wait;
  // The Job controller counts a deleted pod as failed, and then retries or gives up.
  const doomed = lingering.filter(
    (pod) =>
      !pod.metadata.deletionTimestamp && (!run || failureIn([pod], workingNames(containersOf(run), snapshot.sidecars))),
  );
  const deletions = doomed.map((object): Action => ({ do: 'Delete', object, because: 'only a sidecar kept it alive' }));

  const job = declared.findLast((each) => entry.shownBy?.includes(idOf(each)));
  const pods = podsOf(entry, snapshot.pods).filter((pod) => labelOf(pod, RUN_LABEL) !== undefined);
  const edits = [
    ...(run ? [{ object: run, edited: inStep(run, entry, job, snapshot) }] : []),
    ...pods.map((pod) => ({ object: pod, edited: relinked(pod, job, snapshot.now) })),
  ].filter(({ object, edited }) => Object.keys(mergePatchBetween(object, edited)).length > 0);
  const isEnding = run?.status?.conditions?.some(
    ({ type }) => type === 'SuccessCriteriaMet' || type === 'FailureTarget',
  );
  const isDecided = isDone(entry) || entry.result === 'Failed';
  const finish: Action[] =
    run && isDecided && !endOfJob(run) && !isEnding ? [{ do: 'FinishRun', run, isSuccess: isDone(entry) }] : [];
  return [...finish, ...edits.map((each): Action => ({ do: 'Edit', ...each })), ...deletions, ...wait];
}

/** A plain Job is its own run. Its pods get the Migration as a second owner, so that their logs outlive a replacement. */
function keepPods(entry: Entry, job: Job, { pods, migration, ref }: Snapshot): Action[] {
  const labels = { [NAME_LABEL]: nameOf(job), [MIGRATION_NAME_LABEL]: ref.name, [RUN_LABEL]: entry.uid };
  const unkept = podsOf(entry, pods).filter(
    (pod) => migration && !labelOf(pod, RUN_LABEL) && /Succeeded|Failed/.test(pod.status?.phase ?? ''),
  );
  return unkept.map((pod) => {
    const ownerReferences = [...(pod.metadata.ownerReferences ?? []), ...ownersOf(migration, undefined)];
    return {
      do: 'Edit',
      object: pod,
      edited: withMetadata({ ...pod, metadata: { ...pod.metadata, ownerReferences } }, labels),
    };
  });
}

function inStep(run: Job, entry: Entry, job: Job | undefined, { migration }: Snapshot): Job {
  const follows = job && !entry.result && run.spec.manualSelector;
  const { metadata, spec } = endOfJob(run)
    ? sealed(run)
    : follows
      ? withSpec(run, pick(job.spec, TUNABLE_FIELDS))
      : run;
  const ownerReferences = migration ? ownersOf(migration, job) : metadata.ownerReferences;
  return { ...run, metadata: { ...metadata, ownerReferences }, spec };
}

/** A policy may select a pod by its Job's name, so one that is at work keeps that label. */
function relinked(pod: Pod, job: Job | undefined, now: number): Pod {
  if (job) return withMetadata(pod, linkTo(job));
  return isLive(pod, now) ? pod : withMetadata(pod, removing(JOB_NAME_LABELS));
}
