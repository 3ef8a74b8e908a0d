// One pass over the Jobs, for the checks that look closer at only a few of them.
import { JOBS, metadataOf, PODS } from '../cluster/kinds.ts';
import { formatRef, labelOf, type NamespacedRef, refOf } from '../cluster/metadata.ts';
import { owningRelease } from '../helm/records.ts';
import { seemsToVary } from '../migrations/decide/naming.ts';
import { policyOf } from '../migrations/decide/policy.ts';
import { nameLessRelease, recognize } from '../migrations/decide/recognition.ts';
import { decode, hasLostItsHold } from '../migrations/model/codec.ts';
import { endOfJob, isHook, withoutHook } from '../migrations/model/job.ts';
import { NAME_LABEL } from '../migrations/model/keys.ts';
import type { Scope } from './check.ts';

export interface Survey {
  /** Migrations with a held Job. */
  held(): Promise<NamespacedRef[]>;
  /** Migrations with renamed runs or orphans, and with a Job of the declared name that started without jobgate. */
  bypassed(): Promise<NamespacedRef[]>;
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
  const held = new Map<string, NamespacedRef>();
  const [withEarlierRuns, releases] = [new Set<string>(), new Set<string>()];
  const [unseen, hooks]: [NamespacedRef[], NamespacedRef[]] = [[], []];
  const unmarked: Survey['unhandled'] = [];
  for await (const job of cluster.each(JOBS, { namespace })) {
    const owner = owningRelease(job);
    const release = owner && formatRef(owner);
    const stored = decode(job);
    if (stored.hash) {
      const ref = { ...refOf(job), name: stored.declaredName };
      if (stored.is === 'execution' && stored.hold) held.set(formatRef(ref), ref);
      if (stored.isRenamed) withEarlierRuns.add(formatRef(ref));
      if (release) releases.add(release);
      if (hasLostItsHold(job)) unseen.push(ref);
      continue;
    }
    const { is } = recognize(job, words, false);
    if (isHook(job) && endOfJob(job) && recognize(withoutHook(job), words, false).handled) hooks.push(refOf(job));
    if (is === 'excluded') continue;
    unseen.push(refOf(job));
    const isFixed = !seemsToVary(nameLessRelease(job));
    if (is === 'unmarked' && release && isFixed && policyOf(job, undefined).jobs !== 'All')
      unmarked.push({ ...refOf(job), release });
  }
  return {
    held: async () => [...held.values()],
    hooks,
    // Read only when asked for, so that the other checks need no right to list pods.
    async bypassed(): Promise<NamespacedRef[]> {
      if (unseen.length === 0) return [];
      for await (const pod of cluster.each(metadataOf(PODS), { namespace, labelSelector: NAME_LABEL }))
        withEarlierRuns.add(formatRef({ ...refOf(pod), name: labelOf(pod, NAME_LABEL) ?? '' }));
      return unseen.filter((ref) => withEarlierRuns.has(formatRef(ref)));
    },
    unhandled: unmarked.filter(({ release }) => releases.has(release)),
  };
}
