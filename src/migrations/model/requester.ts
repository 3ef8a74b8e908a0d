import { isDeepStrictEqual } from 'node:util';
import * as v from 'valibot';
import { isJsonObject, jsonObject, readJson } from '../../basics/wire.ts';
import type { Job } from '../../cluster/kinds.ts';
import { annotationOf, type KubeObject, type ManagedFieldsEntry } from '../../cluster/metadata.ts';
import { owningRelease } from '../../helm/records.ts';
import { lastApplied } from './job.ts';

const ARGO_CD_MANAGER = 'argocd-controller';

/** Who is writing a Job, and how. */
export interface Requester {
  username?: string;
  /** As the request names it. */
  fieldManager?: string;
  /** The field manager, or for a client that sends none, the name that the API server took from its user agent. */
  client?: string;
  isServerSideApply: boolean;
  isArgoCd: boolean;
}

/** What a write says of its sender. */
interface Sender {
  options?: { fieldManager?: string | null } | null;
  userInfo?: { username?: string | null } | null;
}

export function requesterOf(request: Sender, job: Job, old?: Job): Requester {
  const fieldManager = request.options?.fieldManager || undefined;
  const username = request.userInfo?.username || undefined;
  const client = fieldManager ?? writerOf(job, old);
  return {
    username,
    fieldManager,
    client,
    isServerSideApply: isServerSideApply(fieldManager, job, old),
    isArgoCd:
      isArgoCd(client) || /^system:serviceaccount:.*argocd-(application-controller|manager)$/.test(username ?? ''),
  };
}

export function isArgoCd(manager: string | null | undefined): boolean {
  return manager === ARGO_CD_MANAGER || manager === 'argocd-application-controller';
}

/** Argo CD writes the objects of one wave, and waits until they are healthy before it begins the next. */
export function syncWaveOf(object: KubeObject | undefined): number {
  return Number(object && annotationOf(object, 'argocd.argoproj.io/sync-wave')) || 0;
}

/** The API server has already entered this write in `managedFields`, as the newest entry that is new or changed. */
function writerOf(job: Job, old: Job | undefined): string | undefined {
  const before = old?.metadata.managedFields ?? [];
  const entries = (job.metadata.managedFields ?? []).filter(
    (entry) => !before.some((each) => isDeepStrictEqual(each, entry)),
  );
  return entries.sort((a, b) => (b.time ?? '').localeCompare(a.time ?? ''))[0]?.manager || undefined;
}

/** Helm, `kubectl apply` and GitOps tools declare a state, where `kubectl create` asks for an action. */
export function declaresState(job: Job): boolean {
  const isApplied = installerEntries(job).some(
    ({ operation, manager }) => operation === 'Apply' || manager === 'kubectl-client-side-apply' || isArgoCd(manager),
  );
  return isApplied || lastApplied(job) !== undefined || owningRelease(job) !== undefined;
}

/** The entry of whoever installed the Job, as opposed to people and controllers that have edited it since. */
export function installerEntries(job: Job): ManagedFieldsEntry[] {
  return (job.metadata.managedFields ?? []).filter(({ fieldsV1 }) =>
    JSON.stringify(fieldsV1 ?? {}).includes('"f:image"'),
  );
}

/**
 * Whether the installer's manifest states this field of the spec. Only an apply leaves a record of that.
 * Any other write also owns the fields that the API server defaulted, so the answer is then `maybe`.
 */
export function manifestStates(job: Job, field: string): 'yes' | 'maybe' | 'no' {
  const owners = installerEntries(job).filter(({ fieldsV1 }) => {
    const spec = fieldsV1?.['f:spec'];
    return isJsonObject(spec) && `f:${field}` in spec;
  });
  if (owners.some(({ operation }) => operation === 'Apply')) return 'yes';
  const applied = readJson(v.object({ spec: jsonObject }), lastApplied(job));
  if (applied) return field in applied.spec ? 'yes' : 'no';
  return owners.length > 0 ? 'maybe' : 'no';
}

/** A review does not say how it was sent, but the API server has already written that into `managedFields`. */
function isServerSideApply(manager: string | undefined, job: Job, old: Job | undefined): boolean {
  // An apply always names its manager. If a review does not, the safe reading on CREATE is "do not rename".
  if (!manager) return !old && (job.metadata.managedFields ?? []).some(({ operation }) => operation === 'Apply');
  const applied = entryOf(job, manager, 'Apply');
  if (!applied) return false;
  const appliedBefore = old && entryOf(old, manager, 'Apply');
  if (!old || !appliedBefore || applied.time !== appliedBefore.time) return true;

  // The entry may be left from an earlier apply, or this apply came within the same second. A patch or PUT
  // claims what it changes in an Update entry, and can only take fields out of the Apply entry.
  const hasUpdated = !isDeepStrictEqual(entryOf(job, manager, 'Update'), entryOf(old, manager, 'Update'));
  const size = (entry: ManagedFieldsEntry): number => JSON.stringify(entry.fieldsV1 ?? {}).length;
  return !hasUpdated && size(applied) >= size(appliedBefore);
}

/** Whether an apply's own manifest is a whole Job, and not a few fields of another manager's. */
export function appliesWholeJob({ isServerSideApply, fieldManager = '' }: Requester, job: Job): boolean {
  const owned = JSON.stringify(entryOf(job, fieldManager, 'Apply')?.fieldsV1 ?? {});
  return isServerSideApply && ['"f:containers"', '"f:image"', '"f:restartPolicy"'].every((key) => owned.includes(key));
}

export function entryOf(job: Job, manager: string, operation: string): ManagedFieldsEntry | undefined {
  return job.metadata.managedFields?.find(
    (entry) => entry.manager === manager && entry.operation === operation && !entry.subresource,
  );
}

/** A write owns the fields that it sets, and a server-side apply by anyone else then meets a conflict. */
export function withOwnersOf(job: Job, original: Job): Job {
  const managedFields = original.metadata.managedFields?.filter(({ subresource }) => !subresource);
  return { ...job, metadata: { ...job.metadata, managedFields } };
}
