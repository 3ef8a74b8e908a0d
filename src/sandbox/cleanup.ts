import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onExit } from 'signal-exit';

const chores = new Set<() => void>();

// Node's own exit event does not come when a signal ends the process.
onExit(() => {
  // Newest first, so that a process is stopped before its folder goes.
  for (const chore of [...chores].reverse()) chore();
});

/** Runs `chore` when this process ends, by any cause but SIGKILL, unless the returned function was called first. */
export function atExit(chore: () => void): () => void {
  chores.add(chore);
  return () => chores.delete(chore);
}

export function removeFolder(folder: string): void {
  rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
}

/** A private folder that lasts no longer than this process. */
export function scratchFolder(parent: string = tmpdir()): string {
  const folder = mkdtempSync(join(parent, 'jobgate-'));
  atExit(() => removeFolder(folder));
  return folder;
}
