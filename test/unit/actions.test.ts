import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { nextActions } from '../../src/migrations/decide/actions.ts';
import { DEFAULT_POLICY } from '../../src/migrations/decide/policy.ts';
import { encodePod } from '../../src/migrations/model/codec.ts';
import { unfinishedIn } from '../../src/migrations/model/lineage.ts';
import { readWithoutPods } from '../../src/migrations/model/members.ts';
import { termsFor } from '../../src/migrations/model/orphans.ts';
import { SEEDED } from '../support/arbitraries.ts';
import { BY_APPLY, BY_HELM, lineage, NOW, orphan, pod, record, recordsOf, run } from '../support/runs.ts';

const SUPERSEDED = { notes: { isSuperseded: true } };
const LONG_AGO = NOW - 3_600_000;
const stamped = run(1, { revision: 1 });
const active = run(1, { revision: 1, state: 'Running' });
const queued = (sequence = 2, options = {}) =>
  run(sequence, { state: 'Queued', image: `shop:${sequence}`, ...options });
const waiting = (sequence = 2, options = {}) =>
  run(sequence, { role: 'receipt', standsFor: 1, state: 'Waiting', ...options });
const receipt = (sequence, options = {}) => run(sequence, { role: 'receipt', standsFor: 1, ...options });
const ended = (exitCode) => ({
  phase: exitCode ? 'Failed' : 'Succeeded',
  containerStatuses: [{ name: 'migrate', state: { terminated: { exitCode } } }],
});

function check({ jobs, records, departed = [], policy, expected, facts, ...circumstances }) {
  const actions = nextActions(lineage(jobs, records), {
    now: NOW,
    retention: { runs: 3, receipts: 1 },
    policy: { ...DEFAULT_POLICY, ...policy },
    departed: departed.map(({ job, survivors = ['run-1'] }) => ({ ...readWithoutPods(job), survivors })),
    records: facts,
    ...circumstances,
  });
  const told = actions.flatMap((action) =>
    action.do === 'revisit' ? [] : [action.do, ...Object.keys(action.marks ?? {}), action.on.uid].join(' '),
  );
  expect(told).toEqual(expected);
  return actions;
}

describe('the queue', () => {
  const successor = (options) => queued(2, { keepsName: true, hold: 'commit', revision: 2, ...options });
  const proxy = { phase: 'Running', containerStatuses: [{ name: 'istio-proxy', state: { running: {} } }] };

  test.for([
    { name: 'a held run waits for a running one', jobs: [queued(), active], expected: ['wait run-2'] },
    { name: 'and for an orphan', jobs: [queued(), orphan(1)], expected: ['wait run-2'] },
    {
      name: 'and for a terminating pod',
      jobs: [queued(), { pods: [pod('gone', 'Terminating')] }],
      expected: ['wait run-2'],
    },
    {
      name: 'and for a pod whose Job was just deleted',
      jobs: [queued(), { pods: [pod('gone', 'Running')] }],
      expected: ['wait run-2'],
    },
    {
      name: 'but not for a pod on a lost node',
      jobs: [queued(), { pods: [pod('gone', 'Terminating', { deletionTimestamp: new Date(LONG_AGO).toISOString() })] }],
      expected: ['start run-2'],
    },
    {
      name: 'of two that raced, the one that was stored last is given the last place',
      jobs: [queued(3), queued(2)],
      arrivals: ['run-2', 'run-3'],
      expected: ['mark sequence run-2'],
    },
    {
      name: 'a Job whose first pod may be on its way is not deleted under it',
      jobs: [
        queued(),
        { ...run(1, { state: 'Starting', notes: { startedAt: new Date(NOW).toISOString() } }), pods: [] },
      ],
      expected: ['wait run-2'],
    },
    { name: 'it starts after a success', jobs: [queued(), run(1)], expected: ['start run-2'] },
    { name: 'and after a failure', jobs: [queued(), run(1, { state: 'Failed' })], expected: ['start run-2'] },
    { name: 'only the newest waits', jobs: [queued(3), queued(), active], expected: ['remove run-2', 'wait run-3'] },
    {
      name: 'a stuck run gives way',
      jobs: [queued(), run(1, { state: 'Starting' })],
      expected: ['remove run-1', 'wait run-2'],
    },
    {
      name: 'so does one in which only a sidecar runs',
      jobs: [queued(), { ...active, pods: [pod('run-1', 'Running', { status: proxy })] }],
      expected: ['remove run-1', 'wait run-2'],
    },
    {
      name: 'one whose pod has just ended is left to finish',
      jobs: [queued(), { job: { ...active.job, status: { active: 1 } }, pods: [] }],
      expected: ['wait run-2'],
    },
    {
      name: 'so is one that is starting the next of several pods',
      jobs: [
        queued(),
        {
          job: { ...active.job, status: { succeeded: 1 } },
          pods: [pod('run-1', 'Starting', { creationTimestamp: new Date(NOW).toISOString() })],
        },
      ],
      expected: ['wait run-2'],
    },
    {
      name: 'but not one whose verdict a lost node holds up',
      jobs: [
        queued(),
        {
          job: {
            ...active.job,
            status: { conditions: [{ type: 'FailureTarget', lastTransitionTime: new Date(LONG_AGO).toISOString() }] },
          },
          pods: [],
        },
      ],
      expected: ['remove run-1', 'wait run-2'],
    },
    {
      name: 'Replace ends a running one',
      jobs: [queued(2, { notes: { clears: 'all' } }), active],
      expected: ['remove run-1', 'wait run-2'],
    },
    {
      name: "a rollback's placeholder cancels the queue, and spares the run",
      jobs: [run(3, { role: 'placeholder' }), queued(), run(1, { state: 'Running', ...SUPERSEDED })],
      expected: ['remove run-2'],
    },
    {
      name: 'a receipt for the queued run does not',
      jobs: [waiting(3, { standsFor: 2, image: 'shop:2' }), queued(), run(1)],
      expected: ['start run-2'],
    },
    {
      name: 'nothing starts during a rollback',
      jobs: [queued(2, { revision: 2 })],
      records: [record(3, 'pending-rollback')],
      expected: ['wait run-2'],
    },
    {
      name: 'or an uninstall',
      jobs: [queued(2, { revision: 2 })],
      records: [record(2, 'uninstalling')],
      expected: ['wait run-2'],
    },
    { name: 'or without a record', jobs: [queued(2, { revision: 2 })], records: [], expected: ['wait run-2'] },
    {
      name: 'a successor waits for its write',
      jobs: [successor()],
      records: [record(2, 'failed')],
      expected: ['wait run-2'],
    },
    {
      name: 'its revision being deployed will do',
      jobs: [successor()],
      records: [record(2, 'deployed')],
      expected: ['start run-2'],
    },
    { name: 'so will a later one', jobs: [successor()], records: [record(3, 'deployed')], expected: ['start run-2'] },
    {
      name: 'unless that could be the earlier content',
      jobs: [successor({ notes: { origin: { onlyAdds: true } } })],
      records: [record(3, 'deployed')],
      expected: ['wait run-2'],
    },
    {
      name: 'a hold is released when nothing is tidied',
      jobs: [queued(), run(1)],
      retention: undefined,
      expected: ['start run-2'],
    },
  ])('$name', ({ name: _, ...row }) => void check(row));

  test.for([
    ['shop:1', 'run-1'],
    ['shop:2', undefined],
  ])('a Job with %s that was held for lack of facts stands for %s', ([image, uid]) => {
    const undecided = queued(999, { hold: 'facts', image, annotations: BY_APPLY });
    const [action] = check({ jobs: [undecided, run(1)], facts: recordsOf([]), expected: ['decide run-999'] });
    expect([action.place.sequence, action.receipt && readWithoutPods(action.receipt).runUid]).toEqual([2, uid]);
  });

  describe('a Job that was held for lack of facts, with the content that is at work', () => {
    const undecided = (options) => run(999, { state: 'Queued', hold: 'facts', annotations: BY_APPLY, ...options });
    const rerun = { notes: { origin: { reason: 'rerun' } } };

    test.for([
      { name: 'stands for that run', uid: 'run-1' },
      { name: 'also if it kept its name', options: { keepsName: true }, uid: 'run-1' },
      { name: 'and when it is given its name back', policy: { strategy: 'replace' }, uid: 'run-1' },
      { name: 'but not if it came from a plain create', options: { annotations: {} } },
      { name: 'or asks for a rerun', options: rerun },
    ])('$name', ({ options, policy, uid }) => {
      const jobs = [undecided(options), orphan(1)];
      const [{ receipt, declared = receipt }] = check({
        jobs,
        policy,
        facts: recordsOf([]),
        expected: ['decide run-999'],
      });
      expect(declared && readWithoutPods(declared).runUid).toBe(uid);
    });

    test.for([
      { name: 'stands for it after an upgrade', records: [record(2, 'deployed'), record(1)], uid: 'run-1' },
      { name: 'but not after a new installation', records: [record(1, 'deployed', 'another')] },
      {
        name: 'or after an uninstall that was seen',
        records: [record(2, 'deployed'), record(1)],
        uninstalled: ['shop/shop'],
      },
    ])('$name', ({ records, uninstalled = [], uid }) => {
      const jobs = [undecided({ annotations: BY_HELM, keepsName: true }), orphan(1, { revision: 1 })];
      const [{ receipt }] = check({
        jobs,
        records,
        uninstalled,
        facts: recordsOf(records),
        expected: ['decide run-999'],
      });
      expect(receipt && readWithoutPods(receipt).runUid).toBe(uid);
    });

    test('runs if a finalizer would keep its name from the stand-in', () => {
      const kept = undecided({ keepsName: true });
      kept.job.metadata.finalizers = ['example.com/keep'];
      const [{ receipt }] = check({ jobs: [kept, orphan(1)], facts: recordsOf([]), expected: ['decide run-999'] });
      expect(receipt).toBeUndefined();
    });

    test('follows that run too once a stand-in has its declared name', () => {
      const named = run(2, {
        role: 'placeholder',
        keepsName: true,
        state: 'Waiting',
        standsFor: 1,
        notes: { sequence: 1, counts: 'as done' },
      });
      const [{ receipt }] = check({
        jobs: [named, undecided(), orphan(1)],
        facts: recordsOf([]),
        expected: ['decide run-999'],
      });
      expect(readWithoutPods(receipt).runUid).toBe('run-1');
    });
  });

  describe('a Job that was renamed for lack of facts', () => {
    const blind = (sequence, options = {}) =>
      run(sequence, { state: 'Queued', hold: 'facts', annotations: BY_APPLY, ...options });
    const byHelm = [blind(999, { annotations: BY_HELM })];
    const replace = { strategy: 'replace' };

    test.for([
      { name: 'gets its declared name under replace', policy: replace, is: true },
      { name: 'and outside Helm', policy: { strategy: 'suffix-for-helm' }, is: true },
      { name: 'and if something waits for it', waiter: 'Deployment/api', is: true },
      { name: 'also after a rival that is queued', jobs: [blind(999), queued(1)], waiter: 'Deployment/api', is: true },
      {
        name: 'or after a receipt that an earlier outage left',
        jobs: [blind(999), receipt(1)],
        waiter: 'Deployment/api',
        is: true,
      },
      { name: 'but not otherwise', is: false },
      { name: 'nor if a later one came', jobs: [blind(1000), blind(999)], policy: replace, is: false },
      {
        name: 'gets it for its own revision',
        jobs: byHelm,
        records: [record(1, 'deployed')],
        policy: replace,
        is: true,
      },
      { name: 'and with records in ConfigMaps', jobs: byHelm, hasOtherRecords: true, is: true },
      {
        name: "and under Flux's drift detection",
        jobs: byHelm,
        records: [record(1, 'deployed')],
        detectsDrift: true,
        is: true,
      },
      { name: 'but not once the records are gone', jobs: byHelm, is: false },
      { name: 'or say uninstalled', jobs: byHelm, records: [record(1, 'uninstalled')], policy: replace, is: false },
    ])('$name', ({ name: _, is, jobs = [blind(999)], records = [], ...row }) => {
      const [{ declared }] = check({ jobs, facts: recordsOf(records), expected: ['decide run-999'], ...row });
      expect(declared?.metadata.name).toBe(is ? 'db-migrate' : undefined);
    });

    test('keeps its stamp if the records have gone since, and so does not start after an uninstall', () => {
      const jobs = [blind(999, { annotations: BY_HELM, revision: 1 })];
      const [{ place }] = check({ jobs, records: [], facts: recordsOf([]), expected: ['decide run-999'] });
      expect(place.stamp).toMatchObject({ revision: 1 });
      check({ jobs: [queued(1, { revision: 1 })], records: [], expected: ['wait run-1'] });
    });

    const named = run(1, { state: 'Queued', keepsName: true, notes: { sequence: 1 } });

    test('then becomes a receipt for the run of that name, which stays the latest', () => {
      const [{ receipt }] = check({ jobs: [named, blind(999)], facts: recordsOf([]), expected: ['decide run-999'] });
      const metadata = { ...receipt.metadata, uid: 'receipt', creationTimestamp: new Date(NOW).toISOString() };
      const after = lineage([{ job: { ...receipt, metadata }, pods: [] }, named]);
      expect(after.jobs).toMatchObject([{ uid: 'run-1' }, { runUid: 'run-1' }]);
    });

    test('and that receipt goes once it has ended, even if the run has been replaced since', () => {
      const left = receipt(1, { standsFor: 7, notes: { origin: { reason: 'no evidence' } } });
      check({ jobs: [run(2, { keepsName: true }), left], expected: ['remove run-1'] });
    });

    test('and that run gives way to content that was stored meanwhile', () => {
      check({ jobs: [named, queued(1000)], expected: ['remove run-1', 'start run-1000'] });
    });
  });

  test('never releases a run beside another, nor stops one at work without leave', () => {
    const member = fc.record({
      state: fc.constantFrom('Complete', 'Failed', 'Queued', 'Starting', 'Running', 'Terminating'),
      image: fc.constantFrom('shop:1', 'shop:2'),
      isOrphan: fc.boolean(),
    });
    const property = fc.property(fc.array(member, { maxLength: 5 }), (members) => {
      const jobs = members.map(({ isOrphan, ...options }, index) =>
        (isOrphan && options.state === 'Running' ? orphan : run)(index + 1, options),
      );
      const given = lineage(jobs);
      const actions = nextActions(given, { now: NOW, retention: { runs: 1, receipts: 1 } });
      const released = actions.filter((action) => action.do === 'start');
      if (released.length > 0) {
        expect(released.map((action) => action.on)).toEqual([given.jobs[0]]);
        expect(unfinishedIn(given).filter(({ phase }) => phase !== 'Queued')).toEqual([]);
      }
      expect(actions.filter((action) => action.do === 'remove' && action.on.phase === 'Running')).toEqual([]);
    });
    fc.assert(property, SEEDED);
  });
});

test.for([
  { name: 'ends as the run before it', earlier: run(1), does: 'complete' },
  { name: 'unless that has other content', earlier: run(1, { image: 'shop:0' }), does: 'fail' },
  { name: 'or is outdated', earlier: run(1, SUPERSEDED), does: 'fail' },
])('a receipt that was restored during an outage $name', ({ earlier, does }) => {
  const actions = nextActions(lineage([waiting(2, { standsFor: 7 }), earlier]), { now: NOW + 60_000 });
  expect(actions).toMatchObject([{ do: does, on: { uid: 'run-2' } }]);
});

test('the stand-in that takes over from the record of a skip has no TTL until that record has gone', () => {
  const notes = { counts: 'as skipped', clears: 'all', overrules: 'run-1' };
  const skip = run(2, { role: 'placeholder', notes, spec: { ttlSecondsAfterFinished: 0 } });
  const [{ step }] = nextActions(lineage([skip]), { now: NOW });
  expect([step.do, step.job.spec.ttlSecondsAfterFinished]).toEqual(['add', undefined]);
  const added = { job: { ...step.job, metadata: { ...step.job.metadata, uid: 'added' } }, pods: [] };
  expect(nextActions(lineage([added]), { now: NOW })).toMatchObject([
    { do: 'amend', job: { spec: { ttlSecondsAfterFinished: 0 } } },
  ]);
});

describe('an orphan', () => {
  const restarted = { containerStatuses: [{ name: 'migrate', restartCount: 2, state: { running: {} } }] };
  const restarting = ({ pods: [each] }) => ({
    pods: [{ ...each, spec: { ...each.spec, restartPolicy: 'OnFailure' } }],
  });
  const failed = (sequence) => orphan(sequence, { status: ended(1), keepsFailure: true });

  test.for([
    { name: 'runs on without a Job', jobs: [orphan(1)], expected: [] },
    {
      name: 'and without a record',
      jobs: [orphan(1, { revision: 1 })],
      records: [],
      absentSince: LONG_AGO,
      expected: [],
    },
    {
      name: 'ends with an uninstall that was seen',
      jobs: [orphan(1, { revision: 1 })],
      records: [],
      uninstalled: ['shop/shop'],
      expected: ['remove run-1'],
    },
    {
      name: 'keeps to its deadline',
      jobs: [orphan(1, { spec: { activeDeadlineSeconds: 30 } })],
      expected: ['remove run-1'],
    },
    {
      name: 'and to its restart limit',
      jobs: [restarting(orphan(1, { spec: { backoffLimit: 2 }, status: restarted }))],
      expected: ['remove run-1'],
    },
    {
      name: "but not for restarts that a container's own rules allow",
      jobs: [orphan(1, { status: restarted })],
      expected: [],
    },
    { name: 'goes once it has ended', jobs: [orphan(1, { status: ended(0) })], expected: ['remove run-1'] },
    { name: 'stays for its logs under Keep', jobs: [failed(1)], expected: [] },
    {
      name: "that is not jobgate's is left alone",
      jobs: [{ pods: [pod('other', 'Running', { ownerReferences: [] })] }],
      expected: [],
    },
  ])('$name', ({ name: _, ...row }) => void check(row));
});

test('an orphan past its deadline is not looked at again and again while it terminates', () => {
  const jobs = [orphan(1, { state: 'Terminating', spec: { activeDeadlineSeconds: 1 } })];
  expect(nextActions(lineage(jobs), { now: NOW })).toEqual([]);
});

test('an orphan succeeds although an earlier pod of its Job had failed', () => {
  const [execution] = lineage([active]).jobs;
  const { annotations } = encodePod(active.pods[0], execution, termsFor(execution, false)).metadata;
  const pods = [
    pod('run-1', 'Running', { name: 'earlier', annotations, ownerReferences: [], status: ended(1) }),
    pod('run-1', 'Running', { annotations, ownerReferences: [], status: ended(0) }),
  ];
  expect(lineage([{ pods }]).orphans).toMatchObject([{ phase: 'Succeeded' }]);
});

describe('a waiting receipt', () => {
  test.for([
    { name: 'waits', jobs: [waiting(), active], expected: [] },
    { name: 'completes with its run', jobs: [waiting(), run(1)], expected: ['complete run-2'] },
    { name: 'even if a TTL has removed that', jobs: [waiting()], departed: [run(1)], expected: ['complete run-2'] },
    { name: 'fails with its run', jobs: [waiting(), run(1, { state: 'Failed' })], expected: ['fail run-2'] },
    { name: 'fails if its run is gone', jobs: [waiting()], expected: ['fail run-2'] },
    {
      name: 'is one of ten at most',
      jobs: [...Array.from({ length: 11 }, (_, index) => waiting(index + 2)), active],
      expected: ['remove run-2'],
    },
  ])('$name', ({ name: _, ...row }) => void check(row));
});

describe('clean-up', () => {
  const younger = {
    ...record(1, 'deployed', 'new'),
    secret: { metadata: { creationTimestamp: '2026-01-02T00:00:00Z' } },
  };
  const expiring = (sequence, options = {}) =>
    run(sequence, { revision: sequence, spec: { ttlSecondsAfterFinished: 1 }, ...options });
  const keepLatest = { ttl: 'KeepLatest' };

  test.for([
    { name: 'a live release keeps its run', jobs: [stamped], records: [record(1, 'deployed')], expected: [] },
    {
      name: 'an uninstall that was seen removes it, in progress or not',
      jobs: [active],
      records: [],
      uninstalled: ['shop/shop'],
      expected: ['remove run-1'],
    },
    {
      name: 'a short absence of records does not',
      jobs: [active],
      records: [],
      absentSince: NOW - 60_000,
      expected: [],
    },
    { name: 'one that lasts does', jobs: [active], records: [], absentSince: LONG_AGO, expected: ['remove run-1'] },
    { name: 'unreadable records mean keep', jobs: [stamped], absentSince: LONG_AGO, expected: [] },
    { name: 'a record never seen means keep', jobs: [run(1)], records: [], absentSince: LONG_AGO, expected: [] },
    {
      name: 'the keep policy means keep',
      jobs: [run(1, { revision: 1, annotations: { 'helm.sh/resource-policy': 'keep' } })],
      records: [],
      uninstalled: ['shop/shop'],
      expected: [],
    },
    {
      name: 'a fresh install is a new life',
      jobs: [stamped],
      records: [record(1, 'pending-install', 'new')],
      expected: ['remove run-1'],
    },
    {
      name: 'so is an earlier revision that is younger than the run, if that lasts',
      jobs: [run(1, { revision: 2, state: 'Running' })],
      records: [younger],
      absentSince: LONG_AGO,
      expected: ['remove run-1'],
    },
    {
      name: "deleting a stuck upgrade's record is not",
      jobs: [run(1, { revision: 2, state: 'Running' })],
      records: [record(1, 'deployed')],
      absentSince: LONG_AGO,
      expected: [],
    },
    {
      name: 'installing again does not end a run at work',
      jobs: [active],
      records: [record(1, 'pending-install', 'new')],
      expected: [],
    },
    {
      name: 'a rerun does not forget that a later revision declared the Job',
      jobs: [run(2, { revision: 1 }), run(1, { revision: 1, notes: { isSuperseded: true, lastRevision: 2 } })],
      records: [record(2, 'deployed')],
      expected: [],
    },
    {
      name: 'a copy that jobgate did not admit is tied to its own namespace before anything is removed',
      jobs: [run(1, { revision: 1, notes: { origin: { namespace: 'staging' } } })],
      records: [],
      uninstalled: ['shop/shop'],
      expected: ['mark stamp origin isRestored run-1'],
    },
    { name: 'a restore is not', jobs: [stamped], records: [record(1, 'deployed', 'restored')], expected: [] },
    {
      name: 'a revision without the Job removes it',
      jobs: [active],
      records: [record(2, 'deployed')],
      declared: new Map([['record-2', ['seed']]]),
      expected: ['remove run-1'],
    },
    {
      name: 'and its orphan, once the migration has no Job under any name',
      jobs: [orphan(1, { revision: 1 })],
      records: [record(2, 'deployed')],
      declared: new Map([['record-2', []]]),
      emptySince: NOW,
      expected: ['remove run-1'],
    },
    {
      name: 'but not an orphan that a Job of a new name waits for',
      jobs: [orphan(1, { revision: 1 })],
      records: [record(2, 'deployed')],
      declared: new Map([['record-2', ['db-migrate-2']]]),
      expected: [],
    },
    { name: 'nor if its manifest cannot be read', jobs: [active], records: [record(2, 'deployed')], expected: [] },
    { name: 'nor before that revision is deployed', jobs: [stamped], records: [record(2, 'failed')], expected: [] },
    {
      name: "nor if that revision's Job is gone",
      jobs: [active],
      declared: new Map([['record-2', ['db-migrate']]]),
      records: [record(2, 'deployed')],
      expected: ['mark lastRevision run-1'],
    },
    {
      name: 'but a run that was queued before that Job came and went does not start after it',
      jobs: [queued(1, { revision: 1 })],
      declared: new Map([['record-2', ['db-migrate']]]),
      records: [record(2, 'deployed')],
      expected: ['remove run-1'],
    },
    {
      name: 'unless a person asked for it',
      jobs: [queued(1, { revision: 1, notes: { origin: { reason: 'rerun' } } })],
      declared: new Map([['record-2', ['db-migrate']]]),
      records: [record(2, 'deployed')],
      expected: ['mark lastRevision run-1', 'start run-1'],
    },
    {
      name: 'a Job under the declared name supersedes it',
      jobs: [run(2, { keepsName: true }), stamped],
      records: [record(2, 'deployed')],
      expected: ['mark isSuperseded run-1'],
    },
    {
      name: 'even one that is gone already',
      jobs: [run(1)],
      departed: [run(2, { keepsName: true })],
      expected: ['mark isSuperseded run-1'],
    },
    {
      name: 'but not one that went before it came',
      jobs: [run(1)],
      departed: [{ ...run(2, { image: 'shop:2' }), survivors: [] }],
      expected: [],
    },
    {
      name: 'a run at work that is asked for again is no longer superseded',
      jobs: [
        waiting(2, { role: 'placeholder', notes: { counts: 'as done' } }),
        run(1, { state: 'Running', ...SUPERSEDED }),
      ],
      expected: ['mark isSuperseded run-1'],
    },
    {
      name: 'but stays so when the newer Job has only gone',
      jobs: [run(1, { state: 'Running', ...SUPERSEDED })],
      expected: [],
    },
    {
      name: 'newer content supersedes it too',
      jobs: [run(2, { image: 'shop:2' }), run(1)],
      expected: ['mark isSuperseded run-1'],
    },
    {
      name: 'one receipt is kept, and the run behind it',
      jobs: [receipt(3), receipt(2), run(1)],
      expected: ['remove run-2', 'count run-3'],
    },
    {
      name: 'three finished runs are kept',
      jobs: [run(4), run(3, SUPERSEDED), run(2, SUPERSEDED), run(1, SUPERSEDED)],
      expected: ['remove run-1'],
    },
    {
      name: 'and the last success, however many failures follow',
      jobs: [
        run(5, { state: 'Failed' }),
        ...[4, 3, 2].map((each) => run(each, { state: 'Failed', ...SUPERSEDED })),
        run(1, SUPERSEDED),
      ],
      expected: ['remove run-2'],
    },
    {
      name: 'a kept run loses its pods to its TTL',
      jobs: [expiring(1)],
      policy: keepLatest,
      expected: ['expire pods run-1'],
    },
    {
      name: 'and goes once it is no longer the latest',
      jobs: [run(2, { image: 'shop:2' }), expiring(1, SUPERSEDED)],
      policy: keepLatest,
      expected: ['remove run-1'],
    },
  ])('$name', ({ name: _, ...row }) => void check(row));
});
