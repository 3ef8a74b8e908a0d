import { symlinkSync } from 'node:fs';
import { isAbsolute, join, relative } from 'node:path';
import { causeOf } from '../basics/errors.ts';
import { shellWord } from '../basics/text.ts';
import { scratchFolder } from '../sandbox/cleanup.ts';
import { Jobgate } from '../sandbox/jobgate.ts';
import { CLI, EXAMPLES } from '../sandbox/paths.ts';
import { Sandbox } from '../sandbox/sandbox.ts';
import { CONTROL_PLANE_TOOLS, findTools, versionOfEtcd } from '../sandbox/tools.ts';

export async function sandbox(): Promise<void> {
  // A signal is the usual way to stop it, so it ends with success.
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => process.exit(0));
  let cluster: Sandbox;
  try {
    const tools = await findTools(CONTROL_PLANE_TOOLS, console.error);
    console.error(
      `Starting etcd ${await versionOfEtcd(tools.etcd)}, kube-apiserver, kube-controller-manager and kube-scheduler`,
    );
    cluster = await Sandbox.start(tools);
  } catch (error) {
    console.error(`No control plane: ${causeOf(error)}`);
    return serveAlone();
  }
  await Promise.all([
    cluster.defineTypes(),
    cluster.addScheduler(),
    addPrograms(cluster),
    cluster.kubectl('label', 'namespace', 'default', 'jobgate.io/migrations=enabled'),
  ]);
  const jobgate = await Jobgate.registered(cluster, ['--releases=enforce']);
  console.log(`
The sandbox is ready, with jobgate registered. In another terminal:

  export KUBECONFIG=${shellWord(cluster.kubeconfig)} PATH=${shellWord(cluster.bin)}:"$PATH"

That gives you kubectl, helm and jobgate. Go on with docs/tutorial.md.

jobgate logs to ${jobgate.daemon.logFile}. Ctrl-C stops and removes everything.`);
  throw await Promise.race([cluster.failure, jobgate.daemon.failure]);
}

/** The sandbox is of use without Helm too. */
async function addPrograms({ bin }: Sandbox): Promise<void> {
  symlinkSync(CLI, join(bin, 'jobgate'));
  await findTools(['helm4'], console.error).then(
    ({ helm4 }) => symlinkSync(helm4, join(bin, 'helm')),
    (error: unknown) => console.error(`No Helm: ${causeOf(error)}`),
  );
}

async function serveAlone(): Promise<void> {
  const jobgate = await Jobgate.start(scratchFolder(), []);
  console.log(`
jobgate serves without a cluster. To see a rename, in another terminal:

  curl --cacert ${shellWord(join(jobgate.certDir, 'ca.crt'))} -H 'Content-Type: application/json' \\
    --data-binary @${example('review.json')} ${jobgate.url}/mutate/jobs

jobgate logs to ${jobgate.daemon.logFile}. Ctrl-C stops it.`);
  throw await jobgate.daemon.failure;
}

function example(file: string): string {
  const path = join(EXAMPLES, file);
  const nearby = relative(process.cwd(), path);
  return shellWord(nearby.startsWith('..') || isAbsolute(nearby) ? path : nearby);
}
