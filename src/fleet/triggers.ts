import type { GitRepo } from './kinds.ts';

/** A reason for Fleet to deploy, which it forgets once the status field has moved. */
export interface Trigger {
  kind: 'commit' | 'force sync' | 'spec change';
  field: string;
  from: string | number;
  to: string | number;
}

export interface Progress {
  commit: string;
  updateGeneration: number;
  observedGeneration: number;
}

export function progressOf({ status }: GitRepo): Progress {
  return {
    commit: status?.commit ?? '',
    updateGeneration: status?.updateGeneration ?? 0,
    observedGeneration: status?.observedGeneration ?? 0,
  };
}

/** The spec and the generation come from the old object, since a status write cannot change them. */
export function consumedTriggers(old: GitRepo, updated: GitRepo): Trigger[] {
  const [before, after] = [progressOf(old), progressOf(updated)];
  const consumes: [Trigger['kind'], keyof Progress, boolean][] = [
    ['commit', 'commit', true],
    ['force sync', 'updateGeneration', after.updateGeneration === (old.spec?.forceSyncGeneration ?? 0)],
    [
      'spec change',
      'observedGeneration',
      before.observedGeneration > 0 && after.observedGeneration === old.metadata.generation,
    ],
  ];
  return consumes
    .filter(([, field, holds]) => holds && before[field] !== after[field])
    .map(([kind, field]) => ({ kind, field, from: before[field], to: after[field] }));
}
