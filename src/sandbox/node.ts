// The sandbox's one Node, and the part of a kubelet that the API server fetches logs from.
import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { pause } from '../basics/pause.ts';
import { issue } from '../certs/issue.ts';
import type { Cluster } from '../cluster/client.ts';
import { kind, PODS } from '../cluster/kinds.ts';

export const NODE = 'stand-in';

const NODES = kind('v1', 'nodes', {});
const ROOM = { cpu: '10000', memory: '100Ti', 'ephemeral-storage': '100Ti', pods: '10000' };
const FOLLOW_POLL_MS = 100;

export async function addNode(cluster: Cluster, signal: AbortSignal): Promise<void> {
  const server = createServer(await issue(['127.0.0.1'], 365), (request, response) => {
    serveLog(cluster, request, response, signal).catch(() => response.destroy());
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  signal.addEventListener('abort', () => server.close().closeAllConnections());
  const status = {
    capacity: ROOM,
    allocatable: ROOM,
    conditions: [{ type: 'Ready', status: 'True' }],
    addresses: [{ type: 'InternalIP', address: '127.0.0.1' }],
    daemonEndpoints: { kubeletEndpoint: { Port: (server.address() as AddressInfo).port } },
  };
  const node = {
    metadata: { name: NODE, labels: { 'kubernetes.io/hostname': NODE, 'kubernetes.io/os': 'linux' } },
    status,
  };
  // The API server taints a new Node as not ready, and the controller that would undo that does not run here.
  await cluster.patch(NODES, await cluster.create(NODES, node), { spec: { taints: null } });
}

/** A container's log names its image in bold, and ends with its pod's phase and no newline once it has ended. */
async function serveLog(
  cluster: Cluster,
  request: IncomingMessage,
  response: ServerResponse,
  signal: AbortSignal,
): Promise<void> {
  const { pathname, searchParams } = new URL(request.url ?? '', 'https://127.0.0.1');
  const [, , namespace, name = '', container] = pathname.split('/');
  let pod = await cluster.get(PODS, { namespace, name });
  const all = [...(pod?.spec.containers ?? []), ...(pod?.spec.initContainers ?? [])];
  response.write(`\u001b[1m${all.find((each) => each.name === container)?.image}\u001b[0m\tbegan\n`);
  while (searchParams.has('follow') && pod?.status?.phase === 'Running' && !response.destroyed && !signal.aborted) {
    await pause(FOLLOW_POLL_MS, signal);
    pod = await cluster.get(PODS, { namespace, name });
  }
  const phase = pod?.status?.phase;
  response.end(searchParams.has('previous') ? 'Crashed' : phase === 'Running' ? '' : phase);
}
