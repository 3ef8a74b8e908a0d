import { describe, expect, test } from 'vitest';
import { CHART } from '../../scripts/generated.ts';
import { isQueued, testBehaviours } from '../support/behaviours.ts';
import { fromEnvironment, UNGUARDED } from '../support/controller.ts';
import { eventually } from '../support/eventually.ts';
import { HelmRelease, startFlux } from '../support/flux.ts';
import { DeliveredInstallation, filesIn } from '../support/gitops.ts';
import { HOME } from '../support/installation.ts';
import { configMap, job } from '../support/objects.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const given = fromEnvironment('FLUX_HELM_CONTROLLER', 'FLUX_CRDS');
let flux;
let installation: DeliveredInstallation;
const bed =
  given &&
  useBed(async (bed) => {
    flux = await startFlux(bed, 'helm-controller', ...given);
    const app = new HelmRelease(flux, await bed.space({ name: HOME, enabled: false }), {
      serverSide: true,
      drift: true,
    });
    const commit = (values) => app.commitFiles(filesIn(CHART), { values });
    installation = await new DeliveredInstallation(bed, app, commit).install();
  });

const MODES = [true, false].flatMap((serverSide) => [true, false].map((drift) => ({ serverSide, drift })));
const ROLL_BACK = { remediation: { remediateLastFailure: true } };

describe.concurrent.each(MODES)('with server-side apply $serverSide and drift detection $drift', (mode) => {
  const create = async (namespace?) => new HelmRelease(flux, await bed.space(namespace), mode);
  testBehaviours(create, { heals: mode.drift, isBusyWhileWaiting: true });

  test('without jobgate, a changed image fails', async () => {
    const app = await create(UNGUARDED);
    await app.deploy([job({ image: 'shop:1' })]);
    await app.commit([job({ image: 'shop:2' })]);
    await eventually(() => app.report()).toMatchObject({
      status: 'False',
      message: expect.stringContaining('field is immutable'),
    });
  });

  test('a Job never drifts, and goes with its release', async () => {
    const app = await create();
    await app.deploy([job({ image: 'shop:1' })]);
    await app.deploy([job({ image: 'shop:2' })]);
    await app.deploy([job({ image: 'shop:2' }), configMap('unrelated')]);
    expect(await app.space.jobNames()).toContain('db-migrate');
    await app.expectNoDrift();
    expect(await app.corrections()).toEqual({ revision: 3, drifts: [] });
    await app.remove();
    await eventually(() => app.space.jobNames()).toEqual([]);
  });

  test('a queued run that outlasts the timeout starts by itself, and a retry finds it done', async () => {
    const app = await create();
    await app.deploy([job({ image: 'shop:1' })]);
    await app.commitSlow([job({ image: 'shop:2', outcome: 'run' })]);
    await app.space.running('shop:2');
    await app.commitSlow([job({ image: 'shop:3', outcome: 'succeed' })], {
      strategy: { name: 'RetryOnFailure', retryInterval: '5s' },
    });
    await isQueued(app.space, 'shop:3');
    await eventually(() => app.report()).toMatchObject({ reason: 'UpgradeFailed' });
    await app.space.finish('succeed', 'shop:2');
    await app.ready();
    expect(await app.space.ran()).toEqual(['shop:1', 'shop:2', 'shop:3']);
  });

  // Client-side, Helm patches from the last revision that was deployed, and so removes nothing here by itself.
  describe.each([
    ['a failed migration', { outcome: 'fail' }, []],
    ['a migration that succeeded in a failed upgrade', {}, [job({ name: 'other', outcome: 'fail' })]],
  ])('a field that came with %s', (_, outcome, others) => {
    const fix = [job({ image: 'shop:3', outcome: 'succeed' })];
    async function failUpgrade(app: HelmRelease) {
      await app.deploy([job({ image: 'shop:1' })]);
      await app.commit([job({ image: 'shop:2', container: { args: ['--reset'] }, ...outcome }), ...others]);
      await eventually(() => app.report()).toMatchObject({ reason: 'UpgradeFailed' });
      await eventually(async () => (await app.read()).status.history[0].status).toEqual('failed');
      await app.space.idle();
    }
    async function expectGone(app: HelmRelease) {
      const containers = (await app.space.runs()).map(({ spec }) => spec.template.spec.containers[0]);
      expect(containers.filter(({ image }) => image === 'shop:3').map(({ args }) => args)).toEqual([undefined]);
    }

    test("is gone from the next run, if jobgate may read Helm's records", async () => {
      const app = new HelmRelease(flux, await bed.space(), { ...mode, storesInTarget: true });
      await failUpgrade(app);
      await app.deploy(fix);
      await expectGone(app);
    });

    test('is in no later run, even if it may not', async () => {
      const app = await create();
      await failUpgrade(app);
      if (!mode.serverSide) {
        await app.commit(fix);
        await eventually(() => app.report()).toMatchObject({
          message: expect.stringContaining('Helm keeps /spec/template/spec/containers/0/args from a failed upgrade'),
        });
        await app.space.bed.api('DELETE', app.space.path('batch/v1', 'jobs/db-migrate'));
      }
      await app.deploy(fix);
      await expectGone(app);
    });
  });

  test('a field that came before a failed upgrade holds up no fix', async () => {
    const app = await create();
    const container = { resources: { requests: { cpu: '1' } } };
    await app.deploy([job({ image: 'shop:1' })]);
    await app.deploy([job({ image: 'shop:1', container })]);
    await app.commit([job({ image: 'shop:broken', container })]);
    await eventually(async () => (await app.read()).status.history[0].status).toEqual('failed');
    await app.deploy([job({ image: 'shop:3', container })]);
    expect(await app.space.ran()).toEqual(['shop:1', 'shop:broken', 'shop:3']);
  });

  describe('with remediation', () => {
    test('a failed migration is rolled back, and the fix goes through', async () => {
      const app = await create();
      await app.deploy([job({ image: 'shop:1' })]);
      await app.commit([job({ image: 'shop:2', outcome: 'fail' })], ROLL_BACK);
      await eventually(() => app.report()).toMatchObject({ reason: 'RollbackSucceeded' });
      // Flux writes its conditions before the rest of the status.
      await eventually(async () => (await app.read()).status.history[0]).toMatchObject({
        version: 3,
        status: 'deployed',
      });
      await app.deploy([job({ image: 'shop:3' })]);
      expect(await app.space.ran()).toEqual(['shop:1', 'shop:2', 'shop:3']);
    });

    test('a rollback leaves a slow migration running, and the next upgrade goes through', async () => {
      const app = await create();
      await app.deploy([job({ image: 'shop:1' })]);
      await app.commitSlow([job({ image: 'shop:2', outcome: 'run' })], ROLL_BACK);
      await until(async () => (await app.space.events('MigrationSkipped'))[0]);
      await eventually(() => app.report()).toMatchObject({ reason: 'RollbackSucceeded' });
      await app.compare();
      await app.space.finish('succeed', 'shop:2');
      await app.space.idle();
      await app.deploy([job({ image: 'shop:3' })]);
      expect(await app.space.ran()).toEqual(['shop:1', 'shop:2', 'shop:3']);
    });
  });
});

test("upgrades jobgate's own chart, with no fight over caBundle", () => installation.expectNoFight('upgraded'));
