import { formatRef } from '../../cluster/metadata.ts';
import { settle } from '../adoption.ts';
import { findForeignWrite } from '../notes.ts';
import { readRelease } from '../release.ts';
import { NOTE_LIFE_MS, QUIET_MS } from '../timing.ts';
import { type Progress, type Task, tell } from './task.ts';

/**
 * The last step of a handover, for whichever release is left. Until it is deployed and alone the shared objects
 * stay reserved, as the bundle may yet go back.
 */
export async function settleSuccessor(task: Task): Promise<Progress> {
  const { note, reader, inventory, namespace } = task;
  // The agent sometimes deploys twice in a row, and would write the second record from the first as it had read it.
  if (task.ageMs < QUIET_MS) return 'waiting';
  const [only, ...others] = await inventory.ofBundle(reader, note.bundle);
  // A bundle that has had no release for so long has been deleted.
  if (!only) return task.ageMs < NOTE_LIFE_MS ? 'waiting' : 'done';
  if (others.length > 0 || only.record.status !== 'deployed') return 'waiting';
  const release = await readRelease(reader, only.record.release);
  if (release?.newest.uid !== only.record.uid) return 'waiting';
  // Its manifest is applied with the agent's rights, so it must be the agent's.
  if (await findForeignWrite(reader, namespace, [release.newest])) return 'waiting';
  const unobserved = !(await task.isObserved(release.ref.namespace));
  const { refused, hasEditedRecord } = await settle(task, release, {
    serverSide: note.serverSide === true,
    unobserved,
  });
  if (refused.length > 0) {
    const message = `${refused.join(', ')} may keep fields that release ${formatRef(release.ref)} does not declare`;
    tell(task, release.newest, 'release_left', message);
  }
  // An agent that read the record a moment earlier would write it back as it was, so it gets a second look.
  return hasEditedRecord ? 'waiting' : 'done';
}
