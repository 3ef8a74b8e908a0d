// The chart owns the webhook configurations. jobgate owns two fields of each entry: `caBundle` and `service.path`.
import { type Declaration, pathOf } from '../admission/rule.ts';
import { webhookName } from '../admission/webhooks.ts';
import type { Cluster } from '../cluster/client.ts';
import { type Kind, WEBHOOK_CONFIGURATIONS, type WebhookConfiguration } from '../cluster/kinds.ts';
import { certificatesIn, type Identity } from './identity.ts';

export interface FoundConfiguration {
  kind: Kind<WebhookConfiguration>;
  configuration: WebhookConfiguration;
}

export async function readConfigurations(cluster: Cluster, name: string): Promise<FoundConfiguration[]> {
  const found = await Promise.all(
    Object.values(WEBHOOK_CONFIGURATIONS).map(async (kind) => {
      const configuration = await cluster.get(kind, { name });
      return configuration ? [{ kind, configuration }] : [];
    }),
  );
  // One that is missing is never made again: deleting them is the emergency off switch.
  return found.flat();
}

/** For configurations that someone else mends, who may keep earlier CAs beside ours. */
export function isTrustedBy({ configuration }: FoundConfiguration, identity: Identity): boolean {
  return (configuration.webhooks ?? []).every(({ clientConfig }) => {
    const trusted = certificatesIn(Buffer.from(clientConfig.caBundle ?? '', 'base64').toString());
    return certificatesIn(identity.caBundle).every((authority) => trusted.includes(authority));
  });
}

/** Resolves to whether anything had to be written. */
export async function mendConfiguration(
  cluster: Cluster,
  { kind, configuration }: FoundConfiguration,
  declarations: Declaration[],
  identity: Identity,
): Promise<boolean> {
  const caBundle = Buffer.from(identity.caBundle).toString('base64');
  let isStale = false;
  const webhooks = (configuration.webhooks ?? []).map((webhook) => {
    const declaration = declarations.find((candidate) => webhookName(candidate) === webhook.name);
    const { service } = webhook.clientConfig;
    if (!declaration || !service) return webhook;
    const wanted = pathOf(declaration, identity.token);
    // A replica without a token leaves one in place, or during a rollout it would fight those that still need it.
    const path = !identity.token && service.path?.startsWith(`${wanted}/`) ? service.path : wanted;
    if (webhook.clientConfig.caBundle !== caBundle || service.path !== path) isStale = true;
    return { ...webhook, clientConfig: { caBundle, service: { ...service, path } } };
  });
  if (isStale) await cluster.patch(kind, configuration, { webhooks });
  return isStale;
}
