import { gzipSync } from 'node:zlib';
import { object } from './objects.ts';

/** A Helm release record. A Buffer is taken as the packed payload. */
export function releaseRecord(
  release: string,
  payload: object | Buffer,
  { revision = 1, status = 'deployed', namespace = undefined } = {},
) {
  const packed = Buffer.isBuffer(payload) ? payload : gzipSync(JSON.stringify(payload));
  return object('v1', 'Secret', `sh.helm.release.v1.${release}.v${revision}`, {
    metadata: { namespace, labels: { owner: 'helm', name: release, status, version: String(revision) } },
    type: 'helm.sh/release.v1',
    data: { release: Buffer.from(packed.toString('base64')).toString('base64') },
  });
}

export function bundlePayload(bundle: string, manifest = '', deployed = '2026-01-01T00:00:00Z') {
  const annotations = { 'fleet.cattle.io/bundle-id': bundle, 'fleet.cattle.io/agent-namespace': 'cattle-fleet-system' };
  return { manifest, info: { last_deployed: deployed }, chart: { metadata: { annotations } } };
}

/** Fits in a Secret, and unpacks to 640 MiB. */
export function bomb(): Buffer {
  return Buffer.concat(Array(40).fill(gzipSync(Buffer.alloc(16 * 2 ** 20, ' '))));
}
