// What a revision of a Helm release declares. Helm stores the record before it writes any of those objects.

import { LRUCache } from 'lru-cache';
import * as v from 'valibot';
import { optionalString } from '../basics/wire.ts';
import type { Cluster } from '../cluster/client.ts';
import { ApiError, ignoreStatus } from '../cluster/errors.ts';
import {
  CONFIG_MAPS,
  type ConfigMap,
  JOBS,
  type Job,
  type Kind,
  kind,
  metadataOf,
  SECRETS,
  type Secret,
} from '../cluster/kinds.ts';
import { shared } from '../cluster/lookup.ts';
import { formatRef, type KubeObject, labelOf, type NamespacedRef, nameOf, refOf } from '../cluster/metadata.ts';
import { selectorFor } from '../cluster/selectors.ts';
import { readManifests } from '../manifests/read.ts';
import { readPayload } from './payload.ts';
import {
  modifiedAt,
  owningRelease,
  RECORD_LABELS,
  RECORD_METADATA,
  type ReleaseRecord,
  readRecords,
  recordName,
  recordOf,
  releaseNameOf,
} from './records.ts';

const HELM_RELEASES = kind('helm.toolkit.fluxcd.io/v2', 'helmreleases', {
  spec: v.object({ storageNamespace: optionalString }),
  status: v.nullish(
    v.object({ history: v.nullish(v.array(v.object({ status: v.string(), lastDeployed: v.string() }))) }),
  ),
});

/** The part of a record that never changes. */
interface Declared {
  /** When the release was installed. Upgrades and rollbacks keep this, and a new installation does not. */
  installedAt: string;
  isRollback: boolean;
  /** Without the labels and annotations that Helm adds as it writes them. */
  jobs: Job[];
  hooks: Job[];
}

export type Revision = ReleaseRecord & Declared;

/** By the record's UID. A deployment asks about the same record for each of its Jobs and workloads. */
const remembered = new LRUCache<string, Promise<Declared>>({ max: 50, ttl: 10_000, ttlAutopurge: true });

/** Where the records of an object's release are. */
export async function locateRelease(cluster: Cluster, object: KubeObject): Promise<NamespacedRef | undefined> {
  const name = releaseNameOf(object);
  const owner = helmReleaseOf(object);
  if (!name) return undefined;
  if (!owner) return owningRelease(object) ?? { ...refOf(object), name };
  // Flux keeps a release's records beside the HelmRelease, not beside what it installs.
  const helmRelease = await cluster.get(HELM_RELEASES, owner).catch(ignoreStatus(403));
  return { namespace: helmRelease?.spec.storageNamespace || owner.namespace, name };
}

/** When the first upgrade began that has failed since the last deployed one. Flux says so without Helm's records. */
export async function readFailingSince(cluster: Cluster, object: KubeObject): Promise<number | undefined> {
  const owner = helmReleaseOf(object);
  const helmRelease = owner && (await cluster.get(HELM_RELEASES, owner).catch(ignoreStatus(403)));
  const newestFirst = helmRelease?.status?.history ?? [];
  const first = newestFirst[newestFirst.findIndex(({ status }) => status !== 'failed') - 1];
  return first && Date.parse(first.lastDeployed);
}

function helmReleaseOf(object: KubeObject): NamespacedRef | undefined {
  const [name, namespace] = ['name', 'namespace'].map((key) => labelOf(object, `helm.toolkit.fluxcd.io/${key}`));
  return name && namespace ? { namespace, name } : undefined;
}

/** Helm does not write its release on a hook, and a chart need not. So the namespace's newest records are searched. */
export async function findRevisionOfHook(cluster: Cluster, hook: KubeObject): Promise<Revision | undefined> {
  const query = {
    namespace: refOf(hook).namespace,
    labelSelector: `${selectorFor(RECORD_LABELS)},status notin (superseded)`,
  };
  const records = (await cluster.list(RECORD_METADATA, query)).flatMap((secret) => recordOf(secret) ?? []);
  for (const { release } of records.sort((a, b) => modifiedAt(b) - modifiedAt(a))) {
    const revision = await readRevision(cluster, release);
    if (revision?.hooks.some((each) => nameOf(each) === nameOf(hook))) return revision;
  }
  return undefined;
}

/** Nothing, if the release is not installed. `back` counts revisions from the newest. */
export async function readRevision(cluster: Cluster, release: NamespacedRef, back = 0): Promise<Revision | undefined> {
  for (const store of [SECRETS, CONFIG_MAPS]) {
    const records = await shared(cluster, `${store.plural} of ${formatRef(release)}`, () =>
      readRecords(cluster, release, store),
    );
    const record = records[back];
    if (record) return record.status.startsWith('uninstall') ? undefined : withDeclared(cluster, record, store);
  }
  return undefined;
}

/** The newest revision, for a review, which may not list. It is found by name, from one that is known. */
export async function readRevisionFrom(
  cluster: Cluster,
  release: NamespacedRef,
  known: number,
): Promise<Revision | undefined> {
  for (const store of [SECRETS, CONFIG_MAPS]) {
    const read = async (revision: number): Promise<ReleaseRecord | undefined> => {
      const stored = await cluster.get(metadataOf(store), { ...release, name: recordName(release.name, revision) });
      return stored && recordOf(stored);
    };
    let [newest, next] = await Promise.all([read(known), read(known + 1)]);
    for (; next; next = await read(next.revision + 1)) newest = next;
    if (newest) return withDeclared(cluster, newest, store);
  }
  return undefined;
}

async function withDeclared(
  cluster: Cluster,
  record: ReleaseRecord,
  store: Kind<ConfigMap | Secret>,
): Promise<Revision> {
  let declared = remembered.get(record.uid);
  if (!declared) {
    declared = readDeclared(cluster, record, store);
    remembered.set(record.uid, declared);
    declared.catch(() => remembered.delete(record.uid));
  }
  return { ...record, ...(await declared) };
}

async function readDeclared(
  cluster: Cluster,
  record: ReleaseRecord,
  store: Kind<ConfigMap | Secret>,
): Promise<Declared> {
  const stored = await cluster.get(store, refOf(record.secret));
  if (!stored) throw new ApiError(409, `the record of revision ${record.revision} is gone`);
  // A Secret holds the same text as a ConfigMap, in one more layer of base64.
  const secret = store === SECRETS ? stored : { ...stored, data: { release: btoa(stored.data?.release ?? '') } };
  const {
    namespace = record.release.namespace,
    installedAt,
    isRollback,
    manifest,
    hookManifests,
  } = await readPayload(secret);
  // A Job anywhere may name this release, and must not be given the spec of one that belongs elsewhere.
  const placed = (documents: string[]): Job[] =>
    jobsIn(documents).map((job) => ({
      ...job,
      metadata: { ...job.metadata, namespace: job.metadata.namespace || namespace },
    }));
  return {
    installedAt: String(installedAt),
    isRollback,
    jobs: placed(manifest.split(/^---.*$/m)),
    hooks: placed(hookManifests),
  };
}

/** Nothing else is parsed, so a release's Secrets never become objects here. */
export function jobsIn(documents: string[]): Job[] {
  return readManifests(documents.filter((text) => /\bJob\b/.test(text)).join('\n---\n'))
    .manifests.map(({ object }): unknown => object.kind === 'Job' && object.apiVersion === JOBS.apiVersion && object)
    .filter((object) => v.is(JOBS.schema, object));
}

/** Those of a revision's Jobs that go into this namespace. */
export function placedIn(namespace: string, jobs: Job[]): Job[] {
  return jobs.filter(({ metadata }) => metadata.namespace === namespace);
}
