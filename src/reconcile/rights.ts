// The leader takes its rights in a namespace when that is enabled, and gives them up once nothing waits there.
import type { Coverage } from '../admission/coverage.ts';
import type { Grants } from '../admission/grants.ts';
import { WorkQueue } from '../basics/queue.ts';
import type { Cluster } from '../cluster/client.ts';
import { follow } from '../cluster/follow.ts';
import { JOBS, metadataOf, NAMESPACES, type ObjectOf, PODS, WEBHOOK_CONFIGURATIONS } from '../cluster/kinds.ts';
import { known } from '../cluster/lookup.ts';
import { type KubeObject, nameOf } from '../cluster/metadata.ts';
import { isGated } from '../gate/pods.ts';
import { NAME_LABEL, WAIT_FOR_LABEL } from '../migrations/keys.ts';
import { endOfJob } from '../migrations/model/job.ts';
import { MIGRATION_RESOURCES, statusOf } from '../migrations/model/migration.ts';
import type { Reporter } from './reporter.ts';

/** Nothing tells this worker that a run has ended in a namespace that has lost its label. */
const LEAVING_MS = 3000;

export interface RightsSettings {
  grants: Grants;
  coverage: Coverage;
  webhookConfiguration: string;
}

export async function keepRights(
  cluster: Cluster,
  { grants, coverage, webhookConfiguration }: RightsSettings,
  { log, count }: Reporter,
  signal: AbortSignal,
): Promise<void> {
  const handle = async (namespace: string): Promise<number | undefined> => {
    const found = await cluster.get(NAMESPACES, { name: namespace });
    if (!found || found.metadata.deletionTimestamp) return undefined;
    if (await coverage.selects(cluster, known(found)))
      return (await grants.obtain(cluster, namespace, true)) ? undefined : LEAVING_MS;
    if (!grants.has(namespace)) return undefined;
    if (await isAnythingWaiting(cluster, namespace)) return LEAVING_MS;
    await grants.giveUp(cluster, namespace);
    log.info({ namespace }, 'gave up its rights in a namespace that is no longer enabled');
    return undefined;
  };
  const queue = new WorkQueue(
    { name: 'rights', handle, concurrency: 4, maxBackoffMs: 30_000, onFailure: () => count('failure') },
    log,
  );
  const add = (namespace: string): void => queue.add(namespace);

  // A new selector may enable any namespace, so each version of the webhook configuration lists them again.
  let listing = new AbortController();
  const onConfiguration = (configuration: ObjectOf<typeof WEBHOOK_CONFIGURATIONS.mutate>): void => {
    listing.abort();
    listing = new AbortController();
    const onObject = (namespace: KubeObject): void => {
      if (coverage.selectsIn(configuration, namespace) !== grants.has(nameOf(namespace))) add(nameOf(namespace));
    };
    void follow(cluster, { kind: metadataOf(NAMESPACES), query: {}, onObject }, log, listing.signal);
  };

  grants.on('revoked', add);
  const query = { fieldSelector: `metadata.name=${webhookConfiguration}` };
  await Promise.all([
    queue.run(signal),
    follow(cluster, { kind: WEBHOOK_CONFIGURATIONS.mutate, query, onObject: onConfiguration }, log, signal),
  ]);
  listing.abort();
  grants.off('revoked', add);
}

async function isAnythingWaiting(cluster: Cluster, namespace: string): Promise<boolean> {
  const found = await Promise.all([
    cluster.find(JOBS, { namespace, labelSelector: NAME_LABEL }, (job) => !endOfJob(job)),
    cluster.find(PODS, { namespace, labelSelector: WAIT_FOR_LABEL }, isGated),
    cluster.find(MIGRATION_RESOURCES, { namespace }, (migration) => statusOf(migration).replacing !== undefined),
  ]);
  return found.some(Boolean);
}
