// The writes that are particular to `replace`, under which the Job keeps its name and is made anew.
import { setTimeout } from 'node:timers/promises';
import { type Cluster, FIELD_MANAGER } from '../../cluster/client.ts';
import { JOBS, metadataOf } from '../../cluster/kinds.ts';
import { refOf } from '../../cluster/metadata.ts';
import { withoutInheritedPause } from '../decide/inheritance.ts';
import type { Replacement } from '../decide/plans.ts';
import { installerEntries } from '../decide/requester.ts';
import { adopted, decode, encodePod, manifestOf, marked, withIntent, withRequest } from '../model/codec.ts';
import { type Lineage, runningIn } from '../model/lineage.ts';
import { type Execution, readWithoutPods } from '../model/members.ts';
import { termsFor } from '../model/orphans.ts';
import { imagesOf } from '../report/history.ts';
import { MIGRATION_RESOURCES } from '../report/migration.ts';
import { readPodsOf } from './observe.ts';
import { type Adapter, annotate, metadataPatch, RERUN_MANAGER, remove, restoreOwners } from './writes.ts';

/** The garbage collector frees an orphaned Job's name within 50 to 220 ms on a busy machine. */
const NAME_POLL_MS = 25;

export const REPLACE: Adapter = {
  /** A server-side apply of the whole Job is one write, whose retry creates the new Job whatever happens to jobgate. */
  async askAgain(cluster, { job, hash }, request, dryRun) {
    if (dryRun) {
      // Unlike the apply, this patch passes while jobgate is down, and so shows that it is.
      const target = { metadata: refOf(job) };
      const changes = { metadata: metadataPatch(target, withRequest(target, request)) };
      return cluster.patch(JOBS, target, changes, { dryRun, fieldManager: RERUN_MANAGER });
    }
    // A Job that comes with its own name in that label keeps the name.
    const { metadata, spec } = withRequest(adopted(manifestOf(withoutInheritedPause(job, job)), hash), request);
    const manifest = { apiVersion: JOBS.apiVersion, kind: 'Job', metadata: { ...metadata, ...refOf(job) }, spec };
    // Under its own name the installer meets no conflict, even if the fields are never given back.
    const installer = installerEntries(job)[0]?.manager;
    const fieldManager = installer && installer !== FIELD_MANAGER ? installer : RERUN_MANAGER;
    const admitted = await cluster.apply(JOBS, manifest, { fieldManager, force: true });
    await restoreOwners(cluster, admitted, job);
    return admitted;
  },
};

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
  if (plan.decision.is === 'run') await noteIntent(cluster, plan);
  const running = runningIn(lineage);
  const [pod] = running?.is === 'orphan' && displaced.length > 0 ? running.pods : [];
  if (pod) await annotate(cluster, pod, marked(pod, { displaced }));
  await (orphans && live.is === 'execution' ? orphan(cluster, live, keepsFailure) : remove(cluster, live));
}

/** The history is only for people, so a replacement goes on without it. */
async function noteIntent(cluster: Cluster, { live, replacement }: Replacement): Promise<void> {
  const migration = { metadata: { ...refOf(live.job), name: live.migration } };
  const intent = { replaces: live.uid, hash: decode(replacement).hash, images: imagesOf(readWithoutPods(replacement)) };
  const metadata = metadataPatch(migration, withIntent(migration, intent));
  await cluster.patch(metadataOf(MIGRATION_RESOURCES), migration, { metadata }).catch(() => undefined);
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
