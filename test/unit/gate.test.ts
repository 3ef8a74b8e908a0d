import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { decideGate, EXPECTING_MS, SETTLING_MS } from '../../src/gate/decide.ts';
import { forecastGates } from '../../src/gate/forecast.ts';
import { callsService } from '../../src/gate/needs.ts';
import { cohortsOf, templateOf, withGate } from '../../src/gate/pods.ts';
import { accountedUntil, subjectWithoutJob } from '../../src/gate/subjects.ts';
import { forecast } from '../../src/migrations/report/forecast/forecast.ts';
import { Input } from '../../src/migrations/report/forecast/input.ts';
import { SEEDED } from '../support/arbitraries.ts';
import { deployment, job, object } from '../support/objects.ts';
import { app, migration, WAIT_FOR } from '../support/rollout.ts';
import { SETTINGS } from '../support/runs.ts';

const SINCE = 1_000_000;
const subject = (state, more = {}) => ({ name: 'shop-db-migrate', state, images: ['shop:1'], writtenAt: 0, ...more });

function decide({ selector = 'shop', image = 'shop:1', age = 0, alreadyRuns = false, selectors = {}, ...facts }) {
  const cohort = { selector, since: SINCE, alreadyRuns, pods: [{ spec: { containers: [{ image }] } }] };
  const given = {
    subjects: [],
    isCleared: false,
    neededBy: [],
    selectors: new Map(Object.entries(selectors)),
    ...facts,
  };
  const decision = decideGate(cohort, { ...given, now: SINCE + age });
  return [decision.do, decision.for ?? decision.because].filter(Boolean).join(': ');
}

describe('a gated pod', () => {
  const [done, running, failed] = [subject('succeeded'), subject('running'), subject('failed')];
  const pair = [subject('running', { name: 'a' }), subject('running', { name: 'b' })];

  // biome-ignore format: one case a row
  test.for([
    ['of a cleared template, beside a failure', { isCleared: true, subjects: [failed] }, 'start: cleared'],
    ['of a template that runs', { alreadyRuns: true, subjects: [running] }, 'start: cleared'],
    ['of a withdrawn revision, even after a success', { isWithdrawn: true, subjects: [done], age: EXPECTING_MS }, 'delete'],
    ['behind a run', { subjects: [running], age: 10 * EXPECTING_MS }, 'wait: run'],
    ['behind a queued run', { subjects: [subject('queued')] }, 'wait: run'],
    ['behind one of two', { subjects: [done, subject('running', { name: 'shop-seed' })] }, 'wait: run'],
    ['that may belong to the fix of a failure', { subjects: [failed] }, 'wait: settling'],
    ['behind a failure', { subjects: [failed], age: 10 * EXPECTING_MS }, 'wait: fix'],
    ['behind a failed repeat', { subjects: [subject('failed', { isRepeat: true })], age: SETTLING_MS }, 'start: done'],
    ['after a skip', { subjects: [subject('skipped')], age: SETTLING_MS }, 'start: done'],
    ['with nothing due, at first', { subjects: [done] }, 'wait: settling'],
    ['with nothing due, later', { subjects: [done], age: SETTLING_MS }, 'start: done'],
    ['whose own Job has come and succeeded', { subjects: [subject('succeeded', { writtenAt: SINCE })] }, 'start: done'],
    ['where Helm says that nothing is coming', { subjects: [subject('succeeded', { accountedUntil: SINCE })], image: 'shop:2' }, 'start: done'],
    ['where Helm says that a Job is', { subjects: [subject('announced')], age: SETTLING_MS }, 'wait: Job'],
    ['with a new tag and no new Job', { subjects: [done], image: 'shop:2', age: SETTLING_MS }, 'wait: Job'],
    ['the same, a minute on', { subjects: [done], image: 'shop:2', age: EXPECTING_MS }, 'start: no new Job'],
    ['whose label only begins like a name', { selector: 'sho', subjects: [running], age: EXPECTING_MS }, 'start: selects nothing'],
    ['of the migration that it names', { selector: 'shop-db-migrate', own: 'shop-db-migrate', subjects: [running] }, 'start: own'],
    ['of one of the migrations that it selects', { own: 'shop-seed', subjects: [running], age: SETTLING_MS }, 'start: own'],
    ['of a seed that names the schema exactly', { selector: 'shop-db-migrate', own: 'shop-db-migrate-seed', subjects: [running] }, 'wait: run'],
    ['of a hook that comes before the migration', { isEarlyHook: true }, 'start: own'],
    ['that the migration needs', { subjects: [running], neededBy: ['shop-db-migrate'] }, 'start: needed'],
    ['that leaves the migration no room', { subjects: [subject('running', { lacksRoom: true })] }, 'start: no room'],
    ['of the first in a circle', { selector: 'b', own: 'a', subjects: pair, selectors: { a: 'b', b: 'a' } }, 'start: circle'],
    ['of the second', { selector: 'a', own: 'b', subjects: pair, selectors: { a: 'b', b: 'a' } }, 'wait: run'],
  ])('%s', ([, facts, expected]) => {
    expect(decide(facts)).toBe(expected);
  });

  test('never starts before its due content has succeeded, and never waits when nothing is coming', () => {
    const subjects = fc.uniqueArray(
      fc.record({
        name: fc.constantFrom('shop', 'shop-a', 'shop-a-b', 'shopping', 'other'),
        state: fc.constantFrom('queued', 'running', 'succeeded', 'failed', 'skipped', 'not run', 'announced'),
        isRepeat: fc.boolean(),
        images: fc.subarray(['shop:1', 'shop:2', 'tool:1']),
        writtenAt: fc.constantFrom(0, SINCE, SINCE + 1000),
        accountedUntil: fc.constantFrom(undefined, 0, SINCE),
      }),
      { selector: ({ name }) => name },
    );
    const given = fc.record({
      subjects,
      selector: fc.constantFrom('shop', 'shop-a', 'none'),
      age: fc.integer({ min: 0, max: 2 * EXPECTING_MS }),
    });
    const property = fc.property(given, (facts) => {
      const selected = facts.subjects.filter(({ name }) => `${name}-`.startsWith(`${facts.selector}-`));
      const isDue = selected.some(
        ({ state, isRepeat }) => ['queued', 'running'].includes(state) || (state === 'failed' && !isRepeat),
      );
      const isAnnounced = selected.some(({ state }) => state === 'announced');
      if (isDue || (isAnnounced && facts.age < EXPECTING_MS)) expect(decide(facts)).toMatch(/^wait/);
      else if (facts.age >= EXPECTING_MS) expect(decide(facts)).toMatch(/^start/);
    });
    fc.assert(property, SEEDED);
  });
});

describe('a template', () => {
  const pod = (kind, uid, { name = 'api', second = 0, labels = {} } = {}) => ({
    metadata: {
      namespace: 'shop',
      labels,
      creationTimestamp: new Date(second * 1000).toISOString(),
      ownerReferences: [{ kind, name, uid, controller: true }],
    },
    spec: { containers: [{ image: 'shop:1' }] },
  });

  test('belongs to one life of one workload', () => {
    const revision = (hash) => pod('StatefulSet', 'a', { labels: { 'controller-revision-hash': hash } });
    const pods = [pod('ReplicaSet', 'a'), pod('ReplicaSet', 'b'), revision('1'), revision('2')];
    expect(new Set(pods.map(templateOf)).size).toBe(4);
  });

  test('is not shared by Jobs that are named after dates', () => {
    expect(templateOf(pod('Job', 'a', { name: 'seed-20260101' }))).not.toBe(
      templateOf(pod('Job', 'b', { name: 'seed-20260202' })),
    );
  });

  test("is shared by a CronJob's Jobs", () => {
    expect(templateOf(pod('Job', 'a', { name: 'report-29000000' }))).toBe(
      templateOf(pod('Job', 'b', { name: 'report-29000060' })),
    );
  });

  test.for([
    [1, true],
    [3, false],
  ])('with a gated pod from second 2 and another from second %i already runs: %s', ([second, alreadyRuns]) => {
    expect(
      cohortsOf([withGate(pod('ReplicaSet', 'a', { second: 2 })), pod('ReplicaSet', 'a', { second })]),
    ).toMatchObject([{ alreadyRuns }]);
  });
});

test.for([
  [
    'a rerun',
    [
      ['rerun', 'a', 'Failed'],
      ['changed', 'a', 'Succeeded'],
    ],
    true,
  ],
  [
    'the retry of one',
    [
      ['retry', 'a', 'Failed'],
      ['rerun', 'a', 'Failed'],
      ['changed', 'a', 'Succeeded'],
    ],
    true,
  ],
  [
    'a rollback',
    [
      ['rollback', 'a', 'Failed'],
      ['changed', 'b', 'Failed'],
      ['changed', 'a', 'Succeeded'],
    ],
    true,
  ],
  [
    'the retry of new inputs',
    [
      ['retry', 'a', 'Failed'],
      ['changed', 'a', 'Failed'],
      ['changed', 'a', 'Succeeded'],
    ],
    false,
  ],
  [
    'a new installation',
    [
      ['no evidence', 'a', 'Failed'],
      ['changed', 'a', 'Succeeded'],
    ],
    false,
  ],
  [
    'a new installation outside Helm',
    [
      ['no evidence', 'a', 'Failed', null],
      ['changed', 'a', 'Succeeded', null],
    ],
    false,
  ],
])('whether the failure of %s is a repeat', ([, runs, isRepeat]) => {
  const history = runs.map(([reason, hash, result, revision = 1]) => ({
    job: '',
    uid: '',
    reason,
    hash,
    result,
    revision: revision ?? undefined,
  }));
  expect(subjectWithoutJob({ metadata: {}, status: { phase: 'Failed', history } })).toMatchObject({
    state: 'failed',
    isRepeat,
  });
});

test.for([
  ['DATABASE_URL', 'postgres://shop@store/shop', true],
  ['DB_HOST', 'store.shop.svc', true],
  ['TARGET', 'store:9000', true],
  ['DB_NAME', 'store', false],
  ['DB_HOST', 'store-replica', false],
])('%s=%s calls the Service: %s', ([name, value, calls]) => {
  expect(
    callsService(job({ container: { env: [{ name, value }] } }), 'store', { containers: [{ image: 'kv:1' }] }),
  ).toBe(calls);
});

test.for([
  ['one that is being written speaks for all that comes', 'pending-upgrade', 60_000, Number.POSITIVE_INFINITY],
  ['one that a dead Helm left pending speaks for nothing', 'pending-upgrade', 3_600_000, undefined],
  ['a deployed one speaks until just after its last write', 'deployed', 60_000, SINCE + 2000],
  ['a failed one speaks for nothing', 'failed', 60_000, undefined],
])("of Helm's records, %s", ([, status, age, until]) => {
  const secret = { metadata: { creationTimestamp: new Date(SINCE).toISOString() } };
  expect(accountedUntil({ status, secret }, SINCE + age)).toBe(until);
});

describe('check', () => {
  const on = (...objects) => {
    const manifests = objects.map((each) => ({ file: 'file', line: 1, object: each }));
    return forecastGates(manifests, forecast(new Input(manifests), SETTINGS));
  };
  const waiting = (name, other) => job({ name, podLabels: { [WAIT_FOR]: other } });
  const service = object('v1', 'Service', 'store', { spec: { selector: { app: 'store' } } });
  const calling = migration('shop:1', { container: { args: ['--host', 'store'] } });

  test.for([
    ['a Deployment', {}, { podsLost: 0, progressDeadlineSeconds: 600 }],
    ['a larger one', { replicas: 10 }, { podsLost: 2 }],
    ['Recreate', { spec: { strategy: { type: 'Recreate' } } }, { podsLost: 2 }],
    ['a StatefulSet', { kind: 'StatefulSet' }, { podsLost: 1 }],
  ])('says what waiting costs %s', ([, options, cost]) => {
    expect(on(app('shop:1', options), migration('shop:1'))).toMatchObject({
      gates: [{ migrations: ['shop-db-migrate'], ...cost }],
      warnings: [],
    });
  });

  test.for([
    ['waits-for-nothing', [app('shop:1', { waitFor: 'shpo' }), migration('shop:1')]],
    ['wait-circle,wait-circle', [waiting('a-migrate', 'b-migrate'), waiting('b-migrate', 'a-migrate')]],
    ['waits-for-its-user', [service, app('kv:1', { name: 'store' }), calling]],
    ['waits-for-its-user', [app('postgres:17'), migration('shop:1')]],
    ['no-wait', [deployment('api'), job()]],
    ['', [deployment('api', { args: ['job-wr', 'db-migrate'] }), job()]],
  ])('gives "%s"', ([codes, objects]) => {
    const { warnings, suggestions } = on(...objects);
    expect([...warnings, ...suggestions].map(({ code }) => code).join()).toBe(codes);
  });
});
