// Gates a new pod unless it is known at once that it need not wait. The worker decides the rest.
import type { AdmissionRequest } from '../../admission/request.ts';
import type { Context, Rule } from '../../admission/rule.ts';
import { allow, unchecked, type Verdict, withWarnings } from '../../admission/verdict.ts';
import { checked } from '../../basics/wire.ts';
import type { Cluster } from '../../cluster/client.ts';
import { patchBetween } from '../../cluster/edit.ts';
import { JOBS, metadataOf, PODS, type Pod } from '../../cluster/kinds.ts';
import { look } from '../../cluster/lookup.ts';
import { labelOf } from '../../cluster/metadata.ts';
import { selectorFor } from '../../cluster/selectors.ts';
import type { Cleared } from '../../gate/cleared.ts';
import { isEarlyHook } from '../../gate/observe.ts';
import { isGated, ownerOf, selectsName, templateOf, withGate } from '../../gate/pods.ts';
import { releaseNameOf } from '../../helm/records.ts';
import { NAME_LABEL, WAIT_FOR_LABEL } from '../../migrations/model/keys.ts';
import { GATE_RULE } from './declaration.ts';

export interface GateRuleSettings {
  cleared: Cleared;
  /** Whether the worker could lift a gate in this namespace. A pod that it could not let start must never be gated. */
  canGate(namespace: string): Promise<boolean>;
}

export function gateRule(settings: GateRuleSettings): Rule {
  return { declaration: GATE_RULE, review: (request, context) => review(request, context, settings) };
}

async function review(
  request: AdmissionRequest,
  { cluster }: Context,
  { cleared, canGate }: GateRuleSettings,
): Promise<Verdict> {
  const pod = checked(PODS.schema, request.object, 'request.object');
  const namespace = request.namespace || 'default';
  const selector = labelOf(pod, WAIT_FOR_LABEL);
  if (!selector || isGated(pod)) return allow('it has no label to act on');
  const template = templateOf({ ...pod, metadata: { ...pod.metadata, namespace } });
  if (cleared.remembers(template)) return allow('its template was cleared before');
  if (pod.spec.nodeName) {
    const reason = 'this pod does not wait for its migration, because a pod with nodeName cannot be gated';
    return withWarnings(allow(reason), [reason]);
  }
  if (!cluster || !(await canGate(namespace)))
    return unchecked('this pod does not wait for its migration, because jobgate lacks a permission to let it start');

  const lookup = await look(
    Promise.all([cleared.read(cluster, namespace), isExempt(cluster, namespace, pod, selector)]),
  );
  if (lookup.is !== 'known') return unchecked('this pod does not wait for its migration, because a lookup failed');
  const [templates, exempt] = lookup.value;
  if (templates.has(template)) return allow('its template was cleared before');
  if (exempt) return allow('it is what its label waits for');
  return { outcome: 'gated', reason: `the pod waits for ${selector}`, patch: patchBetween(pod, withGate(pod)) };
}

/** Charts put their pod labels on their Jobs too, and a migration should not need the leader for that reason. */
async function isExempt(cluster: Cluster, namespace: string, pod: Pod, selector: string): Promise<boolean> {
  const owner = ownerOf(pod);
  const job = owner?.kind === 'Job' ? await cluster.get(metadataOf(JOBS), { namespace, name: owner.name }) : undefined;
  const own = job && labelOf(job, NAME_LABEL);
  if (!job || !own || !selectsName(selector, own)) return isEarlyHook(job);
  const release = releaseNameOf(job);
  if (selector === own) return true;
  // Any other value may be the name of a migration that is about to be written.
  if (selector !== release) return false;
  return !(await cluster.find(
    metadataOf(JOBS),
    { namespace, labelSelector: selectorFor({ [NAME_LABEL]: selector }) },
    () => true,
  ));
}
