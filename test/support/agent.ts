import type { Bed } from './bed.ts';
import { ok } from './exec.ts';
import { fleet, grant } from './objects.ts';
import type { Space } from './space.ts';
import { until } from './until.ts';

export const AGENT_NAMESPACE = 'cattle-fleet-system';
export const AGENT = `system:serviceaccount:${AGENT_NAMESPACE}:fleet-agent`;
export const EVERYTHING = [{ apiGroups: ['*'], resources: ['*'], verbs: ['*'] }];

export async function prepareAgent(bed: Bed) {
  await bed.sandbox.defineTypes();
  await bed.space({ name: AGENT_NAMESPACE, enabled: false });
  await ok(bed.apply(grant(AGENT, EVERYTHING, 'ClusterRole')));
}

export interface Rollout {
  space: Space;
  release: string;
  objects: object[];
  /** The BundleDeployment's `helm` options. */
  helm?: object;
  /** For the chart, without the `fleet.cattle.io/` prefix. */
  annotations?: object;
  user?: string;
  flags?: string[];
}

/** A Fleet bundle, with real Helm in the part of Fleet's agent. */
export class Bundle {
  readonly id: string;
  readonly #home: Space;
  readonly #tool: string;

  /** Its BundleDeployment lives in `home`. */
  constructor(home: Space, tool = 'helm3', id = `bundle-${home.name}`) {
    this.#home = home;
    this.#tool = tool;
    this.id = id;
  }

  get path() {
    return this.#home.path('fleet.cattle.io/v1alpha1', `bundledeployments/${this.id}`);
  }

  /** As Fleet's controller does, replaces the whole spec. Resolves to what was stored. */
  async request(options: object) {
    const { bed } = this.#home;
    const existing = await bed.find(this.path);
    if (existing) return bed.api('PUT', this.path, { ...existing, spec: { options } });
    return bed.api(
      'POST',
      this.path.replace(/\/[^/]+$/, ''),
      fleet('BundleDeployment', this.id, { spec: { options } }),
    );
  }

  /** Takes its flags from the stored BundleDeployment, and tries once. */
  async deploy({ space, release, objects, helm, annotations, user = AGENT, flags = [] }: Rollout) {
    const { bed } = space;
    const { options } = (await this.request({ namespace: space.name, helm: { releaseName: release, ...helm } })).spec;
    const marks = Object.entries({
      'bundle-id': this.id,
      'agent-namespace': AGENT_NAMESPACE,
      'keep-resources': 'false',
      ...annotations,
    });
    const chart = bed.chart(objects, {
      annotations: Object.fromEntries(marks.map(([key, value]) => [`fleet.cattle.io/${key}`, value])),
    });
    const adopting = ['--take-ownership', ...(this.#tool === 'helm4' ? ['--server-side=false'] : [])];
    const args = [
      'upgrade',
      '--install',
      options.helm.releaseName,
      chart,
      `--namespace=${options.namespace}`,
      `--kube-as-user=${user}`,
    ];
    const result = await bed.run(this.#tool, [...args, ...(options.helm.takeOwnership ? adopting : []), ...flags]);
    const status =
      result.code === 0
        ? { release: `${space.name}/${release}:1`, conditions: [] }
        : { release: '', conditions: [{ type: 'Installed', status: 'False', message: result.stderr }] };
    await bed.api('PATCH', `${this.path}/status`, { status });
    return result;
  }

  sweep(space: Space, release: string) {
    return space.bed.run(this.#tool, ['uninstall', release, `--namespace=${space.name}`, `--kube-as-user=${AGENT}`]);
  }

  /** Waits until background work has nothing left to do for this bundle. */
  settled(timeoutMs?: number) {
    return until(async () => (await this.notes()).length === 0, timeoutMs);
  }

  async notes() {
    const { items } = await this.#home.bed.api(
      'GET',
      '/api/v1/namespaces/jobgate-system/configmaps?labelSelector=jobgate.io/note=handover',
    );
    return items.filter(({ data }) => data.bundle.endsWith(`/${this.id}`));
  }
}

export async function releasesIn(space: Space): Promise<string[]> {
  return [
    ...new Set(
      (await space.list('v1', 'secrets?labelSelector=owner=helm')).map(({ metadata }) => metadata.labels.name),
    ),
  ];
}
