// One pass over the Jobs, for the checks that look closer at only a few of them.

import { JOBS } from '../cluster/kinds.ts';
import { formatRef, labelOf, type NamespacedRef, refOf } from '../cluster/metadata.ts';
import { owningRelease } from '../helm/records.ts';
import { NAME_LABEL } from '../migrations/keys.ts';
import { isManaged, migrationOf } from '../migrations/model/declared.ts';
import { endOfJob, isHook } from '../migrations/model/job.ts';
import { policyOf } from '../migrations/model/policy.ts';
import { seemsToVary } from '../migrations/recognise/naming.ts';
import { nameLessRelease, recognize } from '../migrations/recognise/recognition.ts';
import type { Scope } from './check.ts';

export interface Survey {
  /** The migrations whose declared Job has not ended. */
  unfinished: NamespacedRef[];
  /** Finished Helm hooks that would be migrations if they were not hooks. */
  hooks: NamespacedRef[];
  /** Jobs of a fixed name that nothing marks as migrations, in a Helm release that has a handled Job. */
  unhandled: (NamespacedRef & { release: string })[];
}

const surveys = new WeakMap<Scope, Promise<Survey>>();

export function surveyJobs(scope: Scope): Promise<Survey> {
  const survey = surveys.get(scope) ?? readJobs(scope);
  surveys.set(scope, survey);
  return survey;
}

async function readJobs({ cluster, namespace, words }: Scope): Promise<Survey> {
  const unfinished = new Map<string, NamespacedRef>();
  const releases = new Set<string>();
  const hooks: NamespacedRef[] = [];
  const unmarked: Survey['unhandled'] = [];
  for await (const job of cluster.each(JOBS, { namespace })) {
    const owner = owningRelease(job);
    const release = owner && formatRef(owner);
    if (labelOf(job, NAME_LABEL)) {
      const ref = { ...refOf(job), name: migrationOf(job) };
      if (isManaged(job) && !endOfJob(job)) unfinished.set(formatRef(ref), ref);
      if (release) releases.add(release);
      continue;
    }
    const { is } = recognize(job, words);
    if (isHook(job) && endOfJob(job) && is === 'migration') hooks.push(refOf(job));
    const isFixed = !seemsToVary(nameLessRelease(job));
    if (is === 'unmarked' && release && isFixed && policyOf(job, undefined).jobs !== 'All')
      unmarked.push({ ...refOf(job), release });
  }
  return {
    unfinished: [...unfinished.values()],
    hooks,
    unhandled: unmarked.filter(({ release }) => releases.has(release)),
  };
}
