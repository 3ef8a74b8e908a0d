// The signs that an object came from another release. A revert looks the same as a deletion of the bundle wherever
// the BundleDeployment cannot be seen, so for a while an uninstall may not take such an object with it.
import { annotationOf, createdAt, formatRef, type KubeObject } from '../cluster/metadata.ts';
import type { Identity, Release } from './release.ts';
import { mayHoldData } from './volumes.ts';

/** Names the bundle. While jobgate is down, the agent cannot delete an object that has it. */
export const HELD_ANNOTATION = 'jobgate.io/held-for';
/** When an object was last handed over. The same holds for it, since a revert during that outage would go unseen. */
export const HANDED_OVER_ANNOTATION = 'jobgate.io/handed-over';

/** Two of Fleet's longest waits for a sweep. Without jobgate, a revert after the first finds the objects gone too. */
const REVERT_WINDOW_MS = 3_600_000;
/** The step of a creation time. */
const SECOND_MS = 1000;

export interface Uninstall {
  release: Release;
  /** From the note of the uninstall, since the release's newest record no longer says how it went. */
  hadFailed?: boolean;
}

/**
 * Whether a revert would still find this handed-over object, had there been no jobgate. An agent that is away sweeps
 * nothing, so the time that counts is that of its last deployment of one of the bundle's releases.
 */
export function mayGoBack(live: KubeObject, releases: { deployedAt: number }[], now: number): boolean {
  const lastSeenAt = Math.max(0, ...releases.map(({ deployedAt }) => deployedAt)) || now;
  return Math.min(lastSeenAt, now) - handedOverAt(live) < REVERT_WINDOW_MS;
}

/**
 * Whether an object is older than a release that lists it, and that is new or has only failed. This needs nothing to
 * have been written, so it also holds for what was adopted while jobgate was down.
 */
export function isBorrowed(object: Identity, live: KubeObject, uninstall: Uninstall, now: number): boolean {
  const { installedAt, history, bundle } = uninstall.release;
  // The agent's clock may be ahead of the API server's, and Helm may have pruned the first record.
  const begunAt = Math.min(installedAt, ...history.map(({ secret }) => createdAt(secret)));
  // Data that was held for this bundle or handed to this release is its own, so a deletion of the bundle may take it.
  const isHeld = bundle !== undefined && annotationOf(live, HELD_ANNOTATION) === formatRef(bundle);
  if (mayHoldData(object) && (isHeld || handedOverAt(live) >= begunAt)) return false;

  const [, ...earlier] = history;
  const hasOnlyFailed =
    (uninstall.hadFailed || earlier.length > 0) && earlier.every(({ status }) => status === 'failed');
  return (hasOnlyFailed || now - installedAt < REVERT_WINDOW_MS) && createdAt(live) + SECOND_MS <= begunAt;
}

/** NaN if it never was. */
function handedOverAt(live: KubeObject): number {
  return Date.parse(annotationOf(live, HANDED_OVER_ANNOTATION) ?? '');
}
