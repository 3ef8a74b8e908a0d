// How a migration, a hook and a Job that is only in Helm's record look to the gate.
import type { Job } from '../cluster/kinds.ts';
import { ifKnown } from '../cluster/lookup.ts';
import { annotationOf, createdAt, nameOf } from '../cluster/metadata.ts';
import { isPending, modifiedAt } from '../helm/records.ts';
import type { Revision } from '../helm/revision.ts';
import type { Assessment } from '../migrations/decide/state.ts';
import { standingSuccesses } from '../migrations/decide/why.ts';
import { endOfJob, HOOK_ANNOTATION, versionOf } from '../migrations/model/job.ts';
import type { Entry } from '../migrations/model/migration.ts';
import { imagesOf } from '../migrations/model/pods.ts';
import { manifestIn, type Snapshot } from '../migrations/model/snapshot.ts';
import { verdictOf } from '../migrations/report/verdict.ts';
import type { Subject } from './decide.ts';
import { isEarlyHook, marksOf } from './pods.ts';

/** A pod follows its workload's write by about this much. */
const CONTROLLER_MS = 2000;

const NOTHING = { marks: { current: [], earlier: [], standing: [] }, writtenAt: 0, succeededAt: 0, accountedUntil: 0 };

export function marksOfJob(job: Job): string[] {
  return marksOf(imagesOf(job), versionOf(job));
}

export function marksOfEntry({ images = [], version }: Entry): string[] {
  return marksOf(images, version);
}

/** Nothing, for a migration that Helm's newest revision has dropped without a success. Nobody is to wait for that. */
export function subjectOf(assessment: Assessment, snapshot: Snapshot): Subject | undefined {
  const { history, observed } = assessment.ledger;
  const [job, helm, verdict] = [assessment.declared.at(-1), ifKnown(snapshot.helm), verdictOf(assessment, snapshot)];
  const name = job ? nameOf(job) : observed.name;
  const isDropped = assessment.state.is === 'Removed' && helm && !manifestIn(snapshot, name) && verdict.is !== 'open';
  if (isDropped || !(name || snapshot.declared.length > 0)) return undefined;
  const standing = standingSuccesses(history.filter(({ installation }) => installation === observed.installation));
  return {
    names: [snapshot.ref.name, name ?? snapshot.ref.name],
    verdict,
    marks: {
      current: job ? marksOfJob(job) : history.slice(0, 1).flatMap(marksOfEntry),
      earlier: history.flatMap(marksOfEntry),
      standing: standing.flatMap(marksOfEntry),
    },
    writtenAt: job ? createdAt(job) : 0,
    succeededAt: Date.parse(standing.at(-1)?.finishedAt ?? '') || 0,
    accountedUntil: helm ? accountedUntil(helm) : 0,
    staleAfter: assessment.state.is === 'Stale' ? Date.parse(assessment.state.entry.createdAt ?? '') || 0 : undefined,
    job,
  };
}

function accountedUntil(revision: Revision): number {
  return isPending(revision.status) ? Number.POSITIVE_INFINITY : modifiedAt(revision) + CONTROLLER_MS;
}

/** A migration that a revision declares, and that has no Job in the cluster. */
export function missingSubject(manifest: Job, revision: Revision): Subject {
  const verdict = isPending(revision.status)
    ? { is: 'pending' as const, message: `Helm is about to write the Job of revision ${revision.revision}` }
    : {
        is: 'shut' as const,
        message: `Helm's revision ${revision.revision} declares its Job, which was refused or deleted. Deploy again, or roll back`,
      };
  return { ...NOTHING, names: [nameOf(manifest)], verdict, accountedUntil: accountedUntil(revision) };
}

/** A Helm hook, by its revision. `live` is its Job, unless a delete policy has taken that. */
export function helmHookSubject(manifest: Job, revision: Revision, live: Job | undefined): Subject {
  const action = revision.isRollback
    ? 'rollback'
    : revision.status === 'pending-install' || revision.revision === 1
      ? 'install'
      : 'upgrade';
  // Helm writes no workload before its `pre` hooks have succeeded.
  const comesLater =
    annotationOf(manifest, HOOK_ANNOTATION)?.includes(`post-${action}`) && revision.status !== 'deployed';
  const own = live && createdAt(live) >= createdAt(revision.secret) ? live : undefined;
  const awaited = isPending(revision.status)
    ? {
        is: 'pending' as const,
        reason: 'PostHook',
        message: `Helm creates this post-${action} hook after the workloads. Under --wait, the two wait for each other, so drop --wait or make it a pre-${action} hook`,
      }
    : {
        is: 'shut' as const,
        message: `Helm's revision ${revision.revision} failed without a success of this hook. Deploy again, or roll back`,
      };
  const verdict = comesLater
    ? own
      ? verdictOnHook(own)
      : awaited
    : { is: 'open' as const, message: 'Helm has run this hook' };
  return { ...NOTHING, names: [nameOf(manifest)], verdict, accountedUntil: Number.POSITIVE_INFINITY };
}

/** A hook that Argo CD runs, which leaves no record but its Job. */
export function hookSubject(job: Job): Subject {
  const accountedUntil = isEarlyHook(job) ? Number.POSITIVE_INFINITY : 0;
  const marks = { current: marksOfJob(job), earlier: marksOfJob(job), standing: [] };
  return {
    ...NOTHING,
    names: [nameOf(job)],
    verdict: verdictOnHook(job),
    marks,
    writtenAt: createdAt(job),
    accountedUntil,
    job,
  };
}

function verdictOnHook(job: Job): Subject['verdict'] {
  const result = endOfJob(job)?.result;
  if (!result) return { is: 'pending', message: 'the hook is running' };
  return result === 'Succeeded'
    ? { is: 'open', message: 'the hook has succeeded' }
    : { is: 'shut', message: `the hook has failed. To see why: kubectl logs job/${nameOf(job)}` };
}
