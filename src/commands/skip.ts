// Counts a migration's current content as done. It needs no webhook, since an incident may be what took jobgate down.
import * as v from 'valibot';
import { optionalString } from '../basics/wire.ts';
import type { Cluster } from '../cluster/client.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { JOBS, kind } from '../cluster/kinds.ts';
import { formatRef, type NamespacedRef, nameOf, refOf } from '../cluster/metadata.ts';
import { planSkip, type Step } from '../migrations/decide/skip.ts';
import { orphan } from '../migrations/io/replace.ts';
import { createFor, remove, rewrite } from '../migrations/io/writes.ts';
import { creatable } from '../migrations/model/codec.ts';
import {
  connect,
  decline,
  describeMember,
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

export async function skipCommand(argument: string, options: IncidentOptions): Promise<void> {
  const ref = parseMigration(argument, options);
  const cluster = connect(options);
  const lineage = await readMigration(cluster, ref);
  latestIn(lineage, ref);
  const steps = planSkip(ref, lineage, await whoAmI(cluster));
  if (!Array.isArray(steps)) return decline(`Migration ${formatRef(ref)} is not skipped: ${steps.because}.`);
  // Nothing is deleted unless its stand-in would be admitted. AlreadyExists comes last, after every other check.
  for (const step of steps) {
    if (!('standIn' in step)) continue;
    await cluster.create(JOBS, creatable(step.standIn, ref.namespace), { dryRun: true }).catch(ignoreStatus(409));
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

function describe(step: Step): string {
  switch (step.do) {
    case 'complete':
      return `  finish  Job ${step.run.name}, which waits for a run`;
    case 'replace':
      return `  replace ${describeMember(step.run)} with a finished Job that has no pods`;
    case 'add':
      return `  create  Job ${nameOf(step.standIn)}, a finished Job that has no pods`;
    case 'delete':
      return `  delete  ${describeMember(step.run)}`;
  }
}

async function carryOut(cluster: Cluster, ref: NamespacedRef, step: Step): Promise<void> {
  if (step.do === 'delete') return remove(cluster, step.run);
  const { run } = step;
  if (step.do === 'complete') {
    // Without its version, since the Job controller may have written its status since.
    const { uid, managedFields, labels, annotations } = run.job.metadata;
    const job = { ...run.job, metadata: { ...refOf(run.job), uid, managedFields, labels, annotations } };
    return rewrite(cluster, job, step.completed);
  }
  if (step.do === 'replace') {
    // Whoever skips a failed run still has to find out why it failed, so its pods stay for their logs.
    const keepsPods = run.is === 'execution' && run.phase === 'Failed';
    await (keepsPods ? orphan(cluster.within(ORPHANING_MS), run, true) : remove(cluster, run));
  }
  if (!(await createFor(cluster, step.standIn, ref.namespace, run.job)))
    throw new Error(`somebody else created Job ${nameOf(step.standIn)} meanwhile; skip it again`);
}
