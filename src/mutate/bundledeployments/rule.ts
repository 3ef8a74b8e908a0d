import type { AdmissionRequest } from '../../admission/request.ts';
import type { Rule } from '../../admission/rule.ts';
import type { Verdict } from '../../admission/verdict.ts';
import { sparedNamespaces } from '../../admission/webhooks.ts';
import { checked } from '../../basics/wire.ts';
import { refOf } from '../../cluster/metadata.ts';
import { BUNDLE_DEPLOYMENTS, FLEET_API_VERSION } from '../../fleet/kinds.ts';
import { decideHandover } from '../../handover/rename.ts';
import { HANDOVER } from './declaration.ts';

/** A downstream cluster's jobgate is taken to run in a namespace of the same name as this one. */
export function handoverRule(ownNamespace: string): Rule {
  return { declaration: HANDOVER, review: (request) => review(request, sparedNamespaces(ownNamespace)) };
}

async function review(request: AdmissionRequest, unwatched: string[]): Promise<Verdict> {
  const old = checked(BUNDLE_DEPLOYMENTS.schema, request.oldObject, 'request.oldObject');
  const updated = checked(BUNDLE_DEPLOYMENTS.schema, request.object, 'request.object');
  const verdict = decideHandover(old, updated, unwatched);
  if (!verdict.warnings?.length) return verdict;
  // The writer is a controller, so a warning alone would reach nobody.
  const about = { apiVersion: FLEET_API_VERSION, kind: 'BundleDeployment', ...refOf(old), uid: old.metadata.uid };
  const message = verdict.reason;
  return {
    ...verdict,
    event:
      verdict.outcome === 'patched'
        ? { about, type: 'Normal', reason: 'ReleaseHandover', message }
        : { about, type: 'Warning', reason: 'ReleaseHandoverSkipped', message },
  };
}
