import type { Cluster } from '../cluster/client.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import {
  JOBS,
  type Job,
  type Kind,
  metadataOf,
  NAMESPACES,
  ROLES,
  SECRETS,
  SERVICES,
  WORKLOADS,
} from '../cluster/kinds.ts';
import { ifKnown, look } from '../cluster/lookup.ts';
import { controllerOf, type KubeObject, nameOf, refOf } from '../cluster/metadata.ts';
import { selectorFor } from '../cluster/selectors.ts';
import { readPayload } from '../helm/payload.ts';
import {
  inRelease,
  owningRelease,
  RECORD_LABELS,
  RECORD_METADATA,
  type ReleaseRecord,
  recordOf,
} from '../helm/records.ts';
import { placedIn, type Revision, readRevision, readRevisionFrom } from '../helm/revision.ts';
import type { FileManifest } from '../manifests/files.ts';
import { gather } from '../migrations/io/gather.ts';
import { COMMAND_SETTINGS } from '../migrations/io/settings.ts';
import { manifestOf } from '../migrations/model/declared.ts';
import { DEFAULT_POLICY, POLICY_NAMES, type Policy, policyOf } from '../migrations/model/policy.ts';
import { isRun } from '../migrations/model/run.ts';
import type { Assumptions, Forecast } from '../migrations/report/forecast/forecast.ts';
import { type JobReport, jobReport } from '../migrations/report/forecast/report.ts';
import { forecastUnchanged } from '../migrations/report/forecast/upgrade.ts';
import type { Values } from './check-steps.ts';
import { OWN_NAMESPACE } from './flags.ts';
import { resolveMigration } from './incident.ts';

const OTHER_KINDS: Record<string, Kind> = { ...WORKLOADS, Service: SERVICES, Role: ROLES };

export interface LiveNamespace {
  home: KubeObject;
  manifests: FileManifest[];
  /** The Jobs of each release's revision before, which show what its chart renders anew each time. */
  earlier: FileManifest[];
  /** The deployed record of each release, if the user may read those. */
  records: ReleaseRecord[];
}

export async function readNamespaceAsManifests(cluster: Cluster, namespace: string): Promise<LiveNamespace> {
  const home = await cluster.get(NAMESPACES, { name: namespace });
  if (!home) throw new Error(`namespace ${namespace} does not exist`);
  const asManifest = (kind: string, apiVersion: string, object: KubeObject): FileManifest => ({
    file: 'in the cluster',
    line: 0,
    isFromChart: false,
    object: { ...object, apiVersion, kind },
  });
  const deployed = { namespace, labelSelector: selectorFor({ ...RECORD_LABELS, status: 'deployed' }) };
  const [jobs, secrets = [], ...others] = await Promise.all([
    cluster.list(JOBS, { namespace }),
    cluster.list(RECORD_METADATA, deployed).catch(ignoreStatus(403)),
    ...Object.entries(OTHER_KINDS).map(async ([name, kind]) =>
      ((await cluster.list(kind, { namespace }).catch(ignoreStatus(403))) ?? []).map((each) =>
        asManifest(name, kind.apiVersion, each),
      ),
    ),
  ]);
  const records = secrets.flatMap((secret) => recordOf(secret) ?? []);
  // A Job that a TTL has removed is still declared. So is a hook that a delete policy has.
  const [declared, earlier] = await Promise.all([
    declaredIn(records, ({ release, revision }) => readRevisionFrom(cluster, release, revision)),
    declaredIn(records, ({ release }) => readRevision(cluster, release, 1)),
  ]);
  const live = jobs
    .filter((job) => !controllerOf(job) && !isRun(job))
    .map((job) => ({
      ...manifestOf(job),
      metadata: { ...manifestOf(job).metadata, managedFields: job.metadata.managedFields },
    }));
  const byName = new Map(declared.map((job) => [nameOf(job), job]));
  for (const job of live) {
    // Helm does not write its release on a hook, so only the record tells it.
    const release = owningRelease(byName.get(nameOf(job)) ?? job);
    byName.set(nameOf(job), release ? inRelease(job, release.name) : job);
  }
  const manifests = [
    asManifest('Namespace', 'v1', home),
    ...[...byName.values()].map((job) => asManifest('Job', JOBS.apiVersion, job)),
    ...others.flat(),
  ];
  return { home, manifests, earlier: earlier.map((job) => asManifest('Job', JOBS.apiVersion, job)), records };
}

async function declaredIn(
  records: ReleaseRecord[],
  read: (record: ReleaseRecord) => Promise<Revision | undefined>,
): Promise<Job[]> {
  const jobsOf = async (record: ReleaseRecord): Promise<Job[]> => {
    const { namespace, name } = record.release;
    const revision = ifKnown(await look(read(record)));
    const jobs = placedIn(namespace, [...(revision?.jobs ?? []), ...(revision?.hooks ?? [])]);
    return jobs.map((job) => inRelease({ ...job, metadata: { ...job.metadata, namespace } }, name));
  };
  return (await Promise.all(records.map(jobsOf))).flat();
}

/** By the name of the release. */
export async function readValues(cluster: Cluster, records: ReleaseRecord[]): Promise<Map<string, Values>> {
  const values = new Map<string, Values>();
  for (const { release, secret } of records) {
    const stored = ifKnown(await look(cluster.get(SECRETS, refOf(secret))));
    const payload = stored && ifKnown(await look(readPayload(stored)));
    if (payload) values.set(release.name, { chartValues: payload.chartValues, userValues: payload.userValues });
  }
  return values;
}

/** The policies of an installed jobgate, except where a flag gives another. */
export async function readInstalledPolicy(cluster: Cluster, flags: Policy): Promise<Policy> {
  const installed = await cluster
    .get(WORKLOADS.Deployment, { namespace: OWN_NAMESPACE, name: 'jobgate' })
    .catch(ignoreStatus(403));
  const args = installed?.spec.template.spec.containers?.[0]?.args ?? [];
  const unset = POLICY_NAMES.filter((name) => String(flags[name]) === String(DEFAULT_POLICY[name]));
  const settings = unset.flatMap((name) =>
    args.filter((arg) => arg.startsWith(`--${name}=`)).map((arg) => [`jobgate.io/${name}`, arg.slice(name.length + 3)]),
  );
  return policyOf({ metadata: { annotations: Object.fromEntries(settings) } }, undefined, flags);
}

export function reportOnLiveJobs(
  cluster: Cluster,
  forecasts: Forecast[],
  assumptions: Assumptions,
): Promise<JobReport[]> {
  const settings = { ...COMMAND_SETTINGS, ...assumptions };
  return Promise.all(
    forecasts.map(async (forecast) => {
      const ref = await resolveMigration(cluster, refOf(forecast.object));
      const snapshot = await gather(cluster, ref, settings);
      const isThere = (await cluster.get(metadataOf(JOBS), refOf(forecast.object))) !== undefined;
      return jobReport(forecast, forecastUnchanged(forecast, snapshot, isThere));
    }),
  );
}
