import { isJsonObject, type JsonObject } from '../../basics/wire.ts';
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
  if (typeof value === 'string') return quoted(value);
  if (value === null || value === undefined) return '';
  if (isJsonObject(value)) return canonicalObject(value, key);
  if (!Array.isArray(value)) return JSON.stringify(value);
  let items = '';
  for (const item of value) items += (items ? ',' : '[') + (canonicalJson(item, key) || '{}');
  return items && `${items}]`;
}

function canonicalObject(object: JsonObject, parent: string): string {
  const isFree = FREE_MAPS.has(parent);
  const holdsQuantities = QUANTITY_MAPS.has(parent);
  const defaults = DEFAULTS.get(parent);
  let members = '';
  for (const key of Object.keys(object).sort()) {
    let value = object[key];
    if (!isFree && typeof value !== 'object' && value !== undefined) {
      if (defaults?.get(key)?.includes(value) || isImplied(object, parent, key, value)) continue;
      const isQuantity = holdsQuantities || key === 'sizeLimit' || key === 'divisor';
      if (isQuantity && typeof value !== 'boolean') value = milliUnits(String(value));
    }
    const text = canonicalJson(value, key);
    if (text) members += `${members ? ',' : '{'}${quoted(key)}:${text}`;
  }
  return members && `${members}}`;
}

/** The same as JSON.stringify, which costs several times as much on short, plain text. */
function quoted(text: string): string {
  return /^[ !#-[\]-~]*$/.test(text) ? `"${text}"` : JSON.stringify(text);
}

/** Defaults that no table can hold. */
function isImplied(object: JsonObject, parent: string, key: string, value: unknown): boolean {
  // An empty class turns dynamic provisioning off, where an absent one takes the default class.
  if (value === '') return key !== 'storageClassName';
  if (key === 'imagePullPolicy') return value === defaultPullPolicy(object.image);
  return key === 'pullPolicy' && parent === 'image' && value === defaultPullPolicy(object.reference);
}
