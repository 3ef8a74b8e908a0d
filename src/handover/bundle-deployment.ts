// The state of a handover, which its BundleDeployment carries. It is a stored format: see docs/reference.md.
import { type Changes, removing } from '../cluster/edit.ts';
import { annotationOf, formatRef, nameOf } from '../cluster/metadata.ts';
import { installedRelease, isApplied, ownershipConflict } from '../fleet/deployments.ts';
import { AGENT_BUNDLE_PREFIX, type BundleDeployment } from '../fleet/kinds.ts';
import { requestedRelease } from '../fleet/names.ts';

export const PREVIOUS_RELEASE_ANNOTATION = 'jobgate.io/previous-release';
export const PHASE_ANNOTATION = 'jobgate.io/handover';
/** Outlasts a handover. A refused install erases Fleet's own memory of the release, so a missed revert needs this. */
export const LAST_RELEASE_ANNOTATION = 'jobgate.io/last-release';

/**
 * - `adopting`: the agent has yet to deploy the wanted release.
 * - `stale`: the agent takes the wanted release for handled, and would skip it.
 * - `redeploying`: it has been made to forget that, and has yet to deploy.
 */
const PHASES = ['adopting', 'stale', 'redeploying'] as const;
export type Phase = (typeof PHASES)[number];

export interface Handover {
  previous: string;
  phase: Phase;
}

export function wantedRelease(deployment: BundleDeployment): string {
  return formatRef(requestedRelease(deployment));
}

export function takesOwnership({ spec }: BundleDeployment): boolean {
  return spec?.options?.helm?.takeOwnership === true;
}

export function storedPhase(deployment: BundleDeployment): Phase | undefined {
  return PHASES.find((phase) => phase === annotationOf(deployment, PHASE_ANNOTATION));
}

/** The handover that is under way, if any. One whose release has been deployed is over, whatever is still stored. */
export function openHandover(deployment: BundleDeployment): Handover | undefined {
  const previous = annotationOf(deployment, PREVIOUS_RELEASE_ANNOTATION);
  if (!previous) return undefined;
  const wanted = wantedRelease(deployment);
  const phase = storedPhase(deployment) ?? 'adopting';
  // Both are left by an outage: a revert that jobgate did not see, and an install that was tried without adoption.
  const wasRefused = isApplied(deployment) && takesOwnership(deployment) && ownershipConflict(deployment);
  if (phase === 'stale' || (phase === 'adopting' && (previous === wanted || wasRefused))) {
    return { previous, phase: 'stale' };
  }
  const isCurrent = phase === 'adopting' || Boolean(deployment.status?.appliedDeploymentID);
  return isCurrent && installedRelease(deployment) === wanted ? undefined : { previous, phase };
}

/** The annotations of a BundleDeployment whose handover is over. */
export function closingAnnotations(deployment: BundleDeployment): Changes {
  return {
    ...removing([PREVIOUS_RELEASE_ANNOTATION, PHASE_ANNOTATION]),
    [LAST_RELEASE_ANNOTATION]: wantedRelease(deployment),
  };
}

/** The bundle's own `takeOwnership`. Fleet stages a copy of the options, which jobgate never edits. */
export function ownTakeOwnership({ spec }: BundleDeployment): boolean | undefined {
  // While another deployment is staged, the copy is that one's. Fleet will then overwrite the options anyway.
  const options = spec?.stagedDeploymentID === spec?.deploymentID ? spec?.stagedOptions : spec?.options;
  return options?.helm?.takeOwnership ?? undefined;
}

export type Move =
  /** A rename went by unseen. Without a previous release, only Helm's records can tell that it was one. */
  | { action: 'open'; previous?: string }
  /** Makes the agent forget which deployment it applied, so that even an exact revert is deployed. */
  | { action: 'forget' }
  | { action: 'redeploy' }
  | { action: 'close' };

/** What the leader has to do next. It follows from the object alone, so an outage loses nothing. */
export function nextMove(deployment: BundleDeployment): Move | undefined {
  if (deployment.metadata.deletionTimestamp || nameOf(deployment).startsWith(AGENT_BUNDLE_PREFIX)) return undefined;
  const installed = installedRelease(deployment);
  const isLeaving = installed !== undefined && installed !== wantedRelease(deployment) && !isApplied(deployment);
  const handover = openHandover(deployment);
  if (!handover) {
    if (annotationOf(deployment, PREVIOUS_RELEASE_ANNOTATION)) return { action: 'close' };
    if (isLeaving) return { action: 'open', previous: installed };
    const last = annotationOf(deployment, LAST_RELEASE_ANNOTATION);
    if (last && last !== wantedRelease(deployment)) {
      return installed === wantedRelease(deployment) ? { action: 'close' } : { action: 'open', previous: last };
    }
    // Fleet's controller may write back the options that it read before the handover closed.
    if (last && takesOwnership(deployment) && !ownTakeOwnership(deployment)) return { action: 'close' };
    return ownershipConflict(deployment) && !takesOwnership(deployment) ? { action: 'open' } : undefined;
  }
  const isStale = handover.phase === 'stale';
  if (deployment.status?.appliedDeploymentID && (isStale || isLeaving)) return { action: 'forget' };
  if (isStale) return { action: 'redeploy' };
  return takesOwnership(deployment) ? undefined : { action: 'open', previous: handover.previous };
}
