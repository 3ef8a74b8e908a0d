import type { Declaration } from '../../admission/rule.ts';
import { WAIT_FOR_LABEL } from '../../migrations/keys.ts';
import { MIGRATIONS } from '../jobs/declaration.ts';

export const GATE_RULE: Declaration = {
  name: 'gate',
  phase: 'mutate',
  subject: 'pods',
  group: '',
  version: 'v1',
  resources: ['pods'],
  operations: ['CREATE'],
  namespaceSelector: MIGRATIONS.namespaceSelector,
  objectSelector: { matchExpressions: [{ key: WAIT_FOR_LABEL, operator: 'Exists' }] },
  matchConditions: { 'names-something': `object.metadata.labels['${WAIT_FOR_LABEL}'] != ''` },
  timeoutSeconds: 5,
};
