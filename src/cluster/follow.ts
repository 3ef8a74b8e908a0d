import type { Logger } from 'pino';
import { causeOf } from '../basics/errors.ts';
import { backoffMs, pause } from '../basics/pause.ts';
import type { Cluster, Query } from './client.ts';
import { hasStatus } from './errors.ts';
import type { Kind } from './kinds.ts';
import type { KubeObject } from './metadata.ts';

const SILENCE_MS = 75_000;
const MAX_BACKOFF_MS = 15_000;

export interface Follower<T extends KubeObject> {
  kind: Kind<T>;
  query: Query;
  /** Called for each object listed, added, changed or deleted. */
  onObject(object: T, seenAs: 'listed' | 'changed' | 'deleted'): void;
  /** Called after each full list, since deletions before it may have been missed. */
  onListed?(): void;
  onBroken?(): void;
  silenceMs?: number;
}

/** Lists and then watches until the signal aborts, through resets, 410 and silence. Keeps no objects. */
export async function follow<T extends KubeObject>(
  cluster: Cluster,
  { kind, query, onObject, onListed, onBroken, silenceMs = SILENCE_MS }: Follower<T>,
  log: Logger,
  signal: AbortSignal,
): Promise<void> {
  const scoped = cluster.with({ signal });
  let version: string | undefined;
  let failures = 0;
  while (!signal.aborted) {
    try {
      if (version === undefined) {
        let listed = '';
        for await (const page of scoped.pages(kind, query)) {
          for (const object of page.items) onObject(object, 'listed');
          listed = page.version;
        }
        version = listed;
        onListed?.();
      }
      for await (const event of scoped.watch(kind, query, version, silenceMs)) {
        version = event.version;
        failures = 0;
        if (event.object) onObject(event.object, event.isDeleted ? 'deleted' : 'changed');
      }
      failures = 0;
    } catch (error) {
      if (signal.aborted) return;
      // Any answer but a broken connection could repeat for ever at this version.
      if (hasStatus(error, 410) || failures > 0) version = undefined;
      log.warn({ resource: kind.plural, cause: causeOf(error) }, 'a watch broke and will be restarted');
      onBroken?.();
      failures++;
    }
    await pause(backoffMs(failures, MAX_BACKOFF_MS), signal);
  }
}
