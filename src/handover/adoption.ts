// What jobgate does to the objects that two releases share: it reserves them during a handover, and settles them after.
import type { Cluster } from '../cluster/client.ts';
import { hasStatus, ignoreStatus } from '../cluster/errors.ts';
import { SECRETS } from '../cluster/kinds.ts';
import { annotationOf, formatRef, type KubeObject, type NamespacedRef, refOf } from '../cluster/metadata.ts';
import { withServerSideApply } from '../helm/payload.ts';
import { isOwnedBy, owningRelease, readRecords } from '../helm/records.ts';
import { helmManagerOf, withHelmFieldsApplied } from './fields.ts';
import { describe, type Located, locate } from './locate.ts';
import { HANDED_OVER_ANNOTATION, isReservedFor, RESERVED_ANNOTATION } from './marks.ts';
import {
  type Credentials,
  confirmUnchanged,
  type Declared,
  type Release,
  type Rendered,
  readRendered,
} from './release.ts';

/** A Job cannot change, and the agent writes labels on a Namespace that no manifest has. */
const NEVER_APPLIED = ['batch/Job', '/Pod', '/Namespace'];

/** Reserves those of these objects that one of the owners has, and clears the way for either to deploy them. */
export async function reserve(
  actor: Cluster,
  objects: Located[],
  bundle: NamespacedRef,
  owners: NamespacedRef[],
): Promise<void> {
  for (const { served, live } of objects) {
    if (!live) continue;
    const isReserved = isReservedFor(live, bundle);
    if (!isReserved && !isOwnedBy(live, owners)) continue;
    const managedFields = withHelmFieldsApplied(live);
    if (isReserved && !managedFields) continue;
    const metadata = { annotations: { [RESERVED_ANNOTATION]: formatRef(bundle) }, managedFields };
    await actor.patch(served.kind, live, { metadata }).catch(ignoreStatus(404));
  }
}

/** Dates the handover of these objects. It comes before the old records go, which keep them until then. */
export async function markHandedOver(actor: Cluster, objects: Declared[], successor: NamespacedRef): Promise<void> {
  for (const { served, live } of await locate(actor, objects)) {
    if (!live || !isOwnedBy(live, [successor])) continue;
    // Whatever its version, since a workload's controller is writing its status just now.
    await actor.mark(served.kind, live, { annotations: { [HANDED_OVER_ANNOTATION]: new Date().toISOString() } });
  }
}

export interface Settlement {
  /** A release whose objects count as the successor's, since it may have been the last to write them. */
  previous?: Release;
  /** The bundle was applied server-side before the handover. */
  serverSide: boolean;
  /** Nothing shows that the agent wrote the release's record, so its manifest is not applied. */
  unobserved?: boolean;
}

export interface Settled {
  /** The objects that refused, which stay as they are. */
  refused: string[];
  hasEditedRecord: boolean;
}

/**
 * Leaves a deployed release as an ordinary upgrade would have: without the fields that only its predecessor declared,
 * and with the bundle's way of applying.
 */
export async function settle(
  { reader, actor }: Credentials,
  release: Release,
  { previous, serverSide, unobserved }: Settlement,
): Promise<Settled> {
  const owners = previous ? [release.ref, previous.ref] : [release.ref];
  const refused: string[] = [];
  for (const located of await locate(actor, await readRendered(reader, release))) {
    const { object, served, live } = located;
    if (!live || !(isOwnedBy(live, owners) || (await isLeftBehind(reader, live)))) continue;
    await confirmUnchanged(reader, release);
    const managedFields = withHelmFieldsApplied(live);
    let current = managedFields ? await actor.patch(served.kind, live, { metadata: { managedFields } }) : live;
    const isReserved = annotationOf(live, RESERVED_ANNOTATION) !== undefined;
    const wasShared =
      isReserved || previous?.objects.some(({ kind, name }) => kind === object.kind && name === object.name);
    if (wasShared && !unobserved && !NEVER_APPLIED.includes(`${object.group}/${object.kind}`)) {
      const applied = await applyAsHelm(actor, located, current, release.ref);
      if (applied) current = applied;
      else refused.push(describe(located));
    }
    if (isReserved) {
      const unreserved: Record<string, unknown> = { metadata: { annotations: { [RESERVED_ANNOTATION]: null } } };
      await actor.patch(served.kind, current, unreserved);
    }
  }
  // What refused this apply would refuse the agent's too.
  const mayRestore = serverSide && !unobserved && !release.appliesServerSide && refused.length === 0;
  return { refused, hasEditedRecord: mayRestore && (await restoreServerSideApply({ reader, actor }, release)) };
}

/** Never forces, and never creates. Resolves to nothing if the API server will not have it. */
async function applyAsHelm(
  actor: Cluster,
  { object, served }: Located<Rendered>,
  live: KubeObject,
  release: NamespacedRef,
): Promise<KubeObject | undefined> {
  const { uid, resourceVersion } = live.metadata;
  const declared = object.content.metadata;
  const metadata = {
    ...declared,
    name: object.name,
    namespace: served.namespaced ? object.namespace : undefined,
    uid,
    resourceVersion,
    labels: { ...declared.labels, 'app.kubernetes.io/managed-by': 'Helm' },
    annotations: {
      ...declared.annotations,
      'meta.helm.sh/release-name': release.name,
      'meta.helm.sh/release-namespace': release.namespace,
    },
  };
  const fieldManager = helmManagerOf(live);
  if (!fieldManager) return undefined;
  try {
    return await actor.apply(served.kind, { ...object.content, metadata }, { fieldManager });
  } catch (error) {
    // The API server answers 500 for a field that the type does not have, which a client-side patch lets pass.
    const isRefusal =
      hasStatus(error, 400, 403, 422) ||
      (hasStatus(error, 409, 500) && /^Apply failed|typed patch object/.test(error.message));
    if (!isRefusal) throw error;
    return undefined;
  }
}

/** Helm upgrades a release in the way that its newest record was applied. */
async function restoreServerSideApply({ reader, actor }: Credentials, release: Release): Promise<boolean> {
  const secret = await reader.get(SECRETS, refOf(release.newest.secret));
  await confirmUnchanged(reader, release);
  const data = secret && (await withServerSideApply(secret));
  if (secret && data) await actor.patch(SECRETS, secret, { data });
  return Boolean(data);
}

/** Reserved, and last written by a release that is gone: the agent has not deployed since a revert. */
async function isLeftBehind(reader: Cluster, live: KubeObject): Promise<boolean> {
  const owner = annotationOf(live, RESERVED_ANNOTATION) === undefined ? undefined : owningRelease(live);
  return owner !== undefined && (await readRecords(reader, owner)).length === 0;
}
