import type { Lineage } from '../model/lineage.ts';
import type { Run } from '../model/members.ts';
import { nextActions } from './actions.ts';
import type { Circumstances } from './circumstances.ts';
import { advanceQueue, type Queue } from './queue.ts';

/** The queue for a person who moves it by hand. That ends no run at work, and no other run unless one is waiting. */
export function planResumption(lineage: Lineage, now: number, declared?: Circumstances['declared']): Queue {
  const { next, outdated, going, doubt } = advanceQueue(lineage);
  const stays = ({ phase }: Run): boolean => (next ? phase === 'Running' : phase !== 'Queued');
  const isUnwanted = nextActions(lineage, { now, declared }).some(
    (action) => action.do === 'remove' && action.on === next,
  );
  return {
    next,
    outdated: outdated.filter((run) => !stays(run)),
    going: next ? [...outdated.filter(stays), ...going] : [],
    doubt: doubt ?? (isUnwanted ? { for: 'release' } : undefined),
  };
}
