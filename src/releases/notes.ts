// Notes live in jobgate's own namespace, where tenants cannot write. They are a stored format: see docs/configuration.md.
import { createHash } from 'node:crypto';
import type { Cluster } from '../cluster/client.ts';
import { hasStatus } from '../cluster/errors.ts';
import { CONFIG_MAPS, type ObjectOf } from '../cluster/kinds.ts';
import { formatRef, labelOf, type NamespacedRef, parseRef, refOf } from '../cluster/metadata.ts';
import type { ReleaseRecord } from '../helm/records.ts';

export const NOTE_LABEL = 'jobgate.io/note';
const MAX_ATTEMPTS = 3;

/**
 * Who wrote a record that names a bundle.
 * - `handover`: Fleet's agent did, so any other release of the bundle is due to retire. One per bundle.
 * - `claim`: someone else did, so the record proves nothing. One per record, so no later write displaces it.
 */
export interface Note {
  kind: 'handover' | 'claim';
  bundle: NamespacedRef;
  release: NamespacedRef;
  recordUid: string;
  writer: string;
}

export function isAgent(user: string, bundle: NamespacedRef): boolean {
  return user.startsWith(`system:serviceaccount:${bundle.namespace}:`);
}

function noteName(kind: Note['kind'], subject: string): string {
  return `${kind}-${createHash('sha256').update(subject).digest('hex').slice(0, 20)}`;
}

/** Replaces the earlier note on the same subject, so the release most recently deployed is the successor. */
export async function storeNote(cluster: Cluster, namespace: string, note: Note): Promise<void> {
  const { kind, bundle, release, recordUid, writer } = note;
  const ref = { namespace, name: noteName(kind, kind === 'handover' ? formatRef(bundle) : recordUid) };
  const stored = {
    metadata: { ...ref, labels: { [NOTE_LABEL]: kind } },
    data: { bundle: formatRef(bundle), release: formatRef(release), recordUid, writer },
  };
  for (let attempt = 1; ; attempt++) {
    try {
      const existing = await cluster.get(CONFIG_MAPS, ref);
      await (existing ? cluster.patch(CONFIG_MAPS, existing, stored) : cluster.create(CONFIG_MAPS, stored));
      return;
    } catch (error) {
      if (!hasStatus(error, 404, 409) || attempt === MAX_ATTEMPTS) throw error;
    }
  }
}

export function noteIn(configMap: ObjectOf<typeof CONFIG_MAPS>): Note | undefined {
  const kind = labelOf(configMap, NOTE_LABEL);
  const { recordUid, writer, ...data } = configMap.data ?? {};
  const [bundle, release] = [parseRef(data.bundle), parseRef(data.release)];
  if ((kind !== 'handover' && kind !== 'claim') || !bundle || !release || !recordUid || !writer) return undefined;
  return { kind, bundle, release, recordUid, writer };
}

/** Names the first of these records that someone other than Fleet's agent wrote. */
export async function findForeignWrite(
  cluster: Cluster,
  namespace: string,
  records: ReleaseRecord[],
): Promise<string | undefined> {
  for (const { uid, secret } of records) {
    const stored = await cluster.get(CONFIG_MAPS, { namespace, name: noteName('claim', uid) });
    const note = stored && noteIn(stored);
    if (note) return `${note.writer}, not Fleet's agent, wrote ${formatRef(refOf(secret))}`;
  }
  return undefined;
}
