// Gates a new pod unless it is known at once that it need not wait. The leader decides the rest.
import type { AdmissionRequest } from '../../admission/request.ts';
import type { Context, Rule } from '../../admission/rule.ts';
import { allow, refuse, unchecked, type Verdict, withWarnings } from '../../admission/verdict.ts';
import { checked } from '../../basics/wire.ts';
import { patchBetween } from '../../cluster/edit.ts';
import { JOBS, metadataOf, PODS, type Pod } from '../../cluster/kinds.ts';
import { look } from '../../cluster/lookup.ts';
import { labelOf } from '../../cluster/metadata.ts';
import { readClearances } from '../../gate/cleared.ts';
import { isExempt } from '../../gate/observe.ts';
import {
  isGated,
  noteOnPod,
  ownerOf,
  REVISION_LABEL,
  templateOf,
  withGate,
  withPodNote,
  workloadOf,
} from '../../gate/pods.ts';
import { predecessorOf } from '../../gate/serving.ts';
import { WAIT_FOR_LABEL } from '../../migrations/keys.ts';
import { GATE_RULE } from './declaration.ts';

export interface GateRuleSettings {
  /** jobgate's own namespace. */
  home: string;
  failsClosed: boolean;
  /** Whether the leader could lift a gate in this namespace. A pod that it could not let start must never be gated. */
  canGate(namespace: string, context: Context): Promise<boolean>;
}

export function gateRule(settings: GateRuleSettings): Rule {
  return { declaration: GATE_RULE, review: (request, context) => review(request, context, settings) };
}

async function review(
  request: AdmissionRequest,
  context: Context,
  { home, failsClosed, canGate }: GateRuleSettings,
): Promise<Verdict> {
  const { cluster } = context;
  const pod = checked(PODS.schema, request.object, 'request.object');
  const namespace = request.namespace || 'default';
  const selector = labelOf(pod, WAIT_FOR_LABEL);
  if (!selector || isGated(pod)) return allow('it has no label to act on');
  if (isExempt(pod, undefined)) return allow('it belongs to a run or a hook');
  if (isRestored(pod)) return allow('it was running when it was backed up');
  if (pod.spec.nodeName) {
    const reason = 'this pod does not wait for its migration, because a pod with nodeName cannot be gated';
    return withWarnings(allow(reason), [reason]);
  }
  const failing = (cause: string): Verdict =>
    failsClosed
      ? refuse(`this pod cannot wait for its migration, because ${cause}`)
      : unchecked(`this pod does not wait for its migration, because ${cause}`);
  if (!cluster || !(await canGate(namespace, context))) return failing('jobgate lacks a permission to let it start');

  const owner = ownerOf(pod);
  const lookup = await look(
    Promise.all([
      readClearances(cluster, home, namespace),
      owner?.kind === 'Job' ? cluster.get(metadataOf(JOBS), { namespace, name: owner.name }) : undefined,
    ]),
  );
  if (lookup.is !== 'known') return failing('a lookup failed');
  const [{ cleared }, job] = lookup.value;
  if (isExempt(pod, job)) return allow('it is a hook, or what its label waits for');
  const template = templateOf({ ...pod, metadata: { ...pod.metadata, namespace } });
  if (cleared.has(template))
    return { ...allow('its version is cleared'), patch: patchBetween(pod, withPodNote(pod, { template })) };
  const gated = withGate(withPodNote(pod, { template, ...predecessorOf(workloadOf(pod), cleared) }));
  return { outcome: 'gated', reason: `the pod waits for ${selector}`, patch: patchBetween(pod, gated) };
}

/** A controller's pod comes without that controller only as a copy. One that was waiting still has its gate. */
function isRestored(pod: Pod): boolean {
  const isOfWorkload = ['pod-template-hash', REVISION_LABEL].some((key) => labelOf(pod, key) !== undefined);
  return isOfWorkload && (!ownerOf(pod) || noteOnPod(pod) !== undefined);
}
