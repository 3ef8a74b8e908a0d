import { formatRef, type NamespacedRef } from '../../cluster/metadata.ts';
import { localDeployment } from '../../fleet/deployments.ts';
import { isPending, type ReleaseRecord } from '../../helm/records.ts';
import { markHandedOver, reserve } from '../adoption.ts';
import { wantedRelease } from '../bundle-deployment.ts';
import { locate } from '../locate.ts';
import { findForeignWrite } from '../notes.ts';
import { declares, OvertakenError, readRelease } from '../release.ts';
import { leftBy, type Objection, objectionTo, planRetirement, retire } from '../retirement.ts';
import { spare } from '../spared.ts';
import { QUIET_MS } from '../timing.ts';
import { noteSettlement, type Progress, type Task, tell, tellFailure, tellRetired } from './task.ts';

/** Reserves what the noted release shares with the others of its bundle, and retires those once it is deployed. */
export async function followDeployment(task: Task, newest?: ReleaseRecord): Promise<Progress> {
  const { note, reader, inventory } = task;
  // Admission is not commit: the write may have failed, or a later one may have overtaken it.
  if (newest?.uid !== note.recordUid) return 'done';
  const siblings = (await inventory.siblings(reader, note.bundle, note.release)).map(({ record }) => record.release);
  let mustWait = siblings.length > 0 && isPending(newest.status);
  let failure: unknown;
  for (const sibling of siblings) {
    try {
      const objection = await succeed(task, newest, sibling, [note.release, ...siblings]);
      if (objection?.mayPass) mustWait = true;
      else if (objection) {
        tell(task, newest, 'release_left', `release ${formatRef(sibling)} was left in place: ${objection.because}`);
      }
    } catch (error) {
      if (tellFailure(task, newest, sibling, error)) failure = error;
    }
  }
  if (failure) throw failure;
  return mustWait ? 'waiting' : 'done';
}

async function succeed(
  task: Task,
  newest: ReleaseRecord,
  ref: NamespacedRef,
  owners: NamespacedRef[],
): Promise<Objection | undefined> {
  const { note, reader, actor, namespace } = task;
  const old = await readRelease(reader, ref);
  const successor = await readRelease(reader, note.release);
  if (!old) return undefined;
  if (successor?.newest.uid !== newest.uid || successor.newest.status !== newest.status) {
    throw new OvertakenError(`release ${formatRef(note.release)} has moved on`);
  }
  const forged = await findForeignWrite(reader, namespace, [newest]);
  if (forged) return { because: forged, mayPass: false };
  const shared = successor.objects.filter((object) => declares(old.objects, object, false));
  await reserve(actor, await locate(actor, shared), note.bundle, owners);
  if (newest.status !== 'deployed') return undefined;
  const foreign = await findForeignWrite(reader, namespace, [old.newest]);
  if (foreign) return { because: foreign, mayPass: false };

  const requestedNow = async (): Promise<string | undefined> => {
    const deployment = await localDeployment(reader, note.bundle);
    return deployment && wantedRelease(deployment);
  };
  const requested = await requestedNow();
  const objection = objectionTo({ old, successor }, { requested });
  if (objection) return objection;
  // The bundle may have been reverted during the deployment.
  if (!requested && task.ageMs < QUIET_MS) return { because: 'its successor is too young', mayPass: true };
  await noteSettlement(task, successor, old);
  const steps = await planRetirement(actor, { old, successor });
  if (!Array.isArray(steps)) return steps;
  // The revert of a rename that only failed hands nothing over.
  const isRevert = successor.installedAt < old.installedAt && old.records.every(({ status }) => status === 'failed');
  if (!isRevert) await markHandedOver(actor, shared, note.release);
  await spare(task, old, leftBy(steps), [note.release]);
  await retire(task, { old, successor }, steps, async () => {
    await task.confirmNote();
    if ((await requestedNow()) !== requested) throw new OvertakenError('the bundle asks for another release');
  });
  tellRetired(task, newest, ref, steps);
  return undefined;
}
