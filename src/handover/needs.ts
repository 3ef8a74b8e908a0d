// Who still needs an object. The guard asks before it lets the agent delete one, and the worker before it does so itself.
import { createdAt, formatRef, type KubeObject, type NamespacedRef } from '../cluster/metadata.ts';
import { isPending } from '../helm/records.ts';
import { handedOverAt, isReservedFor } from './marks.ts';
import { declares, type Identity, isPrecious, mayHoldData, type Release, UNINSTALLING } from './release.ts';
import { REVERT_WINDOW_MS } from './timing.ts';

/** The step of a creation time. */
const SECOND_MS = 1000;

export interface Subject {
  /** Its namespace is empty if it is cluster-scoped. */
  object: Identity;
  live: KubeObject;
}

export interface Uninstall {
  release: Release;
  /** From the note of the uninstall, since the release's newest record no longer says how it went. */
  hadFailed?: boolean;
}

/** A fact that is left out gives rise to no need, so a caller may ask as soon as it knows some. */
export interface Facts {
  now: number;
  bundle?: {
    /** Its releases that may keep the object, less those that are being uninstalled. */
    standing: Release[];
    isAnyUninstalling: boolean;
    /** When the agent last deployed each of its releases. */
    deployedAt: number[];
    /** The release that an open handover is moving it to, where this cluster can tell. */
    wanted?: string;
  };
  /** Whether deleting the object destroys data. */
  holdsData?: boolean;
  /** The uninstalls of releases that list the object. */
  uninstalls?: Uninstall[];
  /** The release whose retirement left the object, while Helm may still be deleting from its record. */
  sparedFrom?: NamespacedRef;
}

export type Need =
  | { by: 'release'; release: Release }
  /** A revert looks the same as a deletion of the bundle wherever the BundleDeployment cannot be seen. */
  | { by: 'revert'; of: 'handover' | 'upgrade' }
  | { by: 'wanted release'; wanted: string }
  /** Whoever had it before the release that is being uninstalled. */
  | { by: 'lender'; borrower: NamespacedRef }
  | { by: 'retirement'; retired: NamespacedRef };

/** The strongest need comes first. With none, the object may go. */
export function whoNeeds(subject: Subject, { now, bundle, holdsData, uninstalls = [], sparedFrom }: Facts): Need[] {
  const needs: Need[] = [];
  if (bundle) {
    const { standing, isAnyUninstalling, deployedAt, wanted } = bundle;
    for (const release of keepersOf(subject.object, standing, isAnyUninstalling))
      needs.push({ by: 'release', release });
    if (mayGoBack(subject.live, deployedAt, now) && (standing.length === 0 || holdsData))
      needs.push({ by: 'revert', of: standing.length === 0 ? 'handover' : 'upgrade' });
    // The sweep may come before the wanted release has a record that could say what it declares.
    if (wanted && !standing.some(({ ref }) => formatRef(ref) === wanted)) needs.push({ by: 'wanted release', wanted });
  }
  for (const uninstall of uninstalls)
    if (isBorrowed(subject, uninstall, now)) needs.push({ by: 'lender', borrower: uninstall.release.ref });
  if (sparedFrom) needs.push({ by: 'retirement', retired: sparedFrom });
  return needs;
}

/**
 * Helm's uninstall deletes all that a manifest lists, whoever owns it by now. No release is taken for the wanted one,
 * since a downstream cluster cannot know which is.
 */
function keepersOf(object: Identity, standing: Release[], isAnyUninstalling: boolean): Release[] {
  const keepers = standing.filter(({ objects }) => declares(objects, object));
  if (isAnyUninstalling) return keepers.filter((release) => !prunes(release, object));
  // A release that has never been deployed prunes nothing, since it may yet be reverted.
  const isPruned = keepers.some((release) => prunes(release, object));
  // Helm deletes whatever has the name of a hook before it runs that.
  const isHook = standing.some((release) => hasHook(release, object));
  return isPruned || (isHook && (standing.length === 1 || !isPrecious(object))) ? [] : keepers;
}

/**
 * Whether a revert would still find this handed-over object, had there been no jobgate. An agent that is away sweeps
 * nothing, so the time that counts is that of its last deployment of one of the bundle's releases.
 */
export function mayGoBack(live: KubeObject, deployedAt: number[], now: number): boolean {
  const lastSeenAt = Math.max(0, ...deployedAt) || now;
  return Math.min(lastSeenAt, now) - handedOverAt(live) < REVERT_WINDOW_MS;
}

/**
 * Whether an object is older than a release that lists it, and that is new or has only failed. This needs nothing to
 * have been written, so it also holds for what was adopted while jobgate was down.
 */
function isBorrowed({ object, live }: Subject, { release, hadFailed }: Uninstall, now: number): boolean {
  const { installedAt, records, bundle } = release;
  // The agent's clock may be ahead of the API server's, and Helm may have pruned the first record.
  const begunAt = Math.min(installedAt, ...records.map(({ secret }) => createdAt(secret)));
  // Data that was reserved for this bundle or handed to this release is its own, so a deletion of the bundle may take it.
  if (mayHoldData(object) && (isReservedFor(live, bundle) || handedOverAt(live) >= begunAt)) return false;

  const [, ...earlier] = records;
  const hasOnlyFailed = (hadFailed || earlier.length > 0) && earlier.every(({ status }) => status === 'failed');
  return (hasOnlyFailed || now - installedAt < REVERT_WINDOW_MS) && createdAt(live) + SECOND_MS <= begunAt;
}

/** Whether the work that Helm is doing on this release deletes the object. */
export function deletes(release: Release, object: Identity): boolean {
  const isUninstalled = release.newest.status === UNINSTALLING && declares(release.objects, object);
  return isUninstalled || prunes(release, object) || hasHook(release, object);
}

/** An upgrade removes what it no longer declares. */
export function prunes({ newest, objects, latest }: Release, object: Identity): boolean {
  return isPending(newest.status) && declares(objects, object) && !declares(latest, object);
}

function hasHook({ hooks }: Release, { kind, name }: Identity): boolean {
  return hooks.includes(`${kind}/${name}`);
}
