// `check --live` says what turning jobgate on would do, and the server then does that.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { SKIP_SCHEMA_CHECK } from '../support/bed.ts';
import { fails, ok } from '../support/exec.ts';
import { HELM_3 } from '../support/installers.ts';
import { deployment, job } from '../support/objects.ts';
import { isWrite, startProxy } from '../support/proxy.ts';
import { useSharedBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const bed = useSharedBed();

test('it forecasts the next upgrade, before and after the label, and writes nothing', async () => {
  const space = await bed.space({ enabled: false });
  const release = [
    deployment('api'),
    job(),
    job({ name: 'schema', image: 'gone:1' }),
    job({ name: 'report', image: 'report:1' }),
  ];
  await ok(HELM_3.deploy(space, release));
  await space.ran();
  await ok(space.kubectl('delete', 'job', 'schema'));
  const proxy = await startProxy(bed);
  const writes = [];
  proxy.fault = (call, _, forward) => forward(void (isWrite(call) && writes.push(call.url)));
  const check = async () => {
    const { stdout } = await ok(
      bed.jobgate('check', '--live', '-n', space.name, '-ojson', `--kubeconfig=${proxy.kubeconfig}`),
    );
    const { jobs, steps } = JSON.parse(stdout);
    return { jobs: jobs.map(({ name, handled, upgrade }) => `${name} ${handled} ${upgrade.outcome}`).sort(), steps };
  };
  const labelling = 'in the pod template of Deployment/api, add the label jobgate.io/wait-for: db-migrate';
  const { jobs, steps } = await check();
  expect(jobs).toEqual(['db-migrate true will not run', 'report false will not run', 'schema true will run']);
  expect(steps).toEqual([`kubectl label namespace ${space.name} jobgate.io/migrations=enabled`, labelling]);

  await ok(bed.kubectl(...steps[0].split(' ').slice(1)));
  await until(async () =>
    (await space.apply([job({ name: 'probe-migrate' })], '--dry-run=server')).stderr.includes('jobgate'),
  );
  await ok(HELM_3.deploy(space, release));
  expect((await space.ran()).slice(3)).toEqual(['gone:1']);
  expect(await check()).toEqual({ jobs: jobs.with(2, 'schema true will not run'), steps: [labelling] });
  expect(writes).toEqual([]);
});

test('it finds a hook that left no Job, and offers no value that was tried already', async () => {
  const space = await bed.space();
  const hook = { 'helm.sh/hook': 'pre-install', 'helm.sh/hook-delete-policy': 'hook-succeeded' };
  const chart = bed.chart([deployment('api'), job(), job({ name: 'schema', annotations: hook })]);
  const values = { podLabels: {}, global: { podLabels: {} } };
  writeFileSync(join(chart, 'values.yaml'), JSON.stringify(values));
  const tried = '--set=podLabels.jobgate\\.io/wait-for=db-migrate';
  await ok(bed.run('helm3', ['install', 'shop', chart, '-n', space.name, '--disable-openapi-validation', tried]));
  const { stdout } = await ok(bed.jobgate('check', '--live', '-n', space.name, '-ojson'));
  expect(JSON.parse(stdout).steps).toEqual([
    `kubectl annotate namespace ${space.name} jobgate.io/run-when=Changed`,
    expect.stringMatching(/^for Deployment\/api, .* --set 'global.podLabels/),
  ]);
});

test('its steps stop a hook from running on every upgrade, and then there are none', async () => {
  const space = await bed.space();
  const env = [
    { name: 'RELEASE_REVISION', value: '{{ .Release.Revision }}' },
    { name: 'RUN', value: '7{{ randAlphaNum 16 }}x' },
  ];
  const labels = { 'jobgate.io/migration': '{{ index .Values.setupJob.labels `jobgate.io/migration` }}' };
  const chart = bed.chart([
    job({ name: 'setup', labels, annotations: { 'helm.sh/hook': 'pre-install,pre-upgrade' }, container: { env } }),
  ]);
  writeFileSync(join(chart, 'values.yaml'), JSON.stringify({ setupJob: { labels: {} } }));
  const deploy = (...flags) =>
    ok(bed.run('helm3', ['upgrade', '--install', 'shop', chart, '-n', space.name, SKIP_SCHEMA_CHECK, ...flags]));
  const check = async () => JSON.parse((await ok(bed.jobgate('check', '--live', '-n', space.name, '-ojson'))).stdout);
  for (const _ of [1, 2]) await deploy();

  const { steps } = await check();
  const value = 'setupJob.labels.jobgate\\.io/migration=true';
  expect(steps).toEqual([
    `kubectl annotate namespace ${space.name} jobgate.io/run-when=Changed`,
    `kubectl annotate namespace ${space.name} jobgate.io/ignore=labels,resources,scheduling,env/RELEASE_REVISION,env/RUN`,
    expect.stringContaining(`--set-string '${value}'`),
  ]);
  for (const step of steps.slice(0, 2)) await ok(bed.kubectl(...step.split(' ').slice(1)));
  await deploy('--set-string', value);
  const before = await space.ran();
  await deploy('--set-string', value);
  expect([await space.ran(), (await check()).steps]).toEqual([before, []]);
});

test.for([
  [['--live'], 'takes --namespace'],
  [['--live', '-n', 'nowhere'], 'does not exist'],
  [[], 'give files'],
])('%j is refused', async ([args, words]) => {
  expect(await fails(bed.jobgate('check', ...args))).toContain(words);
});
