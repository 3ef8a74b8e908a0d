// The names that Fleet derives. They must match Fleet's to the character.
import { createHash } from 'node:crypto';
import { type NamespacedRef, nameOf } from '../cluster/metadata.ts';
import type { BundleDeployment } from './kinds.ts';

const MAX_JOB_NAME = 63;
const MAX_RELEASE_NAME = 53;

function digest(algorithm: string, text: string, digits: number): string {
  return createHash(algorithm).update(text).digest('hex').slice(0, digits);
}

export function fleetJobName(gitRepo: string, repoUrl: string, commit: string): string {
  const full = `${gitRepo}-${digest('md5', repoUrl + commit, 5)}`;
  if (full.length <= MAX_JOB_NAME) return full;
  const kept = /[a-z0-9]/.test(full.charAt(56)) ? 57 : 56;
  return `${full.slice(0, kept)}-${digest('sha256', full, MAX_JOB_NAME - kept - 1)}`;
}

/** The release of a BundleDeployment that names none. Being a Kubernetes name, its own can only stray by dots or length. */
export function defaultReleaseName(name: string): string {
  const marked = name.includes('.') ? `${name}-${digest('md5', name, 8)}` : name;
  const clean = marked.replace(/[.-]+/g, '-');
  if (clean.length <= MAX_RELEASE_NAME) return clean;
  return `${clean.slice(0, MAX_RELEASE_NAME - 6).replace(/-$/, '')}-${digest('md5', clean, 5)}`;
}

export function requestedRelease(deployment: BundleDeployment): NamespacedRef {
  const options = deployment.spec?.options;
  return {
    namespace: options?.namespace || options?.defaultNamespace || 'default',
    name: options?.helm?.releaseName || defaultReleaseName(nameOf(deployment)),
  };
}
