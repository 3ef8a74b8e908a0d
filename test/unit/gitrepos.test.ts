import { expect, test } from 'vitest';
import { fleetJobName } from '../../src/fleet/names.ts';
import { overduePoll } from '../../src/fleet/polling.ts';
import {
  DEFAULT_EXEMPT_USERS,
  decide,
  decideAtOnce,
  expectedJob,
  userPattern,
} from '../../src/validate/gitrepos/decide.ts';
import { BEFORE, GITJOB, GITREPO_CASES, REPO } from '../fixtures/gitrepo-cases.ts';

const a = (count) => 'a'.repeat(count);

test.for([
  ['app', 'app-43982'],
  [a(57), `${a(57)}-43982`],
  [a(58), `${a(57)}-e3ecf`],
  [`${a(56)}-bbb`, `${a(56)}-f84e33`],
  [`${a(56)}.bbb`, `${a(56)}-1e1512`],
])("Fleet's Job for %s", ([gitRepo, expected]) => {
  expect(fleetJobName(gitRepo, REPO, '0123456789abcdef0123456789abcdef01234567')).toBe(expected);
});

test.for(GITREPO_CASES)(
  'row $name',
  ({ before, write: status, user = GITJOB, repo = REPO, isDeleting, job, allowed }) => {
    const deleted = (is) => (is ? '2026-01-01T00:00:00Z' : undefined);
    const old = {
      metadata: { name: 'app', uid: 'own', generation: 2, deletionTimestamp: deleted(isDeleting) },
      spec: { repo, forceSyncGeneration: 5 },
      status: { ...BEFORE, ...before },
    };
    const write = { old, updated: { ...old, status: { ...old.status, ...status } }, user };
    const metadata = job && {
      name: fleetJobName('app', job.repo ?? REPO, job.commit),
      labels: job.labels,
      annotations: { commit: job.commit },
      ownerReferences: [{ uid: job.isOwned ? 'own' : 'other' }],
      deletionTimestamp: deleted(job.isDeleting),
    };
    const facts = {
      named: metadata?.name === expectedJob(write) ? { metadata } : undefined,
      sameGeneration: job ? [{ metadata }] : [],
    };
    const verdict = (isFleetTooOld) =>
      decideAtOnce(write, userPattern(DEFAULT_EXEMPT_USERS)) ?? decide(write, { ...facts, isFleetTooOld });
    expect(verdict(false).outcome).toBe(allowed ? 'allowed' : 'refused');
    expect(verdict(true).outcome).toBe('allowed');
  },
);

test.for([
  ['a minute ago', 1, {}, false],
  ['two days ago', 2880, {}, true],
  ['two days ago, before polling was turned off', 2880, { disablePolling: true }, false],
  ['two days ago, with an interval of a day', 2880, { pollingInterval: '24h0m0s' }, false],
  ['five hours ago, with an interval of 1h30m', 300, { pollingInterval: '1h30m' }, true],
  ['an hour ago, with an interval of 500ms', 60, { pollingInterval: '500ms' }, true],
])('a poll %s', ([, minutesAgo, spec, isOverdue]) => {
  const last = '2026-01-01T00:00:00Z';
  const repo = { metadata: {}, spec: { repo: REPO, ...spec }, status: { lastPollingTriggered: last } };
  expect(overduePoll(repo, Date.parse(last) + minutesAgo * 60_000)).toBe(isOverdue ? last : undefined);
});
