import type { NamespacedRef } from '../cluster/metadata.ts';
import { isPending, type ReleaseRecord } from '../helm/records.ts';
import { isAgent, type Note } from './notes.ts';
import { UNINSTALLING } from './release.ts';

export const DEFAULT_AGENT_NAMESPACES = ['cattle-fleet-system', 'cattle-fleet-local-system'];

/** A write of a release's record. */
export interface Sighting {
  record: ReleaseRecord;
  previousStatus?: string;
  bundle?: NamespacedRef;
  writer: string;
}

/** The note that a write calls for, or why it calls for none. */
export function decideNote(sighting: Sighting, agentNamespaces: string[]): Note | string {
  const { record, previousStatus, bundle, writer } = sighting;
  if (!bundle) return 'it belongs to no bundle that jobgate may touch';
  if (!agentNamespaces.includes(bundle.namespace)) return 'it belongs to another agent';
  const { release, uid: recordUid, status } = record;
  const note = { bundle, release, recordUid, writer };
  if (!isAgent(writer, bundle)) return { kind: 'claim', ...note };
  if (status === UNINSTALLING) return { kind: 'uninstall', ...note, status, hadFailed: previousStatus === 'failed' };
  // Helm also writes an earlier record back as it was, after an upgrade has failed.
  if (!isPending(status) && !isPending(previousStatus)) return 'it neither starts nor ends a deployment';
  return { kind: 'handover', ...note, status };
}
