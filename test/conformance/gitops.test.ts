// What test/controllers shows with the real Argo CD and kustomize-controller, as the requests that they send.

import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { request } from 'node:https';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { describe, expect, test } from 'vitest';
import { isQueued } from '../support/behaviours.ts';
import { accountFor } from '../support/controller.ts';
import { ok } from '../support/exec.ts';
import { Installation } from '../support/installation.ts';
import { inputs, job, READING } from '../support/objects.ts';
import { useBed } from '../support/suite.ts';

let token: string;
const bed = useBed(async (bed) => {
  await new Installation(bed).install({}, 1);
  token = JSON.parse(readFileSync(await accountFor(bed, 'kube-system', 'argocd-manager'), 'utf8')).users[0].user.token;
});

const ARGO_CD = 'argocd-controller';
const FLUX = 'kustomize-controller';
const CHANGES = 'jobgate.io/changes';

const pathIn = (space, name = 'db-migrate') => space.path('batch/v1', `jobs/${name}`);
const live = (space) => bed.api('GET', pathIn(space));

function forceApply(space, manager: string, manifest: object, query = '') {
  const path = `${pathIn(space)}?fieldManager=${manager}&force=true${query}`;
  return bed.api('PATCH', path, manifest, { 'content-type': 'application/apply-patch+yaml' });
}

/** Both tools write only if a dry run's result differs from the live Job. Resolves to that difference, if any. */
async function diff(space, manager: string, manifest: object) {
  const comparable = ({ metadata: { labels, annotations }, spec }) => ({ labels, annotations, spec });
  const before = await live(space);
  const predicted = await forceApply(space, manager, manifest, '&dryRun=All');
  const after = await live(space);
  // The leader may write the status between the two looks.
  if (before.metadata.resourceVersion !== after.metadata.resourceVersion) return diff(space, manager, manifest);
  const isSame = JSON.stringify(comparable(predicted)) === JSON.stringify(comparable(after));
  return isSame ? undefined : predicted;
}

describe.concurrent.each([ARGO_CD, FLUX])('under the dry runs and forced applies of %s', (manager) => {
  async function deployed(manifest: object, namespace = {}) {
    const space = await bed.space(namespace);
    await ok(space.apply(inputs()));
    await forceApply(space, manager, manifest);
    return space;
  }

  /** The dry run shows the change without making it, and once it is applied there is no more to see. */
  async function sync(space, manifest: object) {
    const { uid } = (await live(space)).metadata;
    const { metadata } = await diff(space, manager, manifest);
    // Argo CD drops from the result every field that its own manager does not own.
    const own = metadata.managedFields.find((entry) => entry.manager === manager && entry.operation === 'Apply');
    expect(own.fieldsV1['f:metadata']['f:annotations']).toHaveProperty([`f:${CHANGES}`]);
    expect(metadata.annotations[CHANGES]).toBeTruthy();
    expect((await live(space)).metadata.uid).toBe(uid);
    await forceApply(space, manager, manifest);
    expect(await diff(space, manager, manifest)).toBeUndefined();
  }

  test('a new image, a changed script and an ignored change each show once', async () => {
    const space = await deployed(job(READING));
    await space.ran();
    await sync(space, job({ ...READING, image: 'shop:2' }));
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
    await ok(space.apply(inputs('CREATE TABLE b')));
    await sync(space, job({ ...READING, image: 'shop:2' }));
    expect(await space.ran()).toEqual(['shop:1', 'shop:2', 'shop:2']);
    const relabelled = job({ ...READING, image: 'shop:2', podLabels: { chart: '2' } });
    await sync(space, relabelled);
    expect(await space.ran()).toHaveLength(3);
    // Argo CD's ordinary diff wants every field of the manifest in the live Job.
    expect(await live(space)).toMatchObject(relabelled);
  });

  test('a commit during a run is accepted, looks unfinished, and is no drift before or after', async () => {
    const spec = { parallelism: 1, completions: 1 };
    const space = await deployed(job({ outcome: 'run', spec }));
    await space.running();
    const next = job({ image: 'shop:2', outcome: 'succeed', spec });
    await sync(space, next);
    await forceApply(space, manager, next);
    // Flux takes a Job that has a start time for one that is under way.
    await isQueued(space, 'shop:2');
    expect((await live(space)).status).not.toHaveProperty('startTime');
    await space.finish('succeed');
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
    expect(await diff(space, manager, next)).toBeUndefined();
  });

  test('`jobgate rerun` leaves nothing to correct', async () => {
    const space = await deployed(job());
    await space.ran();
    await ok(bed.jobgate('rerun', `${space.name}/db-migrate`, '--yes'));
    expect(await space.ran()).toEqual(['shop:1', 'shop:1']);
    expect(await diff(space, manager, job())).toBeUndefined();
  });
});

// Its sync would send no write for this Job, so a difference in the dry run would last for ever.
test.concurrent("Argo CD's server-side diff sees no changed script in a Job that it applies client-side", async () => {
  const space = await bed.space();
  await ok(space.apply([...inputs(), job(READING)], `--field-manager=${ARGO_CD}`));
  await space.settled();
  await ok(space.apply(inputs('CREATE TABLE b')));
  await space.reaches('NotRun');
  const changesIn = async (manifest) =>
    (await forceApply(space, ARGO_CD, manifest, '&dryRun=All')).metadata.annotations[CHANGES];
  expect(await changesIn(job(READING))).toBeUndefined();
  expect(await changesIn(job({ ...READING, image: 'shop:2' }))).toContain('image');
});

describe.concurrent('Argo CD on a remote cluster, with label tracking and Replace=true', () => {
  /** It sends no field manager and no annotation. Only its user and its user agent say who it is. */
  async function replace(space, manifest, attempts = 3) {
    const { controlPlane, folder } = bed.sandbox;
    const existing = await bed.find(pathIn(space));
    const labels = { 'app.kubernetes.io/instance': 'shop' };
    const metadata = { ...manifest.metadata, labels, resourceVersion: existing?.metadata.resourceVersion };
    const call = request(controlPlane.server + (existing ? pathIn(space) : space.path('batch/v1', 'jobs')), {
      method: existing ? 'PUT' : 'POST',
      ca: readFileSync(join(folder, 'ca.crt')),
      headers: {
        authorization: `Bearer ${token}`,
        'content-type': 'application/json',
        'user-agent': 'argocd-application-controller/v0.0.0',
      },
    });
    const [response] = await once(call.end(JSON.stringify({ ...manifest, metadata })), 'response');
    const stored = await json(response);
    // The leader has written the status meanwhile, and Argo CD would sync again.
    if (stored.reason === 'Conflict' && attempts > 1) return replace(space, manifest, attempts - 1);
    expect(stored.kind, stored.message).toBe('Job');
    return { stored };
  }

  test('a Job keeps its name, and runs once per content', async () => {
    const space = await bed.space();
    expect((await replace(space, job())).stored.metadata.name).toBe('db-migrate');
    for (const image of ['shop:1', 'shop:2', 'shop:2']) {
      await space.ran();
      await replace(space, job({ image }));
    }
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
  });

  test('a hook is left alone', async () => {
    const annotations = { 'argocd.argoproj.io/hook': 'PreSync' };
    const { metadata } = (await replace(await bed.space(), job({ annotations }))).stored;
    expect(metadata.name).toBe('db-migrate');
    expect(Object.keys({ ...metadata.labels, ...metadata.annotations }).join()).not.toContain('jobgate.io');
  });

  test('a commit during a run is queued', async () => {
    const space = await bed.space();
    await replace(space, job({ outcome: 'run' }));
    await space.running();
    await replace(space, job({ image: 'shop:2' }));
    await isQueued(space, 'shop:2');
    expect(await space.started()).toEqual(['shop:1']);
    await space.finish('succeed');
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
  });
});
