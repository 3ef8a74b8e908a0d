import { JOBS, metadataOf } from '../cluster/kinds.ts';
import { formatRef, labelOf, nameOf, refOf } from '../cluster/metadata.ts';
import { BUNDLES, GITREPOS, type GitRepo } from '../fleet/kinds.ts';
import { fleetJobName } from '../fleet/names.ts';
import { overduePoll, pollerOf } from '../fleet/polling.ts';
import { progressOf } from '../fleet/triggers.ts';
import { type Check, command, type Finding, type Scope } from './check.ts';

const REPO_LABEL = 'fleet.cattle.io/repo-name';

/** What one Bundle says was last deployed. */
export interface Deployed {
  commit?: string;
  forceSyncGeneration: number;
}

export const missedDeployments: Check = { name: 'missed-deployments', absent: 'Fleet is not installed', run };

async function* run({ cluster, namespace }: Scope): AsyncGenerator<Finding> {
  const deployed = new Map<string, Deployed[]>();
  for await (const bundle of cluster.each(BUNDLES, { namespace, labelSelector: REPO_LABEL })) {
    const key = formatRef({ ...refOf(bundle), name: labelOf(bundle, REPO_LABEL) ?? '' });
    const bundles = deployed.get(key) ?? [];
    bundles.push({
      commit: labelOf(bundle, 'fleet.cattle.io/commit'),
      forceSyncGeneration: bundle.spec?.forceSyncGeneration ?? 0,
    });
    deployed.set(key, bundles);
  }
  const jobs = new Set<string>();
  for await (const job of cluster.each(metadataOf(JOBS), { namespace })) jobs.add(formatRef(refOf(job)));

  for await (const repo of cluster.each(GITREPOS, { namespace })) {
    const ref = refOf(repo);
    const lastPoll = overduePoll(repo, Date.now());
    if (lastPoll) {
      yield {
        subject: `GitRepo ${formatRef(ref)}`,
        problem: `Fleet has not polled it since ${lastPoll}, so new commits go unseen; restart the controller that polls`,
        remedy: command('kubectl', 'rollout', 'restart', 'deployment', pollerOf(repo), '-n', 'cattle-fleet-system'),
      };
    }
    const job = { ...ref, name: fleetJobName(nameOf(repo), repo.spec?.repo ?? '', progressOf(repo).commit) };
    const problem = jobs.has(formatRef(job)) ? undefined : whatWasMissed(repo, deployed.get(formatRef(ref)) ?? []);
    if (!problem) continue;
    const patch = JSON.stringify({ spec: { forceSyncGeneration: (repo.spec?.forceSyncGeneration ?? 0) + 1 } });
    const remedy = command('kubectl', 'patch', 'gitrepo', ref.name, '-n', ref.namespace, '--type=merge', '-p', patch);
    yield { subject: `GitRepo ${formatRef(ref)}`, problem: `${problem}; remove the cause, then force a sync`, remedy };
  }
}

/** For a GitRepo that has no Job. A missed edit of the spec leaves no sign. */
export function whatWasMissed(repo: GitRepo, bundles: Deployed[]): string | undefined {
  const { commit, updateGeneration, observedGeneration } = progressOf(repo);
  const forceSync = repo.spec?.forceSyncGeneration ?? 0;
  const isPending = updateGeneration !== forceSync || observedGeneration !== repo.metadata.generation;
  if (!commit || !repo.spec?.repo || isPending || repo.metadata.deletionTimestamp) return undefined;
  if (bundles.length === 0) return 'it has no Bundles, so its first deployment was probably missed';
  if (bundles.some((bundle) => bundle.commit !== commit)) return `commit ${commit.slice(0, 12)} was missed`;
  if (bundles.some((bundle) => bundle.forceSyncGeneration !== forceSync)) return `force sync ${forceSync} was missed`;
  return undefined;
}
