import { literalPattern } from '../basics/text.ts';
import type { Job } from '../cluster/kinds.ts';
import { annotationOf, labelOf, nameOf } from '../cluster/metadata.ts';
import { owningRelease } from '../helm/records.ts';
import { MIGRATION_LABEL } from './keys.ts';
import { isJobName } from './name.ts';

/** A leading `*` lets the word be the end of a longer one, as in `automigrate`. */
export const DEFAULT_WORDS = [
  '*migrate',
  '*migration',
  '*migrations',
  '*migrator',
  'init-db',
  'db-init',
  'db-sync',
  'schema',
];

const COMPONENT_LABELS = ['app.kubernetes.io/component', 'component'];

export interface Recognition {
  handled: boolean;
  reason: string;
}

export function wordPattern(words: string[]): RegExp {
  const alternatives = words.map((word) =>
    word.startsWith('*') ? literalPattern(word.slice(1)) : `(?<![a-z0-9])${literalPattern(word)}`,
  );
  return new RegExp(`(?:${alternatives.join('|') || '(?!)'})(?![a-z0-9])`, 'i');
}

/** Is this Job a migration that jobgate handles? The first row that matches decides. */
export function recognize(job: Job, words: RegExp, isFromArgoCd: boolean): Recognition {
  const exclusion = exclusionOf(job, isFromArgoCd);
  if (exclusion) return { handled: false, reason: exclusion };
  if (labelOf(job, MIGRATION_LABEL) === 'true')
    return { handled: true, reason: `it is labelled ${MIGRATION_LABEL}=true` };

  const word = words.exec(nameLessRelease(job));
  if (word) return { handled: true, reason: `its name says "${word[0]}"` };
  for (const key of COMPONENT_LABELS) {
    const component = words.exec(labelOf(job, key) ?? '');
    if (component) return { handled: true, reason: `its label ${key} says "${component[0]}"` };
  }
  return { handled: false, reason: `nothing marks it as a migration; label it ${MIGRATION_LABEL}=true if it is one` };
}

function exclusionOf(job: Job, isFromArgoCd: boolean): string | undefined {
  const { metadata, spec } = job;
  if (labelOf(job, MIGRATION_LABEL) === 'false') return `it is labelled ${MIGRATION_LABEL}=false`;
  if (annotationOf(job, 'helm.sh/hook') !== undefined) return 'it is a Helm hook';
  if (metadata.ownerReferences?.some((owner) => owner.controller)) return 'a controller owns it';
  if (metadata.generateName) return 'it uses generateName';
  if (spec.manualSelector) return 'it uses manualSelector';
  if (metadata.deletionTimestamp) return 'it is being deleted';
  // Charts carry this annotation even while Helm installs them, and then it means nothing.
  if (isFromArgoCd && annotationOf(job, 'argocd.argoproj.io/hook') !== undefined) return 'it is an Argo CD hook';
  if (!isJobName(nameOf(job))) return 'its name is not a valid Job name';
  return undefined;
}

/** A release called `migration-test` must not turn all its Jobs into migrations. */
function nameLessRelease(job: Job): string {
  const name = nameOf(job);
  const release = owningRelease(job)?.name ?? labelOf(job, 'app.kubernetes.io/instance');
  return release && name.startsWith(`${release}-`) ? name.slice(release.length + 1) : name;
}
