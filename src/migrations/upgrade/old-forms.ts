// How earlier releases spelt a Job's meaning. Nothing outside this folder knows these forms.

import * as v from 'valibot';
import { jsonObject, readJson, stringMap } from '../../basics/wire.ts';
import { removing, withMetadata } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import { annotationOf, createdAt, type KubeObject, labelOf, nameOf } from '../../cluster/metadata.ts';
import { HASH_LABEL, NAME_LABEL, ROLE_LABEL } from '../keys.ts';
import { manifestOf } from '../model/declared.ts';
import { LAST_APPLIED, lastApplied, withSpec } from '../model/job.ts';
import { type Entry, REASONS } from '../model/migration.ts';

const KEYS = [
  ...[
    'sequence',
    'release',
    'revision',
    'record-uid',
    'run-uid',
    'superseded',
    'replaces',
    'changes',
    'hold',
    'clears',
  ],
  ...['declared', 'done', 'origin', 'input-digests', 'displaced', 'last-revision', 'restored', 'last-applied'],
  ...['queue-name', 'started-at', 'overrules', 'orphan', 'replacing'],
].map((key) => `jobgate.io/${key}`);

const originSchema = v.partial(
  v.object({ requester: v.string(), skipped: v.boolean(), reason: v.picklist(REASONS), changes: v.array(v.string()) }),
);
const orphanSchema = v.object({ hash: v.string(), startedAt: v.optional(v.string()) });

export interface OldJob {
  job: Job;
  /** The name in its manifest. */
  name: string;
  isRenamed: boolean;
  sequence: number;
  /** A `stand-in` had no pods. A `held` Job had none yet, and an `uncommitted` one waited for its installer's write. */
  is: 'run' | 'held' | 'uncommitted' | 'stand-in';
  /** The run that a stand-in ended as. */
  runUid?: string;
  /** What a stand-in says by itself. */
  says: 'Succeeded' | 'Skipped' | 'nothing';
}

function read(object: KubeObject, key: string): string | undefined {
  return annotationOf(object, `jobgate.io/${key}`);
}

/** From its metadata alone, for a Job or a pod. */
export function isOldForm(object: KubeObject): boolean {
  if (labelOf(object, NAME_LABEL) === undefined) return false;
  const isUnnotedRole = labelOf(object, ROLE_LABEL) !== undefined && read(object, 'run') === undefined;
  return isUnnotedRole || KEYS.some((key) => annotationOf(object, key) !== undefined);
}

export function readOldJob(job: Job): OldJob {
  const name = labelOf(job, NAME_LABEL) ?? nameOf(job);
  const hold = job.spec.parallelism === 0 ? read(job, 'hold') : undefined;
  const isUncommitted = hold === 'commit' && lastApplied(job)?.endsWith(' ') !== false;
  const isStandIn = /^(receipt|placeholder)$/.test(labelOf(job, ROLE_LABEL) ?? '');
  const isSkipped = readJson(originSchema, read(job, 'origin'))?.skipped;
  const isDone = read(job, 'done') === 'true' || (labelOf(job, ROLE_LABEL) === 'receipt' && job.spec.completions === 0);
  return {
    job,
    name,
    isRenamed: name !== nameOf(job),
    sequence: Number(read(job, 'sequence')) || 0,
    is: isStandIn ? 'stand-in' : isUncommitted ? 'uncommitted' : hold ? 'held' : 'run',
    runUid: read(job, 'run-uid'),
    says: isSkipped ? 'Skipped' : isDone ? 'Succeeded' : 'nothing',
  };
}

/** Creation times have one-second steps, so renamed Jobs were numbered. */
export function newestFirst(a: OldJob, b: OldJob): number {
  const bySequence = a.name === b.name && a.sequence > 0 && b.sequence > 0 ? b.sequence - a.sequence : 0;
  const byRevision = Number(read(b.job, 'revision')) - Number(read(a.job, 'revision')) || 0;
  return bySequence || createdAt(b.job) - createdAt(a.job) || byRevision || Number(a.isRenamed) - Number(b.isRenamed);
}

export function withoutOldMarks<T extends KubeObject>(object: T): T {
  return withMetadata(object, {}, removing(KEYS));
}

/** The Job as its installer declared it. */
export function declaredFrom({ job, name }: OldJob): Job {
  const overridden = Object.entries(readJson(jsonObject, read(job, 'declared')) ?? {});
  const restored = withSpec(job, Object.fromEntries(overridden.map(([field, value]) => [field, value ?? undefined])));
  const applied = (lastApplied(job) ?? read(job, 'last-applied'))?.replace(/ $/, '');
  const { metadata, spec } = manifestOf(
    withoutOldMarks(withMetadata(restored, { [ROLE_LABEL]: undefined }, { [LAST_APPLIED]: applied })),
  );
  return { metadata: { ...metadata, name, managedFields: job.metadata.managedFields }, spec };
}

/** What a Job, or a pod that was parted from its Job, says of its run. */
export function entryFrom(object: KubeObject): Omit<Entry, 'job' | 'uid'> {
  const { skipped, ...origin } = readJson(originSchema, read(object, 'origin')) ?? {};
  const terms = readJson(orphanSchema, read(object, 'orphan'));
  const created = object.metadata.creationTimestamp ?? undefined;
  return {
    ...origin,
    hash: terms?.hash ?? labelOf(object, HASH_LABEL),
    inputs: readJson(stringMap, read(object, 'input-digests')),
    release: read(object, 'release'),
    revision: Number(read(object, 'revision')) || undefined,
    createdAt: created,
    startedAt: terms?.startedAt ?? read(object, 'started-at') ?? created,
  };
}
