import * as v from 'valibot';
import type { AdmissionRequest } from '../../admission/request.ts';
import type { Context, Rule } from '../../admission/rule.ts';
import { unchecked, type Verdict } from '../../admission/verdict.ts';
import { causeOf } from '../../basics/errors.ts';
import { checked, isJsonObject, jsonObject } from '../../basics/wire.ts';
import type { Cluster } from '../../cluster/client.ts';
import { JOBS, kind, metadataOf } from '../../cluster/kinds.ts';
import { formatRef, refOf } from '../../cluster/metadata.ts';
import { selectorFor } from '../../cluster/selectors.ts';
import { FLEET_GROUP, FLEET_VERSION, GITREPOS } from '../../fleet/kinds.ts';
import { progressOf } from '../../fleet/triggers.ts';
import { refusalEvent, storeCause } from './cause.ts';
import { decide, decideAtOnce, expectedJob, GENERATION_LABEL, type StatusWrite } from './decide.ts';
import { GITREPO_GUARD } from './declaration.ts';

const JOB_METADATA = metadataOf(JOBS);
const DEFINITIONS = kind('apiextensions.k8s.io/v1', 'customresourcedefinitions', {
  spec: v.object({ versions: v.array(v.object({ name: v.string(), schema: v.nullish(jsonObject) })) }),
});

export function gitRepoRule(exempt: RegExp): Rule {
  return { declaration: GITREPO_GUARD, review: (request, context) => review(request, context, exempt) };
}

async function review(request: AdmissionRequest, { cluster, mayWrite }: Context, exempt: RegExp): Promise<Verdict> {
  const old = checked(GITREPOS.schema, request.oldObject, 'request.oldObject');
  const updated = checked(GITREPOS.schema, request.object, 'request.object');
  const write = { old, updated, user: request.userInfo?.username ?? '' };
  const settled = decideAtOnce(write, exempt);
  if (settled) return settled;

  const failOpen = (cause: string): Verdict =>
    unchecked(`could not check that GitRepo ${formatRef(refOf(old))} has its Job: ${cause}`);
  if (!cluster) return failOpen('jobgate runs without a cluster');
  const namespace = request.namespace || old.metadata.namespace || 'default';
  const verdict = await lookAndDecide(cluster, namespace, write).catch((error: unknown) => failOpen(causeOf(error)));
  if (verdict.outcome !== 'refused' || !mayWrite) return verdict;
  return {
    ...verdict,
    event: refusalEvent(old, verdict.reason),
    afterwards: (unhurried) => storeCause(unhurried, old, updated),
  };
}

/** Reads live: the status write follows the Job's creation by milliseconds. A healthy write costs one lookup. */
async function lookAndDecide(cluster: Cluster, namespace: string, write: StatusWrite): Promise<Verdict> {
  const named = await cluster.get(JOB_METADATA, { namespace, name: expectedJob(write) });
  const verdict = decide(write, { named, sameGeneration: [], isFleetTooOld: false });
  if (verdict.outcome !== 'refused') return verdict;

  const labelSelector = selectorFor({ [GENERATION_LABEL]: String(progressOf(write.updated).observedGeneration) });
  const [sameGeneration, isCurrent] = await Promise.all([
    cluster.list(JOB_METADATA, { namespace, labelSelector }),
    hasWebhookCommit(cluster),
  ]);
  return decide(write, { named, sameGeneration, isFleetTooOld: !isCurrent });
}

/** The field arrived in the same release as the order of writes that the guard relies on. */
async function hasWebhookCommit(cluster: Cluster): Promise<boolean> {
  const definition = await cluster.get(DEFINITIONS, { name: `${GITREPOS.plural}.${FLEET_GROUP}` });
  const schema = definition?.spec.versions.find(({ name }) => name === FLEET_VERSION)?.schema;
  const path = ['openAPIV3Schema', 'properties', 'status', 'properties', 'webhookCommit'];
  return path.reduce<unknown>((node, key) => (isJsonObject(node) ? node[key] : undefined), schema) !== undefined;
}
