import type { Job } from '../../cluster/kinds.ts';
import { changedPaths } from './hash.ts';

const SCHEDULING_FIELDS =
  /^\/spec\/template\/(metadata|spec\/(nodeSelector|tolerations|schedulingGates|affinity(\/nodeAffinity|$)))/;

/** Whether the API server takes this change of content as an ordinary update. */
export function isMutableChange(old: Job, job: Job): boolean {
  const { completionMode, completions, parallelism } = job.spec;
  const mayScale = completionMode === 'Indexed' && completions === parallelism;
  const mayReschedule = old.spec.suspend === true && !old.status?.startTime;
  return changedPaths(old, job).every(
    (path) => (mayScale && path === '/spec/completions') || (mayReschedule && SCHEDULING_FIELDS.test(path)),
  );
}
