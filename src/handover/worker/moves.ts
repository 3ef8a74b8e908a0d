import { backoffMs, pause } from '../../basics/pause.ts';
import { WorkQueue } from '../../basics/queue.ts';
import type { Cluster } from '../../cluster/client.ts';
import { discover } from '../../cluster/discovery.ts';
import { isConflict } from '../../cluster/errors.ts';
import { follow } from '../../cluster/follow.ts';
import { formatRef, nameOf, parseRef, refOf } from '../../cluster/metadata.ts';
import { isLocal, ownershipConflict } from '../../fleet/deployments.ts';
import type { Inventory } from '../../fleet/inventory.ts';
import { BUNDLE_DEPLOYMENTS, type BundleDeployment } from '../../fleet/kinds.ts';
import {
  closingAnnotations,
  nextMove,
  ownTakeOwnership,
  PHASE_ANNOTATION,
  PREVIOUS_RELEASE_ANNOTATION,
  takesOwnership,
} from '../bundle-deployment.ts';
import { MAX_WAIT_MS } from '../timing.ts';
import type { Reporter } from './task.ts';

/** Moves each BundleDeployment's handover on. Every write fails if the object has changed since it was read. */
export async function keepHandovers(
  cluster: Cluster,
  inventory: Inventory,
  { log, count }: Reporter,
  signal: AbortSignal,
): Promise<void> {
  await untilServed(cluster, signal);
  const handle = async (key: string): Promise<undefined> => {
    const deployment = await cluster.get(BUNDLE_DEPLOYMENTS, parseRef(key) ?? { name: key });
    const done = deployment && (await advance(cluster, inventory, deployment));
    if (done) log.info({ bundleDeployment: key }, done);
  };
  const queue = new WorkQueue(
    { name: 'handovers', handle, maxBackoffMs: MAX_WAIT_MS, isRoutine: isConflict, onFailure: () => count('failure') },
    log,
  );
  const onObject = (deployment: BundleDeployment): void => {
    if (nextMove(deployment)) queue.add(formatRef(refOf(deployment)));
  };
  await Promise.all([
    queue.run(signal),
    follow(cluster, { kind: BUNDLE_DEPLOYMENTS, query: {}, onObject }, log, signal),
  ]);
}

/** Makes one move, and says which. The write brings the object back for the next. */
async function advance(
  cluster: Cluster,
  inventory: Inventory,
  deployment: BundleDeployment,
): Promise<string | undefined> {
  const move = nextMove(deployment);
  const patch = (changes: Record<string, unknown>, options = {}): Promise<BundleDeployment> =>
    cluster.patch(BUNDLE_DEPLOYMENTS, deployment, changes, options);
  switch (move?.action) {
    case 'open': {
      const previous = move.previous ?? (await ownPredecessor(cluster, inventory, deployment));
      if (!previous) return undefined;
      const marks = {
        metadata: { annotations: { [PREVIOUS_RELEASE_ANNOTATION]: previous, [PHASE_ANNOTATION]: 'adopting' } },
      };
      // The webhook grants the adoption, so its selector and its objections hold here too.
      if (!takesOwnership(await patch(marks, { dryRun: true }))) return undefined;
      await patch(marks);
      return `opened the handover from release ${previous}, which began unseen`;
    }
    case 'forget':
      await patch({ status: { appliedDeploymentID: null } }, { subresource: 'status' });
      return 'made the agent forget which deployment it applied';
    case 'redeploy':
      // The agent ignores a change of status, but wakes for one of an annotation.
      await patch({ metadata: { annotations: { [PHASE_ANNOTATION]: 'redeploying' } } });
      return 'asked the agent to deploy again';
    case 'close': {
      const annotations = Object.entries(closingAnnotations(deployment)).map(([key, value]) => [key, value ?? null]);
      await patch({
        metadata: { annotations: Object.fromEntries(annotations) },
        spec: { options: { helm: { takeOwnership: ownTakeOwnership(deployment) ?? null } } },
      });
      return 'closed the handover';
    }
    default:
      return undefined;
  }
}

/** The release in the way, if it is this bundle's own. The records of another cluster cannot be read. */
async function ownPredecessor(
  cluster: Cluster,
  inventory: Inventory,
  deployment: BundleDeployment,
): Promise<string | undefined> {
  const owner = ownershipConflict(deployment)?.owner;
  if (!owner || !isLocal(deployment)) return undefined;
  const isOwn = (await inventory.releases(cluster)).some(
    ({ bundle, record }) => bundle.name === nameOf(deployment) && formatRef(record.release) === formatRef(owner),
  );
  return isOwn ? formatRef(owner) : undefined;
}

/** A downstream cluster has no such type, which is nothing to complain about. */
async function untilServed(cluster: Cluster, signal: AbortSignal): Promise<void> {
  for (let failures = 0; !signal.aborted; failures++) {
    if (await discover(cluster, BUNDLE_DEPLOYMENTS.apiVersion, 'BundleDeployment').catch(() => undefined)) return;
    await pause(backoffMs(failures, MAX_WAIT_MS), signal);
  }
}
