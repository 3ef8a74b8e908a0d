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
  const isIn = (objects: Identity[]): boolean => declares(objects, object, object.namespace !== '');
  const keeper = standing.find(({ objects }) => isIn(objects));
  if (isAnyUninstalling) return keeper;
  // An upgrade removes what it no longer declares. A release that has never been deployed may yet be reverted.
  const isPruned = standing.some(
    ({ newest, objects, latest }) => isPending(newest.status) && isIn(objects) && !isIn(latest),
  );
  // Helm deletes whatever has the name of a hook before it runs that.
  const isHook = standing.some(({ hooks }) => hooks.includes(`${object.kind}/${object.name}`));
  return isPruned || (isHook && (standing.length === 1 || !isPrecious(object))) ? undefined : keeper;
}
