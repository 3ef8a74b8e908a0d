import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { afterAll, afterEach, beforeAll, beforeEach, expect, inject } from 'vitest';
import { Bed } from './bed.ts';
import { until } from './until.ts';

export const tools = inject('tools');

/** Skips the tests of this file or block, with the reason. */
export function skipBecause(reason: string | undefined | false) {
  if (reason) beforeEach(({ skip }) => skip(reason));
  return Boolean(reason);
}

export function needTools() {
  return !skipBecause(inject('unavailable'));
}

/** Gives a file or a block a sandbox of its own. */
export function useBed(prepare: (bed: Bed) => Promise<unknown> = async () => {}, apiServerFlags: string[] = []): Bed {
  return use(async (bed) => prepare(await bed.start(tools, apiServerFlags)));
}

/**
 * The sandbox that many files share, with the chart's defaults and two replicas. A test may do anything in the
 * namespaces that it makes, and must not disturb jobgate or the control plane.
 */
export function useSharedBed(prepare: (bed: Bed) => Promise<unknown> = async () => {}): Bed {
  return use((bed) => prepare(bed.join(tools, inject('shared'))));
}

function use(prepare: (bed: Bed) => Promise<unknown>): Bed {
  const bed = new Bed();
  if (!needTools()) return bed;
  beforeAll(async () => void (await prepare(bed)));
  afterEach(({ task }) => {
    if (task.result?.state === 'fail' && bed.sandbox) console.error(complaints(bed));
  });
  afterAll(async () => {
    try {
      if (bed.sandbox) await expectNothingStuck(bed);
    } finally {
      await bed.stop();
    }
  });
  return bed;
}

/** A Job renamed under server-side apply would be listed but not found, and would hold its namespace for ever. */
async function expectNothingStuck(bed: Bed) {
  const isOwn = ({ namespace }) => bed.prefix === 'case' || namespace.startsWith(bed.prefix);
  const listed = async () =>
    (await bed.api('GET', '/apis/batch/v1/jobs')).items.map(({ metadata }) => metadata).filter(isOwn);
  const missing = [];
  const jobs = await listed();
  for (const { namespace, name, uid } of jobs) {
    if (!(await bed.find(`/apis/batch/v1/namespaces/${namespace}/jobs/${name}`))) missing.push(uid);
  }
  // Clean-up may have removed one since it was listed.
  expect((await listed()).filter(({ uid }) => missing.includes(uid))).toEqual([]);

  // As the namespace controller does. Deleting each namespace itself would cost a hundred calls.
  for (const namespace of new Set(jobs.map(({ namespace }) => namespace))) {
    await bed.api('DELETE', `/apis/batch/v1/namespaces/${namespace}/jobs`, { propagationPolicy: 'Background' });
  }
  await until(async () => !(await listed()).some(({ uid }) => jobs.some((job) => job.uid === uid)));
}

/** What jobgate complained of lately, since its logs go with the sandbox. */
function complaints(bed: Bed) {
  const lines = bed.logLines().filter((line) => /^{"level":"(warn|error)"/.test(line));
  return lines.sort().slice(-15).join('\n');
}

/** For programs that the sandbox does not fetch. As with the control plane, CI may not go without. */
export function needProgram(name: string) {
  const isInstalled = process.env.PATH.split(delimiter).some((folder) => existsSync(join(folder, name)));
  if (!isInstalled && process.env.CI === 'true') throw new Error(`CI needs ${name}`);
  return !skipBecause(!isInstalled && `${name} is not on PATH`);
}
