import { describe, expect, test } from 'vitest';
import { fails, ok } from '../support/exec.ts';
import { APPLY, APPLY_SERVER_SIDE, HELM_3, HELM_4 } from '../support/installers.ts';
import { grant, job, jobQuota, object, slow } from '../support/objects.ts';
import { useBed, useSharedBed } from '../support/suite.ts';
import { until } from '../support/until.ts';
import { addWebhook, covering } from '../support/webhook.ts';

function injectSidecar({ object }) {
  if (object.spec.template.spec.containers.some(({ name }) => name === 'proxy')) return {};
  return {
    patch: [{ op: 'add', path: '/spec/template/spec/containers/-', value: { name: 'proxy', image: 'proxy:1' } }],
  };
}

const log = () => bed.logLines().join('\n');
const bed = useSharedBed(async (bed) => {
  // Mutating webhooks run in the order of their configurations' names.
  await addWebhook(bed, 'mutating', 'before', covering('before', 'batch', 'jobs', ['CREATE', 'UPDATE']), injectSidecar);
  await addWebhook(bed, 'mutating', 'later', covering('later', 'batch', 'jobs', ['CREATE', 'UPDATE']), injectSidecar);
  await addWebhook(bed, 'mutating', 'once', covering('once', 'batch', 'jobs', ['CREATE']), injectSidecar);
  await addWebhook(bed, 'validating', 'policy', covering('policy', 'batch', 'jobs', ['CREATE']), ({ object }) => {
    const [{ env }] = object.spec.template.spec.containers;
    const code = env?.[0].name === 'BREAK' ? 500 : 403;
    return env ? { allowed: false, status: { code, message: `no plain passwords, such as ${env[0].value}` } } : {};
  });
});

async function installed(installer, options = {}, namespace = {}) {
  const space = await bed.space(namespace);
  await ok(installer.deploy(space, [job(options)]));
  if (!options.outcome) await space.ran();
  const uids = async () => (await space.declared()).metadata.uid;
  return { space, uids, before: await uids() };
}

describe.concurrent.each([APPLY, APPLY_SERVER_SIDE])('under $name, the old Job is left alone', (installer) => {
  test('when its successor is invalid', async () => {
    const { space, uids, before } = await installed(installer);
    expect(await fails(installer.deploy(space, [job({ pod: { restartPolicy: 'Always' } })]))).toMatch(
      /left in place.*restartPolicy/,
    );
    expect(await uids()).toEqual(before);
  });

  test('when the quota has no spare Job', async () => {
    const { space, uids, before } = await installed(installer);
    await space.limitJobs(jobQuota(1));
    expect(await fails(installer.deploy(space, [job({ image: 'shop:2' })]))).toContain('one spare Job');
    expect(await uids()).toEqual(before);
  });

  test('when another webhook refuses its successor, whose words stay out of the log', async () => {
    const { space, uids, before } = await installed(installer, {}, { labels: { policy: 'on' } });
    const leaky = job({ container: { env: [{ name: 'PASSWORD', value: 'hunter2' }] } });
    expect(await fails(installer.deploy(space, [leaky]))).toContain('no plain passwords');
    expect(await uids()).toEqual(before);
    const event = await until(async () => (await space.events('MigrationRefused'))[0]);
    expect(event.message + log()).not.toContain('hunter2');
  });

  test('when another webhook fails on its successor, whose words stay out of the log too', async () => {
    const { space, uids, before } = await installed(installer, {}, { labels: { policy: 'on' } });
    const leaky = job({ container: { env: [{ name: 'BREAK', value: 'hunter3' }] } });
    expect(await fails(installer.deploy(space, [leaky]))).toMatch(/was not checked: .*hunter3/);
    expect(await uids()).toEqual(before);
    await until(() => log().match(new RegExp(`"${space.name}".*answered HTTP 500`)));
    expect(log()).not.toContain('hunter3');
  });

  test('when a finalizer would hold it', async () => {
    const { space, uids, before } = await installed(installer);
    const finalize = (finalizers) =>
      bed.api('PATCH', space.path('batch/v1', 'jobs/db-migrate'), { metadata: { finalizers } });
    await finalize(['example.com/hold']);
    expect(await fails(installer.deploy(space, [job({ image: 'shop:2' })]))).toContain('example.com/hold');
    expect(await uids()).toEqual(before);
    await finalize([]);
  });

  test('when the requester may patch Jobs but not create them', async () => {
    const { space, uids, before } = await installed(installer);
    await ok(
      space.apply(grant('patcher', [{ apiGroups: ['batch'], resources: ['jobs'], verbs: ['get', 'patch', 'delete'] }])),
    );
    await until(async () => (await space.kubectl('auth', 'can-i', 'patch', 'jobs', '--as=patcher')).code === 0);
    expect(await fails(installer.deploy(space, [job({ image: 'shop:2' })], '--as=patcher'))).toContain(
      'patcher may not create Jobs',
    );
    expect(await uids()).toEqual(before);
  });

  test('when the API server accepts the update', async () => {
    const suspended = { outcome: 'succeed', spec: { suspend: true } };
    const { space, uids, before } = await installed(installer, suspended);
    const scheduled = { ...suspended, pod: { nodeSelector: { disk: 'ssd' } } };
    await ok(installer.deploy(space, [job(scheduled)]));
    await ok(
      installer.deploy(space, [job({ ...scheduled, labels: { team: 'a' }, spec: { suspend: false, parallelism: 2 } })]),
    );
    expect(await space.ran()).toEqual(['shop:1']);
    expect(await uids()).toEqual(before);
  });
});

describe.concurrent.each([HELM_3, HELM_4])('under $name', (installer) => {
  test.for(['before', 'later', 'once'])(
    'a second webhook (%s) that edits the template causes no extra run',
    async (name) => {
      const { space } = await installed(installer, {}, { labels: { [name]: 'on' } });
      for (const image of ['shop:1', 'shop:2', 'shop:2']) {
        await ok(installer.deploy(space, [job({ image })]));
        await space.ran();
      }
      expect(await space.started()).toEqual(['shop:1', 'shop:2']);
      for (const { spec } of await space.jobs()) expect(spec.template.spec.containers).toHaveLength(2);
    },
  );

  test('a run in its init container is not cut short', async () => {
    const { space } = await installed(installer, {
      outcome: 'init',
      pod: { initContainers: [{ name: 'wait', image: 'wait:1' }] },
    });
    await space.running();
    await ok(installer.deploy(space, [job({ image: 'shop:2' })]));
    await space.reaches('Queued', 'shop:2');
    await space.finish('succeed');
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
    expect((await space.settled()).history[1].result).toBe('Succeeded');
  });

  test('Replace on the Namespace ends a running migration, unless the Job says Queue', async () => {
    const { space } = await installed(
      installer,
      { outcome: 'run' },
      { annotations: { 'jobgate.io/concurrency': 'Replace' } },
    );
    await space.running();
    await ok(installer.deploy(space, [job({ image: 'shop:2', annotations: { 'jobgate.io/concurrency': 'Queue' } })]));
    await space.reaches('Queued', 'shop:2');
    expect(await space.live()).toEqual(['shop:1']);
    await ok(installer.deploy(space, [job({ image: 'shop:3' })]));
    expect(await space.ran()).toEqual(['shop:1', 'shop:3']);
  });

  test('under Replace too, a rollback ends no run', async () => {
    const annotations = { 'jobgate.io/concurrency': 'Replace', 'jobgate.io/rollback': 'Run' };
    const { space } = await installed(installer, {}, { annotations });
    await ok(installer.deploy(space, [slow('shop:2')]));
    await space.running();
    await ok(installer.rollBack(space, []));
    await space.reaches('Queued', 'shop:1');
    await space.finish('succeed', 'shop:2');
    expect(await space.ran()).toEqual(['shop:1', 'shop:2', 'shop:1']);
  });
});

test.concurrent('a PUT that carries the UID of the Job it replaces reports a conflict, and its retry runs the new content', async () => {
  const { space } = await installed(APPLY_SERVER_SIDE);
  const live = await space.declared();
  live.spec.template.spec.containers[0].image = 'shop:2';
  await expect(bed.api('PUT', space.path('batch/v1', 'jobs/db-migrate'), live)).rejects.toMatchObject({ status: 409 });
  const successor = await space.declared();
  expect(await space.started()).toEqual(['shop:1']);
  await bed.api('PUT', space.path('batch/v1', 'jobs/db-migrate'), {
    ...successor,
    metadata: { ...successor.metadata, resourceVersion: undefined },
  });
  expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
});

test.concurrent.for([
  ['kubectl annotate', (space) => space.kubectl('annotate', 'job', 'db-migrate', 'jobgate.io/rerun=now')],
  [
    'a partial server-side apply',
    (space) => {
      const metadata = { annotations: { 'jobgate.io/rerun': 'now' } };
      return space.apply([object('batch/v1', 'Job', 'db-migrate', { metadata })], '--server-side');
    },
  ],
])("a rerun by %s runs, and Helm's next upgrade meets no conflict", async ([, rerun]) => {
  const { space } = await installed(HELM_4);
  await ok(rerun(space));
  expect(await space.ran()).toEqual(['shop:1', 'shop:1']);
  for (const image of ['shop:1', 'shop:2']) {
    await ok(HELM_4.deploy(space, [job({ image })]));
    await space.ran();
  }
  expect(await space.started()).toEqual(['shop:1', 'shop:1', 'shop:2']);
});

test.concurrent('a successor that is exported, edited and created again does not pass for its old content', async () => {
  const { space } = await installed(APPLY, { image: 'shop:0' });
  await ok(space.apply([job()]));
  await space.ran();
  const { metadata } = await space.declared();
  await ok(space.kubectl('delete', 'job', 'db-migrate'));
  const copy = job({ image: 'shop:2', labels: metadata.labels, annotations: metadata.annotations });
  await bed.api('POST', space.path('batch/v1', 'jobs'), copy);
  await space.ran();
  await ok(space.apply([job()]));
  expect(await space.ran()).toEqual(['shop:0', 'shop:1', 'shop:2', 'shop:1']);
});

describe('with the watch cache off', () => {
  const uncached = useBed((bed) => bed.register(), ['--watch-cache=false']);

  test.concurrent.for([HELM_3, HELM_4, APPLY, APPLY_SERVER_SIDE])('$name replaces a Job', async (installer) => {
    const space = await uncached.space();
    for (const image of ['shop:1', 'shop:2', 'shop:2', 'shop:3']) {
      await ok(installer.deploy(space, [job({ image })]));
      await space.ran();
    }
    expect(await space.started()).toEqual(['shop:1', 'shop:2', 'shop:3']);
  });
});
