import type { Cluster } from '../cluster/client.ts';
import { WEBHOOK_CONFIGURATIONS } from '../cluster/kinds.ts';
import { type Lookup, shared } from '../cluster/lookup.ts';
import type { KubeObject } from '../cluster/metadata.ts';
import { selects } from '../cluster/selectors.ts';
import { webhookName } from './webhooks.ts';

/** The namespaces that the migrations rule selects. A review that holds the token may still be made up, and name any other. */
export class Coverage {
  readonly #configuration: string;

  constructor(configuration: string) {
    this.#configuration = configuration;
  }

  async selects(cluster: Cluster, namespace: Lookup<KubeObject>): Promise<boolean> {
    if (namespace.is !== 'known') return false;
    const read = () => cluster.get(WEBHOOK_CONFIGURATIONS.mutate, { name: this.#configuration });
    const entry = (await shared(cluster, 'coverage', read))?.webhooks?.find(
      ({ name }) => name === webhookName({ name: 'migrations' }),
    );
    return entry !== undefined && selects(entry.namespaceSelector ?? {}, namespace.value.metadata.labels ?? {});
  }
}
