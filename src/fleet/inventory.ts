import { MalformedError } from '../basics/wire.ts';
import type { Cluster } from '../cluster/client.ts';
import { SECRETS } from '../cluster/kinds.ts';
import { shared } from '../cluster/lookup.ts';
import { formatRef, type NamespacedRef, refOf } from '../cluster/metadata.ts';
import { selectorFor } from '../cluster/selectors.ts';
import { readPayload } from '../helm/payload.ts';
import { RECORD_LABELS, RECORD_METADATA, type ReleaseRecord, recordOf } from '../helm/records.ts';
import { bundleOf } from './bundle.ts';

interface Membership {
  bundle: NamespacedRef;
  deployedAt: number;
}

export interface BundleRelease extends Membership {
  /** The release's newest record. */
  record: ReleaseRecord;
}

/** Finds the Helm releases that belong to Fleet bundles. Of a payload it remembers the bundle and the time, no more. */
export class Inventory {
  readonly #known = new Map<string, Membership | undefined>();

  async releases(cluster: Cluster, namespace?: string): Promise<BundleRelease[]> {
    const seen = new Set<string>();
    const releases: BundleRelease[] = [];
    // Helm deletes the objects of one kind at once, and each of those reviews asks.
    const records = await shared(cluster, `releases ${namespace ?? ''}`, () => newestRecords(cluster, namespace));
    for (const record of records) {
      const version = `${record.uid}/${record.secret.metadata.resourceVersion}`;
      const membership = this.#known.has(version) ? this.#known.get(version) : await readMembership(cluster, record);
      // Kept at once, so that a search which runs out of time brings the next one further.
      this.#known.set(version, membership);
      seen.add(version);
      if (membership) releases.push({ ...membership, record });
    }
    for (const version of this.#known.keys()) if (!seen.has(version)) this.#known.delete(version);
    return releases;
  }

  /** The releases of a bundle, most recently deployed first. */
  async ofBundle(cluster: Cluster, bundle: NamespacedRef): Promise<BundleRelease[]> {
    return (await this.releases(cluster))
      .filter((each) => formatRef(each.bundle) === formatRef(bundle))
      .sort((a, b) => b.deployedAt - a.deployedAt);
  }

  async siblings(cluster: Cluster, bundle: NamespacedRef, release: NamespacedRef): Promise<BundleRelease[]> {
    return (await this.ofBundle(cluster, bundle)).filter(
      ({ record }) => formatRef(record.release) !== formatRef(release),
    );
  }
}

async function newestRecords(cluster: Cluster, namespace?: string): Promise<ReleaseRecord[]> {
  const newest = new Map<string, ReleaseRecord>();
  // Most records are history, which no release is judged by.
  const labelSelector = `${selectorFor(RECORD_LABELS)},status!=superseded`;
  for await (const secret of cluster.each(RECORD_METADATA, { namespace, labelSelector })) {
    const record = recordOf(secret);
    if (!record) continue;
    const key = formatRef(record.release);
    if (record.revision > (newest.get(key)?.revision ?? 0)) newest.set(key, record);
  }
  return [...newest.values()].filter(({ status }) => status !== 'uninstalled');
}

async function readMembership(cluster: Cluster, record: ReleaseRecord): Promise<Membership | undefined> {
  const secret = await cluster.get(SECRETS, refOf(record.secret));
  // A record that cannot be read belongs to no bundle, so nothing is ever done to it.
  const payload = await (secret && readPayload(secret))?.catch((error: unknown) => {
    if (!(error instanceof MalformedError)) throw error;
    return undefined;
  });
  const bundle = payload && bundleOf(payload);
  return bundle && { bundle, deployedAt: payload.deployedAt };
}
