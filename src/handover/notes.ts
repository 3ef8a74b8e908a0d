// Notes live in jobgate's own namespace, where tenants cannot write. They are a stored format: see docs/reference.md.
import { createHash } from 'node:crypto';
import type { Cluster } from '../cluster/client.ts';
import { hasStatus } from '../cluster/errors.ts';
import { CONFIG_MAPS, type ObjectOf } from '../cluster/kinds.ts';
import { formatRef, labelOf, type NamespacedRef, parseRef, refOf } from '../cluster/metadata.ts';
import type { ReleaseRecord } from '../helm/records.ts';

export const NOTE_LABEL = 'jobgate.io/note';
const MAX_ATTEMPTS = 3;

/**
 * What became of a record that names a bundle.
 * - `handover`: Fleet's agent is deploying it, or has. Once it is deployed, the bundle's others retire. One per bundle.
 * - `uninstall`: the agent is uninstalling it, which cannot end while another release needs its objects. One per release.
 * - `settle`: it has taken objects over, and is tidied once it is deployed and alone. One per bundle.
 * - `spared`: jobgate removed it and left objects, which an uninstall that had read it may yet delete. One per record.
 * - `claim`: someone else wrote it, so it proves nothing. One per record, so no later write displaces it.
 */
const KINDS = ['handover', 'uninstall', 'settle', 'spared', 'claim'] as const;
const FLAGS = ['serverSide', 'hadFailed', 'refused'] as const;

export interface Note {
  kind: (typeof KINDS)[number];
  bundle: NamespacedRef;
  release: NamespacedRef;
  recordUid: string;
  writer: string;
  /** The status that was written. A `handover` without one was deployed. */
  status?: string;
  /** In a `settle` note: an earlier release was applied server-side. */
  serverSide?: boolean;
  /** In an `uninstall` note: the record had the status `failed` until then. */
  hadFailed?: boolean;
  /** In an `uninstall` note: Helm is past its hooks, and has been refused an object. */
  refused?: boolean;
  /** In a `spared` note: the UIDs of the objects. */
  objects?: string[];
}

export function isAgent(user: string, bundle: NamespacedRef): boolean {
  return user.startsWith(`system:serviceaccount:${bundle.namespace}:`);
}

export function noteName(kind: Note['kind'], subject: string): string {
  return `${kind}-${createHash('sha256').update(subject).digest('hex').slice(0, 20)}`;
}

function subjectOf({ kind, bundle, release, recordUid }: Note): string {
  if (kind === 'claim' || kind === 'spared') return recordUid;
  return formatRef(kind === 'uninstall' ? release : bundle);
}

/** Replaces the earlier note on the same subject, so the release most recently deployed is the successor. */
export async function storeNote(cluster: Cluster, namespace: string, note: Note): Promise<void> {
  const { kind, bundle, release, recordUid, writer, status } = note;
  const ref = { namespace, name: noteName(kind, subjectOf(note)) };
  const objects = note.objects?.join(',');
  // Left out unless true, so that each outlasts a later note on its subject, such as one of a release that only adopted.
  const flags = Object.fromEntries(FLAGS.filter((flag) => note[flag]).map((flag) => [flag, 'true']));
  const stored = {
    metadata: { ...ref, labels: { [NOTE_LABEL]: kind } },
    data: { bundle: formatRef(bundle), release: formatRef(release), recordUid, writer, status, objects, ...flags },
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
  const kind = KINDS.find((each) => each === labelOf(configMap, NOTE_LABEL));
  const { recordUid, writer, status, objects, ...data } = configMap.data ?? {};
  const [bundle, release] = [parseRef(data.bundle), parseRef(data.release)];
  if (!kind || !bundle || !release || !recordUid || !writer) return undefined;
  const flags = Object.fromEntries(FLAGS.filter((flag) => data[flag] === 'true').map((flag) => [flag, true]));
  return { kind, bundle, release, recordUid, writer, status, objects: objects?.split(','), ...flags };
}

export async function readNote(
  cluster: Cluster,
  namespace: string,
  kind: Note['kind'],
  subject: string,
): Promise<Note | undefined> {
  const stored = await cluster.get(CONFIG_MAPS, { namespace, name: noteName(kind, subject) });
  return stored && noteIn(stored);
}

/** Names the first of these records that someone other than Fleet's agent wrote. */
export async function findForeignWrite(
  cluster: Cluster,
  namespace: string,
  records: ReleaseRecord[],
): Promise<string | undefined> {
  for (const { uid, secret } of records) {
    const note = await readNote(cluster, namespace, 'claim', uid);
    if (note) return `${note.writer}, not Fleet's agent, wrote ${formatRef(refOf(secret))}`;
  }
  return undefined;
}

/**
 * Whether a record has a say in keeping an object of that namespace. One that the agent did not write has it in its own
 * namespace alone: a restored release stays safe, and a tenant cannot pin what is not theirs.
 */
export async function mayKeep(
  cluster: Cluster,
  notesNamespace: string,
  record: ReleaseRecord,
  objectNamespace: string,
): Promise<boolean> {
  return record.release.namespace === objectNamespace || !(await findForeignWrite(cluster, notesNamespace, [record]));
}
