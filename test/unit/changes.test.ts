import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { changedPaths, contentOf, isSameContent } from '../../src/migrations/content/changes.ts';
import { contentHash } from '../../src/migrations/content/hash.ts';
import { changedInputs, configMapsOf, digestsOf } from '../../src/migrations/content/inputs.ts';
import { CHOICES, DEFAULT_POLICY, POLICY_NAMES, parsePolicy, policyOf } from '../../src/migrations/model/policy.ts';
import { jobs, SEEDED } from '../support/arbitraries.ts';
import { job } from '../support/objects.ts';

function isSame(before, after, ignore = []) {
  const [earlier, later] = [before, after].map((each) => contentOf(each, { ignore, countsName: true }));
  return isSameContent(earlier, later);
}

describe('the difference between two contents', () => {
  const env = (variables) => ({
    container: { env: Object.entries(variables).map(([name, value]) => ({ name, value })) },
  });
  const rerun = (value) => ({ annotations: { 'jobgate.io/rerun': value } });
  const reading = (fieldPath, a) => ({
    podLabels: { a },
    container: { env: [{ name: 'A', valueFrom: { fieldRef: { fieldPath } } }] },
  });
  const cpu = (value) => ({ container: { resources: { limits: { cpu: value } } } });
  const init = (value) => ({ pod: { initContainers: [{ name: 'init', image: 'init:1', ...cpu(value).container }] } });

  test.for([
    ['a default that is spelt out', {}, { pod: { dnsPolicy: 'ClusterFirst' } }, '', true],
    ['the spelling of a quantity', cpu('0.5'), cpu('500m'), '', true],
    ['a mutable field', {}, { spec: { backoffLimit: 3 } }, '', true],
    ['an image', {}, { image: 'shop:2' }, 'labels,resources,scheduling,annotations', false],
    ['an image', {}, { image: 'shop:2' }, 'all', true],
    ['a label', {}, { podLabels: { a: '1' } }, 'annotations', false],
    ['a label', {}, { podLabels: { a: '1' } }, 'labels', true],
    ['a label and an image', {}, { podLabels: { a: '1' }, image: 'shop:2' }, 'labels', false],
    ['a label that is read', reading("metadata.labels['a']", '1'), reading("metadata.labels['a']", '2'), 'all', false],
    ['labels that are all read', reading('metadata.labels', '1'), reading('metadata.labels', '2'), 'labels', false],
    ['an unread label', reading("metadata.labels['b']", '1'), reading("metadata.labels['b']", '2'), 'labels', true],
    ['an annotation', {}, { outcome: 'run' }, 'annotations', true],
    ['an annotation', {}, { outcome: 'run' }, 'annotations/sandbox.jobgate.io/outcome', true],
    ['an annotation', {}, { outcome: 'run' }, 'annotations/other', false],
    ['a limit', cpu('1'), cpu('2'), 'resources', true],
    ["an init container's limit", init('1'), init('2'), 'resources', true],
    ['a toleration', {}, { pod: { tolerations: [{ operator: 'Exists' }] } }, 'scheduling', true],
    ['a service account', {}, { pod: { serviceAccountName: 'a' } }, 'scheduling', false],
    ['a variable put first', env({ B: '1' }), env({ A: '1', B: '1' }), 'env/A', true],
    ['another variable', env({ A: '1', B: '1' }), env({ A: '2', B: '2' }), 'env/A', false],
    ['a new rerun', rerun('1'), rerun('2'), 'all', false],
    ['a removed rerun', rerun('1'), {}, '', true],
  ])('%s, ignoring $3 (%#)', ([, before, after, ignore, is]) => {
    expect(isSame(job(before), job(after), parsePolicy('ignore', ignore))).toBe(is);
  });

  test.for([
    ['a changed variable', { A: '1', B: 'hunter2' }, { A: '1', B: 'hunter3' }, ['B']],
    ['a variable put last', { A: '1' }, { A: '1', B: '1' }, ['B']],
    ['a variable put first', { B: '1', C: '2' }, { A: '0', B: '1', C: '2' }, ['A']],
    ['a variable taken from the front', { A: '0', B: '1', C: '2' }, { B: '1', C: '2' }, ['A']],
  ])('names %s', ([, before, after, names]) => {
    expect(changedPaths(job(env(before)), job(env(after)))).toEqual(
      names.map((name) => `/spec/template/spec/containers/0/env/${name}`),
    );
  });

  test('counts inputs whatever is ignored', () => {
    const [before, after] = ['1', '2'].map((a) => contentOf(job(), { ignore: ['all'] }, { a }));
    expect(isSameContent(before, after)).toBe(false);
  });

  test.for([true, false])('counts a new name: %s', (countsName) => {
    const [before, after] = ['migrate-1', 'migrate-2'].map((name) =>
      contentOf(job({ name }), { ignore: [], countsName }),
    );
    expect(isSameContent(before, after)).toBe(!countsName);
  });

  const ignores = fc.subarray(['labels', 'resources', 'scheduling', 'annotations', 'env/a']);
  const renamed = (each, { metadata }) => ({ ...each, metadata });

  test('is none for the same Job, under any policy', () => {
    fc.assert(
      fc.property(jobs, ignores, (each, ignore) => {
        expect(isSame(each, structuredClone(each), ignore)).toBe(true);
      }),
      SEEDED,
    );
  });

  test('with nothing ignored, is a change exactly when the hash changes', () => {
    fc.assert(
      fc.property(jobs, jobs, fc.constantFrom('metadata', 'spec'), (a, b, part) => {
        const edited = structuredClone(a);
        edited.spec.template[part] = b.spec.template[part];
        expect(isSame(a, edited)).toBe(contentHash(a) === contentHash(edited));
      }),
      SEEDED,
    );
  });

  test('never hides a new image, and ignoring more never adds a run', () => {
    const imageOf = (each) => each.spec.template.spec.containers[0].image;
    fc.assert(
      fc.property(jobs, jobs, fc.boolean(), ignores, ignores, (a, other, keepsContainers, some, more) => {
        const b = structuredClone(renamed(other, a));
        if (keepsContainers) b.spec.template.spec.containers = a.spec.template.spec.containers;
        const runs = (ignore) => !isSame(a, b, ignore);
        if (imageOf(a) !== imageOf(b)) expect(runs([...some, ...more])).toBe(true);
        if (!runs(some)) expect(runs([...some, ...more])).toBe(false);
      }),
      SEEDED,
    );
  });
});

describe('inputs', () => {
  const mounted = (source, ...mounts) => ({
    pod: { volumes: [{ name: 'v', ...source }] },
    container: { volumeMounts: mounts.map((subPath) => ({ name: 'v', subPath })) },
  });
  const configMap = { name: 'c' };
  const items = [{ key: 'a', path: 'x' }];
  const whole = job({ container: { envFrom: [{ configMapRef: configMap }] } });
  const single = (key) => job({ container: { env: [{ valueFrom: { configMapKeyRef: { name: 'c', key } } }] } });
  const digests = (each, data) => digestsOf(each, new Map([['c', { metadata: {}, data }]]));

  test.for([
    ['a volume', job(mounted({ configMap }, undefined)), ['c']],
    ['the items of a volume', job(mounted({ configMap: { ...configMap, items } }, undefined)), ['c/a']],
    ['a subPath', job(mounted({ configMap }, 'a')), ['c/a']],
    ['a subPath beside the whole', job(mounted({ configMap }, 'a', undefined)), ['c/a', 'c']],
    ['a projected volume', job(mounted({ projected: { sources: [{ configMap }] } }, undefined)), ['c']],
    ['envFrom', whole, ['c']],
    ['one key', single('a'), ['c/a']],
    ['an init container', job({ pod: { initContainers: [{ envFrom: [{ configMapRef: configMap }] }] } }), ['c']],
    ['a Secret', job(mounted({ secret: { secretName: 'c' } }, undefined)), []],
  ])('%s', ([, each, uses]) => {
    expect(Object.keys(digests(each, { a: '1' }))).toEqual(uses);
  });

  test("the cluster's CA bundle is not one", () => {
    expect(configMapsOf(job(mounted({ configMap: { name: 'kube-root-ca.crt' } })))).toEqual([]);
  });

  test.for([
    ['cannot be read', true, [], []],
    ['is required and missing', false, [['c', undefined]], []],
    ['is optional and missing', true, [['c', undefined]], ['configmaps/c']],
  ])('a ConfigMap that %s', ([, optional, now, changed]) => {
    const each = job({ container: { envFrom: [{ configMapRef: { name: 'c', optional } }] } });
    expect(changedInputs(digests(each, { a: '1' }), digestsOf(each, new Map(now)))).toEqual(changed);
  });

  test('a digest that was never recorded is no change', () => {
    expect(changedInputs(undefined, digests(whole, { a: '1' }))).toEqual([]);
  });

  // Digests are stored on Jobs, so a new way to compute them would run every such migration again.
  test('digests stay as they are', () => {
    expect([digests(whole, { b: '2', a: '1' }), digests(single('a'), { a: '1' })]).toEqual([
      { c: '5f13efef7cdd95e7' },
      { 'c/a': '57bfe7a5665fd3e5' },
    ]);
  });

  test('a digest changes exactly when the data that is used does', () => {
    const keys = fc.constantFrom('a', 'b', 'constructor', '__proto__');
    const data = fc.array(fc.tuple(keys, fc.constantFrom('', '1', '"]'))).map((entries) => new Map(entries));
    fc.assert(
      fc.property(data, data, keys, (before, after, key) => {
        const changes = (each) =>
          changedInputs(digests(each, Object.fromEntries(before)), digests(each, Object.fromEntries(after))).length > 0;
        const differs = (each) => before.get(each) !== after.get(each);
        expect([changes(whole), changes(single(key))]).toEqual([
          [...before.keys(), ...after.keys()].some(differs),
          differs(key),
        ]);
      }),
      SEEDED,
    );
  });
});

describe('a policy', () => {
  const annotated = (name, text) => ({ metadata: { annotations: { [`jobgate.io/${name}`]: text } } });

  test.for([
    ['ignore', ' labels, env/A ,', ['labels', 'env/A']],
    ['ignore', '', []],
    ['ignore', 'labels,image', undefined],
    ['ignore', 'env/', undefined],
    ['ttl', 'KeepLatest', 'KeepLatest'],
    ['ttl', 'keeplatest', undefined],
  ])('%s: %j', ([name, text, value]) => {
    expect(parsePolicy(name, text)).toEqual(value);
  });

  test('defaults to the first of its values', () => {
    const firsts = Object.fromEntries(Object.entries(CHOICES).map(([name, [first]]) => [name, first]));
    expect(policyOf(job(), undefined)).toEqual({
      ...firsts,
      ignore: ['labels', 'resources', 'scheduling'],
      warnings: [],
    });
  });

  test('is the first valid value of the Job, the Namespace and the cluster, with a warning for each before it', () => {
    const texts = fc.option(fc.constantFrom(...Object.values(CHOICES).flat(), 'labels', '', 'x'), { nil: undefined });
    fc.assert(
      fc.property(fc.constantFrom(...POLICY_NAMES), texts, texts, (name, onJob, onNamespace) => {
        const given = [onJob, onNamespace].filter((text) => text !== undefined);
        const values = [...given.map((text) => parsePolicy(name, text)), 'of the cluster'];
        const defaults = { ...DEFAULT_POLICY, [name]: 'of the cluster' };
        const { warnings, ...policy } = policyOf(annotated(name, onJob), annotated(name, onNamespace), defaults);
        expect(policy).toEqual({ ...defaults, [name]: values.find(Boolean) });
        expect(warnings).toHaveLength(values.findIndex(Boolean));
      }),
      SEEDED,
    );
  });
});
