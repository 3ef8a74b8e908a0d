import type { Declaration } from '../../admission/rule.ts';
import { AGENT_BUNDLE_PREFIX, FLEET_GROUP, FLEET_VERSION } from '../../fleet/kinds.ts';
import { LAST_RELEASE_ANNOTATION, PREVIOUS_RELEASE_ANNOTATION } from '../../releases/handover.ts';

function changes(option: string): string {
  return `object.?spec.?options.?${option}.orValue('') != oldObject.?spec.?options.?${option}.orValue('')`;
}

function has(object: 'object' | 'oldObject', annotation: string): string {
  return `'${annotation}' in ${object}.metadata.?annotations.orValue({})`;
}

const IS_RENAME = ['namespace', 'defaultNamespace', 'helm.?releaseName'].map(changes).join(' || ');
const WAS_OPEN = has('oldObject', PREVIOUS_RELEASE_ANNOTATION);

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
    'changes-its-release': [IS_RENAME, WAS_OPEN, has('object', PREVIOUS_RELEASE_ANNOTATION)].join(' || '),
  },
  timeoutSeconds: 5,
};

/**
 * A rename after a finished handover may be its revert. Without jobgate the old release could not take its objects
 * back, and the sweep would delete them with the new one. So this rename waits for jobgate, and Fleet retries it.
 */
export const LATER_RENAMES: Declaration = {
  ...HANDOVER,
  name: 'later-renames',
  phase: 'validate',
  subject: 'later-renames',
  matchConditions: {
    'was-handed-over': `${has('oldObject', LAST_RELEASE_ANNOTATION)} && !(${WAS_OPEN})`,
    'changes-its-release': IS_RENAME,
    'opens-no-handover': `!(${has('object', PREVIOUS_RELEASE_ANNOTATION)})`,
  },
  failurePolicy: 'Fail',
};
