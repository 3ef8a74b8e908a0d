// What Kubernetes itself says of a Job, and copy-on-write edits of one.
import { type Changes, removing, withChanges, withMetadata } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import { annotationOf } from '../../cluster/metadata.ts';
import { GENERATED_LABELS } from './keys.ts';

export const HOOK_ANNOTATION = 'helm.sh/hook';
/** On a Job that is not being deleted, nothing would ever remove these finalizers. */
const ADDED_BY_DELETION = ['foregroundDeletion', 'orphan'];

export type Spec = Partial<Job['spec']>;

export function endOfJob(job: Job): { result: 'Succeeded' | 'Failed'; at?: string; reason?: string } | undefined {
  const end = job.status?.conditions?.find(({ type, status }) => /^(Complete|Failed)$/.test(type) && status === 'True');
  if (!end) return undefined;
  const result = end.type === 'Complete' ? 'Succeeded' : 'Failed';
  return { result, at: end.lastTransitionTime ?? undefined, reason: end.reason ?? undefined };
}

export function isHook(job: Job): boolean {
  return annotationOf(job, HOOK_ANNOTATION) !== undefined;
}

export function withoutHook(job: Job): Job {
  return withMetadata(job, {}, { [HOOK_ANNOTATION]: undefined });
}

export function isPaused({ spec }: Job): boolean {
  return spec.suspend === true || spec.parallelism === 0;
}

export function withSpec(job: Job, fields: Spec): Job {
  return { ...job, spec: { ...job.spec, ...fields } };
}

export function withTemplateLabels(job: Job, changes: Changes): Job {
  const { template } = job.spec;
  const labels = withChanges(template.metadata?.labels, changes);
  if (labels === template.metadata?.labels) return job;
  return withSpec(job, { template: { ...template, metadata: { ...template.metadata, labels } } });
}

/** Without what the API server generates. */
export function bare(job: Job): Job {
  const generated = removing(GENERATED_LABELS);
  const { name, namespace, labels, annotations, ownerReferences } = withMetadata(job, generated).metadata;
  const added = job.metadata.deletionTimestamp ? ADDED_BY_DELETION : [];
  const finalizers = job.metadata.finalizers?.filter((each) => !added.includes(each));
  const { spec } = withSpec(withTemplateLabels(job, generated), { selector: undefined });
  return { metadata: { namespace, name, labels, annotations, ownerReferences, finalizers }, spec };
}
