import { describe, expect, test } from 'vitest';
import { CHART } from '../../scripts/generated.ts';
import { isQueued, testBehaviours } from '../support/behaviours.ts';
import { fromEnvironment, UNGUARDED } from '../support/controller.ts';
import { eventually } from '../support/eventually.ts';
import { ok } from '../support/exec.ts';
import { Kustomization, startFlux } from '../support/flux.ts';
import { DeliveredInstallation } from '../support/gitops.ts';
import { HOME } from '../support/installation.ts';
import { configMap, job } from '../support/objects.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const given = fromEnvironment('FLUX_KUSTOMIZE_CONTROLLER', 'FLUX_KUSTOMIZE_CRDS');
let flux;
let installation: DeliveredInstallation;
const bed =
  given &&
  useBed(async (bed) => {
    flux = await startFlux(bed, 'kustomize-controller', ...given);
    const app = new Kustomization(flux, await bed.space({ name: HOME, enabled: false }), { wait: true });
    async function commit(values) {
      const args = ['template', 'jobgate', CHART, `--namespace=${HOME}`, '--values=-'];
      const { stdout } = await ok(bed.run('helm4', args, JSON.stringify(values)));
      await app.commitFiles({ 'jobgate.yaml': stdout });
    }
    installation = await new DeliveredInstallation(bed, app, commit).install();
  });

// Flux looks at a new commit only when its wait for the last has ended. 30 seconds is the least that it allows.
const WAIT = { wait: true, timeout: '30s' };
const kustomization = async (spec, namespace?) => new Kustomization(flux, await bed.space(namespace), spec);

describe.concurrent.each([{ force: false }, { force: true }])('with wait, prune and force $force', ({ force }) => {
  const create = (namespace?) => kustomization({ ...WAIT, force }, namespace);
  testBehaviours(create, { heals: true });

  test('a failed migration is reported, is not repeated, and its fix goes through', async () => {
    const app = await create();
    await app.commit([job({ image: 'shop:1', outcome: 'fail' })]);
    await eventually(() => app.report()).toMatchObject({ reason: 'HealthCheckFailed' });
    await app.compare();
    await app.compare();
    await app.deploy([job({ image: 'shop:2' })]);
    expect(await app.space.ran()).toEqual(['shop:1', 'shop:2']);
    expect((await app.space.bed.jobgate('logs', `${app.space.name}/db-migrate`, '--failed')).stdout).toContain(
      'shop:1',
    );
  });
});

describe.concurrent('with prune', () => {
  test('without jobgate, a changed image fails, and force ends a running migration', async () => {
    const [plain, forced] = [await kustomization({}, UNGUARDED), await kustomization({ force: true }, UNGUARDED)];
    for (const app of [plain, forced]) {
      await app.deploy([job({ image: 'shop:1', outcome: 'run' })]);
      await app.space.running();
      await app.commit([job({ image: 'shop:2' })]);
    }
    await eventually(() => plain.report()).toMatchObject({ message: expect.stringContaining('field is immutable') });
    await eventually(() => forced.space.started()).toEqual(['shop:1', 'shop:2']);
    await forced.space.idle();
  });

  test('a Job that leaves Git is removed, and runs again when it returns', async () => {
    const app = await kustomization(WAIT);
    await app.deploy([job(), configMap('settings')]);
    await app.deploy([configMap('settings')]);
    await eventually(() => app.space.jobNames()).toEqual([]);
    await app.deploy([job(), configMap('settings')]);
    expect(await app.space.ran()).toEqual(['shop:1', 'shop:1']);
  });

  test('a rerun by `kubectl annotate` runs once, although Flux removes the annotation', async () => {
    const app = await kustomization(WAIT);
    await app.deploy([job()]);
    await ok(app.space.kubectl('annotate', 'job', 'db-migrate', 'jobgate.io/rerun=1'));
    await until(async () => (await app.space.started()).length === 2);
    await app.expectNoDrift();
    expect((await app.space.declared()).metadata.annotations).not.toHaveProperty(['jobgate.io/rerun']);
    expect(await app.space.ran()).toEqual(['shop:1', 'shop:1']);
  });

  test('a Job that states its parallelism stays queued, and is no drift before or after', async () => {
    const app = await kustomization({});
    const spec = { parallelism: 1, completions: 1 };
    await app.deploy([job({ image: 'shop:1', outcome: 'run', spec })]);
    await app.space.running();
    await app.deploy([job({ image: 'shop:2', spec })]);
    await isQueued(app.space, 'shop:2');
    await app.expectNoDrift();
    expect(await app.space.started()).toEqual(['shop:1']);
    await app.space.finish('succeed');
    expect(await app.space.ran()).toEqual(['shop:1', 'shop:2']);
    await app.expectNoDrift();
  });
});

test("upgrades jobgate's own chart, with no fight over caBundle", () => installation.expectNoFight('upgraded'));
