import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import type { OutgoingHttpHeaders } from 'node:http';
import type { RequestOptions } from 'node:https';
import { homedir } from 'node:os';
import { delimiter, join, resolve } from 'node:path';
// The package's index would bring every generated API class into the bundle.
import { bufferFromFileOrString, KubeConfig } from '@kubernetes/client-node/dist/config.js';
import * as v from 'valibot';
import { readJson } from '../basics/wire.ts';
import { ExecPlugin } from './exec-plugin.ts';
import { type Choice, choose, type UserFields } from './kubeconfig.ts';
import { proxyFor } from './proxy.ts';

/** The cluster's extension that is meant for a credential plugin. */
const PLUGIN_EXTENSION = 'client.authentication.k8s.io/exec';

/** The library's credentials, with what kubectl sends and the library does not. */
export class Credentials extends KubeConfig {
  /** A person is there, and may take longer to sign in than a call may last. */
  isAttended = false;
  #tokenFile?: string;
  #plugin?: ExecPlugin;
  #impersonation: OutgoingHttpHeaders = {};

  use({ cluster, user = { name: 'anonymous', fields: {}, folder: '' } }: Choice): this {
    const server = new URL(cluster.fields.server);
    // kubectl sends no secret in the clear. The library takes http:// only when it is told to skip TLS.
    const isPlain = server.protocol === 'http:';
    const { exec, tokenFile, 'auth-provider': provider, ...rest }: UserFields = isPlain ? {} : user.fields;
    const clusterFields = { ...cluster.fields, ...(isPlain && { 'insecure-skip-tls-verify': true }) };
    const [loadedCluster] = load(
      { clusters: [{ name: cluster.name, cluster: clusterFields }] },
      cluster.folder,
    ).clusters;
    const [loadedUser] = load(
      { users: [{ name: user.name, user: { ...(provider && { token: tokenOf(provider) }), ...rest, as: undefined } }] },
      user.folder,
    ).users;
    if (!loadedCluster || !loadedUser) throw new Error('the kubeconfig has an entry without a name');
    const proxyUrl = loadedCluster.proxyUrl || proxyFor(server, process.env);
    this.loadFromClusterAndUser({ ...loadedCluster, proxyUrl }, loadedUser);

    this.#impersonation = impersonationOf(user.fields);
    this.#tokenFile = tokenFile ? resolve(user.folder, tokenFile) : undefined;
    const { token, username, certData, certFile } = loadedUser;
    if (exec && !(token || tokenFile || username || certData || certFile)) {
      this.#plugin = new ExecPlugin(exec, user.folder, () => ({
        server: loadedCluster.server,
        'tls-server-name': loadedCluster.tlsServerName,
        'insecure-skip-tls-verify': loadedCluster.skipTLSVerify || undefined,
        'certificate-authority-data': bufferFromFileOrString(loadedCluster.caFile, loadedCluster.caData)?.toString(
          'base64',
        ),
        'proxy-url': loadedCluster.proxyUrl,
        config: cluster.fields.extensions?.find(({ name }) => name === PLUGIN_EXTENSION)?.extension ?? null,
      }));
    }
    return this;
  }

  override async applyToHTTPSOptions(options: RequestOptions): Promise<void> {
    const issued = await this.#plugin?.credential();
    // Set first, because the library copies them into a proxy's agent.
    if (issued?.clientKeyData)
      Object.assign(options, { cert: issued.clientCertificateData, key: issued.clientKeyData });
    await super.applyToHTTPSOptions(options);
    // Like kubectl, it trusts the kubeconfig's CA even if that is an intermediate, and else what SSL_CERT_FILE names.
    const { SSL_CERT_FILE } = process.env;
    options.ca ??= SSL_CERT_FILE ? await readFile(SSL_CERT_FILE) : undefined;
    options.allowPartialTrustChain = true;
    const token = issued?.token || (await this.#readTokenFile());
    options.headers = {
      ...options.headers,
      ...this.#impersonation,
      ...(token && { Authorization: `Bearer ${token}` }),
    };
  }

  /** For when the API server has refused them. */
  forget(): void {
    this.#plugin?.forget();
  }

  async #readTokenFile(): Promise<string | undefined> {
    if (!this.#tokenFile) return undefined;
    try {
      return (await readFile(this.#tokenFile, 'utf8')).trim();
    } catch (error) {
      if (!this.getCurrentUser()?.token) throw error;
      return undefined;
    }
  }
}

/** The server's credentials: the given file, else its pod's, else none. Never `~/.kube/config` unasked. */
export function serverCredentials(kubeconfig: string | undefined): Credentials | undefined {
  if (kubeconfig) return fromFiles([kubeconfig]);
  // A pod calls its API server directly, so a proxy that is injected into every pod cannot cut jobgate off.
  const inCluster = new Credentials();
  inCluster.loadFromCluster();
  const caFile = inCluster.getCurrentCluster()?.caFile;
  return process.env.KUBERNETES_SERVICE_HOST && caFile && existsSync(caFile) ? inCluster : undefined;
}

/** A person's credentials, found as kubectl finds them. */
export function userCredentials({ kubeconfig, context }: { kubeconfig?: string; context?: string }): Credentials {
  const candidates = (process.env.KUBECONFIG || join(homedir(), '.kube', 'config')).split(delimiter);
  const files = kubeconfig ? [kubeconfig] : candidates.filter((file) => existsSync(file));
  const credentials = files.length > 0 ? fromFiles(files, context) : serverCredentials(undefined);
  if (!credentials) throw new Error(`no kubeconfig at ${candidates.join(' or ')}; give one with --kubeconfig`);
  credentials.isAttended = true;
  return credentials;
}

export function fromFiles(files: string[], context?: string): Credentials {
  return new Credentials().use(choose(files, context));
}

function load(kubeconfig: object, folder: string): KubeConfig {
  const loaded = new KubeConfig();
  loaded.loadFromString(JSON.stringify(kubeconfig));
  loaded.makePathsAbsolute(folder);
  return loaded;
}

/** To refresh a token would use up the refresh token in kubectl's file, which jobgate never writes. */
function tokenOf({ name, config }: NonNullable<UserFields['auth-provider']>): string {
  if (name !== 'oidc') throw new Error(`the kubeconfig's auth-provider "${name}" is not supported; use an exec plugin`);
  const token = config?.['id-token'] ?? '';
  const claims = readJson(
    v.object({ exp: v.number() }),
    Buffer.from(token.split('.')[1] ?? '', 'base64url').toString(),
  );
  if (token && (!claims || claims.exp * 1000 > Date.now())) return token;
  throw new Error("the kubeconfig's OIDC token has expired; run any kubectl command, which renews it, and try again");
}

function impersonationOf(user: UserFields): OutgoingHttpHeaders {
  if (!user.as) {
    // Dropping them would act with more rights than the kubeconfig asks for.
    const isPartial = user['as-uid'] || user['as-groups']?.length || Object.keys(user['as-user-extra'] ?? {}).length;
    if (isPartial) throw new Error('in a kubeconfig, as-uid, as-groups and as-user-extra need a user in "as"');
    return {};
  }
  const headers: OutgoingHttpHeaders = { 'impersonate-user': user.as };
  if (user['as-uid']) headers['impersonate-uid'] = user['as-uid'];
  if (user['as-groups']) headers['impersonate-group'] = user['as-groups'];
  for (const [key, values] of Object.entries(user['as-user-extra'] ?? {})) {
    headers[`impersonate-extra-${encodeURIComponent(key)}`] = values;
  }
  return headers;
}
