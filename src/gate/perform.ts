import PQueue from 'p-queue';
import type { Cluster } from '../cluster/client.ts';
import { PODS } from '../cluster/kinds.ts';
import type { Judged } from './observe.ts';
import { GATE } from './pods.ts';

/** Half of the client's connections, so that reviews have the rest. */
const AT_ONCE = 16;
const WITHOUT_GATE = { spec: { schedulingGates: [{ $patch: 'delete', name: GATE }] } };

export async function carryOut(cluster: Cluster, { version: { gated: pods }, decision }: Judged): Promise<void> {
  if (decision.do === 'wait') return;
  const slots = new PQueue({ concurrency: AT_ONCE });
  const write = (pod: (typeof pods)[number]): Promise<unknown> =>
    decision.do === 'start' ? cluster.merge(PODS, pod, WITHOUT_GATE) : cluster.delete(PODS, pod, { ifUnchanged: true });
  await Promise.all(pods.map((pod) => slots.add(() => write(pod))));
}
