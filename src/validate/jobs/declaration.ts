import type { Declaration } from '../../admission/rule.ts';
import { ENABLED_LABEL, NAME_LABEL, ROLE_LABEL } from '../../migrations/keys.ts';

export const TTL_CONTROLLER = 'system:serviceaccount:kube-system:ttl-after-finished-controller';
/** Without `--use-service-account-credentials`, every controller has this name, the garbage collector included. */
export const CONTROLLER_MANAGER = 'system:kube-controller-manager';

export const EXPIRY: Declaration = {
  name: 'expiry',
  phase: 'validate',
  subject: 'jobs',
  group: 'batch',
  version: 'v1',
  resources: ['jobs'],
  operations: ['DELETE'],
  namespaceSelector: { matchLabels: { [ENABLED_LABEL]: 'enabled' } },
  objectSelector: {
    matchExpressions: [
      { key: NAME_LABEL, operator: 'Exists' },
      { key: ROLE_LABEL, operator: 'NotIn', values: ['run'] },
    ],
  },
  matchConditions: {},
  timeoutSeconds: 5,
};
