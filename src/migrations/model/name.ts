// The names that jobgate gives to Jobs.
import { crc32 } from 'node:zlib';
import type { Job } from '../../cluster/kinds.ts';

/** A Job's name is also the value of a label on its pods. */
const MAX_NAME_LENGTH = 63;
/** The room that an Indexed Job's name leaves for `-<index>`. */
const MAX_INDEX_LENGTH = 7;
const SUBDOMAIN = /^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/;

export function isJobName(name: string): boolean {
  return name.length <= MAX_NAME_LENGTH && SUBDOMAIN.test(name);
}

/** `<declared>-<hash>`, or `<declared>-<hash>-<n>` from `sequence` upward if that is taken. */
export function runName(declared: string, hash: string, spec: Job['spec'], taken: string[] = [], sequence = 2): string {
  let name = fit(declared, `-${hash}`, spec);
  for (let n = Math.max(sequence, 2); taken.includes(name); n++) name = fit(declared, `-${hash}-${n}`, spec);
  return name;
}

/** `<declared>-<hash>-<n>`, where `seed` chooses an `n` that no other write is likely to have. */
export function uniqueRunName(declared: string, hash: string, spec: Job['spec'], seed: string): string {
  // Ten digits would read as a hash.
  return fit(declared, `-${hash}-${crc32(seed) % 1e9}`, spec);
}

function fit(declared: string, suffix: string, spec: Job['spec']): string {
  // An Indexed Job's pods get the hostname `<name>-<index>`, which has the same limit and no dots.
  const isIndexed = spec.completionMode === 'Indexed';
  const index = isIndexed ? `-${Math.max((spec.completions ?? 1) - 1, 0)}` : '';
  const stem = declared.slice(0, MAX_NAME_LENGTH - suffix.length - index.length).replace(/[-.]+$/, '');
  return (isIndexed ? stem.replaceAll('.', '-') : stem) + suffix;
}

/** Whether an Indexed Job with one completion may have this name. */
export function suitsIndexedJob(name: string): boolean {
  return fit(name, '', { template: {}, completionMode: 'Indexed' }) === name;
}

/** Whether jobgate gave this name. Unlike a label, a name cannot be edited afterwards. */
export function isRunName(name: string, declared: string, hash: string): boolean {
  const [, stem, suffix] = /^(.+)-([0-9a-f]{10})(?:-\d+)?$/.exec(name) ?? [];
  if (stem === undefined || suffix !== hash || name === declared) return false;
  return declared.replaceAll('.', '-').startsWith(stem.replaceAll('.', '-'));
}

/** Like `isRunName`, for a Job that is gone and has left no labels to go by. */
export function looksLikeRunOf(name: string, declared: string): boolean {
  const [, stem, hash = ''] = /^(.+)-([0-9a-f]{10})(?:-\d+)?$/.exec(name) ?? [];
  const wasShortened = name.length >= MAX_NAME_LENGTH - MAX_INDEX_LENGTH;
  return isRunName(name, declared, hash) && (stem?.length === declared.length || wasShortened);
}
