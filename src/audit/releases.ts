import { formatRef, refOf } from '../cluster/metadata.ts';
import { isLocal, localDeployment, ownershipConflict } from '../fleet/deployments.ts';
import type { BundleRelease } from '../fleet/inventory.ts';
import { BUNDLE_DEPLOYMENTS } from '../fleet/kinds.ts';
import { requestedRelease } from '../fleet/names.ts';
import { isPending } from '../helm/records.ts';
import { type Check, command, type Finding, type Scope } from './check.ts';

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
  for (const [key, releases] of bundles) {
    const [latest, ...earlier] = releases.sort((a, b) => b.deployedAt - a.deployedAt);
    if (!latest || earlier.length === 0) continue;
    const deployment = await localDeployment(cluster, latest.bundle);
    const requested = deployment && formatRef(requestedRelease(deployment));
    const deployed = releases.filter(({ record }) => record.status === 'deployed');
    const wanted = deployed.find(({ record }) => !requested || formatRef(record.release) === requested);
    // Until the wanted release is deployed, the others are its way back, and Fleet itself shows what is wrong.
    if (!wanted || isPending(latest.record.status)) continue;
    const successor = formatRef(wanted.record.release);
    for (const other of releases) {
      const old = formatRef(other.record.release);
      const isCertain = requested !== undefined || other.deployedAt < wanted.deployedAt;
      if (other === wanted) continue;
      yield {
        subject: `Release ${old}`,
        problem: isCertain
          ? `bundle ${key} ${requested ? 'asks for' : 'also has the newer'} release ${successor}`
          : `it is ${other.record.status}, and bundle ${key} also has release ${successor}; retire it if the bundle has gone back to that`,
        remedy: command(
          'jobgate',
          'retire',
          old,
          ...(requested || wanted === latest ? [] : ['--successor', successor]),
        ),
      };
    }
  }
}

async function* findConflicts({ cluster, namespace }: Scope): AsyncGenerator<Finding> {
  for await (const deployment of cluster.each(BUNDLE_DEPLOYMENTS, { namespace })) {
    const conflict = ownershipConflict(deployment);
    if (!conflict) continue;
    const ref = refOf(deployment);
    const labels = deployment.metadata.labels ?? {};
    const bundle = labels['fleet.cattle.io/bundle-name'] ?? ref.name;
    const bundleNamespace = labels['fleet.cattle.io/bundle-namespace'] ?? ref.namespace;
    const wanted = formatRef(requestedRelease(deployment));
    // On the Bundle, because Fleet overwrites a BundleDeployment's options, and retries only for new ones.
    const patch = JSON.stringify({ spec: { helm: { takeOwnership: true } } });
    const adopt = command(
      'kubectl',
      'patch',
      'bundles.fleet.cattle.io',
      bundle,
      '-n',
      bundleNamespace,
      '--type=merge',
      '-p',
      patch,
    );
    const installed = command(
      'kubectl',
      'wait',
      'bundledeployment',
      ref.name,
      '-n',
      ref.namespace,
      '--for=condition=Installed',
      '--timeout=10m',
    );
    // Uninstalling the owner, as Fleet does when its bundle goes, would delete what was adopted.
    const owner = conflict.owner && formatRef(conflict.owner);
    const retire = owner && command('jobgate', 'retire', owner, '--successor', wanted);
    const isHere = retire && isLocal(deployment);
    yield {
      subject: `BundleDeployment ${formatRef(ref)}`,
      problem:
        `release ${wanted} needs objects that ${owner ? `release ${owner} owns` : 'it does not own'}, and Fleet does ` +
        'not retry; let it take them over (helm.takeOwnership, in fleet.yaml too)' +
        (retire
          ? `, then ${isHere ? 'retire that release' : `run "${retire}" on its cluster`} before Fleet uninstalls it`
          : ''),
      remedy: isHere ? [adopt, installed, retire].join(' && ') : adopt,
    };
  }
}
