import type { Cluster } from '../../cluster/client.ts';
import { MAX_ENTRIES } from '../model/migration.ts';
import { DEFAULT_SIDECARS } from '../model/pods.ts';
import type { Policy } from '../model/policy.ts';
import { DEFAULT_WORDS, type Words, wordPattern } from '../recognise/recognition.ts';

/** How the server is set up. A command has the defaults, and learns the rest from the Migration. */
export interface MigrationSettings {
  words: Words;
  sidecars: string[];
  keepRuns: number;
  /** Whether Secrets may be read, which is where Helm keeps its records too. */
  readsSecrets: boolean;
  /** These two are the server's alone. */
  defaults?: Policy;
  inputKey?: InputKey;
}

/** The key of the digests of Secrets, which all replicas share. */
export type InputKey = (cluster: Cluster) => Promise<string>;

/** A command deletes no run that the server would keep. */
export const COMMAND_SETTINGS: MigrationSettings = {
  words: wordPattern(DEFAULT_WORDS),
  sidecars: DEFAULT_SIDECARS,
  keepRuns: MAX_ENTRIES,
  readsSecrets: true,
};
