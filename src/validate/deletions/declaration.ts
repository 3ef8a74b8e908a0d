import type { Declaration } from '../../admission/rule.ts';
import { HANDED_OVER_ANNOTATION, HELD_ANNOTATION } from '../../releases/adoption.ts';

/** Fleet's other controllers share the agent's namespace on a management cluster. */
const CONTROLLERS = ['fleet-controller', 'gitjob', 'helmops'];

/** An object in a handover, or one whose deletion destroys data. Its loss cannot be made good once jobgate is back. */
const IS_HELD = [
  `'${HELD_ANNOTATION}' in oldObject.metadata.?annotations.orValue({})`,
  // Only this shows that an operator's resource owns a claim.
  `'${HANDED_OVER_ANNOTATION}' in oldObject.metadata.?annotations.orValue({})`,
  // An adoption during an outage leaves this sign: one manager has both applied the object and patched it.
  "oldObject.metadata.?managedFields.orValue([]).exists(a, a.operation == 'Apply' && " +
    "oldObject.metadata.managedFields.exists(b, b.operation == 'Update' && b.manager == a.manager && !has(b.subresource)))",
  "request.resource.resource in ['persistentvolumeclaims', 'persistentvolumes', 'namespaces', 'customresourcedefinitions']",
  "(request.resource.resource == 'statefulsets' && " +
    "oldObject.?spec.?persistentVolumeClaimRetentionPolicy.?whenDeleted.orValue('') == 'Delete')",
].join(' || ');

function deletions(name: string, selection: string): Declaration {
  return {
    name,
    phase: 'validate',
    subject: name,
    group: '*',
    version: '*',
    resource: '*',
    operations: ['DELETE'],
    objectSelector: {
      matchLabels: { 'app.kubernetes.io/managed-by': 'Helm' },
      matchExpressions: [{ key: 'objectset.rio.cattle.io/hash', operator: 'Exists' }],
    },
    matchConditions: {
      'not-a-controller': `!${JSON.stringify(CONTROLLERS)}.exists(name, request.userInfo.username.endsWith(':' + name))`,
      // jobgate retires a release as the agent. It always asks for a version, and Helm never does.
      // A UID would prove nothing, since the API server adds one to the deletion of a Namespace or a CRD.
      'not-a-retirement': '!has(request.options.preconditions) || !has(request.options.preconditions.resourceVersion)',
      'is-selected': selection,
    },
    timeoutSeconds: 10,
  };
}

export const DELETIONS: Declaration = deletions('deletions', `!(${IS_HELD})`);
/** The one webhook that fails closed: Fleet retries a deletion, and nothing brings back a volume. */
export const HELD_DELETIONS: Declaration = { ...deletions('held-deletions', IS_HELD), failurePolicy: 'Fail' };

/** The chart adds the same condition from its values. */
export function forAgents(declaration: Declaration, agentNamespaces: string[]): Declaration {
  const isAgent = "exists(name, request.userInfo.username.startsWith('system:serviceaccount:' + name + ':'))";
  const matchConditions = {
    ...declaration.matchConditions,
    'by-an-agent': `${JSON.stringify(agentNamespaces)}.${isAgent}`,
  };
  return { ...declaration, matchConditions };
}
