import { isDeepStrictEqual } from 'node:util';
import type { Job } from '../cluster/kinds.ts';
import type { ManagedFieldsEntry } from '../cluster/metadata.ts';

export const ARGO_CD_MANAGER = 'argocd-controller';

/** Who is writing a Job, and how. */
export interface Requester {
  fieldManager?: string;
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
  const username = request.userInfo?.username ?? '';
  return {
    fieldManager,
    isServerSideApply: isServerSideApply(fieldManager, job, old),
    isArgoCd:
      fieldManager === ARGO_CD_MANAGER || /^system:serviceaccount:.*argocd-application-controller$/.test(username),
  };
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

function entryOf(job: Job, manager: string, operation: string): ManagedFieldsEntry | undefined {
  return job.metadata.managedFields?.find(
    (entry) => entry.manager === manager && entry.operation === operation && !entry.subresource,
  );
}
