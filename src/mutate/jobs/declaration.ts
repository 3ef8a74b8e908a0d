import type { Declaration } from '../../admission/rule.ts';
import { FIELD_MANAGER } from '../../cluster/client.ts';
import { ENABLED_LABEL, MIGRATION_LABEL } from '../../migrations/keys.ts';

export const NOT_BY_JOBGATE = `!has(request.options.fieldManager) || request.options.fieldManager != '${FIELD_MANAGER}'`;

export const MIGRATIONS: Declaration = {
  name: 'migrations',
  phase: 'mutate',
  subject: 'jobs',
  group: 'batch',
  version: 'v1',
  resources: ['jobs'],
  operations: ['CREATE', 'UPDATE'],
  namespaceSelector: { matchLabels: { [ENABLED_LABEL]: 'enabled' } },
  objectSelector: { matchExpressions: [{ key: MIGRATION_LABEL, operator: 'NotIn', values: ['false'] }] },
  matchConditions: {
    'not-by-jobgate': NOT_BY_JOBGATE,
    'not-a-helm-hook': "!has(object.metadata.annotations) || !('helm.sh/hook' in object.metadata.annotations)",
    'no-controller':
      '!has(object.metadata.ownerReferences) || !object.metadata.ownerReferences.exists(o, has(o.controller) && o.controller)',
    'no-generated-name': '!has(object.metadata.generateName)',
    'not-being-deleted': '!has(object.metadata.deletionTimestamp)',
  },
  // A replacement makes calls that pass through the cluster's other webhooks.
  timeoutSeconds: 10,
};
