import type { Logger } from 'pino';
import type { Declaration } from '../admission/rule.ts';
import { causeOf } from '../basics/errors.ts';
import { WorkQueue } from '../basics/queue.ts';
import type { Cluster } from '../cluster/client.ts';
import { hasStatus, isConflict } from '../cluster/errors.ts';
import { follow } from '../cluster/follow.ts';
import { metadataOf, SECRETS, type Secret, WEBHOOK_CONFIGURATIONS } from '../cluster/kinds.ts';
import { annotationOf } from '../cluster/metadata.ts';
import { certificatesIn, flawOf, type Identity, isSignedBy } from './identity.ts';
import { type Issued, issue } from './issue.ts';
import { isTrustedBy, mendConfiguration, readConfigurations } from './publish.ts';
import { advance, dataOf, type Keys, keysFrom, ROTATE_ANNOTATION, VALID_DAYS } from './rotation.ts';

const MAX_RECHECK_MS = 30_000;
const CALL_TIMEOUT_MS = 10_000;

export interface KeeperSettings {
  namespace: string;
  /** Shared by the replicas. The chart creates it empty. */
  secret: string;
  /** A `kubernetes.io/tls` Secret that someone else keeps. */
  externalSecret?: string;
  service: string;
  configuration: string;
  declarations: Declaration[];
  overlapMs: number;
  /** Only a client certificate proves a caller. */
  withoutToken?: boolean;
  /** Someone else, such as cert-manager, copies the Secret's `ca.crt` into the configurations. */
  isInjected?: boolean;
}

export interface Subscriber {
  /** Called before the identity is published, so that the API server never calls with a token we lack. */
  serve(identity: Identity): Promise<void>;
  /** Called with nothing once the configurations lead to us, else with what is wrong. */
  report(problem?: string): void;
}

/** Every replica runs one. They need no leader: each write is conditional, and the loser reads what the winner wrote. */
export class CertificateKeeper {
  readonly #cluster: Cluster;
  readonly #settings: KeeperSettings;
  readonly #subscriber: Subscriber;
  readonly #log: Logger;
  #known?: Keys;
  #externalProblem?: string;
  #published = { version: '', since: 0 };

  constructor(cluster: Cluster, settings: KeeperSettings, subscriber: Subscriber, log: Logger) {
    this.#cluster = cluster;
    this.#settings = settings;
    this.#subscriber = subscriber;
    this.#log = log;
  }

  async run(signal: AbortSignal): Promise<void> {
    const { namespace, secret, externalSecret, configuration, overlapMs } = this.#settings;
    const sync = async (): Promise<number> => {
      try {
        this.#subscriber.report(await this.#sync(this.#cluster.with({ signal }).within(CALL_TIMEOUT_MS)));
      } catch (error) {
        // Another replica got there first.
        if (hasStatus(error, 409)) return 0;
        this.#subscriber.report(causeOf(error));
        throw error;
      }
      return Math.min(overlapMs / 2, MAX_RECHECK_MS);
    };
    const queue = new WorkQueue(
      { name: 'certificates', handle: sync, maxBackoffMs: 5000, isRoutine: isConflict },
      this.#log,
    );
    const watched = [
      ...[secret, externalSecret].flatMap((name) => (name ? { kind: SECRETS, namespace, name } : [])),
      ...Object.values(WEBHOOK_CONFIGURATIONS).map((kind) => ({ kind, namespace: undefined, name: configuration })),
    ];
    queue.add(secret);
    await Promise.all([
      queue.run(signal),
      ...watched.map(({ kind, namespace, name }) => {
        const query = { namespace, fieldSelector: `metadata.name=${name}` };
        const follower = { kind: metadataOf(kind), query, onObject: () => queue.add(secret) };
        return follow(this.#cluster, follower, this.#log, signal);
      }),
    ]);
  }

  /** Resolves to why the API server cannot call us yet, if it cannot. */
  async #sync(cluster: Cluster): Promise<string | undefined> {
    // Read before the Secret, so that a replica holding older keys loses the race to publish them.
    const configurations = await readConfigurations(cluster, this.#settings.configuration);
    const { keys, version } = await this.#agreeOnKeys(cluster);
    if (!keys.serving) throw new Error('there is no serving certificate');
    const token = this.#settings.withoutToken ? undefined : keys.token;
    const identity = { ...keys.serving, token, caBundle: keys.authorities.join('') };
    await this.#subscriber.serve(identity);

    const { isInjected } = this.#settings;
    if (isInjected && !configurations.every((found) => isTrustedBy(found, identity))) {
      // The next step of a rotation waits for a whole overlap from when the bundle is there.
      this.#published = { version: '', since: 0 };
      return `the ca.crt of Secret ${this.#settings.secret} has not been injected into the webhook configurations`;
    }
    let wasMended = false;
    for (const found of isInjected ? [] : configurations) {
      if (await mendConfiguration(cluster, found, this.#settings.declarations, identity)) wasMended = true;
    }
    if (wasMended) this.#log.info('wrote the CA bundle and the path into the webhook configurations');
    if (wasMended || version !== this.#published.version) this.#published = { version, since: performance.now() };
    const isRegistered = configurations.length === Object.keys(WEBHOOK_CONFIGURATIONS).length;
    return isRegistered ? undefined : `a webhook configuration named ${this.#settings.configuration} is missing`;
  }

  async #agreeOnKeys(cluster: Cluster): Promise<{ keys: Keys; version: string }> {
    const { namespace, service, overlapMs } = this.#settings;
    const hosts = [`${service}.${namespace}.svc`];
    const secret = await this.#read(cluster, this.#settings.secret);
    const stored = keysFrom(secret.data);
    const { version, since } = this.#published;
    const external = await this.#readExternal(cluster, hosts).catch((error: unknown) => new Error(causeOf(error)));
    // A forced upgrade or a GitOps sync may empty the Secret. Putting our keys back spares everyone a change.
    const keys = await advance(stored.serving ? stored : (this.#known ?? stored), {
      hosts,
      now: Date.now(),
      rotateRequest: annotationOf(secret, ROTATE_ANNOTATION) || undefined,
      isSettled: version === secret.metadata.resourceVersion && performance.now() - since >= overlapMs,
      external,
      issue: () => issue(hosts, VALID_DAYS),
    });
    const cause = external instanceof Error ? external.message : undefined;
    if (cause && cause !== this.#externalProblem)
      this.#log.warn({ cause }, 'serving the stored certificate, which nothing renews');
    this.#externalProblem = cause;
    const data = dataOf(keys);
    const isChanged = Object.entries(data).some(([key, value]) => (secret.data?.[key] ?? null) !== value);
    const written = isChanged ? await cluster.patch(SECRETS, secret, { data }) : secret;
    if (isChanged) this.#log.info({ authorities: keys.authorities.length }, 'updated the certificate Secret');
    this.#known = keys;
    return { keys, version: written.metadata.resourceVersion ?? '' };
  }

  async #readExternal(cluster: Cluster, hosts: string[]): Promise<Issued | undefined> {
    const name = this.#settings.externalSecret;
    if (!name) return undefined;
    const { serving, authorities } = keysFrom((await this.#read(cluster, name)).data);
    if (!serving) throw new Error(`Secret ${name} lacks tls.crt or tls.key`);
    const flaw = flawOf(serving, hosts, Date.now());
    if (flaw) throw new Error(`in Secret ${name}, ${flaw}`);
    const isSigner = (authority: string): boolean => isSignedBy(serving.cert, authority);
    // While a CA is being renewed, ca.crt may hold it twice, in either order.
    const ca = authorities.filter(isSigner).join('') || certificatesIn(serving.cert).find(isSigner);
    if (!ca) throw new Error(`Secret ${name} lacks a ca.crt that signed its tls.crt`);
    return { ...serving, ca };
  }

  async #read(cluster: Cluster, name: string): Promise<Secret> {
    const { namespace } = this.#settings;
    const secret = await cluster.get(SECRETS, { namespace, name });
    if (!secret) throw new Error(`Secret ${namespace}/${name} does not exist`);
    return secret;
  }
}
