// The key of the digests of Secrets. It is kept beside the token, but unlike the token it never leaves that place.
import { link, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { codeOf } from '../basics/errors.ts';
import type { Cluster } from '../cluster/client.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { SECRETS } from '../cluster/kinds.ts';
import { shared } from '../cluster/lookup.ts';
import type { NamespacedRef } from '../cluster/metadata.ts';
import { newToken } from './identity.ts';

const NAME = 'input-key';

/** Read afresh each time, so that every replica has the same one even after it was lost and made again. */
export function inputKeyIn(home: NamespacedRef | string): (cluster: Cluster) => Promise<string> {
  return (cluster) =>
    shared(cluster, NAME, () => (typeof home === 'string' ? fromFolder(home) : fromSecret(cluster, home)));
}

async function fromSecret(cluster: Cluster, ref: NamespacedRef): Promise<string> {
  let secret = await cluster.get(SECRETS, ref);
  if (secret && !secret.data?.[NAME]) {
    const written = await cluster
      .patch(SECRETS, secret, { data: { [NAME]: btoa(newToken()) } })
      .catch(ignoreStatus(409));
    secret = written ?? (await cluster.get(SECRETS, ref));
  }
  const key = secret?.data?.[NAME];
  if (!key) throw new Error(`the Secret ${ref.name} does not hold one`);
  return key;
}

async function fromFolder(folder: string): Promise<string> {
  const path = join(folder, NAME);
  const existing = await readFile(path, 'utf8').catch(ignoreCode('ENOENT'));
  if (existing) return existing;
  // A link either fails or makes the whole file appear, so replicas that share the folder agree.
  const draft = `${path}.${process.pid}.${performance.now()}`;
  await writeFile(draft, newToken(), { mode: 0o600 });
  await link(draft, path)
    .catch(ignoreCode('EEXIST'))
    .finally(() => rm(draft));
  return readFile(path, 'utf8');
}

function ignoreCode(code: string): (error: unknown) => undefined {
  return (error) => {
    if (codeOf(error) !== code) throw error;
  };
}
