// The writes that are particular to `replace`, under which the Job keeps its name and is made anew.
import { setTimeout } from 'node:timers/promises';
import { causeOf } from '../../basics/errors.ts';
import type { Cluster } from '../../cluster/client.ts';
import { hasStatus } from '../../cluster/errors.ts';
import { JOBS, type Job, metadataOf } from '../../cluster/kinds.ts';
import { refOf } from '../../cluster/metadata.ts';
import type { Replacement } from '../decide/plans.ts';
import { withoutInheritedPause } from '../decide/requester.ts';
import { adopted, encodePod, manifestOf, marked, withRequest } from '../model/codec.ts';
import { type Lineage, runningIn } from '../model/lineage.ts';
import type { Execution, StoredJob } from '../model/members.ts';
import { termsFor } from '../model/orphans.ts';
import { readPodsOf } from './observe.ts';
import { type Adapter, annotate, metadataPatch, RERUN_MANAGER, remove, restoreOwners } from './writes.ts';

/** The garbage collector frees an orphaned Job's name within 50 to 220 ms on a busy machine. */
const NAME_POLL_MS = 25;

export const REPLACE: Adapter = {
  async askAgain(cluster, latest, request, dryRun) {
    // Without a version or a UID, since the API server retries this patch against the replacement.
    const target = { metadata: refOf(latest.job) };
    const changes = { metadata: metadataPatch(target, withRequest(target, request)) };
    try {
      return await cluster.patch(JOBS, target, changes, { dryRun, fieldManager: RERUN_MANAGER });
    } catch (error) {
      // The API server may retry a refused patch, and then it finds no Job.
      if (dryRun || !hasStatus(error, 400, 403, 404) || (await cluster.get(JOBS, target.metadata))) throw error;
      return createAgain(cluster, latest, request);
    }
  },
};

/** A jobgate that may not create Jobs deletes the old one and refuses the write, which leaves the create to its sender. */
async function createAgain(cluster: Cluster, { job, hash, name }: StoredJob, request: string): Promise<Job> {
  // A Job that comes with its own name in that label keeps the name.
  const manifest = withRequest(adopted(manifestOf(withoutInheritedPause(job, job)), hash), request);
  const created = await cluster.create(JOBS, manifest, { fieldManager: RERUN_MANAGER }).catch((cause: unknown) => {
    throw new Error(`Job ${name} was deleted, and creating it again failed: ${causeOf(cause)}`);
  });
  await restoreOwners(cluster, created, job);
  return created;
}

/** The calls that a replacement must end before its review does. Giving the fields back to their managers need not. */
export function callsOf({ orphans, isCreatedByRetry, displaced }: Replacement): number {
  return (orphans ? 4 : 1) + (isCreatedByRetry ? 0 : 1) + (displaced.length > 0 ? 1 : 0);
}

export async function freeName(
  cluster: Cluster,
  plan: Replacement,
  lineage: Lineage,
  keepsFailure: boolean,
): Promise<void> {
  const { live, orphans, displaced } = plan;
  const running = runningIn(lineage);
  const [pod] = running?.is === 'orphan' && displaced.length > 0 ? running.pods : [];
  if (pod) await annotate(cluster, pod, marked(pod, { displaced }));
  await (orphans && live.is === 'execution' ? orphan(cluster, live, keepsFailure) : remove(cluster, live));
}

/** Deletes a Job and leaves its pods, marked first so that the worker finds them. Resolves once the name is free. */
export async function orphan(cluster: Cluster, run: Execution, keepsFailure: boolean): Promise<void> {
  const ref = refOf(run.job);
  const terms = termsFor(run, keepsFailure);
  const pods = await readPodsOf(cluster, ref.namespace, run.uid);
  await Promise.all(pods.map((pod) => annotate(cluster, pod, encodePod(pod, run, terms))));
  await cluster.delete(JOBS, run.job, { orphan: pods.length > 0 });
  // The cluster's deadline ends this loop.
  while ((await cluster.get(metadataOf(JOBS), ref))?.metadata.uid === run.uid) await setTimeout(NAME_POLL_MS);
}
