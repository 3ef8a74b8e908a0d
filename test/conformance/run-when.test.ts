// Charts as they are: a migration that is a hook, or whose name changes, under each value of jobgate.io/run-when.

import { describe, expect, test } from 'vitest';
import { fails, ok } from '../support/exec.ts';
import { HELM_3, HELMS } from '../support/installers.ts';
import { configMap, job, slow } from '../support/objects.ts';
import { mend } from '../support/remedy.ts';
import { useSharedBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const bed = useSharedBed();
const under = (value: string) => bed.space({ annotations: { 'jobgate.io/run-when': value } });

const hook = (events = 'pre-install,pre-upgrade', deletion = 'before-hook-creation,hook-succeeded,hook-failed') => ({
  annotations: { 'helm.sh/hook': events, 'helm.sh/hook-delete-policy': deletion },
});
const SHAPES = {
  'a fixed name': {},
  'a changing name': { name: 'db-migrate-{{ .Release.Revision }}' },
  'a hook': hook(),
  'a post hook that stays': hook('post-install,post-upgrade', 'before-hook-creation'),
};

describe.concurrent.each(HELMS)('$name', (installer) => {
  // The runs of an install, an unchanged upgrade, a new image and a new chart version.
  test.for([
    ['AsDeclared', 'a changing name', [1, 1, 1, 1]],
    ['AsDeclared', 'a hook', [1, 1, 1, 1]],
    ['Changed', 'a changing name', [1, 0, 1, 0]],
    ['Changed', 'a hook', [1, 0, 1, 0]],
    ['Changed', 'a post hook that stays', [1, 0, 1, 0]],
    ['Always', 'a fixed name', [1, 1, 1, 1]],
    ['Always', 'a hook', [1, 1, 1, 1]],
  ])('under %s, %s runs %j times', async ([value, shape, expected]) => {
    const space = await under(value);
    const isHandled = value !== 'AsDeclared' || shape !== 'a hook';
    const runs = [];
    for (const [image, chart] of [
      ['shop:1', '1'],
      ['shop:1', '1'],
      ['shop:2', '1'],
      ['shop:2', '2'],
    ]) {
      await ok(installer.deploy(space, [job({ ...SHAPES[shape], image, podLabels: { chart } })]));
      if (isHandled) await space.settled();
      runs.push((await space.ran()).length - runs.reduce((sum, each) => sum + each, 0));
    }
    expect([runs, (await space.runs()).length > 0]).toEqual([expected, isHandled]);
  });

  test('under Always, a rollback runs nothing', async () => {
    const space = await under('Always');
    for (const image of ['shop:1', 'shop:2']) {
      await ok(installer.deploy(space, [job({ image })]));
      await space.settled();
    }
    await ok(installer.rollBack(space, []));
    await space.settled();
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
  });

  test('an upgrade that is repeated after a timeout joins the run of its hook', async () => {
    const space = await under('Changed');
    await ok(installer.deploy(space, [job(hook())]));
    const deploy = (...flags) => installer.deploy(space, [slow('shop:2', hook())], ...flags);
    await fails(deploy('--timeout=3s'));
    const { metadata } = await space.running('shop:2');
    const repeated = ok(deploy());
    await until(async () => (await space.migration()).status.observed.revision === 3 && (await space.declared()));
    expect((await space.running('shop:2')).metadata.uid).toBe(metadata.uid);
    await space.finish('succeed');
    await repeated;
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
  });

  test('a failed hook keeps its pod through its delete policy, and is tried again, or skipped', async () => {
    const space = await under('Changed');
    await ok(installer.deploy(space, [job(hook())]));
    const deploy = () => installer.deploy(space, [job({ ...hook(), image: 'shop:2', outcome: 'fail' })]);
    for (const _ of [1, 2]) await fails(deploy());
    await space.settled();
    expect([await space.declared(), (await space.names('v1', 'pods')).length]).toEqual([undefined, 3]);
    expect((await bed.jobgate('wait', `${space.name}/db-migrate`)).code).toBe(1);
    await ok(bed.jobgate('skip', `${space.name}/db-migrate`, '--yes'));
    await ok(deploy());
    expect(await space.ran()).toEqual(['shop:1', 'shop:2', 'shop:2']);
  });

  test('a hook whose Job is gone can be run again, and an install always runs it', async () => {
    const space = await under('Changed');
    await ok(installer.deploy(space, [job(hook())]));
    await space.settled();
    await ok(bed.jobgate('rerun', `${space.name}/db-migrate`, '--yes'));
    await ok(bed.jobgate('wait', `${space.name}/db-migrate`));
    await ok(installer.deploy(space, [job(hook())]));
    expect(await space.ran()).toHaveLength(2);
    await ok(installer.uninstall(space, []));
    await ok(installer.deploy(space, [job(hook())]));
    expect(await space.ran()).toHaveLength(3);
  });

  test('a hook that takes over from a plain Job waits for its run', async () => {
    const space = await under('Changed');
    await ok(installer.deploy(space, [slow('shop:1')]));
    await space.running();
    const upgrading = ok(installer.deploy(space, [job({ ...hook(), image: 'shop:2' })]));
    await space.reaches('Queued', 'shop:2');
    await space.finish('succeed', 'shop:1');
    await upgrading;
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
  });

  test('a test hook and a delete hook are left alone', async () => {
    const space = await under('Always');
    const hooks = [
      job({ name: 'test-migrate', ...hook('test') }),
      job({ name: 'last-migrate', ...hook('pre-delete') }),
    ];
    await ok(installer.deploy(space, [configMap('a'), ...hooks]));
    await ok(bed.run(installer === HELM_3 ? 'helm3' : 'helm4', ['test', 'shop', `--namespace=${space.name}`]));
    await ok(installer.uninstall(space, []));
    expect([(await space.ran()).length, await space.names('migrations.jobgate.io/v1alpha1', 'migrations')]).toEqual([
      2,
      [],
    ]);
  });
});

test.concurrent('the Job that an unhandled hook left behind fails the upgrade, as check and audit say', async () => {
  const space = await bed.space();
  const left = job({ annotations: { 'helm.sh/hook': 'pre-install,pre-upgrade' } });
  await ok(HELM_3.deploy(space, [left]));
  const [before, after] = [left, job()].map((each) => `${bed.chart([each])}/templates`);
  expect(await fails(bed.jobgate('check', after, '--against', before, '--strict'))).toMatch(
    /will fail.*kubectl delete job db-migrate/,
  );
  expect(await fails(HELM_3.deploy(space, [job()]))).toContain('invalid ownership metadata');
  const [finding] = await bed.findings(`--namespace=${space.name}`);
  await mend(bed, finding);
  await ok(HELM_3.deploy(space, [job()]));
});
