import { once } from 'node:events';
import { createServer } from 'node:https';
import { issue } from '../../src/certs/issue.ts';
import type { Bed } from './bed.ts';
import type { Space } from './space.ts';
import { until } from './until.ts';

const NODE = 'stand-in';

/**
 * Stands in for the part of a kubelet that the API server fetches logs from. A container's log names its image, and
 * ends without a newline once the container has ended.
 */
export async function serveLogs(bed: Bed) {
  const server = createServer(await issue(['127.0.0.1'], 1), async (request, response) => {
    const { pathname, searchParams } = new URL(request.url, 'https://127.0.0.1');
    const [, , namespace, name, container] = pathname.split('/');
    const read = () => bed.api('GET', `/api/v1/namespaces/${namespace}/pods/${name}`);
    const { containers, initContainers = [] } = (await read()).spec;
    const { image } = [...containers, ...initContainers].find((each) => each.name === container);
    response.write(`\u001b[1m${image}\u001b[0m\tbegan\n`);
    if (searchParams.has('follow')) await until(async () => (await read()).status.phase !== 'Running');
    const { phase } = (await read()).status;
    response.end(searchParams.has('previous') ? 'Crashed' : phase === 'Running' ? '' : phase);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  bed.onStop(() => server.close().closeAllConnections());
  const status = {
    addresses: [{ type: 'InternalIP', address: '127.0.0.1' }],
    daemonEndpoints: { kubeletEndpoint: { Port: server.address().port } },
  };
  await bed.api('POST', '/api/v1/nodes', { metadata: { name: NODE }, status });
}

/** Only a pod on a node has logs. Such a pod is not deleted until it has ended, so this is done on demand. */
export async function schedulePods(space: Space) {
  for (const { metadata, spec } of await space.list('v1', 'pods')) {
    if (spec.nodeName || metadata.deletionTimestamp) continue;
    const binding = { metadata: { name: metadata.name }, target: { name: NODE } };
    await space.bed
      .api('POST', space.path('v1', `pods/${metadata.name}/binding`), binding)
      .catch((error) => ([404, 409].includes(error.status) ? undefined : Promise.reject(error)));
  }
}
