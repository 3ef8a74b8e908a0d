// Under `ttl: KeepLatest`, refuses the TTL controller's deletion of the latest run. Editing the TTL
// instead would leave a GitOps tool out of sync for good.
import type { AdmissionRequest } from '../../admission/request.ts';
import type { Context, Rule } from '../../admission/rule.ts';
import { allow, refuse, unchecked, type Verdict } from '../../admission/verdict.ts';
import { checked } from '../../basics/wire.ts';
import { JOBS } from '../../cluster/kinds.ts';
import { look } from '../../cluster/lookup.ts';
import { labelOf, nameOf } from '../../cluster/metadata.ts';
import { expiryOf, reasonToLetExpire } from '../../migrations/decide/expiry.ts';
import { type Policy, policyOf } from '../../migrations/decide/policy.ts';
import { lookUpNamespace, readLineage } from '../../migrations/io/observe.ts';
import { decode } from '../../migrations/model/codec.ts';
import { NAME_LABEL } from '../../migrations/model/keys.ts';
import { aboutMigration } from '../../migrations/report/events.ts';
import { describeExpiry, whyItExpires } from '../../migrations/report/words.ts';
import { CONTROLLER_MANAGER, EXPIRY, TTL_CONTROLLER } from './declaration.ts';

/** The controller manager's clock may be a little ahead of jobgate's. */
const CLOCK_SKEW_MS = 5000;

export interface ExpirySettings {
  defaults: Policy;
  sidecars: string[];
}

export function expiryRule(settings: ExpirySettings): Rule {
  return { declaration: EXPIRY, review: (request, context) => review(request, context, settings) };
}

async function review(request: AdmissionRequest, { cluster }: Context, settings: ExpirySettings): Promise<Verdict> {
  const job = checked(JOBS.schema, request.oldObject, 'request.oldObject');
  const name = labelOf(job, NAME_LABEL);
  const user = request.userInfo?.username;
  const hasExpired = Date.now() + CLOCK_SKEW_MS >= (expiryOf(job) ?? Number.POSITIVE_INFINITY);
  // The garbage collector finishes deletions that others began, and removes Jobs whose owner is gone.
  const isCollectable =
    job.metadata.deletionTimestamp || (user === CONTROLLER_MANAGER && job.metadata.ownerReferences?.length);
  const isExpiry = user === TTL_CONTROLLER || (user === CONTROLLER_MANAGER && hasExpired);
  if (!cluster || !name || !isExpiry || isCollectable) return allow('it is not an expiry that jobgate may refuse');

  const ref = { namespace: request.namespace ?? '', name };
  const namespace = await lookUpNamespace(cluster, ref.namespace);
  if (namespace.is === 'failed')
    return unchecked(`Job ${nameOf(job)} expires, since a lookup failed: ${namespace.cause}`);
  if (namespace.is === 'absent' || namespace.value.metadata.deletionTimestamp)
    return allow('its namespace is being deleted');
  const policy = policyOf(job, namespace.value, settings.defaults);
  if (policy.ttl !== 'KeepLatest') return allow(whyItExpires('policy'));

  const lineage = await look(readLineage(cluster, ref, settings));
  if (lineage.is !== 'known') return unchecked(`Job ${nameOf(job)} expires, since its runs could not be read`);
  const run = lineage.value.jobs.find(({ uid }) => uid === job.metadata.uid);
  const reason = run ? reasonToLetExpire(run, lineage.value, policy) : 'not the latest success';
  if (!reason)
    return refuse(`Job ${nameOf(job)} outlives its TTL as the latest run, because jobgate.io/ttl is KeepLatest`);
  const message = describeExpiry(nameOf(job), reason);
  if (reason === 'not the latest success') return allow(message);
  const about = aboutMigration({ ...ref, name: decode(job).migration }, undefined);
  return {
    ...allow(message),
    event: { ...about, type: 'Normal', reason: 'MigrationExpired', message },
  };
}
