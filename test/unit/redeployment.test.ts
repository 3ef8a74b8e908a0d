import { expect, test } from 'vitest';
import { DEFAULT_POLICY } from '../../src/migrations/decide/policy.ts';
import { redeploymentTime } from '../../src/migrations/decide/redeployment.ts';
import { manifestOf } from '../../src/migrations/model/codec.ts';
import { readWithoutPods } from '../../src/migrations/model/members.ts';
import { job } from '../support/objects.ts';
import { BY_HELM, CREATED, NOW, record, run } from '../support/runs.ts';

const failed = readWithoutPods(run(1, { state: 'Failed', keepsName: true, revision: 1, annotations: BY_HELM }).job);

test.for([
  ['is retried for a revision that left it as it is', 'deployed', [job()], true],
  ['and for one that is still waiting for it', 'pending-upgrade', [job()], true],
  ['and if the manifest cannot be read', 'deployed', undefined, true],
  ['but not for a revision without it', 'deployed', [], false],
  ['nor for one that gives it a new name', 'deployed', [job({ name: 'db-migrate-2' })], false],
  ['nor for one that is about to change it', 'pending-upgrade', [job({ image: 'shop:2' })], false],
  ['nor for one that failed', 'failed', [job()], false],
])('under inputs: All, a failed run %s', ([, status, declared, isRetried]) => {
  const secret = { metadata: { creationTimestamp: new Date(NOW + 60_000).toISOString() } };
  const deployment = { writes: [], record: { ...record(2, status), secret }, declared };
  expect(redeploymentTime(failed, [], { ...DEFAULT_POLICY, inputs: 'All' }, deployment) !== undefined).toBe(isRetried);
});

test('a Job that its TTL is deleting is written again without the finalizer of that deletion', () => {
  const finalizers = ['example.com/keep', 'foregroundDeletion'];
  const deleting = { ...failed.job, metadata: { ...failed.job.metadata, finalizers, deletionTimestamp: CREATED } };
  expect(manifestOf(deleting).metadata.finalizers).toEqual(['example.com/keep']);
});
