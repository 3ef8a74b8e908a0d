import { pino } from 'pino';
import { follow } from '../../src/cluster/follow.ts';
import { JOBS, metadataOf } from '../../src/cluster/kinds.ts';
import { OUTCOME_ANNOTATION } from '../../src/sandbox/kubelet.ts';
import { freePort } from '../../src/sandbox/ports.ts';
import { AGENT_NAMESPACE } from './agent.ts';
import type { Bed } from './bed.ts';
import { accountFor, ELECTION, GUARDED_ONLY, startController } from './controller.ts';
import { ok } from './exec.ts';
import { startFileServer } from './files.ts';
import { Installation } from './installation.ts';
import { deployment, fleet, object } from './objects.ts';
import { until } from './until.ts';
import { addWebhook } from './webhook.ts';

export const HELM_SECRET = object('v1', 'Secret', 'helm-auth', { stringData: { username: 'shop' } });

/** Fleet's gitjob controller beside jobgate, with a git server to poll and a policy webhook to get in its way. */
export async function startGitJob(bed: Bed, program: string, definitions: string) {
  await bed.sandbox.defineTypes(definitions);
  const git = await startFileServer(bed, 'application/x-git-upload-pack-advertisement');
  const policies = new Map<string, 'refuse' | 'fail'>();
  const rules = [{ apiGroups: ['batch'], apiVersions: ['v1'], resources: ['jobs'], operations: ['CREATE'] }];
  await addWebhook(bed, 'mutating', 'policy', { rules }, ({ namespace }) => {
    if (policies.get(namespace) === 'refuse')
      return { allowed: false, status: { code: 403, message: 'no Jobs today' } };
    const failing = {
      op: 'add',
      path: '/spec/template/metadata',
      value: { annotations: { [OUTCOME_ANNOTATION]: 'fail' } },
    };
    return policies.get(namespace) === 'fail' ? { patch: [failing] } : {};
  });
  await new Installation(bed).install({ gitrepos: { namespaceSelector: GUARDED_ONLY } });

  const jobs = new Map<string, object>();
  const stopping = new AbortController();
  const follower = { kind: metadataOf(JOBS), query: {}, onObject: ({ metadata }) => jobs.set(metadata.uid, metadata) };
  void follow(bed.sandbox.cluster, follower, pino({ enabled: false }), stopping.signal);
  bed.onStop(() => stopping.abort());

  const KUBECONFIG = await accountFor(bed, AGENT_NAMESPACE, 'gitjob');
  const knownHosts = object('v1', 'ConfigMap', 'known-hosts', { data: { known_hosts: '# none' } });
  await ok(
    bed.apply([deployment('fleet-controller'), deployment('gitjob'), knownHosts], `--namespace=${AGENT_NAMESPACE}`),
  );
  const flags = ['gitjob', '--leader-elect=false', '--disable-metrics', `--listen=127.0.0.1:${await freePort()}`];
  const env = { KUBECONFIG, NAMESPACE: AGENT_NAMESPACE, GITREPO_RECONCILER_WORKERS: '8', ...ELECTION };
  let controller = startController(bed, program, flags, env);

  /** A GitRepo in a namespace of its own, whose first commit, `1`, has been deployed. */
  return async (namespace = {}, spec = {}) => {
    const space = await bed.space(namespace);
    const path = space.path('fleet.cattle.io/v1alpha1', 'gitrepos/app');
    const repo = {
      space,
      path,
      /** Commits are named by the digit that they repeat. */
      push(digit: number) {
        const line = (text) => (text.length + 4).toString(16).padStart(4, '0') + text;
        const refs = line(`${String(digit).repeat(40)} refs/heads/master\0ofs-delta\n`);
        git.files.set(`/${space.name}.git/info/refs`, `${line('# service=git-upload-pack\n')}0000${refs}0000`);
      },
      /** Stops the controller for every GitRepo, until `action` is done. */
      async whileStopped(action) {
        await controller.stop();
        try {
          await action();
        } finally {
          controller = startController(bed, program, flags, env);
        }
      },
      edit: (changes) => bed.api('PATCH', path, { spec: changes }),
      policy: (policy) => policies.set(space.name, policy),
      status: async () => (await bed.api('GET', path)).status ?? {},
      accepted: async () => (await repo.status()).conditions?.find(({ type }) => type === 'Accepted'),
      /** Each Job that Fleet has made, as commit/generation/force sync. */
      deployments: () =>
        [...jobs.values()]
          .filter((job) => job.namespace === space.name)
          .map(
            ({ annotations, labels }) =>
              `${annotations.commit[0]}/${annotations.generation}/${labels['fleet.cattle.io/force-sync-generation']}`,
          ),
      /** Waits until Fleet has made this Job, seen it succeed, and removed it. */
      deployed: (expected: string) =>
        until(
          async () =>
            repo.deployments().at(-1) === expected &&
            (await space.jobs()).length === 0 &&
            (await repo.accepted()).status === 'True',
        ),
    };
    repo.push(1);
    const defaults = {
      repo: `${git.url}/${space.name}.git`,
      branch: 'master',
      pollingInterval: '1s',
      helmSecretName: 'helm-auth',
      helmRepoURLRegex: '.*',
    };
    await ok(space.apply([HELM_SECRET, fleet('GitRepo', 'app', { spec: { ...defaults, ...spec } })]));
    await repo.deployed('1/1/0');
    return repo;
  };
}
