// What `plan` is given: one write of a Job, and the facts about it. The server reads them, and `check` makes them up.
import type { Job } from '../../cluster/kinds.ts';
import { ABSENT, type Failure, type Lookup } from '../../cluster/lookup.ts';
import type { KubeObject, NamespacedRef } from '../../cluster/metadata.ts';
import type { Digests } from '../model/content/inputs.ts';
import type { Lineage, Records } from '../model/lineage.ts';
import type { Execution } from '../model/members.ts';
import type { Declarations } from './naming.ts';
import type { Policy } from './policy.ts';
import type { Recognition } from './recognition.ts';
import type { Requester } from './requester.ts';

export interface Write {
  job: Job;
  /** The live Job, if the write is an update. */
  old?: Job;
  ref: NamespacedRef;
  requester: Requester;
  recognition: Recognition;
  isDryRun: boolean;
  now: number;
  /** Differs from one write to the next. */
  id: string;
}

export interface Facts {
  namespace: Lookup<KubeObject>;
  /** Without the Namespace's annotations, unless that is known. */
  policy: Policy & { warnings: string[] };
  lineage: Lookup<Lineage>;
  /** Of the Job's own Helm release. */
  records: Records;
  /** Flux checks on the Job by its declared name. */
  detectsDrift: boolean;
  inputs?: Digests;
  /** The Job as its Helm record declares it, where the write is a patch that may have inherited more. */
  manifest?: Job;
  /** Read for the first Job of a name, which may be a new name for an earlier one. */
  declarations?: Declarations;
  /** The runs at work under those earlier names, whose Jobs Helm is about to delete. */
  formerRuns: Execution[];
  /** Something that waits for the Job by name, such as `Deployment/api`. */
  waiter: Lookup<string>;
  /** A workload that takes any Job without a pod for finished. */
  earlyWaiter?: string;
  /** The name of a ResourceQuota on the number of Jobs. */
  quota: Lookup<string>;
  /** The API server takes this update as it is, as a dry run has shown. */
  isAccepted: boolean;
  /** jobgate could lift a hold here. A Job that it could not start again must never be held. */
  canHold: boolean;
  canCreate: boolean;
  /** False if nobody can say that the requester may end a run at work. */
  mayStopRuns: boolean;
  /** Installers that look for a Job by its declared name after they create it. */
  watchingManagers: string[];
  /** Without a cluster there is nothing to collide with, and no record to miss. */
  hasCluster: boolean;
}

/** The facts where nothing has been found and nothing stands in the way. */
export const BLANK_FACTS: Omit<Facts, 'policy'> = {
  namespace: ABSENT,
  lineage: ABSENT,
  records: ABSENT,
  detectsDrift: false,
  formerRuns: [],
  waiter: ABSENT,
  quota: ABSENT,
  isAccepted: false,
  canHold: false,
  canCreate: true,
  mayStopRuns: true,
  watchingManagers: [],
  hasCluster: true,
};

export function failureIn({ lineage, namespace, records }: Facts): Failure | undefined {
  return [lineage, namespace, records].find((lookup) => lookup.is === 'failed');
}
