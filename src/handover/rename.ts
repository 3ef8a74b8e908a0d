import { allow, type Verdict, withWarnings } from '../admission/verdict.ts';
import { patchBetween, withMetadata } from '../cluster/edit.ts';
import { annotationOf, nameOf } from '../cluster/metadata.ts';
import { installedRelease } from '../fleet/deployments.ts';
import { AGENT_BUNDLE_PREFIX, type BundleDeployment } from '../fleet/kinds.ts';
import {
  closingAnnotations,
  type Handover,
  LAST_RELEASE_ANNOTATION,
  openHandover,
  ownTakeOwnership,
  PHASE_ANNOTATION,
  PREVIOUS_RELEASE_ANNOTATION,
  storedPhase,
  wantedRelease,
} from './bundle-deployment.ts';

/**
 * Lets a new release adopt the old one's objects, where Helm would refuse it and Fleet would never retry.
 * No webhook of jobgate's is called in the `unwatched` namespaces.
 */
export function decideHandover(old: BundleDeployment, updated: BundleDeployment, unwatched: string[]): Verdict {
  if (nameOf(updated).startsWith(AGENT_BUNDLE_PREFIX)) return allow("it is Fleet's own agent");
  const wanted = wantedRelease(updated);
  const handover = handoverAfter(old, updated);
  if (!handover) {
    if (!annotationOf(old, PREVIOUS_RELEASE_ANNOTATION)) return allow('its release stays the same');
    const unmarked = withMetadata(updated, {}, closingAnnotations(updated));
    const patch = patchBetween(updated, withTakeOwnership(unmarked, ownTakeOwnership(updated)));
    return { outcome: 'patched', reason: `the handover to release ${wanted} is complete`, patch };
  }

  const { previous, phase } = handover;
  const marked = withMetadata(updated, {}, { [PREVIOUS_RELEASE_ANNOTATION]: previous, [PHASE_ANNOTATION]: phase });
  const move = `BundleDeployment ${nameOf(updated)} moves from release ${previous} to ${wanted}`;
  const isNews = wantedRelease(old) !== wanted || !annotationOf(old, PREVIOUS_RELEASE_ANNOTATION);
  const hazard = hazardOf(old, updated, [previous, wanted], unwatched);
  if (hazard) {
    const reason = `${move} without a handover: ${hazard}`;
    // An earlier release may have adopted objects, so a handover that is open stays open.
    const patch = openHandover(old) && patchBetween(updated, marked);
    return withWarnings({ ...allow(reason), patch }, isNews ? [reason] : []);
  }
  const reason = `${move}, which takes over the objects they share`;
  const patch = patchBetween(updated, withTakeOwnership(marked, true));
  return { outcome: 'patched', reason, patch, warnings: isNews ? [reason] : [] };
}

function handoverAfter(old: BundleDeployment, updated: BundleDeployment): Handover | undefined {
  const [asked, wanted] = [wantedRelease(old), wantedRelease(updated)];
  const open = openHandover(old);
  if (asked !== wanted) {
    const previous = open && open.previous !== wanted ? open.previous : asked;
    if (installedRelease(old) !== wanted) return { previous, phase: 'adopting' };
    return { previous, phase: old.status?.appliedDeploymentID ? 'stale' : 'redeploying' };
  }
  // The leader moves a handover on, or opens one that was missed, by writing these annotations.
  if (open) return { previous: open.previous, phase: storedPhase(updated) ?? open.phase };
  return annotationOf(old, PREVIOUS_RELEASE_ANNOTATION) ? undefined : openHandover(updated);
}

/** Why some way out of this handover could lose what was adopted. */
function hazardOf(
  old: BundleDeployment,
  updated: BundleDeployment,
  releases: string[],
  unwatched: string[],
): string | undefined {
  // Once objects have been handed over, the way back must stay open. Without it the sweep would delete them for certain.
  const wasHandedOver = [PREVIOUS_RELEASE_ANNOTATION, LAST_RELEASE_ANNOTATION].some((key) => annotationOf(old, key));
  if (updated.spec?.options?.helm?.atomic && !wasHandedOver) {
    return 'under helm.atomic, a failed install would delete what it adopted';
  }
  const namespace = unwatched.find((each) => releases.some((release) => release.startsWith(`${each}/`)));
  return namespace && `jobgate does not watch ${namespace}, so Fleet's sweep would delete what was adopted`;
}

function withTakeOwnership(deployment: BundleDeployment, takeOwnership: boolean | undefined): BundleDeployment {
  const { spec } = deployment;
  if (spec?.options?.helm?.takeOwnership === takeOwnership) return deployment;
  const options = { ...spec?.options, helm: { ...spec?.options?.helm, takeOwnership } };
  return { ...deployment, spec: { ...spec, options } };
}
