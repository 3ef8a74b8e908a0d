import type { LabelSelector } from '../cluster/selectors.ts';
import type { Declaration } from './rule.ts';

/** On both webhook configurations, so that `audit` can find an installation. */
export const INSTALLATION_LABELS = { 'app.kubernetes.io/name': 'jobgate' };
/** On the mutating configuration: `audit` expects labelled Jobs only under `enforce`. */
export const MIGRATIONS_MODE_ANNOTATION = 'jobgate.io/migrations-mode';

export interface WebhookEntry {
  name: string;
  namespaceSelector: LabelSelector;
  [field: string]: unknown;
}

export function webhookName({ name }: Pick<Declaration, 'name'>): string {
  return `${name}.jobgate.io`;
}

/** A webhook entry less its `clientConfig`, which depends on how jobgate is installed. */
export function webhookEntry(declaration: Declaration): WebhookEntry {
  const { group, version, resources, operations, namespaceSelector, objectSelector, matchConditions } = declaration;
  const scope = group === '*' ? '*' : 'Namespaced';
  return {
    name: webhookName(declaration),
    admissionReviewVersions: ['v1'],
    failurePolicy: declaration.failurePolicy ?? 'Ignore',
    sideEffects: 'NoneOnDryRun',
    timeoutSeconds: declaration.timeoutSeconds,
    rules: [{ apiGroups: [group], apiVersions: [version], resources, operations, scope }],
    namespaceSelector: namespaceSelector ?? {},
    ...(objectSelector && { objectSelector }),
    matchConditions: Object.entries(matchConditions).map(([name, expression]) => ({ name, expression })),
  };
}

/** Whatever the selector says, jobgate stays out of its own way and out of the control plane's. */
export function sparedNamespaces(ownNamespace: string): string[] {
  return [...new Set(['kube-system', ownNamespace])];
}

export function withoutSystemNamespaces(selector: LabelSelector, ownNamespace: string): LabelSelector {
  const values = sparedNamespaces(ownNamespace);
  const exclusion = { key: 'kubernetes.io/metadata.name', operator: 'NotIn' as const, values };
  return { ...selector, matchExpressions: [...(selector.matchExpressions ?? []), exclusion] };
}
