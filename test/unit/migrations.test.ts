import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { contentHash } from '../../src/migrations/content/hash.ts';
import { COMMAND_SETTINGS } from '../../src/migrations/io/settings.ts';
import { MANAGER } from '../../src/migrations/keys.ts';
import { DEFAULT_POLICY } from '../../src/migrations/model/policy.ts';
import { requesterOf } from '../../src/migrations/model/requester.ts';
import { workloadWaitsFor } from '../../src/migrations/recognise/dependents.ts';
import { DEFAULT_WORDS, recognize, wordPattern } from '../../src/migrations/recognise/recognition.ts';
import { MIGRATIONS } from '../../src/mutate/jobs/declaration.ts';
import { migrationsRule } from '../../src/mutate/jobs/rule.ts';
import { jobs, SEEDED } from '../support/arbitraries.ts';
import { applyPatch } from '../support/https.ts';
import { deployment, job, review } from '../support/objects.ts';

const words = wordPattern(DEFAULT_WORDS);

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
    expect(recognize(job({ name }), words).is === 'migration').toBe(true);
  });

  test.for(['backup', 'migrated-data', 'schemas', 'noschema', 'reinit-db', 'shop'])('%s is not', (name) => {
    expect(recognize(job({ name }), words).is === 'migration').toBe(false);
  });

  test.for(['createdb', 'psql-init', 'liquibase-init', 'app-flyway', 'alembic', 'db-upgrade', 'db-setup'])(
    '%s is recognised by a wider word, unless the words are custom',
    (name) => {
      expect(recognize(job({ name }), words).is).toBe('migration');
      expect(recognize(job({ name }), wordPattern(['migrate'])).is === 'migration').toBe(false);
    },
  );

  test.for(['flyway-clean', 'liquibase-rollback', 'drop-createdb', 'db-backup', 'db-import', 'root-ca', 'create-user'])(
    '%s could do harm if repeated, and is not',
    (name) => {
      expect(recognize(job({ name }), words).is === 'migration').toBe(false);
    },
  );

  test("leaves out Helm's release name", () => {
    const annotations = { 'meta.helm.sh/release-name': 'migration-test' };
    expect(recognize(job({ name: 'migration-test-backup', annotations }), words).is === 'migration').toBe(false);
    expect(recognize(job({ name: 'migration-test-migrate', annotations }), words).is === 'migration').toBe(true);
  });

  test('takes its words as text, and none matches nothing', () => {
    expect(recognize(job({ name: 'axb' }), wordPattern(['a.b'])).is === 'migration').toBe(false);
    expect(recognize(job({ name: 'a.b' }), wordPattern(['a.b'])).is === 'migration').toBe(true);
    expect(recognize(job(), wordPattern([])).is === 'migration').toBe(false);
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

test('the patch always applies', async () => {
  const rule = migrationsRule(MIGRATIONS, { ...COMMAND_SETTINGS, defaults: DEFAULT_POLICY });
  const admit = async (manifest) =>
    applyPatch(manifest, (await rule.review(review(manifest).request, { mode: 'enforce' })).patch);
  const property = fc.asyncProperty(jobs, fc.boolean(), async (manifest, isApplied) => {
    if (isApplied) manifest.metadata.managedFields = [{ manager: 'helm', operation: 'Apply' }];
    const once = await admit(manifest);
    expect(once.metadata.labels['jobgate.io/hash']).toBe(contentHash(manifest));
    expect(once.metadata.name === manifest.metadata.name).toBe(isApplied);
    expect(once.spec.managedBy).toBe(isApplied ? MANAGER : undefined);
  });
  await fc.assert(property, SEEDED);
});
