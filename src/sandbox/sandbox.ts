import { mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { Cluster } from '../cluster/client.ts';
import { fromFiles } from '../cluster/credentials.ts';
import { removeFolder, scratchFolder } from './cleanup.ts';
import { ControlPlane } from './control-plane.ts';
import { runKubelet } from './kubelet.ts';
import { addNode } from './node.ts';
import { FLEET_STAND_INS } from './paths.ts';
import { run } from './run.ts';
import type { ControlPlaneTools } from './tools.ts';

/** A private cluster: a real control plane, a stand-in for the kubelet, and kubectl. */
export class Sandbox {
  readonly controlPlane: ControlPlane;
  /** As its administrator. */
  readonly cluster: Cluster;
  readonly #stopping = new AbortController();
  readonly #placement = { hasScheduler: false };

  private constructor(controlPlane: ControlPlane, cluster: Cluster) {
    this.controlPlane = controlPlane;
    this.cluster = cluster;
  }

  static async start(tools: ControlPlaneTools, apiServerFlags: string[] = []): Promise<Sandbox> {
    const controlPlane = new ControlPlane(tools, scratchFolder());
    try {
      const sandbox = new Sandbox(controlPlane, await controlPlane.start(apiServerFlags));
      mkdirSync(sandbox.bin);
      symlinkSync(tools.kubectl, join(sandbox.bin, 'kubectl'));
      void runKubelet(sandbox.cluster, sandbox.#placement, sandbox.#stopping.signal);
      return sandbox;
    } catch (error) {
      await controlPlane.stop();
      removeFolder(controlPlane.folder);
      throw error;
    }
  }

  /** One that another process has started, and will stop. */
  static join(tools: ControlPlaneTools, folder: string, server: string): Sandbox {
    const controlPlane = new ControlPlane(tools, folder, server);
    return new Sandbox(controlPlane, Cluster.connect(fromFiles([controlPlane.kubeconfig])));
  }

  get folder(): string {
    return this.controlPlane.folder;
  }

  get kubeconfig(): string {
    return this.controlPlane.kubeconfig;
  }

  /** A folder for PATH. */
  get bin(): string {
    return join(this.folder, 'bin');
  }

  get failure(): Promise<Error> {
    return this.controlPlane.failure;
  }

  /** An environment in which kubectl and Helm know of no other cluster, and keep their caches here. */
  get env(): NodeJS.ProcessEnv {
    return { PATH: `${this.bin}:${process.env.PATH}`, HOME: this.folder, KUBECONFIG: this.kubeconfig };
  }

  /** A pod has logs once it is bound to this Node. */
  addNode(): Promise<void> {
    return addNode(this.cluster, this.#stopping.signal);
  }

  /** From now on a pod starts only when the real scheduler has bound it. */
  async addScheduler(): Promise<void> {
    this.#placement.hasScheduler = true;
    this.controlPlane.startScheduler();
    await this.addNode();
  }

  kubectl(...args: string[]): Promise<string> {
    return run(join(this.bin, 'kubectl'), args, this.env);
  }

  async defineTypes(definitions: string = FLEET_STAND_INS): Promise<void> {
    await this.kubectl('apply', '--server-side', '-f', definitions);
    // A wait for a condition fails at once on a definition that has none yet.
    await this.kubectl('wait', '--for=jsonpath={.status.conditions[0].type}', '-f', definitions);
    await this.kubectl('wait', '--for=condition=Established', '-f', definitions);
  }

  async stop(): Promise<void> {
    this.#stopping.abort();
    await this.controlPlane.stop();
    removeFolder(this.folder);
  }
}
