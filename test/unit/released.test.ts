// The interfaces that users of each release rely on. Each one stays as it was, or the changelog gives its upgrade step.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Command } from 'commander';
import yaml from 'js-yaml';
import { describe, expect, onTestFinished, test } from 'vitest';
import { CHART } from '../../scripts/generated.ts';
import { CHECKS } from '../../src/audit/audit.ts';
import { addServeFlags } from '../../src/commands/serve-flags.ts';
import { CODES } from '../../src/migrations/report/forecast/codes.ts';
import { ACTIONS } from '../../src/reconcile/reporter.ts';
import { Jobgate } from '../../src/sandbox/jobgate.ts';
import { ROOT } from '../../src/sandbox/paths.ts';
import { jobgate, ok } from '../support/exec.ts';
import { useFolders } from '../support/folders.ts';
import { post } from '../support/https.ts';
import { scrape } from '../support/metrics.ts';
import { job, review, toYaml } from '../support/objects.ts';
import { RELEASES, released, withAnyWords } from '../support/released.ts';

const folder = useFolders();
const CHANGELOG = readFileSync(join(ROOT, 'CHANGELOG.md'), 'utf8');

/** Less what the changelog names. */
function promised(names: string[]): string[] {
  return names.filter((name) => !CHANGELOG.includes(`\`${name}\``));
}

function promisedOf(values: object, path = ''): object {
  const kept = Object.entries(values).filter(([key]) => promised([path + key]).length > 0);
  const isNested = (value) => value?.constructor === Object;
  return Object.fromEntries(
    kept.map(([key, value]) => [key, isNested(value) ? promisedOf(value, `${path}${key}.`) : value]),
  );
}

describe.for(RELEASES)('since %s', (commit) => {
  const interfaces = released(`${commit}/interfaces`);

  test('the flags of serve keep their defaults and variables', () => {
    const { options } = addServeFlags(new Command());
    const defaults = options.map((flag) => [flag.long, flag.defaultValueDescription ?? flag.defaultValue ?? null]);
    expect(Object.fromEntries(defaults)).toMatchObject(promisedOf(interfaces.serve));
    for (const { long, envVar } of options)
      expect(envVar).toBe(`JOBGATE_${long.slice(2).toUpperCase().replaceAll('-', '_')}`);
  });

  test.for(Object.entries(interfaces.commands))('the command %s keeps its flags', async ([command, flags]) => {
    const { stdout } = await ok(jobgate([command, '--help']));
    for (const flag of [`jobgate ${command}`, ...promised(flags)]) expect(stdout).toContain(flag);
  });

  test('routes and metrics stay', async () => {
    const server = await Jobgate.start(folder(), []);
    onTestFinished(() => server.daemon.stop());
    for (const route of interfaces.routes) {
      expect(await post(server, route, review(job(), { operation: 'CONNECT' })), route).toMatchObject({ status: 200 });
    }
    const text = await scrape(server);
    // This one needs a cluster, and monitoring.test.ts looks for it there.
    const { jobgate_missing_permissions: _, ...metrics } = interfaces.metrics;
    for (const [name, type] of Object.entries(metrics)) expect(text).toContain(`# TYPE ${name} ${type}`);
    const { rule, outcome, action, check } = interfaces.metricLabels;
    for (const name of rule)
      for (const value of promised(outcome)) expect(text).toContain(`{rule="${name}",outcome="${value}"}`);
    expect(ACTIONS).toEqual(expect.arrayContaining(promised(action)));
    expect(CHECKS.map(({ name }) => name)).toEqual(expect.arrayContaining(promised(check)));
  });
});

test.for(['4b3d916/values', '2c15591/values'])('the chart keeps the defaults of %s', (values) => {
  expect(yaml.load(readFileSync(`${CHART}/values.yaml`, 'utf8'))).toMatchObject(promisedOf(released(values)));
});

describe('check', () => {
  const { before, after, printed } = released('2c15591/check');
  const check = (...flags) => {
    const earlier = join(folder(), 'before.yaml');
    writeFileSync(earlier, toYaml(before));
    return jobgate(['check', '-', `--against=${earlier}`, '--ttl=Honor', '--inputs=None', '--ignore=', ...flags], {
      input: toYaml(after),
    });
  };

  test('keeps the fields of its JSON', async () => {
    const report = JSON.parse((await ok(check('--output=json'))).stdout);
    expect(report).toMatchObject({ jobs: withAnyWords(printed.jobs.map((each) => promisedOf(each))), errors: [] });
    expect(report.warnings).toEqual(
      expect.arrayContaining(withAnyWords(printed.warnings).map((each) => expect.objectContaining(each))),
    );
  });

  test('keeps the codes of its warnings', () => {
    expect(CODES).toEqual(expect.arrayContaining(released('2c15591/interfaces').warningCodes));
  });

  test.for([
    [[], 0],
    [['--strict'], 1],
    [['--no-such-flag'], 2],
    [['no-such-file.yaml'], 2],
  ])('with %j exits with %i', async ([flags, status]) => {
    expect((await check(...flags)).code).toBe(status);
  });
});

test.for(['audit', 'status', 'resume', 'logs a/b', 'rerun a/b', 'skip a/b', 'retire a/b'])(
  '%s exits with 2 when it has no cluster',
  async (command) => {
    expect((await jobgate(command.split(' '))).code).toBe(2);
  },
);
