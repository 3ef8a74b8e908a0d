import type { Cluster } from '../../cluster/client.ts';
import { ignoreStatus } from '../../cluster/errors.ts';
import { JOBS, metadataOf } from '../../cluster/kinds.ts';
import { formatRef, type NamespacedRef } from '../../cluster/metadata.ts';
import { type ReleaseRecord, readHistory } from '../../helm/records.ts';
import { SUPERSEDED_ANNOTATION } from '../../migrations/keys.ts';
import { type Run, readRuns } from '../../migrations/run.ts';
import type { Reporter } from '../reporter.ts';
import { type Chore, decideChores, type Lineage, type Retention } from './decide.ts';

const PATCHES = {
  complete: { spec: { completions: 0 } },
  fail: { spec: { activeDeadlineSeconds: 1 } },
  supersede: { metadata: { annotations: { [SUPERSEDED_ANNOTATION]: 'true' } } },
};

/** Does the chores that one declared name calls for, and resolves to its renamed Jobs as they were before. */
export async function tidy(
  cluster: Cluster,
  ref: NamespacedRef,
  retention: Retention,
  reporter: Reporter,
): Promise<Run[]> {
  const before = await readJobs(cluster, ref);
  const histories = await readHistories(cluster, before.runs);
  let chores = decideChores({ ...before, histories }, retention);
  if (chores.some(({ action }) => action === 'remove')) {
    // Jobs and records cannot be read at one instant. An upgrade or an install between the two reads would
    // look like a release without its Job, or a Job without its release, so both orders must agree.
    const again = decideChores({ ...(await readJobs(cluster, ref)), histories }, retention);
    chores = again.filter(({ action, run }) =>
      chores.some((first) => first.action === action && first.run.uid === run.uid),
    );
  }
  for (const chore of chores) await perform(cluster, ref, chore, reporter);
  return before.runs;
}

async function readJobs(cluster: Cluster, ref: NamespacedRef): Promise<Omit<Lineage, 'histories'>> {
  // One that was created while jobgate was down has no labels, so it is looked up by name.
  const [runs, declared] = await Promise.all([readRuns(cluster, ref), cluster.get(metadataOf(JOBS), ref)]);
  return { runs: runs.filter(({ isSuffixed }) => isSuffixed), declared };
}

async function readHistories(cluster: Cluster, runs: Run[]): Promise<Map<string, ReleaseRecord[]>> {
  const releases = new Map(runs.flatMap(({ stamp }) => (stamp ? [[formatRef(stamp.release), stamp.release]] : [])));
  const histories = new Map<string, ReleaseRecord[]>();
  for (const [key, release] of releases) {
    const history = await readHistory(cluster, release).catch(ignoreStatus(403));
    if (history) histories.set(key, history);
  }
  return histories;
}

async function perform(
  cluster: Cluster,
  ref: NamespacedRef,
  chore: Chore,
  { log, events, count }: Reporter,
): Promise<void> {
  const { job, name } = chore.run;
  if (chore.action === 'remove') {
    await cluster.delete(JOBS, job);
    const message = `removed ${name}: ${chore.because}`;
    log.info({ namespace: ref.namespace, name }, message);
    events.record({
      about: { apiVersion: 'batch/v1', kind: 'Job', ...ref },
      type: 'Normal',
      reason: 'MigrationRemoved',
      message,
    });
    count('run_removed');
    return;
  }
  await cluster.patch(JOBS, job, PATCHES[chore.action]).catch(ignoreStatus(404));
  if (chore.action === 'supersede') return;
  log.info({ namespace: ref.namespace, name }, `a waiting receipt will ${chore.action}, as its run did`);
  count('receipt_settled');
}
