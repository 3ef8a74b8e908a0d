// The library's runner sets no KUBERNETES_EXEC_INFO, hides a plugin's prompts, and quotes its output in errors.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { resolve, sep } from 'node:path';
import { text } from 'node:stream/consumers';
import { isatty } from 'node:tty';
import * as v from 'valibot';
import { causeOf, codeOf } from '../basics/errors.ts';
import { checked, optionalBoolean, optionalString, optionalStrings, parseJson } from '../basics/wire.ts';

/** Long enough for a person to sign in through a browser. */
const TIMEOUT_MS = 5 * 60_000;
/** The transport keeps a credential for some seconds, and it must not expire meanwhile. */
const EXPIRY_MARGIN_MS = 15_000;

export const pluginSchema = v.object({
  apiVersion: optionalString,
  command: v.string(),
  args: optionalStrings,
  env: v.nullish(v.array(v.object({ name: v.string(), value: optionalString }))),
  installHint: optionalString,
  interactiveMode: optionalString,
  provideClusterInfo: optionalBoolean,
});
const statusSchema = v.object({
  token: optionalString,
  clientCertificateData: optionalString,
  clientKeyData: optionalString,
  expirationTimestamp: optionalString,
});

type Settings = v.InferOutput<typeof pluginSchema>;
type Credential = v.InferOutput<typeof statusSchema>;

/** A kubeconfig's `exec` program. Its credential is kept until it expires or is refused. */
export class ExecPlugin {
  readonly #settings: Settings;
  readonly #command: string;
  readonly #describeCluster: () => object;
  #running?: Promise<Credential>;
  #kept?: Credential;

  constructor(settings: Settings, folder: string, describeCluster: () => object) {
    this.#settings = settings;
    // A bare name is looked up on PATH.
    this.#command = settings.command.includes(sep) ? resolve(folder, settings.command) : settings.command;
    this.#describeCluster = describeCluster;
  }

  async credential(): Promise<Credential> {
    const isExpiring = Date.parse(this.#kept?.expirationTimestamp ?? '') < Date.now() + EXPIRY_MARGIN_MS;
    if (this.#kept && !isExpiring) return this.#kept;
    this.#running ??= this.#run();
    try {
      this.#kept = await this.#running;
      return this.#kept;
    } catch (error) {
      throw new Error(`the credential plugin ${this.#command} failed: ${this.#explain(error)}`);
    } finally {
      this.#running = undefined;
    }
  }

  forget(): void {
    this.#kept = undefined;
  }

  #explain(error: unknown): string {
    if (codeOf(error) === 'ENOENT') return `it is not installed. ${this.#settings.installHint ?? ''}`.trim();
    return codeOf(error) === 'ABORT_ERR' ? `it did not finish within ${TIMEOUT_MS / 1000} s` : causeOf(error);
  }

  async #run(): Promise<Credential> {
    const { apiVersion, args, env, interactiveMode, provideClusterInfo } = this.#settings;
    const interactive = interactiveMode !== 'Never' && isatty(0);
    if (interactiveMode === 'Always' && !interactive) throw new Error('it needs a terminal');
    const spec = { interactive, cluster: provideClusterInfo ? this.#describeCluster() : undefined };
    const child = spawn(this.#command, args ?? [], {
      stdio: [interactive ? 'inherit' : 'ignore', 'pipe', 'inherit'],
      env: {
        ...process.env,
        ...Object.fromEntries((env ?? []).map(({ name, value }) => [name, value ?? ''])),
        KUBERNETES_EXEC_INFO: JSON.stringify({ apiVersion, kind: 'ExecCredential', spec }),
      },
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    const [output, [code, signal]] = await Promise.all([text(child.stdout), once(child, 'close')]);
    if (code !== 0) throw new Error(signal ? `it was ended by ${signal}` : `it exited with status ${code}`);
    const { status } = checked(v.object({ status: statusSchema }), parseJson(output, 'its output'), 'ExecCredential');
    if (status.token || (status.clientCertificateData && status.clientKeyData)) return status;
    throw new Error('it gave neither a token nor a certificate with its key');
  }
}
