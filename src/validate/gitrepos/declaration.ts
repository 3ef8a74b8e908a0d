import type { Declaration } from '../../admission/rule.ts';
import { FLEET_GROUP, FLEET_VERSION } from '../../fleet/kinds.ts';

function changes(field: string, absent: string): string {
  return `object.?status.?${field}.orValue(${absent}) != oldObject.?status.?${field}.orValue(${absent})`;
}

export const GITREPO_GUARD: Declaration = {
  name: 'gitrepos',
  phase: 'validate',
  subject: 'gitrepos',
  group: FLEET_GROUP,
  version: FLEET_VERSION,
  resources: ['gitrepos/status'],
  operations: ['UPDATE'],
  matchConditions: {
    'moves-a-trigger': [
      changes('commit', "''"),
      changes('updateGeneration', '0'),
      changes('observedGeneration', '0'),
    ].join(' || '),
  },
  timeoutSeconds: 5,
};
