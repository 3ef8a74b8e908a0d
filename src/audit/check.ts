import { shellWord } from '../basics/text.ts';
import type { Cluster } from '../cluster/client.ts';
import type { Inventory } from '../fleet/inventory.ts';
import type { Words } from '../migrations/recognise/recognition.ts';

export interface Finding {
  /** As in `GitRepo fleet-local/app`. */
  subject: string;
  problem: string;
  /** A shell command. */
  remedy: string;
}

export interface Scope {
  cluster: Cluster;
  /** Absent for the whole cluster. */
  namespace?: string;
  /** Set when the server audits, since it may read no installation but its own. */
  own?: { namespace: string; configuration: string };
  words: Words;
  /** The server may be told to read no Secret. */
  readsSecrets?: boolean;
  inventory: Inventory;
}

export interface Check {
  /** Part of the JSON output, and a metric label. */
  name: string;
  /** What a 404 means. */
  absent?: string;
  run(scope: Scope): AsyncIterable<Finding>;
}

/** Each word stays one word, whatever a user named it. */
export function command(...words: string[]): string {
  return words.map(shellWord).join(' ');
}
