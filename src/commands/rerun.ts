// Asks the webhook for one more run, so that the cluster's policies apply as they do to an installer's write.
import { randomUUID } from 'node:crypto';
import { causeOf } from '../basics/errors.ts';
import type { Job } from '../cluster/kinds.ts';
import { formatRef, type NamespacedRef } from '../cluster/metadata.ts';
import { REPLACE } from '../migrations/io/replace.ts';
import { SUFFIX } from '../migrations/io/suffix.ts';
import { requestIn } from '../migrations/model/codec.ts';
import { CONCURRENCY_ANNOTATION } from '../migrations/model/keys.ts';
import { unfinishedIn } from '../migrations/model/lineage.ts';
import { readWithoutPods, type StoredJob } from '../migrations/model/members.ts';
import { containersOf } from '../migrations/model/pods.ts';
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

export async function rerunCommand(argument: string, options: IncidentOptions): Promise<void> {
  const ref = parseMigration(argument, options);
  const cluster = connect(options);
  const lineage = await readNamedMigration(cluster, ref);
  const latest = latestIn(lineage, ref);
  const request = randomUUID();
  const ask = (dryRun: boolean): Promise<Job> =>
    (latest.isRenamed ? SUFFIX : REPLACE).askAgain(cluster, latest, request, dryRun);

  try {
    if (wasUnseen(await ask(true))) return decline(notRun(ref, NOT_ANSWERING));
    const images = containersOf(latest.job).containers?.map(({ image }) => image) ?? [];
    printLines([
      `Migration ${formatRef(ref)}`,
      ...unfinishedIn(lineage).map((run) => `  meet    ${describeMember(run)}, as ${CONCURRENCY_ANNOTATION} says`),
      ...(latest.isRenamed ? [] : [`  replace ${describeMember(latest)}`]),
      `  run     ${images.join(', ')} once more`,
    ]);
    if (!options.yes) return printLines([ONLY_A_PLAN]);
    report(ref, latest, await ask(false));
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
  return requestIn(job) !== undefined;
}

function report(ref: NamespacedRef, latest: StoredJob, job: Job): void {
  const admitted = readWithoutPods(job);
  if (admitted.uid === latest.uid || admitted.is !== 'execution') {
    const because = wasUnseen(job)
      ? NOT_ANSWERING
      : `jobgate left Job ${admitted.name} without a run; its log says why`;
    decline(notRun(ref, because));
  } else {
    const { hold } = admitted;
    const state = hold ? 'is held until no earlier run is at work' : 'starts';
    const bypass = wasUnseen(job) ? ['jobgate stopped answering just then, so no policy was applied to it.'] : [];
    printLines([
      `Job ${admitted.name} ${state}. To follow it: ${commandFor(hold ? 'status' : 'logs', ref)}${hold ? '' : ' -f'}`,
      ...bypass,
    ]);
  }
}
