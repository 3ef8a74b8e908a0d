// The commands of a history, as the real kubectl and Helm carry them out in one namespace.
import { SKIP_SCHEMA_CHECK } from '../support/bed.ts';
import { exec, type Result } from '../support/exec.ts';
import { deployment, job, object, toYaml } from '../support/objects.ts';
import type { Space } from '../support/space.ts';
import type { Manifest, Setup } from './histories.ts';
import { REFUSED_USER } from './stage.ts';

const PROGRAMS: Record<Setup['installer'], string[]> = {
  'Helm 3': ['helm3'],
  'Helm 4': ['helm4', '--server-side=true'],
  'Helm 4, client-side': ['helm4', '--server-side=false'],
  'kubectl apply': ['kubectl', '--openapi-patch=false'],
  'kubectl apply --server-side': ['kubectl', '--server-side'],
};

/** These programs live for a moment, and would spend much of it collecting garbage. */
const THRIFT = { GOGC: 'off', GOMAXPROCS: '1' };

export function jobOf({ image, env, cpu, chartVersion, hasTtl }: Manifest, name: string) {
  return job({
    name,
    image: `shop:${image}`,
    outcome: 'run',
    podLabels: { 'helm.sh/chart': `app-${chartVersion}` },
    container: {
      env: env ? [{ name: env, value: 'yes' }] : undefined,
      resources: { requests: { cpu: String(cpu) } },
      volumeMounts: [{ name: 'scripts', mountPath: '/scripts' }],
    },
    pod: { volumes: [{ name: 'scripts', configMap: { name: 'scripts' } }] },
    spec: { ttlSecondsAfterFinished: hasTtl ? 1 : undefined },
  });
}

export class Installer {
  readonly #space: Space;
  readonly #setup: Setup;
  readonly #tool: string;
  readonly #mode: string[];

  constructor(space: Space, setup: Setup) {
    this.#space = space;
    this.#setup = setup;
    [this.#tool, ...this.#mode] = PROGRAMS[setup.installer];
  }

  get isHelm() {
    return this.#tool !== 'kubectl';
  }

  deploy(manifest: Manifest, { asRefusedUser = false, isAtomic = false, seconds = 60 } = {}): Promise<Result> {
    const objects = this.#objectsOf(manifest);
    const as = this.isHelm ? ['--kube-as-user', '--kube-as-group'] : ['--as', '--as-group'];
    const user = asRefusedUser ? [as[0], REFUSED_USER, as[1], 'system:masters'] : [];
    if (!this.isHelm) return this.#run(['apply', '-f-', '--validate=false', ...this.#mode, ...user], toYaml(objects));

    const atomic = [
      this.#tool === 'helm3' ? '--atomic' : '--rollback-on-failure',
      '--wait-for-jobs',
      `--timeout=${seconds}s`,
    ];
    const flags = ['--install', SKIP_SCHEMA_CHECK, ...user, ...(isAtomic ? atomic : [])];
    return this.#revise('upgrade', this.#space.bed.chart(objects), ...flags);
  }

  /** Without Helm, a rollback is the old manifest applied again. */
  rollBack(manifest: Manifest, revision: number): Promise<Result> {
    return this.isHelm ? this.#revise('rollback', String(revision)) : this.deploy(manifest);
  }

  uninstall(manifest: Manifest): Promise<Result> {
    if (this.isHelm) return this.#run(['uninstall', 'shop']);
    return this.#run(['delete', '-f-', '--ignore-not-found', '--wait=false'], toYaml(this.#objectsOf(manifest)));
  }

  /** The revisions that Helm still has a record of. */
  async revisions(): Promise<number[]> {
    if (!this.isHelm) return [];
    const records = await this.#space.list('v1', `${this.#setup.driver}s?labelSelector=owner=helm`);
    return records.map(({ metadata }) => Number(metadata.labels.version));
  }

  #objectsOf(manifest: Manifest) {
    const scripts = object('v1', 'ConfigMap', 'scripts', { data: { 'up.sql': `-- ${manifest.script}` } });
    const { jobName, hasWaiter } = this.#setup;
    const waiter = deployment('api', { args: ['job-wr', jobName] });
    waiter.spec.replicas = 0;
    return [scripts, ...(hasWaiter ? [waiter] : []), ...(manifest.hasJob ? [jobOf(manifest, jobName)] : [])];
  }

  #revise(verb: string, ...args: string[]) {
    return this.#run([verb, 'shop', ...args, ...this.#mode, `--history-max=${this.#setup.historyMax}`]);
  }

  #run(args: string[], input?: string) {
    const { bed, name } = this.#space;
    const env = { ...bed.sandbox.env, ...THRIFT, HELM_DRIVER: this.#setup.driver };
    return exec(bed.tools[this.#tool], [...args, `--namespace=${name}`], { env, input });
  }
}
