import { truncate } from '../basics/text.ts';
import { annotationOf, type KubeObject } from '../cluster/metadata.ts';
import { CONCURRENCY_ANNOTATION, STRATEGY_ANNOTATION } from './keys.ts';

/** What the user asked for, on the Job or else on its Namespace. */
export interface Policy {
  strategy?: 'suffix' | 'replace';
  concurrency: 'Forbid' | 'Replace';
  warnings: string[];
}

export function policyOf(job: KubeObject, namespace?: KubeObject): Policy {
  const warnings: string[] = [];
  function choice<T extends string>(key: string, choices: T[]): T | undefined {
    for (const object of [job, namespace]) {
      const value = object && annotationOf(object, key);
      if (value === undefined) continue;
      const chosen = choices.find((candidate) => candidate === value);
      if (chosen) return chosen;
      const where = object === job ? 'Job' : 'Namespace';
      warnings.push(`ignored ${key}="${truncate(value, 40)}" on the ${where}: it must be ${choices.join(' or ')}`);
    }
    return undefined;
  }
  return {
    strategy: choice(STRATEGY_ANNOTATION, ['suffix', 'replace']),
    concurrency: choice(CONCURRENCY_ANNOTATION, ['Forbid', 'Replace']) ?? 'Forbid',
    warnings,
  };
}
