import fc from 'fast-check';
import { job } from './objects.ts';

export const SEEDED = {
  seed: Number(process.env.PROPERTY_SEED ?? 1),
  numRuns: Number(process.env.PROPERTY_RUNS ?? 500),
};

export const jobNames = fc
  .array(fc.stringMatching(/^[a-z0-9]{1,20}[-.]$/), { minLength: 1, maxLength: 12 })
  .map((parts) => parts.join('').slice(0, 63).replace(/[-.]$/, ''));

const awkwardKeys = fc.constantFrom('__proto__', 'constructor', 'toString', 'a/b', 'a~1b', '', 'job-name');
const maps = fc.option(
  fc.dictionary(fc.oneof(awkwardKeys, fc.string()), fc.string({ unit: 'binary', maxLength: 8 }), { maxKeys: 3 }),
  { nil: undefined },
);

/** Migration Jobs, as they come off the wire. */
export const jobs = fc
  .record({
    name: jobNames,
    image: fc.stringMatching(/^[a-z]{1,8}:[0-9]{1,3}$/),
    labels: maps.map((labels) => ({ ...labels, 'jobgate.io/migration': 'true' })),
    annotations: maps,
    podLabels: maps,
    container: fc.record(
      { args: fc.array(fc.string()), env: fc.array(fc.record({ name: fc.string(), value: fc.string() })) },
      { requiredKeys: [] },
    ),
    pod: fc.record({ nodeSelector: maps }),
  })
  .map((options) => JSON.parse(JSON.stringify(job(options))));

const oddValues = fc.oneof(
  fc.constantFrom(
    undefined,
    null,
    true,
    0,
    -1,
    1e308,
    '',
    [],
    {},
    [null],
    '\ud800',
    '\u202e\u001b[2J\n',
    '../../x',
    'a,b!=c',
  ),
  fc.constant('x'.repeat(100_000)),
  fc.constant(JSON.parse('{"__proto__":{"polluted":"yes"},"constructor":"x"}')),
  fc.constantFrom(60, 500).map((depth) => JSON.parse('{"a":'.repeat(depth) + 1 + '}'.repeat(depth))),
  fc.jsonValue({ maxDepth: 2 }),
);

function placesIn(value): [object, string][] {
  if (!value || typeof value !== 'object') return [];
  return Object.keys(value).flatMap((key) => [[value, key], ...placesIn(value[key])]);
}

/** The JSON text of `original`, with a few of its fields removed or replaced. */
export function mutationsOf(original: object) {
  return fc.array(fc.tuple(fc.nat(), oddValues), { minLength: 1, maxLength: 3 }).map((changes) => {
    const copy = JSON.parse(JSON.stringify(original));
    const places = placesIn(copy);
    for (const [index, value] of changes) {
      const [parent, key] = places[index % places.length];
      parent[key] = value;
    }
    return JSON.stringify(copy);
  });
}
