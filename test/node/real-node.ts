// A kubelet and containerd on loopback. There is no pod network and no registry, so pods use the host's network.
import { existsSync, mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { atExit } from '../../src/sandbox/cleanup.ts';
import { ROOT } from '../../src/sandbox/paths.ts';
import { freePort } from '../../src/sandbox/ports.ts';
import type { Bed } from '../support/bed.ts';
import { exec, ok } from '../support/exec.ts';
import { removeCgroups } from './cgroups.ts';
import { startContained } from './contained.ts';

/** `--node-ip` refuses loopback, but a node that is named after an address gets that address. */
const NAME = '127.0.0.1';
export const PAUSE_IMAGE = 'localhost/pause:1';

/** `clientCa` lets the API server fetch logs. Resolves to a function that loads an image's archive. */
export async function startNode(bed: Bed, clientCa: string) {
  const folder = join(bed.sandbox.folder, 'node');
  mkdirSync(join(folder, 'cni'), { recursive: true });
  // No pod uses this network, but the node is not ready without one.
  const network = { cniVersion: '0.4.0', name: 'unused', plugins: [{ type: 'loopback' }] };
  writeFileSync(join(folder, 'cni/unused.conflist'), JSON.stringify(network));
  writeFileSync(join(folder, 'containerd.toml'), containerdConfig(folder));
  writeFileSync(join(folder, 'kubelet.json'), JSON.stringify(kubeletConfig(folder, await freePort(), clientCa)));

  // runc has no chance to remove the cgroups of containers that die with the node.
  const tasks = join(folder, 'state/io.containerd.runtime.v2.task/k8s.io');
  const sweep = () => removeCgroups(existsSync(tasks) ? readdirSync(tasks) : []);
  bed.onStop(atExit(sweep));
  bed.onStop(sweep);
  const kubelet = [
    bed.tools.kubelet,
    `--config=${folder}/kubelet.json`,
    `--kubeconfig=${bed.sandbox.kubeconfig}`,
    `--root-dir=${folder}/kubelet`,
    `--cert-dir=${folder}/certs`,
    `--hostname-override=${NAME}`,
  ];
  const node = startContained(['sh', join(ROOT, 'test/node/init.sh'), folder, ...kubelet], join(folder, 'kubelet.log'));
  bed.onStop(() => node.stop());

  await node.until(async () => {
    const { conditions } = (await bed.api('GET', `/api/v1/nodes/${NAME}`)).status;
    const { status, message } = conditions.find(({ type }) => type === 'Ready');
    if (status !== 'True') throw new Error(message);
  });
  // The API server taints a new Node as not ready, and the controller that would undo that does not run here.
  const { status } = await bed.api('PATCH', `/api/v1/nodes/${NAME}`, { spec: { taints: null } });

  const ctr = [`--address=${folder}/containerd.sock`, '--namespace=k8s.io'];
  // To unpack, ctr would have to mount inside the node's namespace. containerd does it at first use.
  const load = (archive: string) => ok(exec(bed.tools.ctr, [...ctr, 'images', 'import', '--no-unpack', archive]));
  return { load, info: status.nodeInfo };
}

function containerdConfig(folder: string) {
  return `version = 2
root = "${folder}/root"
state = "${folder}/state"
# It writes to /opt.
disabled_plugins = ["io.containerd.internal.v1.opt"]

[grpc]
address = "${folder}/containerd.sock"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "${PAUSE_IMAGE}"
stream_server_address = "127.0.0.1"
cni.conf_dir = "${folder}/cni"
# The tests may run in a container themselves, which lacks the rights for these three.
disable_apparmor = true
disable_cgroup = true
restrict_oom_score_adj = true
`;
}

function kubeletConfig(folder: string, port: number, clientCAFile: string) {
  const leavingTheMachineAlone = {
    cgroupsPerQOS: false,
    enforceNodeAllocatable: [],
    makeIPTablesUtilChains: false,
    oomScoreAdj: 0,
    podLogsDir: join(folder, 'logs'),
    volumePluginDir: join(folder, 'volume-plugins'),
  };
  const takingItAsItIs = {
    failSwapOn: false,
    failCgroupV1: false,
    localStorageCapacityIsolation: false,
    // A full disk must neither evict a pod nor cost an image, which could not be pulled again.
    evictionHard: { 'memory.available': '1Mi' },
    imageGCHighThresholdPercent: 100,
    resolvConf: '',
  };
  return {
    apiVersion: 'kubelet.config.k8s.io/v1beta1',
    kind: 'KubeletConfiguration',
    containerRuntimeEndpoint: `unix://${folder}/containerd.sock`,
    address: '127.0.0.1',
    port,
    healthzPort: 0,
    authentication: { anonymous: { enabled: false }, webhook: { enabled: false }, x509: { clientCAFile } },
    authorization: { mode: 'AlwaysAllow' },
    ...leavingTheMachineAlone,
    ...takingItAsItIs,
  };
}
