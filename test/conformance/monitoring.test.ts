import { readFileSync } from 'node:fs';
import yaml from 'js-yaml';
import { describe, expect, test } from 'vitest';
import { CHART } from '../../scripts/generated.ts';
import { ROOT } from '../../src/sandbox/paths.ts';
import { exec, ok } from '../support/exec.ts';
import { post } from '../support/https.ts';
import { scrape } from '../support/metrics.ts';
import { job } from '../support/objects.ts';
import { needProgram, useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const ALERTS = `${CHART}/files/alerts.yaml`;

describe('promtool', () => {
  needProgram('promtool');

  test('accepts the alerts, and they fire when they should', async () => {
    expect((await ok(exec('promtool', ['check', 'rules', ALERTS]))).stdout).toContain('SUCCESS');
    expect((await ok(exec('promtool', ['test', 'rules', `${ROOT}/test/fixtures/alerts.test.yaml`]))).stdout).toContain(
      'SUCCESS',
    );
  });
});

describe('the alerts and the dashboard', () => {
  const bed = useBed();

  test('use only metrics and labels that jobgate or the API server really exports', async () => {
    const server = await bed.register(['--audit-interval=1s']);
    await post(server, '/mutate/jobs', '');
    const own = await until(async () => (await scrape(server)).match(/.*jobgate_audit_findings\{.*/s)?.[0]);
    await server.daemon.stop();
    await ok(bed.apply([job()], '--namespace=probe', '--dry-run=server'));
    const series = (own + (await bed.api('GET', '/metrics'))).split('\n');
    expect(series).toContainEqual(
      expect.stringMatching(/^apiserver_admission_webhook_fail_open_count\{name="migrations.jobgate.io"/),
    );

    const queries = [
      ...yaml.load(readFileSync(ALERTS, 'utf8')).groups.flatMap(({ rules }) => rules),
      ...JSON.parse(readFileSync(`${CHART}/files/dashboard.json`, 'utf8')).panels.flatMap(({ targets }) => targets),
    ].map(({ expr }) => expr);
    for (const query of queries) {
      const [name, ...others] = query.match(/\b(jobgate|apiserver|process)_\w+/g);
      const sample = (metric) => series.find((line) => line.startsWith(`${metric}{`) || line.startsWith(`${metric} `));
      for (const metric of [name, ...others]) expect(sample(metric), metric).toBeDefined();
      const labels = [...(/ by \((.*?)\)/.exec(query)?.[1].split(', ') ?? []), ...(query.match(/\w+(?==~?")/g) ?? [])];
      for (const label of labels) expect(sample(name), query).toContain(`${label}="`);
    }
  });
});
