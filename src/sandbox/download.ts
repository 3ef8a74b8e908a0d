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
  const response = await get(locate(official.url), DOWNLOAD_TIMEOUT_MS);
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
  if (!official.pathInArchive) return path;
  await run('tar', ['-xzf', path, '-C', folder, official.pathInArchive]);
  return join(folder, official.pathInArchive);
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
