// The queue while the API server is slow, and while jobgate is down, is killed or changes its leader.
import { afterEach, describe, expect, test } from 'vitest';
import { Jobgate } from '../../src/sandbox/jobgate.ts';
import { eventually } from '../support/eventually.ts';
import { fails, ok } from '../support/exec.ts';
import { Installation } from '../support/installation.ts';
import { APPLY, HELM_3 } from '../support/installers.ts';
import { metric } from '../support/metrics.ts';
import { job } from '../support/objects.ts';
import { killedBeforeWrite, startProxy } from '../support/proxy.ts';
import { QUEUEING, queueBehind, slow } from '../support/queueing.ts';
import { stateOf } from '../support/space.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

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

  test('one 429 is retried, so unchanged content does not run again', async () => {
    const space = await bed.space();
    await ok(HELM_3.deploy(space, [job()]));
    await eventually(() => space.migration()).toMatchObject({ status: { settled: expect.any(String) } });
    const throttled = new Set();
    proxy.fault = (call, answer, forward) => {
      if (!isIn(space, call) || throttled.has(call.url)) return forward();
      throttled.add(call.url);
      answer.writeHead(429, { 'retry-after': '1' }).end();
    };
    expect((await ok(HELM_3.deploy(space, [job()]))).stderr).toContain('is unchanged');
    expect(throttled.size).toBeGreaterThan(0);
    expect(await space.ran()).toEqual(['shop:1']);
  });

  test.for(
    [
      [HELM_3, 'shop:1', ['shop:1']],
      [APPLY, 'shop:1', ['shop:1']],
      [HELM_3, 'shop:2', ['shop:1', 'shop:2']],
    ].map(([installer, image, runs]) => ({ installer, image, runs })),
  )(
    'without its lookups, $image from $installer.name is held and decided later',
    async ({ installer, image, runs }) => {
      const space = await bed.space();
      await ok(installer.deploy(space, [slow('shop:1')]));
      await space.running();
      proxy.fault = (call, answer, forward) => (isIn(space, call) ? answer.writeHead(503).end() : forward());
      expect((await ok(installer.deploy(space, [slow(image)]))).stderr).toContain('has no pod until');
      proxy.fault = undefined;
      await until(async () =>
        (await space.jobs()).some(({ metadata }) => metadata.annotations['jobgate.io/sequence'] === '2'),
      );
      expect(await space.live()).toEqual(['shop:1']);
      for (const each of runs) await space.finish('succeed', each);
      await space.ran();
      await ok(installer.deploy(space, [slow(image)]));
      expect(await space.ran()).toEqual(runs);
      expect(await space.jobNames()).not.toContain('db-migrate');
    },
  );

  test.for(QUEUEING)('without its lookups, content that is running does not run again for $name', async (setup) => {
    const space = await queueBehind(bed, setup, ['shop:2']);
    const queued = (await space.jobs()).find(({ spec }) => spec.parallelism === 0);
    await ok(space.kubectl('delete', 'job', queued.metadata.name));
    proxy.fault = (call, answer, forward) => (isIn(space, call) ? answer.writeHead(503).end() : forward());
    await ok(setup.installer.deploy(space, [slow('shop:1')]));
    proxy.fault = undefined;
    await eventually(() => space.held()).toEqual([]);
    await space.finish('succeed', 'shop:1');
    expect(await space.ran()).toEqual(['shop:1']);
  });

  test('a Job that was held without its lookups runs although the next has another name', async () => {
    const space = await bed.space({ annotations: { 'jobgate.io/concurrency': 'Queue' } });
    proxy.fault = (call, answer, forward) =>
      isIn(space, call) && call.url.includes('1.2.0') ? answer.writeHead(503).end() : forward();
    await ok(space.apply([job({ name: 'db-migrate-1.2.0', image: 'shop:1' })], '--server-side'));
    // Names are ordered by the second in which their Jobs were created.
    const [{ metadata }] = await space.jobs();
    await until(() => Date.now() >= Date.parse(metadata.creationTimestamp) + 1000);
    await ok(space.apply([job({ name: 'db-migrate-1.3.0', image: 'shop:2' })], '--server-side'));
    proxy.fault = undefined;
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
  });

  test('a Job that should have kept its name does not run again when the lookups are back', async () => {
    const space = await bed.space({ annotations: { 'jobgate.io/strategy': 'replace' } });
    proxy.fault = (call, answer, forward) => (isIn(space, call) ? answer.writeHead(503).end() : forward());
    await ok(APPLY.deploy(space, [job()]));
    proxy.fault = undefined;
    await until(async () => (await space.jobNames()).includes('db-migrate'));
    await space.ran();
    await ok(APPLY.deploy(space, [job()]));
    expect(await space.ran()).toEqual(['shop:1']);
    expect(await space.list('v1', 'pods?labelSelector=job-name=db-migrate')).toHaveLength(1);
  });

  test('a rerun that is asked for without its lookups still runs', async () => {
    const space = await bed.space();
    await ok(APPLY.deploy(space, [job()]));
    await space.ran();
    proxy.fault = (call, answer, forward) => (isIn(space, call) ? answer.writeHead(503).end() : forward());
    await ok(bed.jobgate('rerun', `${space.name}/db-migrate`, '--yes'));
    expect(await space.held()).toEqual(['shop:1']);
    proxy.fault = undefined;
    expect(await space.ran()).toEqual(['shop:1', 'shop:1']);
  });

  test('a refusal to release a Job is reported without its words, which may quote the Job', async () => {
    const space = await queueBehind(bed, QUEUEING[0], ['shop:2']);
    const refusal = JSON.stringify({ kind: 'Status', code: 400, message: 'PASSWORD=hunter2 is not allowed' });
    proxy.fault = (call, answer, forward) =>
      isIn(space, call) && call.method === 'PATCH' && call.url.includes('/jobs/')
        ? answer.writeHead(400).end(refusal)
        : forward();
    await space.finish('succeed', 'shop:1');
    const { message } = await until(async () => (await space.events('MigrationStillHeld'))[0]);
    await until(() => server.daemon.log().includes('background work failed'));
    expect(message + server.daemon.log()).not.toContain('hunter2');
    proxy.fault = undefined;
    await space.finish('succeed', 'shop:2');
  });

  test('a replacement is not begun when the API server is too slow to finish it', async () => {
    const space = await bed.space({ annotations: { 'jobgate.io/strategy': 'replace' } });
    await ok(space.apply([job()]));
    await space.ran();
    const before = await space.jobs();
    proxy.fault = (call, _, forward) => (isIn(space, call) ? setTimeout(forward, 2200) : forward());
    expect(await fails(space.apply([job({ image: 'shop:2' })]))).toContain('too slow to finish in time');
    expect(await space.jobs()).toEqual(before);
  });

  test('what went by while it was down is reported, and outdates the runs before it', async () => {
    const [skipped, doubled] = [await bed.space(), await bed.space()];
    await ok(skipped.apply([job()]));
    await ok(HELM_3.deploy(doubled, [slow('shop:1')]));
    await Promise.all([skipped.ran(), doubled.running()]);
    await server.daemon.stop();
    await ok(skipped.apply([job({ image: 'shop:2' })]));
    await ok(HELM_3.deploy(doubled, [slow('shop:1')]));
    await start();

    await until(async () => (await doubled.events('MigrationOverlapped'))[0]);
    await until(async () => (await skipped.events('MigrationBypassed'))[0]);
    await skipped.ran();
    await ok(skipped.kubectl('delete', 'job', 'db-migrate'));
    await ok(skipped.apply([job()]));
    expect(await skipped.ran()).toEqual(['shop:1', 'shop:2', 'shop:1']);
  });

  test('a run that was queued before an outage does not follow the newer one that came and went during it', async () => {
    const space = await queueBehind(bed, QUEUEING[0], ['shop:2']);
    await server.daemon.stop();
    await space.finish('succeed', 'shop:1');
    await ok(HELM_3.deploy(space, [job({ image: 'shop:3', spec: { ttlSecondsAfterFinished: 0 } })]));
    await until(async () => !(await space.jobNames()).includes('db-migrate'));
    await start();

    await eventually(async () => (await space.jobs()).length).toEqual(1);
    expect(await space.ran()).toEqual(['shop:1', 'shop:3']);
  });

  test('a revision whose Job came and went while it was down does not end the run before it', async () => {
    const space = await bed.space();
    await ok(HELM_3.deploy(space, [slow('shop:1')]));
    await space.running();
    await server.daemon.stop();
    const fleeting = job({ image: 'shop:2', spec: { ttlSecondsAfterFinished: 0 } });
    // Helm and Kubernetes take an empty value, though jobgate's schema of a Job does not.
    fleeting.spec.template.metadata.annotations = { note: null };
    await ok(HELM_3.deploy(space, [fleeting]));
    await until(async () => !(await space.jobNames()).includes('db-migrate'));
    await start();

    await eventually(() => space.jobs()).toMatchObject([
      { metadata: { annotations: { 'jobgate.io/last-revision': '2' } } },
    ]);
    expect(await space.live()).toEqual(['shop:1']);
  });

  test.for(['suffix', 'replace'])('a skip under %s outlasts a TTL while no worker finishes it', async (strategy) => {
    const space = await bed.space({ annotations: { 'jobgate.io/strategy': strategy } });
    await ok(space.apply([job({ outcome: 'run', spec: { ttlSecondsAfterFinished: 0 } })]));
    await space.running();
    await server.daemon.stop();
    expect(await killedBeforeWrite(bed, 3, ['skip', `${space.name}/db-migrate`, '--yes'])).toBe(true);
    await until(async () => (await space.jobs()).some((each) => stateOf(each) === 'Complete'));
    await start();
    await space.idle();
    await eventually(() => space.jobs()).toEqual([]);
    expect(await space.started()).toEqual(['shop:1']);
  });

  test('a hold outlasts a crash, and is released in warn mode and when the rule is off', async () => {
    const [first, second] = await Promise.all(
      [QUEUEING[0], QUEUEING[2]].map((setup) => queueBehind(bed, setup, ['shop:2'])),
    );
    for (const [space, mode] of [
      [first, 'warn'],
      [second, 'off'],
    ]) {
      await server.daemon.stop();
      await space.finish('succeed', 'shop:1');
      server = await bed.spawn([`--migrations=${mode}`], { port: server.port });
      await space.finish('succeed', 'shop:2');
      expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
    }
    await server.daemon.stop();
    await start();
  });
});

describe('with two replicas', () => {
  let installation: Installation;
  let proxy;
  const bed = useBed(async (bed) => {
    proxy = await startProxy(bed);
    installation = await new Installation(bed).install({}, 1);
  });
  const leader = () =>
    until(async () => {
      for (const replica of installation.replicas) if (await metric(replica, 'jobgate_leader')) return replica;
      return undefined;
    });

  const STEPS = {
    'marks the pod': ({ method, url }) => method === 'PATCH' && url.includes('/pods/'),
    'deletes the Job': ({ method, url }) => method === 'DELETE' && url.includes('/jobs/'),
    'creates the successor': ({ method, url }) => method === 'POST' && url.includes('/jobs') && !url.includes('dryRun'),
  };

  test.for([
    ...Object.keys(STEPS).map((step) => ({ step, setup: QUEUEING[1] })),
    ...Object.keys(STEPS)
      .slice(0, 2)
      .map((step) => ({ step, setup: QUEUEING[2] })),
  ])(
    'one that is killed after it $step for $setup.name causes no overlap and skips no run',
    async ({ step, setup }) => {
      await leader();
      const space = await queueBehind(bed, setup, []);
      const [survivor] = installation.replicas;
      const victim = await Jobgate.start(bed.sandbox.folder, [
        '--cert-secret=jobgate-certs',
        `--kubeconfig=${proxy.kubeconfig}`,
      ]);
      bed.onStop(() => victim.daemon.stop());
      // The next review goes to the victim, and those after its death to the other replica.
      installation.replicas = [victim];
      installation.balancer.reset();
      const killed = new Promise((resolve) => {
        const kill = () => {
          installation.replicas = [survivor];
          resolve(victim.daemon.stop());
        };
        proxy.fault = (call, _, forward) => (STEPS[step](call) ? forward(kill) : forward());
      });
      await Promise.all([killed, setup.installer.deploy(space, [slow('shop:2')])]);
      await ok(setup.installer.deploy(space, [slow('shop:2')]));
      expect([await space.live(), await space.held()]).toEqual([['shop:1'], ['shop:2']]);
      await space.finish('succeed', 'shop:1');
      await space.finish('succeed', 'shop:2');
      expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
    },
  );

  test('a new leader releases what the old one held', async () => {
    const old = await leader();
    await installation.addReplica();
    const spaces = await Promise.all(QUEUEING.map((setup) => queueBehind(bed, setup, ['shop:2', 'shop:3'])));
    await installation.removeReplica(old, 'SIGKILL');
    await Promise.all(spaces.map((space) => space.finish('fail', 'shop:1')));
    for (const space of spaces) {
      await space.finish('succeed', 'shop:3');
      expect(await space.ran()).toEqual(['shop:1', 'shop:3']);
    }
  });
});
