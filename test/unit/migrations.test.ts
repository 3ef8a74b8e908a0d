import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { contentHash } from '../../src/migrations/content/hash.ts';
import { workloadWaitsFor } from '../../src/migrations/dependents.ts';
import { NO_FACTS } from '../../src/migrations/facts.ts';
import { DEFAULT_WORDS, recognize, wordPattern } from '../../src/migrations/recognition.ts';
import { requesterOf } from '../../src/migrations/requester.ts';
import { decideCreate } from '../../src/mutate/jobs/decide-create.ts';
import { migrationsRule } from '../../src/mutate/jobs/rule.ts';
import { jobs, SEEDED } from '../support/arbitraries.ts';
import { applyPatch } from '../support/https.ts';
import { deployment, job, review } from '../support/objects.ts';
import { record, run } from '../support/runs.ts';

const words = wordPattern(DEFAULT_WORDS);
const BY_HELM = { 'meta.helm.sh/release-name': 'shop', 'meta.helm.sh/release-namespace': 'shop' };
const BY_APPLY = { 'kubectl.kubernetes.io/last-applied-configuration': '{}' };

describe('recognition by name', () => {
  test.for([
    'migrate',
    'shop-automigrate',
    'api-migrations-7',
    'db.migrator',
    'init-db',
    'x-db-init',
    'db-sync',
    'schema-1-6',
  ])('%s is a migration', (name) => {
    expect(recognize(job({ name }), words, false).handled).toBe(true);
  });

  test.for(['backup', 'migrated-data', 'schemas', 'noschema', 'reinit-db', 'shop'])('%s is not', (name) => {
    expect(recognize(job({ name }), words, false).handled).toBe(false);
  });

  test("leaves out Helm's release name", () => {
    const annotations = { 'meta.helm.sh/release-name': 'migration-test' };
    expect(recognize(job({ name: 'migration-test-backup', annotations }), words, false).handled).toBe(false);
    expect(recognize(job({ name: 'migration-test-migrate', annotations }), words, false).handled).toBe(true);
  });

  test('takes its words as text, and none matches nothing', () => {
    expect(recognize(job({ name: 'axb' }), wordPattern(['a.b']), false).handled).toBe(false);
    expect(recognize(job({ name: 'a.b' }), wordPattern(['a.b']), false).handled).toBe(true);
    expect(recognize(job(), wordPattern([]), false).handled).toBe(false);
  });
});

test.for([
  [{ args: ['job-wr', 'db-migrate'] }, true],
  [{ command: ['sh', '-c', 'kubectl wait job/db-migrate --for=condition=Complete'] }, true],
  [{ env: [{ name: 'JOB', value: 'db-migrate' }] }, true],
  [{ args: ['db-migrate-other', 'shop-db-migrate'] }, false],
])('whether %j waits for db-migrate by name', ([container, expected]) => {
  expect(workloadWaitsFor(deployment('api', container), 'db-migrate')).toBe(expected);
});

describe('a new Job', () => {
  const upgrading = [record(2, 'pending-upgrade'), record(1, 'deployed')];
  const ran = run(1, { revision: 1 });
  const other = run(1, { image: 'shop:0', state: 'Active', revision: 1 });
  const running = { runs: [other], running: [other.uid], history: upgrading };

  test.for([
    { name: 'with no earlier run', runs: [], is: 'run' },
    { name: 'after other content', runs: [run(2, { image: 'shop:2' }), run(1)], by: BY_APPLY, is: 'run' },
    { name: 'after a failed run', runs: [run(1, { state: 'Failed' })], by: BY_APPLY, is: 'run' },
    { name: 'after a run that succeeded', runs: [run(1)], by: BY_APPLY, is: 'receipt' },
    { name: 'during its own run', runs: [run(1, { state: 'Active' })], by: BY_APPLY, is: 'waiting receipt' },
    { name: 'from kubectl create', runs: [run(1)], by: {}, is: 'run' },
    {
      name: 'after a superseded run',
      runs: [run(1, { annotations: { 'jobgate.io/superseded': 'true' } })],
      by: BY_APPLY,
      is: 'run',
    },
    { name: 'after a race with other content', runs: [run(1), run(1, { image: 'shop:2' })], by: BY_APPLY, is: 'run' },
    { name: 'after a receipt', runs: [run(2, { role: 'receipt', standsFor: 1 }), run(1)], by: BY_APPLY, is: 'receipt' },
    {
      name: 'after a receipt whose run is gone',
      runs: [run(2, { role: 'receipt', standsFor: 1 })],
      by: BY_APPLY,
      is: 'run',
    },
    { name: 'after a placeholder', runs: [run(2, { role: 'placeholder' }), run(1)], by: BY_APPLY, is: 'run' },
    { name: 'in the next Helm revision', runs: [ran], history: upgrading, is: 'receipt' },
    {
      name: 'after a revision that jobgate did not see',
      runs: [ran],
      history: [record(3, 'pending-upgrade'), record(2)],
      is: 'run',
    },
    { name: 'in an install', runs: [ran], history: [record(2, 'pending-install'), record(1)], is: 'run' },
    {
      name: 'in a release installed anew',
      runs: [ran],
      history: [upgrading[0], record(1, 'deployed', 'another')],
      is: 'run',
    },
    { name: 'with no Helm record', runs: [ran], history: [], is: 'run' },
    {
      name: 'during its own run, without evidence',
      runs: [run(1, { state: 'Active' })],
      running: ['run-1'],
      is: 'waiting placeholder',
    },
    { name: 'beside a running container', ...running, is: 'refused' },
    {
      name: 'beside a running container, under Replace',
      ...running,
      by: { 'jobgate.io/concurrency': 'Replace' },
      is: 'run',
      removes: 1,
    },
    { name: 'beside a stuck run', ...running, running: [], is: 'run', removes: 1 },
    {
      name: 'in a rollback, beside a running container',
      ...running,
      history: [record(2, 'pending-rollback')],
      is: 'placeholder',
    },
    {
      name: "beside a running container, under Replace, without Helm's records",
      ...running,
      history: [],
      knowsHistory: false,
      by: { ...BY_HELM, 'jobgate.io/concurrency': 'Replace' },
      is: 'refused',
    },
    { name: 'beside a running container, without its Namespace', ...running, knowsRuns: false, is: 'run' },
    {
      name: 'during its own run, under Replace, when a lookup failed',
      runs: [run(1, { state: 'Active' })],
      running: ['run-1'],
      failures: ['throttled'],
      by: { ...BY_HELM, 'jobgate.io/concurrency': 'Replace' },
      is: 'waiting placeholder',
    },
    { name: 'when a lookup failed', runs: [ran], history: upgrading, failures: ['forbidden'], is: 'itself' },
  ])('$name becomes: $is', ({ name: _, by = BY_HELM, is, removes = 0, ...facts }) => {
    const manifest = job({ annotations: by });
    const requester = { isServerSideApply: false, isArgoCd: false };
    const submission = {
      job: manifest,
      hash: contentHash(manifest),
      namespace: 'shop',
      requester,
      facts: { ...NO_FACTS, ...facts },
      now: 0,
    };
    const { verdict, clearing } = decideCreate(submission, []);
    const { metadata, spec } = applyPatch(manifest, verdict.patch);
    const shape = `${spec.parallelism === 0 ? 'waiting ' : ''}${metadata.labels?.['jobgate.io/role'] ?? 'itself'}`;
    expect(verdict.outcome === 'refused' ? 'refused' : shape).toBe(is);
    expect(spec.completions === 0).toBe(is === 'receipt' || is === 'placeholder');
    expect(clearing?.remove ?? []).toHaveLength(removes);
  });
});

describe('whether an update is a server-side apply', () => {
  const entry = (operation, time, fields = { 'f:spec': { 'f:template': {} } }) => ({
    manager: 'helm',
    operation,
    time,
    fieldsV1: fields,
  });

  test.for([
    ['a first apply', [entry('Update', 't1')], [entry('Update', 't1'), entry('Apply', 't2')], true],
    ['a later apply', [entry('Apply', 't1')], [entry('Apply', 't2')], true],
    ['an apply within the same second', [entry('Apply', 't1')], [entry('Apply', 't1')], true],
    ['a PUT after an apply', [entry('Apply', 't1')], [entry('Apply', 't1', {}), entry('Update', 't2')], false],
    ['a patch that only removes', [entry('Apply', 't1')], [entry('Apply', 't1', {})], false],
  ])('%s', ([, before, after, expected]) => {
    const [old, updated] = [before, after].map((managedFields) => ({ ...job(), metadata: { managedFields } }));
    expect(requesterOf({ options: { fieldManager: 'helm' } }, updated, old).isServerSideApply).toBe(expected);
  });
});

test('the patch always applies, and a second call changes nothing', async () => {
  const rule = migrationsRule({ words, watchingManagers: [] });
  const admit = async (manifest) =>
    applyPatch(manifest, (await rule.review(review(manifest).request, { mode: 'enforce' })).patch);
  const property = fc.asyncProperty(jobs, fc.boolean(), async (manifest, isApplied) => {
    if (isApplied) manifest.metadata.managedFields = [{ manager: 'helm', operation: 'Apply' }];
    const once = await admit(manifest);
    expect(once.metadata.labels['jobgate.io/hash']).toBe(contentHash(manifest));
    expect(once.metadata.name === manifest.metadata.name).toBe(isApplied);
    expect(JSON.stringify(await admit(once))).toBe(JSON.stringify(once));
  });
  await fc.assert(property, SEEDED);
});
