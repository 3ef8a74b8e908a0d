// The one answer to "has this content run?". Admission, the worker, the history, `audit` and the commands all ask here.
import { type Content, type Difference, differenceOf } from './content/changes.ts';
import { changedInputs, type Digests } from './content/inputs.ts';
import { isOwnProof, isProvisional, type Lineage, runningIn, wantedIn } from './lineage.ts';
import { contentOf, isFinished, isIn, type Member, type Run } from './members.ts';

export type Outcome = (NotRun | Reached) & {
  /** From the content of the latest Job. Absent if there is no Job. */
  difference?: Difference;
};

interface NotRun {
  is: 'not run';
  by?: undefined;
}

export interface Reached {
  /** `running` lasts from the lifting of a hold to the run's end. */
  is: 'queued' | 'running' | 'succeeded' | 'failed' | 'skipped';
  /** What shows it: the run, or the stand-in that is left of it. */
  by: Member;
}

/**
 * A content has run only if it is the one that was asked for last, since any other may have undone its work. The one
 * exception is content that is at work now, whatever has been asked for since.
 */
export function outcomeOf(lineage: Lineage, content: Content, ignore: string[] = []): Outcome {
  const [latest] = lineage.jobs;
  const witness = witnessIn(lineage);
  // A queued run reads its ConfigMaps as they are when it starts.
  const inputs = isIn('Queued', witness) ? undefined : (witness ?? latest)?.inputs;
  const difference = latest && differenceOf({ ...contentOf(latest), inputs }, content, isWell(witness) ? ignore : []);
  if (witness && difference && !counts(difference)) return { is: stateOf(witness), by: witness, difference };

  const running = runningIn(lineage);
  if (running && isRunOf(content, running, ignore)) return { is: 'running', by: running, difference };
  return { is: 'not run', difference };
}

/** The outcome of the content that was asked for last. `inputs` are its ConfigMaps as they are now, where they count. */
export function currentOutcome(lineage: Lineage, inputs?: Digests): Outcome {
  const [latest] = lineage.jobs;
  return latest ? outcomeOf(lineage, { ...contentOf(latest), inputs: inputs ?? latest.inputs }) : { is: 'not run' };
}

/** The member that shows how the latest Job's content went, if any does. */
function witnessIn(lineage: Lineage): Member | undefined {
  const [latest] = lineage.jobs;
  if (!latest || latest.isSuperseded || (latest.is === 'stand-in' && latest.counts === 'for nothing')) return undefined;
  const wanted = wantedIn(lineage);
  // An orphan that has succeeded is only kept for its logs.
  if (
    wanted?.is === 'orphan' &&
    wanted.phase === 'Succeeded' &&
    isOwnProof(latest) &&
    isFinished(latest) &&
    !latest.isDeleting
  )
    return latest;
  if (!wanted && isProvisional(latest)) return undefined;
  if (wanted && wanted.is !== 'orphan' && wanted.isSuperseded && !isOwnProof(latest)) return undefined;
  return [wanted, latest].find((member) => member && (member.is === 'orphan' || !member.isDeleting));
}

function stateOf(witness: Member): Reached['is'] {
  if (witness.is !== 'stand-in') {
    const states = { Queued: 'queued', Succeeded: 'succeeded', Failed: 'failed' } as const;
    return witness.phase in states ? states[witness.phase as keyof typeof states] : 'running';
  }
  if (witness.counts === 'as skipped') return 'skipped';
  return witness.state === 'waiting' ? 'running' : witness.state;
}

/** After a run that failed or cannot start, every change counts: more memory or another node is how people retry. */
function isWell(witness: Member | undefined): boolean {
  if (witness?.is === 'stand-in') return witness.state !== 'failed';
  return isIn('Succeeded', witness) || isIn('Running', witness);
}

function counts(difference: Difference): boolean {
  return difference.is !== 'none' && difference.is !== 'ignorable';
}

/** An orphan has lost its spec with its Job, and only its hash is left to compare. */
function isRunOf(content: Content, run: Run, ignore: string[]): boolean {
  if (run.is === 'execution') return !counts(differenceOf(contentOf(run), content, ignore));
  return run.hash === content.hash && changedInputs(run.inputs, content.inputs).length === 0;
}
