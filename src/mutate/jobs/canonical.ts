import { isJsonObject, type JsonObject } from '../../cluster/wire.ts';
import { DEFAULTS, defaultPullPolicy } from './defaults.ts';
import { milliUnits } from './quantity.ts';

/** Maps whose keys the user chooses. In these, an empty string is a value. */
const FREE_MAPS = new Set(['labels', 'annotations', 'nodeSelector', 'matchLabels', 'volumeAttributes', 'options']);
const QUANTITY_MAPS = new Set(['limits', 'requests', 'overhead']);

/**
 * JSON with sorted keys and without nulls, empty values and defaults: the same text for a manifest and for
 * what any API server makes of it. Empty when nothing is left. `key` is the field that holds the value.
 */
export function canonicalJson(value: unknown, key: string): string {
  if (value === null || value === undefined) return '';
  if (Array.isArray(value)) {
    return value.length === 0 ? '' : `[${value.map((item) => canonicalJson(item, key) || '{}').join(',')}]`;
  }
  return isJsonObject(value) ? canonicalObject(value, key) : JSON.stringify(value);
}

function canonicalObject(object: JsonObject, parent: string): string {
  const isFree = FREE_MAPS.has(parent);
  const defaults = DEFAULTS.get(parent);
  let members = '';
  for (const key of Object.keys(object).sort()) {
    const value = object[key];
    if (!isFree && (defaults?.get(key)?.includes(value) || isImplied(object, parent, key))) continue;
    const isQuantity = !isFree && (QUANTITY_MAPS.has(parent) || key === 'sizeLimit' || key === 'divisor');
    const isScalar = typeof value === 'string' || typeof value === 'number';
    const text = canonicalJson(isQuantity && isScalar ? milliUnits(String(value)) : value, key);
    if (text) members += `${members && ','}${JSON.stringify(key)}:${text}`;
  }
  return members && `{${members}}`;
}

/** Defaults that no table can hold. */
function isImplied(object: JsonObject, parent: string, key: string): boolean {
  const value = object[key];
  // An empty class turns dynamic provisioning off, where an absent one takes the default class.
  if (value === '') return key !== 'storageClassName';
  if (key === 'imagePullPolicy') return value === defaultPullPolicy(object.image);
  return key === 'pullPolicy' && parent === 'image' && value === defaultPullPolicy(object.reference);
}
