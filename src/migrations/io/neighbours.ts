// Reads what else in a namespace bears on a Job's name: whatever waits for it, and quotas.
import type { Cluster } from '../../cluster/client.ts';
import { type Job, QUOTAS, ROLES, type Role, WORKLOADS, type Workload } from '../../cluster/kinds.ts';
import { ifKnown, type Lookup, look, shared } from '../../cluster/lookup.ts';
import { type NamespacedRef, nameOf } from '../../cluster/metadata.ts';
import { oncePerRevision } from '../../helm/declared.ts';
import { isPending } from '../../helm/records.ts';
import { limitsJobs, roleWaitsFor, takesHoldForEnd, workloadSelects, workloadWaitsFor } from '../decide/dependents.ts';
import type { Records } from '../model/lineage.ts';

/** As in `Deployment/api`, with what is needed of the object. */
type Titled<T> = [string, T][];

/** Something that waits for the Job by its name or its labels, such as `Deployment/api`. */
export function lookUpWaiter(
  cluster: Cluster,
  { namespace, name }: NamespacedRef,
  job: Job,
  records?: Records,
): Promise<Lookup<string>> {
  const find = async (): Promise<string | undefined> => {
    const [workloads, roles] = await Promise.all([
      readOnce(cluster, `workloads ${namespace}`, records, (live) => readWorkloads(live, namespace)),
      readOnce(cluster, `roles ${namespace}`, records, (live) => readRoles(live, namespace)),
    ]);
    const workload = workloads.find(([, each]) => workloadWaitsFor(each, name) || workloadSelects(each, job));
    return (workload ?? roles.find(([, each]) => roleWaitsFor(each, name)))?.[0];
  };
  return look(find());
}

export function lookUpEarlyWaiter(
  cluster: Cluster,
  { namespace, name }: NamespacedRef,
  records: Records,
): Promise<Lookup<string>> {
  const reading = readOnce(cluster, `workloads ${namespace}`, records, (live) => readWorkloads(live, namespace));
  return look(reading.then((workloads) => workloads.find(([, each]) => takesHoldForEnd(each, name))?.[0]));
}

/** The name of a ResourceQuota on the number of Jobs. */
export function lookUpQuota(cluster: Cluster, namespace: string, records: Records): Promise<Lookup<string>> {
  const reading = readOnce(cluster, `quota ${namespace}`, records, (live) =>
    live.find(QUOTAS, { namespace }, limitsJobs),
  );
  return look(reading.then((quota) => quota && nameOf(quota)));
}

/**
 * These are read live, since the installer may have written them a millisecond ago. But Helm writes all of them before
 * its first Job, so one read serves a whole revision.
 */
function readOnce<T>(
  cluster: Cluster,
  question: string,
  records: Records | undefined,
  read: (live: Cluster) => Promise<T>,
): Promise<T> {
  const live = cluster.with({ isHint: false });
  const [record] = ifKnown(records) ?? [];
  const reading = (): Promise<T> => shared(live, question, () => read(live));
  return record && isPending(record.status) ? oncePerRevision(record, question, reading) : reading();
}

async function readWorkloads(cluster: Cluster, namespace: string): Promise<Titled<Workload>> {
  const found: Titled<Workload> = [];
  const reading = Object.entries(WORKLOADS).map(async ([kind, workloads]) => {
    for await (const workload of cluster.each(workloads, { namespace })) {
      const { initContainers, containers } = workload.spec.template.spec;
      const texts = [...(initContainers ?? []), ...(containers ?? [])].map(({ command, args, env }) => ({
        command,
        args,
        env,
      }));
      found.push([
        `${kind}/${nameOf(workload)}`,
        { metadata: {}, spec: { template: { spec: { containers: texts } } } },
      ]);
    }
  });
  await Promise.all(reading);
  return found.sort(([a], [b]) => a.localeCompare(b));
}

async function readRoles(cluster: Cluster, namespace: string): Promise<Titled<Role>> {
  return (await cluster.list(ROLES, { namespace })).map((role) => [
    `Role/${nameOf(role)}`,
    { metadata: {}, rules: role.rules },
  ]);
}
