import migrationDefinition from '../../manifests/chart/files/migration-crd.json' with { type: 'json' };
import { pathOf } from '../admission/rule.ts';
import {
  INSTALLATION_LABELS,
  MIGRATIONS_MODE_ANNOTATION,
  webhookEntry,
  withoutSystemNamespaces,
} from '../admission/webhooks.ts';
import type { Identity } from '../certs/identity.ts';
import type { Cluster } from '../cluster/client.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { kind, NAMESPACES, WEBHOOK_CONFIGURATIONS, type WebhookConfiguration } from '../cluster/kinds.ts';
import type { KubeObject } from '../cluster/metadata.ts';
import type { ActiveRule } from './reviewer.ts';

const DEFINITIONS = kind('apiextensions.k8s.io/v1', 'customresourcedefinitions', {});
const PHASES = ['mutate', 'validate'] as const;

export interface Registration {
  name: string;
  /** Without a trailing slash. */
  url: string;
  namespace: string;
  rules: ActiveRule[];
}

/** Points the API server at a jobgate that runs outside the cluster. */
export async function register(cluster: Cluster, registration: Registration, identity: Identity): Promise<void> {
  const { name, namespace, rules } = registration;
  // The Lease and the handover notes live there.
  await cluster.create(NAMESPACES, { metadata: { name: namespace } }).catch(ignoreStatus(403, 409));
  const migrations = rules.find(({ rule }) => rule.declaration.name === 'migrations')?.mode ?? 'off';
  const metadata = { name, labels: INSTALLATION_LABELS, annotations: { [MIGRATIONS_MODE_ANNOTATION]: migrations } };
  for (const phase of PHASES) {
    const store = WEBHOOK_CONFIGURATIONS[phase];
    const configuration = { metadata, webhooks: entriesFor(phase, registration, identity) };
    const existing = await cluster.get(store, { name });
    if (existing?.webhooks?.some(({ clientConfig }) => clientConfig.service)) {
      throw new Error(`the webhook configuration ${name} belongs to an installation inside the cluster`);
    }
    await (existing ? cluster.patch(store, existing, configuration) : cluster.create(store, configuration));
  }
  // Without it, no Job is handled, and each write is told why.
  await define(cluster, namespace).catch(ignoreStatus(403, 409));
}

/** A definition that an earlier version left would refuse the phases that it does not know. */
async function define(cluster: Cluster, namespace: string): Promise<void> {
  const existing = await cluster.get(DEFINITIONS, { name: migrationDefinition.metadata.name });
  if (existing) await cluster.patch(DEFINITIONS, existing, { spec: migrationDefinition.spec });
  else await cluster.create(DEFINITIONS, adoptableDefinition(namespace));
}

/** Leaves alone a configuration that another jobgate has taken over since. */
export async function unregister(cluster: Cluster, { name, url }: Registration): Promise<void> {
  for (const store of Object.values(WEBHOOK_CONFIGURATIONS)) {
    const existing = await cluster.get(store, { name });
    const isOurs = (existing?.webhooks ?? []).every(({ clientConfig }) => clientConfig.url?.startsWith(`${url}/`));
    if (!existing || !isOurs) continue;
    await cluster.delete(store, existing);
  }
}

/** The definition stays after an exit, and without these marks Helm would refuse to install the chart over it. */
function adoptableDefinition(namespace: string): KubeObject {
  const labels = { 'app.kubernetes.io/managed-by': 'Helm' };
  const annotations = { 'meta.helm.sh/release-name': 'jobgate', 'meta.helm.sh/release-namespace': namespace };
  return { ...migrationDefinition, metadata: { ...migrationDefinition.metadata, labels, annotations } };
}

function entriesFor(
  phase: (typeof PHASES)[number],
  { url, namespace, rules }: Registration,
  { token, caBundle }: Identity,
): WebhookConfiguration['webhooks'] {
  return rules
    .filter(({ rule, mode }) => rule.declaration.phase === phase && mode !== 'off')
    .map(({ rule: { declaration } }) => {
      const entry = webhookEntry(declaration);
      return {
        ...entry,
        namespaceSelector: withoutSystemNamespaces(entry.namespaceSelector, namespace),
        clientConfig: {
          url: url + pathOf(declaration, token),
          caBundle: Buffer.from(caBundle).toString('base64'),
        },
      };
    });
}
