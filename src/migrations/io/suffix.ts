// The writes that are particular to `suffix`, under which each content has a Job of its own.
import type { Cluster } from '../../cluster/client.ts';
import { isConflict } from '../../cluster/errors.ts';
import { JOBS, type Job } from '../../cluster/kinds.ts';
import { refOf } from '../../cluster/metadata.ts';
import { withoutInheritedPause } from '../decide/requester.ts';
import { creatable, manifestOf, marked, withRequest } from '../model/codec.ts';
import type { StoredJob } from '../model/members.ts';
import { type Adapter, createFor, RERUN_MANAGER } from './writes.ts';

export const SUFFIX: Adapter = {
  askAgain(cluster, { job, hash }, request, dryRun) {
    const manifest = marked(manifestOf(withoutInheritedPause(job, job)), { hash });
    return cluster.create(JOBS, withRequest(manifest, request), { dryRun, fieldManager: RERUN_MANAGER });
  },
};

/**
 * A Job's `completions` cannot be lowered, so a receipt takes the name that the installer of a held Job waits for.
 * Resolves to false, with nothing changed, if the receipt would be refused.
 */
export async function turnIntoReceipt(cluster: Cluster, { job }: StoredJob, receipt: Job): Promise<boolean> {
  const { namespace } = refOf(job);
  // AlreadyExists comes last, after validation and every policy.
  const objection = await cluster
    .create(JOBS, creatable(receipt, namespace), { dryRun: true })
    .catch((error: unknown) => error);
  if (!isConflict(objection)) return false;
  await cluster.delete(JOBS, job, { ifUnchanged: true });
  await createFor(cluster, receipt, namespace, job);
  return true;
}
