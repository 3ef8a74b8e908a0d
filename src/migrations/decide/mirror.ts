// The status that a declared Job shows. The API server lets no count fall and no end be undone, so neither does this.
import { pick } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import { timestampOf } from '../../cluster/metadata.ts';
import { endOfJob } from '../model/job.ts';
import { type Entry, isDone } from '../model/migration.ts';

type Status = NonNullable<Job['status']>;

/** `entry` is absent while the Job waits for its run, and `run` if there was none or it is gone. */
export function statusToShow(job: Job, entry: Entry | undefined, run: Job | undefined, now: number): Status {
  const [own, copied] = [job.status ?? {}, run?.status ?? {}];
  const most = (count: 'succeeded' | 'failed', least = 0): number | undefined =>
    Math.max(own[count] ?? 0, copied[count] ?? 0, least) || undefined;
  const counts = {
    ...pick(copied, ['completedIndexes', 'failedIndexes']),
    succeeded: most('succeeded'),
    failed: most('failed'),
  };
  const startTime = own.startTime ?? copied.startTime ?? undefined;
  const time = timestampOf(Math.max(now, Date.parse(startTime ?? '') || 0));
  const conditions = (types: string[], reason: string, message: string): Status['conditions'] =>
    types.map((type) => ({ type, status: 'True', reason, message, lastTransitionTime: time }));

  if (!entry?.result) {
    const suspension = own.conditions?.length
      ? own.conditions
      : conditions(['Suspended'], 'JobSuspended', 'Job suspended');
    // Argo CD calls a Job with `Suspended=False` healthy, so that condition goes when the Job is resumed.
    if (job.spec.suspend) return { ...counts, startTime, conditions: suspension };
    // Waiters such as k8s-wait-for take a Job with no active pod for finished.
    return { ...counts, startTime, active: copied.active || 1, ready: copied.active ? copied.ready : undefined };
  }

  const reached =
    endOfJob(run ?? job)?.result === entry.result
      ? copied.conditions?.filter(({ type }) => type !== 'Suspended')
      : undefined;
  const ended = { ...counts, startTime: startTime ?? time };
  if (isDone(entry)) {
    const message = entry.result === 'Skipped' ? 'jobgate skipped this content' : `The run ${entry.job} has succeeded`;
    // Helm 3 reads only the counts.
    const succeeded = most('succeeded', reached ? 0 : (job.spec.completions ?? 1));
    const completionTime = reached && (copied.completionTime ?? '') >= ended.startTime ? copied.completionTime : time;
    return {
      ...ended,
      succeeded,
      completionTime,
      conditions: reached ?? conditions(['SuccessCriteriaMet', 'Complete'], 'CompletionsReached', message),
    };
  }
  const message = `The run ${entry.job} ${entry.result === 'Failed' ? 'has failed' : 'was deleted before it ended'}`;
  return {
    ...ended,
    failed: most('failed', reached ? 0 : 1),
    conditions: reached ?? conditions(['FailureTarget', 'Failed'], 'RunFailed', message),
  };
}
