import type { Cluster } from '../cluster/client.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { JOBS, type Job, type Kind, NAMESPACES, QUOTAS, ROLES, SERVICES, WORKLOADS } from '../cluster/kinds.ts';
import { ABSENT, ifKnown, look } from '../cluster/lookup.ts';
import { controllerOf, type KubeObject, refOf } from '../cluster/metadata.ts';
import { selectorFor } from '../cluster/selectors.ts';
import { readDeclaredJobs } from '../helm/declared.ts';
import {
  inRelease,
  owningRelease,
  RECORD_LABELS,
  RECORD_METADATA,
  type ReleaseRecord,
  recordOf,
} from '../helm/records.ts';
import type { FileManifest } from '../manifests/files.ts';
import { DEFAULT_POLICY, POLICY_NAMES, type Policy, policyOf } from '../migrations/decide/policy.ts';
import { lookUpRelease, readLineage } from '../migrations/io/observe.ts';
import { decode, manifestOf } from '../migrations/model/codec.ts';
import { newestFirst } from '../migrations/model/lineage.ts';
import { readWithoutPods } from '../migrations/model/members.ts';
import type { Forecast } from '../migrations/report/forecast/forecast.ts';
import { type JobReport, jobReport } from '../migrations/report/forecast/report.ts';
import { forecastUnchanged } from '../migrations/report/forecast/upgrade.ts';
import { OWN_NAMESPACE } from './flags.ts';

const OTHER_KINDS: Record<string, Kind> = { ...WORKLOADS, Service: SERVICES, Role: ROLES, ResourceQuota: QUOTAS };

export interface LiveNamespace {
  home: KubeObject;
  manifests: FileManifest[];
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
  // A Job that a TTL has removed is still declared. For one that is there, the newest of its name counts.
  const declared = (await Promise.all(records.map((record) => declaredIn(cluster, record)))).flat();
  const standalone = jobs.filter((job) => !controllerOf(job));
  const live = standalone
    .map(readWithoutPods)
    .sort(newestFirst)
    .toReversed()
    .map(({ job }) => manifestOf(job));
  const byName = new Map([...declared, ...live].map((job) => [decode(job).declaredName, job]));
  const manifests = [
    asManifest('Namespace', 'v1', home),
    ...[...byName.values()].map((job) => asManifest('Job', JOBS.apiVersion, job)),
    ...others.flat(),
  ];
  return { home, manifests, records };
}

async function declaredIn(cluster: Cluster, record: ReleaseRecord): Promise<Job[]> {
  const { namespace, name } = record.release;
  const jobs = (ifKnown(await look(readDeclaredJobs(cluster, record))) ?? []).filter(
    ({ metadata }) => (metadata.namespace || namespace) === namespace,
  );
  return jobs.map((job) => inRelease({ ...job, metadata: { ...job.metadata, namespace } }, name));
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

export function reportOnLiveJobs(cluster: Cluster, forecasts: Forecast[], sidecars: string[]): Promise<JobReport[]> {
  return Promise.all(
    forecasts.map(async (forecast) => {
      const [lineage, release] = await Promise.all([
        readLineage(cluster, refOf(forecast.object), { sidecars, withDeclared: true }),
        owningRelease(forecast.object) && lookUpRelease(cluster, forecast.object),
      ]);
      return jobReport(forecast, forecastUnchanged(forecast, lineage, release?.records ?? ABSENT));
    }),
  );
}
