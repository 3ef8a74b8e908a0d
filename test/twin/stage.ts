import { hostname } from 'node:os';
import { pino } from 'pino';
import { follow } from '../../src/cluster/follow.ts';
import { JOBS, PODS } from '../../src/cluster/kinds.ts';
import { Jobgate } from '../../src/sandbox/jobgate.ts';
import type { Bed } from '../support/bed.ts';
import { ok } from '../support/exec.ts';
import { metric } from '../support/metrics.ts';
import { job, object } from '../support/objects.ts';
import { type Fault, failing, isWrite, slow, startProxy, throttling } from '../support/proxy.ts';
import { until } from '../support/until.ts';
import type { Step } from './histories.ts';

export const REFUSED_USER = 'intern';
export const REFUSED_IMAGE = 666;

const TROUBLES = { well: () => undefined, slow: () => slow(400), throttling: () => throttling(3), failing };

export class Stage {
  readonly bed: Bed;
  /** By namespace. */
  readonly watchers = new Map<string, (plural: string, object, isGone: boolean) => void>();
  readonly #faults = new Map<string, Fault | undefined>();
  #flags: string[];
  #jobgate: Jobgate;
  #writesLeft = Number.POSITIVE_INFINITY;
  #killing?: Promise<void>;
  #watchesRecords = false;

  constructor(bed: Bed) {
    this.bed = bed;
  }

  async start() {
    await this.bed.sandbox.controlPlane.separateControllers();
    const proxy = await startProxy(this.bed);
    proxy.fault = (call, answer, forward) => {
      if (isWrite(call) && this.#writesLeft-- === 0) this.#killing = this.crash().then(() => this.recover());
      if (isWrite(call) && this.#writesLeft === -1) return answer.destroy();
      if (/^\/api\/v1\/secrets\?.*watch=1/.test(call.url)) this.#watchesRecords = true;
      const fault = this.#faults.get(/\/namespaces\/([^/?]+)/.exec(call.url)?.[1]);
      return fault ? fault(call, answer, forward) : forward();
    };
    this.#flags = [`--kubeconfig=${proxy.kubeconfig}`, '--audit-interval=0'];
    this.#jobgate = await this.bed.register(this.#flags);
    this.bed.onStop(() => this.crash());
    await this.#installRefusingPolicy();

    const stopping = new AbortController();
    this.bed.onStop(() => stopping.abort());
    for (const [plural, kind] of Object.entries({ jobs: JOBS, pods: PODS })) {
      const onObject = (seen, how) => this.watchers.get(seen.metadata.namespace)?.(plural, seen, how === 'deleted');
      void follow(this.bed.sandbox.cluster, { kind, query: {}, onObject }, pino({ enabled: false }), stopping.signal);
    }
  }

  /** The webhooks stay registered, and nobody answers them. */
  crash() {
    return this.#jobgate.daemon.stop('SIGKILL');
  }

  /** An outage lasts until the leader watches Helm's records again, and so would see an uninstall. */
  async recover() {
    this.#watchesRecords = false;
    this.#jobgate = await Jobgate.registered(this.bed.sandbox, this.#flags, { port: this.#jobgate.port });
    await until(() => this.#watchesRecords);
  }

  /** jobgate is killed before its write with this number, and starts again at once. */
  killBeforeWrite(number: number) {
    this.#writesLeft = number - 1;
  }

  async spare() {
    this.#writesLeft = Number.POSITIVE_INFINITY;
    await this.#killing;
  }

  /** Makes a second replica the leader, and freezes it. The function that it returns thaws it after the first has taken over. */
  async pauseLeader(): Promise<() => Promise<void>> {
    const { folder, kubeconfig } = this.bed.sandbox;
    const standby = await Jobgate.start(folder, [`--kubeconfig=${kubeconfig}`, '--audit-interval=0']);
    this.bed.onStop(() => standby.daemon.stop('SIGKILL'));
    const leads = (replica) => metric(replica, 'jobgate_leader');
    const spec = { holderIdentity: `${hostname()}:${standby.port}` };
    await this.bed.api('PATCH', '/apis/coordination.k8s.io/v1/namespaces/jobgate-system/leases/jobgate', { spec });
    await until(async () => (await leads(standby)) && !(await leads(this.#jobgate)));
    process.kill(standby.daemon.pid, 'SIGSTOP');
    return async () => {
      await until(() => leads(this.#jobgate));
      process.kill(standby.daemon.pid, 'SIGCONT');
      await until(async () => !(await leads(standby)));
      await standby.daemon.stop('SIGKILL');
    };
  }

  trouble(namespace: string, api: Step['api']) {
    this.#faults.set(namespace, TROUBLES[api]());
  }

  /** What became of a namespace's Jobs, and what jobgate logged about them, in the order of time. */
  trailOf({ space, trail }): string {
    const lines = this.#jobgate.daemon.log().split('\n');
    const logged = lines
      .filter((line) => new RegExp(`"${space.name}["/]`).test(line))
      .map(
        (line) =>
          `${new Date(Number(/"time":(\d+)/.exec(line)[1])).toISOString()} ${/"(cause|msg)":.*/.exec(line)?.[0]}`,
      );
    return [...trail, ...logged].sort().join('\n');
  }

  async #installRefusingPolicy() {
    const api = 'admissionregistration.k8s.io/v1';
    const jobs = { apiGroups: ['batch'], apiVersions: ['v1'], operations: ['CREATE', 'UPDATE'], resources: ['jobs'] };
    const validations = [
      { expression: `request.userInfo.username != '${REFUSED_USER}'` },
      { expression: `object.spec.template.spec.containers[0].image != 'shop:${REFUSED_IMAGE}'` },
    ];
    await ok(
      this.bed.apply([
        object(api, 'ValidatingAdmissionPolicy', 'refusing', {
          spec: { matchConstraints: { resourceRules: [jobs] }, validations },
        }),
        object(api, 'ValidatingAdmissionPolicyBinding', 'refusing', {
          spec: { policyName: 'refusing', validationActions: ['Deny'] },
        }),
      ]),
    );
    const probe = job({ image: `shop:${REFUSED_IMAGE}` });
    await until(async () => (await this.bed.apply([probe], '--dry-run=server')).stderr.includes('denied'));
  }
}
