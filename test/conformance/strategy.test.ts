import { describe, expect, test } from 'vitest';
import { HASH_VECTORS } from '../fixtures/hash-vectors.ts';
import { eventually } from '../support/eventually.ts';
import { fails, jobgate, ok } from '../support/exec.ts';
import { APPLY, APPLY_SERVER_SIDE, HELM_3, HELM_4, HELM_4_CLIENT, helm } from '../support/installers.ts';
import { deployment, job, jobQuota, object, toYaml } from '../support/objects.ts';
import { useSharedBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const bed = useSharedBed();

const SUFFIXED = expect.stringMatching(/^db-migrate-[0-9a-f]{10}$/);

describe.concurrent('which Jobs are handled', () => {
  const owner = { apiVersion: 'batch/v1', kind: 'CronJob', name: 'nightly', uid: 'a', controller: true };
  const selected = { podLabels: { run: 'a' }, spec: { manualSelector: true, selector: { matchLabels: { run: 'a' } } } };
  const argoHook = { annotations: { 'argocd.argoproj.io/hook': 'PreSync' } };
  const withMetadata = (metadata) => ({ ...job(), metadata });

  test.for([
    ['opted out', job({ labels: { 'jobgate.io/migration': 'false' } }), false],
    ['a Helm hook', job({ annotations: { 'helm.sh/hook': 'pre-upgrade' } }), false],
    ['owned by a controller', withMetadata({ name: 'db-migrate', ownerReferences: [owner] }), false],
    ['with generateName', withMetadata({ generateName: 'db-migrate-' }), false],
    ['with manualSelector', job(selected), false],
    ['an Argo CD hook from Argo CD', job(argoHook), false, 'argocd-controller'],
    ['an Argo CD hook from Helm', job(argoHook), true, 'helm'],
    ['opted in', job({ name: 'setup', labels: { 'jobgate.io/migration': 'true' } }), true],
    ['named for migrating', job({ name: 'automigrate' }), true],
    [
      'named so only by its release',
      job({ name: 'migration-test-backup', labels: { 'app.kubernetes.io/instance': 'migration-test' } }),
      false,
    ],
    ['labelled as a migration component', job({ name: 'setup', labels: { component: 'db-sync' } }), true],
    ['anything else', job({ name: 'backup' }), false],
  ])('%s', async ([, manifest, isHandled, manager = 'kubectl-create']) => {
    const args = [
      'create',
      '-f',
      '-',
      '--namespace=probe',
      '--dry-run=server',
      '--output=json',
      `--field-manager=${manager}`,
    ];
    const { stdout } = await ok(bed.run('kubectl', args, toYaml([manifest])));
    expect('jobgate.io/hash' in JSON.parse(stdout).metadata.labels).toBe(isHandled);
  });
});

// Pinned, so running this with another JOBGATE_KUBERNETES_VERSION shows that both servers give the same hash.
test.concurrent.for(HASH_VECTORS)(
  'the API server and `check` agree on the hash of $name',
  async ({ manifest, hash }) => {
    const { stdout } = await ok(bed.apply([manifest], '--namespace=probe', '--dry-run=server', '--output=name'));
    const checked = await ok(jobgate(['check', '-', '--output=json'], { input: JSON.stringify(manifest) }));
    expect(stdout).toBe(`job.batch/${manifest.metadata.name}-${hash}\n`);
    expect(JSON.parse(checked.stdout).jobs[0].hash).toBe(hash);
  },
);

describe.concurrent('a Job keeps its name and is replaced in place', () => {
  const waiter = deployment('api', { args: ['wait-for', 'job/db-migrate'] });
  const role = object('rbac.authorization.k8s.io/v1', 'Role', 'waiter', {
    rules: [{ apiGroups: ['batch'], resources: ['jobs'], resourceNames: ['db-migrate'], verbs: ['get'] }],
  });
  const flux = { labels: { 'helm.toolkit.fluxcd.io/name': 'shop' } };

  test.for([
    { why: 'a Deployment of the chart waits for it', installer: HELM_3, others: [waiter] },
    { why: 'a Role names it', installer: HELM_4_CLIENT, others: [role] },
    { why: 'the Job asks for it', installer: APPLY, options: { annotations: { 'jobgate.io/strategy': 'replace' } } },
    { why: 'the Namespace asks for it', installer: HELM_3, annotations: { 'jobgate.io/strategy': 'replace' } },
    {
      why: 'server-side apply outranks the annotation',
      installer: HELM_4,
      options: { annotations: { 'jobgate.io/strategy': 'suffix' } },
    },
    { why: 'Argo CD sends it', installer: APPLY, flags: ['--field-manager=argocd-controller'] },
    {
      why: 'Argo CD tracks it',
      installer: APPLY,
      options: { annotations: { 'argocd.argoproj.io/tracking-id': 'shop:batch/Job:x/y' } },
    },
    { why: 'Fleet sends it', installer: HELM_3, options: { labels: { 'objectset.rio.cattle.io/hash': 'abc' } } },
    {
      why: 'an ApplySet would prune it',
      installer: APPLY,
      options: { labels: { 'applyset.kubernetes.io/part-of': 'shop' } },
    },
    { why: 'Flux detects drift', installer: HELM_3, options: flux, release: { driftDetection: { mode: 'enabled' } } },
    { why: 'a quota counts Jobs', installer: HELM_3, quota: jobQuota(5) },
  ])('when $why', async ({ installer, others = [], options = {}, annotations, flags = [], quota, release }) => {
    const space = await bed.space({ annotations });
    if (quota) await space.limitJobs(quota);
    if (release) await ok(space.apply([object('helm.toolkit.fluxcd.io/v2', 'HelmRelease', 'shop', { spec: release })]));
    const labels = { ...options.labels, ...(release && { 'helm.toolkit.fluxcd.io/namespace': space.name }) };
    for (const image of ['shop:1', 'shop:2', 'shop:2']) {
      await ok(installer.deploy(space, [...others, job({ ...options, labels, image })], ...flags));
      await space.ran();
    }
    expect(await space.started()).toEqual(['shop:1', 'shop:2']);
    expect(await space.jobs()).toMatchObject([
      { metadata: { name: 'db-migrate', labels: { 'jobgate.io/name': 'db-migrate' } } },
    ]);
  });

  test('but not when Flux has drift detection off, and keeps its records elsewhere', async () => {
    const [storage, target] = [await bed.space(), await bed.space()];
    await ok(storage.apply([object('helm.toolkit.fluxcd.io/v2', 'HelmRelease', 'shop', { spec: {} })]));
    const manifest = job({ labels: { ...flux.labels, 'helm.toolkit.fluxcd.io/namespace': storage.name } });
    for (const _ of ['install', 'unchanged']) {
      await ok(HELM_3.deploy(storage, [{ ...manifest, metadata: { ...manifest.metadata, namespace: target.name } }]));
      expect(await target.ran()).toEqual(['shop:1']);
    }
    expect(await target.jobNames()).toEqual([SUFFIXED, expect.stringMatching(/-2$/)]);
  });
});

describe.concurrent('crossing between strategies', () => {
  test.for([HELM_3, HELM_4, APPLY, APPLY_SERVER_SIDE])('a Job from before jobgate, under $name', async (installer) => {
    const space = await bed.space({ enabled: false });
    await ok(installer.deploy(space, [job()]));
    await space.ran();
    await ok(bed.kubectl('label', 'namespace', space.name, 'jobgate.io/migrations=enabled'));
    await until(async () => (await space.apply([job({ name: 'schema' })], '--dry-run=server')).stderr);
    await ok(installer.deploy(space, [job()]));
    expect(await space.ran()).toEqual(['shop:1']);
    await ok(installer.deploy(space, [job({ image: 'shop:2' })]));
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
    expect(await space.jobNames()).toEqual(['db-migrate']);
  });

  test('a release moves from Helm 3 to server-side apply and back', async () => {
    const space = await bed.space();
    const steps = [
      [HELM_3, 'shop:1'],
      [HELM_4, 'shop:1'],
      [HELM_4, 'shop:2'],
      [HELM_3, 'shop:2'],
      [HELM_3, 'shop:1'],
    ];
    for (const [installer, image] of steps) {
      await ok(installer.deploy(space, [job({ image })]));
      await space.ran();
    }
    // The move to server-side apply runs the migration once more.
    expect(await space.started()).toEqual(['shop:1', 'shop:1', 'shop:2', 'shop:1']);
    await ok(HELM_3.uninstall(space, []));
    await until(async () => (await space.jobs()).length === 0, 10_000);
  });

  test.for([
    ['Helm 3 on a renamed Job', HELM_3, HELM_3, '--force'],
    ['Helm 3 on an applied Job', HELM_4, HELM_3, '--force'],
    ['Helm 4 on an applied Job', HELM_4, HELM_4_CLIENT, '--force-replace'],
  ])('a forced upgrade by %s', async ([, first, forcer, flag]) => {
    const space = await bed.space();
    await ok(first.deploy(space, [job()]));
    await space.ran();
    for (const [image, expected] of [
      ['shop:1', 1],
      ['shop:2', 2],
      ['shop:2', 2],
    ]) {
      await ok(forcer.deploy(space, [job({ image })], flag));
      expect(await space.ran()).toHaveLength(expected);
      expect(await space.jobs()).not.toEqual([]);
    }
  });
});

describe.concurrent('renamed Jobs', () => {
  test('kubectl create always runs, and the warning gives the new name', async () => {
    const space = await bed.space();
    for (const _ of [1, 2]) {
      const { stderr } = await ok(space.kubectl('create', 'job', 'db-migrate', '--image=shop:1'));
      expect(stderr).toMatch(/Warning: jobgate: Job db-migrate runs as db-migrate-[0-9a-f]{10}/);
      await space.ran();
    }
    expect(await space.started()).toEqual(['shop:1', 'shop:1']);
    await until(async () => (await space.events('MigrationRenamed')).length === 2);
  });

  test.for([HELM_3, HELM_4])('an Indexed Job with the longest names, under $name', async ({ name, strategy }) => {
    const release = 'r'.repeat(53);
    const installer = helm(name, strategy === 'suffix' ? 'helm3' : 'helm4', strategy, [], release);
    const space = await bed.space();
    const spec = {
      completionMode: 'Indexed',
      completions: 2,
      parallelism: 2,
      backoffLimitPerIndex: 1,
      maxFailedIndexes: 1,
    };
    for (const image of ['shop:1', 'shop:1', 'shop:2']) {
      await ok(installer.deploy(space, [job({ name: `${release}-migrate`, image, spec })]));
      await space.ran();
    }
    expect(await space.started()).toEqual(['shop:1', 'shop:1', 'shop:2', 'shop:2']);
  });

  test('kubectl apply --prune leaves the run that its receipt waits for', async () => {
    const space = await bed.space();
    const manifest = job({ outcome: 'run', labels: { app: 'shop' } });
    for (const _ of ['run', 'receipt']) {
      await ok(space.apply([manifest], '--prune', '--selector=app=shop', '--prune-allowlist=batch/v1/Job'));
      await space.running();
    }
    expect(await space.jobs()).toHaveLength(2);
    await space.finish('succeed');
    expect(await space.ran()).toEqual(['shop:1']);
  });

  test.for([{ suspend: true }, { parallelism: 0 }])(
    'a Job installed with %j runs once that is lifted',
    async (spec) => {
      const space = await bed.space();
      for (const manifest of [job({ spec }), job()]) await ok(HELM_3.deploy(space, [manifest]));
      expect(await space.ran()).toEqual(['shop:1']);
    },
  );

  test('a repeated upgrade retries a failed run', async () => {
    const space = await bed.space();
    for (const outcome of ['fail', 'succeed']) {
      await ok(HELM_3.deploy(space, [job({ outcome: 'run' })]));
      await space.finish(outcome);
      await space.ran();
    }
    await ok(HELM_3.deploy(space, [job({ outcome: 'run' })]));
    expect(await space.ran()).toEqual(['shop:1', 'shop:1']);
  });

  test('a failed Job that keeps its name is not retried, and the warning says how to', async () => {
    const space = await bed.space();
    await ok(APPLY_SERVER_SIDE.deploy(space, [job({ outcome: 'fail' })]));
    await space.ran();
    expect((await ok(APPLY_SERVER_SIDE.deploy(space, [job({ outcome: 'fail' })]))).stderr).toContain(
      `jobgate rerun ${space.name}/db-migrate --yes`,
    );
    expect(await space.ran()).toEqual(['shop:1']);
  });

  test('earlier content runs again after the newer run is deleted', async () => {
    const space = await bed.space();
    for (const image of ['shop:1', 'shop:2']) {
      await ok(space.apply([job({ image })]));
      await space.ran();
    }
    await until(async () => (await space.jobs()).some(({ metadata }) => metadata.annotations['jobgate.io/superseded']));
    const newer = (await space.jobs()).find(({ metadata }) => metadata.annotations['jobgate.io/sequence'] === '2');
    await ok(space.kubectl('delete', 'job', newer.metadata.name));
    await ok(space.apply([job()]));
    expect(await space.ran()).toEqual(['shop:1', 'shop:2', 'shop:1']);
  });
});

describe.concurrent('clean-up', () => {
  test('keeps three runs and one receipt', async () => {
    const space = await bed.space();
    for (const version of [1, 2, 3, 4, 5, 5, 5]) {
      await ok(HELM_3.deploy(space, [job({ image: `shop:${version}` })]));
      await space.ran();
    }
    const kept = async () =>
      (await space.jobs())
        .map(({ metadata, spec }) => `${metadata.labels['jobgate.io/role']} ${spec.template.spec.containers[0].image}`)
        .sort();
    await eventually(kept).toEqual(['receipt shop:5', 'run shop:3', 'run shop:4', 'run shop:5']);
  });

  test('removes the runs of a Job that the release no longer declares, in progress or not, but not one to keep', async () => {
    const space = await bed.space();
    const kept = job({ name: 'kept-migrate', annotations: { 'helm.sh/resource-policy': 'keep' } });
    await ok(HELM_3.deploy(space, [job(), job({ name: 'slow-migrate', outcome: 'run' }), kept]));
    await space.running();
    await ok(HELM_3.deploy(space, [deployment('api')]));
    const declared = async () => (await space.jobs()).map(({ metadata }) => metadata.labels['jobgate.io/name']);
    await eventually(declared).toEqual(['kept-migrate']);
  });

  test('removes the runs of a Job that the release has moved to another namespace', async () => {
    const [space, other] = [await bed.space(), await bed.space()];
    const moved = job();
    moved.metadata.namespace = other.name;
    for (const manifest of [job(), moved]) await ok(HELM_3.deploy(space, [manifest]));
    await eventually(() => space.jobs()).toEqual([]);
    expect(await other.ran()).toEqual(['shop:1']);
  });

  test("deleting a stuck upgrade's record leaves its migration running", async () => {
    const space = await bed.space();
    const slow = job({ outcome: 'run' });
    for (const objects of [[], [slow]]) await ok(HELM_3.deploy(space, [deployment('api'), ...objects]));
    const pod = await space.running();
    await ok(space.kubectl('delete', 'secret', 'sh.helm.release.v1.shop.v2'));
    await ok(HELM_3.deploy(space, [deployment('api'), slow]));
    expect((await space.running()).metadata.uid).toBe(pod.metadata.uid);
    await space.finish('succeed');
    expect(await space.ran()).toEqual(['shop:1']);
  });

  test('an uninstall removes a run in progress, even with --keep-history', async () => {
    const space = await bed.space();
    await ok(HELM_3.deploy(space, [job({ outcome: 'run' })]));
    await space.running();
    await ok(bed.run('helm3', ['uninstall', 'shop', '--keep-history', `--namespace=${space.name}`]));
    await eventually(() => space.jobs(), 10_000).toEqual([]);
  });
});

test.concurrent('a full quota refuses a first Job as it would without jobgate', async () => {
  const space = await bed.space();
  await space.limitJobs(jobQuota(0));
  expect(await fails(HELM_3.deploy(space, [job()]))).toContain('exceeded quota');
});
