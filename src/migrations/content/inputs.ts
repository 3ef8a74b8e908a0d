// The ConfigMaps and Secrets that a Job reads, which the policy `inputs` counts as part of its content.

import { createHmac, hash } from 'node:crypto';
import { isJsonObject, type JsonObject, objectsIn, type StringMap } from '../../basics/wire.ts';
import type { ConfigMap, Job, Secret } from '../../cluster/kinds.ts';

/**
 * A digest for each ConfigMap that is used whole (`name`), and for each key that is used alone (`name/key`). A Secret's
 * entry begins with `secret:<id of the input key>:`, so digests under different keys are never compared.
 */
export type Digests = StringMap;

const SECRET_PREFIX = /^secret:([0-9a-f]+):/;

interface Use {
  name: string;
  key?: string;
  isOptional: boolean;
  /** The variable that it sets, if it sets one alone. */
  variable?: unknown;
}

function usesIn({ spec: { template } }: Job, of: 'configMap' | 'secret'): Use[] {
  const volumes = objectsIn(template.spec?.volumes);
  const sources = volumes.flatMap(({ projected }) => (isJsonObject(projected) ? objectsIn(projected.sources) : []));
  const containers = [...objectsIn(template.spec?.initContainers), ...objectsIn(template.spec?.containers)];
  const variables = containers.flatMap(({ env }) => objectsIn(env));
  const variableOf = new Map(
    variables.map(({ name, valueFrom }) => [objectsIn([valueFrom])[0]?.[`${of}KeyRef`], name]),
  );
  const references = [
    ...[...volumes, ...sources].map((each) => each[of]),
    ...containers.flatMap(({ envFrom }) => objectsIn(envFrom).map((each) => each[`${of}Ref`])),
    ...variableOf.keys(),
  ];
  const mountedFiles = filesMounted(containers);
  const volumeOf = new Map(volumes.map((each) => [each[of], each.name]));
  return objectsIn(references).flatMap((reference: JsonObject) => {
    const { secretName, name = secretName, key, items, optional } = reference;
    // The cluster's own CA bundle changes by itself, and no migration depends on it.
    if (typeof name !== 'string' || name === 'kube-root-ca.crt') return [];
    const listed = [key, ...objectsIn(items).map((item) => item.key)].filter((each) => typeof each === 'string');
    const keys = listed.length > 0 ? listed : (mountedFiles.get(volumeOf.get(reference)) ?? [undefined]);
    return keys.map((each) => ({
      name,
      key: each,
      isOptional: optional === true,
      variable: variableOf.get(reference),
    }));
  });
}

function secretUsesIn(job: Job, ignore: string[]): Use[] {
  const isIgnored = ({ name, key, variable }: Use): boolean =>
    [`secrets/${name}`, `secrets/${name}/${key}`, `env/${variable}`].some((item) => ignore.includes(item));
  return usesIn(job, 'secret').filter((use) => !isIgnored(use));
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
  return [...new Set(usesIn(job, 'configMap').map(({ name }) => name))];
}

export function secretsOf(job: Job, ignore: string[] = []): string[] {
  return [...new Set(secretUsesIn(job, ignore).map(({ name }) => name))];
}

/**
 * `configMaps` holds `undefined` for one that does not exist, and no entry for one that could not be read.
 * A ConfigMap that is unreadable, or is required and missing, gets no digest and so never counts as a change.
 */
export function digestsOf(job: Job, configMaps: Map<string, ConfigMap | undefined>): Digests {
  return Object.fromEntries(entriesFor(usesIn(job, 'configMap'), configMaps));
}

/** The same for Secrets. Anyone who can read the Job sees these digests, and without `key` cannot test a guess. */
export function secretDigestsOf(
  job: Job,
  secrets: Map<string, Secret | undefined>,
  key: string,
  ignore: string[],
): Digests {
  const keyed = (text: string): string => createHmac('sha256', key).update(text).digest('hex').slice(0, 16);
  // The namespace is mixed in, or a tenant could have jobgate digest a guess in a namespace of their own.
  const entries = entriesFor(secretUsesIn(job, ignore), secrets).map(([use, digest]) => [
    `secret:${keyed('id').slice(0, 8)}:${use}`,
    keyed(`${job.metadata.namespace} ${use} ${digest}`),
  ]);
  return Object.fromEntries(entries);
}

function entriesFor(uses: Use[], objects: Map<string, ConfigMap | undefined>): [string, string][] {
  return uses.flatMap(({ name, key, isOptional }) => {
    const object = objects.get(name);
    if (!object && !(isOptional && objects.has(name))) return [];
    return [[key === undefined ? name : `${name}/${key}`, digestOf(object ?? { metadata: {} }, key)]];
  });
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
    .map((use) => (SECRET_PREFIX.test(use) ? use.replace(SECRET_PREFIX, 'secrets/') : `configmaps/${use}`));
}
