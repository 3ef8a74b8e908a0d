import { once } from 'node:events';
import { setTimeout } from 'node:timers/promises';
import { stripVTControlCharacters } from 'node:util';
import { printable } from '../basics/text.ts';
import type { Cluster } from '../cluster/client.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { PODS, type Pod } from '../cluster/kinds.ts';
import { createdAt, formatRef, type NamespacedRef, nameOf, refOf } from '../cluster/metadata.ts';
import { readMigration, readPodsOf } from '../migrations/io/observe.ts';
import { executionsIn, migrationIn } from '../migrations/model/lineage.ts';
import { isFinished, type Run } from '../migrations/model/members.ts';
import { DEFAULT_SIDECARS, failureIn, isLive } from '../migrations/model/pods.ts';
import { MIGRATION_RESOURCES, statusOf } from '../migrations/report/migration.ts';
import { connect, type IncidentOptions, parseMigration, readNamedMigration } from './incident.ts';

const START_POLL_MS = 500;

interface LogsOptions extends IncidentOptions {
  failed?: boolean;
  follow?: boolean;
  tailLines?: number;
}

export async function logsCommand(argument: string, options: LogsOptions): Promise<void> {
  const ref = parseMigration(argument, options);
  await printLogs(connect(options), ref, options);
}

export async function printLogs(cluster: Cluster, ref: NamespacedRef, options: LogsOptions): Promise<void> {
  const { run, pods } = await findRun(cluster, ref, options.failed === true);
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

/** The latest run that was free to start, or the latest with a failure. Its pods come newest first. */
async function findRun(
  cluster: Cluster,
  ref: NamespacedRef,
  wantsFailure: boolean,
): Promise<{ run: Run; pods: [Pod, ...Pod[]] }> {
  const reading = { sidecars: DEFAULT_SIDECARS, withDeclared: true, withEnded: true };
  const named = { ...ref, name: migrationIn(await readNamedMigration(cluster, ref)) ?? ref.name };
  const [lineages, migration] = await Promise.all([
    readMigration(cluster, named, reading),
    cluster.get(MIGRATION_RESOURCES, named).catch(ignoreStatus(403)),
  ]);
  const history = statusOf(migration).history ?? [];
  const orphans = lineages.flatMap((each) => each.orphans);
  if (lineages.every(({ jobs }) => jobs.length === 0) && orphans.length + history.length === 0)
    throw new Error(`there is no migration ${formatRef(ref)}`);
  const jobs = lineages.flatMap(executionsIn).filter(({ phase }) => phase !== 'Queued');
  // An orphan is older than any Job of its second, since that Job took its place.
  const parted = orphans.filter(({ uid }) => !jobs.some((job) => job.uid === uid));
  const runs = [...jobs, ...parted].sort((a, b) => (b.startedAt ?? '').localeCompare(a.startedAt ?? ''));
  // The record knows of runs that are gone. An older run's log must not pass for theirs.
  const recorded = history.find(({ result, startedAt }) => (wantsFailure ? result === 'Failed' : startedAt));
  const isRecordedGone = recorded && !runs.some(({ uid }) => uid === recorded.uid);

  for (const run of runs) {
    if (isRecordedGone && (run.startedAt ?? '') < (recorded.createdAt ?? '')) break;
    if (wantsFailure && run.phase === 'Succeeded') continue;
    const [newest, ...older] = (await readPodsOf(cluster, ref.namespace, run.uid)).sort(
      (a, b) => createdAt(b) - createdAt(a),
    );
    const hasFailure = run.phase === 'Failed' || (newest && failureIn([newest, ...older], run.working));
    if (wantsFailure && !hasFailure) continue;
    if (newest) return { run, pods: [newest, ...older] };
    if (isFinished(run)) throw new Error(`the pods of Job ${run.name} are gone, and its logs with them`);
    throw new Error(`Job ${run.name} has no pod yet; kubectl describe job says why`);
  }
  if (!recorded) throw new Error(`no run of ${formatRef(ref)} has ${wantsFailure ? 'failed' : 'started'}`);
  const advice = recorded.result === 'Failed' ? '; jobgate.io/failed-pods: Keep keeps those of a replaced Job' : '';
  throw new Error(`the pods of Job ${recorded.job} are gone, and its logs with them${advice}`);
}

type ContainerStatus = NonNullable<NonNullable<Pod['status']>['containerStatuses']>[number];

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
