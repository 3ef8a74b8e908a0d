// Copy-on-write edits.

import { isDeepStrictEqual } from 'node:util';
import jsonPatch, { type Operation } from 'fast-json-patch';
import { isJsonObject, type JsonObject, type StringMap } from '../basics/wire.ts';
import type { KubeObject } from './metadata.ts';

/** Keys to set. `undefined` removes one. */
export type Changes = Record<string, string | undefined>;

type MaybeMap = StringMap | null | undefined;

/** Every key is present in the result, so spreading it also removes those that the source lacks. */
export function pick<T>(source: Record<string, T> | null | undefined, keys: string[]): Record<string, T | undefined> {
  const picked: Record<string, T | undefined> = {};
  for (const key of keys) picked[key] = source?.[key];
  return picked;
}

export function removing(keys: string[]): Record<string, undefined> {
  return pick<undefined>(undefined, keys);
}

export function withoutKeys(map: MaybeMap, keys: string[]): MaybeMap {
  return keys.some((key) => map?.[key] !== undefined) ? withChanges(map, removing(keys)) : map;
}

/** Returns the same map when nothing changes, so that an absent one stays absent. */
export function withChanges(map: MaybeMap, changes: Changes): MaybeMap {
  let result: StringMap | undefined;
  for (const key in changes) {
    const value = changes[key];
    if (map?.[key] === value) continue;
    result ??= copyOf(map);
    if (value === undefined) delete result[key];
    else result[key] = value;
  }
  return result ?? map;
}

/** With no prototype, `__proto__` is a key like any other, and V8 makes no hidden class for each new set of keys. */
function copyOf(map: MaybeMap): StringMap {
  return Object.assign(Object.create(null), map);
}

export function withMetadata<T extends KubeObject>(object: T, labels: Changes, annotations: Changes = {}): T {
  const { metadata } = object;
  return {
    ...object,
    metadata: {
      ...metadata,
      labels: withChanges(metadata.labels, labels),
      annotations: withChanges(metadata.annotations, annotations),
    },
  };
}

/** A patch derived from the two objects always applies. Parts they share by identity are not walked. */
export function patchBetween(before: object, after: object): Operation[] {
  return jsonPatch.compare(before, after);
}

/** The merge patch that turns one object into the other, in which null removes a key. */
export function mergePatchBetween(before: object | null | undefined, after: object | null | undefined): JsonObject {
  const [was, is] = [new Map(Object.entries(before ?? {})), new Map(Object.entries(after ?? {}))];
  const changes = [...new Set([...was.keys(), ...is.keys()])].flatMap((key): [string, unknown][] => {
    const [old, value] = [was.get(key) ?? null, is.get(key) ?? null];
    if (!isJsonObject(old) || !isJsonObject(value)) return isDeepStrictEqual(old, value) ? [] : [[key, value]];
    const nested = mergePatchBetween(old, value);
    return Object.keys(nested).length > 0 ? [[key, nested]] : [];
  });
  return Object.fromEntries(changes);
}
