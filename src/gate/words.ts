// What people are told about gated pods.
import type { Notice } from '../cluster/events.ts';
import { WAIT_FOR_LABEL } from '../migrations/model/keys.ts';
import { commandFor } from '../migrations/report/words.ts';
import type { Judged } from './observe.ts';

type Words = Pick<Notice, 'type' | 'reason' | 'message'>;

/** The message is a sentence about one pod. There is none where all goes as expected, within seconds. */
export function wordsFor({ cohort: { selector, pods }, decision }: Judged): Words | undefined {
  const label = `${WAIT_FOR_LABEL}=${selector}`;
  const ref = { namespace: pods[0].metadata.namespace ?? '', name: 'on' in decision ? decision.on : selector };
  const note = (reason: string, message: string): Words => ({ type: 'Normal', reason, message });
  const warn = (reason: string, message: string): Words => ({ type: 'Warning', reason, message });
  const early = (cause: string): Words => warn('GateLiftedEarly', `It starts without waiting, because ${cause}`);
  if (decision.do === 'delete')
    return note(
      'GatedPodDeleted',
      'It never started and its revision was withdrawn, so its StatefulSet can make another',
    );
  switch (decision.do === 'wait' ? decision.for : decision.because) {
    case 'run':
      return note(
        'WaitingForMigration',
        `It waits for the migration ${ref.name} to succeed. To follow that: ${commandFor('logs', ref)} -f`,
      );
    case 'fix':
      return warn(
        'MigrationFailed',
        `It waits for the migration ${ref.name}, which has failed. Deploy a fix, or use jobgate skip. To see why: ${commandFor('logs', ref)} --failed`,
      );
    case 'Job':
      return note(
        'WaitingForMigration',
        `It waits for this deployment's migration Job to be created (${label}), and starts after up to a minute if none comes`,
      );
    case 'selects nothing':
      return early(`${label} selects no migration. Give the label the name of a migration's Job, or of its release`);
    case 'no new Job':
      return early(`a new run of ${ref.name}, which ${label} selects, was expected and did not come within a minute`);
    case 'needed':
      return early(`the migration ${ref.name} needs it. Take ${label} off this workload`);
    case 'no room':
      return early(
        `a ResourceQuota leaves no room for the pod of the migration ${ref.name}. Raise the quota by one such pod`,
      );
    case 'circle':
      return early(`its migration and ${ref.name} wait for each other. Take ${WAIT_FOR_LABEL} off one of them`);
    default:
      return undefined;
  }
}
