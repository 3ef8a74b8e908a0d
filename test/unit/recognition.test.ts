import { describe, expect, test } from 'vitest';
import { COMMAND_SETTINGS } from '../../src/migrations/io/settings.ts';
import { harmfulCommandIn } from '../../src/migrations/recognise/commands.ts';
import { workloadSelects } from '../../src/migrations/recognise/dependents.ts';
import { reasonToSuspect, recognize } from '../../src/migrations/recognise/recognition.ts';
import { deployment, job } from '../support/objects.ts';

const running = (name, script = '', more = {}) =>
  job({ name, container: script ? { command: ['sh', '-c', script] } : {}, ...more });

test.for([
  ['db-install', '', 'migration'],
  ['db-prepare', '', 'migration'],
  ['init-shop-db', '', 'migration'],
  ['postgres-bootstrap', '', 'migration'],
  ['db-backup-init', '', 'unmarked'],
  ['install-plugins', '', 'unmarked'],
  ['db-init-copy', '', 'migration'],
  ['setup', 'python manage.py migrate --noinput', 'migration'],
  ['setup', 'bundle exec rails db:prepare', 'migration'],
  ['setup', 'alembic -c app.ini upgrade head', 'migration'],
  ['setup', 'npx prisma migrate deploy', 'migration'],
  ['setup', 'migrate -path /sql -database "$URL" up', 'migration'],
  ['setup', 'until python manage.py migrate --check; do sleep 1; done; ./seed', 'unmarked'],
  ['setup', 'php artisan migrate:fresh', 'unmarked'],
  ['setup', 'rails db:migrate:status', 'unmarked'],
  ['db-prepare', 'pg_restore -d shop /dump', 'unmarked'],
  ['migrate-pv-data', 'rsync -a --delete /from/ /to/', 'unmarked'],
  ['volume-migration', '', 'unmarked'],
  ['migrate-uploads', 'rclone sync old: new:', 'unmarked'],
  ['storage-version-migration', '', 'unmarked'],
  ['storage-migrate', '', 'migration'],
  ['db-migrate', 'rsync -a /static /shared && python manage.py migrate', 'migration'],
])('%s, running "%s", is %s', ([name, script, is]) => {
  expect(recognize(running(name, script), COMMAND_SETTINGS.words).is).toBe(is);
});

test.for([
  ['initializer', './bin/run-migrations.sh', 'shop:1', 'migration'],
  ['seeder', 'shop migrate --yes', 'shop:1', 'migration'],
  ['system-update', '', 'example.com:5000/shop-migrator:1', 'migration'],
  ['initializer', './start.sh', 'shop:1', 'candidate'],
  ['seeder', '', 'migrations/shop:1', 'candidate'],
  ['system-update', '', 'os-upgrade:1', 'candidate'],
  ['setup', './wait-for-migrations.sh && ./create-admin', 'shop:1', 'candidate'],
  ['setup', 'echo migrations are done; ./create-admin', 'shop:1', 'candidate'],
  ['setup', 'shop migrate --dry-run', 'shop:1', 'candidate'],
  ['setup', '', 'pv-migrate:1', 'candidate'],
  ['tables', 'psql -f /tables.sql', 'postgres:17', 'candidate'],
  ['accounts', './migrate-accounts', 'shop:1', 'candidate'],
  ['setup', 'pg_restore -d shop /dump', 'shop-migrator:1', 'other'],
  ['db-backup', '', 'shop:1', 'other'],
  ['bucket-setup', '', 'shop:1', 'other'],
  ['report', '', 'shop:1', 'other'],
])('%s, running "%s" in %s, counts as: %s', ([name, script, image, expected]) => {
  const subject = running(name, script, { image });
  const { is } = recognize(subject, COMMAND_SETTINGS.words);
  expect(is === 'migration' ? is : reasonToSuspect(subject) ? 'candidate' : 'other').toBe(expected);
});

test('the label makes a copy a migration', () => {
  const labelled = running('migrate-pv-data', '', { labels: { 'jobgate.io/migration': 'true' } });
  expect(recognize(labelled, COMMAND_SETTINGS.words).is).toBe('migration');
});

test.for([
  ['pg_dump shop > /backup && ./migrate', 'pg_dump'],
  ['migrate -database postgres://shop:hunter2@db down', 'migrate down'],
  ['rake db:rollback', 'db:rollback'],
  ['./migrate --shutdown-timeout 5', undefined],
])('"%s" harms if repeated: %s', ([script, found]) => {
  expect(harmfulCommandIn(running('db-migrate', script))).toBe(found);
});

describe('a workload', () => {
  const waiting = (text) => deployment('api', { args: text.split(' ') });

  test.for([
    ['kubectl wait job -l role=migration --for=condition=complete', true],
    ['job-wr -lrole=migration', true],
    ['kubectl wait job -l role=migration-old', false],
    ['kubectl wait pod -l role=migration --for=condition=ready', false],
  ])('that runs "%s" selects the Job: %s', ([text, is]) => {
    expect(workloadSelects(waiting(text), job({ labels: { role: 'migration' } }))).toBe(is);
  });
});
