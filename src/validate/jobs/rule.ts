// Sees the deletions of declared Jobs. Under `ttl: KeepLatest` it refuses the TTL controller's, since editing the TTL
// instead would leave a GitOps tool out of sync for good.
import type { AdmissionRequest } from '../../admission/request.ts';
import type { Context, Rule } from '../../admission/rule.ts';
import { allow, refuse, unchecked, type Verdict } from '../../admission/verdict.ts';
import { checked } from '../../basics/wire.ts';
import { JOBS, type Job } from '../../cluster/kinds.ts';
import { look, readNamespace } from '../../cluster/lookup.ts';
import { labelOf, nameOf, uidOf } from '../../cluster/metadata.ts';
import { reasonToLetExpire } from '../../migrations/decide/expiry.ts';
import { NAME_LABEL } from '../../migrations/keys.ts';
import { migrationOf } from '../../migrations/model/declared.ts';
import { expiryOf } from '../../migrations/model/job.ts';
import { MIGRATION_RESOURCES, replacedJob } from '../../migrations/model/migration.ts';
import { type Policy, policyOf } from '../../migrations/model/policy.ts';
import { isRun } from '../../migrations/model/run.ts';
import { storedLedger } from '../../migrations/model/snapshot.ts';
import { noticeOf } from '../../migrations/report/events.ts';
import { CONTROLLER_MANAGER, EXPIRY, TTL_CONTROLLER } from './declaration.ts';

/** The controller manager's clock may be a little ahead of jobgate's. */
const CLOCK_SKEW_MS = 5000;

export function expiryRule(defaults: Policy): Rule {
  return { declaration: EXPIRY, review: (request, context) => review(request, context, defaults) };
}

async function review(request: AdmissionRequest, { cluster, mayWrite }: Context, defaults: Policy): Promise<Verdict> {
  const job = checked(JOBS.schema, request.oldObject, 'request.oldObject');
  if (!cluster || !labelOf(job, NAME_LABEL) || isRun(job)) return allow('it is not a declared Job');
  const ref = { namespace: request.namespace ?? '', name: migrationOf(job) };
  const isExpiry = isByTtl(job, request.userInfo?.username);
  const lookup = await look(
    Promise.all([cluster.get(MIGRATION_RESOURCES, ref), isExpiry ? readNamespace(cluster, ref.namespace) : undefined]),
  );
  if (lookup.is !== 'known') return unchecked(`Job ${nameOf(job)} is deleted unchecked, since a lookup failed`);
  const [migration, namespace] = lookup.value;
  const { replacing, observed } = storedLedger(migration);

  if (namespace && !namespace.metadata.deletionTimestamp && (observed.name ?? nameOf(job)) === nameOf(job)) {
    const reason = reasonToLetExpire(job, policyOf(job, namespace, defaults));
    if (!reason) return refuse(`Job ${nameOf(job)} outlives its TTL, because jobgate.io/ttl is KeepLatest`);
    const message = `Job ${nameOf(job)} expires, because ${reason}`;
    return { ...allow(message), event: noticeOf(ref, { type: 'Normal', reason: 'MigrationExpired', message }) };
  }
  // The leader would take the gap for a replacement that was cut off, and put the Job before this one back.
  const isSuccessor =
    replacing && replacing.uid !== uidOf(job) && replacedJob(replacing)?.metadata.name === nameOf(job);
  if (migration && isSuccessor && mayWrite)
    await look(cluster.patch(MIGRATION_RESOURCES, migration, { status: { replacing: null } }));
  return allow('anyone may delete a declared Job');
}

function isByTtl(job: Job, user: string | null | undefined): boolean {
  const hasExpired = Date.now() + CLOCK_SKEW_MS >= (expiryOf(job) ?? Number.POSITIVE_INFINITY);
  // The garbage collector finishes deletions that others began, and removes Jobs whose owner is gone.
  if (job.metadata.deletionTimestamp) return false;
  return (
    user === TTL_CONTROLLER || (user === CONTROLLER_MANAGER && hasExpired && !job.metadata.ownerReferences?.length)
  );
}
