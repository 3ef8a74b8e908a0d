// A control plane, a real node and Postgres, with jobgate installed from its chart and its image.
import { CHART } from '../../scripts/generated.ts';
import { removeFolder, scratchFolder } from '../../src/sandbox/cleanup.ts';
import { ControlPlane } from '../../src/sandbox/control-plane.ts';
import { freePort } from '../../src/sandbox/ports.ts';
import type { Bed } from '../support/bed.ts';
import { selfSignedIn } from '../support/client-certificate.ts';
import { ok } from '../support/exec.ts';
import { Images } from '../support/images.ts';
import { HOME } from '../support/installation.ts';
import type { Postgres } from './postgres.ts';
import { startNode } from './real-node.ts';
import { buildShopImages } from './shop.ts';

const IMAGE = { repository: 'localhost/jobgate', tag: 'built', pullPolicy: 'Never' };

export async function startCluster(bed: Bed, postgres: Postgres, tools) {
  const images = new Images(scratchFolder());
  bed.onStop(() => removeFolder(images.folder));
  // Built first: on a small machine, a cluster that shares its cores with a build misses its deadlines.
  const jobgateImage = `${IMAGE.repository}:${IMAGE.tag}`;
  const [shopImages] = await all([buildShopImages(images, tools), images.buildJobgate(jobgateImage)]);

  const clientCa = await startControlPlane(bed, tools);
  const [node] = await all([startNode(bed, clientCa), postgres.start(bed)]);
  for (const name of [...shopImages, jobgateImage]) await node.load(await images.save(name));
  await installJobgate(bed);
  const { kubeletVersion, containerRuntimeVersion } = node.info;
  return `kubelet ${kubeletVersion}, ${containerRuntimeVersion}, Postgres ${await postgres.ask('SHOW server_version')}`;
}

/** Fails only once all have ended, so that nothing starts after the clean-up. */
async function all(work: Promise<unknown>[]) {
  await Promise.allSettled(work);
  return Promise.all(work);
}

/** Resolves to the certificate that the API server shows to a kubelet. */
async function startControlPlane(bed: Bed, tools) {
  const controlPlane = new ControlPlane(tools, scratchFolder());
  bed.onStop(() => removeFolder(controlPlane.folder));
  bed.onStop(() => controlPlane.stop());
  const { cert, key } = await selfSignedIn(controlPlane.folder);
  const flags = [`--kubelet-client-certificate=${cert}`, `--kubelet-client-key=${key}`];
  await controlPlane.start(flags, { hasRealPods: true });
  controlPlane.startScheduler();
  bed.join(tools, controlPlane);
  return cert;
}

/** The values differ from the defaults only because the node has no pod network, and so no cluster IPs. */
async function installJobgate(bed: Bed) {
  const [port, apiServer] = [await freePort(), new URL(bed.sandbox.controlPlane.server)];
  const values = {
    image: IMAGE,
    hostNetwork: true,
    // A second one would want the same ports.
    replicas: 1,
    host: '127.0.0.1',
    port,
    opsPort: await freePort(),
    service: { port },
    extraEnv: [
      { name: 'KUBERNETES_SERVICE_HOST', value: apiServer.hostname },
      { name: 'KUBERNETES_SERVICE_PORT', value: apiServer.port },
    ],
  };
  // Until the Service names loopback, the API server would send reviews to its cluster IP. No namespace is enabled yet.
  const install = ['install', 'jobgate', CHART, `--namespace=${HOME}`, '--create-namespace', '--values=-'];
  await ok(bed.run('helm4', install, JSON.stringify(values)));
  const spec = { type: 'ExternalName', externalName: 'localhost' };
  await bed.api('PATCH', `/api/v1/namespaces/${HOME}/services/jobgate`, { spec });
  await untilJobgateIsReady(bed);
  await bed.untilCalled();
}

function untilJobgateIsReady(bed: Bed) {
  return ok(bed.kubectl('rollout', 'status', 'deployment/jobgate', `--namespace=${HOME}`, '--timeout=90s'));
}

/** The next pod needs this one's ports, so there is a real outage. It has begun when this resolves. */
export function deleteJobgatePod(bed: Bed) {
  return ok(bed.kubectl('delete', 'pods', '--all', `--namespace=${HOME}`, '--timeout=90s'));
}

/** What there is to know after a failure, since it all goes with the cluster. */
export async function describeCluster(bed: Bed) {
  const results = await Promise.all([
    bed.kubectl('get', 'pods,jobs', '--all-namespaces'),
    bed.kubectl('events', '--all-namespaces', '--types=Warning'),
    bed.kubectl('logs', 'deployment/jobgate', `--namespace=${HOME}`, '--tail=40'),
  ]);
  return results.map(({ output }) => output).join('\n');
}
