// A state in words. The Migration, the gate's Events, `wait`, `status` and `audit` all say these.
import { shellWord } from '../../basics/text.ts';
import { formatRef, type NamespacedRef } from '../../cluster/metadata.ts';
import { listPaths } from '../content/changes.ts';
import type { Assessment } from '../decide/state.ts';
import { isPaused } from '../model/job.ts';
import { describeFailure, type Entry, isDone, type Phase, statusOf } from '../model/migration.ts';
import { jobOf, type Ledger, progressIn, type Snapshot } from '../model/snapshot.ts';

/** As in `jobgate rerun shop/db-migrate --yes`. */
export function commandFor(verb: 'rerun' | 'skip' | 'resume' | 'status' | 'logs', ref: NamespacedRef): string {
  const writes = verb !== 'status' && verb !== 'logs';
  return `jobgate ${verb} ${shellWord(formatRef(ref))}${writes ? ' --yes' : ''}`;
}

export interface MigrationVerdict {
  /** `open`: its content is done. `pending`: that will be decided by itself. `shut`: it takes a person. */
  is: 'open' | 'pending' | 'shut';
  phase: Phase;
  /** The reason of the Ready condition. */
  reason: string;
  message: string;
}

export function verdictOf({ state, ledger }: Assessment, snapshot: Snapshot): MigrationVerdict {
  const { ref } = snapshot;
  const told = (
    is: MigrationVerdict['is'],
    phase: Phase,
    message: string,
    reason: string = phase,
  ): MigrationVerdict => ({
    is,
    phase,
    reason,
    message,
  });
  switch (state.is) {
    case 'Unconfirmed':
      return told('pending', 'Queued', 'its Job is being written', 'Deploying');
    case 'Announced':
      return state.isPending
        ? told('pending', 'Queued', `Helm is about to write the Job of revision ${state.revision}`, 'Deploying')
        : told(
            'shut',
            'NotRun',
            `Helm's revision ${state.revision} failed before its Job was stored. Deploy again, or roll back`,
          );
    case 'Due':
      if (state.awaitsWave)
        return told('pending', 'Queued', 'it waits for Argo CD to reach its sync wave', 'Deploying');
      return told('pending', 'Queued', `it is about to run, because ${state.cause.because}`, 'Due');
    case 'Queued': {
      const reason = isPaused(state.job) ? 'Suspended' : state.behind.by === 'a circle' ? 'Circle' : 'Queued';
      return told('pending', 'Queued', `it waits for ${state.behind.words}`, reason);
    }
    case 'Running': {
      const { entry } = state;
      const { phase, obstacle = snapshot.refusal } = progressIn(snapshot, entry);
      const run = jobOf(snapshot, entry);
      const reason = run && isPaused(run) ? 'Suspended' : obstacle || entry.failure ? 'Stuck' : phase;
      if (obstacle) return told('pending', phase, `the run ${entry.job} cannot go on: ${obstacle}`, reason);
      if (!entry.failure) return told('pending', phase, `the run ${entry.job} is ${phase.toLowerCase()}`, reason);
      // One phase for all of its attempts, and the pauses between them.
      const retry = `is tried again until its backoffLimit, since ${describeFailure(entry.failure)}`;
      return told(
        'pending',
        'Running',
        `the run ${entry.job} ${retry}. To see why: ${commandFor('logs', ref)} --failed`,
        reason,
      );
    }
    case 'Stale':
      return told(
        'shut',
        'NotRun',
        `${listPaths(state.changes)} changed since it ran. It runs at the next deployment, or now with: ${commandFor('rerun', ref)}`,
      );
    case 'Removed': {
      const { entry } = state;
      // A TTL takes a Job away, but not its result.
      if (entry?.result && ledger.observed.leaves) return verdictOnEnd(entry, snapshot, ledger);
      const isOpen = entry !== undefined && isDone(entry) && entry.hash === statusOf(snapshot.migration).hash;
      const forget = `kubectl delete migration ${shellWord(ref.name)} -n ${shellWord(ref.namespace)}`;
      return told(
        isOpen ? 'open' : 'shut',
        'Removed',
        `its Job was deleted ${isOpen ? 'after it had succeeded' : `without a success. Deploy it again, or if it is gone for good: ${forget}`}`,
      );
    }
    default:
      return verdictOnEnd(state.entry, snapshot, ledger);
  }
}

function verdictOnEnd(entry: Entry, { ref }: Snapshot, { history }: Ledger): MigrationVerdict {
  if (!isDone(entry)) {
    const failure = `${describeFailure(entry.failure)}. To see why: ${commandFor('logs', ref)} --failed`;
    const deletion = `the run ${entry.job} was deleted before it ended. To run it again: ${commandFor('rerun', ref)}`;
    return { is: 'shut', phase: 'Failed', reason: 'Failed', message: entry.result === 'Failed' ? failure : deletion };
  }
  if (entry.result === 'Succeeded')
    return { is: 'open', phase: 'Succeeded', reason: 'Succeeded', message: `content ${entry.hash} has succeeded` };
  const later = history.find(({ startedAt }) => startedAt);
  const schema =
    later && `. The last run was ${later.job}, which ${later.result ? `ended as ${later.result}` : 'goes on'}`;
  const how = entry.reason === 'rollback' ? `had succeeded, so the rollback ran nothing${schema ?? ''}` : 'was skipped';
  return { is: 'open', phase: 'Skipped', reason: 'Skipped', message: `content ${entry.hash} ${how}` };
}
