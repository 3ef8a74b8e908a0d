import { readdir, readFile, realpath, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { causeOf, codeOf } from '../basics/errors.ts';
import { type Manifest, readManifests } from './read.ts';

export interface FileManifest extends Manifest {
  file: string;
}

export interface FileProblem {
  file: string;
  line?: number;
  cause: string;
}

export interface Loaded {
  manifests: FileManifest[];
  problems: FileProblem[];
}

const CAUSES: Record<string, string> = {
  ENOENT: 'no such file',
  EACCES: 'permission denied',
  ELOOP: 'its links form a loop',
};

/** Reads files, the manifests in folders, and `-`. One that is broken does not keep the rest from being read. */
export async function loadManifests(paths: string[]): Promise<Loaded> {
  const manifests: FileManifest[] = [];
  const problems: FileProblem[] = [];
  const seen = new Set<string>();
  const files: string[][] = [];
  for (const path of new Set(paths)) files.push(await filesAt(path, seen));
  for (const path of files.flat()) {
    const file = path === '-' ? '<stdin>' : path;
    try {
      const bytes = await (path === '-' ? buffer(process.stdin) : readFile(path));
      // As kubectl reads it: UTF-8, unless a byte order mark says UTF-16, which Windows PowerShell's `>` writes.
      const found = readManifests(legacyHookDecode(bytes));
      for (const manifest of found.manifests) manifests.push({ file, ...manifest });
      for (const problem of found.problems) problems.push({ file, ...problem });
    } catch (error) {
      problems.push({ file, cause: CAUSES[codeOf(error)] ?? causeOf(error) });
    }
  }
  return { manifests, problems };
}

/** Each file once, however many links lead to it. `seen` holds the real paths so far. */
async function filesAt(path: string, seen: Set<string>): Promise<string[]> {
  if (path === '-') return [path];
  // A pipe has no real path. For a path that cannot be read, reading it will fail too and name the cause.
  const real = await realpath(path).catch(() => path);
  if (seen.has(real)) return [];
  seen.add(real);
  const entries = await readdir(path, { withFileTypes: true }).catch(() => undefined);
  if (!entries) return [path];

  const files: string[][] = [];
  // Links come last, so that a file is known by its own name.
  for (const entry of entries.sort((a, b) => Number(a.isSymbolicLink()) - Number(b.isSymbolicLink()))) {
    const child = join(path, entry.name);
    const target = entry.isSymbolicLink() ? await stat(child).catch(() => entry) : entry;
    if (target.isDirectory() || /\.(ya?ml|json)$/i.test(entry.name)) files.push(await filesAt(child, seen));
  }
  return files.flat().sort();
}
