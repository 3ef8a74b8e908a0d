import type { Cluster } from '../cluster/client.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { type NamespacedRef, nameOf } from '../cluster/metadata.ts';
import { selectorFor, selects } from '../cluster/selectors.ts';
import { BUNDLE_DEPLOYMENTS, type BundleDeployment } from './kinds.ts';
import { requestedRelease } from './names.ts';

/** Fleet's labels on what it deploys to the management cluster itself. */
const LOCAL_CLUSTER = { 'fleet.cattle.io/cluster-namespace': 'fleet-local', 'fleet.cattle.io/cluster': 'local' };
/** Helm's words, as Fleet copies them into a condition. */
const OWNERSHIP_ERROR = /invalid ownership metadata|cannot be imported into the current release/;

export function isLocal({ metadata }: BundleDeployment): boolean {
  return selects({ matchLabels: LOCAL_CLUSTER }, metadata.labels ?? {});
}

/** What a bundle asks of this very cluster. Only the management cluster can know, so finding none proves nothing. */
export async function localDeployment(cluster: Cluster, bundle: NamespacedRef): Promise<BundleDeployment | undefined> {
  const query = { labelSelector: selectorFor(LOCAL_CLUSTER), fieldSelector: `metadata.name=${bundle.name}` };
  const found = await cluster.list(BUNDLE_DEPLOYMENTS, query).catch(ignoreStatus(403, 404));
  return found?.find((each) => nameOf(each) === bundle.name && !each.metadata.deletionTimestamp);
}

/** The release that the agent last deployed, as `namespace/name`. Most failures leave it as it was. */
export function installedRelease({ status }: BundleDeployment): string | undefined {
  return status?.release?.split(':')[0] || undefined;
}

/** The agent does nothing for a deployment whose ID it has applied, whatever has become of the objects since. */
export function isApplied({ spec, status }: BundleDeployment): boolean {
  return Boolean(status?.appliedDeploymentID) && status?.appliedDeploymentID === spec?.deploymentID;
}

/** Present if Helm refused the requested release. Fleet does not retry that. The owner is absent if it is not Helm's. */
export function ownershipConflict(deployment: BundleDeployment): { owner?: NamespacedRef } | undefined {
  const conditions = deployment.status?.conditions ?? [];
  const message = conditions.find(
    (each) => each.status !== 'True' && OWNERSHIP_ERROR.test(each.message ?? ''),
  )?.message;
  if (!message) return undefined;
  // Helm names only the annotations that differ.
  const current = (key: string): string | undefined =>
    new RegExp(`/release-${key}" must equal "[^"]*": current value is "([-.a-z0-9]+)"`).exec(message)?.[1];
  const [name, namespace] = [current('name'), current('namespace')];
  if (!name && !namespace) return {};
  const wanted = requestedRelease(deployment);
  return { owner: { namespace: namespace ?? wanted.namespace, name: name ?? wanted.name } };
}
