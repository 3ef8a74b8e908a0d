import { describe, expect, test } from 'vitest';
import { harmfulCommandIn } from '../../src/migrations/recognise/commands.ts';
import { takesHoldForEnd, workloadSelects } from '../../src/migrations/recognise/dependents.ts';
import { recognize } from '../../src/migrations/recognise/recognition.ts';
import { deployment, job } from '../support/objects.ts';
import { SETTINGS } from '../support/runs.ts';

const running = (name, script = '', more = {}) =>
  job({ name, container: script ? { command: ['sh', '-c', script] } : {}, ...more });

test.for([
  ['db-install', '', 'wider match'],
  ['db-prepare', '', 'wider match'],
  ['init-shop-db', '', 'wider match'],
  ['postgres-bootstrap', '', 'wider match'],
  ['db-backup-init', '', 'unmarked'],
  ['install-plugins', '', 'unmarked'],
  ['db-init-copy', '', 'migration'],
  ['setup', 'python manage.py migrate --noinput', 'wider match'],
  ['setup', 'bundle exec rails db:prepare', 'wider match'],
  ['setup', 'alembic -c app.ini upgrade head', 'wider match'],
  ['setup', 'npx prisma migrate deploy', 'wider match'],
  ['setup', 'migrate -path /sql -database "$URL" up', 'wider match'],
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
  expect(recognize(running(name, script), SETTINGS.words, false).is).toBe(is);
});

test('the label makes a copy a migration', () => {
  const labelled = running('migrate-pv-data', '', { labels: { 'jobgate.io/migration': 'true' } });
  expect(recognize(labelled, SETTINGS.words, false).is).toBe('migration');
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

  test.for([
    ['job db-migrate', true],
    ['job-we db-migrate', true],
    ['job-wr db-migrate', false],
    ['kubectl wait job db-migrate', false],
  ])('that runs "%s" takes a hold for the end: %s', ([text, is]) => {
    expect(takesHoldForEnd(waiting(text), 'db-migrate')).toBe(is);
  });
});
