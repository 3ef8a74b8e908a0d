import { hash } from 'node:crypto';
import { pick, withoutKeys } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import { annotationOf, nameOf } from '../../cluster/metadata.ts';
import { GENERATED_LABELS, MANAGER, RERUN_ANNOTATION } from '../keys.ts';
import { canonicalJson } from './canonical.ts';

export const IMMUTABLE_FIELDS = [
  'template',
  'completions',
  'completionMode',
  'podFailurePolicy',
  'successPolicy',
  'backoffLimitPerIndex',
  'managedBy',
];

/** A stored format, pinned by test vectors: a change here would run every user's migrations again. */
export function contentHash(job: Job): string {
  return hash('sha256', canonicalContent(job), 'hex').slice(0, 10);
}

export function canonicalContent(job: Job): string {
  const { managedBy } = job.spec;
  const { metadata, spec } = job.spec.template;
  const template = {
    metadata: { ...metadata, labels: withoutKeys(metadata?.labels, GENERATED_LABELS) },
    // `serviceAccount` is an old alias, which the API server keeps equal to `serviceAccountName`.
    spec: { ...spec, serviceAccount: undefined, serviceAccountName: spec?.serviceAccountName || spec?.serviceAccount },
  };
  const content = {
    name: nameOf(job),
    rerun: annotationOf(job, RERUN_ANNOTATION),
    spec: { ...pick(job.spec, IMMUTABLE_FIELDS), template, managedBy: managedBy === MANAGER ? undefined : managedBy },
  };
  return canonicalJson(content, '');
}
