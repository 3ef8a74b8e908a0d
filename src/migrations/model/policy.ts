import { truncate } from '../../basics/text.ts';
import type { StringMap } from '../../basics/wire.ts';
import { annotationOf, type KubeObject } from '../../cluster/metadata.ts';
import type { Counting } from '../content/changes.ts';

/** The policies that take one of a few values. The first is the default. */
export const CHOICES = {
  concurrency: ['Queue', 'Replace'],
  inputs: ['All', 'ConfigMaps', 'None'],
  ttl: ['KeepLatest', 'Honor'],
  rollback: ['Skip', 'Run'],
  jobs: ['Migrations', 'All'],
  'run-when': ['AsDeclared', 'Changed', 'Always'],
} as const;

/** Each key is also an annotation `jobgate.io/<key>` and a flag `--<key>`. */
export type Policy = { [Key in keyof typeof CHOICES]: (typeof CHOICES)[Key][number] } & { ignore: string[] };

export const DEFAULT_POLICY: Policy = {
  concurrency: 'Queue',
  inputs: 'All',
  ttl: 'KeepLatest',
  rollback: 'Skip',
  jobs: 'Migrations',
  'run-when': 'AsDeclared',
  ignore: ['labels', 'resources', 'scheduling'],
};

export const POLICY_NAMES = [...Object.keys(CHOICES), 'ignore'] as (keyof Policy)[];

const ANNOTATIONS = POLICY_NAMES.map((name) => [name, `jobgate.io/${name}`] as const);

const IGNORABLE = /^(labels|resources|scheduling|annotations|all|(annotations|env|secrets)\/\S+)$/;

/** The value that this text gives a policy, or nothing if it is not a valid one. */
export function parsePolicy(name: keyof Policy, text: string): string | string[] | undefined {
  if (name !== 'ignore') return CHOICES[name].find((choice) => choice === text);
  const items = text.split(',').flatMap((item) => item.trim() || []);
  return items.every((item) => IGNORABLE.test(item)) ? items : undefined;
}

export function validValues(name: keyof Policy): string {
  if (name === 'ignore')
    return 'a list of labels, resources, scheduling, annotations, annotations/KEY, env/NAME, secrets/NAME or all';
  return new Intl.ListFormat('en-GB', { type: 'disjunction' }).format(CHOICES[name]);
}

/** What the user asked for: on the Job, else on its Namespace, else for the cluster. */
export function policyOf(
  job: KubeObject,
  namespace: KubeObject | undefined,
  defaults: Policy = DEFAULT_POLICY,
): Policy & { warnings: string[] } {
  const warnings: string[] = [];
  const chosen: Record<string, string | string[]> = {};
  for (const [name, key] of ANNOTATIONS) {
    for (const object of [job, namespace]) {
      const text = object && annotationOf(object, key);
      if (text === undefined || name in chosen) continue;
      const value = parsePolicy(name, text);
      const where = object === job ? 'Job' : 'Namespace';
      if (value) chosen[name] = value;
      else warnings.push(`ignored ${key}="${truncate(text, 40)}" on the ${where}: it must be ${validValues(name)}`);
    }
  }
  return { ...defaults, ...chosen, warnings };
}

export function countingOf(policy: Policy): Counting {
  return { ignore: policy.ignore, countsName: policy['run-when'] !== 'Changed' };
}

/** Policies by the names of their annotations, as they would be written on a Namespace. */
export function asAnnotations(policy: Policy): StringMap {
  return Object.fromEntries(ANNOTATIONS.map(([name, key]) => [key, String(policy[name])]));
}
