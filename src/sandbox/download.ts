import { createHash } from 'node:crypto';
import { open } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { causeOf } from '../basics/errors.ts';
import type { Release } from './releases.ts';
import { run } from './run.ts';

const CHECKSUM_TIMEOUT_MS = 20_000;
const DOWNLOAD_TIMEOUT_MS = 15 * 60_000;
const PROGRESS_STEP_BYTES = 20 * 1024 * 1024;

/** Fetches a program from its project's own site into `folder`, checks it, and resolves to its path. */
export async function download(
  { tool, official }: Release,
  folder: string,
  mirror: string | undefined,
  progress: (line: string) => void,
): Promise<string> {
  const locate = (url: string): string => (mirror ? url.replace('https://', `${mirror.replace(/\/$/, '')}/`) : url);
  const name = basename(official.url);
  const expected = checksumFor(name, await (await get(locate(official.checksumUrl), CHECKSUM_TIMEOUT_MS)).text());

  progress(`Downloading ${tool} ${official.version}`);
  const path = await save(locate(official.url), folder, expected, progress);
  if (!official.pathInArchive) return path;
  await run('tar', ['-xzf', path, '-C', folder, official.pathInArchive]);
  return join(folder, official.pathInArchive);
}

/** Fetches a package from the archive that this machine's APT uses, and resolves to its program. Nothing is installed. */
export async function unpackFromDebian(
  { version, path, sha256, program }: NonNullable<Release['debian']>,
  folder: string,
  env: NodeJS.ProcessEnv,
  progress: (line: string) => void,
): Promise<string> {
  const archives = await run('apt-get', ['indextargets', '--no-release-info', '--format', '$(REPO_URI)'], {
    PATH: env.PATH ?? '',
  });
  const archive = archives.split('\n').find((each) => /^https?:.*\/debian\/$/.test(each));
  if (!archive) throw new Error("APT does not use Debian's archive");
  progress(`Downloading ${basename(program)} ${version} from Debian`);
  await run('dpkg-deb', ['--extract', await save(archive + path, folder, sha256, progress), folder]);
  return join(folder, program);
}

async function save(url: string, folder: string, expected: string, progress: (line: string) => void): Promise<string> {
  const response = await get(url, DOWNLOAD_TIMEOUT_MS);
  const name = basename(url);
  const path = join(folder, name);
  const hash = createHash('sha256');
  const file = await open(path, 'w');
  try {
    let received = 0;
    for await (const chunk of response.body ?? []) {
      hash.update(chunk);
      await file.writeFile(chunk);
      received += chunk.length;
      if (received % PROGRESS_STEP_BYTES < chunk.length) progress(`  ${Math.round(received / 2 ** 20)} MiB`);
    }
  } finally {
    await file.close();
  }
  if (hash.digest('hex') !== expected) throw new Error(`${name} does not match its published checksum`);
  return path;
}

async function get(url: string, timeoutMs: number): Promise<Response> {
  const response = await fetch(url, { signal: AbortSignal.timeout(timeoutMs) }).catch((error: unknown) => {
    throw new Error(`cannot fetch ${url}: ${causeOf((error instanceof Error && error.cause) || error)}`);
  });
  if (!response.ok) throw new Error(`cannot fetch ${url}: HTTP ${response.status}`);
  return response;
}

/** From a bare digest, or from lines in the format of sha256sum. */
function checksumFor(name: string, text: string): string {
  for (const line of text.split('\n')) {
    const [, digest, file] = /^([0-9a-f]{64})(?:\s+\*?(\S+))?\s*$/.exec(line) ?? [];
    if (digest && (file === undefined || file === name)) return digest;
  }
  throw new Error(`no checksum is published for ${name}`);
}
