import type { KubeObject } from '../cluster/metadata.ts';
import type { ReleaseRecord } from '../helm/records.ts';
import type { Run } from './run.ts';

/** What the cluster says about a migration Job. A lookup that failed leaves its fact empty. */
export interface Facts {
  namespace?: KubeObject;
  /** Newest first. */
  runs: Run[];
  /** The UIDs of the runs that have a running container. */
  running: string[];
  /** The records of the Job's Helm release, newest first. */
  history: ReleaseRecord[];
  /** Something that waits for the Job by name, such as `Deployment/api`. */
  waiter?: string;
  /** The name of a ResourceQuota on the number of Jobs. */
  quota?: string;
  detectsDrift: boolean;
  /** Why lookups failed. */
  failures: string[];
  /** The runs, their pods and the Namespace's policy are known, so an earlier run may be judged. */
  knowsRuns: boolean;
  /** Helm's records were read, or the Job has none, so a rollback can be told from an upgrade. */
  knowsHistory: boolean;
}

/** With no cluster there is nothing to collide with, so a Job is renamed. */
export const NO_FACTS: Facts = {
  runs: [],
  running: [],
  history: [],
  detectsDrift: false,
  failures: [],
  knowsRuns: true,
  knowsHistory: true,
};
