// What `nextActions` is given besides a lineage, and what it can ask for.

import type { Job } from '../../cluster/kinds.ts';
import type { ManagedFieldsEntry } from '../../cluster/metadata.ts';
import type { Digests } from '../model/content/inputs.ts';
import type { Departed, Records } from '../model/lineage.ts';
import type { Execution, Member, Run, StandIn, StoredJob } from '../model/members.ts';
import type { Marks } from '../model/stored.ts';
import type { ExpiryReason } from './expiry.ts';
import type { Policy } from './policy.ts';
import type { Wait } from './queue.ts';
import type { Step } from './skip.ts';

export interface Retention {
  runs: number;
  receipts: number;
}

export interface Circumstances {
  now: number;
  policy: Policy;
  /** Absent when nothing is to be tidied, as in `warn` mode. Holds are lifted either way. */
  retention?: Retention;
  canCreate: boolean;
  departed: Departed[];
  /** The UIDs of the Jobs that a watch saw being created, the latest first. */
  arrivals?: string[];
  /** Releases whose uninstall a watch saw. */
  uninstalled: string[];
  /** The names of the Jobs that a Helm revision declares, by the UID of its record. */
  declared?: Map<string, string[]>;
  /** Since when a release has had no record that accounts for its runs, if it has none now. */
  absentSince?: number;
  /** Since when it has had no Job, if it has none now. */
  emptySince?: number;
  /** The digests of its inputs as they are now. */
  inputs?: Digests;
  /** Of the release of a Job that was held for lack of facts. */
  records?: Records;
  /** That release keeps its records in ConfigMaps, of which jobgate reads no more than that they exist. */
  hasOtherRecords?: boolean;
  /** Flux compares that release with the cluster. */
  detectsDrift?: boolean;
  /** When the latest Job is to be written again. */
  redeployAt?: number;
  /** Something that waits for a renamed Job by its declared name. */
  waiter?: string;
}

export type Action =
  /** Deletes a Job with its pods, or the pods of an orphan. */
  | { do: 'remove'; on: Member; because: Removal }
  /** Deletes the pods of a Job that outlives its TTL. */
  | { do: 'expire pods'; on: Execution }
  /** Lifts a hold. */
  | { do: 'start'; on: Execution; inputs?: Digests; now: number }
  | { do: 'wait'; on: Execution; wait: Wait }
  /** Queues a Job that was held for lack of facts, unless its `receipt` or a Job of its `declared` name can be stored. */
  | { do: 'decide'; on: Execution; place: Pick<Marks, 'sequence' | 'stamp'>; receipt?: Job; declared?: Job }
  /** Ends a waiting stand-in, or gives its name to a `replacement` that has ended. */
  | { do: 'complete' | 'fail'; on: StandIn; replacement?: Job }
  /** Writes a Job as it should have become by now. */
  | { do: 'amend'; on: StoredJob; job: Job }
  | { do: 'restore owners'; on: StoredJob; managedFields: ManagedFieldsEntry[] }
  /** Gives a finished stand-in the count of succeeded pods that a run would have. */
  | { do: 'count'; on: StandIn }
  /** Writes a Job again, for an installer that sent no write. */
  | { do: 'redeploy'; on: StoredJob }
  | { do: 'skip'; on: Member; step: Step }
  | { do: 'mark'; on: StoredJob; marks: Partial<Marks> }
  /** Something waits for the declared name, which gets a `standIn` if jobgate may create one. */
  | { do: 'alias'; on: StoredJob; standIn?: Job; run: Member; waiter: string }
  | { do: 'report bypass'; on: StoredJob; beside?: Run }
  | { do: 'revisit'; on?: undefined; at: number };

export type Removal =
  | { is: 'uninstalled' | 'dropped'; release: string }
  | { is: 'retention'; limit: number }
  | { is: 'gave way'; to: string }
  | { is: 'limit'; limit: string }
  | { is: 'expired'; reason: ExpiryReason }
  | { is: 'ended' };
