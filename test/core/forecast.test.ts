// `check --against` beside what the server then does with the same two sets of manifests.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { SEEDED } from '../support/arbitraries.ts';
import { ok } from '../support/exec.ts';
import { APPLY, APPLY_SERVER_SIDE, HELM_3, HELM_4 } from '../support/installers.ts';
import { configMap, deployment, job } from '../support/objects.ts';
import { report } from '../support/reports.ts';
import { useSharedBed } from '../support/suite.ts';

const bed = useSharedBed();

const SETTINGS = {
  image: ['shop:1', 'shop:2'],
  chart: ['1', '2'],
  cpu: ['1', '2'],
  script: ['a', 'b'],
  retries: [0, 3],
  rerun: [undefined, 'again'],
  optOut: [undefined, 'false'],
  hasWaiter: [false, true],
};

function manifests({ name, image, chart, cpu, script, retries, rerun, optOut, hasWaiter }) {
  const waiter = { ...deployment('api', { args: [`job/${name}`] }) };
  waiter.spec.replicas = 0;
  return [
    { ...configMap('sql'), data: { script } },
    ...(hasWaiter ? [waiter] : []),
    job({
      name,
      image,
      labels: { 'jobgate.io/migration': optOut },
      annotations: { 'jobgate.io/rerun': rerun },
      podLabels: { chart },
      container: { envFrom: [{ configMapRef: { name: 'sql' } }], resources: { requests: { cpu } } },
      spec: { backoffLimit: retries },
    }),
  ];
}

const FIRST = Object.fromEntries(Object.entries(SETTINGS).map(([key, [value]]) => [key, value]));
const flipped = (settings, keys) => ({
  ...settings,
  ...Object.fromEntries(keys.map((key) => [key, SETTINGS[key].find((value) => value !== settings[key])])),
});
const some = (maxLength) => fc.subarray(Object.keys(SETTINGS), { maxLength });
const upgrades = fc.record({
  installer: fc.constantFrom(HELM_3, HELM_4, APPLY, APPLY_SERVER_SIDE),
  name: fc.constantFrom('db-migrate', 'db-migrate', 'db-migrate', 'flyway', 'create-user'),
  policy: fc.record({
    inputs: fc.constantFrom('None', 'ConfigMaps'),
    ignore: fc.constantFrom([], ['labels', 'resources']),
    jobs: fc.constantFrom('Migrations', 'All'),
  }),
  given: some(2),
  changed: some(2),
});

const plain = { name: 'db-migrate', policy: {}, given: [] };
const cases = [
  { ...plain, installer: HELM_3, changed: ['hasWaiter'] },
  { ...plain, installer: APPLY, changed: ['hasWaiter', 'image'] },
  { ...plain, installer: HELM_4, name: 'create-user', changed: ['image'] },
  ...fc.sample(upgrades, { seed: SEEDED.seed, numRuns: Number(process.env.FORECAST_RUNS ?? 25), unbiased: true }),
];

test.concurrent.for(cases)('$installer.name: $name with $given, changing $changed (%#)', async (each) => {
  const { installer, name, policy, given, changed } = each;
  const first = { ...flipped(FIRST, given), name };
  const [before, after] = [first, flipped(first, changed)].map(manifests);
  const assumed = { isHelm: installer.isHelm };
  const [{ upgrade }] = report(after, { before, ...assumed, ...policy }).jobs;

  const annotations = Object.fromEntries(
    Object.entries(policy).map(([key, value]) => [`jobgate.io/${key}`, String(value)]),
  );
  const space = await bed.space({ annotations });
  const deploy = async (objects) => {
    const result = await installer.deploy(space, objects);
    // An installer may send no write for a run that is due, and this ends with that run.
    await bed.jobgate('wait', '-n', space.name);
    return { result, runs: (await space.ran()).length };
  };
  const installed = await deploy(before);
  await ok(installed.result);
  const { result, runs } = await deploy(after);

  const outcome = result.code !== 0 ? 'will fail' : runs > installed.runs ? 'will run' : 'will not run';
  expect(outcome, `${upgrade.reason}\n${result.output}`).toBe(upgrade.outcome);
});
