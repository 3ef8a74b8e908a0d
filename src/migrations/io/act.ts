// Carries out what `next` asks for. Resolves to what people should be told of it, if anything.
import type { Cluster } from '../../cluster/client.ts';
import { mergePatchBetween, pick } from '../../cluster/edit.ts';
import { ignoreStatus } from '../../cluster/errors.ts';
import { JOBS, type Job, type Kind, metadataOf, PODS, type Pod } from '../../cluster/kinds.ts';
import { controllerOf, nameOf, refOf, timestampOf, uidOf } from '../../cluster/metadata.ts';
import { listPaths } from '../content/changes.ts';
import type { Action } from '../decide/action.ts';
import { bare, withSpec } from '../model/job.ts';
import { MIGRATION_RESOURCES } from '../model/migration.ts';
import { runName } from '../model/name.ts';
import { isRun, ownersOf, runOf, TUNABLE_FIELDS, withNote } from '../model/run.ts';
import { type Snapshot, storedLedger } from '../model/snapshot.ts';
import type { Deed } from '../report/events.ts';
import { createFor, noteReplacement } from './swap.ts';

export async function act(cluster: Cluster, action: Action, snapshot: Snapshot): Promise<Deed | undefined> {
  const { ref, migration } = snapshot;
  switch (action.do) {
    case 'StartRun':
      return startRun(cluster, action, snapshot);
    case 'FinishRun': {
      const { run, isSuccess } = action;
      const end = isSuccess
        ? { type: 'SuccessCriteriaMet', reason: 'CompletionsReached' }
        : { type: 'FailureTarget', reason: 'Superseded', message: 'It had been failing, and jobgate stopped it' };
      const condition = { ...end, status: 'True', lastTransitionTime: timestampOf(snapshot.now) };
      // The Job controller counts an Indexed Job's successes itself, and would be unable to store a lower count.
      const status = {
        ...(isSuccess && run.spec.completionMode !== 'Indexed' && { succeeded: run.spec.completions ?? 1 }),
        conditions: [...(run.status?.conditions ?? []), condition],
      };
      await cluster.patch(JOBS, run, { status }, { subresource: 'status' });
      return undefined;
    }
    case 'CopyStatus': {
      const changes = { status: mergePatchBetween(action.job.status, action.status) };
      await cluster.amend(metadataOf(JOBS), action.job, changes, { subresource: 'status' });
      return undefined;
    }
    case 'RenewJob': {
      // AlreadyExists comes last, after validation, every policy and the quota.
      await cluster.create(JOBS, bare(action.job), { dryRun: true }).catch(ignoreStatus(409));
      const noted = await noteReplacement(cluster, ref, migration, action.old);
      // If someone else has deleted it since it was read, it stays deleted.
      if (await cluster.delete(JOBS, action.old)) await createFor(cluster, action.job);
      else await cluster.patch(MIGRATION_RESOURCES, noted, { status: { replacing: null } });
      return undefined;
    }
    case 'RestoreJob': {
      const { unconfirmed, job } = action;
      if (unconfirmed && job) await noteReplacement(cluster, ref, migration, unconfirmed);
      // A write that has confirmed it since has changed its version.
      if (unconfirmed) await cluster.delete(JOBS, unconfirmed, { ifUnchanged: true });
      const restored = job && (await createFor(cluster, job));
      if (!restored && !unconfirmed) return undefined;
      const outcome = restored ? 'the earlier Job is back' : 'nothing came of it';
      return {
        job: restored,
        type: 'Warning',
        reason: 'MigrationRestored',
        message: `A write of this Job was reviewed and never stored, so ${outcome}`,
      };
    }
    case 'Edit':
      await edit(cluster, action.object, action.edited);
      return undefined;
    case 'Delete': {
      const { object, because } = action;
      await cluster.delete(kindOf(object), object);
      return { type: 'Normal', reason: 'MigrationRemoved', message: `Deleted ${nameOf(object)}, because ${because}` };
    }
    case 'Wait':
      return undefined;
  }
}

function kindOf(object: Job | Pod): Kind {
  return metadataOf('template' in object.spec ? JOBS : PODS);
}

/** Only a declared Job has other writers to respect. A run or a pod goes by its UID, since its status keeps changing. */
export async function edit(cluster: Cluster, object: Job | Pod, edited: Job | Pod): Promise<void> {
  const patch = mergePatchBetween(object, edited);
  if ('template' in object.spec && !isRun(object)) await cluster.patch(kindOf(object), object, patch);
  else await cluster.amend(kindOf(object), object, patch);
}

async function startRun(
  cluster: Cluster,
  { job, note, unstarted }: Action & { do: 'StartRun' },
  { migration, runs }: Snapshot,
): Promise<Deed | undefined> {
  const ownerReferences = ownersOf(migration, job);
  const started = (run: Job): Deed => {
    const { reason, changes = [] } = note.entry ?? {};
    const message = `Started the run ${nameOf(run)} (${reason}${changes.length > 0 ? `: ${listPaths(changes)}` : ''})`;
    return { job, type: 'Normal', reason: 'MigrationStarted', message };
  };
  if (unstarted) {
    const { metadata, spec } = withNote(withSpec(unstarted, pick(job.spec, TUNABLE_FIELDS)), note);
    await edit(cluster, unstarted, { ...unstarted, metadata: { ...metadata, ownerReferences }, spec });
    return started(unstarted);
  }
  // Whoever starts this run comes to the same name, so the name is the lock.
  const taken = [...runs.map(nameOf), ...storedLedger(migration).history.map((entry) => entry.job)];
  for (;;) {
    const name = runName(nameOf(job), note.entry?.hash ?? '', job.spec, taken);
    const run = runOf(job, name, note);
    const created = await cluster
      .create(JOBS, { ...run, metadata: { ...run.metadata, ownerReferences } })
      .catch(ignoreStatus(409));
    if (created) return started(created);
    const holder = await cluster.get(metadataOf(JOBS), refOf(run));
    if (!holder || controllerOf(holder)?.uid === uidOf(job)) return undefined;
    taken.push(name);
  }
}
