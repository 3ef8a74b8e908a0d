import type { NamespacedRef } from '../../cluster/metadata.ts';
import { isPending, type ReleaseRecord } from '../../helm/records.ts';
import { isAgent, type Note } from '../../releases/notes.ts';

export const DEFAULT_AGENT_NAMESPACES = ['cattle-fleet-system', 'cattle-fleet-local-system'];

/** A write of a deployed or failed record. */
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
  const note = { bundle, release: record.release, recordUid: record.uid, writer };
  if (!isAgent(writer, bundle)) return { kind: 'claim', ...note };
  const endsDeployment = record.status === 'deployed' && isPending(previousStatus);
  return endsDeployment ? { kind: 'handover', ...note } : 'it does not end a successful deployment';
}
