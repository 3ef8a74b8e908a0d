import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { ROOT } from '../../src/sandbox/paths.ts';
import { exec } from '../support/exec.ts';
import { useFolders } from '../support/folders.ts';
import { until } from '../support/until.ts';

const parent = useFolders();

/** A process that holds a folder and a daemon. It and the daemon end by themselves if nothing stops them. */
async function hold(handler = '') {
  const script = `
    import { scratchFolder } from './src/sandbox/cleanup.ts';
    import { Daemon } from './src/sandbox/daemon.ts';
    const folder = scratchFolder(${JSON.stringify(parent())});
    const { pid } = Daemon.start('sleep', ['100'], folder + '/sleep.log');
    ${handler};
    console.log(JSON.stringify({ folder, pid }));`;
  const holder = spawn(process.execPath, ['--import=tsx', '--input-type=module', '-e', script], { cwd: ROOT });
  const { folder, pid } = JSON.parse(await once(holder.stdout, 'data'));
  // An orphan stays a zombie where the first process reaps none.
  const isRunning = async () => /^\s*[^Z\s]/.test((await exec('ps', ['-o', 'stat=', '-p', String(pid)])).stdout);
  expect([existsSync(folder), await isRunning()]).toEqual([true, true]);
  const expectNothingLeft = async () => {
    expect(existsSync(folder)).toBe(false);
    await until(async () => !(await isRunning()), 30_000);
  };
  return { holder, expectNothingLeft };
}

describe.concurrent('a process that holds a sandbox', () => {
  test.for(['SIGTERM', 'SIGINT', 'SIGHUP'])('dies of %s, and leaves no daemon and no folder', async (signal) => {
    const { holder, expectNothingLeft } = await hold();
    holder.kill(signal);
    expect(await once(holder, 'exit')).toEqual([null, signal]);
    await expectNothingLeft();
  });

  test('keeps its sandbox for as long as a handler of its own goes on', async () => {
    const { holder, expectNothingLeft } = await hold(`
      const { existsSync } = await import('node:fs');
      process.on('SIGTERM', () => setImmediate(() => process.exit(existsSync(folder) ? 7 : 1)))`);
    holder.kill('SIGTERM');
    expect(await once(holder, 'exit')).toEqual([7, null]);
    await expectNothingLeft();
  });
});
