import type { Cluster } from '../cluster/client.ts';
import { discover, NotServedError, type Served } from '../cluster/discovery.ts';
import { formatRef, type KubeObject, type Ref } from '../cluster/metadata.ts';
import type { Declared } from './release.ts';

/** An object of a manifest, as the cluster has it now. */
export interface Located<T extends Declared = Declared> {
  object: T;
  served: Served;
  live?: KubeObject;
}

export function addressOf({ object: { namespace, name }, served }: Located): Ref {
  return served.namespaced ? { namespace, name } : { name };
}

export function describe(located: Located): string {
  return `${located.object.kind} ${formatRef(addressOf(located))}`;
}

/** Looks up each object once, in order. Throws if one cannot be, so that nothing is begun half-blind. */
export async function locate<T extends Declared>(cluster: Cluster, objects: T[]): Promise<Located<T>[]> {
  const kinds = new Map<string, Served>();
  const found = new Map<string, Located<T>>();
  for (const object of objects) {
    const type = `${object.group}/${object.kind}`;
    const served = kinds.get(type) ?? (await discover(cluster, object.apiVersion, object.kind));
    kinds.set(type, served);
    const ref = addressOf({ object, served });
    const key = `${type} ${formatRef(ref)}`;
    // An object may be listed twice, and then the entry that spares it counts.
    if (found.has(key) && !object.hasResourcePolicy) continue;
    found.set(key, { object, served, live: await cluster.get(served.kind, ref) });
  }
  return [...found.values()];
}

/** The objects that exist. A release may bring or remove the definition of a kind, and without one there are none. */
export async function locateExisting(actor: Cluster, objects: Declared[]): Promise<Located[]> {
  const found: Located[] = [];
  for (const kind of new Set(objects.map(({ kind }) => kind))) {
    const ofKind = objects.filter((object) => object.kind === kind);
    const located = await locate(actor, ofKind).catch((error: unknown) => {
      if (!(error instanceof NotServedError)) throw error;
      return [];
    });
    found.push(...located.filter(({ live }) => live));
  }
  return found;
}
