// A deletion does not say which release it is for. The releases that the agent is working on tell.
import { MalformedError } from '../basics/wire.ts';
import type { Cluster } from '../cluster/client.ts';
import { formatRef, type KubeObject } from '../cluster/metadata.ts';
import type { BundleRelease } from '../fleet/inventory.ts';
import { isPending, type ReleaseRecord } from '../helm/records.ts';
import { deletes, isIn, prunes } from './needs.ts';
import { findForeignWrite, isAgent, type Note, readNote, storeNote } from './notes.ts';
import { type Identity, OvertakenError, type Release, readRelease, UNINSTALLING } from './release.ts';
import { findSparing } from './spared.ts';

export interface Deletion {
  object: Identity;
  live: KubeObject;
  user: string;
  notesNamespace: string;
}

/** The one of these releases whose running upgrade drops the object. */
export async function findPruner(
  cluster: Cluster,
  deletion: Deletion,
  releases: BundleRelease[],
): Promise<Release | undefined> {
  for (const each of releases.filter(({ record }) => isPending(record.status))) {
    const release = await readAgents(cluster, deletion, each);
    if (release && prunes(release, deletion.object)) return release;
  }
  return undefined;
}

/** The note of a retirement that left the object, unless a release that is still there is behind the deletion. */
export async function findRetired(
  cluster: Cluster,
  deletion: Deletion,
  releases: BundleRelease[],
): Promise<Note | undefined> {
  const notes = await findSparing(cluster, deletion.notesNamespace, deletion.live.metadata.uid ?? '');
  const retired = notes.find(({ bundle }) => isAgent(deletion.user, bundle));
  if (!retired) return undefined;
  for (const each of releases.filter(({ record }) => isPending(record.status) || record.status === UNINSTALLING)) {
    if (notes.some(({ recordUid }) => recordUid === each.record.uid)) continue;
    const release = await readAgents(cluster, deletion, each);
    if (release && deletes(release, deletion.object)) return undefined;
  }
  return retired;
}

/** A release that lists the object and is being uninstalled. */
export interface Uninstaller {
  release: Release;
  note?: Note;
  /** Someone else wrote its record, as a restore does. The agent is uninstalling it all the same. */
  isForeign: boolean;
}

export async function findUninstallers(
  cluster: Cluster,
  deletion: Deletion,
  releases: BundleRelease[],
): Promise<Uninstaller[]> {
  const found = [];
  const { object, user, notesNamespace } = deletion;
  for (const { bundle, record } of releases) {
    if (record.status !== UNINSTALLING || !isAgent(user, bundle)) continue;
    const note = await readNote(cluster, notesNamespace, 'uninstall', formatRef(record.release));
    const isForeign = (await findForeignWrite(cluster, notesNamespace, [record])) !== undefined;
    if (isForeign && note?.recordUid !== record.uid) continue;
    const release = await readIfIntact(cluster, record);
    if (release && isIn(release.objects, object)) found.push({ release, note, isForeign });
  }
  return found;
}

/**
 * jobgate must finish each uninstall that it refuses an object. The observer notes none in a namespace that it does
 * not cover, yet the guard sees that release's objects elsewhere, and all that are cluster-scoped.
 */
export async function noteRefusal(cluster: Cluster, deletion: Deletion, uninstallers: Uninstaller[]): Promise<void> {
  const { user: writer, notesNamespace: namespace } = deletion;
  for (const { release, note } of uninstallers) {
    const { ref, bundle, newest } = release;
    if (!bundle || note?.refused) continue;
    const seen = { bundle, release: ref, recordUid: newest.uid, writer, status: newest.status };
    await storeNote(cluster, namespace, { kind: 'uninstall', ...seen, refused: true });
  }
}

/** Reads a release, unless it is not this agent's. */
async function readAgents(
  cluster: Cluster,
  { user, notesNamespace }: Deletion,
  { bundle, record }: BundleRelease,
): Promise<Release | undefined> {
  if (!isAgent(user, bundle) || (await findForeignWrite(cluster, notesNamespace, [record]))) return undefined;
  return readIfIntact(cluster, record);
}

/** A release that cannot be read may have nothing to do with the deletion. */
function readIfIntact(cluster: Cluster, record: ReleaseRecord): Promise<Release | undefined> {
  return readRelease(cluster, record.release).catch((error: unknown) => {
    if (!(error instanceof MalformedError || error instanceof OvertakenError)) throw error;
    return undefined;
  });
}
