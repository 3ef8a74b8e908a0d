import { describe, expect, test } from 'vitest';
import { defaultReleaseName } from '../../src/fleet/names.ts';
import { nextMove } from '../../src/handover/bundle-deployment.ts';
import { whoNeeds } from '../../src/handover/needs.ts';
import { noteIn } from '../../src/handover/notes.ts';
import { declaredIn } from '../../src/handover/release.ts';
import { decideHandover } from '../../src/handover/rename.ts';
import { fateOf, objectionTo } from '../../src/handover/retirement.ts';
import { decideNote } from '../../src/handover/sighting.ts';
import { inUninstallOrder } from '../../src/helm/order.ts';
import { readPayload } from '../../src/helm/payload.ts';
import { applyPatch } from '../support/https.ts';
import { configMap, fleet, object, toYaml } from '../support/objects.ts';
import { bomb, bundlePayload, releaseRecord } from '../support/records.ts';

function record(revision: number, status: string) {
  const release = { namespace: 'shop', name: 'shop' };
  return { release, revision, status, uid: `record-${revision}`, secret: { metadata: {} } };
}

const BUNDLE = { namespace: 'cattle-fleet-system', name: 'app' };
const AGENT = 'system:serviceaccount:cattle-fleet-system:fleet-agent';

test.for([
  ['shop', /^shop$/],
  ['shop--api', /^shop-api$/],
  ['shop.api', /^shop-api-[0-9a-f]{8}$/],
  ['a'.repeat(60), /^a{47}-[0-9a-f]{5}$/],
  [`${'a'.repeat(46)}-${'b'.repeat(20)}`, /^a{46}-[0-9a-f]{5}$/],
])('the default release name of %s', ([name, expected]) => {
  expect(defaultReleaseName(name)).toMatch(expected);
});

describe('a BundleDeployment', () => {
  const named = (releaseName, more = {}) => ({ helm: { releaseName, ...more } });

  test.for([
    { name: 'that keeps its release', from: named('x'), to: named('x', { force: true }) },
    { name: 'that spells out its default', from: {}, to: { namespace: 'default', ...named('app') } },
    { name: 'with a new name', from: named('x'), to: named('y'), previous: 'default/x' },
    {
      name: 'with a new namespace',
      from: { defaultNamespace: 'a' },
      to: { defaultNamespace: 'a', namespace: 'b' },
      previous: 'a/app',
    },
    {
      name: 'still handing over',
      from: named('y'),
      noted: 'default/x',
      installed: 'default/x:3',
      to: named('y'),
      previous: 'default/x',
    },
    { name: 'renamed again meanwhile', from: named('y'), noted: 'default/x', to: named('z'), previous: 'default/x' },
    { name: 'going back meanwhile', from: named('y'), noted: 'default/x', to: named('x'), previous: 'default/y' },
    { name: 'that has handed over', from: named('y'), noted: 'default/x', installed: 'default/y:1', to: named('y') },
    { name: 'under atomic', from: named('x'), to: named('y', { atomic: true }) },
    {
      name: 'going back under atomic',
      from: named('y'),
      noted: 'default/x',
      to: named('x', { atomic: true }),
      previous: 'default/y',
    },
    { name: 'where jobgate does not look', from: named('x'), to: { namespace: 'kube-system', ...named('x') } },
    { name: 'of the agent', id: 'fleet-agent-local', from: named('x'), to: named('y') },
  ])('$name', ({ id = 'app', from, to, noted, installed, previous }) => {
    const metadata = { annotations: noted && { 'jobgate.io/previous-release': noted } };
    const [old, updated] = [from, to].map((options) =>
      fleet('BundleDeployment', id, { metadata, spec: { options }, status: { release: installed } }),
    );
    const stored = applyPatch(updated, decideHandover(old, updated, ['kube-system']).patch);
    expect(stored.metadata.annotations?.['jobgate.io/previous-release']).toBe(previous);
    expect(stored.spec.options.helm?.takeOwnership).toBe(previous && true);
  });
});

describe("the leader's next move", () => {
  const refused = [{ type: 'Installed', status: 'False', message: 'invalid ownership metadata' }];

  test.for([
    { name: 'for a bundle at rest', installed: 'y', applied: 'wanted' },
    { name: 'for a first install' },
    { name: 'for a rename that went unseen', installed: 'x', applied: 'earlier', move: 'open' },
    { name: 'for a release whose name jobgate gets wrong', installed: 'x', applied: 'wanted' },
    { name: 'for a refused install', applied: 'wanted', conditions: refused, move: 'open' },
    { name: 'for a revert that went unseen after a handover', last: 'x', applied: 'wanted', move: 'open' },
    { name: 'for a rename that needed no handover', last: 'x', installed: 'y', applied: 'wanted', move: 'close' },
    { name: 'if its options come back', last: 'y', installed: 'y', applied: 'wanted', adopts: true, move: 'close' },
    { name: 'as a handover opens', previous: 'x', installed: 'x', applied: 'earlier', move: 'forget' },
    { name: 'while the new release fails', previous: 'x', installed: 'x' },
    { name: 'once it is deployed', previous: 'x', installed: 'y', applied: 'wanted', move: 'close' },
    { name: 'when its options were overwritten unseen', previous: 'x', installed: 'x', adopts: false, move: 'open' },
    {
      name: 'after an install that did not adopt',
      previous: 'x',
      applied: 'wanted',
      conditions: refused,
      move: 'forget',
    },
    { name: 'if that is refused again', previous: 'x', phase: 'redeploying', applied: 'wanted', conditions: refused },
    { name: 'for an exact revert', previous: 'x', phase: 'stale', installed: 'y', applied: 'wanted', move: 'forget' },
    { name: 'for one that went unseen', previous: 'y', installed: 'y', applied: 'wanted', move: 'forget' },
    { name: 'once the agent has forgotten', previous: 'x', phase: 'stale', installed: 'y', move: 'redeploy' },
    { name: 'until it has deployed again', previous: 'x', phase: 'redeploying', installed: 'y' },
    { name: 'once it has', previous: 'y', phase: 'redeploying', installed: 'y', applied: 'wanted', move: 'close' },
  ])('$name', ({ previous, phase, last, installed, applied, conditions, adopts = Boolean(previous), move }) => {
    const annotations = {
      'jobgate.io/previous-release': previous && `default/${previous}`,
      'jobgate.io/handover': phase,
      'jobgate.io/last-release': last && `default/${last}`,
    };
    const deployment = fleet('BundleDeployment', 'app', {
      metadata: { annotations },
      spec: {
        deploymentID: 'wanted',
        stagedDeploymentID: 'wanted',
        options: { helm: { releaseName: 'y', takeOwnership: adopts } },
      },
      status: { release: installed && `default/${installed}:1`, appliedDeploymentID: applied, conditions },
    });
    expect(nextMove(deployment)?.action).toBe(move);
  });
});

describe("the agent's deletion of an object", () => {
  const settings = { group: '', kind: 'ConfigMap', namespace: 'shop', name: 'x' };
  const volume = { ...settings, kind: 'PersistentVolumeClaim' };
  const standing = (status, objects, latest = objects, hooks = []) => ({ newest: { status }, objects, latest, hooks });
  const [has, lacks] = [standing('deployed', [settings, volume]), standing('failed', [])];
  const prunes = standing('pending-upgrade', [settings], []);
  const hooked = standing('pending-install', [settings], [settings], ['ConfigMap/x', 'PersistentVolumeClaim/x']);

  test.for([
    { name: 'by an ordinary uninstall', releases: [], isAnyUninstalling: true },
    { name: 'that the other release lacks', releases: [lacks], isAnyUninstalling: true },
    { name: 'that the other release has', releases: [has], isAnyUninstalling: true, isRefused: true },
    { name: 'by an uninstall whose record is gone', releases: [has], isRefused: true },
    { name: 'by an ordinary upgrade', releases: [prunes] },
    { name: 'by an upgrade of the reverted release', releases: [prunes, has] },
    { name: 'by a sweep during such an upgrade', releases: [prunes, has], isAnyUninstalling: true, isRefused: true },
    { name: 'by an upgrade beside a stuck uninstall', releases: [prunes, lacks], isAnyUninstalling: true },
    { name: 'by a release that was never deployed', releases: [standing('pending-upgrade', []), has], isRefused: true },
    { name: 'for a hook of its name', releases: [hooked, has] },
    { name: "for a hook of a claim's name", object: volume, releases: [hooked, has], isRefused: true },
    { name: 'in another namespace', object: { ...settings, namespace: 'other' }, releases: [has] },
    { name: 'that is cluster-scoped', object: { ...settings, namespace: '' }, releases: [has], isRefused: true },
  ])('$name', ({ object = settings, releases, isAnyUninstalling = false, isRefused = false }) => {
    const bundle = { standing: releases, isAnyUninstalling, deployedAt: [] };
    expect(whoNeeds({ object, live: { metadata: {} } }, { now: 0, bundle }).length > 0).toBe(isRefused);
  });
});

test.for([
  ["the agent's deployment", {}, 'handover'],
  ['its start', { record: record(1, 'pending-install'), previousStatus: undefined }, 'handover'],
  ['its uninstall', { record: record(1, 'uninstalling'), previousStatus: 'deployed' }, 'uninstall'],
  ['a record of no bundle', { bundle: undefined }, undefined],
  ["another agent's", { bundle: { ...BUNDLE, namespace: 'other' } }, undefined],
  ['a record that was not pending', { previousStatus: 'superseded' }, undefined],
  ["a user's", { writer: 'tenant' }, 'claim'],
  ["a lookalike's", { writer: 'system:serviceaccount:cattle-fleet-system-x:fleet-agent' }, 'claim'],
])('the note for %s', ([, change, kind]) => {
  const sighting = {
    record: record(1, 'deployed'),
    previousStatus: 'pending-install',
    bundle: BUNDLE,
    writer: AGENT,
    ...change,
  };
  expect(decideNote(sighting, [BUNDLE.namespace]).kind).toBe(kind);
});

test('a stored note opens', () => {
  const data = { bundle: 'cattle-fleet-system/app', release: 'shop/new', recordUid: 'uid', writer: AGENT };
  expect(noteIn({ metadata: { labels: { 'jobgate.io/note': 'handover' } }, data })).toEqual({
    ...data,
    kind: 'handover',
    bundle: BUNDLE,
    release: { namespace: 'shop', name: 'new' },
  });
});

describe('an object is borrowed', () => {
  const MINUTE = 60;
  const at = (seconds: number) => ({ creationTimestamp: new Date(seconds * 1000).toISOString() });
  const CLAIM = 'PersistentVolumeClaim';
  const heldFor = (name) => ({ 'jobgate.io/held-for': `${BUNDLE.namespace}/${name}` });
  const handedOver = (seconds) => ({ 'jobgate.io/handed-over': at(seconds).creationTimestamp });

  // In seconds. The object was created at 0, and the records are those before the one that is being uninstalled.
  test.for([
    { name: 'if it is older than a new release', is: true },
    { name: 'not if the release created it', installed: 0.4, is: false },
    { name: "not if only the agent's clock says so", installed: 30, recorded: 0, is: false },
    { name: 'not if only a pruned history says so', installed: 0.4, recorded: 30, is: false },
    { name: 'not an hour later', now: 62 * MINUTE, earlier: ['superseded'], is: false },
    { name: 'at any time, if the release has only failed', now: 9999 * MINUTE, earlier: ['failed'], is: true },
    { name: 'at any time, if its one record had failed', now: 9999 * MINUTE, hadFailed: true, is: true },
    { name: 'not if an upgrade has failed since', now: 62 * MINUTE, earlier: ['failed', 'deployed'], is: false },
    { name: 'while it is held', annotations: heldFor('app'), is: true },
    { name: 'not if it is a claim that is held', kind: CLAIM, annotations: heldFor('app'), is: false },
    { name: 'if it is a claim that another bundle holds', kind: CLAIM, annotations: heldFor('other'), is: true },
    { name: 'not if it is a claim that it was handed', kind: CLAIM, annotations: handedOver(70), is: false },
    { name: 'if it is a claim that another release was handed', kind: CLAIM, annotations: handedOver(10), is: true },
    { name: 'if it is a claim without a mark', kind: CLAIM, is: true },
  ])('$name', ({ kind = 'ConfigMap', annotations, installed = MINUTE, recorded = installed, ...row }) => {
    const statuses = ['uninstalling', ...(row.earlier ?? [])];
    const records = statuses.map((status) => ({ status, secret: { metadata: at(Math.floor(recorded)) } }));
    const live = { metadata: { ...at(0), annotations } };
    const now = (row.now ?? 2 * MINUTE) * 1000;
    const release = { bundle: BUNDLE, installedAt: installed * 1000, records };
    const uninstalls = [{ release, hadFailed: row.hadFailed }];
    expect(whoNeeds({ object: { group: '', kind }, live }, { now, uninstalls }).length > 0).toBe(row.is);
  });
});

// In minutes since the handover.
test.for([
  { name: 'within the hour', deployed: [0], now: 30, may: true },
  { name: 'a week later, if the agent has deployed nothing since', deployed: [0], now: 10_080, may: true },
  { name: 'not once the agent has deployed an hour later', deployed: [0, 60], now: 61, may: false },
  { name: "within the hour, if only the agent's clock says otherwise", deployed: [90], now: 30, may: true },
  { name: 'within the hour, if no release is left', deployed: [], now: 30, may: true },
  { name: 'not after it, if no release is left', deployed: [], now: 60, may: false },
  { name: 'not after it, if the record has no time', deployed: [Number.NaN], now: 60, may: false },
])('a handed-over object may go back $name', ({ deployed, now, may }) => {
  const at = (minutes) => Date.UTC(2026, 0, 1) + minutes * 60_000;
  const live = { metadata: { annotations: { 'jobgate.io/handed-over': new Date(at(0)).toISOString() } } };
  const facts = { now: at(now), bundle: { standing: [], deployedAt: deployed.map(at) } };
  expect(whoNeeds({ object: {}, live }, facts)).toEqual(may ? [{ by: 'revert', of: 'handover' }] : []);
  expect(whoNeeds({ object: {}, live: { metadata: {} } }, facts)).toEqual([]);
});

describe('an object that no release declares', () => {
  const live = { metadata: { annotations: { 'jobgate.io/handed-over': new Date(0).toISOString() } } };
  const [ref, subject] = [
    { namespace: 'shop', name: 'new' },
    { object: { kind: 'ConfigMap' }, live },
  ];
  const bundle = { standing: [{ ref, newest: {}, objects: [], hooks: [] }], deployedAt: [] };

  test.for([
    ['may be dropped by an upgrade', { bundle }, []],
    ['unless it holds data and was just handed over', { bundle, holdsData: true }, ['revert']],
    [
      'waits for a wanted release that has no record',
      { bundle: { ...bundle, wanted: 'shop/third' } },
      ['wanted release'],
    ],
    ['but not for one that has', { bundle: { ...bundle, wanted: 'shop/new' } }, []],
    ['stays if a retirement left it', { sparedFrom: ref }, ['retirement']],
  ])('%s', ([, facts, needs]) => {
    expect(whoNeeds(subject, { now: 1, ...facts }).map(({ by }) => by)).toEqual(needs);
  });
});

function release(name, deployedAt, { status = 'deployed', objects = [], ...more } = {}) {
  const declared = declaredIn(toYaml(objects), 'shop');
  return {
    ref: { namespace: 'shop', name },
    newest: { status },
    bundle: BUNDLE,
    deployedAt,
    objects: declared,
    ...more,
  };
}

test.for([
  ['nothing', {}, {}, undefined],
  ['nothing, if it had failed', { status: 'failed' }, {}, undefined],
  ['a pending successor', {}, { status: 'pending-upgrade' }, 'for now'],
  ['a failed successor', {}, { status: 'failed' }, 'for good'],
  ['being pending itself', { status: 'pending-upgrade' }, {}, 'for now'],
  ['another bundle', { bundle: { ...BUNDLE, name: 'other' } }, {}, 'for good'],
  ['being the newer one', { deployedAt: 3 }, {}, 'for good'],
  ['having no time', { deployedAt: Number.NaN }, {}, 'for good'],
  ['nothing, if the bundle asks for the older one', { deployedAt: 3 }, {}, undefined, { requested: 'shop/new' }],
  ['nothing, if a person names the older one', { deployedAt: 3 }, {}, undefined, { isNamed: true }],
  ['being the one that the bundle asks for', {}, {}, 'for now', { requested: 'shop/old', isNamed: true }],
  [
    'a named successor in another bundle that shares nothing',
    { bundle: { ...BUNDLE, name: 'other' } },
    {},
    'for good',
    { isNamed: true },
  ],
])('a retirement is stopped by %s', ([, old, successor, expected, wish]) => {
  const objection = objectionTo({ old: release('old', 1, old), successor: release('new', 2, successor) }, wish);
  expect(objection && (objection.mayPass ? 'for now' : 'for good')).toBe(expected);
});

describe('an object of the old manifest', () => {
  const owned = { 'meta.helm.sh/release-name': 'old', 'meta.helm.sh/release-namespace': 'shop' };
  const policy = { 'helm.sh/resource-policy': 'keep' };
  const thing = (apiVersion, metadata = {}) => object(apiVersion, 'Thing', 'x', { metadata });

  test.for([
    { name: 'that the old release alone has', fate: 'delete' },
    { name: 'that the successor has', successor: [configMap('x')], fate: 'skip' },
    {
      name: 'that the successor has in another namespace',
      successor: [configMap('x', { namespace: 'other' })],
      fate: 'delete',
    },
    {
      name: 'that the successor has in another version',
      declared: thing('a.io/v1'),
      successor: [thing('a.io/v2')],
      fate: 'skip',
    },
    {
      name: 'whose namesake is in another group',
      declared: thing('a.io/v1'),
      successor: [thing('b.io/v1')],
      fate: 'delete',
    },
    {
      name: 'that is cluster-scoped and shared',
      declared: thing('a.io/v1'),
      successor: [thing('a.io/v1', { namespace: 'z' })],
      isNamespaced: false,
      fate: 'skip',
    },
    { name: 'that was adopted', live: { ...owned, 'meta.helm.sh/release-name': 'new' }, fate: 'skip' },
    { name: 'with no release namespace', live: { 'meta.helm.sh/release-name': 'old' }, fate: 'skip' },
    { name: 'with a live policy', live: { ...owned, ...policy }, fate: 'keep' },
    { name: 'with a declared policy', declared: configMap('x', { annotations: policy }), fate: 'keep' },
    { name: 'that is a claim', declared: object('v1', 'PersistentVolumeClaim', 'x'), fate: 'keep' },
  ])('$name: $fate', ({ declared = configMap('x'), successor = [], live = owned, isNamespaced = true, fate }) => {
    const old = release('old', 1, { objects: [declared] });
    const succession = { old, successor: release('new', 2, { objects: successor }) };
    expect(fateOf(old.objects[0], isNamespaced, { metadata: { annotations: live } }, succession).action).toBe(fate);
  });
});

test("objects go in Helm's uninstall order", () => {
  const kinds = ['Thing', 'Secret', 'Deployment', 'Service'].map((kind) => ({ kind }));
  expect(inUninstallOrder(kinds).map(({ kind }) => kind)).toEqual(['Service', 'Deployment', 'Secret', 'Thing']);
});

describe('a payload', () => {
  const payload = bundlePayload('app', 'kind: ConfigMap');

  test.for([
    ['gzipped', payload],
    ['plain', Buffer.from(JSON.stringify(payload))],
  ])('opens when %s', async ([, packed]) => {
    expect(await readPayload(releaseRecord('app', packed))).toMatchObject({ manifest: 'kind: ConfigMap' });
  });

  test.for([
    [['pre-install'], undefined, true],
    [['post-install'], ['hook-failed', 'before-hook-creation'], true],
    [['pre-install'], ['hook-failed'], false],
    [['pre-install', 'pre-upgrade'], undefined, false],
    [['test'], undefined, false],
  ])(
    'with a hook for %j and the policies %j has it replaced by an install alone: %s',
    async ([events, policies, is]) => {
      const hooks = [{ manifest: 'kind: Secret', events, delete_policies: policies }];
      const { replacedOnInstall } = await readPayload(releaseRecord('app', { ...payload, hooks }));
      expect(replacedOnInstall).toEqual(is ? ['kind: Secret'] : []);
    },
  );

  test.for([
    ['is too large', bomb(), 'its payload unpacks past 16 MiB'],
    ['is no JSON', Buffer.from('{"password": hunter2}'), 'its payload is not valid JSON'],
    ['has the wrong shape', { manifest: ['hunter2'] }, 'payload.manifest must be string'],
  ])('that %s is refused without being quoted', async ([, packed, message]) => {
    await expect(readPayload(releaseRecord('app', packed))).rejects.toMatchObject({ message });
  });
});
