import { readdir, readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { causeOf, codeOf } from '../basics/errors.ts';
import { type Manifest, readManifests } from './read.ts';
import { decodeText, EncodingError } from './text.ts';

export interface FileManifest extends Manifest {
  file: string;
}

export interface FileProblem {
  file: string;
  line?: number;
  cause: string;
}

const CAUSES: Record<string, string> = { ENOENT: 'no such file', EACCES: 'permission denied' };

/** Reads files, the manifests in folders, and `-`. One that is broken does not keep the rest from being read. */
export async function loadManifests(paths: string[]): Promise<{ manifests: FileManifest[]; problems: FileProblem[] }> {
  const manifests: FileManifest[] = [];
  const problems: FileProblem[] = [];
  for (const path of (await Promise.all([...new Set(paths)].map(filesAt))).flat()) {
    const file = path === '-' ? '<stdin>' : path;
    try {
      const found = readManifests(decodeText(await (path === '-' ? buffer(process.stdin) : readFile(path))));
      for (const manifest of found.manifests) manifests.push({ file, ...manifest });
      for (const problem of found.problems) problems.push({ file, ...problem });
    } catch (error) {
      problems.push({
        file,
        line: error instanceof EncodingError ? error.line : undefined,
        cause: CAUSES[codeOf(error)] ?? causeOf(error),
      });
    }
  }
  return { manifests, problems };
}

async function filesAt(path: string): Promise<string[]> {
  try {
    if (path === '-' || !(await stat(path)).isDirectory()) return [path];
    const files = await readdir(path, { recursive: true });
    return files
      .filter((file) => /\.(ya?ml|json)$/i.test(file))
      .sort()
      .map((file) => join(path, file));
  } catch {
    // Reading it will fail too, and name the cause.
    return [path];
  }
}
