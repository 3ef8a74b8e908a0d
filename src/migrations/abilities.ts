import { setTimeout } from 'node:timers/promises';
import { amAllowed } from '../cluster/access.ts';
import type { Cluster } from '../cluster/client.ts';
import { LEASE_NAME } from '../cluster/lease.ts';

const RECHECK_MS = 20_000;
/** An answer outlasts a slow or throttling API server, but not one that jobgate has lost for good. */
const TRUSTED_FOR_MS = 120_000;

const NEEDED = [
  ...['list', 'watch', 'patch', 'delete'].map((verb) => ({ group: 'batch', resource: 'jobs', verb })),
  ...['list', 'patch', 'delete'].map((verb) => ({ group: '', resource: 'pods', verb })),
];

/** Whether the worker could release a Job. One that it could not must never be held. */
export class Abilities {
  readonly #check: () => Promise<boolean>;
  #answer = { isAble: false, at: Number.NEGATIVE_INFINITY };
  readonly #firstCheck: Promise<void>;

  /** `namespaces` is empty for the whole cluster. */
  constructor(cluster: Cluster, ownNamespace: string, namespaces: string[]) {
    const lease = {
      group: 'coordination.k8s.io',
      resource: 'leases',
      verb: 'patch',
      namespace: ownNamespace,
      name: LEASE_NAME,
    };
    const scopes = namespaces.length > 0 ? namespaces : [undefined];
    const actions = [lease, ...scopes.flatMap((namespace) => NEEDED.map((action) => ({ ...action, namespace })))];
    this.#check = async () => (await Promise.all(actions.map((action) => amAllowed(cluster, action)))).every(Boolean);
    this.#firstCheck = this.#refresh();
  }

  async canRelease(): Promise<boolean> {
    if (this.#answer.at === Number.NEGATIVE_INFINITY) await Promise.race([this.#firstCheck, setTimeout(1000)]);
    return this.#answer.isAble && performance.now() - this.#answer.at < TRUSTED_FOR_MS;
  }

  async #refresh(): Promise<void> {
    const isAble = await this.#check().catch(() => undefined);
    if (isAble !== undefined) this.#answer = { isAble, at: performance.now() };
    void setTimeout(isAble ? RECHECK_MS : RECHECK_MS / 10, undefined, { ref: false }).then(() => this.#refresh());
  }
}
