import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { describe, expect, test } from 'vitest';
import { ROOT } from '../../src/sandbox/paths.ts';
import { accountFor, fromEnvironment, startController, UNGUARDED } from '../support/controller.ts';
import { eventually } from '../support/eventually.ts';
import { exec, ok } from '../support/exec.ts';
import { startFileServer } from '../support/files.ts';
import { Installation } from '../support/installation.ts';
import { job, object } from '../support/objects.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const given = fromEnvironment('FLUX_HELM_CONTROLLER', 'FLUX_CRDS');
let artifact;
const bed =
  given &&
  useBed(async (bed) => {
    await bed.sandbox.defineTypes(given[1]);
    await bed.sandbox.defineTypes(`${ROOT}/test/fixtures/flux-source-crds.yaml`);
    await new Installation(bed).install();
    artifact = await publishChart(bed);
    const KUBECONFIG = await accountFor(bed, 'flux-system', 'helm-controller');
    startController(bed, given[0], ['--metrics-addr=0', '--health-addr=0', '--concurrent=8'], { KUBECONFIG });
  });

/** Stands in for source-controller. */
async function publishChart(bed) {
  const folder = bed.chart([job({ image: '{{ .Values.image }}', outcome: '{{ .Values.outcome }}' })]);
  await ok(exec('tar', ['-czf', `${folder}.tgz`, '-C', dirname(folder), 'app']));
  const bytes = readFileSync(`${folder}.tgz`);
  const { files, url } = await startFileServer(bed, 'application/gzip');
  files.set('/app.tgz', bytes);
  const digest = `sha256:${createHash('sha256').update(bytes).digest('hex')}`;
  return { path: 'app.tgz', url: `${url}/app.tgz`, revision: '1.0.0', digest, lastUpdateTime: '2026-01-01T00:00:00Z' };
}

/** A HelmRelease that installs into another namespace than its own, as most do. */
async function helmRelease({ serverSide, drift }, namespace = {}) {
  const [home, target] = [await bed.space({ enabled: false }), await bed.space(namespace)];
  await ok(home.apply([object('source.toolkit.fluxcd.io/v1', 'HelmChart', 'app', { spec: {} })]));
  const conditions = [
    {
      type: 'Ready',
      status: 'True',
      reason: 'Succeeded',
      message: '',
      observedGeneration: 1,
      lastTransitionTime: artifact.lastUpdateTime,
    },
  ];
  await bed.api('PATCH', home.path('source.toolkit.fluxcd.io/v1', 'helmcharts/app/status'), {
    status: { artifact, conditions, observedGeneration: 1 },
  });
  const path = home.path('helm.toolkit.fluxcd.io/v2', 'helmreleases/shop');
  const mode = serverSide ? 'enabled' : 'disabled';
  const read = () => bed.api('GET', path);

  /** Resolves to the Ready condition, once Flux has finished with these values. */
  async function set(values, upgrade = {}) {
    const spec = {
      interval: '1h',
      timeout: '20s',
      targetNamespace: target.name,
      chartRef: { kind: 'HelmChart', name: 'app' },
      install: { serverSideApply: serverSide },
      upgrade: { serverSideApply: mode, ...upgrade },
      rollback: { serverSideApply: mode },
      driftDetection: { mode: drift ? 'enabled' : 'disabled' },
      values: { outcome: 'succeed', ...values },
    };
    await ok(home.apply([object('helm.toolkit.fluxcd.io/v2', 'HelmRelease', 'shop', { spec })]));
    return until(async () => {
      const { metadata, status } = await read();
      const has = (wanted) => status.conditions.find(({ type }) => type === wanted);
      return has('Ready').observedGeneration === metadata.generation && !has('Reconciling') && has('Ready');
    }, 120_000);
  }

  async function reconcile(request: string) {
    await bed.api('PATCH', path, { metadata: { annotations: { 'reconcile.fluxcd.io/requestedAt': request } } });
    await until(async () => (await read()).status.lastHandledReconcileAt === request);
  }
  return { home, target, path, read, set, reconcile };
}

const MODES = [true, false].flatMap((serverSide) => [true, false].map((drift) => ({ serverSide, drift })));

describe.concurrent.each(MODES)('with server-side apply $serverSide and drift detection $drift', (mode) => {
  const READY = { status: 'True' };

  test('without jobgate, a changed image fails', async () => {
    const { set } = await helmRelease(mode, UNGUARDED);
    expect(await set({ image: 'shop:1' })).toMatchObject(READY);
    expect(await set({ image: 'shop:2' })).toMatchObject({
      status: 'False',
      message: expect.stringContaining('field is immutable'),
    });
  });

  test('each content runs once, nothing drifts, and nothing is left', async () => {
    const { home, target, path, read, set, reconcile } = await helmRelease(mode);
    for (const values of [
      { image: 'shop:1' },
      { image: 'shop:2' },
      { image: 'shop:2', unused: true },
      { image: 'shop:1' },
    ]) {
      expect(await set(values)).toMatchObject(READY);
    }
    expect(await target.jobNames()).toEqual(
      mode.serverSide || mode.drift ? ['db-migrate'] : expect.not.arrayContaining(['db-migrate']),
    );
    for (const request of ['1', '2']) await reconcile(request);
    expect((await read()).status.history[0].version).toBe(4);
    expect(await home.events('DriftDetected')).toEqual([]);
    expect(await target.ran()).toEqual(['shop:1', 'shop:2', 'shop:1']);

    await bed.api('DELETE', path);
    await until(async () => !(await bed.find(path)) && (await target.jobs()).length === 0);
  });

  test('a failed migration is rolled back, and the fix goes through', async () => {
    const { target, read, set } = await helmRelease(mode);
    await set({ image: 'shop:1' });
    const remediation = { remediation: { remediateLastFailure: true } };
    expect(await set({ image: 'shop:2', outcome: 'fail' }, remediation)).toMatchObject({ reason: 'RollbackSucceeded' });
    // Flux writes its conditions before the rest of the status.
    await eventually(async () => (await read()).status.history[0]).toMatchObject({ version: 3, status: 'deployed' });
    expect(await set({ image: 'shop:3' })).toMatchObject(READY);
    expect(await target.ran()).toEqual(['shop:1', 'shop:2', 'shop:1', 'shop:3']);
  });

  test('a rollback leaves a slow migration running, and the next upgrade goes through', async () => {
    const { target, set } = await helmRelease(mode);
    await set({ image: 'shop:1' });
    const timedOut = set({ image: 'shop:2', outcome: 'run' }, { remediation: { remediateLastFailure: true } });
    await until(async () => (await target.events('MigrationHeld'))[0]);
    await target.finish('succeed', 'shop:2');
    expect(await timedOut).toMatchObject({ reason: 'RollbackSucceeded' });
    expect(await set({ image: 'shop:3' })).toMatchObject(READY);
    expect(await target.ran()).toEqual(['shop:1', 'shop:2', 'shop:3']);
  });
});
