import type { Declaration } from '../../admission/rule.ts';
import { RECORD_TYPE } from '../../helm/payload.ts';
import { RECORD_LABELS, SETTLED_STATUSES } from '../../helm/records.ts';

export const RELEASE_OBSERVER: Declaration = {
  name: 'releases',
  phase: 'validate',
  subject: 'releases',
  group: '',
  version: 'v1',
  resource: 'secrets',
  // Helm only updates a record into these states. One that is created so comes from a restore, or from a forger.
  operations: ['CREATE', 'UPDATE'],
  objectSelector: {
    matchLabels: RECORD_LABELS,
    matchExpressions: [{ key: 'status', operator: 'In', values: SETTLED_STATUSES }],
  },
  matchConditions: {
    'a-release-record': `object.?type.orValue('') == '${RECORD_TYPE}'`,
    'is-settled': `object.metadata.?labels.?status.orValue('') in ${JSON.stringify(SETTLED_STATUSES)}`,
    'is-news':
      'oldObject == null || object.?data.orValue({}) != oldObject.?data.orValue({}) || ' +
      "['owner', 'name', 'version', 'status'].exists(key, " +
      "object.metadata.?labels[?key].orValue('') != oldObject.metadata.?labels[?key].orValue(''))",
  },
  timeoutSeconds: 5,
};
