import { mkdtempSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { CHART } from '../../scripts/generated.ts';
import { Jobgate, type Launch } from '../../src/sandbox/jobgate.ts';
import { freePort } from '../../src/sandbox/ports.ts';
import { startBalancer } from './balancer.ts';
import type { Bed } from './bed.ts';
import { ok } from './exec.ts';
import { metric } from './metrics.ts';
import { job } from './objects.ts';
import { until } from './until.ts';

export const HOME = 'jobgate-system';

/**
 * jobgate as the chart installs it. The replicas are local processes with the Deployment's own arguments and the
 * service account's token, and the API server reaches them through the chart's Service.
 */
export class Installation {
  readonly bed: Bed;
  readonly helm: string;
  chart = CHART;
  replicas: Jobgate[] = [];
  balancer;
  #port = 0;

  constructor(bed: Bed, helm = 'helm4') {
    this.bed = bed;
    this.helm = helm;
  }

  async install(values = {}, replicas = 2, launch: Launch = {}) {
    this.#port = await freePort();
    this.balancer = await startBalancer(this.#port, () => this.#readyPorts());
    this.bed.onStop(() => this.balancer.stop());
    await this.upgrade(values, '--install', '--create-namespace');
    const spec = { type: 'ExternalName', externalName: 'localhost' };
    await this.bed.api('PATCH', `/api/v1/namespaces/${HOME}/services/jobgate`, { spec });
    await Promise.all(Array.from({ length: replicas }, () => this.addReplica(launch)));
    if (replicas > 0) await this.untilCalled(values.migrations?.namespaces?.[0]);
    return this;
  }

  upgrade(values = {}, ...flags: string[]) {
    const args = ['upgrade', 'jobgate', this.chart, `--namespace=${HOME}`, '--values=-', ...flags];
    return ok(this.bed.run(this.helm, args, JSON.stringify({ ...values, service: { port: this.#port } })));
  }

  /** A confined installation has to be probed in one of its own namespaces. */
  async untilCalled(namespace?: string) {
    if (!namespace) return this.bed.untilCalled();
    const probe = () =>
      this.bed.apply([job({ name: 'probe-migrate' })], `--namespace=${namespace}`, '--dry-run=server', '-oyaml');
    await until(async () => /Warning: jobgate|jobgate.io\/hash/.test((await probe()).output));
  }

  async uninstall() {
    await ok(this.bed.run(this.helm, ['uninstall', 'jobgate', `--namespace=${HOME}`, '--ignore-not-found']));
    await Promise.all(this.replicas.map((replica) => this.removeReplica(replica)));
    this.balancer?.stop();
  }

  async spawnReplica(launch: Launch = {}) {
    const deployment = await this.bed.api('GET', `/apis/apps/v1/namespaces/${HOME}/deployments/jobgate`);
    const { serviceAccountName } = deployment.spec.template.spec;
    const flags = [
      ...(await this.#mount(deployment.spec.template.spec)).slice(1),
      `--kubeconfig=${await this.bed.kubeconfigOf(HOME, serviceAccountName)}`,
    ];
    const replica = await Jobgate.spawn(this.bed.sandbox.folder, flags, launch);
    this.bed.onStop(() => replica.daemon.stop());
    this.replicas.push(replica);
    return replica;
  }

  async addReplica(launch: Launch = {}) {
    const replica = await this.spawnReplica(launch);
    await replica.ready();
    return replica;
  }

  async removeReplica(replica: Jobgate, signal: NodeJS.Signals = 'SIGTERM') {
    const status = await replica.daemon.stop(signal);
    this.replicas = this.replicas.filter((each) => each !== replica);
    return status;
  }

  /** As a rollout with `maxUnavailable: 0` does. */
  async restart() {
    for (const old of [...this.replicas]) {
      await this.addReplica();
      await this.removeReplica(old);
    }
  }

  async metric(name: string, labels = {}) {
    const values = await Promise.all(this.replicas.map((replica) => metric(replica, name, labels)));
    return values.reduce((sum, value) => sum + value, 0);
  }

  log() {
    return this.replicas.map(({ daemon }) => daemon.log()).join('');
  }

  /** Writes the pod's ConfigMap volumes to folders, and resolves to its arguments with their paths. */
  async #mount({ containers: [container], volumes }) {
    let { args } = container;
    for (const { name, mountPath } of container.volumeMounts ?? []) {
      const { configMap } = volumes.find((volume) => volume.name === name);
      const { data } = await this.bed.api('GET', `/api/v1/namespaces/${HOME}/configmaps/${configMap.name}`);
      const folder = mkdtempSync(join(this.bed.sandbox.folder, 'volume-'));
      for (const { key, path } of configMap.items) writeFileSync(join(folder, path), data[key]);
      args = args.map((arg) => arg.replace(mountPath, folder));
    }
    return args;
  }

  async #readyPorts() {
    const isReady = ({ opsUrl }) =>
      fetch(`${opsUrl}/readyz`, { method: 'HEAD' }).then(
        ({ ok }) => ok,
        () => false,
      );
    const replicas = [...this.replicas];
    const ready = await Promise.all(replicas.map(isReady));
    return replicas.filter((_, index) => ready[index]).map(({ port }) => port);
  }
}
