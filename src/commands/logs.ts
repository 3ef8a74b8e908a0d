import { once } from 'node:events';
import { setTimeout } from 'node:timers/promises';
import { stripVTControlCharacters } from 'node:util';
import { printable } from '../basics/text.ts';
import type { Cluster } from '../cluster/client.ts';
import { PODS, type Pod } from '../cluster/kinds.ts';
import { createdAt, formatRef, nameOf, refOf } from '../cluster/metadata.ts';
import type { Entry } from '../migrations/model/migration.ts';
import { type ContainerStatus, containersOf, failureIn, isLive, workingNames } from '../migrations/model/pods.ts';
import { podsOf } from '../migrations/model/run.ts';
import { jobOf, type Snapshot } from '../migrations/model/snapshot.ts';
import { connect, type IncidentOptions, parseMigration, readNamed } from './incident.ts';

const START_POLL_MS = 500;

interface LogsOptions extends IncidentOptions {
  failed?: boolean;
  follow?: boolean;
  tailLines?: number;
}

export async function logsCommand(argument: string, options: LogsOptions): Promise<void> {
  const cluster = connect(options);
  const { snapshot, assessment } = await readNamed(cluster, parseMigration(argument, options));
  const { history } = assessment.ledger;
  const entry = history.find(({ startedAt, result, failure }) =>
    options.failed ? result === 'Failed' || failure : startedAt,
  );
  if (!entry) throw new Error(`no run of ${formatRef(snapshot.ref)} has ${options.failed ? 'failed' : 'started'}`);
  await printLogs(cluster, entry, snapshot, options);
}

export async function printLogs(
  cluster: Cluster,
  entry: Entry,
  snapshot: Snapshot,
  options: Omit<LogsOptions, keyof IncidentOptions>,
): Promise<void> {
  const pods = podsOf(entry, snapshot.pods).sort((a, b) => createdAt(b) - createdAt(a));
  if (!pods[0]) return printLastLines(entry);
  const job = jobOf(snapshot, entry);
  const run = { name: entry.job, working: workingNames(job ? containersOf(job) : pods[0].spec, snapshot.sidecars) };
  const failed = options.failed ? pods.find((pod) => failureIn([pod], run.working)) : undefined;
  let pod = failed ?? pods[0];
  const culprit = failed && failureIn([failed], run.working)?.container;
  let isAnyShown = false;
  for (const container of culprit ? [culprit] : run.working) {
    if (options.follow) pod = await untilStarted(cluster, pod, container);
    if (!hasStarted(pod, container)) continue;
    isAnyShown = true;
    // A container that was restarted has its failure in the log of its previous life.
    const previous = culprit !== undefined && !statusIn(pod, container)?.state?.terminated;
    const others = pods.length > 1 ? `, one of its ${pods.length} pods` : '';
    console.error(printable(`Job ${run.name}: container ${container} of pod ${nameOf(pod)}${others}`));
    for await (const line of cluster.logs(refOf(pod), {
      container,
      previous,
      follow: options.follow,
      tailLines: options.tailLines,
    })) {
      if (!process.stdout.write(`${asText(line)}\n`) && !(await isStillRead())) return;
    }
  }
  if (!isAnyShown) throw new Error(`pod ${nameOf(pod)} has started no container; kubectl describe pod says why`);
}

function printLastLines({ job, result, failure }: Entry): void {
  if (!result) throw new Error(`Job ${job} has no pod yet; kubectl describe job says why`);
  if (!failure?.message) throw new Error(`the pods of Job ${job} are gone, and its logs with them`);
  console.error(printable(`Job ${job}: its pod is gone. These are the last words of container ${failure.container}`));
  process.stdout.write(`${failure.message.split('\n').map(asText).join('\n')}\n`);
}

function statusIn({ status }: Pod, container: string): ContainerStatus | undefined {
  const all = [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])];
  return all.find(({ name }) => name === container);
}

function hasStarted(pod: Pod, container: string): boolean {
  const { state, lastState } = statusIn(pod, container) ?? {};
  return Boolean(state?.running ?? state?.terminated ?? lastState?.terminated);
}

/** Also resolves once the container can no longer start. */
async function untilStarted(cluster: Cluster, first: Pod, container: string): Promise<Pod> {
  let pod = first;
  while (!hasStarted(pod, container) && isLive(pod, Date.now())) {
    await setTimeout(START_POLL_MS);
    const current = await cluster.get(PODS, refOf(pod));
    if (!current) throw new Error(`pod ${nameOf(pod)} was deleted`);
    pod = current;
  }
  return pod;
}

/** Whoever wrote the migration chose these bytes, so the terminal gets no control character but a tab. */
function asText(line: string): string {
  return stripVTControlCharacters(line).replace(/\r$/, '').split('\t').map(printable).join('\t');
}

/** Waits for a slow reader. One that has left, as `head` does, ends the command. */
async function isStillRead(): Promise<boolean> {
  if (process.stdout.destroyed) return false;
  return once(process.stdout, 'drain').then(
    () => true,
    () => false,
  );
}
