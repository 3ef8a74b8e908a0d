// The names that jobgate gives to Jobs.
import type { Job } from '../../cluster/kinds.ts';

/** A Job's name is also the value of a label on its pods. */
const MAX_NAME_LENGTH = 63;
const SUBDOMAIN = /^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/;

export function isJobName(name: string): boolean {
  return name.length <= MAX_NAME_LENGTH && SUBDOMAIN.test(name);
}

/** `<declared>-<hash>`, or `<declared>-<hash>-<n>` if that is taken. */
export function runName(declared: string, hash: string, spec: Job['spec'], taken: string[] = []): string {
  let name = fit(declared, `-${hash}`, spec);
  for (let n = 2; taken.includes(name); n++) name = fit(declared, `-${hash}-${n}`, spec);
  return name;
}

function fit(declared: string, suffix: string, spec: Job['spec']): string {
  // An Indexed Job's pods get the hostname `<name>-<index>`, which has the same limit and no dots.
  const isIndexed = spec.completionMode === 'Indexed';
  const index = isIndexed ? `-${Math.max((spec.completions ?? 1) - 1, 0)}` : '';
  const stem = declared.slice(0, MAX_NAME_LENGTH - suffix.length - index.length).replace(/[-.]+$/, '');
  return (isIndexed ? stem.replaceAll('.', '-') : stem) + suffix;
}
