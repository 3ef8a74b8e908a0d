import { describe, expect, test } from 'vitest';
import { decideGate } from '../../src/gate/decide.ts';
import { forecastGates } from '../../src/gate/forecast.ts';
import { withServing } from '../../src/gate/serving.ts';
import { COMMAND_SETTINGS } from '../../src/migrations/io/settings.ts';
import { DEFAULT_POLICY } from '../../src/migrations/model/policy.ts';
import { forecast } from '../../src/migrations/report/forecast/forecast.ts';
import { Input } from '../../src/migrations/report/forecast/input.ts';
import { deployment, job, object } from '../support/objects.ts';
import { app, migration, WAIT_FOR } from '../support/rollout.ts';

const SETTINGS = { ...COMMAND_SETTINGS, defaults: DEFAULT_POLICY };
const SINCE = 100_000;

describe('a new version', () => {
  const subject = (is, { current = ['shop:2'], standing = current, ...more } = {}) => ({
    names: ['shop-db-migrate'],
    verdict: { is },
    marks: { current, standing, earlier: ['shop:1', ...current] },
    writtenAt: 0,
    succeededAt: 0,
    accountedUntil: 0,
    job: {},
    ...more,
  });
  const behind = (more = {}) => subject('open', { current: ['shop:1'], ...more });
  const unrelated = (more = {}) => subject('open', { current: ['sql:1'], ...more });

  test.for([
    ['its content has succeeded', [subject('open')], 0, 'start'],
    ['its content is under way', [subject('pending')], 9e9, 'content'],
    ['its content has failed', [subject('shut')], 9e9, 'content'],
    ['an input was edited during the run that it waited for', [subject('shut', { staleAfter: SINCE + 1 })], 0, 'start'],
    ['an input was edited before it came', [subject('shut', { staleAfter: SINCE - 1 })], 9e9, 'content'],
    ['one of two has failed', [subject('open'), subject('shut', { names: ['shop-seed'] })], 9e9, 'content'],
    ['its label selects nothing', [subject('open', { names: ['other'] })], 9e9, 'a migration'],
    ['the Job still has the old tag', [behind()], 9e9, 'agreement'],
    ["the same, where Helm's record says that no Job comes", [behind({ accountedUntil: SINCE })], 0, 'start'],
    ['the Job has a digest', [subject('open', { current: ['shop@sha256:00'] })], 5000, 'a guessed start'],
    [
      'the Job is ahead, and had its tag',
      [subject('open', { current: ['shop:3'], standing: ['shop:2', 'shop:3'] })],
      5000,
      'a guessed start',
    ],
    ['nothing links the two, at first', [unrelated()], 4999, 'a guess'],
    ['nothing links the two, later', [unrelated()], 5000, 'a guessed start'],
    ['nothing links the two, but the Job came after it', [unrelated({ writtenAt: SINCE + 1000 })], 0, 'start'],
    ['a deleted Job had its tag', [subject('open', { job: undefined })], 0, 'a guess'],
  ])('where %s', ([, subjects, laterMs, expected]) => {
    const decision = decideGate(
      { selector: 'shop', since: SINCE, marks: ['shop:2'], follows: ['shop:1'] },
      subjects,
      SINCE + laterMs,
    );
    expect(decision.for ?? (decision.isGuess ? 'a guessed start' : decision.do)).toBe(expected);
  });

  test('whose Job has its new image need not share the new version of a tool too', () => {
    const waiter = { selector: 'shop', since: SINCE, marks: ['shop:2', 'tool:2'], follows: ['shop:1', 'tool:1'] };
    expect(decideGate(waiter, [subject('open', { current: ['shop:2', 'tool:1'] })], SINCE).do).toBe('start');
  });

  test.for([
    ['shop', 'shop-db-migrate', 'start'],
    ['shop', 'shop-seed', 'start'],
    ['shop-db-migrate', 'shop-seed', 'wait'],
  ])('with the label %s, of the Job %s, is to %s', ([selector, own, expected]) => {
    expect(decideGate({ selector, own, since: 0, marks: [], follows: [] }, [subject('pending')], 0).do).toBe(expected);
  });
});

describe('the versions that never wait', () => {
  const first = { metadata: { ownerReferences: [{ kind: 'ReplicaSet', controller: true }] } };
  const stored = (names) =>
    new Map(
      [...names].map((name) => [
        name.toLowerCase(),
        { at: `1969-${name.toLowerCase()}`, workload: 'api', isUnproven: /[A-Z]/.test(name) },
      ]),
    );

  // Each letter is a version, in the order of clearing. A capital was found running.
  test.for([
    ['the only one that runs', '', 'a', 'a'],
    ['the oldest of two that were never seen', '', 'ab', 'a'],
    ['not one that slipped in beside a cleared one', 'a', 'ab', 'a'],
    ['one that has taken over in an outage', 'a', 'b', 'ab'],
    ['an older one, for a rollback', 'ab', 'b', 'ab'],
    ['not an older one that never had its content', 'Ab', 'b', 'b'],
    ['both, in the middle of a rollback', 'ab', 'ab', 'ab'],
    ['not one that was rolled back from', 'ab', 'a', 'a'],
    ['one that is scaled to zero', 'ab', '', 'ab'],
  ])('are %s', ([, cleared, running, expected]) => {
    const versions = [...running].map((template) => ({ template, workload: 'api', first, running: [first] }));
    expect([...withServing(stored(cleared), versions, 0).keys()].join('')).toBe(expected);
  });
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
    [
      'one that may neither add nor lose a pod',
      { spec: { strategy: { rollingUpdate: { maxSurge: 0 } } } },
      { podsLost: 1 },
    ],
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
    ['waits-for-its-user,gate-guess', [service, app('kv:1', { name: 'store' }), calling]],
    ['waits-for-its-user,gate-guess', [app('postgres:17'), migration('shop:1')]],
    ['gate-guess', [app('shop:1'), migration('sql:1')]],
    [
      'deadline-at-gate',
      [
        job({ name: 'report', podLabels: { [WAIT_FOR]: 'shop' }, spec: { activeDeadlineSeconds: 9 } }),
        migration('shop:1'),
      ],
    ],
    ['no-wait', [deployment('api'), job()]],
    ['', [deployment('api', { args: ['job-wr', 'db-migrate'] }), job()]],
  ])('gives "%s"', ([codes, objects]) => {
    const { warnings, suggestions } = on(...objects);
    expect([...warnings, ...suggestions].map(({ code }) => code).join()).toBe(codes);
  });
});
