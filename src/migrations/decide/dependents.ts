import { literalPattern } from '../../basics/text.ts';
import type { Quota, Role, Workload } from '../../cluster/kinds.ts';

/** Whether a container names the Job in a command, argument or env value, as a whole name. */
export function workloadWaitsFor(workload: Workload, jobName: string): boolean {
  const mention = new RegExp(`(?<![\\w-])${literalPattern(jobName)}(?![\\w-])`);
  return textsIn(workload).some((text) => mention.test(text));
}

export function textsIn(workload: Workload): string[] {
  const { containers, initContainers } = workload.spec.template.spec;
  return [...(initContainers ?? []), ...(containers ?? [])].flatMap(({ command, args, env }) => [
    ...(command ?? []),
    ...(args ?? []),
    ...(env ?? []).map(({ value }) => value ?? ''),
  ]);
}

export function roleWaitsFor(role: Role, jobName: string): boolean {
  return role.rules?.some(({ resourceNames }) => resourceNames?.includes(jobName)) ?? false;
}

export function limitsJobs(quota: Quota): boolean {
  return quota.spec?.hard?.['count/jobs.batch'] !== undefined;
}
