import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { fails, ok } from '../support/exec.ts';
import { Installation } from '../support/installation.ts';
import { APPLY, APPLY_SERVER_SIDE, HELM_3, HELM_4 } from '../support/installers.ts';
import { job, object } from '../support/objects.ts';
import { report } from '../support/reports.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';
import { addWebhook, covering } from '../support/webhook.ts';

function injectTraceId({ object }) {
  const { env = [] } = object.spec.template.spec.containers[0];
  if (env.some(({ name }) => name === 'TRACE_ID')) return {};
  const value = [...env, { name: 'TRACE_ID', value: randomUUID() }];
  return { patch: [{ op: 'add', path: '/spec/template/spec/containers/0/env', value }] };
}

const bed = useBed(async (bed) => {
  // Webhooks are called in the order of their configurations' names.
  await addWebhook(bed, 'mutating', 'a-tracer', covering('traced', 'batch', 'jobs', ['CREATE']), injectTraceId);
  await new Installation(bed).install({}, 1);
});

/** A migration, and the ConfigMap of which it mounts one key. */
function shop({ script = 'create', notes = '', version = '1.0.0', pool = '5', cpu = '100m', memory = '1Gi', ...more }) {
  const { ttl, ...options } = more;
  const labels = { 'helm.sh/chart': `shop-${version}` };
  const volume = { name: 'scripts', configMap: { name: 'scripts', items: [{ key: 'up.sql', path: 'up.sql' }] } };
  const container = {
    env: [{ name: 'POOL', value: pool }],
    resources: { requests: { cpu, memory } },
    volumeMounts: [{ name: 'scripts', mountPath: '/scripts' }],
  };
  const spec = { ttlSecondsAfterFinished: ttl };
  return [
    object('v1', 'ConfigMap', 'scripts', { metadata: { labels }, data: { 'up.sql': script, notes } }),
    job({ labels, podLabels: labels, container, pod: { volumes: [volume] }, spec, ...options }),
  ];
}

/** Resolves to the number of pods that a command made run. */
async function runsOf(space, command, isForecast = false) {
  const before = (await space.started()).length;
  await ok(command());
  // Where the installer sends no write for the Job, the run follows a moment after the command.
  if (isForecast) await until(async () => (await space.started()).length > before);
  return (await space.ran()).length - before;
}

/** Waits until the TTL controller has been refused for every Job that it has not deleted. */
function pastTtl(space) {
  return until(async () => {
    const log = readFileSync(join(bed.sandbox.folder, 'kube-controller-manager.log'), 'utf8').split('\n');
    const refusals = log.filter((line) => line.includes('outlives its TTL'));
    return (await space.jobs()).every(
      ({ metadata, spec }) =>
        spec.ttlSecondsAfterFinished === undefined ||
        refusals.some((line) => line.includes(`${space.name}/${metadata.name},`)),
    );
  });
}

/** What `check --against` says of the first Job. */
function outcomeOf({ isHelm }, before, after, policy = {}) {
  return report(after, { before, isHelm, ...policy }).jobs[0].upgrade.outcome;
}

async function conditionOf(space, type) {
  return (await space.migration())?.status.conditions.find((condition) => condition.type === type);
}

function annotate(space, ...annotations) {
  return ok(bed.kubectl('annotate', 'namespace', space.name, '--overwrite', ...annotations));
}

test.concurrent.for([HELM_3, HELM_4, APPLY, APPLY_SERVER_SIDE])(
  'a month of upgrades with $name runs what it should, as `check` says',
  async (installer) => {
    const space = await bed.space();
    const values = {};
    let isInstalled = false;
    const deploy = (changes) => installer.deploy(space, shop(Object.assign(values, changes)));
    const upgrade = async (changes) => {
      const before = isInstalled ? shop(values) : [];
      const forecast = outcomeOf(installer, before, shop({ ...values, ...changes }));
      const runs = await runsOf(space, () => deploy(changes), forecast === 'will run');
      expect([runs ? 'will run' : 'will not run', 'may run']).toContain(forecast);
      isInstalled = true;
      return runs;
    };
    const ending = (outcome, changes) => async () => {
      const result = await ok(deploy({ ...changes, outcome: 'run' }));
      await space.finish(outcome);
      return result;
    };
    const repeat = async (changes) => {
      let runs = 0;
      for (let time = 0; time < 3; time++) {
        runs += await upgrade(changes);
        await pastTtl(space);
      }
      return runs;
    };
    const reinstall = async () => {
      await ok(installer.uninstall(space, shop(values)));
      isInstalled = false;
      return upgrade({});
    };
    const rollBack = async (image) => {
      const before = shop(values);
      await upgrade({ image });
      values.image = before[1].spec.template.spec.containers[0].image;
      return runsOf(space, () => installer.rollBack(space, before));
    };

    expect({
      install: await upgrade({}),
      'a new image': await upgrade({ image: 'shop:2' }),
      'a changed variable': await upgrade({ pool: '10' }),
      'a changed script': await upgrade({ script: 'alter' }),
      'an unchanged upgrade': await upgrade({}),
      'a chart version': await upgrade({ version: '1.0.1' }),
      'a CPU request': await upgrade({ cpu: '200m' }),
      'an unused key': await upgrade({ notes: 'read me' }),
      'a run that fails': await runsOf(space, ending('fail', { image: 'shop:3' })),
      'only more memory': await runsOf(space, ending('succeed', { memory: '2Gi' })),
      'three applies with a TTL': await repeat({ image: 'shop:4', outcome: undefined, ttl: 1 }),
      'a reinstall with a TTL': await reinstall(),
      'a rollback': await rollBack('shop:5'),
      'a rollback under Run': await annotate(space, 'jobgate.io/rollback=Run').then(() => rollBack('shop:6')),
    }).toEqual({
      install: 1,
      'a new image': 1,
      'a changed variable': 1,
      'a changed script': 1,
      'an unchanged upgrade': 0,
      'a chart version': 0,
      'a CPU request': 0,
      'an unused key': 0,
      'a run that fails': 1,
      'only more memory': 1,
      'three applies with a TTL': 1,
      'a reinstall with a TTL': 1,
      'a rollback': 0,
      'a rollback under Run': 1,
    });
  },
);

describe.concurrent('turning policies on or off', () => {
  const OFF = { inputs: 'None', ignore: '', ttl: 'Honor' };
  const off = Object.fromEntries(Object.entries(OFF).map(([name, value]) => [`jobgate.io/${name}`, value]));

  test.for([HELM_3, APPLY_SERVER_SIDE])('runs nothing with $name, and takes effect', async (installer) => {
    const space = await bed.space({ annotations: off });
    const upgrade = (values) =>
      runsOf(space, () => installer.deploy(space, shop(values)).finally(() => space.settled()));
    expect([await upgrade({}), await upgrade({ script: 'unseen' })]).toEqual([1, 0]);

    await annotate(space, ...Object.keys(off).map((key) => `${key}-`));
    expect(await upgrade({ script: 'unseen' })).toBe(0);
    await until(async () => (await space.migration()).status.history[0].inputs);
    expect([await upgrade({ script: 'seen' }), await upgrade({ script: 'seen', cpu: '1' })]).toEqual([1, 0]);

    await annotate(space, ...Object.entries(off).map((entry) => entry.join('=')));
    expect([await upgrade({ script: 'seen', cpu: '1' }), await upgrade({ script: 'seen', cpu: '2' })]).toEqual([0, 1]);
  });
});

describe.concurrent('inputs', () => {
  test('a script that is edited by hand is reported as stale, until a rerun', async () => {
    const space = await bed.space({ annotations: { 'jobgate.io/inputs': 'ConfigMaps' } });
    await runsOf(space, () => APPLY.deploy(space, shop({})));
    await ok(space.kubectl('patch', 'configmap', 'scripts', '--patch={"data":{"up.sql":"alter"}}'));
    const message = expect.stringContaining(`configmaps/scripts/up.sql changed since it ran`);
    await eventually(() => conditionOf(space, 'Stale')).toMatchObject({ status: 'True', message });
    await eventually(() => space.events('MigrationStale')).toMatchObject([
      { message: expect.stringContaining(`jobgate rerun ${space.name}/db-migrate`) },
    ]);
    expect(await space.ran()).toHaveLength(1);

    const rerun = shop({ script: 'alter', annotations: { 'jobgate.io/rerun': '1' } });
    expect(await runsOf(space, () => APPLY.deploy(space, rerun))).toBe(1);
    await eventually(() => conditionOf(space, 'Stale')).toEqual(undefined);
  });

  test.for([HELM_3, APPLY_SERVER_SIDE])('a script that changes during a run queues with $name', async (installer) => {
    const space = await bed.space();
    await ok(installer.deploy(space, shop({ outcome: 'run' })));
    await space.running();
    await ok(installer.deploy(space, shop({ outcome: 'run', script: 'alter' })));
    await space.reaches('Queued');
    expect(await space.started()).toEqual(['shop:1']);
    await space.finish('succeed');
    await eventually(() => space.started()).toEqual(['shop:1', 'shop:1']);
    await space.finish('succeed');
    expect(await space.ran()).toHaveLength(2);
  });
});

describe.concurrent('jobs', () => {
  /** As Airflow's chart is without hooks: a Job that creates the first user, beside the migration. */
  const airflow = (image) => ['run-airflow-migrations', 'create-user'].map((name) => job({ name, image }));

  test.for([HELM_3, HELM_4])('an unhandled Job fails $name with a warning, and All cures it', async (installer) => {
    const space = await bed.space();
    expect(await runsOf(space, () => installer.deploy(space, airflow('airflow:1')))).toBe(2);
    const output = await fails(installer.deploy(space, airflow('airflow:2')));
    expect(output).toContain('field is immutable');
    expect(output).toMatch(/Job create-user is immutable and is not handled.*jobgate.io\/migration=true/);

    await annotate(space, 'jobgate.io/jobs=All');
    await space.ran();
    expect(await runsOf(space, () => installer.deploy(space, airflow('airflow:3')))).toBe(2);
    expect(await runsOf(space, () => installer.deploy(space, airflow('airflow:3')))).toBe(0);
    expect(await space.jobNames()).toContain('create-user');
  });

  test('a Job with a wider word is handled too', async () => {
    const space = await bed.space();
    for (const image of ['flyway:1', 'flyway:2'])
      await runsOf(space, () => space.apply([job({ name: 'flyway', image })]));
    expect(await space.ran()).toEqual(['flyway:1', 'flyway:2']);
  });
});

describe.concurrent('jobgate.io/rerun', () => {
  test('runs once, although a GitOps tool removes it again', async () => {
    const space = await bed.space();
    const sync = () => APPLY_SERVER_SIDE.deploy(space, [job()]);
    const edit = (annotation) => () => space.kubectl('annotate', 'job', 'db-migrate', annotation);
    const runs = [];
    for (const command of [sync, edit('jobgate.io/rerun=1'), edit('jobgate.io/rerun-'), sync])
      runs.push(await runsOf(space, command));
    expect(runs).toEqual([1, 1, 0, 0]);
  });
});

test.concurrent('a random variable from an earlier webhook causes no run by itself, and can be ignored', async () => {
  const space = await bed.space({ labels: { traced: 'yes' } });
  const upgrade = (options) => () => HELM_4.deploy(space, [job(options)]);
  expect([await runsOf(space, upgrade({})), await runsOf(space, upgrade({}))]).toEqual([1, 0]);
  await annotate(space, 'jobgate.io/ignore=labels,env/TRACE_ID');
  await ok(upgrade({})());
  await space.settled();
  expect(await runsOf(space, upgrade({ podLabels: { chart: '2' } }))).toBe(0);
});

describe.concurrent('check', () => {
  const nulls = job({
    podLabels: { team: null },
    container: { args: ['a', null], resources: { limits: { cpu: null, memory: '1Gi' } } },
    pod: { nodeSelector: { disk: null }, securityContext: { supplementalGroups: [null, 1] } },
  });

  test.for([HELM_3, APPLY_SERVER_SIDE])('gives the hash that $name gets for nulls', async (installer) => {
    const space = await bed.space();
    await ok(installer.deploy(space, [nulls]));
    const [{ metadata }] = await space.jobs();
    expect(report([nulls]).jobs[0].hash).toBe(metadata.labels['jobgate.io/hash']);
  });

  test('is right that Helm 3 waits only for a Job with completions', async () => {
    const space = await bed.space();
    const deploy = (name, spec) =>
      HELM_3.deploy(space, [job({ name, spec, outcome: 'run' })], '--wait', '--wait-for-jobs', '--timeout=3s');
    await ok(deploy('a-migrate', { parallelism: 1 }));
    expect(await fails(deploy('b-migrate', { parallelism: 1, completions: 1 }))).toMatch(/deadline|timed out/);
  });
});

describe.for([
  ['shares the name of the controller manager', () => {}],
  ['has a service account of its own', () => bed.sandbox.controlPlane.separateControllers()],
])('when the TTL controller %s', ([, prepare]) => {
  beforeAll(prepare);
  const spec = { ttlSecondsAfterFinished: 1 };

  test.concurrent('the latest success outlives its TTL with its run, and can still be deleted', async () => {
    const space = await bed.space();
    await runsOf(space, () => space.apply([job({ spec })]));
    await pastTtl(space);
    expect([await space.declared(), await space.names('v1', 'pods')]).toMatchObject([{ spec }, [expect.any(String)]]);
    expect(await runsOf(space, () => space.apply([job({ spec })]))).toBe(0);
    await ok(space.kubectl('delete', 'job', 'db-migrate', '--cascade=foreground'));
    expect(await runsOf(space, () => space.apply([job({ spec })]))).toBe(1);
  });

  test.concurrent.for([
    ['a run under Honor', [job({ spec })], { 'jobgate.io/ttl': 'Honor' }],
    ['a run with a moving tag', [job({ spec, image: 'shop:latest' })], {}, 'moving tag'],
    [
      'a run of a branch',
      [job({ spec, image: 'shop:main', container: { imagePullPolicy: 'Always' } })],
      {},
      'moving tag',
    ],
    ['a run with an uncounted ConfigMap', shop({ ttl: 1 }), { 'jobgate.io/inputs': 'None' }, 'ConfigMap'],
  ])('%s expires', async ([, objects, annotations, why]) => {
    const space = await bed.space({ annotations });
    await ok(space.apply(objects));
    await eventually(() => space.jobNames()).toEqual([]);
    expect(await space.started()).toHaveLength(1);
    if (why)
      await eventually(() => space.events('MigrationExpired')).toMatchObject([
        { message: expect.stringContaining(why) },
      ]);
  });
});
