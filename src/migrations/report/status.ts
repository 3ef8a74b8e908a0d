// What a Migration says now: the outcome of the content that was asked for last, and the history beside it.
import { hash } from 'node:crypto';
import type { Job } from '../../cluster/kinds.ts';
import { listPaths } from '../model/content/changes.ts';
import { endOfJob, isPaused } from '../model/job.ts';
import { unfinishedIn, wantedIn } from '../model/lineage.ts';
import { isFinished, isIn } from '../model/members.ts';
import { currentOutcome, type Outcome } from '../model/outcome.ts';
import { imagesOf, nextHistory, type Observation } from './history.ts';
import {
  type Condition,
  describeFailure,
  durationOf,
  type Entry,
  formatDuration,
  LINGERS,
  MIGRATION_PHASES,
  type MigrationStatus,
  NOT_READY,
} from './migration.ts';
import { commandFor, describeWait } from './words.ts';

/** What the status speaks of. */
interface Subject
  extends Partial<Pick<Entry, 'hash' | 'images' | 'revision' | 'startedAt' | 'finishedAt' | 'failure'>> {
  phase: MigrationStatus['phase'];
}

const PHASE_OF_OUTCOME = {
  queued: 'Queued',
  running: 'Running',
  succeeded: 'Succeeded',
  failed: 'Failed',
  skipped: 'Skipped',
} as const;

/** Adds up in any order, so that a list can be folded into it one Job at a time. */
export function addToFingerprint(sum: number, job: Job): number {
  const digest = hash('sha256', `${job.metadata.uid} ${endOfJob(job)?.result}`, 'hex');
  return (sum + Number.parseInt(digest.slice(0, 12), 16)) % 2 ** 48;
}

export function nextStatus(previous: MigrationStatus, observation: Observation): MigrationStatus {
  const { lineage, actions, now } = observation;
  const time = new Date(now).toISOString().replace(/\.\d+/, '');
  const history = nextHistory(previous.history ?? [], observation);
  const outcome = outcomeToTell(history, observation);
  const removal = removalOf(previous, observation);
  const told = subjectOf(outcome, history, previous, observation);
  const subject = removal && unfinishedIn(lineage).length === 0 ? { ...told, phase: 'Removed' as const } : told;
  const ready = removal ? notReady(NOT_READY.uninstalled, removal) : readiness(subject, outcome, observation);
  const jobs = [lineage, ...observation.earlier].flatMap((each) => each.jobs);
  const dated = (condition: Condition): Condition => {
    const before = previous.conditions?.find(
      ({ type, status }) => type === condition.type && status === condition.status,
    );
    return { ...condition, lastTransitionTime: before?.lastTransitionTime ?? time };
  };
  const isSettled =
    actions.length === 0 && lineage.relatives.length === 0 && [...lineage.orphans, ...jobs].every(isFinished);
  const labelled = jobs.filter((each) => each.hash).map(({ job }) => job);
  const isPhaseUnchanged = subject.phase === previous.phase && history[0]?.uid === previous.history?.[0]?.uid;
  const status = {
    phase: subject.phase,
    since: (isPhaseUnchanged && previous.since) || time,
    hash: subject.hash,
    image: subject.images?.[0],
    revision: subject.revision,
    startedAt: subject.startedAt,
    duration: formatDuration(durationOf(subject)),
    conditions: [ready, ...staleness(outcome, observation), ...remarks(history, observation)].map(dated),
    history,
    settled: isSettled ? String(labelled.reduce(addToFingerprint, 0)) : undefined,
    goneAt: lineage.jobs.length > 0 ? undefined : (previous.goneAt ?? time),
  };
  return JSON.parse(JSON.stringify(status));
}

/** Nothing, if the Job of the content that was asked for last is gone. The history then knows more than the Jobs do. */
function outcomeToTell(history: Entry[], { lineage, actions, inputs }: Observation): Outcome | undefined {
  const [latest, wanted] = [lineage.jobs[0], wantedIn(lineage)];
  const isOutdated = actions.some(
    (action) => action.do === 'mark' && action.marks.isSuperseded && action.on === (wanted ?? latest),
  );
  // Helm leaves the Job of a failed revision behind, and a TTL may have taken that of a later one.
  const isLeftover =
    isIn('Failed', latest) &&
    history.findIndex(({ uid }) => uid === latest?.uid) > 0 &&
    history[0]?.result === 'Succeeded';
  if (!latest || isOutdated || (isLeftover && latest.migration !== latest.declaredName)) return undefined;
  const outcome = currentOutcome(lineage, inputs);
  const isDue = outcome.difference?.is === 'inputs' || (latest.is === 'stand-in' && latest.counts === 'for nothing');
  return outcome.is !== 'not run' || isDue ? outcome : undefined;
}

/** Why nobody wants this migration any more. A TTL is no such sign, and nor is tidying a success away. */
function removalOf(
  previous: MigrationStatus,
  { lineage, departed, intent, isUninstalled }: Observation,
): string | undefined {
  if (lineage.jobs.length > 0) return undefined;
  if (isUninstalled) return 'its Helm release was uninstalled';
  const earlier = previous.conditions?.find(({ reason }) => reason === NOT_READY.uninstalled);
  if (earlier || intent) return earlier?.message;
  const [last] = departed;
  const wasDeleted = last && typeof last.job.spec.ttlSecondsAfterFinished !== 'number';
  return wasDeleted && previous.phase !== 'Succeeded' && previous.phase !== 'Skipped' && !isIn('Succeeded', last)
    ? 'its Job was deleted'
    : undefined;
}

function notReady(reason: string, message?: string): Condition {
  return { type: 'Ready', status: 'False', reason, message };
}

function subjectOf(
  outcome: Outcome | undefined,
  history: Entry[],
  previous: MigrationStatus,
  { lineage, intent }: Observation,
): Subject {
  const entryOf = (uid: string | undefined): Entry | undefined => history.find((entry) => entry.uid === uid);
  const [latest] = lineage.jobs;
  const asked = latest && {
    hash: latest.hash || undefined,
    images: imagesOf(latest),
    revision: latest.stamp?.revision,
  };
  if (outcome?.by) {
    const { is, by } = outcome;
    const entry = entryOf(by.uid) ?? (by.is === 'stand-in' ? entryOf(by.runUid) : undefined);
    const phase = by.is === 'stand-in' ? PHASE_OF_OUTCOME[is] : by.phase;
    return { ...(entry ?? asked), hash: asked?.hash ?? entry?.hash, phase };
  }
  const going = unfinishedIn(lineage).find(({ phase }) => phase !== 'Queued');
  if (going) return { images: imagesOf(going), ...entryOf(going.uid), phase: going.phase };
  if (outcome) return { ...asked, phase: 'NotRun' };
  if (intent && !latest) return { ...intent, phase: 'NotRun' };
  if (previous.phase === 'NotRun' && history[0]?.uid === previous.history?.[0]?.uid)
    return { ...previous, images: previous.image ? [previous.image] : [], phase: 'NotRun' };
  const last = history.find(({ result }) => result !== 'Superseded');
  return { ...last, phase: MIGRATION_PHASES.find((phase) => phase === last?.result) };
}

function readiness(subject: Subject, outcome: Outcome | undefined, observation: Observation): Condition {
  const { ref, lineage, actions, intent } = observation;
  const { phase } = subject;
  const [latest] = lineage.jobs;
  if (intent && !latest)
    return notReady(NOT_READY.notRun, 'its Job was deleted for new content, which has not run. Deploy it again');
  const wait = actions.filter((action) => action.do === 'wait').find(({ on }) => lineage.jobs.includes(on))?.wait;
  if (wait) return notReady(wait.for === 'run' ? 'Queued' : NOT_READY.held, describeWait(ref, wait));
  if (outcome?.is === 'not run' || phase === 'NotRun')
    return notReady(NOT_READY.notRun, `its current content has not run. To run it: ${commandFor('rerun', ref)}`);
  const sidecars = outcome?.by?.is === 'execution' ? outcome.by.lingering : [];
  const lingers = sidecars.length > 0 ? `, but the sidecar ${sidecars.join(', ')} ${LINGERS}` : '';
  if (phase === 'Succeeded' || phase === 'Skipped') {
    const message = `content ${subject.hash} ${phase === 'Skipped' ? 'was skipped' : 'has succeeded'}${lingers}`;
    return { type: 'Ready', status: 'True', reason: phase, message };
  }
  if (phase === 'Failed') {
    const hasLogs = latest && !subject.failure?.podsGone;
    const advice = hasLogs
      ? `To see why: ${commandFor('logs', ref)} --failed`
      : `Its logs are gone. See: ${commandFor('status', ref)}`;
    return notReady(phase, `${describeFailure(subject.failure)}${lingers}. ${advice}`);
  }
  if (phase && subject.failure) return notReady(phase, `${describeFailure(subject.failure)}, and is being tried again`);
  const isSuspended = phase === 'Starting' && latest && isPaused(latest.declared);
  return notReady(isSuspended ? NOT_READY.suspended : (phase ?? 'Unknown'));
}

/** A client-side installer sends no write for an unchanged Job, so admission never learns that its inputs changed. */
function staleness(outcome: Outcome | undefined, { ref }: Observation): Condition[] {
  if (outcome?.difference?.is !== 'inputs') return [];
  const message = `${listPaths(outcome.difference.paths)} changed since it ran. To run it again: ${commandFor('rerun', ref)}`;
  return [{ type: 'Stale', status: 'True', reason: 'InputsChanged', message }];
}

function remarks([newest]: Entry[], { unread = [] }: Observation): Condition[] {
  const hook = {
    type: 'Hook',
    reason: 'TookOver',
    message: 'a Helm hook has taken over, so Helm decides when it runs',
  };
  const inputs = { type: 'InputsUnread', reason: 'NotCounted', message: unread.join('; ') };
  return [...(newest?.hook ? [hook] : []), ...(unread.length > 0 ? [inputs] : [])].map((each) => ({
    ...each,
    status: 'True',
  }));
}
