// A flood of Job writes from one service account, on an API server with few seats.
import { fromFiles } from '../../src/cluster/credentials.ts';
import { Transport } from '../../src/cluster/transport.ts';
import { EVERYTHING } from './agent.ts';
import type { Bed } from './bed.ts';
import { ok } from './exec.ts';
import { grant, job, object } from './objects.ts';

/** So few that the writers take every seat of the level that service accounts share. */
export const FEW_SEATS = ['--max-requests-inflight=30', '--max-mutating-requests-inflight=20'];

/** Resolves to how many Jobs were stored, and to how many of those jobgate did not handle. */
export async function floodWithJobs(bed: Bed, writers: number, writesEach: number) {
  const space = await bed.space();
  const account = object('v1', 'ServiceAccount', 'ci', { metadata: { namespace: space.name } });
  await ok(bed.apply([account, ...grant(`system:serviceaccount:${space.name}:ci`, EVERYTHING, 'ClusterRole')]));
  const credentials = fromFiles([await bed.kubeconfigOf(space.name, 'ci')]);
  const result = { stored: 0, unchecked: 0 };
  const write = async (_, writer) => {
    const transport = new Transport(credentials);
    for (let turn = 0; turn < writesEach; turn++) {
      const body = JSON.stringify(job({ name: `migrate-w${writer}-t${turn}`, spec: { suspend: true } }));
      const call = {
        method: 'POST',
        path: space.path('batch/v1', 'jobs?fieldManager=kubectl'),
        headers: { 'content-type': 'application/json' },
        body,
      };
      const { metadata } = JSON.parse(await transport.send(call, 120_000));
      result.stored++;
      if (!metadata.labels['jobgate.io/hash']) result.unchecked++;
    }
  };
  await Promise.all(Array.from({ length: writers }, write));
  return result;
}
