import { readFileSync } from 'node:fs';
import yaml from 'js-yaml';
import { AGENT_NAMESPACE, newestRecord } from './agent.ts';
import type { Bed } from './bed.ts';
import { accountFor, ELECTION, GUARDED_ONLY, startController, UNGUARDED } from './controller.ts';
import { ok } from './exec.ts';
import { type Commit, type Subject, wasTried } from './histories.ts';
import { Installation } from './installation.ts';
import { configMap, fleet, object } from './objects.ts';
import { until } from './until.ts';

const FLEET_API = 'fleet.cattle.io/v1alpha1';

/** Three of Fleet's clusters share the API server. Each has an agent of its own, which sweeps only its own releases. */
const CLUSTERS = {
  local: { workspace: 'fleet-local', name: 'local', home: 'cattle-fleet-local-system' },
  downstream: { workspace: 'fleet-default', name: 'edge', home: AGENT_NAMESPACE },
  control: { workspace: 'fleet-control', name: 'control', home: 'control-system' },
};
export type Role = keyof typeof CLUSTERS;

class Agent {
  readonly #bed: Bed;
  readonly #program: string;
  readonly #env;
  #daemon;

  constructor(bed: Bed, program: string, env: object) {
    this.#bed = bed;
    this.#program = program;
    this.#env = {
      ...env,
      FLEET_AGENT_METRICS_BIND_ADDRESS: '0',
      FLEET_AGENT_PROBE_BIND_ADDRESS: '0',
      FLEET_AGENT_PPROF_DISABLED: 'true',
    };
  }

  get isUp() {
    return this.#daemon !== undefined;
  }

  /** The agent sweeps after its first reconcile, and then at this interval. */
  async start(garbageCollectionInterval = '1h') {
    await this.stop();
    const data = { config: JSON.stringify({ garbageCollectionInterval }) };
    await this.#bed.api('PATCH', `/api/v1/namespaces/${this.#env.NAMESPACE}/configmaps/fleet-agent`, { data });
    this.#daemon = startController(this.#bed, this.#program, ['--leader-elect=false'], this.#env);
  }

  /** Freezing it spares the test the sweep that a new process would begin with. */
  signal(name: 'SIGSTOP' | 'SIGCONT') {
    process.kill(this.#daemon.pid, name);
  }

  async stop() {
    await this.#daemon?.stop();
    this.#daemon = undefined;
  }
}

/** Fleet's main controller and agents beside jobgate, with Bundles as the input. */
export async function startPipeline(bed: Bed, controller: string, agent: string, definitions: string) {
  await bed.sandbox.defineTypes(definitions);
  const agents = {};
  for (const [role, { workspace, name, home }] of Object.entries(CLUSTERS)) {
    const KUBECONFIG = await accountFor(bed, home, 'fleet-agent');
    const space = await bed.space({ name: workspace, enabled: false });
    const deployments = await bed.space({
      name: `cluster-${name}`,
      enabled: false,
      ...(role === 'control' && UNGUARDED),
    });
    await ok(space.apply([fleet('Cluster', name, { spec: {} })]));
    await bed.api('PATCH', space.path(FLEET_API, `clusters/${name}/status`), {
      status: { namespace: deployments.name },
    });
    // With this Secret, the agent takes itself to be registered.
    const upstream = JSON.parse(readFileSync(KUBECONFIG, 'utf8'));
    upstream.contexts[0].context.namespace = deployments.name;
    const stringData = { kubeconfig: JSON.stringify(upstream), clusterNamespace: workspace, clusterName: name };
    const settings = [object('v1', 'Secret', 'fleet-agent', { stringData }), object('v1', 'ConfigMap', 'fleet-agent')];
    await ok(bed.apply(settings, `--namespace=${home}`));
    agents[role] = new Agent(bed, agent, { KUBECONFIG, NAMESPACE: home });
  }
  const installation = await new Installation(bed).install(
    {
      releases: {
        mode: 'enforce',
        agentNamespaces: [CLUSTERS.local.home, CLUSTERS.downstream.home],
        namespaceSelector: GUARDED_ONLY,
        clusterNamespaceSelector: GUARDED_ONLY,
      },
    },
    1,
  );
  startController(bed, controller, ['--leader-elect=false', '--disable-metrics'], {
    KUBECONFIG: await accountFor(bed, AGENT_NAMESPACE, 'fleet-controller'),
    NAMESPACE: AGENT_NAMESPACE,
    FLEET_HEALTHPROBE_BIND_ADDRESS: '0',
    ...ELECTION,
  });

  /** A bundle in a namespace of its own, unless it is given one. `isRich` adds Helm values and `correctDrift`. */
  async function bundle(role: Role, { isRich = false, space = undefined, id = undefined } = {}) {
    space ??= await bed.space(role === 'control' ? UNGUARDED : {});
    id ??= `bundle-${space.name}`;
    const { workspace, name } = CLUSTERS[role];
    const bundles = `/apis/${FLEET_API}/namespaces/${workspace}/bundles`;
    const subject: Subject = {
      space,
      id,
      role,
      path: `/apis/${FLEET_API}/namespaces/cluster-${name}/bundledeployments/${id}`,
    };

    /** Resolves, once Fleet's controller has passed the commit on, to a wait for the agent to try it. */
    async function push(commit: Commit, options = {}) {
      const before = (await newestRecord(space, commit.release))?.uid;
      const text = commit.objects.map((each) => `---\n${yaml.dump(each)}`).join('');
      const spec = {
        targets: [{ clusterName: name }],
        defaultNamespace: space.name,
        helm: {
          releaseName: commit.release,
          ...(isRich && { values: { keep: commit.data.keep }, disablePreProcess: true }),
        },
        correctDrift: isRich ? { enabled: true } : undefined,
        resources: [
          { name: 'Chart.yaml', content: yaml.dump({ apiVersion: 'v2', name: 'app', version: '1.0.0' }) },
          {
            name: 'templates/objects.yaml',
            content: isRich ? text.replace(/keep: \w+/, 'keep: {{ .Values.keep }}') : text,
          },
        ],
        ...options,
      };
      const earlier = (await bed.find(subject.path))?.spec.deploymentID;
      await until(async () => {
        const existing = await bed.find(`${bundles}/${id}`);
        return existing
          ? bed.api('PUT', `${bundles}/${id}`, { ...existing, spec })
          : bed.api('POST', bundles, fleet('Bundle', id, { spec }));
      });
      await until(async () => (await bed.api('GET', subject.path)).spec.deploymentID !== earlier);
      return () => until(() => wasTried(subject, commit, before));
    }

    return {
      ...subject,
      push,
      deploy: async (commit: Commit, options = {}) => (await push(commit, options))(),
      /** No provisioner runs here, so this binds the claims. */
      async ready() {
        for (const name of await space.names('v1', 'persistentvolumeclaims')) {
          await bed.api('PATCH', space.path('v1', `persistentvolumeclaims/${name}/status`), {
            status: { phase: 'Bound' },
          });
        }
        await until(async () => (await bed.api('GET', `${bundles}/${id}`)).status.summary.ready === 1);
      },
      async remove() {
        if (await bed.find(`${bundles}/${id}`)) await bed.api('DELETE', `${bundles}/${id}`);
        await until(async () => !(await bed.find(subject.path)));
      },
    };
  }
  // An agent starts to sweep only once it has reconciled a bundle without an error.
  for (const role of Object.keys(CLUSTERS)) {
    await (await bundle(role as Role)).push({ release: 'idle', data: {}, objects: [configMap('idle')] });
  }
  return { agents: agents as Record<Role, Agent>, installation, bundle };
}
