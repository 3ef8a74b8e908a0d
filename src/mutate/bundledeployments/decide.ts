import { allow, type Verdict, withWarnings } from '../../admission/verdict.ts';
import { patchBetween, withMetadata } from '../../cluster/edit.ts';
import { annotationOf, formatRef, nameOf } from '../../cluster/metadata.ts';
import { AGENT_BUNDLE_PREFIX, type BundleDeployment } from '../../fleet/kinds.ts';
import { requestedRelease } from '../../fleet/names.ts';
import { PREVIOUS_RELEASE_ANNOTATION } from './declaration.ts';

/** Lets a new release adopt the old one's objects, where Helm would refuse it and Fleet would never retry. */
export function decideHandover(old: BundleDeployment, updated: BundleDeployment): Verdict {
  if (nameOf(updated).startsWith(AGENT_BUNDLE_PREFIX)) return allow("it is Fleet's own agent");
  const wanted = formatRef(requestedRelease(updated));
  const previous = previousRelease(old, wanted);
  if (!previous) {
    const patch = patchBetween(updated, withMetadata(updated, {}, { [PREVIOUS_RELEASE_ANNOTATION]: undefined }));
    if (patch.length === 0) return allow('its release stays the same');
    return { outcome: 'patched', reason: `the handover to release ${wanted} is complete`, patch };
  }

  const move = `BundleDeployment ${nameOf(updated)} moves from release ${previous} to ${wanted}`;
  const options = updated.spec?.options;
  if (options?.helm?.atomic) {
    const reason = `${move} without a handover: under helm.atomic, a failed install would delete what it adopted`;
    return withWarnings(allow(reason), [reason]);
  }
  const adopting = {
    ...withMetadata(updated, {}, { [PREVIOUS_RELEASE_ANNOTATION]: previous }),
    spec: { ...updated.spec, options: { ...options, helm: { ...options?.helm, takeOwnership: true } } },
  };
  const reason = `${move}, which takes over the objects they share`;
  const isNew = annotationOf(old, PREVIOUS_RELEASE_ANNOTATION) !== previous;
  return { outcome: 'patched', reason, patch: patchBetween(updated, adopting), warnings: isNew ? [reason] : [] };
}

/** The release that a handover to `wanted` starts from, if one is under way. */
function previousRelease(old: BundleDeployment, wanted: string): string | undefined {
  const asked = formatRef(requestedRelease(old));
  const isInstalled = old.status?.release?.split(':')[0] === asked;
  // Read from the stored object, since Fleet's controller may write its own annotations over ours.
  const unfinished = isInstalled ? undefined : annotationOf(old, PREVIOUS_RELEASE_ANNOTATION);
  if (asked === wanted) return unfinished;
  return unfinished && unfinished !== wanted ? unfinished : asked;
}
