import { readdirSync, rmdirSync } from 'node:fs';
import { join } from 'node:path';

const TIMEOUT_MS = 30_000;
const POLL_MS = 20;

/** Removes the cgroups of these containers once their processes have died. It blocks, so it also works on exit. */
export function removeCgroups(containerIds: string[]) {
  const deadline = performance.now() + TIMEOUT_MS;
  for (const cgroup of find('/sys/fs/cgroup', containerIds)) {
    while (!tryToRemove(cgroup)) {
      if (performance.now() > deadline) throw new Error(`${cgroup} still has processes`);
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, POLL_MS);
    }
  }
}

function find(folder: string, names: string[]): string[] {
  try {
    return readdirSync(folder, { withFileTypes: true })
      .filter((entry) => entry.isDirectory())
      .flatMap(({ name }) => (names.includes(name) ? join(folder, name) : find(join(folder, name), names)));
  } catch (error) {
    // Other programs' cgroups come and go.
    if (error.code === 'ENOENT') return [];
    throw error;
  }
}

function tryToRemove(cgroup: string) {
  try {
    rmdirSync(cgroup);
  } catch (error) {
    if (error.code === 'EBUSY') return false;
    if (error.code !== 'ENOENT') throw error;
  }
  return true;
}
