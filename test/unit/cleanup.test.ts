import { expect, test } from 'vitest';
import { decideChores } from '../../src/reconcile/runs/decide.ts';
import { record, run } from '../support/runs.ts';

const SUPERSEDED = { annotations: { 'jobgate.io/superseded': 'true' } };
const stamped = run(1, { revision: 1 });
const active = run(1, { revision: 1, state: 'Active' });
const waiting = run(2, { role: 'receipt', standsFor: 1, state: 'Active' });
const receipt = (sequence) => run(sequence, { role: 'receipt', standsFor: 1 });
const newer = { metadata: { creationTimestamp: '2026-01-02T00:00:00Z' } };

test.for([
  { name: 'a live release keeps its run', runs: [stamped], history: [record(1, 'deployed')], chores: [] },
  { name: 'an uninstall removes it, in progress or not', runs: [active], history: [], chores: ['remove run-1'] },
  { name: 'unreadable records mean keep', runs: [stamped], chores: [] },
  { name: 'a record never seen means keep', runs: [run(1)], history: [], chores: [] },
  {
    name: 'the keep policy means keep',
    runs: [run(1, { revision: 1, annotations: { 'helm.sh/resource-policy': 'keep' } })],
    history: [],
    chores: [],
  },
  {
    name: 'a fresh install is a new life',
    runs: [stamped],
    history: [record(1, 'pending-install', 'new')],
    chores: ['remove run-1'],
  },
  {
    name: 'so is an earlier revision that is younger than the run',
    runs: [run(1, { revision: 2, state: 'Active' })],
    history: [{ ...record(1, 'deployed', 'new'), secret: newer }],
    chores: ['remove run-1'],
  },
  {
    name: "deleting a stuck upgrade's record is not",
    runs: [run(1, { revision: 2, state: 'Active' })],
    history: [record(1, 'deployed')],
    chores: [],
  },
  { name: 'a restore is not', runs: [stamped], history: [record(1, 'deployed', 'restored')], chores: [] },
  {
    name: 'a revision without the Job removes it',
    runs: [stamped],
    history: [record(2, 'deployed')],
    chores: ['remove run-1'],
  },
  { name: 'but not while it runs', runs: [active], history: [record(2, 'deployed')], chores: [] },
  { name: 'nor before that revision is deployed', runs: [stamped], history: [record(2, 'failed')], chores: [] },
  {
    name: 'a newer Job under the declared name supersedes it',
    runs: [stamped],
    history: [record(2, 'deployed')],
    declared: newer,
    chores: ['supersede run-1'],
  },
  { name: 'so does newer content', runs: [run(2, { image: 'shop:2' }), run(1)], chores: ['supersede run-1'] },
  { name: 'a waiting receipt waits', runs: [waiting, active], chores: [] },
  { name: 'it completes with its run', runs: [waiting, run(1)], chores: ['complete run-2'] },
  { name: 'it fails with its run', runs: [waiting, run(1, { state: 'Failed' })], chores: ['fail run-2'] },
  { name: 'it fails if its run is gone', runs: [waiting], chores: ['fail run-2'] },
  {
    name: 'one receipt is kept, and the run behind it',
    runs: [receipt(3), receipt(2), run(1)],
    chores: ['remove run-2'],
  },
  {
    name: 'three finished runs are kept',
    runs: [run(4), run(3, SUPERSEDED), run(2, SUPERSEDED), run(1, SUPERSEDED)],
    chores: ['remove run-1'],
  },
])('$name', ({ runs, history, declared, chores }) => {
  const histories = new Map(history ? [['shop/shop', history]] : []);
  const decided = decideChores({ runs, declared, histories }, { runs: 3, receipts: 1 });
  expect(decided.map(({ action, run }) => `${action} ${run.uid}`)).toEqual(chores);
});
