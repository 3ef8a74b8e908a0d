// The guard of a handover, from a review to its verdict. needs.ts has its decision, and releases.test.ts the table of it.
import { describe, expect, test } from 'vitest';
import { Inventory } from '../../src/fleet/inventory.ts';
import { noteName } from '../../src/handover/notes.ts';
import { DELETION_GUARDS } from '../../src/validate/deletions/declaration.ts';
import { deletionRule } from '../../src/validate/deletions/rule.ts';
import { MemoryCluster } from '../support/memory-cluster.ts';
import { configMap, review, toYaml } from '../support/objects.ts';
import { bundlePayload, releaseRecord } from '../support/records.ts';

const AGENT = 'system:serviceaccount:cattle-fleet-system:fleet-agent';
const [OPEN, CLOSED] = DELETION_GUARDS;

function record(release: string, status: string, objects = [configMap('shared')], bundle = 'app') {
  const secret = releaseRecord(release, bundlePayload(bundle, toYaml(objects)), { status, namespace: 'shop' });
  return { ...secret, metadata: { ...secret.metadata, uid: `record-of-${release}` } };
}

function note(kind: string, recordUid: string, data = {}) {
  const metadata = {
    namespace: 'jobgate-system',
    name: noteName(kind, recordUid),
    labels: { 'jobgate.io/note': kind },
  };
  return {
    metadata,
    data: { bundle: 'cattle-fleet-system/app', release: 'shop/old', recordUid, writer: AGENT, ...data },
  };
}

async function ask(cluster, { declaration = OPEN, user = AGENT, namespace = 'shop', mayWrite = true } = {}) {
  const annotations = { 'meta.helm.sh/release-name': 'new', 'meta.helm.sh/release-namespace': 'shop' };
  const oldObject = configMap('shared', { namespace, uid: 'shared-uid', annotations });
  const { request } = review(undefined, { operation: 'DELETE', oldObject, userInfo: { username: user } });
  const rule = deletionRule(declaration, {
    namespace: 'jobgate-system',
    agentNamespaces: [],
    inventory: new Inventory(),
  });
  return rule.review(request, { cluster, mayWrite, log: { warn() {} } });
}

const sweep = [record('old', 'uninstalling'), record('new', 'deployed')];

test.for([
  { name: 'an ordinary uninstall', secrets: [record('new', 'uninstalling')], is: 'allowed' },
  {
    name: 'a sweep of what the successor declares',
    secrets: sweep,
    is: 'refused',
    says: 'release shop/new declares it',
  },
  { name: 'a sweep of what it does not', secrets: [sweep[0], record('new', 'deployed', [])], is: 'allowed' },
  { name: 'anyone but the agent', secrets: sweep, user: 'admin', is: 'allowed' },
  {
    name: 'what a retirement left',
    configmaps: [note('spared', 'gone', { objects: 'shared-uid' })],
    is: 'refused',
    says: 'retired release shop/old',
  },
  {
    name: 'what a tenant claims in its own namespace',
    secrets: sweep,
    configmaps: [note('claim', 'record-of-new')],
    is: 'refused',
  },
  {
    name: 'what a tenant claims elsewhere',
    secrets: [record('new', 'deployed', [configMap('shared', { namespace: 'other' })])],
    configmaps: [note('claim', 'record-of-new')],
    namespace: 'other',
    is: 'allowed',
  },
])('the deletion for $name is $is', async ({ secrets = [], configmaps = [], is, says = '', ...options }) => {
  const { outcome, reason } = await ask(new MemoryCluster({ secrets, configmaps }), options);
  expect([outcome, reason]).toEqual([is, expect.stringContaining(says)]);
});

test.for([
  [true, [`create configmaps/${noteName('uninstall', 'shop/old')}`]],
  [false, []],
])('a refusal that may write (%s) leaves a note, so that the worker ends the uninstall', async ([mayWrite, writes]) => {
  const cluster = new MemoryCluster({ secrets: sweep });
  await ask(cluster, { mayWrite });
  expect(cluster.writes).toEqual(writes);
});

describe('a call that fails', () => {
  const failing = (isFailing) =>
    Object.assign(new MemoryCluster({ secrets: sweep }), {
      before(verb, plural) {
        if (isFailing(verb, plural)) throw new Error('unavailable');
      },
    });

  test.for([
    ['lets an ordinary object go', OPEN, 'unchecked'],
    ['keeps one that cannot be made good', CLOSED, 'refused'],
  ])('%s', async ([, declaration, outcome]) => {
    expect(
      await ask(
        failing(() => true),
        { declaration },
      ),
    ).toMatchObject({ outcome });
  });

  test('after a need is known does not undo the refusal', async () => {
    const cluster = failing((verb, plural) => verb === 'create' || plural === 'bundledeployments');
    expect(await ask(cluster)).toMatchObject({ outcome: 'refused' });
  });
});
