// A new Job is renamed (`suffix`) only where its installer can follow the new name. Otherwise it keeps it (`replace`).
import type { Job } from '../../cluster/kinds.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import { annotationOf, labelOf, nameOf } from '../../cluster/metadata.ts';
import { owningRelease } from '../../helm/records.ts';
import { requestIn } from '../model/codec.ts';
import { NAME_LABEL } from '../model/keys.ts';
import { executionsIn, type Lineage } from '../model/lineage.ts';
import { formerNames, seemsToVary } from './naming.ts';
import { nameLessRelease } from './recognition.ts';
import { ARGO_CD_MANAGER, isApplied, type Requester } from './requester.ts';
import { type Facts, failureIn, type Write } from './write.ts';

/** Installers that look for a Job by its declared name after they create it. */
export const DEFAULT_WATCHING_MANAGERS = [ARGO_CD_MANAGER, 'kustomize-controller'];

/** Clients that go on with the name in the API server's answer. Helm's manager is the name of its program. */
const FOLLOWING_CLIENTS = /^(kubectl|helm|terraform-provider-helm)/i;
/** Clients that keep a record of the name they sent, or check on it afterwards. */
const TRACKING_CLIENTS = /^(HashiCorp|pulumi|kapp|zarf|fleetagent)/i;

/** What such tools leave on a Job. Some of them send it with kubectl's or Helm's code, and so under those names. */
const TRACKING_MARKS = {
  'argocd.argoproj.io/tracking-id': 'Argo CD',
  'objectset.rio.cattle.io/hash': 'Fleet',
  'applyset.kubernetes.io/part-of': 'its ApplySet',
  'kapp.k14s.io/app': 'kapp',
  'skaffold.dev/run-id': 'Skaffold',
  'werf.io/version': 'werf',
  'project.werf.io/name': 'werf',
  'moniker.spinnaker.io/application': 'Spinnaker',
};

export type NameReason =
  | { is: 'server-side apply' | 'exists' | 'copy' | 'wider match' | 'policy' | 'no record' | 'varies' }
  | { is: 'watched' | 'unknown client' | 'waiter' | 'quota'; by: string }
  | { is: 'lookup failed'; cause: string };

/** Why a new Job must keep its declared name, or nothing if it can be renamed. The first row that matches decides. */
export function reasonToKeepName(write: Write, facts: Facts): NameReason | undefined {
  const { job, ref } = write;
  const jobs = ifKnown(facts.lineage)?.jobs;
  if (jobs?.some(({ name, overrules }) => name === ref.name || overrules)) return { is: 'exists' };
  if (requestIn(job) !== undefined && jobs?.[0]?.isRenamed) return undefined;
  if (labelOf(job, NAME_LABEL) === ref.name) return { is: 'copy' };
  const reason = installerNeedsName(write, facts.watchingManagers) ?? reasonInCluster(write, facts);
  // A renamed Job that jobgate can neither place nor hold could be taken for the latest run.
  const failure = failureIn(facts);
  const isLost = failure && (failure.isLasting || !facts.canHold);
  return reason ?? (isLost ? { is: 'lookup failed', cause: failure.cause } : undefined);
}

/** For a Job that was renamed while the lookups failed: whether their answers would have left it its name. */
export function wouldHaveKeptName(job: Job, facts: Facts): boolean {
  return reasonInCluster({ job, requester: { isServerSideApply: false, isArgoCd: false } }, facts) !== undefined;
}

function reasonInCluster({ job, requester }: Pick<Write, 'job' | 'requester'>, facts: Facts): NameReason | undefined {
  const { policy, records, lineage, quota, declarations } = facts;
  if (facts.detectsDrift) return { is: 'watched', by: "Flux's drift detection" };
  // Without Helm's records jobgate can neither tell an upgrade from a reinstall nor clean up after an uninstall.
  if (owningRelease(job) && records.is === 'absent' && facts.hasCluster) return { is: 'no record' };
  if (records.is === 'failed' && records.isLasting) return { is: 'lookup failed', cause: records.cause };
  if (policy.strategy === 'replace') return { is: 'policy' };
  if (policy.strategy === 'suffix') return undefined;

  const waiter = heedsWaiter(facts) ? facts.waiter : undefined;
  if (waiter?.is === 'known') return { is: 'waiter', by: waiter.value };
  if (quota.is === 'known') return { is: 'quota', by: quota.value };
  // What follows are doubts, and a doubt does not move a migration that has been renamed before, or may have been.
  const wasRenamed =
    lineage.is === 'known'
      ? hasRenamedRun(lineage.value)
      : lineage.is === 'failed' && !lineage.isLasting && facts.canHold;
  if (wasRenamed) return undefined;
  // Only Helm's records tell jobgate of a tear-down, which `kubectl delete -f` would not do to a renamed Job.
  if (policy.strategy === 'suffix-for-helm' && !owningRelease(job)) return { is: 'policy' };
  const hasFormerName = declarations && formerNames(nameOf(job), declarations).length > 0;
  if (owningRelease(job) && (hasFormerName || seemsToVary(nameLessRelease(job)))) return { is: 'varies' };
  const { client, fieldManager } = requester;
  const actsLikeKubectl = !fieldManager && isApplied(job);
  if (client && !FOLLOWING_CLIENTS.test(client) && !actsLikeKubectl) return { is: 'unknown client', by: client };
  const failure = [records, waiter, quota].find((lookup) => lookup?.is === 'failed');
  return failure && { is: 'lookup failed', cause: failure.cause };
}

/** Once a migration has been renamed, the worker answers a waiter with a stand-in of the declared name, if it may. */
export function heedsWaiter({ lineage, canCreate }: Facts): boolean {
  return (lineage.is === 'known' && !hasRenamedRun(lineage.value)) || !canCreate;
}

/** A stand-in alone does not show that, since it may be left from a run that was given its declared name after all. */
function hasRenamedRun(lineage: Lineage): boolean {
  return executionsIn(lineage).some(({ isRenamed }) => isRenamed);
}

/** The reasons that need no lookup, and that no policy overrides. */
export function installerNeedsName({ job, requester, recognition }: Write, managers: string[]): NameReason | undefined {
  // Under server-side apply the storage key is fixed before admission, so a renamed Job could be
  // listed but never fetched.
  if (requester.isServerSideApply) return { is: 'server-side apply' };
  const by = watchingInstaller(job, requester, managers);
  if (by) return { is: 'watched', by };
  return recognition.is === 'migration' ? undefined : { is: 'wider match' };
}

function watchingInstaller(job: Job, { isArgoCd, client = '' }: Requester, managers: string[]): string | undefined {
  if (isArgoCd) return 'Argo CD';
  const marked = Object.entries(TRACKING_MARKS).find(
    ([key]) => (labelOf(job, key) ?? annotationOf(job, key)) !== undefined,
  );
  if (marked) return marked[1];
  if (labelOf(job, 'app.kubernetes.io/managed-by') === 'tilt') return 'Tilt';
  return managers.includes(client) || TRACKING_CLIENTS.test(client) ? client : undefined;
}
