import type { Verdict } from '../../admission/verdict.ts';
import type { Job } from '../../cluster/kinds.ts';
import type { Run } from '../../migrations/run.ts';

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
    /** The API server retries a server-side apply, and creates the Job itself if the manifest is a whole one. */
    isCreatedByRetry: boolean;
  };
}
