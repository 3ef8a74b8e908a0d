import type { Declaration } from '../../admission/rule.ts';
import { UNINSTALLING } from '../../handover/release.ts';
import { RECORD_TYPE } from '../../helm/payload.ts';
import { RECORD_LABELS, SETTLED_STATUSES } from '../../helm/records.ts';

/** All that a release's newest record can be while its objects exist. */
export const OBSERVED_STATUSES = [
  ...SETTLED_STATUSES,
  'pending-install',
  'pending-upgrade',
  'pending-rollback',
  UNINSTALLING,
];

export const RELEASE_OBSERVER: Declaration = {
  name: 'releases',
  phase: 'validate',
  subject: 'releases',
  group: '',
  version: 'v1',
  resources: ['secrets'],
  operations: ['CREATE', 'UPDATE'],
  objectSelector: {
    matchLabels: RECORD_LABELS,
    matchExpressions: [{ key: 'status', operator: 'In', values: OBSERVED_STATUSES }],
  },
  matchConditions: {
    'a-release-record': `object.?type.orValue('') == '${RECORD_TYPE}'`,
    'is-observed': `object.metadata.?labels.?status.orValue('') in ${JSON.stringify(OBSERVED_STATUSES)}`,
    'is-news':
      'oldObject == null || object.?data.orValue({}) != oldObject.?data.orValue({}) || ' +
      "['owner', 'name', 'version', 'status'].exists(key, " +
      "object.metadata.?labels[?key].orValue('') != oldObject.metadata.?labels[?key].orValue(''))",
  },
  timeoutSeconds: 5,
};
