import { describe, expect, test } from 'vitest';
import { adviceOnHold, adviceOnStatus } from '../../src/audit/runs.ts';
import { nextActions } from '../../src/migrations/decide/actions.ts';
import { DEFAULT_POLICY } from '../../src/migrations/decide/policy.ts';
import { planResumption } from '../../src/migrations/decide/resume.ts';
import { planSkip, stepsOfSkip } from '../../src/migrations/decide/skip.ts';
import { lineageOf } from '../../src/migrations/model/lineage.ts';
import { readWithoutPods } from '../../src/migrations/model/members.ts';
import { currentOutcome } from '../../src/migrations/model/outcome.ts';
import { formatDuration, statusOf } from '../../src/migrations/report/migration.ts';
import { addToFingerprint, nextStatus } from '../../src/migrations/report/status.ts';
import { standingOf } from '../../src/reconcile/runs/memory.ts';
import { CREATED, lineage, NOW, orphan, record, run } from '../support/runs.ts';

const REF = { namespace: 'shop', name: 'db-migrate' };
const MINUTE = 60_000;

/** One pass of the worker. `departed` are Jobs that only the watch saw. */
function pass(previous, members, { departed = [], now = NOW, ...more } = {}) {
  const seen = { lineage: lineage(members), departed: departed.map(({ job }) => readWithoutPods(job)), now };
  const actions = nextActions(seen.lineage, { now, departed: seen.departed });
  return nextStatus(previous, {
    ref: REF,
    earlier: [],
    actions,
    failures: new Map(),
    isUninstalled: false,
    ...seen,
    ...more,
  });
}

/** Each step is a lineage's members, or those and the options of `pass`. */
function after(...steps) {
  return steps.reduce((status, step) => (Array.isArray(step[0]) ? pass(status, ...step) : pass(status, step)), {});
}

const because = (reason, more = {}) => ({ notes: { origin: { reason, ...more } } });
const running = run(1, { state: 'Running' });
const skipped = (n) => run(n, { role: 'placeholder', notes: { counts: 'as skipped' } });
const ready = ({ conditions: [{ status, reason }] }) => `${status} ${reason}`;

describe('the phase and the Ready condition', () => {
  test.for([
    ['a run that is starting', [run(1, { state: 'Starting' })], 'Starting', 'False Starting'],
    ['a run at work', [running], 'Running', 'False Running'],
    ['a success', [run(1)], 'Succeeded', 'True Succeeded'],
    ['a failure after a success', [run(1), run(2, { state: 'Failed' })], 'Failed', 'False Failed'],
    ['new content after a success', [run(1), run(2, { state: 'Starting' })], 'Starting', 'False Starting'],
    ['a queued run', [running, run(2, { state: 'Queued' })], 'Queued', 'False Queued'],
    ['a refused write', [run(1, { state: 'Queued', hold: 'commit' })], 'Queued', 'False HeldWithoutRun'],
    ['a suspended Job', [run(1, { state: 'New', spec: { suspend: true } })], 'Starting', 'False Suspended'],
    ['a receipt', [run(1), run(2, { role: 'receipt', standsFor: 1 })], 'Succeeded', 'True Succeeded'],
    [
      'a waiting receipt',
      [running, run(2, { role: 'receipt', state: 'Waiting', standsFor: 1 })],
      'Running',
      'False Running',
    ],
    ['a rollback during a run', [running, run(2, { role: 'placeholder', image: 'shop:0' })], 'Running', 'False NotRun'],
    ['that rollback, once the run has ended', [run(1), run(2, { role: 'placeholder' })], 'NotRun', 'False NotRun'],
    ['a skipped failure', [run(1, { state: 'Failed' }), skipped(2)], 'Skipped', 'True Skipped'],
    ['a receipt for a skip', [skipped(1), run(2, { role: 'receipt', standsFor: 1 })], 'Skipped', 'True Skipped'],
    ['an orphan alone', [orphan(1)], 'Running', 'False Running'],
  ])('%s', ([, members, phase, condition]) => {
    const status = after(members);
    expect([status.phase, ready(status)]).toEqual([phase, condition]);
    expect(statusOf({ status })).toEqual(status);
    // A second look, by a new leader for one, writes nothing.
    expect(pass(status, members, { now: NOW + 1000 })).toEqual(status);
  });

  test('a success stays Ready after its TTL, and not after an uninstall', () => {
    expect(ready(after([run(1)], []))).toBe('True Succeeded');
    const uninstalled = after([run(1, { state: 'Failed' })], [[], { isUninstalled: true }], []);
    expect([ready(uninstalled), standingOf(uninstalled)]).toEqual(['False Uninstalled', undefined]);
  });

  test('changed inputs make it Stale', () => {
    const members = [run(1, { notes: { inputs: { scripts: 'a' } } })];
    const types = (inputs) => after([members, { inputs }]).conditions.map(({ type }) => type);
    expect([types({ scripts: 'a' }), types({ scripts: 'b' })]).toEqual([['Ready'], ['Ready', 'Stale']]);
  });
});

describe('results, newest first', () => {
  const successor = run(2, { state: 'Queued', keepsName: true, image: 'shop:2' });
  const queued = [running, run(2, { state: 'Queued' })];
  test.for([
    ['a receipt is no run', [[run(1), run(2, { role: 'receipt', standsFor: 1 })]], ['Succeeded']],
    ['a Job held for facts is not yet a run', [[run(1), run(2, { state: 'Queued', hold: 'facts' })]], ['Succeeded']],
    ['a result outlasts its Job', [[run(1, { state: 'Failed' })], [run(2)]], ['Succeeded', 'Failed']],
    ['a Job that only the watch saw', [[[], { departed: [run(1, { state: 'Failed' })] }]], ['Failed']],
    ['a Job that went unseen', [[running], []], ['Unknown']],
    ['the same, with a successor', [[running], [run(2)]], ['Succeeded', 'Unknown']],
    ['a late word from the watch', [[running], [], [[], { departed: [run(1)] }]], ['Succeeded']],
    [
      'a run that was seen to be stopped',
      [[running], [[skipped(2)], { departed: [running] }]],
      ['Skipped', 'Superseded'],
    ],
    [
      'a queued run that gives way',
      [queued, [...queued, run(3, { state: 'Queued' })]],
      [undefined, 'Superseded', undefined],
    ],
    ['an orphan runs on', [[running], [orphan(1), successor]], [undefined, undefined]],
    ['an orphan fails', [[running], [orphan(1, { status: { phase: 'Failed' } }), successor]], [undefined, 'Failed']],
  ])('%s', ([, steps, results]) => {
    expect(after(...steps).history.map(({ result }) => result)).toEqual(results);
  });

  test('only the last 20 stay', () => {
    const { history } = after(...Array.from({ length: 25 }, (_, n) => [run(n + 1)]));
    expect([history.length, history[0].uid, history[19].uid]).toEqual([20, 'run-25', 'run-6']);
  });
});

describe('why a run ran, where admission saw no predecessor', () => {
  const blind = (options = {}) => run(2, { keepsName: true, ...because('first run'), ...options });
  const [success, failure] = [run(1, { keepsName: true }), run(1, { keepsName: true, state: 'Failed' })];
  const IMAGE = [expect.stringMatching(/image$/)];
  test.for([
    ['there was none', [[blind()]], 'first run', undefined],
    ['the watch saw other content', [[[blind({ image: 'shop:2' })], { departed: [success] }]], 'changed', IMAGE],
    ['the history has other content', [[success], [blind({ image: 'shop:2' })]], 'changed', undefined],
    ['the same content had failed', [[failure], [blind()]], 'retry', undefined],
    ['the same content had succeeded', [[success], [blind()]], 'no evidence', undefined],
    [
      'a rollback',
      [[[blind({ image: 'shop:2', ...because('rollback') })], { departed: [success] }]],
      'rollback',
      IMAGE,
    ],
  ])('%s', ([, steps, reason, changes]) => {
    const [newest] = after(...steps).history;
    expect([newest.reason, newest.changes]).toEqual([reason, changes]);
  });
});

describe('what users wrote', () => {
  test('no value but an image reaches the status', () => {
    const secret = (value) => ({ container: { env: [{ name: 'A', value }], args: [value], command: [value] } });
    const status = after([run(1, secret('hunter1')), run(2, { ...secret('hunter2'), ...because('first run') })]);
    expect(status.history[0].changes).toHaveLength(3);
    expect(JSON.stringify(status)).not.toContain('hunter');
  });

  test('an edited annotation is cut short', () => {
    const long = 'x'.repeat(5000);
    const status = after([run(1, because('changed', { requester: long, changes: Array(40).fill(long) }))]);
    expect(JSON.stringify(status).length).toBeLessThan(7000);
  });

  test.for([null, 'text', { phase: 'Other' }, { history: [{}] }])('the status %j reads as empty', (status) => {
    expect(statusOf({ status })).toEqual({});
  });
});

test('a fingerprint ignores order, and changes with a result', () => {
  const sum = (...members) => members.map(({ job }) => job).reduce(addToFingerprint, 0);
  expect(after([run(1), run(2)]).settled).toBe(String(sum(run(1), run(2))));
  expect(sum(run(2), run(1))).toBe(sum(run(1), run(2)));
  expect(sum(running)).not.toBe(sum(run(1)));
  expect(after([running]).settled).toBeUndefined();
});

test('durations', () => {
  const seconds = [0, 119, 303, 7800, 12 * 86_400, Number.NaN];
  expect(seconds.map(formatDuration)).toEqual(['0s', '119s', '5m3s', '2h10m', '12d', undefined]);
});

describe('audit', () => {
  test.for([
    ['a success', [run(1)], 9999, undefined],
    ['a failure', [run(1, { state: 'Failed' })], 0, 'jobgate logs shop/db-migrate --failed'],
    ['a slow start', [run(1, { state: 'Starting' })], 15, undefined],
    ['a stuck start', [run(1, { state: 'Starting' })], 16, expect.stringContaining('kubectl describe')],
    ['a suspended Job', [run(1, { state: 'New', spec: { suspend: true } })], 9999, undefined],
    ['a long run', [running], 360, undefined],
    ['an endless run', [running], 361, 'jobgate logs shop/db-migrate'],
    ['content left without a run', [run(1), run(2, { role: 'placeholder' })], 0, 'jobgate rerun shop/db-migrate --yes'],
  ])('of the status: %s', ([, members, minutes, remedy]) => {
    expect(adviceOnStatus(REF, after(members), NOW + minutes * MINUTE)?.remedy).toEqual(remedy);
  });

  const RESUME = 'jobgate resume shop/db-migrate --yes';
  test.for([
    ['a fresh hold', [run(1, { state: 'Queued' })], 0, undefined],
    ['nothing before it', [run(1), run(2, { state: 'Queued' })], 1, RESUME],
    ['a refused write behind a run', [running, run(2, { state: 'Queued', hold: 'commit' })], 1, RESUME],
    ['a queue', [running, run(2, { state: 'Queued' })], 60, undefined],
    ['a long queue', [running, run(2, { state: 'Queued' })], 61, 'jobgate logs shop/db-migrate'],
  ])('of a hold: %s', ([, members, minutes, remedy]) => {
    expect(adviceOnHold(REF, lineage(members), Date.parse(CREATED) + minutes * MINUTE)?.remedy).toEqual(remedy);
  });
});

describe('resume', () => {
  const held = (n, options = {}) => run(n, { state: 'Queued', ...options });
  const helmHeld = [held(2, { revision: 2 })];
  test.for([
    ['nothing is held', [run(1, { state: 'Starting' })], {}],
    ['only the newest starts', [held(1), held(2), held(3)], { next: 3, outdated: [2, 1] }],
    ['a Job held for facts', [held(1), held(2, { hold: 'facts' })], { next: 2, outdated: [1] }],
    ['a receipt waits for it', [held(1), run(2, { role: 'receipt', state: 'Waiting', standsFor: 1 })], { next: 1 }],
    ['a rollback has cancelled it', [held(1), run(2, { role: 'placeholder' })], { outdated: [1] }],
    ['a stuck run gives way', [run(1, { state: 'Starting' }), held(2)], { next: 2, outdated: [1] }],
    ['a run is at work', [running, held(2, { notes: { clears: 'all' } })], { next: 2, going: [1] }],
    ['an orphan is at work', [orphan(1), held(2, { keepsName: true })], { next: 2, going: [1] }],
    ['a run is ending', [run(1, { state: 'Terminating' }), held(2)], { next: 2, going: [1] }],
    ['its write was not seen', [held(1, { hold: 'commit' })], { next: 1, doubt: 'commit' }],
    ['its release is deployed', helmHeld, { next: 2 }, [record(2, 'deployed')]],
    ['its release has no record', helmHeld, { next: 2, doubt: 'records' }, []],
    ['its release was uninstalled', helmHeld, { next: 2, doubt: 'release' }, [record(2, 'uninstalled')]],
    ['a rollback is under way', helmHeld, { next: 2, doubt: 'release' }, [record(3, 'pending-rollback'), record(2)]],
  ])('%s', ([, members, expected, records]) => {
    const { next, outdated, going, doubt } = planResumption(lineage(members, records), NOW);
    const number = ({ uid }) => Number(uid.slice(4));
    expect({
      next: next && number(next),
      outdated: outdated.map(number),
      going: going.map(number),
      doubt: doubt?.for,
    }).toEqual({
      outdated: [],
      going: [],
      ...expected,
    });
  });
});

describe('skip', () => {
  const waiting = (n, options = {}) => run(n, { role: 'receipt', state: 'Waiting', standsFor: 1, ...options });
  const plan = (members) => planSkip(REF, lineage(members), DEFAULT_POLICY);
  const alias = { role: 'placeholder', keepsName: true };
  test.for([
    ['a run at work', [running], ['replace run-1']],
    ['a renamed failure stays', [run(1, { state: 'Failed' })], []],
    ['a failure gives up its declared name', [run(1, { state: 'Failed', keepsName: true })], ['replace run-1']],
    [
      'the queued run goes before it could start',
      [running, run(2, { state: 'Queued' })],
      ['replace run-2', 'replace run-1'],
    ],
    ['an orphan', [orphan(1), run(2, { state: 'Queued', keepsName: true })], ['delete run-1', 'replace run-2']],
    [
      'receipts end before their run',
      [running, waiting(2), waiting(3)],
      ['complete run-3', 'complete run-2', 'replace run-1'],
    ],
    ['a waiter by the declared name', [running, waiting(2, alias)], ['replace run-1', 'complete run-2']],
    [
      'the declared name comes last',
      [running, run(2, { ...alias, image: 'shop:2' })],
      ['replace run-1', 'replace run-2'],
    ],
    ['content left without a run', [run(1), run(2, { role: 'placeholder' })], []],
  ])('%s', ([, members, steps]) => {
    const { metadata, spec } = plan(members).record;
    const record = { job: { metadata: { ...metadata, uid: 'record', creationTimestamp: CREATED }, spec }, pods: [] };
    const decided = lineage([record, ...members]);
    expect(currentOutcome(decided).is).toBe('skipped');
    expect(stepsOfSkip(decided).map((step) => `${step.do} ${step.on.uid}`)).toEqual(steps);
  });

  const edited = (member, metadata) => ({
    ...member,
    job: { ...member.job, metadata: { ...member.job.metadata, ...metadata } },
  });
  const failed = run(1, { state: 'Failed', keepsName: true });
  test.for([
    ['a success', [run(1)], 'done already'],
    ['a skip', [skipped(1)], 'done already'],
    ['a finalizer', [edited(failed, { finalizers: ['example.com/keep'] })], 'example.com/keep'],
    ['a Job that opted out', [edited(failed, { labels: { 'jobgate.io/migration': 'false' } })], 'does not handle'],
  ])('declines %s', ([, members, words]) => {
    expect(plan(members).because).toContain(words);
  });

  test('takes a Job that jobgate has not seen yet only if the policy covers it', () => {
    const unseen = edited(failed, { name: 'seed', labels: {}, annotations: {} });
    const jobs = lineageOf('seed', [unseen.job], [], { sidecars: [], now: NOW });
    expect(planSkip(REF, jobs, DEFAULT_POLICY).because).toContain('does not handle');
    expect(planSkip(REF, jobs, { ...DEFAULT_POLICY, jobs: 'All' }).record).toBeDefined();
  });
});
