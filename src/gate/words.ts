// What people are told about gated pods. The pod's Event, `wait`, `status` and `audit` all say these.
import type { Notice } from '../cluster/events.ts';
import { refOf } from '../cluster/metadata.ts';
import { VERSION_LABEL } from '../migrations/model/job.ts';
import { describeWait } from './decide.ts';
import type { Judged } from './observe.ts';
import type { Version } from './pods.ts';

/** A Job that follows its workload has come well within this, so until then its absence is no cause for a warning. */
const PATIENCE_MS = 30_000;
const STALLED = ['Stuck', 'PostHook', 'CannotStart', 'Circle'];

/** Whether it takes a person to end this wait, as far as can be told. */
export function isTrouble({ version, decision, deadlock }: Judged, now: number): boolean {
  if (decision.do !== 'wait' || decision.for === 'a guess') return false;
  if (decision.for === 'content' && decision.on.verdict.is === 'shut') return true;
  const isOdd =
    decision.for !== 'content' || deadlock !== undefined || STALLED.includes(decision.on.verdict.reason ?? '');
  return isOdd && now - version.since >= PATIENCE_MS;
}

/** A sentence about one pod. There is none where all goes as expected, within seconds. */
export function wordsFor(judged: Judged, now: number): Pick<Notice, 'type' | 'reason' | 'message'> | undefined {
  const { version, decision, deadlock } = judged;
  if (decision.do === 'delete')
    return {
      type: 'Normal',
      reason: 'GatedPodDeleted',
      message: 'It never started and its revision was withdrawn, so its StatefulSet can make another',
    };
  if (decision.do === 'start') {
    const message = `It starts because no new Job came within five seconds. To make that exact, give the workload and the Job the same ${VERSION_LABEL} label`;
    return decision.isGuess ? { type: 'Normal', reason: 'GateGuessed', message } : undefined;
  }
  if (decision.for === 'a guess') return undefined;
  const message = `It waits for ${describeWait(decision, version.selector)}${deadlock ? `. ${deadlock}` : ''}`;
  if (!isTrouble(judged, now)) return { type: 'Normal', reason: 'WaitingForMigration', message };
  const hasFailed = decision.for === 'content' && decision.on.verdict.phase === 'Failed';
  return { type: 'Warning', reason: hasFailed ? 'MigrationFailed' : 'GateStuck', message };
}

/** As in `Deployment shop/api`. */
export function titleOf({ workload, first }: Version): string {
  return workload.replace('/', ` ${refOf(first).namespace}/`);
}

export function describeGate({ version, decision, deadlock }: Judged): string {
  const state =
    decision.do === 'wait' ? `waits for ${describeWait(decision, version.selector)}` : 'has nothing left to wait for';
  return `${titleOf(version)} ${state}${deadlock ? `. ${deadlock}` : ''}`;
}
