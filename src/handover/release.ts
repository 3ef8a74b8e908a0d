import * as v from 'valibot';
import { checked, jsonObject, MalformedError, optionalString } from '../basics/wire.ts';
import type { Cluster } from '../cluster/client.ts';
import { groupOf } from '../cluster/discovery.ts';
import { SECRETS } from '../cluster/kinds.ts';
import { formatRef, type NamespacedRef, refOf } from '../cluster/metadata.ts';
import { bundleOf, keepsResources } from '../fleet/bundle.ts';
import { type Payload, readPayload } from '../helm/payload.ts';
import {
  isPending,
  RESOURCE_POLICY_ANNOTATION,
  type ReleaseRecord,
  readRecords,
  SETTLED_STATUSES,
} from '../helm/records.ts';
import { readManifests } from '../manifests/read.ts';

const declaredSchema = v.object({
  metadata: v.object({
    name: optionalString,
    namespace: optionalString,
    labels: v.nullish(jsonObject),
    annotations: v.nullish(jsonObject),
  }),
});

export interface Identity {
  group: string;
  kind: string;
  /** In a manifest it is the release's, unless one is given, and means nothing for a cluster-scoped kind. */
  namespace: string;
  name: string;
}

/** Deleting one of these destroys data, or other objects, that no manifest can bring back. */
const PRECIOUS_KINDS = [
  'apiextensions.k8s.io/CustomResourceDefinition',
  '/Namespace',
  '/PersistentVolumeClaim',
  '/PersistentVolume',
];

export function isPrecious({ group, kind }: Identity): boolean {
  return PRECIOUS_KINDS.includes(`${group}/${kind}`);
}

/** No other kind of Kubernetes' own has claims that outlive a pod. */
export function mayOwnClaims({ group, kind }: Identity): boolean {
  return kind === 'StatefulSet' || (group.includes('.') && !group.endsWith('.k8s.io'));
}

export function mayHoldData(object: Identity): boolean {
  return isPrecious(object) || mayOwnClaims(object);
}

/** Where the scope of the object's kind is not known, pass `false` to match it in any namespace. */
export function declares(
  objects: Identity[],
  object: Identity,
  isNamespaced: boolean = object.namespace !== '',
): boolean {
  return objects.some(
    ({ group, kind, namespace, name }) =>
      group === object.group &&
      kind === object.kind &&
      name === object.name &&
      (!isNamespaced || namespace === object.namespace),
  );
}

/** An object as a manifest names it. None of its contents is kept. */
export interface Declared extends Identity {
  apiVersion: string;
  hasResourcePolicy: boolean;
}

export interface Rendered extends Declared {
  content: v.InferInput<typeof declaredSchema>;
}

/** What a handover needs to know about a release. */
export interface Release {
  ref: NamespacedRef;
  newest: ReleaseRecord;
  /** Newest first. */
  records: ReleaseRecord[];
  bundle?: NamespacedRef;
  installedAt: number;
  deployedAt: number;
  keepsResources: boolean;
  hasDeleteHooks: boolean;
  /** As `Kind/name`. */
  hooks: string[];
  appliesServerSide: boolean;
  /** Those of the newest revision, and of the last good one. */
  objects: Declared[];
  /** Those of the newest revision alone. */
  latest: Declared[];
}

export interface Credentials {
  /** Reads release records. */
  reader: Cluster;
  /** Reads and writes the release's objects, and writes its records. No stronger identity is ever tried. */
  actor: Cluster;
}

export const UNINSTALLING = 'uninstalling';

/** Whether a release whose newest record has this status may be the wanted one. */
export function isStanding(status: string): boolean {
  return SETTLED_STATUSES.includes(status) || isPending(status);
}

/** A release moved on while it was being worked on. The work starts again. */
export class OvertakenError extends Error {}

export async function confirmUnchanged(reader: Cluster, { ref, newest }: Release): Promise<void> {
  const [current] = await readRecords(reader, ref);
  if (current?.uid !== newest.uid || current.status !== newest.status) {
    throw new OvertakenError(`release ${formatRef(ref)} changed during the retirement`);
  }
}

/** Throws MalformedError if any part of the release cannot be understood. */
export async function readRelease(cluster: Cluster, ref: NamespacedRef): Promise<Release | undefined> {
  const records = await readRecords(cluster, ref);
  const [newest] = records;
  if (!newest) return undefined;
  try {
    const payload = await payloadOf(cluster, newest);
    // After a failed upgrade, the objects of the last good revision are still there.
    const lastGood = records.find(({ status }) => status === 'deployed');
    const earlier = lastGood && lastGood !== newest ? [await payloadOf(cluster, lastGood)] : [];
    const payloads = [payload, ...earlier];
    const latest = declaredIn(payload.manifest, ref.namespace);
    return {
      ref,
      newest,
      records,
      bundle: bundleOf(payload),
      installedAt: payload.installedAt,
      deployedAt: payload.deployedAt,
      keepsResources: payloads.some(keepsResources),
      hasDeleteHooks: payloads.some(({ hasDeleteHooks }) => hasDeleteHooks),
      hooks: payload.hooks,
      appliesServerSide: payload.appliesServerSide,
      objects: [...latest, ...earlier.flatMap(({ manifest }) => declaredIn(manifest, ref.namespace))],
      latest,
    };
  } catch (error) {
    if (!(error instanceof MalformedError)) throw error;
    throw new MalformedError(`release ${formatRef(ref)} cannot be read: ${error.message}`);
  }
}

async function payloadOf(cluster: Cluster, record: ReleaseRecord): Promise<Payload> {
  const secret = await cluster.get(SECRETS, refOf(record.secret));
  if (secret?.metadata.uid !== record.uid)
    throw new OvertakenError(`release ${formatRef(record.release)} changed while it was read`);
  return readPayload(secret);
}

/** The objects of the newest revision, with their contents. */
export async function readRendered(cluster: Cluster, { newest, ref }: Release): Promise<Rendered[]> {
  return renderedIn((await payloadOf(cluster, newest)).manifest, ref.namespace);
}

export function declaredIn(manifest: string, releaseNamespace: string): Declared[] {
  return renderedIn(manifest, releaseNamespace).map(({ content, ...declared }) => declared);
}

function renderedIn(manifest: string, releaseNamespace: string): Rendered[] {
  const { manifests, problems } = readManifests(manifest);
  // The parser's own words could quote a name from the manifest.
  if (problems[0]) throw new MalformedError(`its manifest is broken at line ${problems[0].line}`);
  return manifests.flatMap(({ object }) => {
    const { apiVersion, kind } = object;
    const content = checked(declaredSchema, object, 'manifest');
    const { name, namespace, annotations } = content.metadata;
    if (!name) return [];
    const hasResourcePolicy = annotations?.[RESOURCE_POLICY_ANNOTATION] !== undefined;
    return {
      apiVersion,
      group: groupOf(apiVersion),
      kind,
      namespace: namespace || releaseNamespace,
      name,
      hasResourcePolicy,
      content,
    };
  });
}
