import { readFileSync } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { causeOf } from '../basics/errors.ts';
import { changesIn, openDirectory } from '../certs/directory.ts';
import { certificatesIn, type Identity, validityOf } from '../certs/identity.ts';
import { CertificateKeeper } from '../certs/keeper.ts';
import type { Cluster } from '../cluster/client.ts';
import { Listener } from './listener.ts';
import type { Health } from './ops.ts';
import { type Registration, register, unregister } from './registration.ts';
import type { ActiveRule, Surroundings } from './reviewer.ts';

const UNREGISTER_TIMEOUT_MS = 5000;

export interface EndpointSettings {
  host: string;
  port: number;
  namespace: string;
  certDir: string;
  clientCa?: string;
  trustToken: boolean;
  patchWebhooks: boolean;
  registerUrl?: URL;
  certSecret?: string;
  tlsSecret?: string;
  service: string;
  webhookConfiguration: string;
  certOverlap: number;
}

/** The listener together with what makes it reachable: its certificate and its registration. */
export class Endpoint {
  /** Once ready, it stays so until shutdown: an API server outage is no reason to leave the Service. */
  readonly health: Health = { unreadyBecause: 'starting' };
  /** Rejects if the port cannot be opened after `open` has returned. */
  readonly failure: Promise<never>;
  readonly #settings: EndpointSettings;
  readonly #rules: ActiveRule[];
  readonly #surroundings: Surroundings;
  readonly #clientCa?: string;
  readonly #registration?: Registration;
  readonly #withdrawing = new AbortController();
  #fail: (error: unknown) => void = () => undefined;
  #serving?: { listener: Listener; identity: Identity };

  constructor(settings: EndpointSettings, rules: ActiveRule[], surroundings: Surroundings) {
    const { registerUrl, webhookConfiguration: name, namespace, tlsSecret, certSecret } = settings;
    if (tlsSecret && !certSecret) throw new Error('--tls-secret needs --cert-secret');
    if (!settings.trustToken && !settings.clientCa) throw new Error('--trust-token=false needs --client-ca');
    if (!settings.patchWebhooks && (settings.trustToken || !certSecret))
      throw new Error('--patch-webhooks=false needs --cert-secret and --trust-token=false');
    this.#settings = settings;
    this.#rules = rules;
    this.#surroundings = surroundings;
    this.#registration = registerUrl && { name, namespace, rules, url: registerUrl.href.replace(/\/$/, '') };
    this.failure = new Promise((_, reject) => {
      this.#fail = reject;
    });
    this.#clientCa = settings.clientCa === undefined ? undefined : readClientCa(settings.clientCa);
  }

  async open(): Promise<void> {
    if (this.#settings.certSecret) this.#openFromSecret(this.#settings.certSecret);
    else await this.#openFromDirectory();
  }

  /** Stops asking for traffic, but goes on answering it. */
  async withdraw(): Promise<void> {
    this.health.unreadyBecause = 'shutting down';
    this.#withdrawing.abort();
    this.#serving?.listener.leave();
    const { cluster, log } = this.#surroundings;
    if (!cluster || !this.#registration) return;
    await unregister(cluster.within(UNREGISTER_TIMEOUT_MS), this.#registration).catch((error: unknown) => {
      log.warn({ cause: causeOf(error) }, 'could not remove the webhook configurations');
    });
  }

  async close(): Promise<void> {
    await this.#serving?.listener.close();
  }

  async #openFromDirectory(): Promise<void> {
    const { certDir, registerUrl } = this.#settings;
    const { log } = this.#surroundings;
    const cluster = registerUrl && this.#cluster('--register-url');
    const hosts = registerUrl ? [registerUrl.hostname.replace(/^\[|\]$/g, '')] : [];
    const adopt = async (found: Identity): Promise<void> => {
      const identity = this.#settings.trustToken ? found : { ...found, token: undefined };
      await this.#serve(identity);
      if (!cluster || !this.#registration) return;
      await register(cluster, this.#registration, identity).catch((error: unknown) => {
        throw new Error(`cannot register the webhooks: ${causeOf(error)}`);
      });
    };
    const first = await openDirectory(certDir, hosts);
    await adopt(first);
    this.#becomeReady();
    void (async () => {
      for await (const identity of changesIn(certDir, hosts, first, log, this.#withdrawing.signal)) {
        await adopt(identity).catch((error: unknown) => log.error(causeOf(error)));
      }
    })();
  }

  #openFromSecret(secret: string): void {
    const { namespace, tlsSecret, service, webhookConfiguration, certOverlap } = this.#settings;
    const settings = {
      namespace,
      secret,
      externalSecret: tlsSecret,
      service,
      configuration: webhookConfiguration,
      declarations: this.#rules.map(({ rule }) => rule.declaration),
      overlapMs: certOverlap,
      withoutToken: !this.#settings.trustToken,
      isInjected: !this.#settings.patchWebhooks,
    };
    const subscriber = {
      serve: (identity: Identity) => this.#serve(identity).catch(this.#fail),
      report: (problem?: string) => {
        if (!this.health.unreadyBecause || this.#withdrawing.signal.aborted) return;
        if (problem) this.health.unreadyBecause = problem;
        else this.#becomeReady();
      },
    };
    const keeper = new CertificateKeeper(this.#cluster('--cert-secret'), settings, subscriber, this.#surroundings.log);
    void keeper.run(this.#withdrawing.signal);
  }

  async #serve(identity: Identity): Promise<void> {
    if (isDeepStrictEqual(identity, this.#serving?.identity)) return;
    const { metrics, log } = this.#surroundings;
    const expires = validityOf(identity.cert).to;
    metrics.expiry.set(expires / 1000);
    if (this.#serving) {
      this.#serving.listener.use(identity);
      if (identity.cert !== this.#serving.identity.cert)
        log.info({ expires: new Date(expires) }, 'serving a new certificate');
      this.#serving.identity = identity;
      return;
    }
    const listener = new Listener(this.#rules, identity, this.#clientCa, this.#surroundings);
    this.#serving = { listener, identity };
    log.info({ url: await listener.listen(this.#settings.host, this.#settings.port) }, 'listening');
  }

  #becomeReady(): void {
    this.health.unreadyBecause = undefined;
    this.#surroundings.log.info('ready');
  }

  #cluster(flag: string): Cluster {
    if (!this.#surroundings.cluster) throw new Error(`${flag} needs a cluster; give one with --kubeconfig`);
    return this.#surroundings.cluster;
  }
}

function readClientCa(file: string): string {
  try {
    const authorities = certificatesIn(readFileSync(file, 'utf8'));
    if (authorities.length === 0) throw new Error('it holds no PEM certificate');
    return authorities.join('');
  } catch (error) {
    throw new Error(`cannot use --client-ca ${file}: ${causeOf(error)}`);
  }
}
