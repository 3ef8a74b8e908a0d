// Finds the facts that `whoNeeds` wants about an object that Fleet's agent is deleting. A deletion does not say which
// release it is for, so the releases that the agent is working on have to tell.
import { MalformedError } from '../basics/wire.ts';
import type { Cluster } from '../cluster/client.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { annotationOf, formatRef, type KubeObject, type NamespacedRef, parseRef } from '../cluster/metadata.ts';
import { localDeployment } from '../fleet/deployments.ts';
import type { BundleRelease } from '../fleet/inventory.ts';
import { isPending, owningRelease, RESOURCE_POLICY_ANNOTATION, type ReleaseRecord } from '../helm/records.ts';
import { openHandover, wantedRelease } from './bundle-deployment.ts';
import { HANDED_OVER_ANNOTATION, RESERVED_ANNOTATION } from './marks.ts';
import { deletes, type Facts, mayGoBack, type Need, prunes, type Subject, whoNeeds } from './needs.ts';
import { findForeignWrite, isAgent, mayKeep, type Note, readNote, storeNote } from './notes.ts';
import { declares, isStanding, OvertakenError, type Release, readRelease, UNINSTALLING } from './release.ts';
import { findSparing } from './spared.ts';
import { holdingData } from './volumes.ts';

export interface Deletion extends Subject {
  user: string;
  notesNamespace: string;
  now: number;
}

/** Reading stops at the first need, so that a later read which fails cannot let the deletion through. */
export async function reasonToKeep(
  cluster: Cluster,
  deletion: Deletion,
  releases: BundleRelease[],
): Promise<string | undefined> {
  const { live, user, now } = deletion;
  for (const bundle of bundlesOf(live, releases).filter((each) => isAgent(user, each))) {
    const own = releases.filter((each) => formatRef(each.bundle) === formatRef(bundle));
    const need = await needOfBundle(cluster, deletion, bundle, own);
    if (!need) continue;
    const others = releases.filter((each) => !own.includes(each));
    const pruner = await findPruner(cluster, deletion, others);
    if (!pruner) return describe(need);
    // The object has moved here from another bundle, whose upgrade would fail on a refusal.
    if (!(await holdsData(cluster, deletion))) return undefined;
    return `${describe(need)}. Annotate it with ${RESOURCE_POLICY_ANNOTATION}=keep, so that release ${formatRef(pruner.ref)} can drop it`;
  }
  const uninstalls = (await findUninstallers(cluster, deletion, releases))
    .filter(({ isForeign }) => !isForeign)
    .map(({ release, note }) => ({ release, hadFailed: note?.hadFailed }));
  const need =
    whoNeeds(deletion, { now, uninstalls })[0] ??
    // Last, since this note is written before the records that the reads above may have missed are removed.
    whoNeeds(deletion, { now, sparedFrom: (await findRetired(cluster, deletion, releases))?.release })[0];
  return need && describe(need);
}

async function needOfBundle(
  cluster: Cluster,
  deletion: Deletion,
  ref: NamespacedRef,
  releases: BundleRelease[],
): Promise<Need | undefined> {
  const { object, live, notesNamespace, now } = deletion;
  const deployedAt = releases.map((each) => each.deployedAt);
  const bundle: Facts['bundle'] = { standing: [], isAnyUninstalling: false, deployedAt };
  for (const { record } of releases) {
    if (!(await mayKeep(cluster, notesNamespace, record, object.namespace))) continue;
    const release = isStanding(record.status) ? await readRelease(cluster, record.release) : undefined;
    if (release && isStanding(release.newest.status)) bundle.standing.push(release);
    else bundle.isAnyUninstalling = true;
  }
  const [known] = whoNeeds(deletion, { now, bundle });
  if (known) return known;
  if (mayGoBack(live, deployedAt, now) && (await holdsData(cluster, deletion)))
    return whoNeeds(deletion, { now, bundle, holdsData: true })[0];
  const deployment = await localDeployment(cluster, ref);
  const wanted = deployment && openHandover(deployment) && wantedRelease(deployment);
  return whoNeeds(deletion, { now, bundle: { ...bundle, wanted } })[0];
}

function describe(need: Need): string {
  switch (need.by) {
    case 'release':
      return `release ${formatRef(need.release.ref)} declares it`;
    case 'revert':
      return need.of === 'handover'
        ? 'it has been handed over, and the bundle may have been reverted'
        : `it has just been handed over, and a revert would need it. Wait an hour, or remove its annotation ${HANDED_OVER_ANNOTATION}`;
    case 'wanted release':
      return `its bundle is moving to release ${need.wanted}, which may declare it`;
    case 'lender':
      return `it is older than release ${formatRef(need.borrower)}, which may have been reverted`;
    case 'retirement':
      return `jobgate left it when it retired release ${formatRef(need.retired)}`;
  }
}

/** An account that may not list claims cannot tell what owns one, and a refusal for that would never end. */
async function holdsData(cluster: Cluster, deletion: Deletion): Promise<boolean> {
  const data = await holdingData(cluster.with({ user: deletion.user }), [deletion]).catch(ignoreStatus(403));
  return Boolean(data?.length);
}

/** The bundle of the release that owns an object, and the one that it is reserved for, whose owner may be gone. */
function bundlesOf(live: KubeObject, releases: BundleRelease[]): NamespacedRef[] {
  const owner = owningRelease(live);
  const owning = owner && releases.find(({ record }) => formatRef(record.release) === formatRef(owner))?.bundle;
  const reserving = parseRef(annotationOf(live, RESERVED_ANNOTATION));
  if (owning && reserving && formatRef(owning) === formatRef(reserving)) return [owning];
  return [owning, reserving].filter((bundle) => bundle !== undefined);
}

/** The one of these releases whose running upgrade drops the object. */
async function findPruner(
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
async function findRetired(cluster: Cluster, deletion: Deletion, releases: BundleRelease[]): Promise<Note | undefined> {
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
interface Uninstaller {
  release: Release;
  note?: Note;
  /** Someone else wrote its record, as a restore does. The agent is uninstalling it all the same. */
  isForeign: boolean;
}

async function findUninstallers(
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
    if (release && declares(release.objects, object)) found.push({ release, note, isForeign });
  }
  return found;
}

/**
 * jobgate must finish each uninstall that it refuses an object. The observer notes none in a namespace that it does
 * not cover, yet the guard sees that release's objects elsewhere, and all that are cluster-scoped.
 */
export async function noteRefusal(cluster: Cluster, deletion: Deletion, releases: BundleRelease[]): Promise<void> {
  const { user: writer, notesNamespace: namespace } = deletion;
  for (const { release, note } of await findUninstallers(cluster, deletion, releases)) {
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
