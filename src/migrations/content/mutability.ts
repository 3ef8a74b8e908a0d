// Which updates the API server takes. Where this file is unsure, a dry run decides.

import { isDeepStrictEqual } from 'node:util';
import type { Job } from '../../cluster/kinds.ts';
import { changedPaths } from './changes.ts';
import { IMMUTABLE_FIELDS } from './hash.ts';

const SCHEDULING_FIELDS =
  /^\/spec\/template\/(metadata|spec\/(nodeSelector|tolerations|schedulingGates|affinity\/nodeAffinity))/;

const KNOWN_FIELDS = new Set([
  ...IMMUTABLE_FIELDS,
  'selector',
  'manualSelector',
  'parallelism',
  'suspend',
  'backoffLimit',
  'maxFailedIndexes',
  'activeDeadlineSeconds',
  'ttlSecondsAfterFinished',
  'podReplacementPolicy',
]);

/** Whether every supported API server takes this change of content as an ordinary update. */
export function isMutableChange(old: Job, job: Job): boolean {
  const { completionMode, completions, parallelism } = job.spec;
  const mayScale = completionMode === 'Indexed' && completions === parallelism;
  const mayReschedule = old.spec.suspend === true && !old.status?.startTime;
  return changedPaths(old, job).every(
    (path) => (mayScale && path === '/spec/completions') || (mayReschedule && SCHEDULING_FIELDS.test(path)),
  );
}

/** Changed fields of the spec that are newer than jobgate, and so may be immutable although the hash lacks them. */
export function changedUnknownFields(old: Job, job: Job): string[] {
  return Object.keys({ ...old.spec, ...job.spec }).filter(
    (field) => !KNOWN_FIELDS.has(field) && !isDeepStrictEqual(old.spec[field], job.spec[field]),
  );
}
