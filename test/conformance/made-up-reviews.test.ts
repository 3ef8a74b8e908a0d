// Whoever can read the webhook configurations holds the token, and can post any review in anyone's name.

import { describe, expect, test } from 'vitest';
import { keysFrom } from '../../src/certs/rotation.ts';
import { eventually } from '../support/eventually.ts';
import { ok } from '../support/exec.ts';
import { post } from '../support/https.ts';
import { HOME, Installation } from '../support/installation.ts';
import { fleet, job, review, slow } from '../support/objects.ts';
import { useBed } from '../support/suite.ts';

const GUARDED = { guarded: 'true' };
const ADMIN = { username: 'admin', groups: ['system:masters'] };

// With no fence, so that what is proved is jobgate's own care.
const bed = useBed(async (bed) => {
  await bed.sandbox.defineTypes();
  await installation.install(
    { fence: { enabled: false }, gitrepos: { namespaceSelector: { matchLabels: GUARDED } } },
    1,
  );
});
const installation = new Installation(bed);

async function forge(route, namespace, oldObject, updated, more = {}) {
  const { token, authorities } = keysFrom(
    (await bed.api('GET', `/api/v1/namespaces/${HOME}/secrets/jobgate-certs`)).data,
  );
  const request = {
    operation: 'UPDATE',
    namespace,
    oldObject,
    userInfo: ADMIN,
    options: { fieldManager: 'helm' },
    ...more,
  };
  const trust = { ca: authorities.join(''), servername: `jobgate.${HOME}.svc` };
  return (await post(installation.replicas[0], `${route}/${token}`, review(updated, request), trust)).response;
}

async function withJob(enabled: boolean) {
  const space = await bed.space({ enabled });
  await ok(space.apply([job()], '--server-side'));
  await (enabled ? space.settled() : space.ran());
  const old = await space.declared();
  const planted = structuredClone(old);
  planted.spec.template.spec.containers[0].image = 'planted:1';
  return { space, old, planted };
}

const ownEvents = async (space) =>
  (await space.list('v1', 'events')).filter(({ source }) => source.component === 'jobgate');

/** A replica writes Events in order, so once this one is there, none of an earlier review is still to come. */
async function untilEventsAreWritten() {
  const space = await bed.space();
  await ok(space.apply([job()]));
  await eventually(async () => (await space.events('MigrationRenamed')).length).toEqual(1);
}

describe.concurrent('a made-up review that holds the token', () => {
  test.for(['its own', 'a selected', 'no'])(
    'leaves a Job of another namespace alone, if it names %s namespace',
    async (named) => {
      const { space, old, planted } = await withJob(false);
      const namespace = { 'its own': space.name, 'a selected': (await withJob(true)).space.name, no: undefined }[named];
      await forge('/mutate/jobs', namespace, old, planted);
      await untilEventsAreWritten();
      expect([await space.declared(), await space.runs()]).toEqual([old, []]);
      expect(await ownEvents(space)).toEqual([]);
      expect(await space.migration()).toBeUndefined();
    },
  );

  test('leaves alone a Job other than the one that it describes', async () => {
    const { space, old, planted } = await withJob(true);
    await forge('/mutate/jobs', space.name, { ...old, metadata: { ...old.metadata, uid: 'another' } }, planted);
    expect(await space.declared()).toEqual(old);
  });

  test.for([
    ['as it is', {}],
    ['that claims to be confirmed', { 'jobgate.io/declaration': '{}' }],
    ['that claims to have been applied', { 'kubectl.kubernetes.io/last-applied-configuration': '{}' }],
    ['that asks for a rerun', { 'jobgate.io/request': '{"do":"rerun","id":"1"}' }],
    ['under the policy Replace', { 'jobgate.io/concurrency': 'Replace' }],
  ])('plants a Job %s only for seconds, and starts nothing', async ([, annotations]) => {
    const { space, old, planted } = await withJob(true);
    Object.assign(planted.metadata.annotations, annotations);
    await forge('/mutate/jobs', space.name, old, planted);
    await ok(space.kubectl('label', 'job', 'db-migrate', 'team=shop'));
    await eventually(async () => (await space.events('MigrationRestored')).length, 30_000).toEqual(1);
    expect([await space.ran(), (await space.declared()).spec.template.spec]).toEqual([
      ['shop:1'],
      old.spec.template.spec,
    ]);
  });

  test('stops no run by planting a Job, and makes none of a create', async () => {
    const space = await bed.space({ annotations: { 'jobgate.io/concurrency': 'Replace' } });
    await ok(space.apply([slow('shop:1')], '--server-side'));
    await space.reaches('Running');
    const old = await space.declared();
    await forge('/mutate/jobs', space.name, old, { ...old, spec: { ...old.spec, completions: 2 } });
    await forge('/mutate/jobs', space.name, undefined, job({ name: 'schema', image: 'planted:1' }), {
      operation: 'CREATE',
    });
    expect(await space.declared('schema')).toBeDefined();
    await eventually(
      async () => (await space.events('MigrationRestored')).length > 0 && !(await space.declared('schema')),
      30_000,
    ).toEqual(true);
    await space.finish('succeed');
    expect(await space.ran()).toEqual(['shop:1']);
  });

  test("writes a GitRepo's condition and its Event only where the guard applies", async () => {
    const [outside, inside] = [await bed.space(), await bed.space({ labels: GUARDED })];
    const conditions = [{ type: 'Accepted', status: 'False', message: 'made up' }];
    const pathIn = (space) => space.path('fleet.cattle.io/v1alpha1', 'gitrepos/app');
    for (const space of [outside, inside]) {
      await ok(space.apply([fleet('GitRepo', 'app', { spec: { repo: 'https://git.example.com/app' } })]));
      const old = await bed.api('GET', pathIn(space));
      const updated = { ...old, status: { commit: 'c1', conditions } };
      expect(await forge('/validate/gitrepos', space.name, old, updated)).toMatchObject({ allowed: false });
    }
    await eventually(() => bed.api('GET', pathIn(inside))).toMatchObject({ status: { conditions } });
    await eventually(() => ownEvents(inside)).toMatchObject([{ reason: 'JobNotCreated' }]);
    expect((await bed.api('GET', pathIn(outside))).status).toBeUndefined();
    expect(await ownEvents(outside)).toEqual([]);
  });
});
