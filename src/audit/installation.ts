import { INSTALLATION_LABELS, MIGRATIONS_MODE_ANNOTATION, webhookName } from '../admission/webhooks.ts';
import type { Cluster } from '../cluster/client.ts';
import { WEBHOOK_CONFIGURATIONS, type WebhookConfiguration } from '../cluster/kinds.ts';
import { LEASE_NAME, LEASES } from '../cluster/lease.ts';
import { annotationOf, nameOf, refOf } from '../cluster/metadata.ts';
import { type LabelSelector, selectorFor } from '../cluster/selectors.ts';
import { type Check, command, type Finding, type Scope } from './check.ts';

/** Several times the Lease's duration, which leaves room for a handover and for this machine's clock. */
const STALE_LEASE_MS = 120_000;

export const installation: Check = { name: 'installation', absent: 'jobgate is not installed', run };

export class NotInstalledError extends Error {}

async function readConfigurations(cluster: Cluster): Promise<WebhookConfiguration[]> {
  const query = { labelSelector: selectorFor(INSTALLATION_LABELS) };
  return (await Promise.all(Object.values(WEBHOOK_CONFIGURATIONS).map((kind) => cluster.list(kind, query)))).flat();
}

/** Where the installed migration rule applies, and since when it has labelled Jobs there. */
export interface Coverage {
  selector: LabelSelector;
  enforcedSince?: string;
}

export async function readCoverage(cluster: Cluster): Promise<Coverage | undefined> {
  for (const configuration of await readConfigurations(cluster)) {
    const webhook = configuration.webhooks?.find(({ name }) => name === webhookName({ name: 'migrations' }));
    if (!webhook) continue;
    const isEnforcing = annotationOf(configuration, MIGRATIONS_MODE_ANNOTATION) === 'enforce';
    return {
      selector: webhook.namespaceSelector ?? {},
      enforcedSince: isEnforcing ? lastWrite(configuration) : undefined,
    };
  }
  return undefined;
}

export function lastWrite({ metadata }: Pick<WebhookConfiguration, 'metadata'>): string {
  const times = [metadata.creationTimestamp, ...(metadata.managedFields ?? []).map(({ time }) => time)];
  return times.reduce<string>((latest, time) => (time && time > latest ? time : latest), '');
}

async function* run({ cluster }: Scope): AsyncGenerator<Finding> {
  const configurations = await readConfigurations(cluster);
  const webhooks = configurations.flatMap((configuration) => configuration.webhooks ?? []);
  const namespace = webhooks[0]?.clientConfig.service?.namespace;
  const leases = await cluster.list(LEASES, { namespace, fieldSelector: `metadata.name=${LEASE_NAME}` });
  const running = leases.find(
    ({ spec }) => spec?.holderIdentity && Date.now() - Date.parse(spec.renewTime ?? '') < STALE_LEASE_MS,
  );
  const [configuration] = configurations;

  if (!configuration) {
    if (!running) throw new NotInstalledError();
    const home = refOf(running).namespace;
    yield {
      subject: `Namespace ${home}`,
      problem: 'jobgate runs here, but it has no webhook configuration, so nothing calls it',
      remedy: command('helm', 'upgrade', 'jobgate', 'manifests/chart', '-n', home, '--reuse-values'),
    };
    return;
  }
  const subject = `Webhook configuration ${nameOf(configuration)}`;
  const remedy = namespace
    ? command('kubectl', 'rollout', 'restart', 'deployment', '-n', namespace, '-l', selectorFor(INSTALLATION_LABELS))
    : command(
        'kubectl',
        'delete',
        'mutatingwebhookconfiguration,validatingwebhookconfiguration',
        nameOf(configuration),
      );
  if (!running) {
    yield { subject, problem: 'no replica holds the Lease, so none is running and every write goes unguarded', remedy };
  } else if (webhooks.some(({ clientConfig }) => !clientConfig.caBundle)) {
    yield { subject, problem: 'a webhook has no caBundle, so the API server cannot call it', remedy };
  }
}
