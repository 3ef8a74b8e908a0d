import { expect, test } from 'vitest';
import { migrationNameOf } from '../../src/migrations/recognise/naming.ts';
import { job } from '../support/objects.ts';

const helm = (revision, now = [], before = []) => ({ revision, now, before });

test.for([
  ['a fixed name', 'db-migrate', helm(3), 'db-migrate'],
  ['the revision', 'db-migrate-7', helm(7), 'db-migrate'],
  ['a shard and the revision', 'db-migrate-1-7', helm(7, ['db-migrate-2-7']), 'db-migrate-1'],
  ['an earlier revision, in a rollback', 'db-migrate-2', helm(5, [], ['db-migrate-4']), 'db-migrate'],
  ['a number that is not the revision', 'db-migrate-2', helm(5), 'db-migrate-2'],
  ['a shard whose number is the revision', 'db-migrate-1', helm(1, ['db-migrate-2']), 'db-migrate-1'],
  ['a number without Helm', 'db-migrate-1', undefined, 'db-migrate-1'],
  ['the tag of its image', 'db-migrate-1-8', undefined, 'db-migrate', { image: 'shop:1.8' }],
  ['a version', 'db-migrate-v2.10.3', undefined, 'db-migrate'],
  ['a date', 'db-migrate-20260101', undefined, 'db-migrate'],
  ['a commit', 'db-migrate-9fe12ab', undefined, 'db-migrate'],
  ['the name of a database', 'migrate-neo4j', helm(1), 'migrate-neo4j'],
  ['random letters, with no history', 'db-migrate-xkqzp', helm(1), 'db-migrate-xkqzp'],
  ['random letters, after others', 'db-migrate-xkqzp', helm(2, [], ['db-migrate-bwtrm']), 'db-migrate'],
  ['a word beside another', 'migrate-users', helm(2, ['migrate-items'], ['migrate-items']), 'migrate-users'],
  [
    "a number, where Helm's records are hidden",
    'db-migrate-7',
    undefined,
    'db-migrate',
    { annotations: { 'meta.helm.sh/release-name': 'shop' } },
  ],
])('%s: %s', ([, name, declarations, expected, options]) => {
  expect(migrationNameOf(job({ name, ...options }), declarations)).toBe(expected);
});
