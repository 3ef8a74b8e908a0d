// Without its key or its permission, jobgate counts no Secret. That runs nothing, blocks nothing, and is reported.
import { expect, test } from 'vitest';
import { ok } from '../support/exec.ts';
import { HOME, Installation } from '../support/installation.ts';
import { HELM_4 } from '../support/installers.ts';
import { job, object } from '../support/objects.ts';
import { useBed } from '../support/suite.ts';

const bed = useBed(() => installation.install({}, 1));
const installation = new Installation(bed);
const release = (url) => [
  object('v1', 'Secret', 'database', { stringData: { url } }),
  job({ container: { envFrom: [{ secretRef: { name: 'database' } }] } }),
];

test('a lost key is made anew, and counts from then on', async () => {
  const space = await bed.space();
  await ok(HELM_4.deploy(space, release('old')));
  await space.ran();
  await bed.api('PATCH', `/api/v1/namespaces/${HOME}/secrets/jobgate-certs`, { data: { 'input-key': null } });
  await ok(HELM_4.deploy(space, release('old')));
  await space.settled();
  expect(await space.ran()).toHaveLength(1);
  await ok(HELM_4.deploy(space, release('new')));
  expect(await space.ranAtLeast(2)).toHaveLength(2);
});

test('a Secret that may not be read is no change', async () => {
  const space = await bed.space();
  await ok(HELM_4.deploy(space, release('old')));
  await space.ran();
  await installation.upgrade({ migrations: { readHelmRecords: false } });
  await installation.restart();
  expect((await ok(HELM_4.deploy(space, release('new')))).stderr).toContain('cannot read the Secret database');
  expect(await space.ran()).toHaveLength(1);
});
