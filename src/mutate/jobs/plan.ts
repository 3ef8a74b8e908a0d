import type { Verdict } from '../../admission/verdict.ts';
import type { Job } from '../../cluster/kinds.ts';
import type { Run } from './runs.ts';

/** A verdict, and the writes without which it must not be given. */
export interface Plan {
  verdict: Verdict;
  clearing?: Clearing;
}

export interface Clearing {
  remove: Run[];
  /** The Job that must be creatable before anything is deleted. */
  successor: Job;
  /** Set when the successor takes the name of a live Job. */
  replacement?: {
    old: Job;
    /** Under server-side apply, the API server retries the request and creates the Job itself. */
    isCreatedByRetry: boolean;
  };
}
