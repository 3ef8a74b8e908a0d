import { formatRef, refOf } from '../cluster/metadata.ts';
import type { BundleRelease } from '../fleet/inventory.ts';
import { BUNDLE_DEPLOYMENTS } from '../fleet/kinds.ts';
import { requestedRelease } from '../fleet/names.ts';
import { type Check, command, type Finding, type Scope } from './check.ts';

/** Helm's words, as Fleet copies them into a condition. */
const OWNERSHIP_ERROR = /invalid ownership metadata|cannot be imported into the current release/;

export const duplicateReleases: Check = { name: 'duplicate-releases', run: findDuplicates };
export const ownershipConflicts: Check = {
  name: 'ownership-conflicts',
  absent: 'Fleet is not installed',
  run: findConflicts,
};

async function* findDuplicates({ cluster, namespace, inventory }: Scope): AsyncGenerator<Finding> {
  const bundles = new Map<string, BundleRelease[]>();
  for (const release of await inventory.releases(cluster, namespace)) {
    const key = formatRef(release.bundle);
    bundles.set(key, [...(bundles.get(key) ?? []), release]);
  }
  for (const [bundle, releases] of bundles) {
    const [newest, ...older] = releases.sort((a, b) => b.deployedAt - a.deployedAt).map(({ record }) => record);
    if (!newest) continue;
    const successor = `${formatRef(newest.release)} (${newest.status})`;
    for (const { release } of older) {
      yield {
        subject: `Release ${formatRef(release)}`,
        problem: `bundle ${bundle} also has the newer release ${successor}`,
        remedy: command('jobgate', 'retire', formatRef(release)),
      };
    }
  }
}

async function* findConflicts({ cluster, namespace }: Scope): AsyncGenerator<Finding> {
  for await (const deployment of cluster.each(BUNDLE_DEPLOYMENTS, { namespace })) {
    const conditions = deployment.status?.conditions ?? [];
    if (!conditions.some(({ status, message }) => status !== 'True' && OWNERSHIP_ERROR.test(message ?? ''))) continue;
    const ref = refOf(deployment);
    const labels = deployment.metadata.labels ?? {};
    const bundle = labels['fleet.cattle.io/bundle-name'] ?? ref.name;
    const bundleNamespace = labels['fleet.cattle.io/bundle-namespace'] ?? ref.namespace;
    // On the Bundle, because Fleet overwrites a BundleDeployment's options, and retries only for new ones.
    const patch = JSON.stringify({ spec: { helm: { takeOwnership: true } } });
    yield {
      subject: `BundleDeployment ${formatRef(ref)}`,
      problem:
        `release ${formatRef(requestedRelease(deployment))} needs objects that another release owns, and Fleet does ` +
        'not retry; let it take them over (helm.takeOwnership, in fleet.yaml too), then retire the old release',
      remedy: command(
        'kubectl',
        'patch',
        'bundles.fleet.cattle.io',
        bundle,
        '-n',
        bundleNamespace,
        '--type=merge',
        '-p',
        patch,
      ),
    };
  }
}
