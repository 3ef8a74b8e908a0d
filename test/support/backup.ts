import { CONTROLLER_UID_LABELS } from '../../src/migrations/keys.ts';

/** An object without what a backup tool leaves out: its identity, its owners, its status and a generated selector. */
export function backupOf({ metadata: { name, labels, annotations }, status: _, ...rest }) {
  const copy = structuredClone({ ...rest, metadata: { name, labels, annotations } });
  if (!copy.spec?.template?.spec.restartPolicy?.match(/Never|OnFailure/) || copy.spec.manualSelector) return copy;
  delete copy.spec.selector;
  for (const key of CONTROLLER_UID_LABELS) {
    delete copy.metadata.labels?.[key];
    delete copy.spec.template.metadata.labels[key];
  }
  return copy;
}
