import PQueue from 'p-queue';
import { printable } from '../basics/text.ts';
import type { Cluster } from '../cluster/client.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { formatRef, type NamespacedRef, refOf } from '../cluster/metadata.ts';
import { type Judged, surveyGates } from '../gate/observe.ts';
import { readStanding } from '../gate/standing.ts';
import { describeGate, isTrouble } from '../gate/words.ts';
import { COMMAND_SETTINGS } from '../migrations/io/settings.ts';
import {
  describeFailure,
  durationOf,
  type Entry,
  formatDuration,
  MIGRATION_RESOURCES,
  type Migration,
  type MigrationStatus,
  statusOf,
} from '../migrations/model/migration.ts';
import { nextStatus } from '../migrations/report/status.ts';
import type { OutputFormat } from './flags.ts';
import {
  connect,
  type IncidentOptions,
  leaderWarning,
  parseMigration,
  requireNamespace,
  resolveMigration,
} from './incident.ts';
import { plural, printJson, printLines, table } from './output.ts';

interface StatusOptions extends IncidentOptions {
  output: OutputFormat;
}

/** Without a leader, this many migrations are read afresh at once. */
const AT_ONCE = 8;

/** What `--output json` prints of a migration. It leaves out what the leader keeps for itself. */
type Summary = NamespacedRef & Omit<MigrationStatus, 'settled' | 'observed' | 'replacing'> & { waiting: Waiting[] };

interface Waiting {
  workload: string;
  pods: number;
}

export async function statusCommand(argument: string | undefined, options: StatusOptions): Promise<void> {
  const cluster = connect(options);
  const named = argument === undefined ? undefined : await resolveMigration(cluster, parseMigration(argument, options));
  const { namespace } = named ?? options;
  const [stored, warning, gates] = await Promise.all([
    listMigrations(cluster, namespace, named?.name),
    leaderWarning(cluster, options),
    readGates(cluster, namespace),
  ]);
  const slots = new PQueue({ concurrency: AT_ONCE });
  const migrations = await Promise.all(
    stored.map(async (migration) => {
      // The leader wrote the same verdict a moment ago. Without one, what is stored may be old.
      const afresh = warning ? await slots.add(() => readAfresh(cluster, refOf(migration))) : undefined;
      return summaryOf(refOf(migration), afresh ?? statusOf(migration), gates);
    }),
  );
  const [first] = migrations;
  if (named && !first) throw new Error(`there is no Migration ${formatRef(named)}; jobgate status lists them`);
  if (namespace && !first) await requireNamespace(cluster, namespace);
  // The table says what any other pod waits for.
  const troubles = gates.filter(
    (each) => each.decision.do === 'wait' && (!('on' in each.decision) || isTrouble(each, Date.now())),
  );

  if (warning) console.error(printable(`warning: ${warning}`));
  if (options.output === 'json') return printJson(named ? first : { migrations });
  if (!first) printLines([namespace ? `No migrations in namespace ${namespace}.` : 'No migrations.']);
  else printLines(named ? describeOne(first) : describeAll(migrations));
  if (!named) printLines(troubles.map(describeGate));
}

/** A list even for one name, because only then does a 404 mean that the CRD is missing. */
async function listMigrations(cluster: Cluster, namespace?: string, name?: string): Promise<Migration[]> {
  const migrations = await cluster
    .list(MIGRATION_RESOURCES, { namespace, fieldSelector: name && `metadata.name=${name}` })
    .catch(ignoreStatus(404));
  if (!migrations) throw new Error("the Migration resource is not installed; jobgate's chart installs it");
  return migrations;
}

async function readGates(cluster: Cluster, namespace: string | undefined): Promise<Judged[]> {
  return (await surveyGates(cluster, namespace, COMMAND_SETTINGS).catch(ignoreStatus(403, 404))) ?? [];
}

async function readAfresh(cluster: Cluster, ref: NamespacedRef): Promise<MigrationStatus | undefined> {
  const { snapshot, assessment } = (await readStanding(cluster, ref, COMMAND_SETTINGS).catch(ignoreStatus(403))) ?? {};
  return snapshot && assessment && nextStatus(assessment, { ledger: assessment.ledger, actions: [] }, snapshot);
}

function summaryOf(
  ref: NamespacedRef,
  { settled, observed, replacing, conditions = [], history = [], ...status }: MigrationStatus,
  gates: Judged[],
): Summary {
  const waiting = gates
    .filter(
      ({ version, decision }) =>
        refOf(version.first).namespace === ref.namespace && 'on' in decision && decision.on.names[0] === ref.name,
    )
    .map(({ version }) => ({ workload: version.workload, pods: version.gated.length }));
  const entries = history.map(({ work, rerun, inputs, installation, shownBy, request, ...entry }) => entry);
  return { ...ref, ...status, conditions, history: entries, waiting };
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
