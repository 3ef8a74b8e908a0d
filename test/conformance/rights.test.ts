// Under the chart's defaults, jobgate's rights in a namespace come and go with that namespace's label.

import { describe, expect, test } from 'vitest';
import { GRANT } from '../../src/admission/grants.ts';
import { eventually } from '../support/eventually.ts';
import { ok } from '../support/exec.ts';
import { HOME, Installation } from '../support/installation.ts';
import { HELM_4, MAIN_INSTALLERS } from '../support/installers.ts';
import { grant, inputs, job, object, READING, slow } from '../support/objects.ts';
import { app, migration, rollout } from '../support/rollout.ts';
import { Space, stateOf } from '../support/space.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';
import { addWebhook, covering } from '../support/webhook.ts';

const bed = useBed(async (bed) => {
  await Promise.all([installation.install({}, 1), bed.sandbox.addScheduler()]);
});
const installation = new Installation(bed);

const LABEL = 'jobgate.io/migrations';
const enable = (space, value: string | null = 'enabled') =>
  bed.api('PATCH', `/api/v1/namespaces/${space.name}`, { metadata: { labels: { [LABEL]: value } } });

async function mayReadSecrets(space) {
  return (
    (await space.kubectl('auth', 'can-i', 'get', 'secrets', `--as=system:serviceaccount:${HOME}:jobgate`)).code === 0
  );
}

describe.concurrent('the label', () => {
  test.for(MAIN_INSTALLERS)('is all that the next upgrade by $name needs', async (installer) => {
    const space = await bed.space({ enabled: false });
    const release = (image, sql?) => [...inputs(sql), job({ ...READING, image })];
    await ok(installer.deploy(space, release('shop:1')));
    await space.ran();
    expect(await mayReadSecrets(space)).toBe(false);

    await enable(space);
    await ok(installer.deploy(space, release('shop:2')));
    await space.settled();
    await ok(installer.deploy(space, release('shop:2', 'ALTER')));
    expect([await space.ranAtLeast(3), await mayReadSecrets(space)]).toEqual([['shop:1', 'shop:2', 'shop:2'], true]);
  });

  test('may come in the same apply as the Job and its application', async () => {
    const space = new Space(bed, 'at-once');
    const namespace = object('v1', 'Namespace', space.name, { metadata: { labels: { [LABEL]: 'enabled' } } });
    await ok(space.apply([namespace, migration('shop:1'), app('shop:1', { replicas: 1 })]));
    await eventually(() => rollout(space)).toEqual(['shop:1 gated']);
    await space.finish('succeed');
    await eventually(() => rollout(space)).toEqual(['shop:1 bound']);
  });

  test('takes the rights with it, once nothing waits', async () => {
    const space = await bed.space();
    for (const image of ['shop:1', 'shop:2']) {
      await ok(HELM_4.deploy(space, [slow(image)]));
      await space.running('shop:1');
    }
    await enable(space, null);
    for (const image of ['shop:1', 'shop:2']) {
      expect(await mayReadSecrets(space)).toBe(true);
      await space.finish('succeed', image);
    }
    await eventually(() => mayReadSecrets(space)).toEqual(false);
    expect([await space.ran(), stateOf(await space.declared())]).toEqual([['shop:1', 'shop:2'], 'Complete']);

    await enable(space);
    await ok(HELM_4.deploy(space, [job({ image: 'shop:3' })]));
    expect((await space.reaches('Succeeded', 'shop:3')).history).toHaveLength(3);
  });

  test('brings back a binding that someone deletes', async () => {
    const space = await bed.space();
    await until(() => ok(space.kubectl('delete', 'rolebinding', GRANT)));
    await eventually(() => space.names('rbac.authorization.k8s.io/v1', 'rolebindings')).toEqual([GRANT]);
  });

  test('changes nothing where another policy refuses the binding', async () => {
    const entry = covering('locked', 'rbac.authorization.k8s.io', 'rolebindings', ['CREATE']);
    await addWebhook(bed, 'validating', 'no-bindings', entry, () => ({ allowed: false }));
    const space = await bed.space({ enabled: false, labels: { locked: 'yes' } });
    await until(async () => (await space.apply(grant('someone', []), '--dry-run=server')).code !== 0);
    await enable(space);
    expect((await ok(space.apply([job()]))).stderr).toContain('is not handled: jobgate lacks a permission');
    expect([await space.ran(), await space.jobNames()]).toEqual([['shop:1'], ['db-migrate']]);
  });
});

test.concurrent("with Helm's records in a namespace that is not enabled, all runs and the loss is said once", async () => {
  const [records, space] = [await bed.space({ enabled: false }), await bed.space()];
  const deploy = (image, outcome?) => {
    const objects = [migration(image, { outcome }), app(image, { replicas: 1 })];
    return ok(
      HELM_4.deploy(
        records,
        objects.map((each) => ({ ...each, metadata: { ...each.metadata, namespace: space.name } })),
      ),
    );
  };
  await deploy('shop:1');
  await eventually(() => rollout(space)).toEqual(['shop:1 bound']);
  await deploy('shop:2', 'run');
  await eventually(() => rollout(space)).toEqual(['shop:1 bound', 'shop:2 gated']);
  await space.finish('succeed');
  await eventually(() => rollout(space)).toEqual(['shop:2 bound']);
  const message = expect.stringContaining(`in namespace ${records.name}. To let jobgate read its Secrets, enable`);
  expect(await space.events('MigrationRecordsUnread')).toMatchObject([{ count: 1, message }]);

  await enable(records);
  await eventually(async () => (await space.migration('shop-db-migrate')).status.conditions.length).toEqual(1);
  expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
});

test('a new selector moves the rights, and an uninstall leaves no binding', async () => {
  const [old, fresh] = [await bed.space(), await bed.space({ enabled: false, labels: { tier: 'db' } })];
  await until(() => mayReadSecrets(old));
  await installation.upgrade({ migrations: { namespaceSelector: { matchLabels: { tier: 'db' } } } });
  await eventually(() => Promise.all([old, fresh].map(mayReadSecrets))).toEqual([false, true]);
  expect(installation.log()).not.toMatch(/a watch broke.*(jobs|pods|namespaces)/);
  await installation.uninstall();
  await eventually(() => fresh.names('rbac.authorization.k8s.io/v1', 'rolebindings')).toEqual([]);
});
