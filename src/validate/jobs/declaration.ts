import type { Declaration } from '../../admission/rule.ts';
import { ENABLED_LABEL, NAME_LABEL } from '../../migrations/model/keys.ts';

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
  objectSelector: { matchExpressions: [{ key: NAME_LABEL, operator: 'Exists' }] },
  matchConditions: {
    'by-the-ttl-controller': `request.userInfo.username in ['${TTL_CONTROLLER}', '${CONTROLLER_MANAGER}']`,
    // The TTL may have been taken off after that controller read the Job.
    'has-a-ttl': `has(oldObject.spec.ttlSecondsAfterFinished) || request.userInfo.username == '${TTL_CONTROLLER}'`,
  },
  timeoutSeconds: 5,
};
