import { createHash } from 'node:crypto';
import { type Bed, SKIP_SCHEMA_CHECK } from './bed.ts';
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

/** The errors after which Fleet's agent counts a deployment as applied. It retries any other. */
const FINAL_ERROR = /annotation validation error|YAML parse error|timed out waiting for the condition/;
const SKIPPED = { code: 0, stdout: '', stderr: '', output: 'its deployment ID is already applied' };

/** A Fleet bundle, with real Helm in the part of Fleet's agent. */
export class Bundle {
  readonly id: string;
  /** Otherwise its BundleDeployment is that of a downstream cluster, which the cluster itself cannot see. */
  isLocal = true;
  readonly #home: Space;
  readonly #tool: string;
  #rollout?: Rollout;

  /** Its BundleDeployment lives in `home`. */
  constructor(home: Space, tool = 'helm3', id = `bundle-${home.name}`) {
    this.#home = home;
    this.#tool = tool;
    this.id = id;
  }

  get path() {
    return this.#home.path('fleet.cattle.io/v1alpha1', `bundledeployments/${this.id}`);
  }

  /** As Fleet's controller does, stages the options, and copies them if their ID is new. Resolves to what was stored. */
  async request(options: object, content: unknown = '') {
    const { bed } = this.#home;
    const id = createHash('sha256')
      .update(JSON.stringify([options, content]))
      .digest('hex');
    const labels = {
      'fleet.cattle.io/cluster-namespace': this.isLocal ? 'fleet-local' : 'fleet-default',
      'fleet.cattle.io/cluster': this.isLocal ? 'local' : 'edge',
    };
    return until(async () => {
      const existing = await bed.find(this.path);
      const current = existing?.spec.deploymentID === id ? existing.spec.options : options;
      const spec = { deploymentID: id, options: current, stagedDeploymentID: id, stagedOptions: options };
      if (existing) return bed.api('PUT', this.path, { ...existing, spec });
      const created = fleet('BundleDeployment', this.id, { metadata: { labels }, spec });
      return bed.api('POST', this.path.replace(/\/[^/]+$/, ''), created);
    });
  }

  /** A commit, which the agent has yet to see. */
  ask(rollout: Rollout) {
    const { space, release, objects, helm, annotations } = rollout;
    this.#rollout = rollout;
    return this.request({ namespace: space.name, helm: { releaseName: release, ...helm } }, [objects, annotations]);
  }

  async deploy(rollout: Rollout) {
    await this.ask(rollout);
    return this.reconcile();
  }

  /** One turn of the agent, with its flags from the stored BundleDeployment. */
  async reconcile() {
    const { space, release, objects, annotations, user = AGENT, flags = [] } = this.#rollout;
    const { bed } = space;
    const { spec, status } = await bed.api('GET', this.path);
    let newest = await newestRecord(space, release);
    if (status?.appliedDeploymentID === spec.deploymentID && (newest || !status.release)) return SKIPPED;
    if (newest?.labels.status === 'uninstalling') {
      const uninstall = await this.sweep(space, release);
      if (uninstall.code !== 0) return uninstall;
      newest = undefined;
    }
    const marks = Object.entries({
      'bundle-id': this.id,
      'agent-namespace': AGENT_NAMESPACE,
      'keep-resources': 'false',
      ...annotations,
    });
    const chart = bed.chart(objects.map(withFleetLabel), {
      annotations: Object.fromEntries(marks.map(([key, value]) => [`fleet.cattle.io/${key}`, value])),
    });
    // An upgrade always takes ownership. An install does so on request, and then patches client-side.
    const adopting = ['--take-ownership', ...(this.#tool === 'helm4' && !newest ? ['--server-side=false'] : [])];
    const args = ['upgrade', '--install', release, chart, `--namespace=${space.name}`, `--kube-as-user=${user}`];
    const isAdopting = newest || spec.options.helm.takeOwnership;
    const result = await bed.run(this.#tool, [...args, SKIP_SCHEMA_CHECK, ...(isAdopting ? adopting : []), ...flags]);
    const report = (status) => bed.api('PATCH', `${this.path}/status`, { status });
    const applied = (release, status, message?) =>
      report({ release, appliedDeploymentID: spec.deploymentID, conditions: [{ type: 'Installed', status, message }] });
    if (result.code === 0) await applied(`${space.name}/${release}:${Number(newest?.labels.version ?? 0) + 1}`, 'True');
    else if (FINAL_ERROR.test(result.stderr)) await applied('', 'False', result.stderr);
    return result;
  }

  /** What Fleet's sweep does to a release that the bundle does not ask for. */
  sweep(space: Space, release: string) {
    return space.bed.run(this.#tool, ['uninstall', release, `--namespace=${space.name}`, `--kube-as-user=${AGENT}`]);
  }

  /** Waits until background work has nothing left to retire for this bundle, or no note of these `kinds`. */
  settled(kinds?: string) {
    return until(async () => (await this.notes(kinds)).length === 0);
  }

  notes(kinds?: string) {
    return notesOf(this.#home.bed, this.id, kinds);
  }
}

function withFleetLabel(each) {
  if (!each.metadata) return each;
  const labels = { ...each.metadata.labels, 'objectset.rio.cattle.io/hash': 'stand-in' };
  return { ...each, metadata: { ...each.metadata, labels } };
}

export async function notesOf(bed: Bed, bundle: string, kinds = 'handover,uninstall') {
  const selector = encodeURIComponent(`jobgate.io/note in (${kinds})`);
  const { items } = await bed.api('GET', `/api/v1/namespaces/jobgate-system/configmaps?labelSelector=${selector}`);
  return items.filter(({ data }) => data.bundle.endsWith(`/${bundle}`));
}

/** Its metadata, with its data beside that. */
export async function newestRecord(space: Space, release: string) {
  const records = await space.list('v1', `secrets?labelSelector=owner=helm,name=${release}`);
  return records
    .map(({ metadata, data }) => ({ ...metadata, data }))
    .sort((a, b) => b.labels.version - a.labels.version)[0];
}

export async function releasesIn(space: Space): Promise<string[]> {
  return [
    ...new Set(
      (await space.list('v1', 'secrets?labelSelector=owner=helm')).map(({ metadata }) => metadata.labels.name),
    ),
  ];
}
