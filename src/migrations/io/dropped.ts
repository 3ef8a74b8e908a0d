// Reads what tells a Job that a Helm revision has dropped from one that came and went.
import { MalformedError } from '../../basics/wire.ts';
import type { Cluster } from '../../cluster/client.ts';
import { hasStatus } from '../../cluster/errors.ts';
import { readDeclaredNames } from '../../helm/declared.ts';
import { revisionWithoutJob } from '../decide/cleanup.ts';
import type { Lineage } from '../model/lineage.ts';

/** By the UID of a record. A revision whose manifest can never be read is left out, and so drops nothing. */
export async function readDeclared(
  cluster: Cluster,
  namespace: string,
  lineages: Lineage[],
): Promise<Map<string, string[]>> {
  const declared = new Map<string, string[]>();
  for (const record of lineages.flatMap((lineage) => revisionWithoutJob(lineage) ?? [])) {
    try {
      declared.set(record.uid, await readDeclaredNames(cluster, record, namespace));
    } catch (error) {
      if (!(error instanceof MalformedError || hasStatus(error, 403))) throw error;
    }
  }
  return declared;
}
