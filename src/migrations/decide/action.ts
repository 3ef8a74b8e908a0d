// The writes that the leader may make. Each is safe to repeat.
import type { Job, Pod } from '../../cluster/kinds.ts';
import type { RunNote } from '../model/run.ts';

export type Action =
  /** `unstarted` is the run that a renamed create left. */
  | { do: 'StartRun'; job: Job; note: RunNote; unstarted?: Job }
  /** Ends a run whose result is decided. The Job controller deletes its live pods, and keeps the others. */
  | { do: 'FinishRun'; run: Job; isSuccess: boolean }
  | { do: 'CopyStatus'; job: Job; status: Job['status'] }
  /** Gives a declared Job's name to another. A Job ends once, so a second run needs a second Job. */
  | { do: 'RenewJob'; old: Job; job: Job }
  /** Undoes what a review did for a write that never came. */
  | { do: 'RestoreJob'; unconfirmed?: Job; job?: Job }
  | { do: 'Edit'; object: Job | Pod; edited: Job | Pod }
  | { do: 'Delete'; object: Job | Pod; because: string }
  | { do: 'Wait'; until: number };
