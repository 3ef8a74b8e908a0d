// Asks the API server what jobgate's own account may do.
import * as v from 'valibot';
import { optionalStrings } from '../basics/wire.ts';
import { type Action, amAllowed } from './access.ts';
import type { Cluster } from './client.ts';
import { kind, type ObjectOf } from './kinds.ts';

const RULE_REVIEWS = kind('authorization.k8s.io/v1', 'selfsubjectrulesreviews', {
  status: v.object({
    resourceRules: v.nullish(
      v.array(
        v.object({
          verbs: optionalStrings,
          apiGroups: optionalStrings,
          resources: optionalStrings,
          resourceNames: optionalStrings,
        }),
      ),
    ),
  }),
});
type Rule = NonNullable<ObjectOf<typeof RULE_REVIEWS>['status']['resourceRules']>[number];

/** A review of rules must name a namespace. None can have this name, so the answer holds the cluster-wide rules alone. */
const NO_NAMESPACE = 'no.namespace';

/** One call for each namespace lists what RBAC grants. Another authorizer may grant more, so the rest is asked singly. */
export async function deniedAmong(cluster: Cluster, actions: Action[]): Promise<Action[]> {
  const denied: Action[] = [];
  for (const namespace of new Set(actions.map((action) => action.namespace))) {
    const review = { metadata: {}, spec: { namespace: namespace ?? NO_NAMESPACE } };
    const rules = (await cluster.create(RULE_REVIEWS, review)).status.resourceRules ?? [];
    const doubtful = actions.filter(
      (each) => each.namespace === namespace && !rules.some((rule) => grants(rule, each)),
    );
    const answers = await Promise.all(doubtful.map((action) => amAllowed(cluster, action)));
    denied.push(...doubtful.filter((_, index) => !answers[index]));
  }
  return denied;
}

function grants({ verbs, apiGroups, resources, resourceNames }: Rule, action: Action): boolean {
  const has = (list: Rule['verbs'], value: string): boolean =>
    list?.some((each) => each === '*' || each === value) ?? false;
  return (
    has(verbs, action.verb) &&
    has(apiGroups, action.group) &&
    has(resources, action.subresource ? `${action.resource}/${action.subresource}` : action.resource) &&
    (!resourceNames?.length || resourceNames.some((name) => name === action.name))
  );
}
