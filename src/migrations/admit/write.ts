// One write of a Job, and what a review has at hand for it.
import type { Coverage } from '../../admission/coverage.ts';
import type { Context } from '../../admission/rule.ts';
import type { Outcome, Verdict } from '../../admission/verdict.ts';
import type { User } from '../../cluster/access.ts';
import { patchBetween } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import { readNamespace } from '../../cluster/lookup.ts';
import type { NamespacedRef } from '../../cluster/metadata.ts';
import type { MigrationSettings } from '../io/settings.ts';
import { isHook } from '../model/job.ts';
import { type Policy, policyOf } from '../model/policy.ts';
import type { Requester } from '../model/requester.ts';
import { isHandled, type Recognition } from '../recognise/recognition.ts';

export interface Write {
  job: Job;
  /** The live Job, as the review shows it, if the write is an update. */
  old?: Job;
  ref: NamespacedRef;
  requester: Requester;
  user: User;
}

export interface AdmissionSettings extends MigrationSettings {
  defaults: Policy;
  /** Both are absent when jobgate runs without a cluster. */
  coverage?: Coverage;
  /** Whether the leader could run a Job in this namespace. One that it could not must stay a plain Job. */
  canRun?(namespace: string, context: Context): Promise<boolean>;
}

export interface Review extends Context {
  settings: AdmissionSettings;
}

/** The Namespace is read only if it can decide. */
export async function isOurs(
  { job, ref }: Write,
  recognition: Recognition,
  { cluster, settings }: Review,
): Promise<boolean> {
  const isOpen = isHook(job) ? recognition.is === 'migration' : recognition.is === 'unmarked';
  const namespace = isOpen && cluster ? await readNamespace(cluster, ref.namespace) : undefined;
  return isHandled(job, recognition, policyOf(job, namespace, settings.defaults));
}

export function patched(outcome: Outcome, reason: string, { job }: Write, answer: Job): Verdict {
  return { outcome, reason, patch: patchBetween(job, answer) };
}

/** A PUT of a manifest lacks the selector that the API server gave the live Job. */
export function isWhole(job: Job, old: Job): boolean {
  return !job.spec.selector && Boolean(old.spec.selector);
}
