import type { Declaration } from '../../admission/rule.ts';
import { MIGRATIONS } from '../jobs/declaration.ts';

/** A webhook of its own, so that it never fails closed. */
export const HOOKS: Declaration = {
  ...MIGRATIONS,
  name: 'hooks',
  subject: 'hooks',
  operations: ['CREATE'],
  matchConditions: {
    'an-upgrade-hook':
      "has(object.metadata.annotations) && 'helm.sh/hook' in object.metadata.annotations && object.metadata.annotations['helm.sh/hook'].matches('upgrade|rollback')",
    'no-generated-name': '!has(object.metadata.generateName)',
  },
  timeoutSeconds: 5,
};
