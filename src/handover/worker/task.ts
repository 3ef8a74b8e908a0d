import type { Logger } from 'pino';
import { causeOf } from '../../basics/errors.ts';
import { MalformedError } from '../../basics/wire.ts';
import { isConflict } from '../../cluster/errors.ts';
import type { EventRecorder } from '../../cluster/events.ts';
import { formatRef, type NamespacedRef, refOf } from '../../cluster/metadata.ts';
import type { Inventory } from '../../fleet/inventory.ts';
import type { ReleaseRecord } from '../../helm/records.ts';
import { describe } from '../locate.ts';
import { type Note, storeNote } from '../notes.ts';
import { type Credentials, OvertakenError, type Release } from '../release.ts';
import type { Step } from '../retirement.ts';

export interface Reporter {
  log: Logger;
  events: EventRecorder;
  count(action: 'release_retired' | 'release_left' | 'failure'): void;
}

/** The work on one note. Its actor is the account that made the noted write. */
export interface Task extends Credentials {
  note: Note;
  now: number;
  /** Of the note. */
  ageMs: number;
  /** Where the notes are. */
  namespace: string;
  inventory: Inventory;
  reporter: Reporter;
  /** Whether jobgate sees who writes the records of this namespace. */
  isObserved(namespace: string): Promise<boolean>;
  /** Throws if the note has been replaced. */
  confirmNote(): Promise<void>;
}

export type Progress = 'done' | 'waiting';

export function isRoutine(error: unknown): boolean {
  return isConflict(error) || error instanceof OvertakenError;
}

/** Has the bundle settled once this release, or whichever is left, is deployed and alone. */
export function noteSettlement(
  { reader, namespace, note }: Task,
  { bundle = note.bundle, ref, newest }: Release,
  old: Release,
): Promise<void> {
  const about = { bundle, release: ref, recordUid: newest.uid, writer: note.writer };
  return storeNote(reader, namespace, { kind: 'settle', ...about, serverSide: old.appliesServerSide });
}

/** The Event is about the successor's record, which outlasts the old release. */
export function tell(
  { reporter }: Task,
  successor: ReleaseRecord,
  action: 'release_retired' | 'release_left',
  message: string,
): void {
  const { log, events, count } = reporter;
  const about = { apiVersion: 'v1', kind: 'Secret', ...refOf(successor.secret), uid: successor.uid };
  const isDone = action === 'release_retired';
  log[isDone ? 'info' : 'warn']({ successor: formatRef(successor.release) }, message);
  events.record({
    about,
    type: isDone ? 'Normal' : 'Warning',
    reason: isDone ? 'ReleaseRetired' : 'ReleaseNotRetired',
    message,
  });
  count(action);
}

export function tellRetired(task: Task, successor: ReleaseRecord, old: NamespacedRef, steps: Step[]): void {
  const deleted = steps.filter(({ fate }) => fate.action === 'delete').map(describe);
  const kept = steps.flatMap((step) =>
    step.fate.action === 'keep' ? `kept ${describe(step)} (${step.fate.because})` : [],
  );
  const summary = [...kept, `deleted ${deleted.join(', ') || 'no object'}`].join('; ');
  tell(task, successor, 'release_retired', `retired release ${formatRef(old)}: ${summary}`);
}

/** Reports a failure, and says whether another try could help. */
export function tellFailure(task: Task, about: ReleaseRecord, old: NamespacedRef, error: unknown): boolean {
  const isSilent = isRoutine(error) || (error instanceof Error && error.name === 'AbortError');
  if (!isSilent) tell(task, about, 'release_left', `release ${formatRef(old)} keeps its record: ${causeOf(error)}`);
  return !(error instanceof MalformedError);
}
