import { LRUCache } from 'lru-cache';
import type { Cluster } from '../cluster/client.ts';
import { type ObjectOf, WEBHOOK_CONFIGURATIONS } from '../cluster/kinds.ts';
import { known, type Lookup, readNamespace, shared } from '../cluster/lookup.ts';
import type { KubeObject } from '../cluster/metadata.ts';
import { selects } from '../cluster/selectors.ts';
import type { Declaration } from './rule.ts';
import { webhookName } from './webhooks.ts';

/** The namespaces that a rule's webhook selects. A review that holds the token may still be made up, and name any other. */
export class Coverage {
  readonly #configuration: string;
  readonly #rule: Declaration;
  readonly #lately = new LRUCache<string, true>({ max: 1000, ttl: 5000 });

  constructor(configuration: string, rule: Declaration) {
    this.#configuration = configuration;
    this.#rule = rule;
  }

  /** Good enough for an Event, which would otherwise cost two reads. A refusal is never remembered. */
  async selectedLately(cluster: Cluster, name: string): Promise<boolean> {
    if (this.#lately.has(name)) return true;
    if (!(await this.selectsNamed(cluster, name))) return false;
    this.#lately.set(name, true);
    return true;
  }

  async selectsNamed(cluster: Cluster, name: string): Promise<boolean> {
    return this.selects(cluster, known(await readNamespace(cluster, name)));
  }

  async selects(cluster: Cluster, namespace: Lookup<KubeObject>): Promise<boolean> {
    if (namespace.is !== 'known') return false;
    const { phase } = this.#rule;
    const read = () => cluster.get(WEBHOOK_CONFIGURATIONS[phase], { name: this.#configuration });
    return this.selectsIn(await shared(cluster, `coverage ${phase}`, read), namespace.value);
  }

  selectsIn(
    configuration: ObjectOf<typeof WEBHOOK_CONFIGURATIONS.mutate> | undefined,
    { metadata }: KubeObject,
  ): boolean {
    const entry = configuration?.webhooks?.find(({ name }) => name === webhookName(this.#rule));
    return entry !== undefined && selects(entry.namespaceSelector ?? {}, metadata.labels ?? {});
  }
}
