// What a stored Job means. codec.ts reads this from a Job and writes it back, and nothing else knows how it is spelt.
import type { NamespacedRef } from '../../cluster/metadata.ts';
import type { ReleaseRecord } from '../../helm/records.ts';
import type { Digests } from './content/inputs.ts';

export type Stored = Marks & Role;

export type Role =
  /** A Job that has pods, or gets them once its hold is lifted. */
  | { is: 'execution'; hold?: Hold }
  /** A Job without pods, which lets an installer find what it expects. It ends as the run of `runUid` does. */
  | { is: 'stand-in'; counts: Worth; state: 'waiting' | 'succeeded' | 'failed'; runUid?: string };

/**
 * What a held Job waits for.
 * - `queue`: the runs before it.
 * - `commit`: the user's own write, since jobgate created this Job before that write had passed validation.
 * - `facts`: the worker's decision, since the lookups failed at admission.
 */
export const HOLDS = ['queue', 'commit', 'facts'] as const;
export type Hold = (typeof HOLDS)[number];

/**
 * What a stand-in says of its content.
 * - `with its run`: a receipt. It proves what its run does, for as long as that run is there.
 * - `as done`: it has taken its run's place, and is the proof.
 * - `as skipped`: a person, or the policy `rollback`, let the content pass without a run.
 * - `for nothing`: the write passed, and the content is still due.
 */
export type Worth = 'with its run' | 'as done' | 'as skipped' | 'for nothing';

export interface Marks extends Notes {
  name: string;
  /** The name in its manifest. */
  declaredName: string;
  isRenamed: boolean;
  /** Empty on a Job that jobgate has not seen. */
  hash: string;
  /** Its place among renamed Jobs. Creation times have one-second steps, too coarse to order them by. */
  sequence: number;
  /** Which earlier runs the worker stops for it: those that are not at work, or all of them. */
  clears?: 'idle' | 'all';
  /** Other content has been asked for since, even if that content's Job is gone. */
  isSuperseded?: boolean;
  isRestored?: boolean;
  /** A later Helm revision that declared it, and whose own Job is gone. It spares reading that manifest again. */
  lastRevision?: number;
  /** The version of the Job whose name it took. */
  replaces?: string;
  /** When its hold was lifted. */
  startedAt?: string;
  /** The UID of the Job with the declared name that this skip overrules, until a stand-in has taken that name. */
  overrules?: string;
}

/** What a Job hands on to its pods when they are parted from it. */
export interface Notes {
  /** The name of its migration: the declared name, less a revision or version at its end. */
  migration: string;
  stamp?: Stamp;
  origin: Origin;
  inputs?: Digests;
  /** The hashes of queued runs that gave way to newer content while this one waited or ran, and so never ran. */
  displaced: string[];
}

/** The Helm revision that created a Job. The UID tells a reinstalled release from its earlier life. */
export interface Stamp {
  release: NamespacedRef;
  revision: number;
  recordUid: string;
}

export function stampOf({ release, revision, uid }: ReleaseRecord): Stamp {
  return { release, revision, recordUid: uid };
}

/** Whether a release's newest record shows that its revisions have begun again since this stamp. */
export function hasStartedOver(newest: ReleaseRecord, stamp: Stamp): boolean {
  return newest.revision <= stamp.revision && newest.uid !== stamp.recordUid;
}

export const REASONS = ['first run', 'changed', 'retry', 'rollback', 'rerun', 'no evidence'] as const;
export type Reason = (typeof REASONS)[number];

/** What only admission knows of a Job. */
export interface Origin {
  reason?: Reason;
  changes?: string[];
  requester?: string;
  /** Where it was admitted, which tells a copy from the original. */
  namespace?: string;
  /** Its manifest suspended it, as opposed to a person or a controller. */
  paused?: boolean;
  /** Its content only adds to that of the Job it replaced. */
  onlyAdds?: boolean;
  /** The `jobgate rerun` request that it answers. */
  request?: string;
}

/** What a Job used to know and enforce, on the pods that were parted from it. */
export interface Terms {
  hash: string;
  working: string[];
  startedAt?: string;
  /** In milliseconds since the epoch. */
  deadline?: number;
  restartLimit: number;
  /** The pods that were still at it. Earlier ones failed and were retried, so they do not decide the result. */
  deciding?: string[];
  /** Under `failed-pods: Keep`, it stays for its logs if it fails. */
  keepsFailure: boolean;
}

/** The content that is about to take the name of the Job with the UID `replaces`. */
export interface Intent {
  replaces: string;
  hash: string;
  images: string[];
}
