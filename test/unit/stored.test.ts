// What each release left in clusters. A failure is a broken promise, so mend the code and not the fixture.
import { describe, expect, test } from 'vitest';
import { flawOf, validityOf } from '../../src/certs/identity.ts';
import { dataOf, keysFrom } from '../../src/certs/rotation.ts';
import { nextMove, openHandover } from '../../src/handover/bundle-deployment.ts';
import { mayGoBack } from '../../src/handover/needs.ts';
import { findForeignWrite, noteIn, noteName } from '../../src/handover/notes.ts';
import { nextActions } from '../../src/migrations/decide/actions.ts';
import { contentHash } from '../../src/migrations/model/content/hash.ts';
import { lineageOf } from '../../src/migrations/model/lineage.ts';
import { runWithoutPods } from '../../src/migrations/model/run.ts';
import { statusOf } from '../../src/migrations/report/history.ts';
import { job } from '../support/objects.ts';
import { released } from '../support/released.ts';

describe('from 4b3d916', () => {
  describe('Jobs', () => {
    const jobs = released('4b3d916/jobs');
    const read = (story) => jobs[story].map(runWithoutPods).sort((a, b) => a.sequence - b.sequence);

    test('runs and their receipt', () => {
      const [first, second, receipt] = read('receipt');
      const stamp = { release: { namespace: 'receipt', name: 'shop' }, revision: 1, recordUid: expect.any(String) };
      expect(first).toMatchObject({
        role: 'run',
        hash: contentHash(job()),
        isSuffixed: true,
        isSuperseded: true,
        stamp,
      });
      expect(second).toMatchObject({ role: 'run', sequence: 2, isSuperseded: false });
      expect(receipt).toMatchObject({ role: 'receipt', hash: second.hash, runUid: second.uid, sequence: 3 });
    });

    test('a receipt that waits', () => {
      const [running, receipt] = read('waiting');
      expect(receipt).toMatchObject({ role: 'receipt', runUid: running.uid, stamp: undefined });
    });

    test("a rollback's placeholder", () => {
      expect(read('rollback').map(({ role }) => role)).toEqual(['run', 'run', 'placeholder']);
    });

    test.for(['replaced', 'applied'])('a %s Job has the hash of its live content', (story) => {
      expect(read(story)).toMatchObject([{ role: 'run', isSuffixed: false, hash: contentHash(jobs[story][0]) }]);
    });
  });

  test('the certificate Secret is read whole, and written back the same', () => {
    const { data } = released('4b3d916/certificate');
    const keys = keysFrom(data);
    expect(keys.authorities).toHaveLength(2);
    for (const pair of [keys.serving, keys.next]) {
      expect(flawOf(pair, ['jobgate.jobgate-system.svc'], validityOf(pair.cert).from)).toBeUndefined();
    }
    expect(dataOf(keys)).toMatchObject(data);
  });

  test('notes are read, and a claim is found under its name', async () => {
    const stored = released('4b3d916/notes');
    const [claim, handover] = stored.map(noteIn);
    expect(handover).toMatchObject({
      kind: 'handover',
      bundle: { namespace: 'cattle-fleet-system', name: 'shop' },
      release: { namespace: 'shop', name: 'new' },
    });
    const cluster = { get: async (_, { name }) => stored.find(({ metadata }) => metadata.name === name) };
    const record = { uid: claim.recordUid, secret: { metadata: { name: 'record' } } };
    expect(await findForeignWrite(cluster, 'jobgate-system', [record])).toContain('tenant');
  });
});

describe('from 2c15591', () => {
  const stories = released('2c15591/jobs');
  const read = (story) => {
    const { jobs, pods } = stories[story];
    const now = Date.parse(jobs[0].metadata.creationTimestamp) + 5000;
    return { ...lineageOf('db-migrate', jobs, pods, { sidecars: [], now }), now };
  };

  test('a held run, and the receipt that waits for it', () => {
    const [receipt, queued, running] = read('held').runs;
    expect(running).toMatchObject({ phase: 'Running', origin: { reason: 'first run', requester: 'admin' } });
    expect(queued).toMatchObject({ phase: 'Queued', hold: 'queue', clears: 'idle', displaced: ['870d98c8c2'] });
    expect(receipt).toMatchObject({ role: 'receipt', runUid: queued.uid, stamp: { revision: 4 } });
  });

  test.for(['receipt', 'restored'])('a run with its inputs, and its %s', (story) => {
    const [receipt, run] = read(story).runs;
    expect(run).toMatchObject({ phase: 'Succeeded', inputs: { sql: 'a793c2eee4aab0e6' } });
    expect(receipt).toMatchObject({ role: 'receipt', hash: run.hash, isRestored: story === 'restored' });
  });

  test.for([
    ['rollback', { role: 'placeholder', isDone: false, runUid: undefined }],
    ['follower', { role: 'placeholder', isDone: false, runUid: expect.any(String) }],
    ['ignored', { role: 'placeholder', isDone: true, isSuffixed: false }],
    ['skipped', { role: 'placeholder', isDone: true, origin: { skipped: true, requester: 'admin' } }],
    ['uncommitted', { role: 'run', phase: 'Queued', hold: 'commit' }],
    ['undecided', { role: 'run', phase: 'Queued', hold: 'facts' }],
    ['expired', { role: 'run', isSuperseded: true }],
  ])('the latest Job of the story "%s"', ([story, expected]) => {
    expect(read(story).runs[0]).toMatchObject(expected);
  });

  test('an orphan at work, and one that is kept for its logs', () => {
    const terms = { restartLimit: 0, deadline: expect.any(Number), keepsFailure: false };
    expect(read('orphan').orphans).toMatchObject([{ phase: 'Running', stamp: { revision: 1 }, terms }]);
    expect(read('skipped').orphans).toMatchObject([{ phase: 'Failed', terms: { keepsFailure: true } }]);
  });

  test.for(Object.keys(stories))('nothing in the story "%s" is started or removed', (story) => {
    const { now, ...lineage } = read(story);
    const actions = nextActions(lineage, { now }).map((action) => action.do);
    expect(actions.filter((action) => action !== 'wait' && action !== 'revisit')).toEqual([]);
  });

  test('a Migration is read whole', () => {
    const { migration } = released('2c15591/migration');
    expect(statusOf(migration)).toEqual(migration.status);
  });

  describe('a handover', () => {
    const { adopting, finished, held, handedOver, notes } = released('2c15591/handover');

    test('is open or over, as its BundleDeployment says', () => {
      expect(openHandover(adopting)).toEqual({ previous: 'shop/old', phase: 'adopting' });
      expect([openHandover(finished), nextMove(finished)]).toEqual([undefined, undefined]);
    });

    test('has dated what it handed over', () => {
      const soon = Date.parse(handedOver.metadata.creationTimestamp) + 60_000;
      expect([mayGoBack(handedOver, [], soon), mayGoBack(held, [], soon)]).toEqual([true, false]);
    });

    test.for([
      ['handover', 'cattle-fleet-system/shop', { status: 'deployed' }],
      ['settle', 'cattle-fleet-system/shop', { serverSide: true }],
      ['uninstall', 'shop/new', { refused: true }],
      ['spared', notes.spared.data.recordUid, { objects: [expect.any(String)] }],
      ['claim', notes.claim.data.recordUid, { writer: 'admin' }],
    ])('has its %s note under the same name', ([kind, subject, fields]) => {
      expect(noteIn(notes[kind])).toMatchObject({ kind, ...fields });
      expect(noteName(kind, subject)).toBe(notes[kind].metadata.name);
    });
  });
});
