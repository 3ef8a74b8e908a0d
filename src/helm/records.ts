import type { Cluster } from '../cluster/client.ts';
import { withMetadata } from '../cluster/edit.ts';
import { type Kind, metadataOf, SECRETS } from '../cluster/kinds.ts';
import {
  annotationOf,
  createdAt,
  formatRef,
  type KubeObject,
  labelOf,
  type NamespacedRef,
  refOf,
} from '../cluster/metadata.ts';
import { selectorFor } from '../cluster/selectors.ts';

export const RECORD_METADATA = metadataOf(SECRETS);
export const RECORD_LABELS = { owner: 'helm' };
/** The states in which an install, upgrade or rollback leaves a release's newest record. */
export const SETTLED_STATUSES = ['deployed', 'failed'];
export const RESOURCE_POLICY_ANNOTATION = 'helm.sh/resource-policy';

/** One revision of a Helm release, as the labels of its Secret tell it. */
export interface ReleaseRecord {
  release: NamespacedRef;
  revision: number;
  status: string;
  uid: string;
  secret: KubeObject;
}

export function recordName(release: string, revision: number): string {
  return `sh.helm.release.v1.${release}.v${revision}`;
}

export function recordOf(secret: KubeObject): ReleaseRecord | undefined {
  const name = labelOf(secret, 'name');
  const status = labelOf(secret, 'status');
  const revision = Number(labelOf(secret, 'version'));
  if (labelOf(secret, 'owner') !== 'helm' || !name || !status || !Number.isInteger(revision)) return undefined;
  const { namespace, name: secretName } = refOf(secret);
  if (secretName !== recordName(name, revision)) return undefined;
  return { release: { namespace, name }, revision, status, uid: secret.metadata.uid ?? '', secret };
}

/** A release's records, newest first. Reads no payload. */
export async function readRecords(
  cluster: Cluster,
  { namespace, name }: NamespacedRef,
  store: Kind = SECRETS,
): Promise<ReleaseRecord[]> {
  const labelSelector = selectorFor({ ...RECORD_LABELS, name });
  const secrets = await cluster.list(metadataOf(store), { namespace, labelSelector });
  return secrets.flatMap((secret) => recordOf(secret) ?? []).sort((a, b) => b.revision - a.revision);
}

export function isPending(status: string | undefined): boolean {
  return status?.startsWith('pending-') ?? false;
}

/** The release that Helm wrote on an object it manages. */
export function owningRelease(object: KubeObject): NamespacedRef | undefined {
  const name = annotationOf(object, 'meta.helm.sh/release-name');
  const namespace = annotationOf(object, 'meta.helm.sh/release-namespace') ?? refOf(object).namespace;
  return name ? { namespace, name } : undefined;
}

/** A manifest that Helm has only rendered has no annotation yet, but most charts label it with the release. */
export function releaseNameOf(object: KubeObject): string | undefined {
  return owningRelease(object)?.name ?? labelOf(object, 'app.kubernetes.io/instance');
}

/** A manifest with the name of its release, which Helm adds only as it writes the object. */
export function inRelease<T extends KubeObject>(manifest: T, name: string): T {
  return withMetadata(manifest, {}, { 'meta.helm.sh/release-name': name });
}

export function isOwnedBy(object: KubeObject, releases: NamespacedRef[]): boolean {
  const owner = owningRelease(object);
  return owner !== undefined && releases.some((each) => formatRef(each) === formatRef(owner));
}

/** When Helm last wrote a record. Its label `modifiedAt` may be that of an earlier revision. */
export function modifiedAt({ secret }: ReleaseRecord): number {
  return Math.max(
    createdAt(secret),
    ...(secret.metadata.managedFields ?? []).map(({ time }) => Date.parse(time ?? '') || 0),
  );
}
