// One pass over the Jobs, for the checks that look closer at only a few of them.
import { JOBS } from '../cluster/kinds.ts';
import { formatRef, type NamespacedRef, refOf } from '../cluster/metadata.ts';
import { owningRelease } from '../helm/records.ts';
import { policyOf } from '../migrations/decide/policy.ts';
import { nameLessRelease, recognize } from '../migrations/decide/recognition.ts';
import { decode } from '../migrations/model/codec.ts';
import { seemsToVary } from '../migrations/model/name.ts';
import type { Scope } from './check.ts';

export interface Survey {
  /** Migrations with a held Job. */
  held: NamespacedRef[];
  /** Migrations with renamed runs, and with a Job of the declared name that jobgate never saw. */
  bypassed: NamespacedRef[];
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
  const held = new Map<string, NamespacedRef>();
  const [renamed, releases] = [new Set<string>(), new Set<string>()];
  const unseen: NamespacedRef[] = [];
  const unmarked: Survey['unhandled'] = [];
  for await (const job of cluster.each(JOBS, { namespace })) {
    const owner = owningRelease(job);
    const release = owner && formatRef(owner);
    const stored = decode(job);
    if (stored.hash) {
      const ref = { ...refOf(job), name: stored.declaredName };
      if (stored.is === 'execution' && stored.hold) held.set(formatRef(ref), ref);
      if (stored.isRenamed) renamed.add(formatRef(ref));
      if (release) releases.add(release);
      continue;
    }
    const { is } = recognize(job, words, false);
    if (is === 'excluded') continue;
    unseen.push(refOf(job));
    const isFixed = !seemsToVary(nameLessRelease(job));
    if (is === 'unmarked' && release && isFixed && policyOf(job, undefined).jobs !== 'All')
      unmarked.push({ ...refOf(job), release });
  }
  return {
    held: [...held.values()],
    bypassed: unseen.filter((ref) => renamed.has(formatRef(ref))),
    unhandled: unmarked.filter(({ release }) => releases.has(release)),
  };
}
