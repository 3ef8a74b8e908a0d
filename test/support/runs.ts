// Facts for the pure decisions about migration Jobs.
import { contentHash } from '../../src/migrations/content/hash.ts';
import { runOf } from '../../src/migrations/run.ts';
import { suffixed, waiting } from '../../src/migrations/shapes.ts';
import { job } from './objects.ts';

export const RELEASE = { namespace: 'shop', name: 'shop' };

export function record(revision: number, status = 'superseded', uid = `record-${revision}`) {
  return { release: RELEASE, revision, status, uid, secret: { metadata: {} } };
}

/** A renamed Job. Its UID is `run-<sequence>`. */
export function run(
  sequence: number,
  { image = 'shop:1', state = 'Complete', role = 'run', revision = 0, standsFor = 0, annotations = {} } = {},
) {
  const declared = job({ image });
  const shaped = suffixed(role === 'run' ? declared : waiting(declared), {
    hash: contentHash(declared),
    role,
    earlier: [{ sequence: sequence - 1 }],
    record: revision ? record(revision) : undefined,
    standsFor: standsFor ? { uid: `run-${standsFor}` } : undefined,
  });
  const metadata = {
    ...shaped.metadata,
    uid: `run-${sequence}`,
    creationTimestamp: '2026-01-01T00:00:00Z',
    annotations: { ...shaped.metadata.annotations, ...annotations },
  };
  return runOf({ ...shaped, metadata, status: { conditions: [{ type: state, status: 'True' }] } });
}
