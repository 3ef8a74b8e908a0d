import { randomUUID } from 'node:crypto';
import { mkdirSync, mkdtempSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { networkInterfaces } from 'node:os';
import { dirname, join } from 'node:path';
import { freePort } from '../../src/sandbox/ports.ts';
import type { Bed } from './bed.ts';
import { accountFor, startController } from './controller.ts';
import { exec, ok } from './exec.ts';
import { App, blockYaml, type Files, patiently } from './gitops.ts';
import { object } from './objects.ts';
import type { Space } from './space.ts';
import { until } from './until.ts';

const API = 'argoproj.io/v1alpha1';
const APPLICATIONS = `/apis/${API}/namespaces/argocd/applications`;
const REFRESH = 'argocd.argoproj.io/refresh';
const IN_CLUSTER = 'https://kubernetes.default.svc';

/** The application controller serves its metrics on every address, and has no flag for that. */
function requireLoopbackOnly() {
  const others = Object.values(networkInterfaces())
    .flat()
    .filter(({ internal }) => !internal);
  if (others.length === 0) return;
  throw new Error(
    `Argo CD would serve its metrics on ${others[0].address}. Run these tests where there is only loopback; see docs/testing.md`,
  );
}

/** Argo CD's application controller and repo server, with Redis. The sandbox is both its own and a remote cluster. */
export async function startArgoCd(bed: Bed, argocd: string, definitions: string, redis: string) {
  requireLoopbackOnly();
  const { folder, controlPlane } = bed.sandbox;
  for (const file of ['application-crd.yaml', 'appproject-crd.yaml'])
    await bed.sandbox.defineTypes(join(definitions, file));
  const KUBECONFIG = await accountFor(bed, 'argocd', 'argocd-application-controller');
  const remote = JSON.parse(readFileSync(await accountFor(bed, 'kube-system', 'argocd-manager'), 'utf8'));
  const config = {
    bearerToken: remote.users[0].user.token,
    tlsClientConfig: { caData: readFileSync(join(folder, 'ca.crt'), 'base64') },
  };
  const metadata = { labels: { 'app.kubernetes.io/part-of': 'argocd' } };
  const settings = [
    object('v1', 'ConfigMap', 'argocd-cm', { metadata }),
    object('v1', 'Secret', 'argocd-secret', { metadata, stringData: { 'server.secretkey': 'unused' } }),
    object('v1', 'Secret', 'remote', {
      metadata: { labels: { 'argocd.argoproj.io/secret-type': 'cluster' } },
      stringData: { name: 'remote', server: controlPlane.server, config: JSON.stringify(config) },
    }),
    object(API, 'AppProject', 'default', {
      spec: {
        sourceRepos: ['*'],
        destinations: [{ server: '*', namespace: '*' }],
        clusterResourceWhitelist: [{ group: '*', kind: '*' }],
      },
    }),
  ];
  await ok(bed.apply(settings, '--namespace=argocd'));

  // Argo CD takes its part from the name that it is called by.
  const bin = mkdtempSync(join(folder, 'argocd-'));
  const [controller, repoServer] = ['argocd-application-controller', 'argocd-repo-server'].map((name) => {
    symlinkSync(argocd, join(bin, name));
    return join(bin, name);
  });
  symlinkSync(bed.tools.helm4, join(bin, 'helm'));
  // The repo server asks this script about every commit. No output means that it is not signed.
  writeFileSync(join(bin, 'git-verify-wrapper.sh'), '#!/bin/sh\n', { mode: 0o755 });
  const env = {
    PATH: `${bin}:${process.env.PATH}`,
    KUBECONFIG,
    ARGOCD_FAKE_IN_CLUSTER: 'true',
    ARGOCD_GPG_ENABLED: 'false',
    ARGOCD_ASK_PASS_SOCK: join(bin, 'ask-pass.sock'),
  };
  const [redisPort, repoPort] = [await freePort(), await freePort()];
  const common = async () => [`--redis=127.0.0.1:${redisPort}`, `--metrics-port=${await freePort()}`];
  startController(bed, redis, ['--bind', '127.0.0.1', '--port', `${redisPort}`, '--save', '', '--dir', bin], {});
  const listening = ['--address=127.0.0.1', '--metrics-address=127.0.0.1', `--port=${repoPort}`];
  const repo = startController(bed, repoServer, [...(await common()), ...listening], env);
  await until(() => repo.log().includes('is listening on'));
  const connecting = ['--namespace=argocd', `--repo-server=127.0.0.1:${repoPort}`];
  // Self-heal backs off to minutes by default, which would hide a loop.
  return startController(bed, controller, [...(await common()), ...connecting, '--self-heal-timeout-seconds=1'], env);
}

/** The setting holds for every Application. */
export function trackBy(bed: Bed, method: 'annotation' | 'label') {
  const data = { 'application.resourceTrackingMethod': method };
  return bed.api('PATCH', '/api/v1/namespaces/argocd/configmaps/argocd-cm', { data });
}

export interface ArgoMode {
  syncOptions?: string[];
  serverSideDiff?: boolean;
  isRemote?: boolean;
  retry?: object;
}

/** An Application with automated sync, pruning and self-heal, and a Git repository of its own. */
export class Application extends App {
  mode: ArgoMode;
  readonly #path: string;
  readonly #repository: string;
  #revision: string;

  constructor(space: Space, mode: ArgoMode = {}) {
    super(space);
    this.mode = mode;
    this.#path = `${APPLICATIONS}/${space.name}`;
    this.#repository = mkdtempSync(join(space.bed.sandbox.folder, 'git-'));
  }

  commit(objects: object[]) {
    return this.commitFiles({ 'objects.yaml': blockYaml(objects) });
  }

  async commitFiles(files: Files, source = {}) {
    const { bed, name } = this.space;
    for (const [path, text] of Object.entries(files)) {
      mkdirSync(dirname(join(this.#repository, path)), { recursive: true });
      writeFileSync(join(this.#repository, path), text);
    }
    const isNew = !this.#revision;
    if (isNew) await this.#git('init', '--initial-branch=main');
    await this.#git('add', '.');
    await this.#git('-c', 'user.name=test', '-c', 'user.email=test@example.com', 'commit', '--message=Change');
    this.#revision = await this.#git('rev-parse', 'HEAD');

    const { syncOptions, serverSideDiff = false, isRemote, retry } = this.mode;
    const application = object(API, 'Application', name, {
      metadata: {
        // The refresh is what a Git host's webhook asks for.
        annotations: { [REFRESH]: 'normal', 'argocd.argoproj.io/compare-options': `ServerSideDiff=${serverSideDiff}` },
        finalizers: ['resources-finalizer.argocd.argoproj.io'],
      },
      spec: {
        project: 'default',
        source: { repoURL: `file://${this.#repository}`, targetRevision: 'main', path: '.', ...source },
        destination: { server: isRemote ? bed.sandbox.controlPlane.server : IN_CLUSTER, namespace: name },
        syncPolicy: { automated: { prune: true, selfHeal: true }, syncOptions, retry },
      },
    });
    await (isNew ? bed.api('POST', APPLICATIONS, application) : bed.api('PATCH', this.#path, application));
    // A refresh that was under way takes the annotation away, and may not have seen the commit.
    await patiently(async () => {
      if ((await this.#refreshed()).status.sync.revision === this.#revision) return true;
      await this.compare();
    });
  }

  async report() {
    const { operation, status } = await this.#read();
    const { sync, health, operationState, conditions } = status;
    const { phase, message, retryCount } = operationState ?? {};
    const isReady =
      !operation && sync.revision === this.#revision && sync.status === 'Synced' && health.status === 'Healthy';
    return { isReady, sync: sync.status, health: health.status, phase, message, retryCount, conditions };
  }

  async compare() {
    await this.space.bed.api('PATCH', this.#path, { metadata: { annotations: { [REFRESH]: 'normal' } } });
    await this.#refreshed();
  }

  async corrections() {
    const { startedAt, operation } = (await this.#read()).status.operationState;
    return { startedAt, operation };
  }

  async remove() {
    await this.space.bed.api('DELETE', this.#path);
    await patiently(async () => !(await this.space.bed.find(this.#path)));
  }

  #read() {
    return this.space.bed.api('GET', this.#path);
  }

  #refreshed() {
    let polls = 0;
    return patiently(async () => {
      const application = await this.#read();
      if (!application.metadata.annotations[REFRESH]) return application;
      // A request that races with Argo CD's own write can go unnoticed until the Application changes again.
      if (++polls % 20 === 0)
        await this.space.bed.api('PATCH', this.#path, { metadata: { annotations: { reminder: randomUUID() } } });
    });
  }

  async #git(...args: string[]) {
    return (await ok(exec('git', args, { cwd: this.#repository, env: this.space.bed.sandbox.env }))).stdout.trim();
  }
}
