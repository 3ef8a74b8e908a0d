// Admission, the history and the commands say the same of a run.
import { describe, expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { ok } from '../support/exec.ts';
import { APPLY, APPLY_SERVER_SIDE, HELM_4 } from '../support/installers.ts';
import { configMap, job } from '../support/objects.ts';
import { QUEUEING, queueBehind, slow } from '../support/queueing.ts';
import { stateOf } from '../support/space.ts';
import { useSharedBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const bed = useSharedBed();
const statusOf = async (space, name = undefined) => (await space.migration(name))?.status;
const printed = async (space) => (await ok(bed.jobgate('status', `${space.name}/db-migrate`))).stdout;

describe.concurrent('a stand-in', () => {
  test.for([`db-migrate-${'x'.repeat(52)}`, 'db.migrate'])('waits for a run under the name %s', async (name) => {
    const space = await bed.space({ annotations: { 'jobgate.io/ignore': 'labels' } });
    const labelled = (chart) => [slow('shop:1', { name, podLabels: { chart } })];
    await ok(APPLY_SERVER_SIDE.deploy(space, labelled('1')));
    await space.running();
    await ok(APPLY_SERVER_SIDE.deploy(space, labelled('2')));
    expect((await space.jobs()).map(stateOf)).toEqual(['Unfinished']);
    await space.finish('succeed');
    await eventually(async () => (await space.jobs()).map(stateOf)).toEqual(['Complete']);
    await ok(APPLY_SERVER_SIDE.deploy(space, labelled('2')));
    expect(await space.ran()).toEqual(['shop:1']);
  });

  test("gives a rerun Kueue's label back", async () => {
    const space = await bed.space();
    const labels = { 'kueue.x-k8s.io/queue-name': 'batch' };
    for (const _ of [1, 2]) await ok(APPLY.deploy(space, [job({ labels })]));
    await space.ran();
    await ok(bed.jobgate('rerun', `${space.name}/db-migrate`, '--yes'));
    const queues = (await space.jobs()).map(({ metadata }) => [
      metadata.labels['jobgate.io/role'],
      metadata.labels['kueue.x-k8s.io/queue-name'],
    ]);
    expect(queues.sort()).toEqual([
      ['receipt', undefined],
      ['run', 'batch'],
      ['run', 'batch'],
    ]);
  });
});

describe.concurrent('the status', () => {
  test('says that a migration has ended, and which sidecar keeps its pod alive', async () => {
    const space = await bed.space();
    const containers = [
      { name: 'migrate', image: 'shop:1' },
      { name: 'istio-proxy', image: 'proxy:1' },
    ];
    await ok(APPLY.deploy(space, [slow('shop:1', { pod: { containers } })]));
    const { metadata, status } = await space.running();
    const [migrate, proxy] = status.containerStatuses;
    const state = { terminated: { exitCode: 0, finishedAt: new Date().toISOString() } };
    await bed.api('PATCH', space.path('v1', `pods/${metadata.name}/status`), {
      status: {
        conditions: [{ type: 'Ready', status: 'False' }],
        containerStatuses: [{ ...migrate, state, ready: false }, proxy],
      },
    });
    await eventually(() => statusOf(space)).toMatchObject({ phase: 'Succeeded' });
    expect(await printed(space)).toMatch(/istio-proxy keeps its pod alive.*\n.*\n.*\n\S+ +Succeeded/);

    await ok(APPLY.deploy(space, [job({ image: 'shop:2' })]));
    await space.idle();
    await eventually(async () => (await statusOf(space)).history.map(({ result }) => result)).toEqual([
      'Succeeded',
      'Succeeded',
    ]);
  });

  test('does not take a script that could not be queued for run', async () => {
    const space = await bed.space({ annotations: { 'jobgate.io/inputs': 'ConfigMaps' } });
    // A Job that needs a second pod cannot give up its name.
    const options = { container: { envFrom: [{ configMapRef: { name: 'sql' } }] }, spec: { completions: 2 } };
    const release = (key) => [{ ...configMap('sql'), data: { key } }, slow('shop:1', options)];
    await ok(APPLY_SERVER_SIDE.deploy(space, release('one')));
    await space.running();
    await ok(APPLY_SERVER_SIDE.deploy(space, release('two')));
    for (const _ of [1, 2]) await space.finish('succeed');
    await eventually(() => statusOf(space)).toMatchObject({ phase: 'NotRun', history: [{ result: 'Succeeded' }] });
    expect((await statusOf(space)).conditions[0]).toMatchObject({ type: 'Ready', status: 'False' });
    const [finding] = await bed.findings(`--namespace=${space.name}`);
    expect(finding).toMatchObject({
      problem: expect.not.stringContaining('rollback'),
      remedy: expect.stringContaining('rerun'),
    });
  });

  test.for([APPLY, APPLY_SERVER_SIDE])(
    'names its content, so that a wait after $name is not for an earlier one',
    async (installer) => {
      const space = await bed.space();
      await ok(installer.deploy(space, [job()]));
      await eventually(() => statusOf(space)).toMatchObject({ phase: 'Succeeded' });
      const hashOf = '--output=jsonpath={.metadata.labels.jobgate\\.io/hash}';
      const { stdout: hash } = await ok(installer.deploy(space, [slow('shop:1')], hashOf));
      await ok(space.kubectl('wait', 'migration/db-migrate', `--for=jsonpath={.status.hash}=${hash}`, '--timeout=60s'));
      expect((await statusOf(space)).conditions).toMatchObject([{ type: 'Ready', status: 'False' }]);
      await space.finish('succeed');
      await eventually(() => printed(space)).toContain(`True: content ${hash} has succeeded`);
    },
  );

  test.for(['Run', 'Skip'])('shows an orphan as Running after a rollback under rollback: %s', async (rollback) => {
    const space = await bed.space({ annotations: { 'jobgate.io/rollback': rollback } });
    await ok(HELM_4.deploy(space, [job()]));
    await space.ran();
    await ok(HELM_4.deploy(space, [slow('shop:2')]));
    await space.running();
    await ok(HELM_4.rollBack(space, []));
    await until(
      async () => (await statusOf(space)).conditions[0].reason === (rollback === 'Run' ? 'NotRun' : 'Skipped'),
    );
    expect(await printed(space)).toMatch(/^db-migrate +Running +shop:2/m);
  });

  test.for(QUEUEING.slice(0, 3))(
    'speaks of the content that $name went back to, not of one that never ran',
    async (setup) => {
      const space = await queueBehind(bed, setup, ['shop:2']);
      await eventually(() => statusOf(space)).toMatchObject({ phase: 'Queued', image: 'shop:2' });
      await ok(setup.installer.deploy(space, [slow('shop:1')]));
      await space.finish('succeed');
      await space.ran();
      await until(async () => (await statusOf(space)).settled);
      expect(await statusOf(space)).toMatchObject({
        phase: 'Succeeded',
        image: 'shop:1',
        conditions: [{ status: 'True' }],
      });
    },
  );
});
