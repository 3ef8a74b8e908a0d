import type { Job } from '../cluster/kinds.ts';
import { annotationOf, labelOf, nameOf } from '../cluster/metadata.ts';
import type { Facts } from './facts.ts';
import { STRATEGY_ANNOTATION } from './keys.ts';
import { policyOf } from './policy.ts';
import { ARGO_CD_MANAGER, type Requester } from './requester.ts';

/** Installers that look for a Job by its declared name after they create it. */
export const DEFAULT_WATCHING_MANAGERS = [ARGO_CD_MANAGER, 'kustomize-controller'];

/** Why a new Job must keep its declared name (`replace`), or nothing if it can be renamed (`suffix`). */
export function reasonToKeepName(
  job: Job,
  requester: Requester,
  facts: Facts,
  watchingManagers: string[],
): string | undefined {
  // Under server-side apply the storage key is fixed before admission, so a renamed Job could be
  // listed but never fetched.
  if (requester.isServerSideApply) return 'it is installed by server-side apply';
  if (facts.runs.some(({ name }) => name === nameOf(job))) return 'it already exists under that name';
  if (facts.failures.length > 0) return `a lookup failed: ${facts.failures[0]}`;

  const { strategy } = policyOf(job, facts.namespace);
  if (strategy) return strategy === 'replace' ? `${STRATEGY_ANNOTATION} says so` : undefined;

  if (facts.waiter) return `${facts.waiter} waits for it by name`;
  const installer = watchingInstaller(job, requester, facts, watchingManagers);
  if (installer) return `${installer} watches for that name`;
  return facts.quota && `a receipt could exceed ResourceQuota/${facts.quota}`;
}

function watchingInstaller(job: Job, requester: Requester, facts: Facts, managers: string[]): string | undefined {
  if (requester.isArgoCd || annotationOf(job, 'argocd.argoproj.io/tracking-id') !== undefined) return 'Argo CD';
  if (labelOf(job, 'objectset.rio.cattle.io/hash') !== undefined) return 'Fleet';
  if (labelOf(job, 'applyset.kubernetes.io/part-of') !== undefined) return 'its ApplySet';
  if (facts.detectsDrift) return "Flux's drift detection";
  return managers.find((manager) => manager === requester.fieldManager);
}
