import { isPending } from '../../helm/records.ts';
import { declares, isPrecious } from '../../releases/decide.ts';
import type { Identity, Release } from '../../releases/release.ts';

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
  const isHook = standing.some(({ hooks }) => hooks.includes(`${object.kind}/${object.name}`));
  return isPruned || (isHook && (standing.length === 1 || !isPrecious(object))) ? undefined : keepers[0];
}

/** An upgrade removes what it no longer declares. */
export function prunes({ newest, objects, latest }: Release, object: Identity): boolean {
  return isPending(newest.status) && isIn(objects, object) && !isIn(latest, object);
}

export function isIn(objects: Identity[], object: Identity): boolean {
  return declares(objects, object, object.namespace !== '');
}
