import { describe, expect, test } from 'vitest';
import { contentHash } from '../../src/migrations/content/hash.ts';
import { eventually } from '../support/eventually.ts';
import { fails, ok } from '../support/exec.ts';
import { INSTALLERS } from '../support/installers.ts';
import { inputs, job, READING, toYaml } from '../support/objects.ts';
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
    expect(await space.jobNames()).toEqual(['db-migrate', `db-migrate-${contentHash(job())}`]);
    await step('changed image', installer.deploy(space, [job(image)]), 1);
    await step('roll back', installer.rollBack(space, [job()]), 0);
    await step('forward again', installer.deploy(space, [job(image)]), 1);
    expect(await space.started()).toEqual(['shop:1', 'shop:2', 'shop:2']);
    await step('changed env', installer.deploy(space, [job(env)]), 1);
    await step('changed template label', installer.deploy(space, [job(label)]), 0);
    await step('unchanged', installer.deploy(space, [job(label)]), 0);
    await step('changed backoffLimit', installer.deploy(space, [job({ ...label, spec: { backoffLimit: 3 } })]), 0);
    await step('changed rerun', installer.deploy(space, [job(rerun)]), 1);
    await eventually(async () => (await space.runs()).length).toEqual(3);
    const { history } = await space.reaches('Succeeded');
    expect(history.map(({ reason }) => reason)).toEqual([
      'rerun',
      'changed',
      'changed',
      'rollback',
      'changed',
      'first run',
    ]);

    await ok(installer.uninstall(space, [job(rerun)]));
    await until(async () => (await space.jobs()).length === 0);
    await step('install again', installer.deploy(space, [job(rerun)]), 1);
    // This run may have the name of an earlier one, and the leader must not take its pod for that one's.
    await space.settled();
  });

  test('a changed script runs once, and so does a changed database address', async () => {
    const space = await bed.space();
    const steps = [inputs(), inputs('CREATE TABLE b'), inputs('CREATE TABLE b', 'postgres://two')];
    for (const [index, objects] of steps.entries()) {
      await ok(installer.deploy(space, [...objects, job(READING)]));
      await ok(bed.jobgate('wait', '-n', space.name));
      expect(await space.started()).toHaveLength(index + 1);
    }
    await ok(installer.deploy(space, [...steps[2], job(READING)]));
    const { history } = await space.settled();
    expect(history.map(({ changes }) => changes)).toEqual([['secrets/database'], ['configmaps/script'], undefined]);
  });

  test('the declared Job has no pod, and leads to the log of its run', async () => {
    const space = await bed.space();
    const podsOfName = () => space.list('v1', 'pods?labelSelector=job-name=db-migrate');
    for (const options of [{}, { image: 'shop:2' }, { image: 'shop:2', podLabels: { chart: '2' } }]) {
      await ok(installer.deploy(space, [job({ ...options, pod: { nodeName: 'stand-in' } })]));
      await ok(space.kubectl('wait', 'job/db-migrate', '--for=condition=Complete', '--timeout=60s'));
      expect((await ok(space.kubectl('logs', 'job/db-migrate'))).stdout).toContain(options.image ?? 'shop:1');
      await eventually(async () => (await podsOfName()).length).toEqual(1);
    }
    const owners = (await space.list('v1', 'pods')).map(({ metadata }) => metadata.ownerReferences[0].name);
    expect(owners.sort()).toEqual((await space.runs()).map(({ metadata }) => metadata.name).sort());
  });

  test('a diff shows the change, and writes nothing', async () => {
    const space = await bed.space();
    await ok(installer.deploy(space, [job()]));
    await space.settled();
    const before = await space.jobs();
    const changed = [job({ image: 'shop:2' })];

    const flags = installer.isClientSide ? [] : ['--server-side', '--force-conflicts'];
    const diff = await bed.run('kubectl', ['diff', '-f', '-', `--namespace=${space.name}`, ...flags], toYaml(changed));
    // Helm's own dry run prints the rendered manifest, whatever a webhook would say.
    if (!installer.isHelm) {
      const { stdout } = await ok(installer.deploy(space, changed, '--dry-run=server', '--output=json'));
      const { labels, annotations } = JSON.parse(stdout).metadata;
      expect(labels['jobgate.io/hash']).toBe(contentHash(changed[0]));
      expect(annotations['jobgate.io/changes']).toContain('/containers/0/image');
    }
    expect(diff.code, diff.output).toBe(1);
    // A Job's template cannot differ even in a dry run, so a replacement names the fields instead.
    expect(diff.stdout).toContain('jobgate.io/changes: /spec/template/spec/containers/0/image');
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
  const leaveAndDelete = async (installer) => {
    const space = await bed.space();
    const kept = job({ name: 'kept-migrate', spec: { ttlSecondsAfterFinished: 0 } });
    await ok(installer.deploy(space, [kept, job({ outcome: 'run' })]));
    await space.running();
    await ok(installer.deploy(space, [kept, job({ image: 'shop:2' })]));
    await space.reaches('Queued', 'shop:2');
    const path = `/api/v1/namespaces/${space.name}`;
    await bed.api('DELETE', path);
    await until(async () => !(await bed.find(path)), 120_000);
  };
  await Promise.all(INSTALLERS.map(leaveAndDelete));
});
