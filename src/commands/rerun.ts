// Asks the webhook for one more run, so that the cluster's policies apply as they do to an installer's write.
import { randomUUID } from 'node:crypto';
import { causeOf } from '../basics/errors.ts';
import type { Cluster } from '../cluster/client.ts';
import { withMetadata } from '../cluster/edit.ts';
import { hasStatus } from '../cluster/errors.ts';
import { JOBS, type Job } from '../cluster/kinds.ts';
import { annotationOf, formatRef, type NamespacedRef, nameOf, refOf } from '../cluster/metadata.ts';
import { metadataPatch, restoreOwners } from '../migrations/io/writes.ts';
import { manifestOf, withoutInheritedPause } from '../migrations/model/codec.ts';
import { CONCURRENCY_ANNOTATION, HASH_LABEL, NAME_LABEL, RUN_AGAIN_ANNOTATION } from '../migrations/model/keys.ts';
import { unfinishedIn } from '../migrations/model/lineage.ts';
import { containersOf } from '../migrations/model/pods.ts';
import { type Run, runWithoutPods } from '../migrations/model/run.ts';
import { commandFor } from '../migrations/report/words.ts';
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

/** The webhook lets writes under jobgate's own field manager pass unseen. */
const FIELD_MANAGER = 'jobgate-rerun';

export async function rerunCommand(argument: string, options: IncidentOptions): Promise<void> {
  const ref = parseMigration(argument, options);
  const cluster = connect(options);
  const lineage = await readMigration(cluster, ref);
  const latest = latestIn(lineage, ref);
  const request = randomUUID();
  const ask = (dryRun: boolean): Promise<Job> =>
    latest.isSuffixed ? create(cluster, latest, request, dryRun) : patch(cluster, ref, request, dryRun);

  try {
    if (wasUnseen(await ask(true))) return decline(notRun(ref, NOT_ANSWERING));
    const images = containersOf(latest.job).containers?.map(({ image }) => image) ?? [];
    printLines([
      `Migration ${formatRef(ref)}`,
      ...unfinishedIn(lineage).map((run) => `  meet    ${describeRun(run)}, as ${CONCURRENCY_ANNOTATION} says`),
      ...(latest.isSuffixed ? [] : [`  replace ${describeRun(latest)}`]),
      `  run     ${images.join(', ')} once more`,
    ]);
    if (!options.yes) return printLines([ONLY_A_PLAN]);
    report(ref, latest, await ask(false).catch((error) => createIfDeleted(cluster, latest, request, error)));
  } catch (error) {
    const [, refusal] = /\.jobgate\.io" denied the request: (.*)/s.exec(causeOf(error)) ?? [];
    if (!refusal) throw error;
    decline(notRun(ref, refusal));
  }
}

const NOT_ANSWERING =
  'jobgate did not take the request. It is down or not in enforce mode, or it does not handle this Job or its namespace';

function notRun(ref: NamespacedRef, because: string): string {
  return `Migration ${formatRef(ref)} is not run again: ${because}.`;
}

/** The webhook removes the annotation from every write that it acts on. */
function wasUnseen(job: Job): boolean {
  return annotationOf(job, RUN_AGAIN_ANNOTATION) !== undefined;
}

/** Without a version or a UID, since the API server retries this patch against the successor. */
function patch(cluster: Cluster, ref: NamespacedRef, request: string, dryRun: boolean): Promise<Job> {
  const changes = metadataPatch({ [RUN_AGAIN_ANNOTATION]: request });
  return cluster.patch(JOBS, { metadata: ref }, changes, { dryRun, fieldManager: FIELD_MANAGER });
}

function create(cluster: Cluster, latest: Run, request: string, dryRun: boolean): Promise<Job> {
  const manifest = manifestOf({ ...latest, job: withoutInheritedPause(latest.job, latest.job) });
  // A Job that comes with its own name in that label keeps the name.
  const labels = { [HASH_LABEL]: latest.hash || undefined, [NAME_LABEL]: latest.isSuffixed ? undefined : latest.name };
  const job = withMetadata(manifest, labels, { [RUN_AGAIN_ANNOTATION]: request });
  return cluster.create(JOBS, job, { dryRun, fieldManager: FIELD_MANAGER });
}

/** A jobgate that may not create Jobs deletes the old one and refuses the write, which leaves the create to us. */
async function createIfDeleted(cluster: Cluster, latest: Run, request: string, error: unknown): Promise<Job> {
  // The API server may retry a refused patch, and then it finds no Job.
  if (latest.isSuffixed || !hasStatus(error, 400, 403, 404) || (await cluster.get(JOBS, refOf(latest.job))))
    throw error;
  const created = await create(cluster, latest, request, false).catch((cause: unknown) => {
    throw new Error(`Job ${latest.name} was deleted, and creating it again failed: ${causeOf(cause)}`);
  });
  await restoreOwners(cluster, created, latest.job);
  return created;
}

function report(ref: NamespacedRef, latest: Run, job: Job): void {
  const { uid, role, hold } = runWithoutPods(job);
  if (uid === latest.uid || role !== 'run') {
    const because = wasUnseen(job) ? NOT_ANSWERING : `jobgate left Job ${nameOf(job)} without a run; its log says why`;
    decline(notRun(ref, because));
  } else {
    const state = hold ? 'is held until the way is clear' : 'starts';
    const bypass = wasUnseen(job) ? ['jobgate stopped answering just then, so no policy was applied to it.'] : [];
    printLines([
      `Job ${nameOf(job)} ${state}. To follow it: ${commandFor(hold ? 'status' : 'logs', ref)}${hold ? '' : ' -f'}`,
      ...bypass,
    ]);
  }
}
