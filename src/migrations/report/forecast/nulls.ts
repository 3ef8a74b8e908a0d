// A template that renders `key:` with no value leaves a null. In a map or a list, the API server stores a zero value.

const OF_STRINGS = [
  ...['labels', 'annotations', 'nodeSelector', 'matchLabels', 'volumeAttributes', 'options', 'data', 'binaryData'],
  ...['command', 'args', 'add', 'drop', 'values', 'namespaces', 'matchLabelKeys', 'mismatchLabelKeys', 'hostnames'],
  ...['nameservers', 'searches', 'accessModes', 'monitors', 'portals', 'targetWWNs', 'wwids', 'resourceNames'],
];
const OF_NUMBERS = ['limits', 'requests', 'overhead', 'supplementalGroups', 'onExitCodes.values', 'exitCodes.values'];

/** By the name of the map or list, or by that name with its parent's. */
const ZERO_VALUES = new Map<string, unknown>([
  ...OF_STRINGS.map((key) => [key, ''] as const),
  ...OF_NUMBERS.map((key) => [key, 0] as const),
  ['dnsConfig.options', {}],
]);

export function withoutNulls(value: unknown, key = '', parent = ''): unknown {
  if (typeof value !== 'object' || value === null) return value;
  const zero = ZERO_VALUES.get(`${parent}.${key}`) ?? ZERO_VALUES.get(key) ?? null;
  if (Array.isArray(value)) return value.map((item) => withoutNulls(item) ?? zero);
  return Object.fromEntries(Object.entries(value).map(([name, each]) => [name, withoutNulls(each, name, key) ?? zero]));
}
