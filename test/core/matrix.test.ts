import { describe, expect, test } from 'vitest';
import { contentHash } from '../../src/migrations/model/content/hash.ts';
import { fails, ok } from '../support/exec.ts';
import { INSTALLERS } from '../support/installers.ts';
import { job, toYaml } from '../support/objects.ts';
import { useSharedBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const bed = useSharedBed();

describe.concurrent.each(INSTALLERS)('$name', (installer) => {
  test('without jobgate, a changed image fails', async () => {
    const space = await bed.space({ enabled: false });
    await ok(installer.deploy(space, [job()]));
    expect(await fails(installer.deploy(space, [job({ image: 'shop:2' })]))).toContain('field is immutable');
  });

  test('each content runs once, from install to reinstall', async () => {
    const space = await bed.space();
    let pods = 0;
    const step = async (name, command, newPods) => {
      await ok(command);
      pods += newPods;
      expect(await space.ran(), name).toHaveLength(pods);
    };
    const image = { image: 'shop:2' };
    const env = { ...image, container: { env: [{ name: 'LEVEL', value: 'debug' }] } };
    const label = { ...env, podLabels: { tier: 'db' } };
    const rerun = { ...label, annotations: { 'jobgate.io/rerun': 'again' } };

    await step('install', installer.deploy(space, [job()]), 1);
    const [name] = await space.jobNames();
    expect(name).toMatch(installer.strategy === 'suffix' ? /^db-migrate-[0-9a-f]{10}$/ : /^db-migrate$/);
    await step('changed image', installer.deploy(space, [job(image)]), 1);
    await step('roll back', installer.rollBack(space, [job()]), 1);
    expect(await space.started()).toEqual(['shop:1', 'shop:2', 'shop:1']);
    await step('changed env', installer.deploy(space, [job(env)]), 1);
    await step('changed template label', installer.deploy(space, [job(label)]), 1);
    await step('unchanged', installer.deploy(space, [job(label)]), 0);
    await step('unchanged again', installer.deploy(space, [job(label)]), 0);
    await step('changed backoffLimit', installer.deploy(space, [job({ ...label, spec: { backoffLimit: 3 } })]), 0);
    await step('changed rerun', installer.deploy(space, [job(rerun)]), 1);

    await ok(installer.uninstall(space, [job(rerun)]));
    await until(async () => (await space.jobs()).length === 0, 10_000);
    await step('install again', installer.deploy(space, [job(rerun)]), 1);
  });

  test('a diff shows the change, and writes nothing', async () => {
    const space = await bed.space();
    await ok(installer.deploy(space, [job()]));
    await space.ran();
    const before = await space.jobs();
    const changed = [job({ image: 'shop:2' })];

    const flags = installer.strategy === 'replace' ? ['--server-side', '--force-conflicts'] : [];
    const diff = await bed.run('kubectl', ['diff', '-f', '-', `--namespace=${space.name}`, ...flags], toYaml(changed));
    // Helm's own dry run prints the rendered manifest, whatever a webhook would say.
    if (!installer.isHelm) {
      const { stdout } = await ok(installer.deploy(space, changed, '--dry-run=server', '--output=json'));
      const { labels, annotations } = JSON.parse(stdout).metadata;
      expect(labels['jobgate.io/hash']).toBe(contentHash(changed[0]));
      expect(annotations['jobgate.io/changes'] ?? annotations['jobgate.io/origin']).toContain('/containers/0/image');
    }
    expect(diff.code, diff.output).toBe(1);
    // A Job's template cannot differ even in a dry run, so a replacement names the fields instead.
    const shown =
      installer.strategy === 'suffix'
        ? `name: db-migrate-${contentHash(changed[0])}`
        : 'jobgate.io/changes: /spec/template/spec/containers/0/image';
    expect(diff.stdout).toContain(shown);
    expect(await space.jobs()).toEqual(before);
    expect(await space.started()).toEqual(['shop:1']);
  });

  describe.for(['succeed', 'fail'])('when the run goes on to %s', (outcome) => {
    /** Ends the run only once the installer is waiting, and checks that it ends likewise. */
    async function expectToEndWithRun(space, command, isWaiting) {
      let hasReturned = false;
      void command.then(() => {
        hasReturned = true;
      });
      await until(isWaiting);
      await space.running();
      expect(hasReturned).toBe(false);
      await space.finish(outcome);
      const { code, output } = await command;
      expect(code === 0, output).toBe(outcome === 'succeed');
    }

    test('waiting for new content ends as it does', async () => {
      const space = await bed.space();
      await ok(installer.deployAndWait(space, [job()]));
      const command = installer.deployAndWait(space, [job({ image: 'shop:2', outcome: 'run' })]);
      await expectToEndWithRun(space, command, () => space.running('shop:2'));
      expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
    });

    test('waiting for unchanged content in progress ends as it does', async () => {
      const space = await bed.space();
      const slow = (attempt) => [job({ outcome: 'run', labels: { attempt } })];
      await ok(installer.deploy(space, slow('first')));
      await space.running();
      const command = installer.deployAndWait(space, slow('second'));
      await expectToEndWithRun(space, command, async () =>
        (await space.jobs()).some(({ metadata }) => metadata.labels.attempt === 'second'),
      );
      expect(await space.ran()).toEqual(['shop:1']);
    });
  });
});

test.concurrent('nothing that an installer leaves keeps its namespace from being deleted', async () => {
  const annotations = { 'jobgate.io/concurrency': 'Queue', 'jobgate.io/ttl': 'KeepLatest' };
  const leaveAndDelete = async (installer) => {
    const space = await bed.space({ annotations });
    const kept = job({ name: 'kept-migrate', spec: { ttlSecondsAfterFinished: 0 } });
    await ok(installer.deploy(space, [kept, job({ outcome: 'run' })]));
    await space.running();
    await ok(installer.deploy(space, [kept, job({ image: 'shop:2' })]));
    expect(await space.held()).toContain('shop:2');
    const path = `/api/v1/namespaces/${space.name}`;
    await bed.api('DELETE', path);
    await until(async () => !(await bed.find(path)), 120_000);
  };
  await Promise.all(INSTALLERS.map(leaveAndDelete));
});
