import type { Cluster } from '../cluster/client.ts';
import { hasStatus, ignoreStatus } from '../cluster/errors.ts';
import { JOBS, NAMESPACES } from '../cluster/kinds.ts';
import { formatRef, type NamespacedRef, refOf } from '../cluster/metadata.ts';
import { readLabelledPods } from '../gate/observe.ts';
import { type Cohort, cohortsOf, selectsName, workloadOf } from '../gate/pods.ts';
import { decode } from '../migrations/model/codec.ts';
import {
  describeFailure,
  durationOf,
  type Entry,
  formatDuration,
  MIGRATION_RESOURCES,
  type Migration,
  type MigrationStatus,
  statusOf,
} from '../migrations/report/migration.ts';
import type { OutputFormat } from './flags.ts';
import { connect, type IncidentOptions, parseMigration } from './incident.ts';
import { plural, printJson, printLines, table } from './output.ts';

interface StatusOptions extends IncidentOptions {
  output: OutputFormat;
}

/** What `--output json` prints of a migration. It leaves out what the worker keeps for itself. */
type Summary = NamespacedRef & Omit<MigrationStatus, 'settled'> & { waiting: { workload: string; pods: number }[] };

export async function statusCommand(argument: string | undefined, options: StatusOptions): Promise<void> {
  const named = argument === undefined ? undefined : parseMigration(argument, options);
  const { namespace } = named ?? options;
  const cluster = connect(options);
  const found = await readSummaries(cluster, namespace, named?.name);
  // A Job whose name carries a revision belongs to a migration of a shorter name.
  const job = named && found.length === 0 ? await cluster.get(JOBS, named).catch(ignoreStatus(403)) : undefined;
  const migrations =
    job && !decode(job).isRenamed ? await readSummaries(cluster, namespace, decode(job).migration) : found;
  const [first] = migrations;
  if (named && !first) throw new Error(`there is no Migration ${formatRef(named)}; jobgate status lists them`);
  // A mistyped namespace would pass for one without migrations.
  if (namespace && !first && (await cluster.get(NAMESPACES, { name: namespace }).catch(() => null)) === undefined)
    throw new Error(`namespace ${namespace} does not exist`);

  if (options.output === 'json') printJson(named ? first : { migrations });
  else if (!first) printLines([namespace ? `No migrations in namespace ${namespace}.` : 'No migrations.']);
  else printLines(named ? describeOne(first) : describeAll(migrations));
}

/** A list even for one name, because only then does a 404 mean that the CRD is missing. */
async function readSummaries(cluster: Cluster, namespace?: string, name?: string): Promise<Summary[]> {
  try {
    const fieldSelector = name && `metadata.name=${name}`;
    const [migrations, pods = []] = await Promise.all([
      cluster.list(MIGRATION_RESOURCES, { namespace, fieldSelector }),
      readLabelledPods(cluster, namespace).catch(ignoreStatus(403)),
    ]);
    const cohorts = cohortsOf(pods);
    return migrations.map((migration) => summaryOf(migration, cohorts));
  } catch (error) {
    if (!hasStatus(error, 404)) throw error;
    throw new Error("the Migration resource is not installed, so no history is kept; jobgate's chart installs it");
  }
}

function summaryOf(migration: Migration, cohorts: Cohort[]): Summary {
  const { settled, conditions = [], history = [], ...status } = statusOf(migration);
  const ref = refOf(migration);
  const isReady = conditions.some(({ type, status: value }) => type === 'Ready' && value === 'True');
  const waiting = cohorts
    .filter(
      ({ selector, pods: [pod] }) =>
        !isReady &&
        refOf(pod).namespace === ref.namespace &&
        [ref.name, history[0]?.job ?? ''].some((name) => selectsName(selector, name)),
    )
    .map(({ pods }) => ({ workload: workloadOf(pods[0]), pods: pods.length }));
  return { ...ref, ...status, conditions, history, waiting };
}

function describeWaiting({ waiting }: Summary): string {
  return waiting.map(({ workload, pods }) => `${workload} (${plural(pods, 'pod')})`).join(', ');
}

function describeAll(migrations: Summary[]): string[] {
  const waits = migrations
    .filter(({ waiting }) => waiting.length > 0)
    .map((each) => `Waiting for ${formatRef(each)}: ${describeWaiting(each)}`);
  const rows = table(
    ['NAMESPACE', 'NAME', 'PHASE', 'IMAGE', 'REVISION', 'STARTED', 'DURATION'],
    migrations.map((each) => [
      each.namespace,
      each.name,
      each.phase,
      each.image,
      each.revision,
      ageOf(each.startedAt),
      each.duration,
    ]),
  );
  return waits.length > 0 ? [...rows, '', ...waits] : rows;
}

function describeOne(summary: Summary): string[] {
  const { namespace, name, phase, since, conditions = [], history = [], waiting } = summary;
  const fields = [
    ['Migration', formatRef({ namespace, name })],
    ['Phase', phase ? `${phase}, since ${since}` : 'Unknown'],
    ...conditions.map(({ type, status, message }) => [type, message ? `${status}: ${message}` : status]),
    ...(waiting.length > 0 ? [['Waiting', describeWaiting(summary)]] : []),
  ];
  const [heading = '', ...rows] = table(
    ['JOB', 'RESULT', 'IMAGE', 'REVISION', 'STARTED', 'DURATION', 'REASON', 'REQUESTER'],
    history.map((entry) => [
      entry.job,
      entry.result ?? entry.phase ?? 'Unfinished',
      entry.images?.join(','),
      entry.revision,
      ageOf(entry.startedAt),
      formatDuration(durationOf(entry)),
      entry.reason,
      entry.requester,
    ]),
  );
  return [
    ...fields.map(([label, value]) => `${`${label}: `.padEnd(12)}${value}`),
    ...(history.length > 0 ? ['', heading] : []),
    ...history.flatMap((entry, index) => [rows[index] ?? '', ...detailsOf(entry)]),
  ];
}

function detailsOf({ changes = [], failure }: Entry): string[] {
  const reason = failure?.container && failure.reason ? ` (${failure.reason})` : '';
  const cause = failure?.container ? describeFailure(failure) + reason : failure?.reason;
  return [
    ...changes.map((path) => `  changed  ${path}`),
    ...(cause ? [`  failed   ${cause}`] : []),
    ...(failure?.message?.split('\n') ?? []).map((line) => `  said     ${line}`),
  ];
}

function ageOf(time: string | undefined): string | undefined {
  return formatDuration(Math.max(0, (Date.now() - Date.parse(time ?? '')) / 1000));
}
