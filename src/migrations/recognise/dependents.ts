import { literalPattern } from '../../basics/text.ts';
import type { Job, Role, Workload } from '../../cluster/kinds.ts';
import { commandOf } from '../model/pods.ts';

/** Whether a container names the Job in a command, argument or env value, as a whole name. */
export function workloadWaitsFor(workload: Workload, jobName: string): boolean {
  const mention = new RegExp(`(?<![\\w-])${literalPattern(jobName)}(?![\\w-])`);
  return textsIn(workload).some((text) => mention.test(text));
}

/** Whether a container selects Jobs or their pods by one of this Job's labels, as in `kubectl wait job -l app=migrate`. */
export function workloadSelects(workload: Workload, job: Job): boolean {
  const labels = Object.entries({ ...job.spec.template.metadata?.labels, ...job.metadata.labels });
  return commandsIn(workload).some(
    (command) =>
      /\s(-l|--selector)/.test(command) &&
      /\b(jobs?|Succeeded)\b/.test(command) &&
      labels.some(([key, value]) => new RegExp(`${literalPattern(`${key}=${value}`)}(?![\\w.-])`).test(command)),
  );
}

function commandsIn(workload: Workload): string[] {
  const { containers, initContainers } = workload.spec.template.spec;
  return [...(initContainers ?? []), ...(containers ?? [])].map(commandOf);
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
