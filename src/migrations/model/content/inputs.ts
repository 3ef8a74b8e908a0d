// The ConfigMaps that a Job reads, under the policy `inputs: ConfigMaps`.
import { hash } from 'node:crypto';
import { isJsonObject, objectsIn, type StringMap } from '../../../basics/wire.ts';
import type { CONFIG_MAPS, Job, ObjectOf } from '../../../cluster/kinds.ts';

/** A digest for each ConfigMap that is used whole (`name`), and for each key that is used alone (`name/key`). */
export type Digests = StringMap;

export type ConfigMap = ObjectOf<typeof CONFIG_MAPS>;

interface Use {
  name: string;
  key?: string;
  isOptional: boolean;
}

function usesIn({ spec: { template } }: Job): Use[] {
  const volumes = objectsIn(template.spec?.volumes);
  const sources = volumes.flatMap(({ projected }) => (isJsonObject(projected) ? objectsIn(projected.sources) : []));
  const containers = [...objectsIn(template.spec?.initContainers), ...objectsIn(template.spec?.containers)];
  const references = [
    ...[...volumes, ...sources].map(({ configMap }) => configMap),
    ...containers.flatMap(({ envFrom }) => objectsIn(envFrom).map(({ configMapRef }) => configMapRef)),
    ...containers.flatMap(({ env }) =>
      objectsIn(env).map(({ valueFrom }) => isJsonObject(valueFrom) && valueFrom.configMapKeyRef),
    ),
  ];
  const mountedFiles = filesMounted(containers);
  const volumeOf = new Map(volumes.map(({ name, configMap }) => [configMap, name]));
  return objectsIn(references).flatMap((reference) => {
    const { name, key, items, optional } = reference;
    // The cluster's own CA bundle changes by itself, and no migration depends on it.
    if (typeof name !== 'string' || name === 'kube-root-ca.crt') return [];
    const listed = [key, ...objectsIn(items).map((item) => item.key)].filter((each) => typeof each === 'string');
    const keys = listed.length > 0 ? listed : (mountedFiles.get(volumeOf.get(reference)) ?? [undefined]);
    return keys.map((each) => ({ name, key: each, isOptional: optional === true }));
  });
}

/** For each volume, the single files that are mounted from it with `subPath`. `undefined` stands for all of them. */
function filesMounted(containers: Record<string, unknown>[]): Map<unknown, (string | undefined)[]> {
  const files = new Map<unknown, (string | undefined)[]>();
  for (const { name, subPath } of containers.flatMap(({ volumeMounts }) => objectsIn(volumeMounts))) {
    if (name)
      files.set(name, [...(files.get(name) ?? []), typeof subPath === 'string' && subPath ? subPath : undefined]);
  }
  return files;
}

export function configMapsOf(job: Job): string[] {
  return [...new Set(usesIn(job).map(({ name }) => name))];
}

/**
 * `configMaps` holds `undefined` for one that does not exist, and no entry for one that could not be read.
 * A ConfigMap that is unreadable, or is required and missing, gets no digest and so never counts as a change.
 */
export function digestsOf(job: Job, configMaps: Map<string, ConfigMap | undefined>): Digests {
  const entries = usesIn(job).flatMap(({ name, key, isOptional }) => {
    const configMap = configMaps.get(name);
    if (!configMap && !(isOptional && configMaps.has(name))) return [];
    return [[key === undefined ? name : `${name}/${key}`, digestOf(configMap ?? { metadata: {} }, key)]];
  });
  return Object.fromEntries(entries);
}

/** Many Jobs may share one large ConfigMap. */
const WHOLE_DIGESTS = new WeakMap<ConfigMap, string>();

function digestOf(configMap: ConfigMap, key: string | undefined): string {
  const maps = [configMap.data ?? {}, configMap.binaryData ?? {}];
  const digest = (entries: [string, unknown][]): string => hash('sha256', JSON.stringify(entries), 'hex').slice(0, 16);
  if (key !== undefined) return digest(maps.filter((map) => Object.hasOwn(map, key)).map((map) => [key, map[key]]));
  const whole =
    WHOLE_DIGESTS.get(configMap) ??
    digest(maps.flatMap((map) => Object.entries(map)).sort(([a], [b]) => (a < b ? -1 : 1)));
  WHOLE_DIGESTS.set(configMap, whole);
  return whole;
}

export function changedInputs(before: Digests = {}, after: Digests = {}): string[] {
  return Object.keys(after)
    .filter((use) => Object.hasOwn(before, use) && before[use] !== after[use])
    .map((use) => `configmaps/${use}`);
}
