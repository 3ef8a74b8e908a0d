// `rerun` and `skip` leave a request on the declared Job, which the leader carries out. With no leader, they do.

import { randomUUID } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import * as v from 'valibot';
import { optionalString } from '../basics/wire.ts';
import type { Cluster } from '../cluster/client.ts';
import { mergePatchBetween } from '../cluster/edit.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { JOBS, type Job, kind, metadataOf } from '../cluster/kinds.ts';
import { ifKnown } from '../cluster/lookup.ts';
import { formatRef, type NamespacedRef, nameOf, uidOf } from '../cluster/metadata.ts';
import { surveyGates } from '../gate/observe.ts';
import { inRelease } from '../helm/records.ts';
import { listPaths } from '../migrations/content/changes.ts';
import type { Assessment } from '../migrations/decide/state.ts';
import { COMMAND_SETTINGS } from '../migrations/io/settings.ts';
import { declare, type Request, requestOn, withRequest } from '../migrations/model/declared.ts';
import { endOfJob, withSpec } from '../migrations/model/job.ts';
import { imagesOf } from '../migrations/model/pods.ts';
import { entryShownBy, type Snapshot, storedLedger } from '../migrations/model/snapshot.ts';
import { commandFor } from '../migrations/report/verdict.ts';
import {
  connect,
  decline,
  type IncidentOptions,
  leaderWarning,
  ONLY_A_PLAN,
  parseMigration,
  readNamed,
  standIn,
} from './incident.ts';
import { plural, printLines } from './output.ts';

const SELF_REVIEWS = kind('authentication.k8s.io/v1', 'selfsubjectreviews', {
  status: v.object({ userInfo: v.object({ username: optionalString }) }),
});
/** A leader has taken a request up well within this. */
const LEADER_MS = 5000;
const FINISHING_MS = 60_000;
const POLL_MS = 200;

export async function requestCommand(verb: Request['do'], argument: string, options: IncidentOptions): Promise<void> {
  const cluster = connect(options);
  const { snapshot, assessment } = await readNamed(cluster, parseMigration(argument, options));
  const { ref } = snapshot;
  const job = assessment.declared.at(-1) ?? hookOf(snapshot, assessment);
  const refusal = refusalOf(verb, job, assessment);
  if (refusal || !job)
    return decline(`Migration ${formatRef(ref)} is not ${verb === 'skip' ? 'skipped' : 'run again'}: ${refusal}.`);

  const plan =
    verb === 'skip' ? await planOfSkip(cluster, assessment, snapshot) : planOfRerun(job, assessment, snapshot);
  printLines([`Migration ${formatRef(ref)}`, ...plan]);
  if (!options.yes) return printLines([ONLY_A_PLAN]);

  const review = await cluster.create(SELF_REVIEWS, { metadata: {} }).catch(ignoreStatus(403, 404));
  const request = { do: verb, id: randomUUID(), by: review?.status.userInfo.username ?? undefined };
  const asking = withRequest(job, request);
  if (uidOf(job)) await cluster.amend(metadataOf(JOBS), job, mergePatchBetween(job, asking));
  else await cluster.create(JOBS, asking);
  printLines([await see(cluster, ref, request, options)]);
}

/** Helm may have deleted a hook's Job. It is made again for the request, and goes when it has ended. */
function hookOf({ helm, ref }: Snapshot, { ledger: { observed, history } }: Assessment): Job | undefined {
  const revision = ifKnown(helm);
  const hook = revision?.hooks.find((each) => nameOf(each) === observed.name);
  if (!revision || !hook) return undefined;
  const placed = inRelease(
    { ...hook, metadata: { ...hook.metadata, namespace: ref.namespace } },
    revision.release.name,
  );
  return withSpec(declare(placed, ref.name, {}, history[0]?.hash), { ttlSecondsAfterFinished: 0 });
}

function refusalOf(verb: Request['do'], job: Job | undefined, { state }: Assessment): string | undefined {
  if (!job) return 'its Job is gone. Deploy it again';
  if (state.is === 'Unconfirmed' || state.is === 'Announced')
    return 'the Job of its latest deployment is not stored. Deploy it again, or let that deployment end';
  return verb === 'skip' && (state.is === 'Succeeded' || state.is === 'Skipped')
    ? 'its content is done already'
    : undefined;
}

function planOfRerun(job: Job, { ledger }: Assessment, { policy }: Snapshot): string[] {
  const going = ledger.history.filter(({ result }) => !result);
  return [
    ...going.map((entry) => `  ${policy.concurrency === 'Queue' ? 'await ' : 'stop  '}  Job ${entry.job}`),
    `  run     ${imagesOf(job).join(', ')} once more`,
  ];
}

async function planOfSkip(cluster: Cluster, { ledger }: Assessment, { ref }: Snapshot): Promise<string[]> {
  const gates = (await surveyGates(cluster, ref.namespace, COMMAND_SETTINGS).catch(ignoreStatus(403))) ?? [];
  const released = gates.filter(({ decision }) => 'on' in decision && decision.on.names[0] === ref.name);
  return [
    ...ledger.history.filter(({ result }) => !result).map((entry) => `  stop    Job ${entry.job}`),
    '  count   its current content as done',
    ...released.map(
      ({ version }) =>
        `  start   ${plural(version.gated.length, 'pod')} of ${version.workload}: ${listPaths(version.gated.map(nameOf))}`,
    ),
  ];
}

/** Resolves to what came of the request. */
async function see(cluster: Cluster, ref: NamespacedRef, request: Request, options: IncidentOptions): Promise<string> {
  const began = performance.now();
  const patience = (await leaderWarning(cluster, options)) ? 0 : LEADER_MS;
  for (; performance.now() - began < FINISHING_MS; await setTimeout(POLL_MS)) {
    const { snapshot, assessment } = await readNamed(cluster, ref);
    const { state, declared } = assessment;
    const entry = storedLedger(snapshot.migration).history.find((each) => each.request === request.id);
    if (request.do === 'rerun' && entry) return `Job ${entry.job} starts. To follow it: ${commandFor('logs', ref)} -f`;
    if (
      request.do === 'rerun' &&
      state.is === 'Queued' &&
      // A run that starts between two reads shows as a pod without a Job.
      state.behind.by !== 'a pod' &&
      snapshot.policy.concurrency === 'Queue' &&
      !entryShownBy(assessment.ledger.history, state.job)
    )
      return `It waits for ${state.behind.words}. To follow it: ${commandFor('status', ref)}`;
    const isShown =
      state.is !== 'Unconfirmed' && declared.slice(-1).every((job) => endOfJob(job)?.result === 'Succeeded');
    if (entry && isShown) return `Skipped ${formatRef(ref)}. Its current content counts as done.`;
    if (!entry && state.is !== 'Unconfirmed' && !declared.some((job) => requestOn(job)?.id === request.id))
      throw new Error('its Job was replaced or deleted meanwhile; look at it again');
    if (performance.now() - began >= patience) await standIn(cluster, ref);
  }
  throw new Error(`the request is recorded, and has not been carried out yet. See: ${commandFor('status', ref)}`);
}
