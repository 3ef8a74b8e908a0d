import type { Declaration } from '../../admission/rule.ts';
import { HANDED_OVER_ANNOTATION, RESERVED_ANNOTATION } from '../../handover/marks.ts';

/** Fleet's other controllers share the agent's namespace on a management cluster. */
const CONTROLLERS = ['fleet-controller', 'gitjob', 'helmops'];

const PRECIOUS_RESOURCES = ['persistentvolumeclaims', 'persistentvolumes', 'namespaces', 'customresourcedefinitions'];
const MANAGER_LABEL = 'app.kubernetes.io/managed-by';
const FLEET_LABEL = 'objectset.rio.cattle.io/hash';

/** An object that is or was in a handover, or one whose deletion destroys data. Its loss cannot be made good once jobgate is back. */
const IS_HELD = [
  `'${RESERVED_ANNOTATION}' in oldObject.metadata.?annotations.orValue({})`,
  `'${HANDED_OVER_ANNOTATION}' in oldObject.metadata.?annotations.orValue({})`,
  // An adoption during an outage leaves this sign: one manager has both applied the object and patched it.
  "oldObject.metadata.?managedFields.orValue([]).exists(a, a.operation == 'Apply' && " +
    "oldObject.metadata.managedFields.exists(b, b.operation == 'Update' && b.manager == a.manager && !has(b.subresource)))",
  `request.resource.resource in ${JSON.stringify(PRECIOUS_RESOURCES)}`,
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
    resources: ['*'],
    operations: ['DELETE'],
    objectSelector: {
      matchLabels: { [MANAGER_LABEL]: 'Helm' },
      matchExpressions: [{ key: FLEET_LABEL, operator: 'Exists' }],
    },
    matchConditions: {
      'not-a-controller': `!${JSON.stringify(CONTROLLERS)}.exists(name, request.userInfo.username.endsWith(':' + name))`,
      // jobgate retires a release as the agent. It always asks for a version, and Helm never does.
      // A UID would prove nothing, since the API server adds one to the deletion of a Namespace or a CRD.
      'not-a-retirement': '!has(request.options.preconditions) || !has(request.options.preconditions.resourceVersion)',
      'is-selected': selection,
    },
    timeoutSeconds: 10,
    hasOwnToken: true,
  };
}

export const DELETIONS: Declaration = deletions('deletions', `!(${IS_HELD})`);
/** Fails closed, because Fleet retries a deletion, and nothing brings back a volume. */
const HELD_DELETIONS: Declaration = { ...deletions('held-deletions', IS_HELD), failurePolicy: 'Fail' };

const IS_LABELLED = [
  `oldObject.metadata.?labels[?'${MANAGER_LABEL}'].orValue('') == 'Helm'`,
  `'${FLEET_LABEL}' in oldObject.metadata.?labels.orValue({})`,
].join(' && ');

/** Helm also deletes what never had a bundle's labels: the namesake of a hook, and all that a failed install listed. */
const UNLABELLED_DELETIONS: Declaration = {
  ...deletions('unlabelled-deletions', `!(${IS_LABELLED})`),
  resources: PRECIOUS_RESOURCES,
  objectSelector: undefined,
  failurePolicy: 'Fail',
};

export const DELETION_GUARDS = [DELETIONS, HELD_DELETIONS, UNLABELLED_DELETIONS];

/** The chart adds the same condition from its values. */
export function forAgents(declaration: Declaration, agentNamespaces: string[]): Declaration {
  const isAgent = "exists(name, request.userInfo.username.startsWith('system:serviceaccount:' + name + ':'))";
  const matchConditions = {
    ...declaration.matchConditions,
    'by-an-agent': `${JSON.stringify(agentNamespaces)}.${isAgent}`,
  };
  return { ...declaration, matchConditions };
}
