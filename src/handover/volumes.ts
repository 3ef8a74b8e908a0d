// Kubernetes deletes a claim with its owner, such as a database operator's resource or a StatefulSet that is told to.
import * as v from 'valibot';
import { checked } from '../basics/wire.ts';
import type { Cluster } from '../cluster/client.ts';
import { discover, NotServedError } from '../cluster/discovery.ts';
import { metadataOf } from '../cluster/kinds.ts';
import { type KubeObject, nameOf, refOf } from '../cluster/metadata.ts';
import { type Identity, isPrecious, mayOwnClaims } from './release.ts';

const CLAIMS = metadataOf({ apiVersion: 'v1', plural: 'persistentvolumeclaims' });
const ownersSchema = v.array(v.object({ apiVersion: v.string(), kind: v.string(), name: v.string(), uid: v.string() }));

/** Those of these objects whose deletion destroys data, by their kind or because a claim would go with them. */
export async function holdingData<T extends { object: Identity; live?: KubeObject }>(
  cluster: Cluster,
  objects: T[],
): Promise<T[]> {
  const suspects = objects.flatMap(({ object, live }) => (live && mayOwnClaims(object) ? live : []));
  const owners = await claimOwners(cluster, new Set(suspects.map(({ metadata }) => metadata.namespace || undefined)));
  return objects.filter(({ object, live }) => isPrecious(object) || owners.has(live?.metadata.uid ?? ''));
}

/** By UID, each object that owns a claim in these namespaces, at any remove, with that claim's name. `undefined` is all. */
export async function claimOwners(
  cluster: Cluster,
  namespaces: Iterable<string | undefined>,
): Promise<Map<string, string>> {
  const owners = new Map<string, string>();
  const climb = async (object: KubeObject, claim: KubeObject): Promise<void> => {
    for (const { apiVersion, kind, name, uid } of checked(
      ownersSchema,
      object.metadata.ownerReferences ?? [],
      'owners',
    )) {
      // A pod's own claim is scratch space.
      if (kind === 'Pod' || owners.has(uid)) continue;
      owners.set(uid, nameOf(claim));
      const served = await discover(cluster, apiVersion, kind).catch((error: unknown) => {
        if (!(error instanceof NotServedError)) throw error;
      });
      if (!served) continue;
      const owner = await cluster.get(served.kind, served.namespaced ? { ...refOf(claim), name } : { name });
      if (owner) await climb(owner, claim);
    }
  };
  for (const namespace of namespaces) {
    for await (const claim of cluster.each(CLAIMS, { namespace })) await climb(claim, claim);
  }
  return owners;
}
