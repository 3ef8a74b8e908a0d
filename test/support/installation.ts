import { CHART } from '../../scripts/generated.ts';
import { Jobgate, type Launch } from '../../src/sandbox/jobgate.ts';
import { freePort } from '../../src/sandbox/ports.ts';
import { startBalancer } from './balancer.ts';
import type { Bed } from './bed.ts';
import { ok } from './exec.ts';
import { metric } from './metrics.ts';

export const HOME = 'jobgate-system';

/**
 * jobgate as the chart installs it. The replicas are local processes with the Deployment's own arguments and the
 * service account's token, and the API server reaches them through the chart's Service.
 */
export class Installation {
  readonly bed: Bed;
  readonly helm: string;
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
    if (replicas > 0) await this.bed.untilCalled();
    return this;
  }

  upgrade(values = {}, ...flags: string[]) {
    const args = ['upgrade', 'jobgate', CHART, `--namespace=${HOME}`, '--values=-', ...flags];
    return ok(this.bed.run(this.helm, args, JSON.stringify({ ...values, service: { port: this.#port } })));
  }

  async spawnReplica(launch: Launch = {}) {
    const deployment = await this.bed.api('GET', `/apis/apps/v1/namespaces/${HOME}/deployments/jobgate`);
    const { serviceAccountName, containers } = deployment.spec.template.spec;
    const flags = [
      ...containers[0].args.slice(1),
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
