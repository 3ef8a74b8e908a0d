import { randomBytes } from 'node:crypto';
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fromFiles } from '../../src/cluster/credentials.ts';
import { Transport } from '../../src/cluster/transport.ts';
import { Jobgate, type Launch } from '../../src/sandbox/jobgate.ts';
import { Sandbox } from '../../src/sandbox/sandbox.ts';
import { exec, jobgate, ok } from './exec.ts';
import { job, toYaml } from './objects.ts';
import { Space } from './space.ts';
import { until } from './until.ts';

/** Helm and kubectl are gone before their garbage matters. */
const NO_GC = { GOGC: 'off', GOMEMLIMIT: '512MiB' };

/** Helm's own check of a chart against the API's schemas takes over half of its time, and changes none of its writes. */
export const SKIP_SCHEMA_CHECK = '--disable-openapi-validation';

/** A sandbox and the programs that drive it. The tests, the demo and the benchmark share it. */
export class Bed {
  sandbox: Sandbox;
  tools;
  readonly #cleanups: (() => unknown)[] = [];
  #transport: Transport;
  #spaces = 0;
  /** Begins the name of each namespace that this bed makes. */
  prefix = 'case';

  async start(tools, apiServerFlags: string[] = []) {
    const sandbox = await Sandbox.start(tools, apiServerFlags);
    this.onStop(() => sandbox.stop());
    return this.#use(tools, sandbox);
  }

  /** Uses a sandbox that other test files use too. */
  join(tools, { folder, server }) {
    this.prefix = `case-${randomBytes(3).toString('hex')}`;
    return this.#use(tools, Sandbox.join(tools, folder, server));
  }

  #use(tools, sandbox: Sandbox) {
    this.tools = tools;
    this.sandbox = sandbox;
    this.#transport = new Transport(fromFiles([this.sandbox.kubeconfig]));
    return this;
  }

  onStop(cleanup: () => unknown) {
    this.#cleanups.push(cleanup);
  }

  async stop() {
    for (const cleanup of this.#cleanups.splice(0).reverse()) await cleanup();
  }

  /** A raw call, as the administrator. */
  async api(method: string, path: string, body?: object, headers = {}) {
    const type = method === 'PATCH' ? 'application/merge-patch+json' : 'application/json';
    const call = { method, path, headers: { 'content-type': type, ...headers }, body: body && JSON.stringify(body) };
    const text = await this.#transport.send(call, 60_000);
    return text.startsWith('{') ? JSON.parse(text) : text;
  }

  /** Resolves to nothing for an object that does not exist. */
  find(path: string) {
    return this.api('GET', path).catch((error) => (error.status === 404 ? undefined : Promise.reject(error)));
  }

  run(tool: string, args: string[], input?: string, env = {}) {
    return exec(this.tools[tool], args, { env: { ...this.sandbox.env, ...NO_GC, ...env }, input });
  }

  kubectl(...args: string[]) {
    return this.run('kubectl', args);
  }

  apply(objects: object[], ...flags: string[]) {
    return this.run('kubectl', ['apply', '-f', '-', ...flags], toYaml(objects));
  }

  jobgate(...args: string[]) {
    return jobgate(args, { env: this.sandbox.env });
  }

  /** What every jobgate of this sandbox has logged. */
  logLines(): string[] {
    const { folder } = this.sandbox;
    const logs = readdirSync(folder).filter((name) => /^jobgate-.*\.log$/.test(name));
    return logs.flatMap((name) => readFileSync(join(folder, name), 'utf8').split('\n'));
  }

  /** What `jobgate audit` finds. */
  async findings(...flags: string[]) {
    return JSON.parse((await this.jobgate('audit', '--output=json', ...flags)).stdout).findings;
  }

  /** Writes a chart of exactly these objects. */
  chart(objects: object[], metadata = {}) {
    const folder = join(mkdtempSync(join(this.sandbox.folder, 'chart-')), 'app');
    mkdirSync(join(folder, 'templates'), { recursive: true });
    writeFileSync(
      join(folder, 'Chart.yaml'),
      JSON.stringify({ apiVersion: 'v2', name: 'app', version: '1.0.0', ...metadata }),
    );
    writeFileSync(join(folder, 'templates/objects.yaml'), toYaml(objects));
    return folder;
  }

  /** A new namespace, with migrations enabled unless told otherwise. */
  async space({ name = `${this.prefix}-${++this.#spaces}`, enabled = true, labels = {}, annotations = {} } = {}) {
    const metadata = {
      name,
      labels: { ...(enabled && { 'jobgate.io/migrations': 'enabled' }), ...labels },
      annotations,
    };
    await this.api('POST', '/api/v1/namespaces', { metadata });
    return new Space(this, name);
  }

  /** Starts one jobgate with --register-url. */
  async spawn(flags: string[] = [], launch: Launch = {}) {
    const server = await Jobgate.registered(this.sandbox, ['--shutdown-delay=0', ...flags], launch);
    this.onStop(() => server.daemon.stop());
    return server;
  }

  /** Also waits until the API server calls it. */
  async register(flags: string[] = [], launch: Launch = {}) {
    const server = await this.spawn(flags, launch);
    await this.untilCalled();
    return server;
  }

  /** The API server learns of a webhook configuration a moment after it is written. */
  async untilCalled(isCalled = true) {
    if (!(await this.find('/api/v1/namespaces/probe'))) await this.space({ name: 'probe' });
    await until(async () => {
      const { output } = await ok(
        this.apply([job()], '--namespace=probe', '--dry-run=server', '--validate=false', '-oyaml'),
      );
      return /Warning: jobgate|jobgate.io\/hash/.test(output) === isCalled;
    });
  }

  /** A kubeconfig that holds a service account's own token. */
  async kubeconfigOf(namespace: string, account: string) {
    const { status } = await this.api('POST', `/api/v1/namespaces/${namespace}/serviceaccounts/${account}/token`, {
      spec: {},
    });
    return this.sandbox.controlPlane.writeKubeconfig(`${namespace}.${account}.kubeconfig`, status.token);
  }
}
