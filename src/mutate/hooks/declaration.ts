import type { Declaration } from '../../admission/rule.ts';
import { MIGRATIONS, NOT_BY_JOBGATE } from '../jobs/declaration.ts';

/** A webhook of its own, so that it never fails closed. */
export const HOOKS: Declaration = {
  ...MIGRATIONS,
  name: 'hooks',
  subject: 'hooks',
  operations: ['CREATE'],
  matchConditions: {
    'not-by-jobgate': NOT_BY_JOBGATE,
    'a-helm-hook':
      "has(object.metadata.annotations) && 'helm.sh/hook' in object.metadata.annotations && !object.metadata.annotations['helm.sh/hook'].matches('test|delete')",
    'no-generated-name': '!has(object.metadata.generateName)',
  },
  timeoutSeconds: 5,
};
