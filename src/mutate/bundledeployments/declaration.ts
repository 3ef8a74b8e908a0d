import type { Declaration } from '../../admission/rule.ts';
import { AGENT_BUNDLE_PREFIX, FLEET_GROUP, FLEET_VERSION } from '../../fleet/kinds.ts';
import { PREVIOUS_RELEASE_ANNOTATION } from '../../handover/bundle-deployment.ts';

function changes(option: string): string {
  return `object.?spec.?options.?${option}.orValue('') != oldObject.?spec.?options.?${option}.orValue('')`;
}

/**
 * It must never refuse, nor fail closed. Fleet 0.15.0 stores a bundle's new values before this update, and if the
 * update then fails, it stops at the mismatch and does not retry.
 */
export const HANDOVER: Declaration = {
  name: 'bundledeployments',
  phase: 'mutate',
  subject: 'bundledeployments',
  group: FLEET_GROUP,
  version: FLEET_VERSION,
  resources: ['bundledeployments'],
  operations: ['UPDATE'],
  matchConditions: {
    'not-the-agent': `!object.metadata.name.startsWith('${AGENT_BUNDLE_PREFIX}')`,
    'changes-its-release': [
      changes('namespace'),
      changes('defaultNamespace'),
      changes('helm.?releaseName'),
      `'${PREVIOUS_RELEASE_ANNOTATION}' in oldObject.metadata.?annotations.orValue({})`,
      `'${PREVIOUS_RELEASE_ANNOTATION}' in object.metadata.?annotations.orValue({})`,
    ].join(' || '),
  },
  timeoutSeconds: 5,
};
