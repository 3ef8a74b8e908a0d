// What Kubernetes itself says of a Job, and copy-on-write edits of one.
import { type Changes, removing, withChanges, withMetadata } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import { annotationOf, type KubeObject, labelOf } from '../../cluster/metadata.ts';
import { GENERATED_LABELS } from '../keys.ts';

export const HOOK_ANNOTATION = 'helm.sh/hook';
export const LAST_APPLIED = 'kubectl.kubernetes.io/last-applied-configuration';

export type Spec = Partial<Job['spec']>;

export function endOfJob(job: Job): { result: 'Succeeded' | 'Failed'; at?: string; reason?: string } | undefined {
  const end = job.status?.conditions?.find(({ type, status }) => /^(Complete|Failed)$/.test(type) && status === 'True');
  if (!end) return undefined;
  const result = end.type === 'Complete' ? 'Succeeded' : 'Failed';
  return { result, at: end.lastTransitionTime ?? undefined, reason: end.reason ?? undefined };
}

export function isHook(job: KubeObject): boolean {
  return annotationOf(job, HOOK_ANNOTATION) !== undefined;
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
  const { name, namespace, labels, annotations, ownerReferences, finalizers } = withMetadata(job, generated).metadata;
  const { spec } = withSpec(withTemplateLabels(job, generated), { selector: undefined });
  return { metadata: { namespace, name, labels, annotations, ownerReferences, finalizers }, spec };
}

/** What a client-side `kubectl apply` last sent, as JSON. */
export function lastApplied(job: Job): string | undefined {
  return annotationOf(job, LAST_APPLIED);
}

/** When its TTL ends, if it has one and has finished. */
export function expiryOf(job: Job): number | undefined {
  const { ttlSecondsAfterFinished: ttl } = job.spec;
  const endedAt = Date.parse(endOfJob(job)?.at ?? '');
  return typeof ttl === 'number' && !Number.isNaN(endedAt) ? endedAt + ttl * 1000 : undefined;
}

export const VERSION_LABEL = 'app.kubernetes.io/version';

export function versionOf(job: Job): string | undefined {
  return job.spec.template.metadata?.labels?.[VERSION_LABEL] ?? labelOf(job, VERSION_LABEL);
}
