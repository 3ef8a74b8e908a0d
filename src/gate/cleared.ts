// The templates whose pods have been let start. Such a template never waits again, even when it has no pod left.
// They are kept in jobgate's own namespace, in one ConfigMap for each namespace, so that no workload is edited.
import type { Cluster } from '../cluster/client.ts';
import { CONFIG_MAPS, NAMESPACES } from '../cluster/kinds.ts';
import { shared } from '../cluster/lookup.ts';
import type { NamespacedRef } from '../cluster/metadata.ts';

/** A Deployment keeps ten ReplicaSets by default, and an older one is made anew. */
const MAX_PER_NAMESPACE = 2000;
const MAX_REMEMBERED = 20_000;

export class Cleared {
  readonly #home: string;
  /** Nothing is ever uncleared, so what was once read needs no second look. */
  readonly #remembered = new Set<string>();

  constructor(home: string) {
    this.#home = home;
  }

  remembers(template: string): boolean {
    return this.#remembered.has(template);
  }

  async read(cluster: Cluster, namespace: string): Promise<Set<string>> {
    const stored = await shared(cluster, `cleared ${namespace}`, () =>
      cluster.get(CONFIG_MAPS, this.#refFor(namespace)),
    );
    return new Set(this.#remember(Object.keys(stored?.data ?? {})));
  }

  /** The oldest are forgotten to make room, other than those `inUse`. */
  async add(cluster: Cluster, namespace: string, templates: string[], inUse: Set<string>): Promise<void> {
    const ref = this.#refFor(namespace);
    const added = Object.fromEntries(templates.map((template) => [template, new Date().toISOString()]));
    const stored = await cluster.get(CONFIG_MAPS, ref);
    if (stored) {
      const entries = Object.entries(stored.data ?? {});
      const oldest = entries.filter(([template]) => !inUse.has(template)).sort(([, a], [, b]) => a.localeCompare(b));
      const dropped = oldest.slice(0, Math.max(0, entries.length + templates.length - MAX_PER_NAMESPACE));
      await cluster.patch(CONFIG_MAPS, stored, {
        data: { ...Object.fromEntries(dropped.map(([template]) => [template, null])), ...added },
      });
    } else {
      // The garbage collector removes it with its namespace.
      const uid = (await cluster.get(NAMESPACES, { name: namespace }))?.metadata.uid;
      const ownerReferences = [{ apiVersion: 'v1', kind: 'Namespace', name: namespace, uid }];
      const configMap = { metadata: { ...ref, ownerReferences }, data: added };
      if (uid) await cluster.create(CONFIG_MAPS, configMap);
    }
    this.#remember(templates);
  }

  #refFor(namespace: string): NamespacedRef {
    return { namespace: this.#home, name: `jobgate-cleared.${namespace}` };
  }

  #remember(templates: string[]): string[] {
    if (this.#remembered.size > MAX_REMEMBERED) this.#remembered.clear();
    for (const template of templates) this.#remembered.add(template);
    return templates;
  }
}
