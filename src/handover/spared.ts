// Helm works from a record that it has read, and goes on deleting after jobgate has removed that record.
// A note of what the removal left lets the guard refuse those deletions.
import type { Cluster } from '../cluster/client.ts';
import { CONFIG_MAPS } from '../cluster/kinds.ts';
import { shared } from '../cluster/lookup.ts';
import type { NamespacedRef } from '../cluster/metadata.ts';
import { selectorFor } from '../cluster/selectors.ts';
import { isOwnedBy } from '../helm/records.ts';
import type { Located } from './locate.ts';
import { NOTE_LABEL, type Note, noteIn, storeNote } from './notes.ts';
import type { Release } from './release.ts';

/** The note that calls for a release's removal, and where the notes are. */
interface Occasion {
  reader: Cluster;
  namespace: string;
  note: Note;
}

/** Comes before the old records go. An object that one of the `heirs` owns is guarded as that release's. */
export async function spare(
  { reader, namespace, note: { bundle, writer } }: Occasion,
  old: Release,
  left: Located[],
  heirs: NamespacedRef[] = [],
): Promise<void> {
  const objects = left.flatMap(({ live }) => (live?.metadata.uid && !isOwnedBy(live, heirs) ? live.metadata.uid : []));
  if (objects.length === 0) return;
  const about = { bundle, release: old.ref, recordUid: old.newest.uid, writer };
  await storeNote(reader, namespace, { kind: 'spared', ...about, objects });
}

/** The notes that spare the object of this UID. */
export async function findSparing(cluster: Cluster, namespace: string, uid: string): Promise<Note[]> {
  const query = { namespace, labelSelector: selectorFor({ [NOTE_LABEL]: 'spared' }) };
  const stored = await shared(cluster, 'spared objects', () => cluster.list(CONFIG_MAPS, query));
  return stored.flatMap((each) => noteIn(each) ?? []).filter(({ objects }) => objects?.includes(uid));
}
