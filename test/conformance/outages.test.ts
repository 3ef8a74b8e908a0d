// A write that is refused, abandoned or cut off leaves the migration as it was. So does a time without jobgate.
import { afterEach, describe, expect, test } from 'vitest';
import { backupOf } from '../support/backup.ts';
import { eventually } from '../support/eventually.ts';
import { fails, ok } from '../support/exec.ts';
import { Installation } from '../support/installation.ts';
import { APPLY, APPLY_SERVER_SIDE, HELM_3, HELM_4, MAIN_INSTALLERS } from '../support/installers.ts';
import { metric } from '../support/metrics.ts';
import { inputs, job, READING, slow } from '../support/objects.ts';
import { killedBeforeWrite, startProxy } from '../support/proxy.ts';
import { refuseUser } from '../support/refusal.ts';
import { mend } from '../support/remedy.ts';
import { stateOf } from '../support/space.ts';
import { useBed, useSharedBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const act = (space, verb, ...flags) => space.bed.jobgate(verb, `${space.name}/db-migrate`, ...flags);
const imageOf = (job) => job?.spec.template.spec.containers[0].image;
const AS_INTERN = (installer) =>
  installer.isHelm
    ? ['--kube-as-user=intern', '--kube-as-group=system:masters']
    : ['--as=intern', '--as-group=system:masters'];

async function installed(bed, installer, manifest = job()) {
  const space = await bed.space();
  await ok(installer.deploy(space, [manifest]));
  await (manifest.spec.template.metadata.annotations ? space.running() : space.reaches('Succeeded'));
  return space;
}

/** shop:1 runs, and shop:2 waits for it. */
async function queued(bed, installer) {
  const space = await installed(bed, installer, slow('shop:1'));
  await ok(installer.deploy(space, [job({ image: 'shop:2' })]));
  await space.reaches('Queued', 'shop:2');
  return space;
}

describe.concurrent('a write that a later policy refuses', () => {
  const bed = useSharedBed();

  test.for(MAIN_INSTALLERS)('leaves the earlier Job and its log under $name', async (installer) => {
    const pod = { nodeName: 'stand-in' };
    const space = await installed(bed, installer, job({ pod }));
    await refuseUser(space, 'intern');
    await fails(installer.deploy(space, [job({ pod, image: 'shop:2' })], ...AS_INTERN(installer)));
    await until(
      async () => imageOf(await space.declared()) === 'shop:1' && stateOf(await space.declared()) === 'Complete',
      30_000,
    );
    await eventually(async () => (await space.kubectl('logs', 'job/db-migrate')).stdout).toContain('shop:1');

    await ok(installer.deploy(space, [job({ pod })]));
    expect(await space.ran()).toEqual(['shop:1']);
    await ok(installer.deploy(space, [job({ pod, image: 'shop:2' })]));
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
  });

  test.for(MAIN_INSTALLERS)('runs once if $name repeats it at once, and is let', async (installer) => {
    const space = await installed(bed, installer);
    await refuseUser(space, 'intern');
    await fails(installer.deploy(space, [job({ image: 'shop:2' })], ...AS_INTERN(installer)));
    await ok(installer.deploy(space, [job({ image: 'shop:2' })]));
    await space.reaches('Succeeded', 'shop:2');
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
  });

  test.for([HELM_3, APPLY])('leaves nothing of a first install by $name', async (installer) => {
    const space = await bed.space();
    await refuseUser(space, 'intern');
    await fails(installer.deploy(space, [job()], ...AS_INTERN(installer)));
    await eventually(() => space.jobs(), 30_000).toEqual([]);
    expect([await space.started(), await space.migration()]).toEqual([[], undefined]);
  });

  test('stops no run, even under Replace', async () => {
    const space = await installed(
      bed,
      HELM_3,
      slow('shop:1', { annotations: { 'jobgate.io/concurrency': 'Replace' } }),
    );
    await refuseUser(space, 'intern');
    await fails(
      HELM_3.deploy(
        space,
        [job({ image: 'shop:2', annotations: { 'jobgate.io/concurrency': 'Replace' } })],
        ...AS_INTERN(HELM_3),
      ),
    );
    await until(async () => (await space.events('MigrationRestored'))[0]);
    await space.finish('succeed');
    expect(await space.ran()).toEqual(['shop:1']);
  });
});

describe('with one replica', () => {
  let proxy;
  let server;
  const start = async (...flags) => {
    server = await bed.register([`--kubeconfig=${proxy.kubeconfig}`, ...flags], { port: server?.port });
  };
  const bed = useBed(async (bed) => {
    proxy = await startProxy(bed);
    await start();
  });
  afterEach(() => {
    if (proxy) proxy.fault = undefined;
  });
  const isIn = (space, call) => new RegExp(`/namespaces/${space.name}(/|$)`).test(call.url);

  test('a slow API server only slows a replacement', async () => {
    const space = await installed(bed, APPLY);
    proxy.fault = (call, _, forward) => (isIn(space, call) ? setTimeout(forward, 500) : forward());
    await ok(APPLY.deploy(space, [job({ image: 'shop:2' })]));
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
  });

  test('without its lookups, a new Job waits for the leader and a change fails as it would with no webhook', async () => {
    const [fresh, old] = [await bed.space(), await installed(bed, APPLY)];
    proxy.fault = (call, answer, forward) =>
      isIn(fresh, call) || isIn(old, call) ? answer.writeHead(503).end() : forward();
    await ok(APPLY_SERVER_SIDE.deploy(fresh, [job()]));
    expect(await fails(APPLY.deploy(old, [job({ image: 'shop:2' })]))).toMatch(
      /was not checked.*HTTP 503.*field is immutable/s,
    );
    proxy.fault = undefined;
    expect([await fresh.ran(), await old.ran()]).toEqual([['shop:1'], ['shop:1']]);
  });

  test('a refusal of a run is reported without its words, which may quote the Job', async () => {
    const space = await queued(bed, HELM_3);
    const refusal = JSON.stringify({ kind: 'Status', code: 400, message: 'PASSWORD=hunter2 is not allowed' });
    proxy.fault = (call, answer, forward) =>
      isIn(space, call) && call.method === 'POST' && call.url.includes('/jobs')
        ? answer.writeHead(400).end(refusal)
        : forward();
    await space.finish('succeed', 'shop:1');
    const { message } = await until(async () => (await space.events('MigrationCannotStart'))[0]);
    await until(() => server.daemon.log().includes('background work failed'));
    expect(message + server.daemon.log() + JSON.stringify(await space.migration())).not.toContain('hunter2');
    proxy.fault = undefined;
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
  });

  test('a review that nobody waits for any more writes nothing', async () => {
    const spaces = await Promise.all([APPLY, APPLY_SERVER_SIDE].map((installer) => installed(bed, installer)));
    const uids = () => Promise.all(spaces.map(async (space) => (await space.declared()).metadata.uid));
    const before = await uids();
    process.kill(server.daemon.pid, 'SIGSTOP');
    const outputs = await Promise.all(
      [APPLY, APPLY_SERVER_SIDE].map((installer, index) =>
        fails(installer.deploy(spaces[index], [job({ image: 'shop:2' })])),
      ),
    ).finally(() => process.kill(server.daemon.pid, 'SIGCONT'));
    expect(outputs).toEqual(spaces.map(() => expect.stringContaining('field is immutable')));
    await bed.untilCalled();
    await (await installed(bed, APPLY)).settled();
    expect(await uids()).toEqual(before);
  });

  const STEPS = {
    'noted the old Job': ({ method, url }) => method === 'PATCH' && url.includes('/migrations/'),
    'deleted it': ({ method, url }) => method === 'DELETE' && url.includes('/jobs/'),
    'created the new one': ({ method, url }) => method === 'POST' && url.includes('/jobs') && !url.includes('dryRun'),
  };
  const CRASHES = Object.keys(STEPS).flatMap((step) =>
    [HELM_3, APPLY, HELM_4].map((installer) => ({ step, installer })),
  );
  test.for(CRASHES.slice(0, -1))(
    'a crash after it has $step under $installer.name is all or nothing',
    async ({ step, installer }) => {
      const space = await installed(bed, installer);
      await space.settled();
      const killed = new Promise((resolve) => {
        proxy.fault = (call, _, forward) =>
          isIn(space, call) && STEPS[step](call) ? forward(() => resolve(server.daemon.stop('SIGKILL'))) : forward();
      });
      const [{ code }] = await Promise.all([installer.deploy(space, [job({ image: 'shop:2' })]), killed]);
      proxy.fault = undefined;
      await start();
      const expected = code === 0 ? ['shop:1', 'shop:2'] : ['shop:1'];
      await until(async () => imageOf(await space.declared()) === expected.at(-1), 30_000);
      expect(await space.ran()).toEqual(expected);
      await ok(installer.deploy(space, [job({ image: 'shop:2' })]));
      expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
    },
  );

  test('an unchanged upgrade during a run starts no second one while jobgate is down', async () => {
    const space = await installed(bed, HELM_3, slow('shop:1'));
    await server.daemon.stop('SIGKILL');
    await ok(HELM_3.deploy(space, [slow('shop:1')]));
    await space.finish('succeed');
    await start();
    expect(await space.ran()).toEqual(['shop:1']);
  });

  test.for(['up', 'down'])('a backup of three runs starts none of them while jobgate is %s', async (weather) => {
    const [space, copy] = [await installed(bed, HELM_3), await bed.space()];
    for (const image of ['shop:2', 'shop:3']) {
      await ok(HELM_3.deploy(space, [job({ image })]));
      await space.reaches('Succeeded', image);
    }
    await space.settled();
    if (weather === 'down') await server.daemon.stop('SIGKILL');
    for (const each of await space.jobs())
      await bed.api('POST', copy.path('batch/v1', 'jobs?fieldManager=restorer'), backupOf(each));
    if (weather === 'down') {
      // The Job controller has looked at each of them by then.
      await until(async () => (await copy.runs()).every(({ status }) => status.startTime));
      expect(await copy.list('v1', 'pods')).toEqual([]);
      await start();
    }
    // With no webhook, too, the restored Job runs once.
    await copy.reaches('Succeeded', 'shop:3');
    expect(await copy.ran()).toEqual(['shop:3']);
  });

  test('a new leader notices a script that was deployed, and an uninstall, while there was none', async () => {
    const [edited, removed] = [await bed.space(), await installed(bed, HELM_3, slow('shop:1'))];
    await ok(HELM_3.deploy(edited, [...inputs(), job(READING)]));
    await edited.settled();
    await server.daemon.stop('SIGKILL');
    await ok(HELM_3.deploy(edited, [...inputs('CREATE TABLE b'), job(READING)]));
    await ok(HELM_3.uninstall(removed, []));
    await start();
    expect(await edited.ranAtLeast(2)).toEqual(['shop:1', 'shop:1']);
    await eventually(() => removed.jobs()).toEqual([]);
  });

  test.for([2, 3, 4, 5])('a skip that is killed before its write %i is finished by the leader', async (write) => {
    const space = await installed(bed, APPLY_SERVER_SIDE, job({ image: 'shop:1' }));
    await ok(APPLY_SERVER_SIDE.deploy(space, [job({ image: 'shop:broken' })]));
    await space.reaches('Failed');
    await server.daemon.stop('SIGTERM');
    expect(await killedBeforeWrite(bed, write, ['skip', `${space.name}/db-migrate`, '--yes'])).toBe(true);
    await start();
    await eventually(async () => stateOf(await space.declared())).toEqual('Complete');
    expect([(await space.settled()).phase, await space.ran()]).toEqual(['Skipped', ['shop:1', 'shop:broken']]);
  });

  test.for(['warn', 'off'])('a queued run still starts under --migrations=%s', async (mode) => {
    const space = await queued(bed, HELM_4);
    await server.daemon.stop('SIGKILL');
    await space.finish('succeed');
    server = await bed.spawn([`--migrations=${mode}`], { port: server.port });
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
    await server.daemon.stop('SIGKILL');
    await start();
  });

  test('without the CRD, it handles nothing and says why', async () => {
    await server.daemon.stop('SIGKILL');
    server = await bed.spawn([], { port: server.port });
    await ok(bed.kubectl('delete', 'crd', 'migrations.migrations.jobgate.io'));
    await until(async () => !(await bed.find('/apis/migrations.jobgate.io/v1alpha1')));
    const space = await bed.space();
    expect((await ok(APPLY.deploy(space, [job()]))).stderr).toContain('the Migration resource is not installed');
    expect([await space.ran(), await space.jobNames()]).toEqual([['shop:1'], ['db-migrate']]);
    expect(await fails(bed.jobgate('status'))).toMatch(/^error: the Migration resource is not installed.*\n$/);
  });
});

describe('where the API server drops managedBy', () => {
  const bed = useBed((bed) => bed.register(), ['--feature-gates=JobManagedBy=false']);

  test('it handles nothing, and says why', async () => {
    const space = await bed.space();
    expect((await ok(APPLY.deploy(space, [job()]))).stderr).toContain('needs Kubernetes 1.32');
    expect([await space.ran(), await space.jobNames()]).toEqual([['shop:1'], ['db-migrate']]);
  });
});

describe('as the chart installs it', () => {
  let installation: Installation;
  const bed = useBed(async (bed) => {
    installation = await new Installation(bed).install();
  });

  test('the next leader starts what was queued', async () => {
    const spaces = await Promise.all(MAIN_INSTALLERS.map((installer) => queued(bed, installer)));
    const leads = await Promise.all(installation.replicas.map((replica) => metric(replica, 'jobgate_leader')));
    await installation.removeReplica(installation.replicas[leads.indexOf(1)], 'SIGKILL');
    await Promise.all(spaces.map((space) => space.finish('fail', 'shop:1')));
    for (const space of spaces) expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
  });

  test('the off switch leaves no Job that can never run', async () => {
    const space = await queued(bed, HELM_3);
    await ok(bed.kubectl('delete', 'mutatingwebhookconfiguration,validatingwebhookconfiguration', 'jobgate'));
    await space.finish('succeed');
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
    await installation.upgrade();
    await installation.untilCalled();
  });

  test('nor does an uninstall, and the commands do without a server', async () => {
    const [waiting, failed, done] = await Promise.all([
      queued(bed, HELM_4),
      queued(bed, APPLY),
      installed(bed, HELM_3),
    ]);
    await installation.uninstall();
    await waiting.finish('succeed');
    await eventually(() => ok(act(waiting, 'status'))).toMatchObject({
      stderr: expect.stringContaining('has had no leader'),
      stdout: expect.stringContaining('about to run'),
    });
    const finding = await until(async () =>
      (await bed.findings(`--namespace=${waiting.name}`)).find(({ check }) => check === 'held-migrations'),
    );
    expect((await ok(act(waiting, 'resume'))).stdout).toContain('Nothing was changed');
    expect(await waiting.started()).toEqual(['shop:1']);
    await mend(bed, finding);
    expect(await waiting.ran()).toEqual(['shop:1', 'shop:2']);

    await ok(act(failed, 'skip', '--yes'));
    await failed.idle();
    await ok(act(done, 'rerun', '--yes'));
    await ok(bed.jobgate('resume', '--yes'));
    expect([await failed.ran(), await done.ran()]).toEqual([['shop:1'], ['shop:1', 'shop:1']]);
    await ok(HELM_3.deploy(done, [job()]));
  });
});
