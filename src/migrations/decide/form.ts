// The Job that a decision calls for.
import type { Job } from '../../cluster/kinds.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import { nameOf } from '../../cluster/metadata.ts';
import { isPending } from '../../helm/records.ts';
import { encode, requestIn } from '../model/codec.ts';
import type { Content } from '../model/content/changes.ts';
import { isPaused } from '../model/job.ts';
import { EMPTY_LINEAGE, migrationIn } from '../model/lineage.ts';
import { runName } from '../model/name.ts';
import type { Reached } from '../model/outcome.ts';
import { type Marks, type Role, type Stored, stampOf } from '../model/stored.ts';
import { displacedIn, isRollback, type ToRun, type ToStandIn } from './decision.ts';
import { migrationNameOf } from './naming.ts';
import type { Facts, Write } from './write.ts';

/** A history entry has no use for more, and annotations have a size limit. */
const MAX_NOTED_PATHS = 20;

/** How a Job is to be stored under its declared name. */
export function formFor(decision: ToRun | ToStandIn, content: Content, write: Write, facts: Facts): Stored {
  const [newest] = ifKnown(facts.records) ?? [];
  const marks: Marks = {
    ...unrenamed(content, migrationOf(content.job, facts)),
    stamp: newest && isPending(newest.status) ? stampOf(newest) : undefined,
    origin: { requester: write.requester.username, namespace: write.ref.namespace, request: requestIn(write.job) },
    displaced: displacedIn(ifKnown(facts.lineage) ?? EMPTY_LINEAGE),
  };
  if (decision.is === 'run') {
    const { cause, hold, clears } = decision;
    const changes = cause.difference?.paths.slice(0, MAX_NOTED_PATHS);
    const origin = { ...marks.origin, reason: cause.reason, changes, paused: isPaused(content.job) || undefined };
    return { ...marks, is: 'execution', hold, clears, origin, inputs: content.inputs };
  }
  const complete = { ...marks, is: 'stand-in', state: 'succeeded' } as const;
  switch (decision.why) {
    case 'deferred': {
      const origin = { ...marks.origin, reason: decision.cause.reason };
      return { ...complete, counts: 'for nothing', origin, inputs: content.inputs };
    }
    case 'rollback skipped': {
      // A rollback leaves a run at work alone, but not one that is stuck.
      const clears = decision.run ? undefined : 'idle';
      return { ...complete, counts: 'as skipped', origin: { ...marks.origin, reason: 'rollback' }, clears };
    }
    default: {
      const follower = { ...marks, ...following(decision.outcome, 'as done') };
      // --atomic rolls back because that very run was too slow, so the rollback must not wait for it.
      const mustNotWait = isRollback(facts.records) && decision.outcome.is === 'running';
      return mustNotWait ? { ...follower, state: 'succeeded', counts: 'with its run' } : follower;
    }
  }
}

/** A name stays with the migration that its first Job was given. */
export function migrationOf(job: Job, { lineage, declarations }: Facts): string {
  return migrationIn(ifKnown(lineage) ?? EMPTY_LINEAGE) ?? migrationNameOf(job, declarations);
}

export function unrenamed({ job, hash }: Content, migration: string = nameOf(job)): Marks {
  const name = nameOf(job);
  return { name, declaredName: name, migration, isRenamed: false, hash, sequence: 0, origin: {}, displaced: [] };
}

export type Following = Extract<Role, { is: 'stand-in' }> & Partial<Pick<Marks, 'inputs' | 'origin'>>;

/** A stand-in that ends as this outcome does. */
export function following({ is, by }: Reached, counts: 'with its run' | 'as done'): Following {
  const state = is === 'succeeded' || is === 'skipped' ? 'succeeded' : 'waiting';
  // A stand-in that is about to lose its name hands on the run that it stood for.
  const runUid = (counts === 'as done' && by.is === 'stand-in' && by.runUid) || by.uid;
  const follower = { is: 'stand-in', counts, state, runUid, inputs: by.inputs } as const;
  return is === 'skipped' && counts === 'as done' ? { ...follower, counts: 'as skipped', origin: by.origin } : follower;
}

/** The same, as one of the renamed Jobs. `nameFor` is given the spec, which decides how long a name may be. */
export function renamed(job: Job, form: Stored, sequence: number, nameFor: (spec: Job['spec']) => string): Job {
  const stored = { ...form, isRenamed: true, sequence };
  const encoded = encode(job, stored);
  return { ...encoded, metadata: { ...encoded.metadata, name: nameFor(encoded.spec) } };
}

/** Under `<name>-<hash>`, or the next name that is free. */
export function renamedAmong(taken: string[], job: Job, form: Stored, sequence: number): Job {
  return renamed(job, form, sequence, (spec) => runName(form.declaredName, form.hash, spec, taken, sequence));
}
