// What Fleet's agent may not delete around a handover, and that no refusal lasts.
import { gunzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { RECORD_TYPE, readPayload } from '../../src/helm/payload.ts';
import { AGENT, AGENT_NAMESPACE, Bundle, newestRecord, releasesIn } from '../support/agent.ts';
import { UNGUARDED } from '../support/controller.ts';
import { eventually } from '../support/eventually.ts';
import { fails, ok } from '../support/exec.ts';
import { configMaps, definition, deletionTimes, OTHER_AGENT, reported, useHandover } from '../support/handover.ts';
import { begin, claim, HOOK_FAILS, INVALID, liveObjects, NEW, OLD } from '../support/histories.ts';
import { configMap, deployment, grant, job, object, toYaml } from '../support/objects.ts';
import { bundlePayload, releaseRecord } from '../support/records.ts';
import { Space } from '../support/space.ts';
import { until } from '../support/until.ts';

const DATABASE = object('apps/v1', 'StatefulSet', 'db', { spec: deployment('db').spec });

const { bed, deployed } = useHandover();

async function giveClaim(space, name) {
  const { uid } = (await bed.api('GET', space.path('apps/v1', `statefulsets/${name}`))).metadata;
  const ownerReferences = [{ apiVersion: 'apps/v1', kind: 'StatefulSet', name, uid }];
  await ok(space.apply([claim(`${name}-0`, { ownerReferences })]));
}

describe.concurrent('nothing is blocked', () => {
  /** Another bundle adopts the object, and then the first one drops it. */
  async function moved(thing) {
    const { space, bundle } = await deployed([thing, configMap('stays')], { tool: 'helm4' });
    const adopter = new Bundle(space, 'helm4', `adopter-${space.name}`);
    await ok(adopter.deploy({ space, release: 'adopter', objects: [thing], helm: { takeOwnership: true } }));
    return { space, drop: () => bundle.deploy({ space, release: 'old', objects: [configMap('stays')] }) };
  }

  test('when an object moves to another bundle', async () => {
    await ok((await moved(configMap('moved'))).drop());
  });

  test('when a claim moves to another bundle, once it has the annotation that the refusal names', async () => {
    const { space, drop } = await moved(claim('data'));
    const original = await liveObjects(space);
    expect(await fails(drop())).toContain('helm.sh/resource-policy=keep');
    await ok(space.kubectl('annotate', 'pvc', 'data', 'helm.sh/resource-policy=keep'));
    await ok(drop());
    expect(await liveObjects(space)).toEqual(original);
  });

  test('by an old release that cannot finish its uninstall', async () => {
    const hook = job({ outcome: 'fail', annotations: { 'helm.sh/hook': 'pre-delete' } });
    const { space, bundle, rename } = await deployed([configMap('old'), hook], { tool: 'helm4' });
    await ok(rename([configMap('new'), configMap('dropped')]));
    await bundle.settled();
    await fails(bundle.sweep(space, 'old'));
    expect((await newestRecord(space, 'old')).labels.status).toBe('uninstalling');
    await ok(rename([configMap('new')]));
    expect(await configMaps(space)).toEqual(['new', 'old']);
  });

  test.for([
    ['ClusterRole', object('rbac.authorization.k8s.io/v1', 'ClusterRole', 'unobserved')],
    ['CRD', definition('unobserved')],
    ['Namespace', object('v1', 'Namespace', 'unobserved')],
  ])('by a shared %s of releases that jobgate does not observe', async ([, thing]) => {
    const { space, bundle, rename } = await deployed([thing], { tool: 'helm4', namespace: UNGUARDED });
    await ok(rename([thing], { helm: { takeOwnership: true } }));
    await fails(bundle.sweep(space, 'old'));
    await eventually(() => releasesIn(space)).toEqual(['new']);
    await bundle.settled('uninstall,settle');
    const { metadata } = JSON.parse((await ok(bed.kubectl('get', thing.kind, thing.metadata.name, '-o=json'))).stdout);
    expect([metadata.deletionTimestamp, metadata.annotations['jobgate.io/held-for']]).toEqual([undefined, undefined]);
    // Anyone there may have written the record, so its manifest was not applied with the agent's rights.
    expect((await readPayload(await newestRecord(space, 'new'))).appliesServerSide).toBe(false);
  });

  test('by an uninstall that was refused an object, and has removed the definition of another', async () => {
    const space = await bed.space();
    const bundle = new Bundle(space, 'helm4');
    const first = [configMap('adopted'), definition('passing')];
    await begin({}, space, () => ok(space.apply([configMap('adopted')])));
    await ok(bundle.deploy({ space, release: 'old', objects: first, helm: { takeOwnership: true } }));
    const objects = [...first, object('passing.example.com/v1', 'Thing', 'thing')];
    await until(() => ok(bundle.deploy({ space, release: 'old', objects })));
    await fails(bundle.sweep(space, 'old'));
    await eventually(async () => [await releasesIn(space), await configMaps(space)]).toEqual([[], []]);
  });

  /** A bundle whose release `new` has been handed the claim `data`. */
  async function handedOver() {
    const subject = await deployed([claim('data')], { tool: 'helm4' });
    await ok(subject.rename([claim('data')]));
    await subject.bundle.settled();
    return subject;
  }

  test('by a handed-over claim of a release that a backup has restored', async () => {
    const { space, bundle } = await handedOver();
    await bundle.settled('settle');
    const { name, labels, data } = await newestRecord(space, 'new');
    await bed.api('DELETE', space.path('v1', `secrets/${name}`));
    await bed.api('POST', space.path('v1', 'secrets'), { metadata: { name, labels }, type: RECORD_TYPE, data });
    await fails(bundle.sweep(space, 'new'));
    await afterWorkersLook(bundle);
    expect([await releasesIn(space), Object.keys(await liveObjects(space))]).toEqual([[], ['data']]);
  });

  test('by a handed-over claim, while the next release has failed and does not declare it', async () => {
    const { space, bundle } = await handedOver();
    await fails(bundle.deploy({ space, release: 'third', objects: INVALID.objects.slice(-1) }));
    await fails(bundle.sweep(space, 'new'));
    await afterWorkersLook(bundle);
    expect([await releasesIn(space), Object.keys(await liveObjects(space))]).toEqual([['third'], ['data']]);
  });

  test('by a handed-over StatefulSet, for an account that may not list claims', async () => {
    const objects = [DATABASE];
    const { space, bundle, rename } = await deployed(objects);
    await ok(rename(objects));
    await bundle.settled();
    const user = `system:serviceaccount:${AGENT_NAMESPACE}:no-claims`;
    await ok(
      space.apply(grant(user, [{ apiGroups: ['', 'apps'], resources: ['secrets', 'statefulsets'], verbs: ['*'] }])),
    );
    await until(() => ok(space.kubectl('auth', 'can-i', 'list', 'secrets', `--as=${user}`)));
    await ok(rename([], { user }));
    expect(await space.names('apps/v1', 'statefulsets')).toEqual([]);
  });

  test('by a pre-delete hook that keeps failing, once its release is wanted again', async () => {
    const hook = job({ outcome: 'fail', annotations: { 'helm.sh/hook': 'pre-delete' } });
    const { space, bundle } = await deployed([...OLD.objects, hook], { tool: 'helm4' });
    const original = await liveObjects(space);
    await bundle.ask({ space, ...NEW });
    await fails(bundle.sweep(space, 'old'));
    await bundle.ask({ space, ...OLD });
    await afterWorkersLook(bundle, 10);
    await ok(bundle.reconcile());
    expect(await liveObjects(space)).toEqual(original);
  });

  test('by the Namespace that Helm creates for the new release', async () => {
    const { space: home, bundle } = await deployed([configMap('settings')], { tool: 'helm4' });
    const space = new Space(bed, `${home.name}-next`);
    const objects = [object('v1', 'Namespace', space.name), configMap('settings')];
    // Client-side, Helm trips over the Namespace that it has just created. The agent's retry is an upgrade, which adopts.
    const install = bundle.deploy({ space, release: 'new', objects, flags: ['--create-namespace'] });
    expect(await fails(install)).toContain('already exists');
    await ok(bundle.reconcile());
    await eventually(() => releasesIn(home)).toEqual([]);
  });
});

/** Rewrites parts of the payload of a release's newest record. */
async function editRecord(space, release, { info = {}, ...rest }) {
  const { name, data } = await newestRecord(space, release);
  const payload = JSON.parse(gunzipSync(Buffer.from(atob(data.release), 'base64')));
  const edited = releaseRecord(release, { ...payload, ...rest, info: { ...payload.info, ...info } });
  await bed.api('PATCH', space.path('v1', `secrets/${name}`), { data: edited.data }, { 'impersonate-user': AGENT });
}

/** Resolves once the worker has looked at the note of the bundle's uninstall, as it would be minutes later. */
async function afterWorkersLook(bundle, minutes = 1) {
  const [{ metadata }] = await bundle.notes('uninstall');
  const note = `/api/v1/namespaces/${metadata.namespace}/configmaps/${metadata.name}`;
  const time = new Date(Date.now() - minutes * 60_000).toISOString();
  // The API server ignores a write that changes nothing but these times.
  const managedFields = [{ ...metadata.managedFields[0], manager: `earlier-${minutes}`, time }];
  await bed.api('PATCH', note, { metadata: { managedFields } });
  // The worker takes notes in turn, so it has seen that one once it has worked off a later one.
  await deployed([configMap('later')]);
}

/** Keeps an uninstall waiting, with the record read and nothing deleted, until the test ends its pod. */
const SLOW_DELETE_HOOK = job({ outcome: 'run', annotations: { 'helm.sh/hook': 'pre-delete' } });

describe.concurrent('nothing is lost', () => {
  const deleteAs = (user, space, name) => space.kubectl('delete', name, `--as=${user}`);

  test("that is not the bundle's own, since the new release may not adopt it unless told to", async () => {
    const { space, bundle, rename } = await deployed(OLD.objects, { tool: 'helm4' });
    await ok(space.apply([claim('theirs')]));
    const original = await liveObjects(space);
    const objects = [...NEW.objects, claim('theirs')];
    expect(await fails(rename(objects))).toContain(`would take over PersistentVolumeClaim ${space.name}/theirs`);
    expect([await releasesIn(space), await liveObjects(space)]).toEqual([['old'], original]);

    const owner = ['meta.helm.sh/release-name=new', `meta.helm.sh/release-namespace=${space.name}`];
    await ok(space.kubectl('annotate', 'pvc', 'theirs', ...owner));
    await ok(bundle.reconcile());
  });

  test('to a sweep that goes on deleting after its release has been retired', async () => {
    const { space, bundle, rename } = await deployed(OLD.objects, { tool: 'helm4' });
    const outsiders = [claim('theirs'), object('v1', 'Namespace', `${space.name}-theirs`), definition(space.name)];
    await begin({}, space, () => ok(space.apply(outsiders)));
    await fails(rename([...HOOK_FAILS.objects, ...outsiders, SLOW_DELETE_HOOK], { helm: { takeOwnership: true } }));
    await bundle.ask({ space, ...OLD });
    const sweep = bundle.sweep(space, 'new');
    await space.running();
    await eventually(() => releasesIn(space)).toEqual(['old']);
    await space.finish('succeed');
    await sweep;
    expect(await deletionTimes(space, outsiders)).toEqual([undefined, undefined, undefined]);
  });

  test('to such a sweep, once the hold on a Namespace that the retired release had adopted is lifted', async () => {
    const shared = object('v1', 'Namespace', 'adopted-and-left');
    const { space, bundle, rename } = await deployed([shared], { tool: 'helm4' });
    await fails(rename([shared, ...INVALID.objects, SLOW_DELETE_HOOK]));
    await bundle.settled();
    await bundle.ask({ space, release: 'old', objects: [shared] });
    const sweep = bundle.sweep(space, 'new');
    await space.running();
    await bundle.settled('handover,uninstall,settle');
    await space.finish('succeed');
    await sweep;
    expect(await deletionTimes(space, [shared])).toEqual([undefined]);
  });

  test('to such a sweep, if a person has retired the release', async () => {
    const { space, bundle, rename } = await deployed([claim('archive'), SLOW_DELETE_HOOK], { tool: 'helm4' });
    await ok(rename([configMap('new')]));
    await bundle.settled();
    const sweep = bundle.sweep(space, 'old');
    await space.running();
    // Otherwise the command would leave a release that shares nothing to Fleet, which runs its hooks.
    await editRecord(space, 'old', { hooks: [] });
    await ok(bed.jobgate('retire', `${space.name}/old`, '--yes'));
    await space.finish('succeed');
    await sweep;
    expect(Object.keys(await liveObjects(space))).toEqual(['new', 'archive']);
  });

  test.for([
    ['adopts and drops it', [[claim('archive')], []]],
    ['has it as a hook', [[claim('archive', { annotations: { 'helm.sh/hook': 'pre-upgrade' } })]]],
  ])('but a claim that a retired release left goes once another %s', async ([, upgrades]) => {
    const { space, bundle, rename } = await deployed(OLD.objects, { tool: 'helm4' });
    const { archive } = await liveObjects(space);
    await ok(rename(NEW.objects));
    await bundle.settled();
    expect(await fails(deleteAs(AGENT, space, 'pvc/archive'))).toContain(`retired release ${space.name}/old`);
    for (const added of upgrades) await ok(rename([...NEW.objects, ...added]));
    expect((await liveObjects(space)).archive).not.toBe(archive);
  });

  test.for([
    ['deployed', OLD],
    ['only failed', { objects: [...OLD.objects, ...INVALID.objects.slice(-1)] }],
  ])('to an upgrade that drops a claim just handed over by a release that has %s', async ([, { objects }]) => {
    const space = await bed.space();
    const bundle = new Bundle(space, 'helm4');
    const rename = (objects) => bundle.deploy({ space, release: 'new', objects });
    await bundle.deploy({ space, release: 'old', objects });
    const { data } = await liveObjects(space);
    await ok(rename(NEW.objects));
    await bundle.settled();
    expect(await fails(rename([]))).toContain('remove its annotation jobgate.io/handed-over');
    expect(await liveObjects(space)).toEqual({ data, archive: expect.any(String) });
    await ok(space.kubectl('annotate', 'pvc', 'data', 'jobgate.io/handed-over-'));
    await ok(bundle.reconcile());
    expect(Object.keys(await liveObjects(space))).toEqual(['archive']);
  });

  test('but after a rename that only failed, an upgrade drops a claim as ever', async () => {
    const { space, bundle, rename } = await deployed(OLD.objects, { tool: 'helm4' });
    await fails(rename(INVALID.objects));
    // Until the objects are held, the revert meets a field conflict, which the real agent would retry.
    await bundle.settled();
    await ok(bundle.deploy({ space, ...OLD }));
    await eventually(() => releasesIn(space)).toEqual(['old']);
    await ok(bundle.deploy({ space, release: 'old', objects: [] }));
    expect(await liveObjects(space)).toEqual({});
  });

  test('that jobgate could not guard, since the new release may not adopt a claim in kube-system', async () => {
    const objects = [claim('unguarded', { namespace: 'kube-system' })];
    const { rename } = await deployed(objects, { tool: 'helm4' });
    expect(await fails(rename(objects))).toContain(
      'kube-system/unguarded, which is in a namespace that jobgate cannot',
    );
  });

  test("before its release's pre-delete hook has ended, even just after a handover", async () => {
    const { space, bundle, rename } = await deployed(OLD.objects, { tool: 'helm4' });
    await ok(rename([...NEW.objects, SLOW_DELETE_HOOK]));
    await bundle.settled();
    const sweep = fails(bundle.sweep(space, 'new'));
    await space.running();
    await afterWorkersLook(bundle);
    expect(await configMaps(space)).toEqual(['only-new', 'shared']);
    await space.finish('succeed');
    await sweep;
  });

  test('with the object that owns it: a claim keeps its StatefulSet', async () => {
    const { space, rename } = await deployed([DATABASE, configMap('shared')]);
    await giveClaim(space, 'db');
    await ok(rename([configMap('shared')]));
    expect(await reported(space, 'ReleaseRetired')).toContain('PersistentVolumeClaim db-0 would go with it');
    expect(await space.names('apps/v1', 'statefulsets')).toEqual(['db']);
  });

  test.for([
    ['claim', (metadata) => claim('data', metadata)],
    ['Secret', (metadata) => object('v1', 'Secret', 'data', { metadata })],
  ])('to an install hook that would replace its %s', async ([, make]) => {
    const hook = make({ annotations: { 'helm.sh/hook': 'pre-install' } });
    const { space, rename } = await deployed([hook, configMap('shared')], { tool: 'helm4' });
    const uid = async () => (await ok(space.kubectl('get', hook.kind, 'data', '-o=jsonpath={.metadata.uid}'))).stdout;
    const original = await uid();
    expect(await fails(rename([hook, configMap('shared')]))).toContain(`would delete ${hook.kind} ${space.name}/data`);

    const owner = ['meta.helm.sh/release-name=new', `meta.helm.sh/release-namespace=${space.name}`];
    await ok(space.kubectl('annotate', hook.kind, 'data', ...owner));
    await ok(rename([make({}), configMap('shared')]));
    expect(await uid()).toBe(original);
  });

  test('with the owner of a claim, to a sweep that follows a missed revert', async () => {
    const objects = [DATABASE, configMap('shared')];
    const { space, bundle, rename } = await deployed(objects, { tool: 'helm4' });
    await giveClaim(space, 'db');
    await ok(rename(objects));
    await bundle.settled();
    await bundle.sweep(space, 'new');
    await eventually(() => releasesIn(space)).toEqual([]);
    expect([await space.names('apps/v1', 'statefulsets'), await configMaps(space)]).toEqual([['db'], []]);
  });

  test('to a sweep that read the old record before it was retired, while a person may still delete', async () => {
    const { space, bundle, rename } = await deployed(OLD.objects);
    await ok(rename(NEW.objects));
    await bundle.settled('handover,settle');
    expect(await fails(deleteAs(AGENT, space, 'pvc/data'))).toContain(`release ${space.name}/new declares it`);
    await ok(deleteAs(OTHER_AGENT, space, 'pvc/data'));
  });

  test.for([
    ['to a sweep that follows a revert which the management cluster has missed', [], ['archive', 'data']],
    ['to that sweep, if the agent has been away for an hour', ['first_deployed', 'last_deployed'], ['archive', 'data']],
    ['but once the agent has deployed an hour later, an uninstall takes the claim', ['first_deployed'], ['archive']],
  ])('%s', async ([, backdated, left]) => {
    const { space, bundle, rename } = await deployed(OLD.objects, { tool: 'helm4' });
    const { data } = await liveObjects(space);
    await ok(rename(NEW.objects));
    await bundle.settled();
    const time = new Date(Date.now() - 61 * 60_000).toISOString();
    if (backdated.length > 0) {
      await ok(space.kubectl('annotate', 'pvc', 'data', '--overwrite', `jobgate.io/handed-over=${time}`));
      await bundle.settled('settle');
      await editRecord(space, 'new', { info: Object.fromEntries(backdated.map((key) => [key, time])) });
    }
    await bundle.sweep(space, 'new');
    await eventually(() => releasesIn(space)).toEqual([]);
    expect(Object.keys(await liveObjects(space))).toEqual(left);
    await ok(bundle.deploy({ space, ...OLD }));
    expect((await liveObjects(space)).data === data).toBe(left.includes('data'));
  });

  test('when the bundle is reverted while a sweep waits for a hook of the old release', async () => {
    const { space, bundle } = await deployed([...OLD.objects, SLOW_DELETE_HOOK], { tool: 'helm4' });
    const original = await liveObjects(space);
    await bundle.ask({ space, ...NEW });
    const sweep = bundle.sweep(space, 'old');
    await space.running();
    await bundle.ask({ space, ...OLD });
    await afterWorkersLook(bundle);
    // A record that was installed afresh now would be overwritten by the sweep.
    expect(await releasesIn(space)).toEqual(['old']);
    await space.finish('succeed');
    await sweep;
    await eventually(() => releasesIn(space)).toEqual([]);
    await ok(bundle.reconcile());
    expect(await liveObjects(space)).toEqual(original);
  });

  test('when the bundle is reverted while the new release is being installed', async () => {
    const { space, bundle, rename } = await deployed(OLD.objects);
    const original = await liveObjects(space);
    const install = ok(
      rename([...NEW.objects, job({ outcome: 'run', annotations: { 'helm.sh/hook': 'post-install' } })]),
    );
    await space.running();
    await bundle.ask({ space, ...OLD });
    await space.finish('succeed');
    await install;
    await ok(bundle.reconcile());
    await eventually(() => releasesIn(space)).toEqual(['old']);
    expect(await liveObjects(space)).toEqual(original);
  });

  test('when a handover is reverted to a release under helm.atomic, even if that fails', async () => {
    const helm = { atomic: true };
    const { space, bundle, rename } = await deployed(OLD.objects, { helm });
    const { data, shared } = await liveObjects(space);
    await ok(rename(NEW.objects));
    await bundle.settled();
    const back = (objects) =>
      bundle.deploy({ space, release: 'old', objects, helm, flags: ['--atomic', '--timeout=5s'] });
    await fails(back(INVALID.objects));
    await eventually(() => releasesIn(space)).toEqual(['new']);
    await ok(back(OLD.objects.slice(0, 2)));
    await bundle.settled();
    expect(await liveObjects(space)).toMatchObject({ data, shared });
  });

  test('of a release that a backup has restored, but a record elsewhere pins nothing', async () => {
    const { space, bundle } = await deployed([configMap('kept'), configMap('pinned')]);
    const elsewhere = await bed.space();
    const plantAs = (home, name) =>
      ok(
        home.apply([
          releaseRecord('restored', bundlePayload(bundle.id, toYaml([configMap(name, { namespace: space.name })]))),
        ]),
      );
    await plantAs(space, 'kept');
    await plantAs(elsewhere, 'pinned');
    await fails(bundle.sweep(space, 'old'));
    await eventually(() => releasesIn(space)).toEqual(['restored']);
    expect(await configMaps(space)).toEqual(['kept']);
  });
});
