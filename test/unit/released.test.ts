// What users of the released version rely on. A failure here is a broken promise, so mend the code and not the fixture.
import { readFileSync } from 'node:fs';
import { Command } from 'commander';
import yaml from 'js-yaml';
import { describe, expect, onTestFinished, test } from 'vitest';
import { CHART } from '../../scripts/generated.ts';
import { CHECKS } from '../../src/audit/audit.ts';
import { flawOf, validityOf } from '../../src/certs/identity.ts';
import { dataOf, keysFrom } from '../../src/certs/rotation.ts';
import { addServeFlags } from '../../src/commands/serve-flags.ts';
import { contentHash } from '../../src/migrations/content/hash.ts';
import { runWithoutPods } from '../../src/migrations/run.ts';
import { ACTIONS } from '../../src/reconcile/reporter.ts';
import { findForeignWrite, noteIn } from '../../src/releases/notes.ts';
import { Jobgate } from '../../src/sandbox/jobgate.ts';
import { jobgate, ok } from '../support/exec.ts';
import { useFolders } from '../support/folders.ts';
import { post } from '../support/https.ts';
import { scrape } from '../support/metrics.ts';
import { job, review } from '../support/objects.ts';
import { released } from '../support/released.ts';

const folder = useFolders();
const interfaces = released('interfaces');

describe('stored Jobs', () => {
  const jobs = released('jobs');
  const read = (story) => jobs[story].map(runWithoutPods).sort((a, b) => a.sequence - b.sequence);

  test('runs and their receipt', () => {
    const [first, second, receipt] = read('receipt');
    const stamp = { release: { namespace: 'receipt', name: 'shop' }, revision: 1, recordUid: expect.any(String) };
    expect(first).toMatchObject({ role: 'run', hash: contentHash(job()), isSuffixed: true, isSuperseded: true, stamp });
    expect(second).toMatchObject({ role: 'run', sequence: 2, isSuperseded: false });
    expect(receipt).toMatchObject({ role: 'receipt', hash: second.hash, runUid: second.uid, sequence: 3 });
  });

  test('a receipt that waits', () => {
    const [running, receipt] = read('waiting');
    expect(receipt).toMatchObject({ role: 'receipt', runUid: running.uid, stamp: undefined });
  });

  test("a rollback's placeholder", () => {
    expect(read('rollback').map(({ role }) => role)).toEqual(['run', 'run', 'placeholder']);
  });

  test.for(['replaced', 'applied'])('a %s Job has the hash of its live content', (story) => {
    expect(read(story)).toMatchObject([{ role: 'run', isSuffixed: false, hash: contentHash(jobs[story][0]) }]);
  });
});

test('the certificate Secret is read whole, and written back the same', () => {
  const { data } = released('certificate');
  const keys = keysFrom(data);
  expect(keys.authorities).toHaveLength(2);
  for (const pair of [keys.serving, keys.next]) {
    expect(flawOf(pair, ['jobgate.jobgate-system.svc'], validityOf(pair.cert).from)).toBeUndefined();
  }
  expect(dataOf(keys)).toMatchObject(data);
});

test('notes are read, and a claim is found under its name', async () => {
  const stored = released('notes');
  const [claim, handover] = stored.map(noteIn);
  expect(handover).toMatchObject({
    kind: 'handover',
    bundle: { namespace: 'cattle-fleet-system', name: 'shop' },
    release: { namespace: 'shop', name: 'new' },
  });
  const cluster = { get: async (_, { name }) => stored.find(({ metadata }) => metadata.name === name) };
  const record = { uid: claim.recordUid, secret: { metadata: { name: 'record' } } };
  expect(await findForeignWrite(cluster, 'jobgate-system', [record])).toContain('tenant');
});

test('the flags of serve keep their defaults and variables', () => {
  const { options } = addServeFlags(new Command());
  const defaults = options.map((flag) => [flag.long, flag.defaultValueDescription ?? flag.defaultValue ?? null]);
  expect(Object.fromEntries(defaults)).toMatchObject(interfaces.serve);
  for (const { long, envVar } of options)
    expect(envVar).toBe(`JOBGATE_${long.slice(2).toUpperCase().replaceAll('-', '_')}`);
});

test.for(Object.entries(interfaces.commands))('the command %s keeps its flags', async ([command, flags]) => {
  const { stdout } = await ok(jobgate([command, '--help']));
  for (const flag of [`jobgate ${command}`, ...flags]) expect(stdout).toContain(flag);
});

test('routes and metrics stay', async () => {
  const server = await Jobgate.start(folder(), []);
  onTestFinished(() => server.daemon.stop());
  for (const route of interfaces.routes) {
    expect(await post(server, route, review(job(), { operation: 'CONNECT' })), route).toMatchObject({ status: 200 });
  }
  const text = await scrape(server);
  for (const [name, type] of Object.entries(interfaces.metrics)) expect(text).toContain(`# TYPE ${name} ${type}`);
  const { rule, outcome, action, check } = interfaces.metricLabels;
  for (const name of rule) for (const value of outcome) expect(text).toContain(`{rule="${name}",outcome="${value}"}`);
  expect(ACTIONS).toEqual(expect.arrayContaining(action));
  expect(CHECKS.map(({ name }) => name)).toEqual(expect.arrayContaining(check));
});

test('chart values keep their defaults', () => {
  expect(yaml.load(readFileSync(`${CHART}/values.yaml`, 'utf8'))).toMatchObject(released('chart/values'));
});
