// Shapes that public charts and tools have, under the recommended policies.
import { describe, expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { fails, ok } from '../support/exec.ts';
import { APPLY, APPLY_SERVER_SIDE, HELM_3, HELM_4 } from '../support/installers.ts';
import { schedulePods } from '../support/logs.ts';
import { deployment, job, object, toYaml } from '../support/objects.ts';
import { recommendedAnnotations } from '../support/presets.ts';
import { slow } from '../support/queueing.ts';
import { mend } from '../support/remedy.ts';
import { useSharedBed } from '../support/suite.ts';
import { nextSecond, until } from '../support/until.ts';
import { passing, WAITERS } from '../support/waiters.ts';

const bed = useSharedBed();
const REPLACING_HELM_3 = { ...HELM_3, name: 'Helm 3 under replace', policies: { 'jobgate.io/strategy': 'replace' } };
const recommended = (more = {}) => bed.space({ annotations: { ...recommendedAnnotations(), ...more } });
const statusOf = async (space) => (await space.migration())?.status;
const act = (space, verb, ...flags) => bed.jobgate(verb, `${space.name}/db-migrate`, ...flags);
const waitersIn = async (space) =>
  passing('db-migrate', { jobs: await space.jobs(), pods: await space.list('v1', 'pods') });

describe.concurrent.each([HELM_3, HELM_4])('a chart with a waiter, under $name', (installer) => {
  const waiter = (mode) => deployment('api', { args: [mode, 'db-migrate'] });

  test('passes every waiter after a new chart version, and keeps the last log', async () => {
    const space = await recommended();
    for (const chart of ['1', '2', '3']) {
      await ok(installer.deploy(space, [waiter('job-wr'), job({ podLabels: { chart } })]));
      await eventually(() => waitersIn(space)).toEqual(Object.keys(WAITERS));
    }
    expect(await space.ran()).toEqual(['shop:1']);
    await schedulePods(space);
    expect((await ok(act(space, 'logs'))).stdout).toContain('shop:1');
    await ok(installer.deploy(space, [waiter('job-wr'), slow('shop:2')]));
    await eventually(() => waitersIn(space)).toEqual([]);
  });

  test('passes a waiter that counts pods after a skip', async () => {
    const space = await recommended();
    await ok(installer.deploy(space, [waiter('job-wr'), job({ outcome: 'fail' })]));
    await space.ran();
    await ok(act(space, 'skip', '--yes'));
    await eventually(() => waitersIn(space)).toEqual(['the condition', 'status.succeeded', 'pod counts']);
  });

  test('warns that a waiter will take a queued Job for finished', async () => {
    const space = await recommended();
    await ok(installer.deploy(space, [waiter('job'), slow('shop:1')]));
    await space.running();
    const { stderr } = await ok(installer.deploy(space, [waiter('job'), slow('shop:2')]));
    expect(stderr).toMatch(/Deployment\/api takes the queued Job db-migrate for finished.*jobgate.io\/wait-for/);
  });

  test('holds a hook that takes over during a run', async () => {
    const space = await recommended();
    await ok(installer.deploy(space, [slow('shop:1')]));
    // Under `replace` this makes the run an orphan, which Helm cannot see either.
    await space.running();
    await ok(installer.deploy(space, [slow('shop:2')]));
    const annotations = {
      'helm.sh/hook': 'pre-upgrade',
      'helm.sh/hook-delete-policy': 'before-hook-creation,hook-succeeded',
    };
    const upgrading = ok(installer.deploy(space, [job({ image: 'shop:3', annotations })]));
    await eventually(() => space.held()).toEqual(['shop:3']);
    expect(await space.live()).toEqual(['shop:1']);
    await space.finish('succeed');
    await upgrading;
    expect(await space.started()).toEqual(['shop:1', 'shop:3']);
    await eventually(() => statusOf(space)).toMatchObject({
      phase: 'Succeeded',
      image: 'shop:3',
      conditions: [{}, { type: 'Hook' }],
    });
  });
});

describe.concurrent('a Secret that the Job reads', () => {
  const release = (url, options = {}) => [
    object('v1', 'Secret', 'database', { stringData: { url, unused: String(Math.random()) } }),
    job({
      container: { env: [{ name: 'URL', valueFrom: { secretKeyRef: { name: 'database', key: 'url' } } }] },
      ...options,
    }),
  ];

  test.for([HELM_3, REPLACING_HELM_3, HELM_4, APPLY, APPLY_SERVER_SIDE])(
    'runs it once when $name changes it',
    async (installer) => {
      const space = await recommended(installer.policies);
      for (const url of ['old', 'old', 'new']) {
        await ok(installer.deploy(space, release(url)));
        await space.ran();
      }
      await eventually(() => space.ran()).toEqual(['shop:1', 'shop:1']);
      await ok(installer.deploy(space, release('new')));
      await eventually(() => statusOf(space)).toMatchObject({
        phase: 'Succeeded',
        history: [{ changes: ['secrets/database/url'] }, {}],
      });
      expect(await space.ran()).toHaveLength(2);
    },
  );

  test('has a digest that says nothing of its value, even beside the same value elsewhere', async () => {
    const digests = [];
    for (const space of [await recommended(), await recommended()]) {
      await ok(APPLY.deploy(space, release('hunter2')));
      digests.push((await space.jobs())[0].metadata.annotations['jobgate.io/input-digests']);
    }
    expect(digests[0]).toMatch(/^{"secret:\w{8}:database\/url":"\w{16}"}$/);
    expect(digests[0]).not.toBe(digests[1]);
  });

  test('runs nothing when the policy is turned on, or when it is only edited', async () => {
    const space = await bed.space({ annotations: REPLACING_HELM_3.policies });
    await ok(HELM_3.deploy(space, release('old')));
    await space.ran();
    await ok(bed.kubectl('annotate', 'namespace', space.name, 'jobgate.io/inputs=All'));
    await until(async () => (await space.jobs())[0].metadata.annotations['jobgate.io/input-digests']);
    await nextSecond();
    await ok(space.kubectl('patch', 'secret', 'database', '--patch={"stringData":{"url":"rotated"}}'));
    await eventually(() => statusOf(space)).toMatchObject({ phase: 'NotRun', conditions: [{}, { type: 'Stale' }] });
    expect(await space.ran()).toHaveLength(1);
  });

  test('can be left out', async () => {
    const space = await recommended({ 'jobgate.io/ignore': 'secrets/database' });
    for (const url of ['random', 'again']) await ok(HELM_4.deploy(space, release(url)));
    expect(await space.ran()).toHaveLength(1);
  });
});

describe.concurrent('a failed run', () => {
  test.for([HELM_3, REPLACING_HELM_3, HELM_4])(
    'is tried again by the next revision of $name, and only once',
    async (installer) => {
      const space = await recommended(installer.policies);
      await ok(installer.deploy(space, [slow('shop:1')]));
      await space.finish('fail');
      await space.ran();
      await ok(installer.deploy(space, [slow('shop:1')]));
      await space.finish('fail');
      await eventually(() => statusOf(space)).toMatchObject({
        phase: 'Failed',
        revision: 2,
        history: [{ reason: 'retry' }, {}],
      });
      expect(await space.ran()).toHaveLength(2);
    },
  );

  test('is not tried again by a resync', async () => {
    const space = await recommended();
    for (const _ of [1, 2]) {
      await ok(APPLY_SERVER_SIDE.deploy(space, [job({ outcome: 'fail' })]));
      expect(await space.ran()).toHaveLength(1);
    }
  });

  test.for([HELM_3, HELM_4])('outlives its TTL under $name, and what is advised works', async (installer) => {
    const space = await recommended();
    await ok(installer.deploy(space, [job({ outcome: 'fail', spec: { ttlSecondsAfterFinished: 1 } })]));
    await until(() =>
      bed.logLines().some((line) => line.includes(`"${space.name}"`) && line.includes('outlives its TTL')),
    );
    await schedulePods(space);
    const finding = await until(async () => (await bed.findings(`--namespace=${space.name}`))[0]);
    expect((await mend(bed, finding)).stdout).toContain('Failed');
    await ok(act(space, 'rerun', '--yes'));
    await eventually(() => space.ran()).toEqual(['shop:1', 'shop:1']);
    await ok(act(space, 'skip', '--yes'));
  });

  test('under OnFailure shows its exits while it loops, and after its pod has gone', async () => {
    const space = await recommended();
    await ok(
      APPLY.deploy(space, [job({ outcome: 'stuck', pod: { restartPolicy: 'OnFailure' }, spec: { backoffLimit: 5 } })]),
    );
    const { metadata } = await until(async () => (await space.list('v1', 'pods'))[0]);
    const crash = (restartCount) => {
      const lastState = { terminated: { exitCode: 3, message: 'relation "orders" exists' } };
      const container = { name: 'migrate', image: 'shop:1', restartCount, lastState, state: { waiting: {} } };
      return bed.api('PATCH', space.path('v1', `pods/${metadata.name}/status`), {
        status: { phase: 'Running', containerStatuses: [container] },
      });
    };
    await crash(4);
    await eventually(async () => (await statusOf(space)).conditions[0].message).toContain(
      'exited with 3, after 4 restarts',
    );
    await crash(5);
    await eventually(() => statusOf(space)).toMatchObject({ phase: 'Failed' });
    const [finding] = await bed.findings(`--namespace=${space.name}`);
    expect((await mend(bed, finding)).stdout).toMatch(/exited with 3.*\n +said +relation "orders" exists/);
    expect(bed.logLines().join()).not.toContain('relation');
  });
});

describe.concurrent('a tear-down with kubectl', () => {
  const objects = [job()];
  const tearDown = (space) =>
    bed.run('kubectl', ['delete', '-f-', '--ignore-not-found', `--namespace=${space.name}`], toYaml(objects));

  test('is followed by a run', async () => {
    const space = await recommended();
    for (const runs of [1, 2]) {
      await ok(APPLY.deploy(space, objects));
      expect(await space.ran()).toHaveLength(runs);
      await ok(tearDown(space));
    }
  });

  test('misses a renamed Job, and the next apply says what to do', async () => {
    const space = await bed.space();
    await ok(APPLY.deploy(space, objects));
    await ok(tearDown(space));
    expect((await ok(APPLY.deploy(space, objects))).stderr).toMatch(/kubectl delete -f.*jobgate rerun/);
  });
});

test.concurrent('the Job that a hook left behind fails the upgrade, as check and audit say', async () => {
  const space = await recommended();
  const hook = job({ annotations: { 'helm.sh/hook': 'pre-install,pre-upgrade' } });
  await ok(HELM_3.deploy(space, [hook]));
  const [before, after] = [hook, job()].map((each) => `${bed.chart([each])}/templates`);
  expect(await fails(bed.jobgate('check', after, '--against', before, '--strict'))).toMatch(
    /will fail.*kubectl delete job db-migrate/,
  );
  expect(await fails(HELM_3.deploy(space, [job()]))).toContain('invalid ownership metadata');
  const [finding] = await bed.findings(`--namespace=${space.name}`);
  await mend(bed, finding);
  await ok(HELM_3.deploy(space, [job()]));
});

test.concurrent('a Job that is newly recognised keeps its name, and does not run for that', async () => {
  const space = await bed.space({ enabled: false });
  const setup = (image) => [job({ name: 'setup', image, container: { command: ['python', 'manage.py', 'migrate'] } })];
  await ok(HELM_4.deploy(space, setup('shop:1')));
  await ok(bed.kubectl('label', 'namespace', space.name, 'jobgate.io/migrations=enabled'));
  await until(
    async () =>
      (await ok(HELM_4.deploy(space, setup('shop:1')))) && (await space.jobs())[0].metadata.labels['jobgate.io/hash'],
  );
  expect(await space.ran()).toEqual(['shop:1']);
  await ok(HELM_4.deploy(space, setup('shop:2')));
  expect([await space.ran(), await space.jobNames()]).toEqual([['shop:1', 'shop:2'], ['setup']]);
});
