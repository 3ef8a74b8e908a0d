// `takeOwnership` turns off Helm's check of who owns an object. A handover only needs it off for the bundle's own.
import type { Cluster } from '../../cluster/client.ts';
import { NotServedError } from '../../cluster/discovery.ts';
import { annotationOf, formatRef } from '../../cluster/metadata.ts';
import { localDeployment } from '../../fleet/deployments.ts';
import type { Inventory } from '../../fleet/inventory.ts';
import type { Payload } from '../../helm/payload.ts';
import { owningRelease, readHistory } from '../../helm/records.ts';
import { HELD_ANNOTATION } from '../../releases/adoption.ts';
import { declares } from '../../releases/decide.ts';
import { openHandover, ownTakeOwnership } from '../../releases/handover.ts';
import { describe, locate } from '../../releases/locate.ts';
import type { Note } from '../../releases/notes.ts';
import { type Declared, declaredIn, readRelease } from '../../releases/release.ts';

/**
 * Names an object that a release, which is starting to deploy in a handover, would take from outside its bundle.
 * Were the handover reverted, that object would be deleted with the release.
 */
export async function findStranger(
  cluster: Cluster,
  inventory: Inventory,
  { bundle, release, writer }: Note,
  payload: Payload,
): Promise<string | undefined> {
  // An adopting install never applies server-side, and nor do the upgrades that retry it.
  if (payload.appliesServerSide) return undefined;
  const history = await readHistory(cluster, release);
  if (history.some(({ status }) => status === 'deployed')) return undefined;
  const deployment = await localDeployment(cluster, bundle);
  const siblings = (await inventory.siblings(cluster, bundle, release)).map(({ record }) => record.release);
  const isHandover = deployment ? openHandover(deployment) && !ownTakeOwnership(deployment) : siblings.length > 0;
  if (!isHandover) return undefined;

  const inherited: Declared[] = [];
  for (const sibling of siblings) inherited.push(...((await readRelease(cluster, sibling))?.objects ?? []));
  const added = declaredIn(payload.manifest, release.namespace).filter((object) => !declares(inherited, object, true));
  const owners = [release, ...siblings].map(formatRef);
  const actor = cluster.with({ user: writer });
  for (const kind of new Set(added.map(({ kind }) => kind))) {
    // The release may bring the definition of this kind, and then no such object exists yet.
    const found = await locate(
      actor,
      added.filter((object) => object.kind === kind),
    ).catch((error: unknown) => {
      if (!(error instanceof NotServedError)) throw error;
      return [];
    });
    const stranger = found.find(({ live }) => {
      const owner = live && owningRelease(live);
      return (
        live &&
        !(owner && owners.includes(formatRef(owner))) &&
        annotationOf(live, HELD_ANNOTATION) !== formatRef(bundle)
      );
    });
    if (stranger) return describe(stranger);
  }
  return undefined;
}
