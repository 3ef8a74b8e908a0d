import { NODE } from '../../src/sandbox/node.ts';
import type { Space } from './space.ts';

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
