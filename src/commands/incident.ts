// What the commands for an incident share: naming a migration, reading it, and saying no.
import { Cluster } from '../cluster/client.ts';
import { userCredentials } from '../cluster/credentials.ts';
import { formatRef, type NamespacedRef, parseRef } from '../cluster/metadata.ts';
import { readNamed } from '../migrations/io/observe.ts';
import type { Lineage } from '../migrations/model/lineage.ts';
import type { Member, StoredJob } from '../migrations/model/members.ts';
import { isJobName } from '../migrations/model/name.ts';
import { DEFAULT_SIDECARS } from '../migrations/model/pods.ts';
import type { ClusterOptions } from './flags.ts';
import { printLines } from './output.ts';

export interface IncidentOptions extends ClusterOptions {
  namespace?: string;
  yes?: boolean;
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

/** Reads Jobs and pods, never the Migration, so that it works without jobgate and without the CRD. */
export async function readNamedMigration(cluster: Cluster, ref: NamespacedRef): Promise<Lineage> {
  const lineage = await readNamed(cluster, ref, { sidecars: DEFAULT_SIDECARS, withDeclared: true, withEnded: true });
  const renamed = lineage.jobs.find(({ name, isRenamed }) => isRenamed && name === ref.name);
  if (!renamed) return lineage;
  const declared = formatRef({ ...ref, name: renamed.declaredName });
  throw new Error(`Job ${ref.name} is one run of the migration ${declared}; give that name instead`);
}

/** The Job that holds the migration's current content. */
export function latestIn({ jobs }: Lineage, ref: NamespacedRef, advice = ''): StoredJob {
  const [latest] = jobs;
  if (!latest) throw new Error(`there is no Job of a migration ${formatRef(ref)}${advice}`);
  return latest;
}

/** As in `Job db-migrate (Running)`. */
export function describeMember(member: Member): string {
  if (member.is === 'stand-in') return `Job ${member.name} (which has no pods)`;
  return `${member.is === 'orphan' ? `pod ${member.pods[0]?.metadata.name}` : `Job ${member.name}`} (${member.phase})`;
}

export function decline(...lines: string[]): void {
  printLines(lines);
  process.exitCode = 1;
}
