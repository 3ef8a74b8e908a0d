// A write takes ownership of the fields that it sets, and a server-side apply then meets a conflict. So each write of
// jobgate's is followed by one that gives the fields back. This finds those whose second write never came.
import { FIELD_MANAGER } from '../../cluster/client.ts';
import type { Job } from '../../cluster/kinds.ts';
import type { ManagedFieldsEntry } from '../../cluster/metadata.ts';
import { entryOf, installerEntries } from './requester.ts';

const ON_BEHALF = 'jobgate-for-';

/** The field manager under which to create a Job for the installer of `owned`. */
export function managerFor(owned: Job, client?: string): string | undefined {
  const [installer] = installerEntries(owned);
  const name = client ?? installer?.manager ?? undefined;
  return name && entryOf(owned, name, 'Apply') ? ON_BEHALF + name : name;
}

/** Nothing, if the fields are where they belong. */
export function withOwnersRestored(job: Job): ManagedFieldsEntry[] | undefined {
  const entries = job.metadata.managedFields ?? [];
  const restored = entries.flatMap((entry) => {
    const { manager, subresource, fieldsV1 } = entry;
    if (manager?.startsWith(ON_BEHALF)) {
      const installer = manager.slice(ON_BEHALF.length);
      return entryOf(job, installer, 'Apply') ? [] : { ...entry, manager: installer, operation: 'Apply' };
    }
    const isOwnEdit =
      manager === FIELD_MANAGER && !subresource && fieldsV1?.['f:spec'] && !installerEntries(job).includes(entry);
    return isOwnEdit && installerEntries(job).length > 0 ? [] : entry;
  });
  return entries.every((entry) => restored.includes(entry)) ? undefined : restored;
}
