// jobgate's rights in an enabled namespace come from a RoleBinding that it makes there itself. The fence lets it make
// that one binding, and only where its webhook selects the namespace.

import { EventEmitter } from 'node:events';
import { setTimeout } from 'node:timers/promises';
import type { Logger } from 'pino';
import * as v from 'valibot';
import { optionalString } from '../basics/wire.ts';
import { amAllowed } from '../cluster/access.ts';
import type { Cluster, WriteOptions } from '../cluster/client.ts';
import { ApiError, ignoreStatus } from '../cluster/errors.ts';
import { follow } from '../cluster/follow.ts';
import { kind, type ObjectOf } from '../cluster/kinds.ts';
import { type NamespacedRef, refOf, uidOf } from '../cluster/metadata.ts';
import type { Coverage } from './coverage.ts';

/** The name of the ClusterRole, and of each RoleBinding. */
export const GRANT = 'jobgate-enabled';
const RBAC = 'rbac.authorization.k8s.io';
const CLUSTER_ROLES = kind(`${RBAC}/v1`, 'clusterroles', {});
const ROLE_BINDINGS = kind(`${RBAC}/v1`, 'rolebindings', {
  subjects: v.nullish(v.array(v.object({ name: v.string(), namespace: optionalString }))),
});
/** The API server's authorizer learns of a binding a moment after it is stored. */
const EFFECT = { withinMs: 2000, pollMs: 10 };

export class Grants extends EventEmitter<{ granted: [namespace: string]; revoked: [namespace: string] }> {
  readonly #account: NamespacedRef;
  readonly #coverage: Coverage;
  readonly #held = new Set<string>();
  /** Resolves once the bindings have been listed. */
  readonly ready: Promise<void>;

  constructor(cluster: Cluster, account: NamespacedRef, coverage: Coverage, log: Logger) {
    super();
    this.#account = account;
    this.#coverage = coverage;
    this.ready = new Promise((resolve) => {
      let listed = new Set<string>();
      const onObject = (binding: ObjectOf<typeof ROLE_BINDINGS>, seenAs: string): void => {
        const { namespace } = refOf(binding);
        if (seenAs === 'deleted' || !this.#isOurs(binding)) this.#set(namespace, false);
        else if (seenAs === 'listed') listed.add(namespace);
        else this.#awaitEffect(cluster, namespace).catch(() => undefined);
      };
      const onListed = (): void => {
        for (const namespace of [...this.#held, ...listed]) this.#set(namespace, listed.has(namespace));
        listed = new Set();
        resolve();
      };
      const query = { fieldSelector: `metadata.name=${GRANT}` };
      void follow(cluster, { kind: ROLE_BINDINGS, query, onObject, onListed }, log, new AbortController().signal);
    });
  }

  get namespaces(): string[] {
    return [...this.#held];
  }

  has(namespace: string): boolean {
    return this.#held.has(namespace);
  }

  /** Whether jobgate has its rights there, or has just got them. A dry run waits for the leader, and else goes by whether it could. */
  async obtain(cluster: Cluster, namespace: string, mayWrite: boolean): Promise<boolean> {
    if (this.has(namespace)) return true;
    if (!(await this.#coverage.selectsNamed(cluster, namespace))) return false;
    await this.#bind(cluster, namespace, { dryRun: !mayWrite });
    return (await this.#awaitEffect(cluster, namespace)) || !mayWrite;
  }

  async giveUp(cluster: Cluster, namespace: string): Promise<void> {
    const binding = await cluster.get(ROLE_BINDINGS, { namespace, name: GRANT });
    if (binding) await cluster.delete(ROLE_BINDINGS, binding);
    this.#set(namespace, false);
  }

  async #bind(cluster: Cluster, namespace: string, options: WriteOptions): Promise<void> {
    const ref = { namespace, name: GRANT };
    const [role, existing] = await Promise.all([
      cluster.get(CLUSTER_ROLES, { name: GRANT }),
      cluster.get(ROLE_BINDINGS, ref),
    ]);
    if (!role) throw new ApiError(403, `the ClusterRole ${GRANT} does not exist`);
    // It is left from an account of another name.
    if (existing && !this.#isOurs(existing) && !options.dryRun) await cluster.delete(ROLE_BINDINGS, existing);
    const owner = { apiVersion: CLUSTER_ROLES.apiVersion, kind: 'ClusterRole', name: GRANT, uid: uidOf(role) };
    const binding = {
      // An uninstall deletes the role, and the garbage collector then deletes every binding.
      metadata: { ...ref, ownerReferences: [owner] },
      roleRef: { apiGroup: RBAC, kind: 'ClusterRole', name: GRANT },
      subjects: [{ kind: 'ServiceAccount', ...this.#account }],
    };
    await cluster.create(ROLE_BINDINGS, binding, options).catch(ignoreStatus(409));
  }

  async #awaitEffect(cluster: Cluster, namespace: string): Promise<boolean> {
    const deadline = performance.now() + EFFECT.withinMs;
    while (!(await amAllowed(cluster, { verb: 'create', group: 'batch', resource: 'jobs', namespace }))) {
      if (performance.now() > deadline) return false;
      await setTimeout(EFFECT.pollMs);
    }
    this.#set(namespace, true);
    return true;
  }

  #isOurs({ subjects }: ObjectOf<typeof ROLE_BINDINGS>): boolean {
    return (subjects ?? []).some(
      ({ name, namespace }) => name === this.#account.name && namespace === this.#account.namespace,
    );
  }

  #set(namespace: string, isHeld: boolean): void {
    if (isHeld === this.has(namespace)) return;
    if (isHeld) this.#held.add(namespace);
    else this.#held.delete(namespace);
    this.emit(isHeld ? 'granted' : 'revoked', namespace);
  }
}
