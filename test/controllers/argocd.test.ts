import { beforeAll, describe, expect, test } from 'vitest';
import { CHART } from '../../scripts/generated.ts';
import { Application, startArgoCd, trackBy } from '../support/argocd.ts';
import { isQueued, testBehaviours } from '../support/behaviours.ts';
import { fromEnvironment, UNGUARDED } from '../support/controller.ts';
import { eventually } from '../support/eventually.ts';
import { ok } from '../support/exec.ts';
import { DeliveredInstallation, filesIn } from '../support/gitops.ts';
import { HOME } from '../support/installation.ts';
import { configMap, job } from '../support/objects.ts';
import { refuseUser } from '../support/refusal.ts';
import { isTold, migration, rollout, WAIT_FOR, app as workload } from '../support/rollout.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const given = fromEnvironment('ARGOCD', 'ARGOCD_CRDS', 'REDIS_SERVER');
let installation: DeliveredInstallation;
const bed =
  given &&
  useBed(async (bed) => {
    await startArgoCd(bed, ...given);
    const app = new Application(await bed.space({ name: HOME, enabled: false }));
    const commit = (values) =>
      app.commitFiles(
        { ...filesIn(CHART), 'site.yaml': JSON.stringify(values) },
        { helm: { valueFiles: ['site.yaml'] } },
      );
    installation = await new DeliveredInstallation(bed, app, commit).install();
  });

const CLIENT_SIDE = { name: 'client-side apply' };
const SERVER_SIDE = { name: 'server-side apply', syncOptions: ['ServerSideApply=true'] };
const SERVER_SIDE_DIFF = { ...SERVER_SIDE, name: 'server-side diff', serverSideDiff: true };
const DIFF_ALONE = { name: 'server-side diff and client-side apply', serverSideDiff: true };
const REPLACE = { name: 'Replace=true', syncOptions: ['Replace=true'] };
const ONE_RETRY = { limit: 1, backoff: { duration: '1s' } };

const application = async (mode, namespace?) => new Application(await bed.space(namespace), mode);

function testMode(mode) {
  testBehaviours((namespace) => application(mode, namespace), { heals: true });

  test('a hook is left alone, and runs at every sync', async () => {
    const app = await application(mode);
    const hook = job({ annotations: { 'argocd.argoproj.io/hook': 'PreSync' } });
    for (const name of ['first', 'second']) await app.deploy([hook, configMap(name)]);
    expect(await app.space.ran()).toEqual(['shop:1', 'shop:1']);
    const [{ metadata }, ...others] = await app.space.jobs();
    expect([metadata.name, others]).toEqual(['db-migrate', []]);
    expect(Object.keys({ ...metadata.labels, ...metadata.annotations }).join()).not.toContain('jobgate.io');
  });

  test('a later wave waits for a queued run, and then for its end', async () => {
    const app = await application(mode);
    const later = configMap('later', { annotations: { 'argocd.argoproj.io/sync-wave': '1' } });
    const expectWaiting = async () => {
      await app.compare();
      expect(await app.report()).toMatchObject({ phase: 'Running', message: expect.stringContaining('waiting for') });
      expect(await app.space.names('v1', 'configmaps')).toEqual([]);
    };
    await app.commit([job({ image: 'shop:1', outcome: 'run' })]);
    await app.space.running('shop:1');
    await app.commit([job({ image: 'shop:2', outcome: 'run' }), later]);
    await isQueued(app.space, 'shop:2');
    await until(async () => (await app.report()).message.includes('waiting for'));
    await expectWaiting();
    await app.space.finish('succeed', 'shop:1');
    await app.space.running('shop:2');
    await expectWaiting();
    await app.space.finish('succeed', 'shop:2');
    await app.ready();
    expect(await app.space.names('v1', 'configmaps')).toEqual(['later']);
  });

  test('a script in an earlier wave runs when the sync reaches its Job, and never with the old image', async () => {
    const app = await application(mode);
    const version = (script, image) => [
      { ...configMap('script'), data: { script } },
      job({ name: `warm-up-${script}`, image: `warm-up:${script}`, outcome: 'run' }),
      job({
        image,
        container: { envFrom: [{ configMapRef: { name: 'script' } }] },
        annotations: { 'argocd.argoproj.io/sync-wave': '1' },
      }),
    ];
    const migrations = async () => (await app.space.started()).filter((image) => image.startsWith('shop'));
    const expected = [];
    for (const [script, image] of Object.entries({ a: 'shop:1', b: 'shop:2', c: 'shop:2' })) {
      await app.commit(version(script, image));
      await app.space.running(`warm-up:${script}`);
      if (script !== 'a')
        await eventually(async () => [
          await migrations(),
          (await app.space.migration()).status.conditions[0].message,
        ]).toEqual([expected, expect.stringContaining('sync wave')]);
      await app.space.finish('succeed', `warm-up:${script}`);
      // Argo CD does not wait for its last wave, and may show the old Job's health for a moment.
      expected.push(image);
      await eventually(migrations).toEqual(expected);
      await app.space.reaches('Succeeded');
      await app.ready();
      expect(await migrations()).toEqual(expected);
    }
  });

  test('self-heal undoes an edit without a run, and runs a deleted Job again', async () => {
    const app = await application(mode);
    await app.deploy([job()]);
    const path = app.space.path('batch/v1', 'jobs/db-migrate');
    await ok(app.space.kubectl('patch', 'job', 'db-migrate', '--patch={"spec":{"backoffLimit":3}}'));
    await eventually(async () => (await bed.api('GET', path)).spec.backoffLimit).toEqual(0);
    await app.expectNoDrift();
    expect(await app.space.ran()).toEqual(['shop:1']);
    await ok(app.space.kubectl('delete', 'job', 'db-migrate'));
    await eventually(() => app.space.started()).toEqual(['shop:1', 'shop:1']);
  });
}

describe.concurrent.each([CLIENT_SIDE, SERVER_SIDE, SERVER_SIDE_DIFF, DIFF_ALONE, REPLACE])('with $name', testMode);

describe.concurrent('in single cases', () => {
  test('without jobgate, a changed image fails', async () => {
    const app = await application({ retry: ONE_RETRY }, UNGUARDED);
    await app.deploy([job({ image: 'shop:1' })]);
    await app.commit([job({ image: 'shop:2' })]);
    await eventually(() => app.report()).toMatchObject({
      phase: 'Failed',
      message: expect.stringContaining('field is immutable'),
    });
  });

  test('a write that a policy refuses leaves the earlier Job, healthy', async () => {
    const app = await application({ retry: ONE_RETRY });
    await app.deploy([job({ image: 'shop:1' })]);
    await refuseUser(app.space, 'system:serviceaccount:argocd:argocd-application-controller');
    await app.commit([job({ image: 'shop:2' })]);
    await eventually(() => app.report()).toMatchObject({ phase: 'Failed', sync: 'OutOfSync', health: 'Healthy' });
    expect(await app.space.ran()).toEqual(['shop:1']);
  });

  test('under Replace=true, a sync tries a failed migration again', async () => {
    const app = await application(REPLACE);
    await app.commit([job({ outcome: 'fail' })]);
    await app.space.reaches('Failed');
    await app.commit([job({ outcome: 'fail' }), configMap('unrelated')]);
    expect(await app.space.ranAtLeast(2)).toEqual(['shop:1', 'shop:1']);
  });

  test('pods wait for a migration of an earlier wave, and for a PreSync hook that has their label', async () => {
    const app = await application(CLIENT_SIDE);
    const annotations = (phase) => ({ 'argocd.argoproj.io/hook': phase });
    const version = (n) => [
      job({
        name: 'backup',
        image: `backup:${n}`,
        annotations: annotations('PreSync'),
        podLabels: { [WAIT_FOR]: 'shop' },
      }),
      migration(`shop:${n}`, { annotations: { 'argocd.argoproj.io/sync-wave': '-1' } }),
      workload(`shop:${n}`),
    ];
    for (const n of [1, 2]) {
      await app.commit(version(n));
      await app.space.finish('succeed', `shop:${n}`);
      await eventually(() => rollout(app.space), 120_000).toEqual([`shop:${n} bound`]);
    }
    expect(await app.space.ran()).toEqual(['backup:1', 'shop:1', 'backup:2', 'shop:2']);
  });

  test('pods wait for a migration that is a Sync hook', async () => {
    const app = await application(CLIENT_SIDE);
    for (const n of [1, 2]) {
      await app.commit([
        migration(`shop:${n}`, { annotations: { 'argocd.argoproj.io/hook': 'Sync' } }),
        workload(`shop:${n}`),
      ]);
      await app.space.running(`shop:${n}`);
      await isTold(app.space, `shop:${n}`, 'WaitingForMigration');
      expect(await rollout(app.space)).toContain(`shop:${n} gated`);
      await app.space.finish('succeed', `shop:${n}`);
      await eventually(() => rollout(app.space), 120_000).toEqual([`shop:${n} bound`]);
      await app.ready();
    }
  });
});

test.for([CLIENT_SIDE, SERVER_SIDE, SERVER_SIDE_DIFF])(
  "upgrades jobgate's own chart with $name, with no fight over caBundle",
  async (mode) => {
    installation.app.mode = mode;
    await installation.expectNoFight(mode.name.replaceAll(' ', '-'));
  },
);

// Nothing but the user names Argo CD here: it sends no field manager, and sets no annotation.
describe.concurrent('on a remote cluster, with label tracking and Replace=true', () => {
  beforeAll(async () => {
    if (!bed) return;
    await trackBy(bed, 'label');
    return () => trackBy(bed, 'annotation');
  });
  const mode = { ...REPLACE, isRemote: true };

  test('a Job keeps its name, and its history names the remote account', async () => {
    const app = await application(mode);
    await app.deploy([job()]);
    const { metadata } = await app.space.declared();
    expect(metadata).toMatchObject({ name: 'db-migrate', labels: { 'app.kubernetes.io/instance': app.space.name } });
    expect(metadata.annotations).not.toHaveProperty(['argocd.argoproj.io/tracking-id']);
    await eventually(async () => (await app.space.migration()).status.history).toMatchObject([
      { requester: 'system:serviceaccount:kube-system:argocd-manager' },
    ]);
  });

  test('a sync prunes neither a run at work nor one that is kept for its logs', async () => {
    const app = await application(mode);
    const podLabels = { 'app.kubernetes.io/instance': app.space.name };
    await app.commit([job({ image: 'shop:1', outcome: 'run', podLabels })]);
    const { metadata } = await app.space.running('shop:1');
    const next = job({ image: 'shop:2', podLabels });
    await app.commit([next]);
    await isQueued(app.space, 'shop:2');
    await app.commit([next, configMap('later')]);
    await until(async () => (await app.space.names('v1', 'configmaps')).includes('later'));
    await app.space.finish('fail', 'shop:1');
    await app.deploy([next]);
    await app.expectNoDrift();
    expect(await app.space.names('v1', 'pods')).toContain(metadata.name);
  });

  testMode(mode);
});
