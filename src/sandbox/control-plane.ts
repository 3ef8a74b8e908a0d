import { generateKeyPairSync } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { newToken } from '../certs/identity.ts';
import { issue } from '../certs/issue.ts';
import { Cluster } from '../cluster/client.ts';
import { fromFiles } from '../cluster/credentials.ts';
import { NAMESPACES } from '../cluster/kinds.ts';
import { Transport } from '../cluster/transport.ts';
import { Daemon } from './daemon.ts';
import { freePort } from './ports.ts';
import type { ControlPlaneTools } from './tools.ts';

/** Go's collector takes much of these programs' time, and a sandbox can spare the memory instead. */
const LAZY_GC = { GOGC: '400' };

const CONTROLLERS = [
  'job',
  'cronjob',
  'deployment',
  'replicaset',
  'statefulset',
  'garbagecollector',
  'namespace',
  'ttl-after-finished',
  'resourcequota',
];
/** These give each namespace the account and the CA that a real pod mounts. */
const ACCOUNT_CONTROLLERS = ['serviceaccount', 'root-ca-cert-publisher'];
const MANAGER_KUBECONFIG = 'controller-manager.kubeconfig';

/** etcd and the programs of Kubernetes on free loopback ports, with all their files in one folder. */
export class ControlPlane {
  readonly kubeconfig: string;
  readonly folder: string;
  readonly #tools: ControlPlaneTools;
  readonly #daemons = new Map<keyof ControlPlaneTools, Daemon>();
  #apiServerFlags: string[] = [];
  #server: string;
  #hasRealPods = false;

  /** `server` is the address of one that another process has started in this folder. */
  constructor(tools: ControlPlaneTools, folder: string, server = '') {
    this.#server = server;
    this.#tools = tools;
    this.folder = folder;
    this.kubeconfig = join(folder, 'kubeconfig');
  }

  get server(): string {
    return this.#server;
  }

  get failure(): Promise<Error> {
    return Promise.race([...this.#daemons.values()].map(({ failure }) => failure));
  }

  async start(extraApiServerFlags: string[], { hasRealPods = false } = {}): Promise<Cluster> {
    this.#hasRealPods = hasRealPods;
    const [clientPort, peerPort, port] = [await freePort(), await freePort(), await freePort()];
    const [etcd, peer] = [`http://127.0.0.1:${clientPort}`, `http://127.0.0.1:${peerPort}`];
    this.#server = `https://127.0.0.1:${port}`;
    this.#spawn('etcd', [
      `--data-dir=${join(this.folder, 'etcd')}`,
      `--listen-client-urls=${etcd}`,
      `--advertise-client-urls=${etcd}`,
      `--listen-peer-urls=${peer}`,
      `--initial-advertise-peer-urls=${peer}`,
      `--initial-cluster=default=${peer}`,
      '--unsafe-no-fsync',
    ]);
    this.#apiServerFlags = [
      `--etcd-servers=${etcd}`,
      `--secure-port=${port}`,
      '--bind-address=127.0.0.1',
      '--advertise-address=127.0.0.1',
      '--endpoint-reconciler-type=none',
      '--service-cluster-ip-range=10.96.0.0/16',
      '--authorization-mode=RBAC',
      '--anonymous-auth=false',
      // Real charts have privileged containers, and none of them runs here.
      '--allow-privileged=true',
      // A pod that never runs needs no service account.
      ...(hasRealPods ? [] : ['--disable-admission-plugins=ServiceAccount']),
      // Streaming lists need etcd 3.5, and with 3.4 a watch with bookmarks fails.
      '--feature-gates=WatchList=false',
      // With 3.4 it also fails to size objects, and would make every list of a service account wait as a huge one.
      '--etcd-count-metric-poll-period=0',
      ...(await this.#writeCredentials()),
      ...extraApiServerFlags,
    ];
    await this.startApiServer();
    const manager = this.#startControllers([]);
    const cluster = Cluster.connect(fromFiles([this.kubeconfig]));
    await manager.until(async () => {
      if (!(await cluster.get(NAMESPACES, { name: 'default' }))) throw new Error('there is no default namespace');
    });
    return cluster;
  }

  async startApiServer(): Promise<void> {
    const apiServer = this.#spawn('kube-apiserver', this.#apiServerFlags);
    const transport = new Transport(fromFiles([this.kubeconfig]));
    const ready = apiServer.until(() => transport.send({ method: 'GET', path: '/readyz', headers: {} }, 2000));
    const failure = await Promise.race([ready, this.failure]);
    if (failure) throw failure;
  }

  startScheduler(): void {
    this.#spawn('kube-scheduler', [
      `--kubeconfig=${join(this.folder, MANAGER_KUBECONFIG)}`,
      '--leader-elect=false',
      '--secure-port=0',
      '--kube-api-qps=500',
      '--kube-api-burst=1000',
    ]);
  }

  async stopApiServer(): Promise<void> {
    await this.#daemons.get('kube-apiserver')?.stop();
  }

  /** As on most clusters, each controller gets a service account of its own. Until then they share one name. */
  async separateControllers(): Promise<void> {
    await this.#daemons.get('kube-controller-manager')?.stop();
    this.#startControllers(['--use-service-account-credentials']);
  }

  async stop(): Promise<void> {
    await Promise.all([...this.#daemons.values()].map((daemon) => daemon.stop()));
  }

  /** Writes a kubeconfig for this cluster, and returns its path. */
  writeKubeconfig(file: string, token: string, server: string = this.#server): string {
    const config = {
      apiVersion: 'v1',
      kind: 'Config',
      clusters: [{ name: 'sandbox', cluster: { server, 'certificate-authority': join(this.folder, 'ca.crt') } }],
      users: [{ name: 'sandbox', user: { token } }],
      contexts: [{ name: 'sandbox', context: { cluster: 'sandbox', user: 'sandbox' } }],
      'current-context': 'sandbox',
    };
    return this.#write(file, JSON.stringify(config));
  }

  #startControllers(flags: string[]): Daemon {
    return this.#spawn('kube-controller-manager', [
      `--kubeconfig=${join(this.folder, MANAGER_KUBECONFIG)}`,
      `--controllers=${[...CONTROLLERS, ...(this.#hasRealPods ? ACCOUNT_CONTROLLERS : [])].join(',')}`,
      `--root-ca-file=${join(this.folder, 'ca.crt')}`,
      '--leader-elect=false',
      '--secure-port=0',
      '--kube-api-qps=500',
      '--kube-api-burst=1000',
      ...flags,
    ]);
  }

  async #writeCredentials(): Promise<string[]> {
    const { ca, cert, key } = await issue(['127.0.0.1'], 365);
    const [token, managerToken] = [newToken(), newToken()];
    // jobgate knows the TTL controller by its name.
    const users = `${token},admin,admin,system:masters\n${managerToken},system:kube-controller-manager,manager,system:masters\n`;
    this.#write('ca.crt', ca);
    this.writeKubeconfig('kubeconfig', token);
    this.writeKubeconfig(MANAGER_KUBECONFIG, managerToken);
    const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
    const signingKey = this.#write(
      'service-account.key',
      privateKey.export({ type: 'sec1', format: 'pem' }).toString(),
    );
    return [
      `--tls-cert-file=${this.#write('tls.crt', cert)}`,
      `--tls-private-key-file=${this.#write('tls.key', key)}`,
      `--token-auth-file=${this.#write('tokens.csv', users)}`,
      `--service-account-key-file=${signingKey}`,
      `--service-account-signing-key-file=${signingKey}`,
      '--service-account-issuer=https://kubernetes.default.svc',
    ];
  }

  #write(file: string, text: string): string {
    writeFileSync(join(this.folder, file), text, { mode: 0o600 });
    return join(this.folder, file);
  }

  #spawn(tool: keyof ControlPlaneTools, flags: string[]): Daemon {
    // etcd stops if a flag is also set in its environment, and the API server would call webhooks through a proxy.
    const env = { ...LAZY_GC, ...(process.arch !== 'x64' && { ETCD_UNSUPPORTED_ARCH: process.arch }) };
    const daemon = Daemon.start(this.#tools[tool], flags, join(this.folder, `${tool}.log`), env);
    this.#daemons.set(tool, daemon);
    return daemon;
  }
}
