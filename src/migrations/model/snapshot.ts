// All that a decision about one migration may rest on: stored objects, and the time.
import type { Job, Pod } from '../../cluster/kinds.ts';
import { ifKnown, type Lookup } from '../../cluster/lookup.ts';
import { controllerOf, type NamespacedRef, nameOf, uidOf } from '../../cluster/metadata.ts';
import { placedIn, type Revision } from '../../helm/revision.ts';
import { type Content, contentOf } from '../content/changes.ts';
import type { Digests } from '../content/inputs.ts';
import { idOf, isManaged } from './declared.ts';
import { type Entry, type Migration, type Observed, type Replacing, statusOf } from './migration.ts';
import { countingOf, type Policy } from './policy.ts';
import { type Progress, progressOf } from './progress.ts';
import { isRun, isUnstarted, podsOf } from './run.ts';

export interface Snapshot {
  ref: NamespacedRef;
  now: number;
  sidecars: string[];
  /** Those of the newest declared Job. */
  policy: Policy;
  keepRuns: number;
  migration?: Migration;
  /** Oldest first. There are several where the name changes. */
  declared: Job[];
  runs: Job[];
  pods: Pod[];
  /** Of the declared Jobs that may yet need a run, by UID. */
  inputs: Map<string, Inputs>;
  /** The newest revision of its Helm release. It is absent if no release is installed. */
  helm: Lookup<Revision>;
  /** Whether the namespace's quota has no room for one more Job. */
  isQuotaFull?: boolean;
  /** Why the Job controller cannot create the pod of a run. */
  refusal?: string;
  /** When the oldest pod was created that waits at the gate for this migration. */
  awaitedSince?: number;
  /** What the declared Job's own label `jobgate.io/wait-for` has it wait for. */
  blocker?: Holdup;
}

/** The ConfigMaps and Secrets that a Job reads. */
export interface Inputs {
  digests: Digests;
  /** Why a Secret is not counted although the policy says so. */
  problems: string[];
  /** The last write of each, by its path, as in `secrets/database`. */
  writes: Map<string, InputWrite>;
}

export interface InputWrite {
  version: string;
  manager?: string;
  at: number;
  wave: number;
}

/** What a Job that needs a run has to wait for. */
export interface Holdup {
  by: 'a run' | 'a pod' | 'a person' | 'a migration' | 'a circle';
  /** Completes "it waits for". */
  words: string;
}

/** What a Migration remembers. */
export interface Ledger {
  /** Newest first. */
  history: Entry[];
  observed: Observed;
  replacing?: Replacing;
}

export function storedLedger(migration: Migration | undefined): Ledger {
  const { history = [], observed = {}, replacing } = statusOf(migration);
  return { history, observed, replacing };
}

export function contentIn({ policy, inputs }: Snapshot, declared: Job): Content {
  return contentOf(declared, countingOf(policy), inputs.get(uidOf(declared))?.digests);
}

/** The Job that does an entry's work, if it is still there. A plain Job does its own. */
export function jobOf({ runs, declared }: Snapshot, { uid }: Entry): Job | undefined {
  return [...runs, ...declared].find((job) => uidOf(job) === uid && (isRun(job) || !isManaged(job)));
}

export function entryShownBy(history: Entry[], declared: Job): Entry | undefined {
  return history.find(({ shownBy }) => shownBy?.includes(idOf(declared)));
}

export function progressIn(snapshot: Snapshot, entry: Entry): Progress {
  return progressOf(jobOf(snapshot, entry), podsOf(entry, snapshot.pods), snapshot.sidecars, snapshot.now);
}

/** The run that a renamed create left for this Job. */
export function unstartedRunOf({ runs }: Snapshot, declared: Job): Job | undefined {
  return runs.find((run) => isUnstarted(run) && controllerOf(run)?.uid === uidOf(declared));
}

/** A declared Job as the newest revision of its release has it. */
export function manifestIn({ helm, ref }: Pick<Snapshot, 'helm' | 'ref'>, name: string | undefined): Job | undefined {
  return placedIn(ref.namespace, ifKnown(helm)?.jobs ?? []).find((job) => nameOf(job) === name);
}
