import type { Cluster } from '../cluster/client.ts';
import { WEBHOOK_CONFIGURATIONS } from '../cluster/kinds.ts';
import { type Lookup, shared } from '../cluster/lookup.ts';
import type { KubeObject } from '../cluster/metadata.ts';
import { selects } from '../cluster/selectors.ts';
import type { Declaration } from './rule.ts';
import { webhookName } from './webhooks.ts';

/** The namespaces that a rule's webhook selects. A review that holds the token may still be made up, and name any other. */
export class Coverage {
  readonly #configuration: string;
  readonly #rule: Declaration;

  constructor(configuration: string, rule: Declaration) {
    this.#configuration = configuration;
    this.#rule = rule;
  }

  async selects(cluster: Cluster, namespace: Lookup<KubeObject>): Promise<boolean> {
    if (namespace.is !== 'known') return false;
    const { phase } = this.#rule;
    const read = () => cluster.get(WEBHOOK_CONFIGURATIONS[phase], { name: this.#configuration });
    const entry = (await shared(cluster, `coverage ${phase}`, read))?.webhooks?.find(
      ({ name }) => name === webhookName(this.#rule),
    );
    return entry !== undefined && selects(entry.namespaceSelector ?? {}, namespace.value.metadata.labels ?? {});
  }
}
