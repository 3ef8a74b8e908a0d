// Watches the ConfigMaps and Secrets that may be inputs, or records of Helm. Only their metadata is read.

import { once } from 'node:events';
import PQueue from 'p-queue';
import type { Logger } from 'pino';
import type { Grants } from '../admission/grants.ts';
import type { Cluster } from '../cluster/client.ts';
import { follow } from '../cluster/follow.ts';
import { type Kind, metadataOf } from '../cluster/kinds.ts';
import type { KubeObject } from '../cluster/metadata.ts';

/** There may be thousands of these watches, and each restart is a request. */
const SILENCE_MS = 20 * 60_000;
/** Reviews share the connections with these lists. */
const LISTS_AT_ONCE = 2;

export interface SourceWatch {
  kinds: Kind[];
  /** The namespaces that jobgate has its rights in, or a fixed list. `undefined` in that stands for the whole cluster. */
  places: Grants | (string | undefined)[];
  onObject(kind: Kind, object: KubeObject, seenAs: string): void;
}

export async function watchSources(
  cluster: Cluster,
  { kinds, places, onObject }: SourceWatch,
  log: Logger,
  signal: AbortSignal,
): Promise<void> {
  const watches = new Map<string | undefined, AbortController>();
  const lists = new PQueue({ concurrency: LISTS_AT_ONCE });
  const start = (namespace: string | undefined, priority = 1): void => {
    const watch = new AbortController();
    watches.set(namespace, watch);
    for (const kind of kinds) {
      const follower = {
        kind: metadataOf(kind),
        query: { namespace },
        silenceMs: SILENCE_MS,
        onObject: onObject.bind(undefined, kind),
      };
      const list = (): Promise<void> =>
        new Promise(
          (done) => void follow(cluster, { ...follower, onListed: done, onBroken: done }, log, watch.signal).then(done),
        );
      void lists.add(list, { priority });
    }
  };
  const stop = (namespace: string | undefined): void => {
    watches.get(namespace)?.abort();
    watches.delete(namespace);
  };

  const grants = Array.isArray(places) ? undefined : places.on('granted', start).on('revoked', stop);
  for (const namespace of Array.isArray(places) ? places : places.namespaces) start(namespace, 0);
  if (!signal.aborted) await once(signal, 'abort');
  grants?.off('granted', start).off('revoked', stop);
  for (const namespace of watches.keys()) stop(namespace);
}
