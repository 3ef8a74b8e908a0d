// What the commands for an incident share: naming a migration, reading it, and saying no.
import { Cluster } from '../cluster/client.ts';
import { userCredentials } from '../cluster/credentials.ts';
import { ignoreStatus, isConflict } from '../cluster/errors.ts';
import { JOBS, metadataOf, NAMESPACES } from '../cluster/kinds.ts';
import { LEASE_NAME, LEASE_TIMING, LEASES } from '../cluster/lease.ts';
import { formatRef, type NamespacedRef, parseRef, timestampOf } from '../cluster/metadata.ts';
import { readStanding } from '../gate/standing.ts';
import type { Assessment } from '../migrations/decide/state.ts';
import type { Gathered } from '../migrations/io/gather.ts';
import { COMMAND_SETTINGS } from '../migrations/io/settings.ts';
import { migrationOf } from '../migrations/model/declared.ts';
import { isJobName } from '../migrations/model/name.ts';
import type { Deed } from '../migrations/report/events.ts';
import { convert } from '../migrations/upgrade/convert.ts';
import { reconcile } from '../reconcile/migration.ts';
import type { ClusterOptions } from './flags.ts';
import { printLines } from './output.ts';

export interface IncidentOptions extends ClusterOptions {
  namespace?: string;
  yes?: boolean;
  jobgateNamespace: string;
}

export const ONLY_A_PLAN = 'Nothing was changed. Add --yes to carry this out.';

export function connect(options: ClusterOptions): Cluster {
  return Cluster.connect(userCredentials(options));
}

/** The context's namespace is never assumed, because these commands start and stop migrations. */
export function parseMigration(text: string, { namespace }: IncidentOptions): NamespacedRef {
  const ref = parseRef(namespace && !text.includes('/') ? `${namespace}/${text}` : text);
  if (!ref) throw new Error(`"${text}" must have the form NAMESPACE/NAME, or come with --namespace`);
  if (!isJobName(ref.name) || !isJobName(ref.namespace)) throw new Error(`"${text}" is not a valid name`);
  if (namespace && namespace !== ref.namespace) throw new Error(`${text} is not in namespace ${namespace}`);
  return ref;
}

/** A declared Job's own name leads to its migration too. */
export async function resolveMigration(cluster: Cluster, ref: NamespacedRef): Promise<NamespacedRef> {
  const job = await cluster.get(metadataOf(JOBS), ref).catch(ignoreStatus(403));
  return job ? { ...ref, name: migrationOf(job) } : ref;
}

export async function readNamed(
  cluster: Cluster,
  given: NamespacedRef,
): Promise<{ snapshot: Gathered; assessment: Assessment }> {
  const standing = await readStanding(cluster, await resolveMigration(cluster, given), COMMAND_SETTINGS);
  const { migration, declared } = standing.snapshot;
  if (!migration && declared.length === 0)
    throw new Error(`there is no migration ${formatRef(given)}; jobgate status lists them`);
  return standing;
}

/** A mistyped namespace must not pass for one without migrations. */
export async function requireNamespace(cluster: Cluster, name: string): Promise<void> {
  if ((await cluster.get(metadataOf(NAMESPACES), { name }).catch(() => null)) === undefined)
    throw new Error(`namespace ${name} does not exist`);
}

/** What to say if no replica of jobgate leads. Nothing, if one does or the Lease may not be read. */
export async function leaderWarning(
  cluster: Cluster,
  { jobgateNamespace }: IncidentOptions,
): Promise<string | undefined> {
  const lease = await cluster.get(LEASES, { namespace: jobgateNamespace, name: LEASE_NAME }).catch(() => null);
  const { holderIdentity, renewTime } = lease?.spec ?? {};
  if (lease === null || (holderIdentity && Date.now() - Date.parse(renewTime ?? '') < LEASE_TIMING.durationMs))
    return undefined;
  return `jobgate has had no leader in namespace ${jobgateNamespace}${renewTime ? ` since ${timestampOf(Date.parse(renewTime))}` : ''}, so no run starts and no gate opens. To do that yourself: jobgate resume --yes`;
}

/** Takes one of the leader's looks at a migration, with the user's own rights. */
export async function standIn(cluster: Cluster, ref: NamespacedRef): Promise<void> {
  const settings = { ...COMMAND_SETTINGS, historyDays: Number.POSITIVE_INFINITY, adopts: async () => true };
  const listener = { tell: ({ message }: Deed) => printLines([`${message}.`]), recorded: () => undefined };
  try {
    await convert(cluster, ref, settings);
    await reconcile(cluster, ref, settings, listener);
  } catch (error) {
    if (!isConflict(error)) throw error instanceof Error && error.cause ? error.cause : error;
  }
}

export function decline(...lines: string[]): void {
  printLines(lines);
  process.exitCode = 1;
}
