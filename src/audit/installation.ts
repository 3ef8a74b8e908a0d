import * as v from 'valibot';
import { INSTALLATION_LABELS, MIGRATIONS_MODE_ANNOTATION, webhookName } from '../admission/webhooks.ts';
import { readJson } from '../basics/wire.ts';
import type { Cluster } from '../cluster/client.ts';
import { WEBHOOK_CONFIGURATIONS, type WebhookConfiguration } from '../cluster/kinds.ts';
import { LEASE_NAME, LEASES } from '../cluster/lease.ts';
import { annotationOf, type KubeObject, nameOf, refOf } from '../cluster/metadata.ts';
import { type LabelSelector, selectorFor } from '../cluster/selectors.ts';
import { type Check, command, type Finding, type Scope } from './check.ts';

/** Several times the Lease's duration, which leaves room for a handover and for this machine's clock. */
const STALE_LEASE_MS = 120_000;

/** On the Lease, where the leader lists the permissions that it lacks. */
const MISSING_ANNOTATION = 'jobgate.io/missing-permissions';
/** Annotations have a size limit, and the log has them all. */
const MAX_PUBLISHED = 100;

export const installation: Check = { name: 'installation', absent: 'jobgate is not installed', run };

export class NotInstalledError extends Error {}

/** Only the server knows its settings, so it leaves what it lacks where `audit` will find it. */
export async function publishMissing(cluster: Cluster, namespace: string, missing: string[]): Promise<void> {
  const text = missing.length > 0 ? JSON.stringify(missing.slice(0, MAX_PUBLISHED)) : null;
  const changes: Record<string, unknown> = { metadata: { annotations: { [MISSING_ANNOTATION]: text } } };
  await cluster.patch(LEASES, { metadata: { namespace, name: LEASE_NAME } }, changes);
}

async function readConfigurations(cluster: Cluster, own: Scope['own']): Promise<WebhookConfiguration[]> {
  const query = own
    ? { fieldSelector: `metadata.name=${own.configuration}` }
    : { labelSelector: selectorFor(INSTALLATION_LABELS) };
  return (await Promise.all(Object.values(WEBHOOK_CONFIGURATIONS).map((kind) => cluster.list(kind, query)))).flat();
}

/** Where the installed migration rule applies, and since when it has labelled Jobs there. */
export interface Selection {
  selector: LabelSelector;
  enforcedSince?: string;
}

export async function readCoverage(cluster: Cluster, own?: Scope['own']): Promise<Selection | undefined> {
  for (const configuration of await readConfigurations(cluster, own)) {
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

async function* run({ cluster, own }: Scope): AsyncGenerator<Finding> {
  const configurations = await readConfigurations(cluster, own);
  const webhooks = configurations.flatMap((configuration) => configuration.webhooks ?? []);
  const namespace = webhooks[0]?.clientConfig.service?.namespace;
  const leases = await cluster.list(LEASES, {
    namespace: own?.namespace ?? namespace,
    fieldSelector: `metadata.name=${LEASE_NAME}`,
  });
  const running = leases.find(
    ({ spec }) => spec?.holderIdentity && Date.now() - Date.parse(spec.renewTime ?? '') < STALE_LEASE_MS,
  );
  const [configuration] = configurations;
  if (running) yield* missingPermissions(running);

  if (!configuration) {
    if (!running) throw new NotInstalledError();
    const home = refOf(running).namespace;
    yield {
      subject: `Namespace ${home}`,
      problem: 'jobgate runs here, but it has no webhook configuration, so nothing calls it',
      remedy: upgradeIn(home),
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
    const problem =
      'no replica holds the Lease: none is running and every write goes unguarded, or their logs name a permission on the Lease that they lack';
    yield { subject, problem, remedy };
  } else if (webhooks.some(({ clientConfig }) => !clientConfig.caBundle)) {
    yield { subject, problem: 'a webhook has no caBundle, so the API server cannot call it', remedy };
  }
}

function* missingPermissions(lease: KubeObject): Generator<Finding> {
  const missing = readJson(v.array(v.string()), annotationOf(lease, MISSING_ANNOTATION));
  if (!missing?.length) return;
  const { namespace } = refOf(lease);
  yield {
    subject: `Namespace ${namespace}`,
    problem: `jobgate runs here, and its settings need permissions that it lacks: ${missing.join(', ')}; grant them, or let the chart do so`,
    remedy: upgradeIn(namespace),
  };
}

function upgradeIn(namespace: string): string {
  return command('helm', 'upgrade', 'jobgate', 'manifests/chart', '-n', namespace, '--reuse-values');
}
