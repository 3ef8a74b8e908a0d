// What each release left in clusters. A failure is a broken promise, so mend the code and not the fixture.
import { describe, expect, test } from 'vitest';
import { flawOf, validityOf } from '../../src/certs/identity.ts';
import { dataOf, keysFrom } from '../../src/certs/rotation.ts';
import { nextMove, openHandover } from '../../src/handover/bundle-deployment.ts';
import { mayGoBack } from '../../src/handover/needs.ts';
import { findForeignWrite, noteIn, noteName } from '../../src/handover/notes.ts';
import { nextActions } from '../../src/migrations/decide/actions.ts';
import { decode, encode, manifestOf } from '../../src/migrations/model/codec.ts';
import { contentHash } from '../../src/migrations/model/content/hash.ts';
import { lineageOf } from '../../src/migrations/model/lineage.ts';
import { readWithoutPods } from '../../src/migrations/model/members.ts';
import { currentOutcome } from '../../src/migrations/model/outcome.ts';
import { statusOf } from '../../src/migrations/report/migration.ts';
import { job } from '../support/objects.ts';
import { released } from '../support/released.ts';

describe('from 4b3d916', () => {
  describe('Jobs', () => {
    const jobs = released('4b3d916/jobs');
    const read = (story) => jobs[story].map(readWithoutPods).sort((a, b) => a.sequence - b.sequence);

    test('runs and their receipt', () => {
      const [first, second, receipt] = read('receipt');
      const stamp = { release: { namespace: 'receipt', name: 'shop' }, revision: 1, recordUid: expect.any(String) };
      expect(first).toMatchObject({
        is: 'execution',
        hash: contentHash(job()),
        isRenamed: true,
        isSuperseded: true,
        stamp,
      });
      expect(second).toMatchObject({ is: 'execution', sequence: 2, isSuperseded: false });
      expect(receipt).toMatchObject({ counts: 'with its run', hash: second.hash, runUid: second.uid, sequence: 3 });
    });

    test('a receipt that waits', () => {
      const [running, receipt] = read('waiting');
      expect(receipt).toMatchObject({ counts: 'with its run', runUid: running.uid, stamp: undefined });
    });

    test("a rollback's placeholder", () => {
      expect(read('rollback').map(({ is, counts = is }) => counts)).toEqual(['execution', 'execution', 'for nothing']);
    });

    test.for(['replaced', 'applied'])('a %s Job has the hash of its live content', (story) => {
      expect(read(story)).toMatchObject([{ is: 'execution', isRenamed: false, hash: contentHash(jobs[story][0]) }]);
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
    const [receipt, queued, running] = read('held').jobs;
    expect(running).toMatchObject({ phase: 'Running', origin: { reason: 'first run', requester: 'admin' } });
    expect(queued).toMatchObject({ phase: 'Queued', hold: 'queue', clears: 'idle', displaced: ['870d98c8c2'] });
    expect(receipt).toMatchObject({ counts: 'with its run', runUid: queued.uid, stamp: { revision: 4 } });
  });

  test.for(['receipt', 'restored'])('a run with its inputs, and its %s', (story) => {
    const [receipt, run] = read(story).jobs;
    expect(run).toMatchObject({ phase: 'Succeeded', inputs: { sql: 'a793c2eee4aab0e6' } });
    expect(receipt).toMatchObject({ counts: 'with its run', hash: run.hash, isRestored: story === 'restored' });
  });

  test.for([
    ['rollback', { counts: 'for nothing', runUid: undefined }],
    ['follower', { counts: 'with its run', state: 'waiting', runUid: expect.any(String) }],
    ['ignored', { counts: 'as done', isRenamed: false }],
    ['skipped', { counts: 'as skipped', origin: { requester: 'admin' } }],
    ['uncommitted', { is: 'execution', phase: 'Queued', hold: 'commit' }],
    ['undecided', { is: 'execution', phase: 'Queued', hold: 'facts' }],
    ['expired', { is: 'execution', isSuperseded: true }],
  ])('the latest Job of the story "%s"', ([story, expected]) => {
    expect(read(story).jobs[0]).toMatchObject(expected);
  });

  test.for(
    Object.entries({
      held: 'queued',
      receipt: 'succeeded',
      rollback: 'not run',
      follower: 'running',
      ignored: 'succeeded',
      skipped: 'skipped',
      orphan: 'queued',
      uncommitted: 'queued',
      expired: 'not run',
      failed: 'failed',
      restored: 'succeeded',
    }),
  )('the content of the story "%s" is %s', ([story, outcome]) => {
    expect(currentOutcome(read(story)).is).toBe(outcome);
  });

  // A follower is the one form that is no longer written.
  test.for(Object.keys(stories).filter((story) => story !== 'follower'))(
    'the story "%s" is written back the same',
    (story) => {
      const spelling = ({ metadata: { name, labels, annotations }, spec: { selector: _, template: __, ...spec } }) => {
        const read = ([key, value]) => [key, /^{.*}$/.test(value) ? JSON.parse(value) : value];
        const own = Object.entries(labels).filter(([key]) => key.startsWith('jobgate.io/'));
        return {
          name,
          own: Object.fromEntries(own),
          annotations: Object.fromEntries(Object.entries(annotations).map(read)),
          spec,
        };
      };
      for (const stored of stories[story].jobs) {
        expect(spelling(JSON.parse(JSON.stringify(encode(manifestOf(stored), decode(stored)))))).toEqual(
          spelling(stored),
        );
      }
    },
  );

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
