// A refused write also carried Fleet's own error, and a Job that cannot be created raises no Event.
import { truncate } from '../../basics/text.ts';
import type { Cluster } from '../../cluster/client.ts';
import { ignoreStatus } from '../../cluster/errors.ts';
import type { Notice } from '../../cluster/events.ts';
import { type Condition, refOf } from '../../cluster/metadata.ts';
import { FLEET_API_VERSION, GITREPOS, type GitRepo } from '../../fleet/kinds.ts';

export function fleetError({ status }: GitRepo): Condition | undefined {
  return status?.conditions?.find(({ type, status }) => type === 'Accepted' && status === 'False');
}

export function refusalEvent(old: GitRepo, refusal: string): Notice {
  const about = { apiVersion: FLEET_API_VERSION, kind: 'GitRepo', ...refOf(old), uid: old.metadata.uid };
  return { about, type: 'Warning', reason: 'JobNotCreated', message: truncate(refusal, 1024) };
}

/** Stores Fleet's `Accepted=False` condition alone. Fleet clears it with its next good write. */
export async function storeCause(cluster: Cluster, old: GitRepo, refused: GitRepo): Promise<void> {
  const error = fleetError(refused);
  if (!error || error.message === fleetError(old)?.message || !old.metadata.resourceVersion) return;
  const conditions = [...(old.status?.conditions ?? []).filter(({ type }) => type !== error.type), error];
  // If the GitRepo has changed since the review, Fleet has had a newer word, and ours must not undo it.
  await cluster
    .patch(GITREPOS, old, { metadata: { uid: old.metadata.uid }, status: { conditions } }, { subresource: 'status' })
    .catch(ignoreStatus(404, 409));
}
