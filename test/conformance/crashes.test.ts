// A command or the server is killed between two of its writes.
import { describe, expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { fails, ok } from '../support/exec.ts';
import { APPLY, APPLY_SERVER_SIDE, HELM_3, HELM_4 } from '../support/installers.ts';
import { job } from '../support/objects.ts';
import { killedBeforeWrite, startProxy } from '../support/proxy.ts';
import { QUEUEING, queueBehind, slow } from '../support/queueing.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

let proxy;
let server;
const start = async () => {
  proxy.fault = undefined;
  server = await bed.register([`--kubeconfig=${proxy.kubeconfig}`], { port: server?.port });
};
const bed = useBed(async (bed) => {
  proxy = await startProxy(bed);
  await start();
});
const kill = () => server.daemon.stop('SIGKILL');
const command = (verb, space) => [verb, `${space.name}/db-migrate`, '--yes'];
const statusOf = async (space) => (await space.migration())?.status;
const REPLACE = { 'jobgate.io/strategy': 'replace', 'jobgate.io/concurrency': 'Queue' };

test('skip, killed before each of its writes, is whole or not made', async () => {
  const setups = [QUEUEING[3], QUEUEING[5]];
  const cases = await Promise.all(
    setups.flatMap((setup) =>
      [1, 2, 3, 4, 5, 6, 7, 8, 9].map(async (write) => ({
        ...setup,
        write,
        space: await queueBehind(bed, setup, ['shop:2']),
      })),
    ),
  );
  // With no worker to take steps for it, the command comes to every one of its writes.
  await kill();
  for (const each of cases) each.wasKilled = await killedBeforeWrite(bed, each.write, command('skip', each.space));
  expect(cases.filter(({ write }) => write === 9).map(({ wasKilled }) => wasKilled)).toEqual([false, false]);
  const repeated = cases.filter(({ write, wasKilled }) => wasKilled && (write === 1 || write % 3 === 0));
  for (const { space } of repeated) await ok(bed.jobgate(...command('skip', space)));
  await start();

  await Promise.all(
    cases.map(async ({ installer, space }) => {
      await ok(installer.deploy(space, [slow('shop:2')]));
      await space.idle();
      expect(await space.ran()).toEqual(['shop:1']);
      await eventually(() => statusOf(space)).toMatchObject({ phase: 'Skipped', image: 'shop:2' });
      expect((await statusOf(space)).history.filter(({ result }) => result === 'Skipped')).toHaveLength(1);
      if (installer.strategy === 'replace') await eventually(() => space.jobNames()).toEqual(['db-migrate']);
      await until(() => ok(installer.deploy(space, [job({ image: 'shop:3' })])));
    }),
  );
});

test('an installer that writes while skip has freed the name runs nothing, and learns who skipped it', async () => {
  const space = await bed.space();
  await ok(HELM_4.deploy(space, [slow('shop:1')]));
  await space.running();
  const isCreate = ({ method, url }) => method === 'POST' && url.includes(`${space.name}/jobs`);
  proxy.fault = (call, answer, forward) => (isCreate(call) ? answer.writeHead(503).end() : forward());
  await killedBeforeWrite(bed, 2, command('skip', space));
  await until(async () => !(await space.jobNames()).includes('db-migrate'));
  expect((await ok(HELM_4.deploy(space, [slow('shop:1')]))).stderr).toContain('was skipped by admin');
  proxy.fault = undefined;
  await eventually(() => space.jobNames()).toEqual(['db-migrate']);
  expect(await space.ran()).toEqual(['shop:1']);
  await eventually(() => statusOf(space)).toMatchObject({ phase: 'Skipped', revision: 1 });
});

test.concurrent.for(QUEUEING.slice(0, 3))(
  'rerun of $name, killed before each of its writes, runs once or not at all',
  async ({ installer, strategy }) => {
    const space = await bed.space({ annotations: { 'jobgate.io/strategy': strategy } });
    await ok(installer.deploy(space, [job()]));
    let runs = (await space.ran()).length;
    for (let [write, wasKilled] = [1, true]; wasKilled; write++) {
      wasKilled = await killedBeforeWrite(bed, write, command('rerun', space));
      if (write > 1) runs++;
      await ok(installer.deploy(space, [job()]));
      expect(await space.ran()).toHaveLength(runs);
    }
    await ok(installer.deploy(space, [job({ image: 'shop:2' })]));
  },
);

describe('the server', () => {
  /** Once the old Job's name is free, so before the new Job is created. */
  function killOnceFreed(space) {
    const isRead = ({ method, url }) => method === 'GET' && url.endsWith(`${space.name}/jobs/db-migrate`);
    let hasDeleted = false;
    return new Promise((resolve) => {
      proxy.fault = (call, _, forward) => {
        hasDeleted ||= call.method === 'DELETE';
        const isNext = hasDeleted && (isRead(call) || (call.method === 'POST' && call.url.includes('/jobs')));
        if (isNext) resolve(until(async () => (await space.jobs()).length === 0).then(kill));
        else forward();
      };
    });
  }

  test('is down, and a manifest that states parallelism does not undo a hold', async () => {
    const space = await bed.space({ annotations: REPLACE });
    const stating = (image) => [slow(image, { spec: { parallelism: 1, completions: 1 } })];
    await ok(HELM_3.deploy(space, stating('shop:1')));
    await space.running();
    await ok(HELM_3.deploy(space, stating('shop:2')));
    await kill();
    expect(await fails(HELM_3.deploy(space, stating('shop:2')))).toContain('jobgate resume');
    expect([await space.live(), await space.held()]).toEqual([['shop:1'], ['shop:2']]);
    await start();
  });

  test('dies within a server-side apply, and the new Job does not start beside the orphan', async () => {
    const space = await bed.space({ annotations: REPLACE });
    await ok(APPLY_SERVER_SIDE.deploy(space, [slow('shop:1')]));
    await space.running();
    const [, output] = await Promise.all([
      killOnceFreed(space),
      fails(APPLY_SERVER_SIDE.deploy(space, [slow('shop:2')])),
    ]);
    expect([output, await space.live()]).toEqual([expect.stringContaining('still at work'), ['shop:1']]);

    // As where the policies are not installed.
    await ok(bed.kubectl('delete', 'validatingadmissionpolicybinding', 'jobgate-orphans'));
    await until(() => ok(APPLY_SERVER_SIDE.deploy(space, [slow('shop:2')])));
    const checks = (await bed.findings(`--namespace=${space.name}`)).map(({ check }) => check);
    expect(checks).toContain('overlapped-migrations');
    await start();
    await until(async () => (await space.events('MigrationOverlapped')).length > 0);
  });

  test('dies between its delete and its create, and the new content is not taken for run', async () => {
    const space = await bed.space({ annotations: REPLACE });
    await ok(APPLY.deploy(space, [job()]));
    await eventually(() => statusOf(space)).toMatchObject({ phase: 'Succeeded' });
    await Promise.all([killOnceFreed(space), fails(APPLY.deploy(space, [job({ image: 'shop:2' })]))]);
    await start();
    await eventually(() => statusOf(space)).toMatchObject({ phase: 'NotRun', image: 'shop:2' });
    expect(await bed.findings(`--namespace=${space.name}`)).toMatchObject([
      { problem: expect.stringContaining('has not run') },
    ]);
    await ok(APPLY.deploy(space, [job({ image: 'shop:2' })]));
    await eventually(() => statusOf(space)).toMatchObject({ phase: 'Succeeded', image: 'shop:2' });
  });
});
