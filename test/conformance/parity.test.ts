// Situations in which renaming a Job could leave a namespace worse off than no webhook would.
import { describe, expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { fails, ok } from '../support/exec.ts';
import { APPLY, APPLY_SERVER_SIDE, HELM_3, helm } from '../support/installers.ts';
import { deployment, job } from '../support/objects.ts';
import { slow } from '../support/queueing.ts';
import { stateOf } from '../support/space.ts';
import { useSharedBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const bed = useSharedBed();

async function deployEach(space, manifests, installer = HELM_3) {
  for (const manifest of manifests) {
    await ok(installer.deploy(space, [manifest]));
    await space.ran();
  }
}

describe.concurrent('a Job keeps its name', () => {
  test('for a client that sends no field manager and is not known to follow a new name', async () => {
    const space = await bed.space();
    const created = await bed.api('POST', space.path('batch/v1', 'jobs'), job());
    expect(created.metadata).toMatchObject({ name: 'db-migrate', labels: { 'jobgate.io/name': 'db-migrate' } });
  });

  test('for an installer that needs it, whatever the strategy says, and the warning says why', async () => {
    const space = await bed.space({ annotations: { 'jobgate.io/strategy': 'suffix' } });
    const { stderr } = await ok(space.apply([job()], '--field-manager=argocd-controller'));
    expect(stderr).toContain('keeps its name because Argo CD watches for that name');
    expect(await space.jobNames()).toEqual(['db-migrate']);
  });

  test('if it carries the revision, so that Helm deletes the earlier one', async () => {
    const space = await bed.space();
    for (const revision of [1, 2]) {
      await ok(HELM_3.deploy(space, [slow(`shop:${revision}`, { name: `db-migrate-${revision}` })]));
      await space.running(`shop:${revision}`);
    }
    await eventually(() => space.live()).toEqual(['shop:2']);
    expect(await space.jobNames()).toEqual(['db-migrate-2']);
  });

  test('if Helm keeps its records in ConfigMaps, and a rollback ends no run', async () => {
    const space = await bed.space({ annotations: { 'jobgate.io/concurrency': 'Replace' } });
    const run = (...args) =>
      bed.run('helm3', [...args, `--namespace=${space.name}`], undefined, { HELM_DRIVER: 'configmap' });
    for (const manifest of [job(), job(), slow('shop:2')]) {
      await space.ran();
      await ok(run('upgrade', '--install', 'shop', bed.chart([manifest])));
    }
    await space.running('shop:2');
    await fails(run('rollback', 'shop'));
    expect(await space.live()).toEqual(['shop:2']);
    await ok(run('uninstall', 'shop'));
    expect([await space.jobs(), await space.started()]).toEqual([[], ['shop:1', 'shop:2']]);
  });
});

describe.concurrent('a backup', () => {
  const restorable = ({ metadata: { name, labels, annotations }, status: _, ...rest }) => {
    const copy = structuredClone({ ...rest, metadata: { name, labels, annotations } });
    delete copy.spec?.selector;
    for (const key of ['controller-uid', 'batch.kubernetes.io/controller-uid'])
      delete copy.spec?.template.metadata.labels[key];
    return copy;
  };
  async function backUp(space) {
    const [jobs, secrets] = [await space.jobs(), await space.list('v1', 'secrets')];
    const restore = (target, apiVersion, plural, objects) => async () => {
      for (const each of objects) await bed.api('POST', target.path(apiVersion, plural), restorable(each));
    };
    return (target) => ({
      jobs: restore(target, 'batch/v1', 'jobs', jobs),
      records: restore(target, 'v1', 'secrets', secrets),
    });
  }

  test('runs only its latest migration when restored, and owes nothing to the original', async () => {
    const [original, copy] = [await bed.space(), await bed.space()];
    await deployEach(
      original,
      [1, 2, 3, 3].map((version) => job({ image: `shop:${version}` })),
    );
    await until(
      async () =>
        (await original.jobs()).filter(({ metadata }) => metadata.annotations['jobgate.io/superseded']).length === 2,
    );
    const restore = (await backUp(original))(copy);
    await restore.records();
    await restore.jobs();
    expect(await copy.ran()).toEqual(['shop:3']);

    await ok(HELM_3.uninstall(original, []));
    await eventually(() => original.jobs()).toEqual([]);
    await deployEach(copy, [job({ image: 'shop:3' })]);
    expect(await copy.started()).toEqual(['shop:3']);
    await ok(HELM_3.uninstall(copy, []));
    await eventually(() => copy.jobs()).toEqual([]);
  });

  test('whose Job comes before its record is not taken for uninstalled', async () => {
    const [original, copy] = [await bed.space(), await bed.space()];
    await ok(HELM_3.deploy(original, [slow('shop:1')]));
    const restore = (await backUp(original))(copy);
    await ok(HELM_3.uninstall(original, []));
    await restore.jobs();
    // The worker has looked at it, and found no record.
    await eventually(() => copy.migration()).toMatchObject({ status: { phase: 'Running' } });
    await restore.records();
    await copy.finish('succeed');
    expect(await copy.ran()).toEqual(['shop:1']);
    expect((await copy.jobs()).map(stateOf)).toEqual(['Complete']);
  });
});

describe.concurrent('a renamed Job', () => {
  test("is not another release's to take", async () => {
    const space = await bed.space();
    await deployEach(space, [job()]);
    const before = await space.jobNames();
    const other = helm('Helm 3', 'helm3', 'suffix', [], 'other');
    expect(await fails(other.deploy(space, [job({ image: 'shop:2' })]))).toContain(
      `belongs to the Helm release ${space.name}/shop`,
    );
    await ok(other.uninstall(space, []));
    expect([await space.jobNames(), await space.ran()]).toEqual([before, ['shop:1']]);
  });

  test.for(['succeed', 'fail'])(
    'gets a stand-in under its declared name for a waiter that comes after it (%s)',
    async (outcome) => {
      const space = await bed.space();
      const waiter = deployment('api', { args: ['wait-for', 'job/db-migrate'] });
      const first = slow('shop:1', { container: { env: [{ name: 'ONCE', value: 'yes' }] } });
      await ok(space.apply([first, waiter]));
      const declared = () => bed.find(space.path('batch/v1', 'jobs/db-migrate'));
      expect(stateOf(await until(declared))).toBe('Unfinished');
      await ok(space.apply([first, waiter]));
      await space.finish(outcome);
      expect(await space.ran()).toEqual(['shop:1']);
      expect(stateOf(await declared())).toBe(outcome === 'succeed' ? 'Complete' : 'Failed');

      await ok(space.apply([job({ image: 'shop:2' }), waiter]));
      expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
      const { spec } = await declared();
      expect([spec.template.spec.containers[0].env, spec.activeDeadlineSeconds, spec.completionMode]).toEqual([
        undefined,
        undefined,
        'NonIndexed',
      ]);
    },
  );

  test('stays when a later one expires', async () => {
    const space = await bed.space();
    await deployEach(space, [job(), job({ image: 'shop:2', spec: { ttlSecondsAfterFinished: 0 } })]);
    await eventually(() => space.jobs()).toMatchObject([
      { metadata: { annotations: { 'jobgate.io/last-revision': '2' } } },
    ]);
  });
});

test.concurrent.for([APPLY, APPLY_SERVER_SIDE])('an empty selector is a change under $name', async (installer) => {
  const space = await bed.space();
  const near = (term) =>
    job({
      pod: {
        affinity: {
          podAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [{ topologyKey: 'zone', ...term }] },
        },
      },
    });
  await deployEach(space, [near({}), near({ namespaceSelector: {} }), near({ namespaceSelector: {} })], installer);
  expect(await space.started()).toEqual(['shop:1', 'shop:1']);
});

test.concurrent('a suspended Job takes each change, whether the API server allows it in place or not', async () => {
  const space = await bed.space();
  const apart = { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [{ topologyKey: 'zone' }] } };
  for (const pod of [{}, { nodeSelector: { disk: 'ssd' } }, { nodeSelector: { disk: 'hdd' } }, { affinity: apart }]) {
    await ok(APPLY_SERVER_SIDE.deploy(space, [job({ pod, spec: { suspend: true } })]));
    const [{ spec }] = await space.jobs();
    expect(spec).toMatchObject({ suspend: true, template: { spec: pod } });
  }
});
