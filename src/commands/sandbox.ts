import { readFileSync, symlinkSync } from 'node:fs';
import { isAbsolute, join, relative } from 'node:path';
import yaml from 'js-yaml';
import * as v from 'valibot';
import { causeOf } from '../basics/errors.ts';
import { shellWord } from '../basics/text.ts';
import { checked, jsonObject } from '../basics/wire.ts';
import { NAMESPACES } from '../cluster/kinds.ts';
import type { KubeObject } from '../cluster/metadata.ts';
import { ENABLED_LABEL } from '../migrations/model/keys.ts';
import { scratchFolder } from '../sandbox/cleanup.ts';
import { Jobgate } from '../sandbox/jobgate.ts';
import { CLI, EXAMPLES, ROOT } from '../sandbox/paths.ts';
import { Sandbox } from '../sandbox/sandbox.ts';
import { CONTROL_PLANE_TOOLS, findTools, versionOfEtcd } from '../sandbox/tools.ts';

const RECOMMENDED = 'recommended';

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
    cluster.cluster.create(NAMESPACES, recommendedNamespace()),
  ]);
  const jobgate = await Jobgate.registered(cluster, ['--releases=enforce']);
  const status = JSON.stringify({ status: { commit: 'c0ffee' } });
  const scripted = example('scripted-migration.yaml');
  const apply = `kubectl -n ${RECOMMENDED} apply --server-side -f`;
  console.log(`
The sandbox is ready, with jobgate registered. In another terminal:

  export KUBECONFIG=${shellWord(cluster.kubeconfig)} PATH=${shellWord(cluster.bin)}:"$PATH"

  # That gives you kubectl, helm and jobgate. docs/tutorial.md goes on from here, or try these.
  # A migration Job gets a hash of its content in its name.
  kubectl apply -f ${example('migration-job.yaml')} --dry-run=server

  # The namespace "${RECOMMENDED}" has the recommended policies. More CPU starts no pod, and a new script does.
  ${apply} ${scripted}
  kubectl -n ${RECOMMENDED} wait --for=condition=Complete job/db-migrate
  sed s/100m/200m/ ${scripted} | ${apply} -
  sed 's/100m/200m/; s/orders/invoices/' ${scripted} | ${apply} -
  kubectl -n ${RECOMMENDED} wait --for=condition=Complete job/db-migrate
  jobgate status ${RECOMMENDED}/db-migrate

  # A GitRepo may not mark a commit as handled when no Job deploys it.
  kubectl apply -f ${example('gitrepo.yaml')}
  kubectl patch gitrepo app --subresource=status --type=merge -p ${shellWord(status)}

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

/** The chart's recommended values, as the annotations of one namespace. */
function recommendedNamespace(): KubeObject {
  const values = yaml.load(readFileSync(join(ROOT, 'manifests/chart/recommended.yaml'), 'utf8'));
  const schema = v.object({ migrations: v.object({ defaults: jsonObject }) });
  const annotations = Object.entries(checked(schema, values, 'values').migrations.defaults).map(([name, value]) => [
    `jobgate.io/${name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`,
    String(value),
  ]);
  const labels = { [ENABLED_LABEL]: 'enabled' };
  return { metadata: { name: RECOMMENDED, labels, annotations: Object.fromEntries(annotations) } };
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
