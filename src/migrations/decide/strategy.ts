// A new Job is renamed (`suffix`) only where its installer can follow the new name. Otherwise it keeps it (`replace`).
import type { Job } from '../../cluster/kinds.ts';
import type { Lookup } from '../../cluster/lookup.ts';
import { annotationOf, labelOf } from '../../cluster/metadata.ts';
import { owningRelease } from '../../helm/records.ts';
import type { History } from '../model/lineage.ts';
import { seemsToVary } from '../model/name.ts';
import type { Policy } from './policy.ts';
import { nameLessRelease, type Recognition } from './recognition.ts';
import { ARGO_CD_MANAGER, isApplied, type Requester } from './requester.ts';

/** Installers that look for a Job by its declared name after they create it. */
export const DEFAULT_WATCHING_MANAGERS = [ARGO_CD_MANAGER, 'kustomize-controller'];

/** Clients that go on with the name in the API server's answer. Helm's manager is the name of its program. */
const FOLLOWING_CLIENTS = /^(kubectl|helm|terraform-provider-helm)/i;
/** Clients that keep a record of the name they sent, or check on it afterwards. */
const TRACKING_CLIENTS = /^(HashiCorp|pulumi|kapp|zarf|fleetagent)/i;

export type NameReason =
  | { is: 'server-side apply' | 'exists' | 'copy' | 'wider match' | 'policy' | 'no record' | 'varies' }
  | { is: 'watched' | 'unknown client' | 'waiter' | 'quota'; by: string }
  | { is: 'lookup failed'; cause: string };

export interface NameFacts {
  job: Job;
  requester: Requester;
  recognition: Recognition['is'];
  watchingManagers: string[];
  policy: Policy;
  /** Left out where there is no cluster to ask. */
  history?: History;
  detectsDrift: boolean;
  /** Earlier writes of this name were renamed, or it is not known whether they were. */
  wasRenamed: boolean;
  /** Something that waits for the Job by name, such as `Deployment/api`. */
  waiter: Lookup<string>;
  /** The name of a ResourceQuota on the number of Jobs. */
  quota: Lookup<string>;
}

/** Why a new Job must keep its declared name, or nothing if it can be renamed. The first row that matches decides. */
export function reasonToKeepName(facts: NameFacts): NameReason | undefined {
  const { job, requester, policy, history, wasRenamed, waiter, quota } = facts;
  const needed = installerNeedsName(facts);
  if (needed) return needed;
  if (facts.detectsDrift) return { is: 'watched', by: "Flux's drift detection" };
  // Without Helm's records jobgate can neither tell an upgrade from a reinstall nor clean up after an uninstall.
  if (owningRelease(job) && history?.is === 'absent') return { is: 'no record' };
  if (history?.is === 'failed' && history?.isLasting) return { is: 'lookup failed', cause: history.cause };
  if (policy.strategy === 'replace') return { is: 'policy' };
  if (policy.strategy === 'suffix') return undefined;

  if (waiter.is === 'known') return { is: 'waiter', by: waiter.value };
  if (quota.is === 'known') return { is: 'quota', by: quota.value };
  // What follows are doubts, and a doubt does not move a migration that has been renamed before.
  if (wasRenamed) return undefined;
  if (owningRelease(job) && seemsToVary(nameLessRelease(job))) return { is: 'varies' };
  const { client, fieldManager } = requester;
  const actsLikeKubectl = !fieldManager && isApplied(job);
  if (client && !FOLLOWING_CLIENTS.test(client) && !actsLikeKubectl) return { is: 'unknown client', by: client };
  const failure = [history, waiter, quota].find((lookup) => lookup?.is === 'failed');
  return failure && { is: 'lookup failed', cause: failure.cause };
}

/** The reasons that need no lookup, and that no policy overrides. */
export function installerNeedsName(
  facts: Pick<NameFacts, 'job' | 'requester' | 'recognition' | 'watchingManagers'>,
): NameReason | undefined {
  const { job, requester, recognition, watchingManagers } = facts;
  // Under server-side apply the storage key is fixed before admission, so a renamed Job could be
  // listed but never fetched.
  if (requester.isServerSideApply) return { is: 'server-side apply' };
  const by = watchingInstaller(job, requester, watchingManagers);
  if (by) return { is: 'watched', by };
  return recognition === 'migration' ? undefined : { is: 'wider match' };
}

function watchingInstaller(job: Job, { isArgoCd, client = '' }: Requester, managers: string[]): string | undefined {
  if (isArgoCd || annotationOf(job, 'argocd.argoproj.io/tracking-id') !== undefined) return 'Argo CD';
  if (labelOf(job, 'objectset.rio.cattle.io/hash') !== undefined) return 'Fleet';
  if (labelOf(job, 'applyset.kubernetes.io/part-of') !== undefined) return 'its ApplySet';
  if (labelOf(job, 'kapp.k14s.io/app') !== undefined) return 'kapp';
  return managers.includes(client) || TRACKING_CLIENTS.test(client) ? client : undefined;
}
