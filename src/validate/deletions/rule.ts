import * as v from 'valibot';
import type { AdmissionRequest } from '../../admission/request.ts';
import type { Context, Declaration, Rule } from '../../admission/rule.ts';
import { allow, refuse, unchecked, type Verdict } from '../../admission/verdict.ts';
import { causeOf } from '../../basics/errors.ts';
import { checked } from '../../basics/wire.ts';
import type { Cluster } from '../../cluster/client.ts';
import { groupOf } from '../../cluster/discovery.ts';
import { ignoreStatus } from '../../cluster/errors.ts';
import {
  annotationOf,
  formatRef,
  type KubeObject,
  metadataSchema,
  type NamespacedRef,
  parseRef,
  refOf,
} from '../../cluster/metadata.ts';
import { localDeployment } from '../../fleet/deployments.ts';
import type { BundleRelease } from '../../fleet/inventory.ts';
import { openHandover, wantedRelease } from '../../handover/bundle-deployment.ts';
import {
  type Deletion,
  findPruner,
  findRetired,
  findUninstallers,
  noteRefusal,
  type Uninstaller,
} from '../../handover/guard.ts';
import { HANDED_OVER_ANNOTATION, HELD_ANNOTATION, isBorrowed, mayGoBack } from '../../handover/marks.ts';
import { keeperOf } from '../../handover/needs.ts';
import { isAgent, mayKeep } from '../../handover/notes.ts';
import { isStanding, type Release, readRelease } from '../../handover/release.ts';
import { holdingData } from '../../handover/volumes.ts';
import { owningRelease, RESOURCE_POLICY_ANNOTATION } from '../../helm/records.ts';
import type { ObserverSettings } from '../releases/rule.ts';
import { forAgents } from './declaration.ts';

const deletedSchema = v.object({ apiVersion: v.string(), kind: v.string(), metadata: metadataSchema });

/** Keeps Fleet's agent from deleting an object with one release while another needs it. */
export function deletionRule(declaration: Declaration, settings: ObserverSettings): Rule {
  return {
    declaration: forAgents(declaration, settings.agentNamespaces),
    review: (request, context) => review(request, context, settings, declaration.failurePolicy === 'Fail'),
  };
}

async function review(
  request: AdmissionRequest,
  { cluster, mayWrite, log }: Context,
  settings: ObserverSettings,
  failsClosed: boolean,
): Promise<Verdict> {
  const live = checked(deletedSchema, request.oldObject, 'request.oldObject');
  const object = { group: groupOf(live.apiVersion), kind: live.kind, ...refOf(live) };
  const subject = `${object.kind} ${formatRef(object)}`;
  const failed = (cause: string): Verdict =>
    (failsClosed ? refuse : unchecked)(`could not check whether a release needs ${subject}: ${cause}`);
  if (!cluster) return failed('jobgate runs without a cluster');
  const deletion = { object, live, user: request.userInfo?.username ?? '', notesNamespace: settings.namespace };
  try {
    const releases = await settings.inventory.releases(cluster);
    let reading: Promise<Uninstaller[]> | undefined;
    const uninstallers = (): Promise<Uninstaller[]> => (reading ??= findUninstallers(cluster, deletion, releases));
    const reason = await reasonToKeep(cluster, deletion, releases, uninstallers);
    if (!reason) return allow('no release needs it');
    // A failure here must not let the deletion through, and the next sweep brings another try.
    if (mayWrite) {
      await uninstallers()
        .then((found) => noteRefusal(cluster, deletion, found))
        .catch((error: unknown) =>
          log.warn({ cause: causeOf(error) }, 'could not note the uninstall that is refused an object'),
        );
    }
    const message = `${subject} is kept, because ${reason}`;
    const about = { apiVersion: live.apiVersion, kind: live.kind, ...refOf(live), uid: live.metadata.uid };
    const event = { about, type: 'Normal' as const, reason: 'DeletionRefused', message };
    return { ...refuse(message), event: object.namespace ? event : undefined };
  } catch (error) {
    return failed(causeOf(error));
  }
}

async function reasonToKeep(
  cluster: Cluster,
  deletion: Deletion,
  releases: BundleRelease[],
  uninstallers: () => Promise<Uninstaller[]>,
): Promise<string | undefined> {
  const { object, live, user } = deletion;
  for (const bundle of bundlesOf(live, releases).filter((each) => isAgent(user, each))) {
    const own = releases.filter((each) => formatRef(each.bundle) === formatRef(bundle));
    const need = await needFor(cluster, deletion, bundle, own);
    if (!need) continue;
    const others = releases.filter((each) => !own.includes(each));
    const pruner = await findPruner(cluster, deletion, others);
    if (!pruner) return need;
    // The object has moved here from another bundle, whose upgrade would fail on a refusal.
    if (!(await holdsData(cluster, deletion))) return undefined;
    return `${need}. Annotate it with ${RESOURCE_POLICY_ANNOTATION}=keep, so that release ${formatRef(pruner.ref)} can drop it`;
  }
  const borrower = (await uninstallers()).find(
    ({ release, note, isForeign }) => !isForeign && isBorrowed(object, live, { ...note, release }, Date.now()),
  );
  if (borrower) return `it is older than release ${formatRef(borrower.release.ref)}, which may have been reverted`;
  // Last, since this note is written before the records that the checks above may have missed are removed.
  const retired = await findRetired(cluster, deletion, releases);
  return retired && `jobgate left it when it retired release ${formatRef(retired.release)}`;
}

/** An account that may not list claims cannot tell what owns one, and a refusal for that would never end. */
async function holdsData(cluster: Cluster, deletion: Deletion): Promise<boolean> {
  const data = await holdingData(cluster.with({ user: deletion.user }), [deletion]).catch(ignoreStatus(403));
  return Boolean(data?.length);
}

/** The bundle of the release that owns an object, and the one that it is held for, whose owner may be gone. */
function bundlesOf(live: KubeObject, releases: BundleRelease[]): NamespacedRef[] {
  const owner = owningRelease(live);
  const owning = owner && releases.find(({ record }) => formatRef(record.release) === formatRef(owner))?.bundle;
  const holding = parseRef(annotationOf(live, HELD_ANNOTATION));
  if (owning && holding && formatRef(owning) === formatRef(holding)) return [owning];
  return [owning, holding].filter((bundle) => bundle !== undefined);
}

/** Says why a bundle needs the object, if it does. */
async function needFor(
  cluster: Cluster,
  deletion: Deletion,
  bundle: NamespacedRef,
  releases: BundleRelease[],
): Promise<string | undefined> {
  const { object, live, notesNamespace } = deletion;
  const standing: Release[] = [];
  let isAnyUninstalling = false;
  for (const { record } of releases) {
    if (!(await mayKeep(cluster, notesNamespace, record, object.namespace))) continue;
    const release = isStanding(record.status) ? await readRelease(cluster, record.release) : undefined;
    if (release && isStanding(release.newest.status)) standing.push(release);
    else isAnyUninstalling = true;
  }
  const keeper = keeperOf(object, { standing, isAnyUninstalling });
  if (keeper) return `release ${formatRef(keeper.ref)} declares it`;
  if (mayGoBack(live, releases, Date.now())) {
    if (standing.length === 0) return 'it has been handed over, and the bundle may have been reverted';
    if (await holdsData(cluster, deletion)) {
      return `it has just been handed over, and a revert would need it. Wait an hour, or remove its annotation ${HANDED_OVER_ANNOTATION}`;
    }
  }

  // The sweep may come before the wanted release has a record that could say what it declares.
  const deployment = await localDeployment(cluster, bundle);
  const wanted = deployment && openHandover(deployment) && wantedRelease(deployment);
  if (!wanted || standing.some(({ ref }) => formatRef(ref) === wanted)) return undefined;
  return `bundle ${bundle.name} is moving to release ${wanted}, which may declare it`;
}
