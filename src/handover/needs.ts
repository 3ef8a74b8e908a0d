import { isPending } from '../helm/records.ts';
import { declares, isPrecious } from './fate.ts';
import { type Identity, type Release, UNINSTALLING } from './release.ts';

export interface Facts {
  /** The releases of the object's bundle, less those that are being uninstalled. */
  standing: Release[];
  isAnyUninstalling: boolean;
}

/**
 * The release that still needs an object which the agent is deleting. Helm's uninstall deletes all that a manifest
 * lists, whoever owns it by now. No release is taken for the wanted one, since a downstream cluster cannot know which is.
 */
export function keeperOf(object: Identity, { standing, isAnyUninstalling }: Facts): Release | undefined {
  const keepers = standing.filter(({ objects }) => isIn(objects, object));
  // A release that has never been deployed prunes nothing, since it may yet be reverted.
  const isPruned = keepers.some((release) => prunes(release, object));
  if (isAnyUninstalling) return keepers.find((release) => !prunes(release, object));
  // Helm deletes whatever has the name of a hook before it runs that.
  const isHook = standing.some((release) => hasHook(release, object));
  return isPruned || (isHook && (standing.length === 1 || !isPrecious(object))) ? undefined : keepers[0];
}

/** Whether the work that Helm is doing on this release deletes the object. */
export function deletes(release: Release, object: Identity): boolean {
  const isUninstalled = release.newest.status === UNINSTALLING && isIn(release.objects, object);
  return isUninstalled || prunes(release, object) || hasHook(release, object);
}

function hasHook({ hooks }: Release, { kind, name }: Identity): boolean {
  return hooks.includes(`${kind}/${name}`);
}

/** An upgrade removes what it no longer declares. */
export function prunes({ newest, objects, latest }: Release, object: Identity): boolean {
  return isPending(newest.status) && isIn(objects, object) && !isIn(latest, object);
}

export function isIn(objects: Identity[], object: Identity): boolean {
  return declares(objects, object, object.namespace !== '');
}
