import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { causeOf } from '../basics/errors.ts';
import { pause } from '../basics/pause.ts';
import { flawOf, type Identity, isToken, newToken } from './identity.ts';
import { issue } from './issue.ts';

/** Nothing renews these, so they last. */
const VALID_DAYS = 3650;
/** File events are lost when the kubelet swaps a mounted Secret, so the files are polled. */
const POLL_MS = 1000;

/** Reads the certificate in a folder, after generating it if the folder has none. It must be valid for `hosts`. */
export async function openDirectory(directory: string, hosts: string[]): Promise<Identity> {
  try {
    if (!(await read(directory, 'tls.crt')) && !(await read(directory, 'tls.key'))) await generate(directory, hosts);
    // In a read-only folder, the token lasts as long as the process.
    const token = newToken();
    await writeFile(join(directory, 'token'), token, { flag: 'wx', mode: 0o600 }).catch(() => undefined);
    return await readIdentity(directory, hosts, token);
  } catch (error) {
    throw new Error(`cannot use the certificate in ${directory}: ${causeOf(error)}`);
  }
}

/** Yields each usable change to the folder. */
export async function* changesIn(
  directory: string,
  hosts: string[],
  first: Identity,
  log: Logger,
  signal: AbortSignal,
): AsyncGenerator<Identity> {
  let current = first;
  let lastCause: string | undefined;
  for (await pause(POLL_MS, signal); !signal.aborted; await pause(POLL_MS, signal)) {
    try {
      const found = await readIdentity(directory, hosts, current.token ?? newToken());
      lastCause = undefined;
      if (isDeepStrictEqual(found, current)) continue;
      current = found;
      yield found;
    } catch (error) {
      if (causeOf(error) !== lastCause) log.warn({ cause: causeOf(error) }, 'keeping the certificate already loaded');
      lastCause = causeOf(error);
    }
  }
}

async function generate(directory: string, hosts: string[]): Promise<void> {
  const { ca, cert, key } = await issue([...new Set(['localhost', '127.0.0.1', ...hosts])], VALID_DAYS);
  await mkdir(directory, { recursive: true });
  await writeFile(join(directory, 'tls.key'), key, { mode: 0o600 });
  await writeFile(join(directory, 'ca.crt'), ca);
  await writeFile(join(directory, 'tls.crt'), cert);
}

async function readIdentity(directory: string, hosts: string[], fallbackToken: string): Promise<Identity> {
  const [cert, key, ca, stored] = await Promise.all(
    ['tls.crt', 'tls.key', 'ca.crt', 'token'].map((file) => read(directory, file)),
  );
  if (cert === undefined || key === undefined)
    throw new Error(`${cert === undefined ? 'tls.crt' : 'tls.key'} is missing`);
  const flaw = flawOf({ cert, key }, hosts, Date.now());
  if (flaw) throw new Error(flaw);
  const token = stored?.trim() ?? fallbackToken;
  if (!isToken(token)) throw new Error('the file token must hold 32 to 63 lowercase letters and digits');
  return { cert, key, caBundle: ca ?? cert, token };
}

async function read(directory: string, file: string): Promise<string | undefined> {
  return readFile(join(directory, file), 'utf8').catch((error: NodeJS.ErrnoException) => {
    if (error.code !== 'ENOENT') throw error;
    return undefined;
  });
}
