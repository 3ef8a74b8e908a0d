import type { Declaration } from '../../admission/rule.ts';
import { RECORD_TYPE } from '../../helm/payload.ts';
import { RECORD_LABELS } from '../../helm/records.ts';

export const RELEASE_OBSERVER: Declaration = {
  name: 'releases',
  phase: 'validate',
  subject: 'releases',
  group: '',
  version: 'v1',
  resource: 'secrets',
  // Helm only updates a record into `deployed`. One that is created so comes from a restore, or from a forger.
  operations: ['CREATE', 'UPDATE'],
  objectSelector: { matchLabels: { ...RECORD_LABELS, status: 'deployed' } },
  matchConditions: {
    'a-release-record': `object.?type.orValue('') == '${RECORD_TYPE}'`,
    'is-deployed': "object.metadata.?labels.?status.orValue('') == 'deployed'",
    'is-news':
      "oldObject == null || oldObject.metadata.?labels.?status.orValue('') != 'deployed' || " +
      'object.?data.orValue({}) != oldObject.?data.orValue({})',
  },
  timeoutSeconds: 5,
};
