import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { canonicalContent, contentHash } from '../../src/migrations/content/hash.ts';
import { milliUnits } from '../../src/migrations/content/quantity.ts';
import { isJobName, runName } from '../../src/migrations/model/name.ts';
import { HASH_VECTORS } from '../fixtures/hash-vectors.ts';
import { jobNames, jobs, SEEDED } from '../support/arbitraries.ts';
import { job } from '../support/objects.ts';

describe('the hash', () => {
  test.for(HASH_VECTORS)('of $name is pinned', ({ manifest, hash }) => {
    expect(contentHash(manifest)).toBe(hash);
  });

  test('is taken over this text', () => {
    expect(canonicalContent(job())).toBe(
      '{"name":"db-migrate","spec":{"template":{"spec":{"containers":[{"image":"shop:1","name":"migrate"}],"restartPolicy":"Never"}}}}',
    );
  });

  test.for([
    ['backoffLimit', { spec: { backoffLimit: 9 } }],
    ['parallelism, suspend and a TTL', { spec: { parallelism: 3, suspend: true, ttlSecondsAfterFinished: 5 } }],
    ["the Job's own labels and annotations", { labels: { a: 'b' }, annotations: { c: 'd' } }],
    ['generated labels', { podLabels: { 'job-name': 'x', 'batch.kubernetes.io/controller-uid': 'y' } }],
    ['nulls and empty values', { container: { env: [], resources: {}, args: null } }],
  ])('ignores %s', ([, options]) => {
    expect(contentHash(job(options))).toBe(contentHash(job()));
  });

  test.for([
    ['the name', {}, { name: 'schema' }],
    ['the order of a list', { container: { args: ['a', 'b'] } }, { container: { args: ['b', 'a'] } }],
    ['an empty argument', { container: { args: ['a'] } }, { container: { args: ['a', ''] } }],
    ['an empty label', {}, { podLabels: { a: '' } }],
    ['a label that looks like a default', {}, { podLabels: { imagePullPolicy: 'IfNotPresent' } }],
    ['a pull policy that is not the default', {}, { container: { imagePullPolicy: 'Always' } }],
    ['a zero that is not a default', {}, { pod: { terminationGracePeriodSeconds: 0 } }],
    ['a false that is not a default', {}, { pod: { automountServiceAccountToken: false } }],
    ['completions', {}, { spec: { completions: 2 } }],
    ['managedBy', {}, { spec: { managedBy: 'example.com/queue' } }],
  ])('counts %s', ([, one, other]) => {
    expect(contentHash(job(one))).not.toBe(contentHash(job(other)));
  });

  test('is stable under key order', () => {
    const reversed = (value) =>
      Array.isArray(value)
        ? value.map(reversed)
        : value && typeof value === 'object'
          ? Object.fromEntries(
              Object.entries(value)
                .reverse()
                .map(([key, each]) => [key, reversed(each)]),
            )
          : value;
    fc.assert(
      fc.property(jobs, (manifest) => contentHash(reversed(manifest)) === contentHash(manifest)),
      SEEDED,
    );
  });

  test("is stable under the API server's defaults", () => {
    const defaulted = (manifest) => {
      const { template } = manifest.spec;
      const containers = template.spec.containers.map((each) => ({
        resources: {},
        terminationMessagePolicy: 'File',
        imagePullPolicy: 'IfNotPresent',
        ...each,
      }));
      const pod = {
        dnsPolicy: 'ClusterFirst',
        securityContext: {},
        terminationGracePeriodSeconds: 30,
        ...template.spec,
        containers,
      };
      const metadata = { ...template.metadata, creationTimestamp: null };
      return {
        ...manifest,
        spec: { completions: 1, completionMode: 'NonIndexed', ...manifest.spec, template: { metadata, spec: pod } },
      };
    };
    fc.assert(
      fc.property(jobs, (manifest) => contentHash(defaulted(manifest)) === contentHash(manifest)),
      SEEDED,
    );
  });
});

test.for([
  ['0.5', '500m'],
  ['1Gi', '1024Mi'],
  ['1e3', '1k'],
  ['0.0001', '1m'],
  ['1.5Gi', '1610612736'],
])('the quantity %s equals %s', ([one, other]) => {
  expect(milliUnits(one)).toBe(milliUnits(other));
});

describe('the name of a run', () => {
  const hash = '0123456789';

  test.for([
    ['is the declared name and the hash', 'db-migrate', {}, [], `db-migrate-${hash}`],
    [
      'counts on if that is taken',
      'db-migrate',
      {},
      [`db-migrate-${hash}`, `db-migrate-${hash}-2`],
      `db-migrate-${hash}-3`,
    ],
    ['is cut to 63 characters', 'a'.repeat(63), {}, [], `${'a'.repeat(52)}-${hash}`],
    ['never ends its stem in a dot', `${'a'.repeat(51)}.b`, {}, [], `${'a'.repeat(51)}-${hash}`],
    [
      'leaves room for an index',
      'a'.repeat(63),
      { completionMode: 'Indexed', completions: 11 },
      [],
      `${'a'.repeat(49)}-${hash}`,
    ],
  ])('%s', ([, declared, spec, taken, expected]) => {
    expect(runName(declared, hash, spec, taken)).toBe(expected);
  });

  test('is always valid and free', () => {
    const property = fc.property(
      jobNames,
      fc.boolean(),
      fc.integer({ min: 1, max: 99_999 }),
      (declared, isIndexed, completions) => {
        const spec = { completions, completionMode: isIndexed ? 'Indexed' : undefined };
        const first = runName(declared, hash, spec);
        const second = runName(declared, hash, spec, [first]);
        expect(second).not.toBe(first);
        for (const name of [first, second]) {
          expect(isJobName(isIndexed ? `${name}-${completions - 1}` : name)).toBe(true);
        }
      },
    );
    fc.assert(property, SEEDED);
  });
});
