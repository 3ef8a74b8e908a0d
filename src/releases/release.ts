import * as v from 'valibot';
import { checked, jsonObject, MalformedError, optionalString } from '../basics/wire.ts';
import type { Cluster } from '../cluster/client.ts';
import { groupOf } from '../cluster/discovery.ts';
import { SECRETS } from '../cluster/kinds.ts';
import { formatRef, type NamespacedRef, refOf } from '../cluster/metadata.ts';
import { bundleOf, keepsResources } from '../fleet/bundle.ts';
import { type Payload, readPayload } from '../helm/payload.ts';
import { RESOURCE_POLICY_ANNOTATION, type ReleaseRecord, readHistory } from '../helm/records.ts';
import { readManifests } from '../manifests/read.ts';

const declaredSchema = v.object({
  metadata: v.object({ name: optionalString, namespace: optionalString, annotations: v.nullish(jsonObject) }),
});

/** An object as a manifest names it. None of its contents is kept. */
export interface Declared {
  apiVersion: string;
  group: string;
  kind: string;
  /** The release's, unless the manifest gives one. Means nothing for a cluster-scoped kind. */
  namespace: string;
  name: string;
  hasResourcePolicy: boolean;
}

/** What retirement needs to know about a release. */
export interface Release {
  ref: NamespacedRef;
  newest: ReleaseRecord;
  /** Newest first. */
  history: ReleaseRecord[];
  bundle?: NamespacedRef;
  deployedAt: number;
  keepsResources: boolean;
  hasDeleteHooks: boolean;
  objects: Declared[];
}

/** Throws MalformedError if any part of the release cannot be understood. */
export async function readRelease(cluster: Cluster, ref: NamespacedRef): Promise<Release | undefined> {
  const history = await readHistory(cluster, ref);
  const [newest] = history;
  if (!newest) return undefined;
  try {
    const payload = await payloadOf(cluster, newest);
    // After a failed upgrade, the objects of the last good revision are still there.
    const lastGood = history.find(({ status }) => status === 'deployed');
    const earlier = lastGood && lastGood !== newest ? [await payloadOf(cluster, lastGood)] : [];
    const payloads = [payload, ...earlier];
    return {
      ref,
      newest,
      history,
      bundle: bundleOf(payload),
      deployedAt: payload.deployedAt,
      keepsResources: payloads.some(keepsResources),
      hasDeleteHooks: payloads.some(({ hasDeleteHooks }) => hasDeleteHooks),
      objects: payloads.flatMap(({ manifest }) => declaredIn(manifest, ref.namespace)),
    };
  } catch (error) {
    if (!(error instanceof MalformedError)) throw error;
    throw new MalformedError(`release ${formatRef(ref)} cannot be read: ${error.message}`);
  }
}

async function payloadOf(cluster: Cluster, record: ReleaseRecord): Promise<Payload> {
  const secret = await cluster.get(SECRETS, refOf(record.secret));
  if (secret?.metadata.uid !== record.uid)
    throw new Error(`release ${formatRef(record.release)} changed while it was read`);
  return readPayload(secret);
}

export function declaredIn(manifest: string, releaseNamespace: string): Declared[] {
  const { manifests, problems } = readManifests(manifest);
  // The parser's own words could quote a name from the manifest.
  if (problems[0]) throw new MalformedError(`its manifest is broken at line ${problems[0].line}`);
  return manifests.flatMap(({ object }) => {
    const { apiVersion, kind } = object;
    const { name, namespace, annotations } = checked(declaredSchema, object, 'manifest').metadata;
    if (!name) return [];
    const hasResourcePolicy = annotations?.[RESOURCE_POLICY_ANNOTATION] !== undefined;
    return {
      apiVersion,
      group: groupOf(apiVersion),
      kind,
      namespace: namespace || releaseNamespace,
      name,
      hasResourcePolicy,
    };
  });
}
