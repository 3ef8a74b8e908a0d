// Admission guesses a Job's migration from its name alone. Helm's records tell the leader more: which name it takes the
// place of, and which Jobs merely stand side by side.
import type { Cluster } from '../cluster/client.ts';
import { withMetadata } from '../cluster/edit.ts';
import { JOBS, type Job, metadataOf } from '../cluster/kinds.ts';
import { ifKnown } from '../cluster/lookup.ts';
import { labelOf, nameOf } from '../cluster/metadata.ts';
import { isLabelValue } from '../cluster/selectors.ts';
import { placedIn, type Revision, readRevision } from '../helm/revision.ts';
import { edit } from '../migrations/io/act.ts';
import { HASH_LABEL, MIGRATION_NAME_LABEL, NAME_LABEL } from '../migrations/keys.ts';
import { idOf, labelled, migrationOf } from '../migrations/model/declared.ts';
import { withTemplateLabels } from '../migrations/model/job.ts';
import { type Snapshot, storedLedger, unstartedRunOf } from '../migrations/model/snapshot.ts';
import { formerNames, isRenameOf, migrationNameOf } from '../migrations/recognise/naming.ts';

/** Resolves to whether any Job got new labels. */
export async function fileJobs(cluster: Cluster, snapshot: Snapshot): Promise<boolean> {
  const { observed } = storedLedger(snapshot.migration);
  let hasFiled = false;
  for (const job of snapshot.declared) {
    const label = labelOf(job, MIGRATION_NAME_LABEL);
    if (label && (observed.jobs?.includes(idOf(job)) || nameOf(job) === observed.name)) continue;
    const name = await migrationFor(cluster, job, snapshot);
    if (name === label) continue;
    const labels = { [MIGRATION_NAME_LABEL]: name };
    const run = unstartedRunOf(snapshot, job);
    if (run) await edit(cluster, run, withTemplateLabels(withMetadata(run, labels), labels));
    await edit(cluster, job, labelled(job, name, labelOf(job, HASH_LABEL)));
    hasFiled = true;
  }
  return hasFiled;
}

async function migrationFor(cluster: Cluster, job: Job, { helm, ref: { namespace } }: Snapshot): Promise<string> {
  const namesIn = (revision: Revision | undefined): string[] =>
    placedIn(namespace, [...(revision?.jobs ?? []), ...(revision?.hooks ?? [])]).map(nameOf);
  const now = namesIn(ifKnown(helm));
  if (helm.is !== 'known' || !now.includes(nameOf(job)))
    return labelOf(job, MIGRATION_NAME_LABEL) ?? migrationNameOf(job, undefined);
  const { release, revision } = helm.value;
  const declarations = { revision, now, before: revision > 1 ? namesIn(await readRevision(cluster, release, 1)) : [] };
  const former = formerNames(nameOf(job), declarations).filter(isLabelValue);
  const [earlier] =
    former.length === 1
      ? await cluster.list(metadataOf(JOBS), { namespace, labelSelector: `${NAME_LABEL}=${former}` })
      : [];
  const hasSibling = now.some((other) => isRenameOf(other, nameOf(job)));
  return earlier && !hasSibling ? migrationOf(earlier) : migrationNameOf(job, declarations);
}
