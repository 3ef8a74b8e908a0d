// Clearances are kept in jobgate's own namespace, in one ConfigMap for each namespace, so that no workload is edited.

import * as v from 'valibot';
import { readJson, type StringMap } from '../basics/wire.ts';
import type { Cluster } from '../cluster/client.ts';
import { mergePatchBetween } from '../cluster/edit.ts';
import { CONFIG_MAPS, type ConfigMap, NAMESPACES } from '../cluster/kinds.ts';
import { shared } from '../cluster/lookup.ts';
import type { NamespacedRef } from '../cluster/metadata.ts';
import type { Clearances } from './serving.ts';

const clearanceSchema = v.object({
  at: v.string(),
  workload: v.optional(v.string()),
  marks: v.optional(v.array(v.string())),
  links: v.optional(v.array(v.string())),
  isUnproven: v.optional(v.boolean()),
});

export interface Stored {
  cleared: Clearances;
  configMap?: ConfigMap;
}

function refFor(home: string, namespace: string): NamespacedRef {
  return { namespace: home, name: `jobgate-cleared.${namespace}` };
}

export async function readClearances(cluster: Cluster, home: string, namespace: string): Promise<Stored> {
  return shared(cluster, `cleared ${namespace}`, async () => {
    const configMap = await cluster.get(CONFIG_MAPS, refFor(home, namespace));
    // A value may also be the time alone.
    const entries = Object.entries(configMap?.data ?? {}).map(
      ([template, text]) => [template, readJson(clearanceSchema, text) ?? { at: text }] as const,
    );
    return { configMap, cleared: new Map(entries) };
  });
}

export async function writeClearances(
  cluster: Cluster,
  home: string,
  namespace: string,
  { configMap, cleared: before }: Stored,
  cleared: Clearances,
): Promise<void> {
  const textsOf = (all: Clearances): StringMap =>
    Object.fromEntries(
      [...all].map(([template, { at, workload, marks, links, isUnproven }]) => [
        template,
        JSON.stringify({ at, workload, marks, links, isUnproven }),
      ]),
    );
  const data = mergePatchBetween(textsOf(before), textsOf(cleared));
  if (Object.keys(data).length === 0) return;
  if (configMap) return void (await cluster.patch(CONFIG_MAPS, configMap, { data }));
  // The garbage collector removes it with its namespace.
  const uid = (await cluster.get(NAMESPACES, { name: namespace }))?.metadata.uid;
  const ownerReferences = [{ apiVersion: 'v1', kind: 'Namespace', name: namespace, uid }];
  const created = { metadata: { ...refFor(home, namespace), ownerReferences }, data };
  if (uid) await cluster.create(CONFIG_MAPS, created);
}
