// The declared Job: the one that an installer writes and waits for. It never has a pod, and shows the status of a run.

import * as v from 'valibot';
import { readJson } from '../../basics/wire.ts';
import { pick, removing, withMetadata } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import { annotationOf, type KubeObject, labelOf, nameOf, uidOf } from '../../cluster/metadata.ts';
import { contentHash } from '../content/hash.ts';
import { GENERATED_LABELS, HASH_LABEL, MANAGER, MIGRATION_NAME_LABEL, NAME_LABEL } from '../keys.ts';
import { bare, withSpec, withTemplateLabels } from './job.ts';

const DECLARATION = 'jobgate.io/declaration';
const REQUEST = 'jobgate.io/request';
/** Only in the answer to a review, and never stored. */
export const CHANGES = 'jobgate.io/changes';
const LABELS = [NAME_LABEL, MIGRATION_NAME_LABEL, HASH_LABEL];

/** How long the write that a Job was made for may take to be stored. The review's own write has just shown the way. */
export const CONFIRMING_MS = 8000;

// Anyone can edit an annotation, so each is read through a schema.
const declarationSchema = v.object({
  /** The user whose write asked for it. */
  requester: v.optional(v.string()),
  /** Present on a Job that a review made, until the write that was under review is stored. */
  unconfirmed: v.optional(
    v.object({ at: v.number(), client: v.optional(v.string()), replaces: v.optional(v.string()) }),
  ),
  /** On a Job that was put back, the identity that it had before. */
  was: v.optional(v.string()),
});
const requestSchema = v.object({ do: v.picklist(['rerun', 'skip']), id: v.string(), by: v.optional(v.string()) });

export type DeclaredNote = v.InferOutput<typeof declarationSchema>;
/** What `jobgate rerun` and `jobgate skip` leave for the leader. */
export type Request = v.InferOutput<typeof requestSchema>;

/** Any other Job of a migration's name is a plain one, from before jobgate or from an outage, and is its own run. */
export function isManaged(job: Job): boolean {
  return job.spec.managedBy === MANAGER;
}

export function declarationOf(job: Job): DeclaredNote {
  return readJson(declarationSchema, annotationOf(job, DECLARATION)) ?? {};
}

export function withDeclaration(job: Job, declaration: DeclaredNote): Job {
  return withMetadata(job, {}, { [DECLARATION]: JSON.stringify(declaration) });
}

export function confirmed(job: Job): Job {
  return withDeclaration(job, { ...declarationOf(job), unconfirmed: undefined });
}

export function idOf(job: Job): string {
  return declarationOf(job).was ?? uidOf(job);
}

export function requestOn(job: Job): Request | undefined {
  return readJson(requestSchema, annotationOf(job, REQUEST));
}

export function withRequest(job: Job, request: Request | undefined): Job {
  return withMetadata(job, {}, { [REQUEST]: request && JSON.stringify(request) });
}

export function migrationOf(job: KubeObject): string {
  return labelOf(job, MIGRATION_NAME_LABEL) ?? labelOf(job, NAME_LABEL) ?? nameOf(job);
}

/** With the labels that file it under a migration. */
export function labelled(job: Job, migration: string, hash: string = contentHash(job)): Job {
  return withMetadata(job, { [NAME_LABEL]: nameOf(job), [MIGRATION_NAME_LABEL]: migration, [HASH_LABEL]: hash });
}

/** A manifest as jobgate stores it. Marks that it brings from an export or a backup mean nothing here. */
export function declare(job: Job, migration: string, declaration: DeclaredNote, hash?: string): Job {
  const plain = withMetadata(job, {}, removing([REQUEST, CHANGES]));
  return withDeclaration(withSpec(labelled(plain, migration, hash), { managedBy: MANAGER }), declaration);
}

/** A stored Job as a manifest that could be sent again. */
export function manifestOf(job: Job): Job {
  const unmarked = withMetadata(bare(job), removing(LABELS), removing([DECLARATION, REQUEST, CHANGES]));
  return isManaged(job) ? withSpec(unmarked, { managedBy: undefined }) : unmarked;
}

/** A PUT is the manifest as written, so it lacks what the API server and jobgate added to the live Job. */
export function withLiveMarks(job: Job, live: Job): Job {
  const { labels, annotations } = live.metadata;
  const marked = withMetadata(job, pick(labels, LABELS), pick(annotations, [DECLARATION, REQUEST]));
  const kept = isManaged(live) && !job.spec.managedBy ? withSpec(marked, { managedBy: MANAGER }) : marked;
  if (job.spec.selector || !live.spec.selector) return kept;
  const generated = pick(live.spec.template.metadata?.labels, GENERATED_LABELS);
  return withSpec(withTemplateLabels(kept, generated), { selector: live.spec.selector });
}

/** A Job that was exported from a cluster carries these. */
export function isOwnKey(key: string): boolean {
  return [...LABELS, DECLARATION, REQUEST].includes(key);
}
