import { join } from 'node:path';
import { Daemon } from './daemon.ts';
import { CLI } from './paths.ts';
import { freePort } from './ports.ts';
import type { Sandbox } from './sandbox.ts';

/** As in the Dockerfile, so that what is measured here holds for the image. */
export const IMAGE_NODE_FLAG = '--max-semi-space-size=4';

export interface Launch {
  port?: number;
  /** Another build of the program. */
  cli?: string;
  /** For Node itself. */
  nodeFlags?: string[];
  env?: NodeJS.ProcessEnv;
}

/** The built `jobgate serve`, as a child process on loopback. */
export class Jobgate {
  readonly daemon: Daemon;
  readonly port: number;
  readonly opsUrl: string;
  readonly certDir: string;

  private constructor(daemon: Daemon, port: number, opsPort: number, certDir: string) {
    this.daemon = daemon;
    this.port = port;
    this.opsUrl = `http://127.0.0.1:${opsPort}`;
    this.certDir = certDir;
  }

  get url(): string {
    return `https://127.0.0.1:${this.port}`;
  }

  /** Returns at once, without waiting for it to be ready. */
  static async spawn(folder: string, flags: string[], launch: Launch = {}): Promise<Jobgate> {
    const [port, opsPort] = [launch.port ?? (await freePort()), await freePort()];
    const certDir = join(folder, 'certs');
    const own = ['--host=127.0.0.1', `--port=${port}`, `--ops-port=${opsPort}`, `--cert-dir=${certDir}`];
    const args = [IMAGE_NODE_FLAG, ...(launch.nodeFlags ?? []), launch.cli ?? CLI, 'serve', ...flags, ...own];
    // Nothing is inherited: inside a pod, the environment would lead it to that pod's cluster.
    const daemon = Daemon.start(process.execPath, args, join(folder, `jobgate-${port}.log`), launch.env ?? {});
    return new Jobgate(daemon, port, opsPort, certDir);
  }

  static async start(folder: string, flags: string[], launch: Launch = {}): Promise<Jobgate> {
    const jobgate = await Jobgate.spawn(folder, flags, launch);
    await jobgate.ready();
    return jobgate;
  }

  static async registered(sandbox: Sandbox, flags: string[], launch: Launch = {}): Promise<Jobgate> {
    const port = launch.port ?? (await freePort());
    const registration = [`--kubeconfig=${sandbox.kubeconfig}`, `--register-url=https://127.0.0.1:${port}`];
    return Jobgate.start(sandbox.folder, [...registration, ...flags], { ...launch, port });
  }

  ready(): Promise<void> {
    return this.daemon.until(async () => {
      const response = await fetch(`${this.opsUrl}/readyz`);
      const text = await response.text();
      if (!response.ok) throw new Error(text);
    });
  }
}
