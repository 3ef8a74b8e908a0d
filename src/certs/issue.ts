import { randomBytes } from 'node:crypto';
import { isIP } from 'node:net';
import type { KeyPair } from './identity.ts';

const DAY_MS = 86_400_000;
/** The API server's clock may be behind ours. */
const BACKDATE_MS = 3_600_000;

export interface Issued extends KeyPair {
  ca: string;
}

/** A new CA and one serving certificate. The CA's key is thrown away, so it can never sign another. */
export async function issue(hosts: string[], days: number): Promise<Issued> {
  // Loaded on demand: most starts find their certificate ready.
  const { generate } = (await import('selfsigned')).default;
  const now = Date.now();
  const options = {
    keyType: 'ec' as const,
    algorithm: 'sha256',
    notBeforeDate: new Date(now - BACKDATE_MS),
    notAfterDate: new Date(now + days * DAY_MS),
  };
  const ca = await generate([{ name: 'commonName', value: `jobgate-ca-${randomBytes(4).toString('hex')}` }], {
    ...options,
    extensions: [
      { name: 'basicConstraints', cA: true, critical: true },
      { name: 'keyUsage', keyCertSign: true, critical: true },
    ],
  });
  const altNames = hosts.map((host) =>
    isIP(host) ? { type: 7 as const, ip: host } : { type: 2 as const, value: host },
  );
  const leaf = await generate([{ name: 'commonName', value: 'jobgate' }], {
    ...options,
    ca: { key: ca.private, cert: ca.cert },
    extensions: [
      { name: 'basicConstraints', cA: false },
      { name: 'keyUsage', digitalSignature: true, critical: true },
      { name: 'extKeyUsage', serverAuth: true },
      { name: 'subjectAltName', altNames },
    ],
  });
  return { ca: `${ca.cert.trim()}\n`, cert: `${leaf.cert.trim()}\n`, key: `${leaf.private.trim()}\n` };
}
