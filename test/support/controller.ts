import { basename, join } from 'node:path';
import { Daemon } from '../../src/sandbox/daemon.ts';
import { EVERYTHING } from './agent.ts';
import type { Bed } from './bed.ts';
import { ok } from './exec.ts';
import { grant, object } from './objects.ts';
import { skipBecause } from './suite.ts';

/** Namespaces with this label are left out of jobgate's selectors, and show the behaviour without it. */
export const UNGUARDED = { labels: { unguarded: 'true' }, enabled: false };
export const GUARDED_ONLY = { matchExpressions: [{ key: 'unguarded', operator: 'DoesNotExist' }] };

/** Fleet's controllers want these even when they elect no leader. */
export const ELECTION = {
  CATTLE_ELECTION_LEASE_DURATION: '30s',
  CATTLE_ELECTION_RENEW_DEADLINE: '25s',
  CATTLE_ELECTION_RETRY_PERIOD: '10s',
};

/** The values of these variables, or nothing, with the tests skipped, if one is not set. */
export function fromEnvironment(...names: string[]): string[] | undefined {
  const missing = names.filter((name) => !process.env[name]);
  const isSkipped = skipBecause(missing.length > 0 && `set ${missing.join(' and ')}; see docs/testing.md`);
  return isSkipped ? undefined : names.map((name) => process.env[name]);
}

/** A kubeconfig for a new service account that may do anything. */
export async function accountFor(bed: Bed, namespace: string, name: string) {
  if (!(await bed.find(`/api/v1/namespaces/${namespace}`))) await bed.space({ name: namespace, enabled: false });
  const account = object('v1', 'ServiceAccount', name, { metadata: { namespace } });
  await ok(bed.apply([account, ...grant(`system:serviceaccount:${namespace}:${name}`, EVERYTHING, 'ClusterRole')]));
  return bed.kubeconfigOf(namespace, name);
}

/** Runs someone else's controller with nothing in its environment but what leads to the sandbox. */
export function startController(bed: Bed, program: string, args: string[], env: object) {
  const { folder } = bed.sandbox;
  const daemon = Daemon.start(program, args, join(folder, `${basename(program)}.log`), {
    HOME: folder,
    TMPDIR: folder,
    ...env,
  });
  void daemon.failure.then((error) => console.error(error.message));
  bed.onStop(() => daemon.stop());
  return daemon;
}
