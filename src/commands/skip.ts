// Counts a migration's current content as done. It needs no webhook, since an incident may be what took jobgate down.
import { setTimeout } from 'node:timers/promises';
import * as v from 'valibot';
import { causeOf } from '../basics/errors.ts';
import { optionalString } from '../basics/wire.ts';
import type { Cluster } from '../cluster/client.ts';
import { hasStatus, ignoreStatus } from '../cluster/errors.ts';
import { JOBS, kind } from '../cluster/kinds.ts';
import { ifKnown } from '../cluster/lookup.ts';
import { formatRef, type NamespacedRef, nameOf } from '../cluster/metadata.ts';
import { policyOf } from '../migrations/decide/policy.ts';
import { isBeingSkipped, planSkip, type Step, stepsOfSkip } from '../migrations/decide/skip.ts';
import { lookUpNamespace } from '../migrations/io/observe.ts';
import { perform } from '../migrations/io/perform.ts';
import { createFor } from '../migrations/io/writes.ts';
import { creatable } from '../migrations/model/codec.ts';
import { readWithoutPods } from '../migrations/model/members.ts';
import { commandFor } from '../migrations/report/words.ts';
import {
  connect,
  decline,
  describeMember,
  type IncidentOptions,
  latestIn,
  ONLY_A_PLAN,
  parseMigration,
  readNamedMigration,
} from './incident.ts';
import { printLines } from './output.ts';

const SELF_REVIEWS = kind('authentication.k8s.io/v1', 'selfsubjectreviews', {
  status: v.object({ userInfo: v.object({ username: optionalString }) }),
});

/** Time for the garbage collector to free a name, and for a quota to be refunded. */
const FINISHING_MS = 60_000;
const POLL_MS = 100;

export async function skipCommand(argument: string, options: IncidentOptions): Promise<void> {
  const ref = parseMigration(argument, options);
  const cluster = connect(options);
  const lineage = await readNamedMigration(cluster, ref);
  const latest = latestIn(lineage, ref, `. If pods still wait for it: ${commandFor('resume', ref)} --force`);
  const policy = policyOf(latest.job, ifKnown(await lookUpNamespace(cluster, ref.namespace)));
  const plan = planSkip(ref, lineage, policy, await whoAmI(cluster));
  if ('because' in plan) return decline(`Migration ${formatRef(ref)} is not skipped: ${plan.because}.`);
  const { record } = plan;
  if (record) await cluster.create(JOBS, creatable(record, ref.namespace), { dryRun: true });

  const decided = record ? { ...lineage, jobs: [readWithoutPods(record), ...lineage.jobs] } : lineage;
  const recording = record ? [`  create  Job ${nameOf(record)}, which records the decision and has no pods`] : [];
  printLines([`Migration ${formatRef(ref)}`, ...recording, ...stepsOfSkip(decided).map(describe)]);
  if (!options.yes) return printLines([ONLY_A_PLAN]);
  if (record && !(await createFor(cluster, record, ref.namespace, latest.job)))
    throw new Error(`somebody else created Job ${nameOf(record)} meanwhile; skip it again`);
  await finish(cluster, { ...ref, name: latest.declaredName });
  printLines([`Skipped ${formatRef(ref)}. Its current content counts as done.`]);
}

/** The worker takes the same steps, so a conflict only means that it was quicker. */
async function finish(cluster: Cluster, ref: NamespacedRef): Promise<void> {
  let cause = 'a Job is slow to go';
  for (const deadline = performance.now() + FINISHING_MS; performance.now() < deadline; await setTimeout(POLL_MS)) {
    const lineage = await readNamedMigration(cluster, ref);
    if (!isBeingSkipped(lineage)) return;
    try {
      for (const step of stepsOfSkip(lineage)) await perform(cluster, ref.namespace, { do: 'skip', on: step.on, step });
    } catch (error) {
      cause = causeOf(error);
      if (!hasStatus(error, 404, 409) && !cause.includes('exceeded quota')) break;
    }
  }
  throw new Error(`the skip is recorded, but not finished: ${cause}. Run this command again`);
}

/** Where the API server does not say, the webhook fills the name in. */
async function whoAmI(cluster: Cluster): Promise<string | undefined> {
  const review = await cluster.create(SELF_REVIEWS, { metadata: {} }).catch(ignoreStatus(403, 404));
  return review?.status.userInfo.username ?? undefined;
}

function describe(step: Step): string {
  switch (step.do) {
    case 'complete':
      return `  finish  Job ${step.on.name}, which waits for a run`;
    case 'replace':
      return `  replace ${describeMember(step.on)} with a finished Job that has no pods`;
    case 'add':
      return `  create  Job ${nameOf(step.job)}, a finished Job that has no pods`;
    case 'delete':
      return `  delete  ${describeMember(step.on)}`;
  }
}
