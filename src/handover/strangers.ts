// `takeOwnership` turns off Helm's check of who owns an object. A handover only needs it off for the bundle's own.
import type { Cluster } from '../cluster/client.ts';
import type { NamespacedRef } from '../cluster/metadata.ts';
import { localDeployment } from '../fleet/deployments.ts';
import type { Inventory } from '../fleet/inventory.ts';
import type { Payload } from '../helm/payload.ts';
import { isOwnedBy, owningRelease, readRecords } from '../helm/records.ts';
import { openHandover, ownTakeOwnership } from './bundle-deployment.ts';
import { describe, type Located, locateExisting } from './locate.ts';
import { isReservedFor } from './marks.ts';
import type { Note } from './notes.ts';
import { type Declared, declaredIn, declares, isPrecious, readRelease } from './release.ts';
import { JUST_CREATED_MS } from './timing.ts';

export interface Stranger {
  object: string;
  wouldBe: 'adopted' | 'replaced' | 'unguarded';
}

/**
 * Names an object that a release, which is starting to deploy in a handover, would take from outside its bundle.
 * Were the handover reverted, that object would be deleted with the release. No release owns a hook, so one that
 * holds data counts too, if the install would replace it. So does a claim in one of the `unwatched` namespaces.
 */
export async function findStranger(
  cluster: Cluster,
  inventory: Inventory,
  { bundle, release, writer, status }: Note,
  payload: Payload,
  unwatched: string[],
): Promise<Stranger | undefined> {
  // An adopting install never applies server-side, and nor do the upgrades that retry it.
  if (payload.appliesServerSide) return undefined;
  const records = await readRecords(cluster, release);
  if (records.some(({ status }) => status === 'deployed')) return undefined;
  const deployment = await localDeployment(cluster, bundle);
  const siblings = (await inventory.siblings(cluster, bundle, release)).map(({ record }) => record.release);
  const isHandover = deployment ? openHandover(deployment) && !ownTakeOwnership(deployment) : siblings.length > 0;
  if (!isHandover) return undefined;

  const inherited: Declared[] = [];
  for (const sibling of siblings) inherited.push(...((await readRelease(cluster, sibling))?.objects ?? []));
  const declared = declaredIn(payload.manifest, release.namespace);
  const added = declared.filter((object) => !declares(inherited, object, true));
  const owners = [release, ...siblings];
  const actor = cluster.with({ user: writer });
  const begunAt = Date.parse(records.at(-1)?.secret.metadata.creationTimestamp ?? '') || Date.now();
  const found = (await locateExisting(actor, added)).filter((located) => !isNewHome(located, release, begunAt));
  const stranger = found.find(({ live }) => live && !isOwnedBy(live, owners) && !isReservedFor(live, bundle));
  if (stranger) return { object: describe(stranger), wouldBe: 'adopted' };
  const claims = declared.filter(
    ({ kind, namespace }) => kind === 'PersistentVolumeClaim' && unwatched.includes(namespace),
  );
  const [unguarded] = (await locateExisting(actor, claims)).filter(({ live }) => live && !isOwnedBy(live, [release]));
  if (unguarded) return { object: describe(unguarded), wouldBe: 'unguarded' };

  // Helm would run the hooks of an install that adopts nothing without jobgate too.
  const adopts = added.length < declared.length || found.length > 0;
  if (!adopts || status !== 'pending-install') return undefined;
  const hooks = payload.replacedOnInstall.flatMap((manifest) => declaredIn(manifest, release.namespace));
  const [replaced] = await locateExisting(actor, hooks.filter(isLostIfReplaced));
  return replaced && { object: describe(replaced), wouldBe: 'replaced' };
}

/** Helm creates a release's namespace, with no sign of an owner, just before it writes the first record. */
function isNewHome({ object: { group, kind, name }, live }: Located, release: NamespacedRef, begunAt: number): boolean {
  if (!live || `${group}/${kind}` !== '/Namespace' || name !== release.namespace || owningRelease(live)) return false;
  return begunAt - Date.parse(live.metadata.creationTimestamp ?? '') < JUST_CREATED_MS;
}

/** Helm never deletes a hook that is a CRD. */
function isLostIfReplaced(hook: Declared): boolean {
  return `${hook.group}/${hook.kind}` === '/Secret' || (isPrecious(hook) && hook.kind !== 'CustomResourceDefinition');
}
