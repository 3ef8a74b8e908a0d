import * as v from 'valibot';
import { apiPath, type Cluster } from './client.ts';
import { ignoreStatus } from './errors.ts';
import { type Kind, metadataOf } from './kinds.ts';

const resourceListSchema = v.object({
  resources: v.array(v.object({ name: v.string(), kind: v.string(), namespaced: v.boolean() })),
});
const groupSchema = v.object({ versions: v.array(v.object({ groupVersion: v.string() })) });

export interface Served {
  kind: Kind;
  namespaced: boolean;
}

export class NotServedError extends Error {}

export function groupOf(apiVersion: string): string {
  return apiVersion.includes('/') ? apiVersion.slice(0, apiVersion.indexOf('/')) : '';
}

/** Finds where a kind is served. An old manifest may name a version that is gone, so the others are tried too. */
export async function discover(cluster: Cluster, apiVersion: string, kindName: string): Promise<Served> {
  const served = await findIn(cluster, apiVersion, kindName);
  if (served) return served;
  const group = groupOf(apiVersion);
  const found = group ? await cluster.getPath(apiPath(group), groupSchema).catch(ignoreStatus(404)) : undefined;
  for (const { groupVersion } of found?.versions ?? []) {
    const other = await findIn(cluster, groupVersion, kindName);
    if (other) return other;
  }
  throw new NotServedError(`the cluster does not serve ${kindName} (${apiVersion})`);
}

async function findIn(cluster: Cluster, apiVersion: string, kindName: string): Promise<Served | undefined> {
  const list = await cluster.getPath(apiPath(apiVersion), resourceListSchema).catch(ignoreStatus(404));
  const resource = list?.resources.find(({ kind, name }) => kind === kindName && !name.includes('/'));
  return resource && { kind: metadataOf({ apiVersion, plural: resource.name }), namespaced: resource.namespaced };
}
