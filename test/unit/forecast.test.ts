import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { stepsFor } from '../../src/commands/check-steps.ts';
import { forecastGates } from '../../src/gate/forecast.ts';
import { COMMAND_SETTINGS } from '../../src/migrations/io/settings.ts';
import { DEFAULT_POLICY } from '../../src/migrations/model/policy.ts';
import { workloadWaitsFor } from '../../src/migrations/recognise/dependents.ts';
import { reportOn } from '../../src/migrations/report/forecast/report.ts';
import { SEEDED } from '../support/arbitraries.ts';
import { configMap, deployment, job, object } from '../support/objects.ts';
import { report } from '../support/reports.ts';

const TTL = { spec: { ttlSecondsAfterFinished: 5 } };
const READS = { container: { envFrom: [{ configMapRef: { name: 'settings' } }] } };
/** Under these the most can go wrong, and each row turns on what it needs. */
const PLAIN = { inputs: 'None', ignore: [], ttl: 'Honor' };
const HELM = { isHelm: true };
const policy = (name, value) => ({ annotations: { [`jobgate.io/${name}`]: value } });
const namespace = (metadata) => object('v1', 'Namespace', 'shop', { metadata });
const inNamespace = (each, name = 'shop') => ({ ...each, metadata: { ...each.metadata, namespace: name } });

describe('warnings', () => {
  const codes = ([objects, options]) =>
    report([objects].flat(), { ...PLAIN, ...options }).warnings.map(({ code }) => code);
  const chart = { podLabels: { 'helm.sh/chart': 'shop-1.2.3' } };
  const readsLabels = { volumes: [{ downwardAPI: { items: [{ fieldRef: { fieldPath: 'metadata.labels' } }] } }] };
  const [main, proxy] = [
    { name: 'migrate', image: 'shop:1' },
    { name: 'cloud-sql-proxy', image: 'proxy:2' },
  ];
  const stamped = withPodAnnotations(job(), { at: '2026-01-01 10:00:00.1 +0000 UTC' });
  const waiter = deployment('api', { args: ['job/db-migrate'] });
  const user = (labels = {}) => [job(), job({ name: 'create-user', labels })];

  // Each row has an input that gets the warning, and then those that its cures make of it.
  test.for([
    ['ttl', [job(TTL), HELM], [job()], [job(TTL), { ...HELM, ttl: 'KeepLatest' }]],
    [
      'uncounted-configmap',
      [job(READS)],
      [job({ ...READS, ...policy('inputs', 'ConfigMaps') })],
      [withPodAnnotations(job(READS), { 'checksum/config': 'a' })],
      [job({ container: { envFrom: [{ configMapRef: { name: 'settings-8mbdf7882g' } }] } })],
    ],
    ['uncounted-configmap', [withPodAnnotations(job(READS), { 'checksum/config': 'a' }), { ignore: ['annotations'] }]],
    ['uncounted-configmap', [withPodAnnotations(job(READS), { 'checksum/secret': 'a' })]],
    ['version-label', [job(chart)], [job(chart), { ignore: ['labels'] }], [job({ labels: chart.podLabels })]],
    ['version-label', [job({ ...chart, pod: readsLabels }), { ignore: ['labels'] }]],
    [
      'varying-name',
      [job({ name: 'db-migrate-14' })],
      [job({ name: 'shop-2-migrate', labels: { release: 'shop-2' } }), HELM],
    ],
    ['timestamp', [stamped], [stamped, { ignore: ['annotations/at'] }]],
    ['moving-tag', [job({ image: 'shop:latest' })], [job({ image: 'shop:latest@sha256:00' })]],
    ['moving-tag', [job({ image: 'registry:5000/shop' })], [job({ image: 'registry:5000/shop:1' })]],
    [
      'sidecar',
      [job({ pod: { containers: [main, proxy] } })],
      [job({ pod: { initContainers: [{ ...proxy, restartPolicy: 'Always' }] } })],
      [job({ pod: { containers: [main, { ...proxy, args: ['--quitquitquit'] }] } })],
    ],
    ['waiter', [[job(), waiter]], [[job(), deployment('api', { args: ['migrate', '--check'] })]]],
    [
      'no-completions',
      [job({ spec: { parallelism: 1 } }), HELM],
      [job({ spec: { parallelism: 1, completions: 1 } }), HELM],
      [job({ spec: { parallelism: 1 } }), { ...HELM, isServerSideApply: true }],
    ],
    [
      'unhandled-job',
      [user()],
      [user(), { jobs: 'All' }],
      [user({ 'jobgate.io/migration': 'true' })],
      [user({ 'jobgate.io/migration': 'false' })],
      [[inNamespace(job(), 'other'), inNamespace(job({ name: 'create-user' }))]],
    ],
    ['unknown-key', [job(policy('concurency', 'Queue'))], [job(policy('concurrency', 'Queue'))]],
    ['unknown-key', [job({ annotations: { 'jobgate/ttl': 'Honor' } })], [job({ outcome: 'run' })]],
    ['misplaced-key', [job({ labels: { 'jobgate.io/ttl': 'Honor' } })], [job({ labels: { 'jobgate.io/hash': 'a' } })]],
    ['misplaced-key', [job({ name: 'setup', ...policy('migration', 'true') })]],
    ['misplaced-key', [namespace(policy('migrations', 'enabled'))]],
    [
      'misplaced-key',
      [job({ podLabels: { 'jobgate.io/migration': 'true' } })],
      [job({ labels: { 'jobgate.io/migration': 'true' }, podLabels: { 'jobgate.io/migration': 'true' } })],
    ],
    ['invalid-value', [job(policy('ttl', 'keep'))], [job(policy('ttl', 'KeepLatest'))]],
    [
      'invalid-value',
      [namespace({ labels: { 'jobgate.io/migrations': 'true' } })],
      [namespace({ labels: { 'jobgate.io/migrations': 'enabled' } })],
    ],
    ['empty-input', [[]], [configMap('a')]],
  ])('%s is given, and its cures work (%#)', ([code, input, ...cured]) => {
    expect([input, ...cured].map(codes)).toEqual([[code], ...cured.map(() => [])]);
  });

  test('a TTL that is kept by default names what lets the Job expire all the same', () => {
    expect(report([job({ ...TTL, ...READS })], { inputs: 'None' }).warnings[0].problem).toContain(
      'jobgate.io/inputs is None',
    );
  });
});

function withPodAnnotations(each, annotations) {
  each.spec.template.metadata.annotations = annotations;
  return each;
}

describe('an upgrade', () => {
  const IMAGE = '/spec/template/spec/containers/0/image';
  const scripted = (value, options = {}) => [
    job({ ...READS, ...options }),
    { ...configMap('settings'), data: { value } },
  ];
  const optional = job({ container: { envFrom: [{ configMapRef: { name: 'settings', optional: true } }] } });
  const hook = (events) => job({ annotations: { 'helm.sh/hook': events } });
  const backup = (options = {}) => job({ name: 'backup', ...options });
  const paused = (disk) => ({ spec: { suspend: true }, pod: { nodeSelector: { disk } } });
  const COUNTED = { inputs: 'ConfigMaps' };
  const [SCRIPT, LABEL] = [['configmaps/settings'], ['/spec/template/metadata/labels/a']];
  const labelled = (a) => job({ podLabels: { a } });
  const named = (name, container = {}) => {
    const each = job({ name, container: { name, ...container } });
    each.spec.template.metadata.name = name;
    return each;
  };

  test.for([
    ['a new Job', configMap('a'), job(), {}, 'will run'],
    ['no change', job(), job(), {}, 'will not run'],
    ['another namespace', inNamespace(job(), 'other'), inNamespace(job()), {}, 'will run'],
    ['a new image', job(), job({ image: 'shop:2' }), {}, 'will run', [IMAGE]],
    ['a label', labelled('1'), labelled('2'), {}, 'will run', LABEL],
    ['an ignored label', labelled('1'), labelled('2'), { ignore: ['labels'] }, 'will not run', LABEL],
    [
      "the Namespace's policy",
      inNamespace(labelled('1')),
      [inNamespace(labelled('2')), namespace(policy('ignore', 'labels'))],
      {},
      'will not run',
      LABEL,
    ],
    ['a rerun', job(), job(policy('rerun', '1')), {}, 'will run', ['/rerun']],
    ['a removed rerun', job(policy('rerun', '1')), job(), {}, 'will not run'],
    ['an uncounted script', scripted('a'), scripted('b'), {}, 'will not run', SCRIPT],
    ['a counted script', scripted('a'), scripted('b'), COUNTED, 'will run', SCRIPT],
    ['an optional ConfigMap that appears', optional, [optional, configMap('settings')], COUNTED, 'will run', SCRIPT],
    ['a TTL', job(TTL), job(TTL), {}, 'may run'],
    ['a TTL that is outlived', job(TTL), job(TTL), { ...HELM, ttl: 'KeepLatest' }, 'will not run'],
    [
      'an unchanged hook under Changed',
      hook('pre-upgrade'),
      hook('pre-upgrade'),
      { 'run-when': 'Changed' },
      'will not run',
    ],
    ['a new name', job({ name: 'migrate-1' }), job({ name: 'migrate-2' }), HELM, 'will run'],
    [
      'a new name under Changed',
      job({ name: 'migrate-1' }),
      job({ name: 'migrate-2' }),
      { 'run-when': 'Changed' },
      'will not run',
    ],
    [
      'a new name that the template repeats',
      named('migrate-1'),
      named('migrate-2'),
      { 'run-when': 'Changed' },
      'will not run',
      expect.arrayContaining(['/spec/template/metadata/name', '/spec/template/spec/containers/0/name']),
    ],
    [
      'a new name that the command is given',
      named('migrate-1', { args: ['migrate-1'] }),
      named('migrate-2', { args: ['migrate-2'] }),
      { 'run-when': 'Changed' },
      'will run',
      expect.anything(),
    ],
    ['no change under Always', job(), job(), { ...HELM, 'run-when': 'Always' }, 'will run'],
    ['a hook on upgrades', job(), hook('post-install,pre-upgrade'), {}, 'will run'],
    ['a hook on installs', hook('pre-install'), hook('pre-install'), {}, 'will not run'],
    ['a hook that becomes a plain Job', hook('pre-upgrade'), job(), {}, 'will fail'],
    ['an unchanged Job that is not handled', backup(), backup(), {}, 'will not run'],
    ['a changed Job that is not handled', backup(), backup({ image: 'shop:2' }), {}, 'will fail', [IMAGE]],
    ['the same under jobs: All', backup(), backup({ image: 'shop:2' }), { jobs: 'All' }, 'will run', [IMAGE]],
    [
      'a change that the API server takes',
      backup(paused('a')),
      backup(paused('b')),
      {},
      'will not run',
      ['/spec/template/spec/nodeSelector/disk'],
    ],
  ])('with %s', ([, before, after, options, outcome, changes = []]) => {
    const { jobs } = report([after].flat(), { before: [before].flat(), ...PLAIN, ...options });
    expect(jobs[0].upgrade).toMatchObject({ outcome, changes });
  });

  test('is not forecast from an earlier input that is broken', () => {
    const { jobs, errors } = report([job()], { before: [{ ...job(), spec: {} }] });
    expect([jobs[0].upgrade, errors.length]).toEqual([undefined, 1]);
  });
});

describe('the steps', () => {
  function steps(objects, { before = undefined, installed = undefined, ...policies } = {}) {
    const load = (each) => ({
      manifests: [each].flat().map((object) => ({ object, file: '', line: 1 })),
      problems: [],
    });
    const assumptions = { ...COMMAND_SETTINGS, defaults: { ...DEFAULT_POLICY, ...policies } };
    const { forecasts } = reportOn(load(objects), before && load(before), assumptions);
    return stepsFor(forecasts, forecastGates(load(objects).manifests, forecasts), installed);
  }
  const hook = (events = 'pre-upgrade', name = 'db-migrate') => job({ name, annotations: { 'helm.sh/hook': events } });
  const label = (name = 'NAMESPACE') => `kubectl label namespace ${name} jobgate.io/migrations=enabled`;
  const annotate = (text, name = 'NAMESPACE') => `kubectl annotate namespace ${name} jobgate.io/${text}`;
  const CHANGED = annotate('run-when=Changed');
  const variable = (name, value, more = {}) => job({ container: { env: [{ name, value }] }, ...more });
  const annotated = (key, value) => withPodAnnotations(job(), { [key]: value });
  const enabled = (annotations) => namespace({ labels: { 'jobgate.io/migrations': 'enabled' }, annotations });
  const labelling = (name) =>
    `if the Job ${name} is a migration that is safe to repeat, label it jobgate.io/migration: "true"`;
  const waiting = 'in the pod template of Deployment/api, add the label jobgate.io/wait-for: db-migrate';

  test.for([
    ['no migration', job({ name: 'backup' }), []],
    ['a fixed name', [job(), deployment('api')], [label(), waiting]],
    ['two namespaces', [inNamespace(job(), 'a'), inNamespace(job(), 'b')], [label('a'), label('b')]],
    ['a namespace on one Job only', [inNamespace(job()), job({ name: 'schema' })], [label('shop')]],
    ['a hook', hook(), [label(), CHANGED]],
    ['a hook under Changed', [hook(), deployment('api')], [label()], { 'run-when': 'Changed' }],
    ['a hook under Always', hook(), [label()], { 'run-when': 'Always' }],
    ['a test hook', hook('test'), []],
    [
      'a hook that runs on deletion too',
      hook('post-upgrade, post-delete'),
      [label(), CHANGED, 'on the Job db-migrate, set the annotation helm.sh/hook: post-upgrade'],
    ],
    ['a revision in the name', job({ name: 'db-migrate-1' }), [label(), CHANGED]],
    ['a random name', job({ name: 'migrate-qwert' }), [label(), CHANGED], { before: job({ name: 'migrate-asdfg' }) }],
    ['a Namespace that is set up', [inNamespace(hook()), enabled({ 'jobgate.io/run-when': 'Changed' })], []],
    [
      'a Namespace with a list of its own',
      [inNamespace(variable('REVISION', '1')), enabled({ 'jobgate.io/ignore': 'env/A' })],
      [`${annotate('ignore=env/A,env/REVISION', 'shop')} --overwrite`],
    ],
    [
      'a Job with a list of its own',
      variable('REVISION', '1', policy('ignore', 'labels')),
      [label(), 'on the Job db-migrate, set the annotation jobgate.io/ignore: labels,env/REVISION'],
    ],
    ['a candidate that is a hook', hook('pre-upgrade', 'setup'), [label(), CHANGED, labelling('setup')]],
    [
      'a candidate alone',
      job({ name: 'seeder' }),
      [label(), expect.stringMatching(/"true"; .* jobgate.io\/jobs=All$/)],
    ],
    ['a candidate beside a backup', [job({ name: 'seeder' }), job({ name: 'backup' })], [label(), labelling('seeder')]],
  ])('for %s', ([, objects, expected, options]) => {
    expect(steps(objects, options)).toEqual(expected);
  });

  const reading = (data) => [
    job({ container: { envFrom: [{ secretRef: { name: 'app' } }] } }),
    object('v1', 'Secret', 'app', { stringData: data }),
  ];
  const [ONE, OTHER] = ['Xk3fP9qLm2', 'b7TzR1wYc8'];

  test.for([
    ['env/APP_REVISION', variable('APP_REVISION', '1')],
    ['env/DEPLOYED_AT', variable('DEPLOYED_AT', '1767225600')],
    ['env/CHART_VERSION', variable('CHART_VERSION', '1.2.3')],
    ['annotations/at', annotated('at', '2026-01-01T10:00:00Z')],
    ['annotations/at', annotated('at', '31.01.2026 10:00')],
    ['annotations/at', annotated('at', 'Sat, 31 Jan 2026 10:00:00 UTC')],
    ['annotations/at', annotated('at', 'January 31, 2026 10:00')],
    ['annotations/rollme', annotated('rollme', 'aB3dE')],
    ['env/RUN', variable('RUN', ONE), variable('RUN', OTHER)],
    ['secrets/app', reading({ key: ONE, host: 'a' }), reading({ key: OTHER, host: 'a' })],
  ])('ignore %s, beside the defaults', ([item, objects, before]) => {
    const ignore = [...DEFAULT_POLICY.ignore, item];
    expect(steps(objects, { before })).toEqual([label(), annotate(`ignore=${ignore}`)]);
    expect(steps(objects, { before, ignore })).toEqual([label()]);
  });

  test.for([
    ["a schema's revision", variable('SCHEMA_REVISION', '12')],
    ['a date to start from', variable('SINCE', '2026-01-01T10:00:00Z')],
    ['a name that the list cannot hold', variable('A,REVISION', '1')],
    ['another commit', variable('GIT_COMMIT', '3fa9c1d'), variable('GIT_COMMIT', 'b07e52a')],
    ['another server', variable('SERVER', 'pg-2.internal'), variable('SERVER', 'pg-1.internal')],
    ['a checksum', annotated('checksum/config', ONE), annotated('checksum/config', OTHER)],
    ['a value that came with a new image', variable('RUN', ONE, { image: 'shop:2' }), variable('RUN', OTHER)],
    ['a Secret that names another database', reading({ key: ONE, host: 'a' }), reading({ key: OTHER, host: 'b' })],
  ])('do not ignore %s', ([, objects, before]) => {
    expect(steps(objects, { before })).toEqual([label()]);
  });

  test('name the value that holds the events of a hook', () => {
    const events = { 'helm.sh/hook': 'post-install,post-upgrade,post-delete' };
    const values = new Map([['shop', { chartValues: { migrate: { annotations: events } } }]]);
    const subject = job({ annotations: { ...events, 'meta.helm.sh/release-name': 'shop' } });
    expect(steps(subject, { installed: { home: enabled({}), values } }).at(-1)).toContain(
      String.raw`--set-string 'migrate.annotations.helm\.sh/hook=post-install\,post-upgrade'`,
    );
  });
});

test('the index finds the waiters that a search of every workload does', () => {
  const names = fc.constantFrom('migrate', 'a.migrate', 'migrate.a', 'a-migrate', 'a');
  const texts = fc.array(fc.oneof(names, fc.constantFrom(' ', '/', '.', '-', '_')), { maxLength: 4 });
  const homes = fc.constantFrom('', 'shop', 'other');
  fc.assert(
    fc.property(names, homes, fc.array(fc.tuple(texts, homes), { maxLength: 8 }), (name, home, others) => {
      const workloads = others.map(([parts, at], index) =>
        inNamespace(deployment(`w${index}`, { args: [parts.join('')] }), at),
      );
      const expected = workloads
        .filter(({ metadata }) => !home || !metadata.namespace || metadata.namespace === home)
        .filter((workload) => workloadWaitsFor(workload, name))
        .map(({ metadata }) => `Deployment/${metadata.name}`);
      const { jobs } = report([inNamespace(job({ name }), home), ...workloads], { jobs: 'All' });
      expect(jobs[0].waiters.sort()).toEqual(expected);
    }),
    SEEDED,
  );
});
