// What a revision of a Helm release declares. Helm stores the record before it writes any of those objects.
import * as v from 'valibot';
import type { Cluster } from '../cluster/client.ts';
import { JOBS, type Job, SECRETS } from '../cluster/kinds.ts';
import { refOf } from '../cluster/metadata.ts';
import { readManifests } from '../manifests/read.ts';
import { readPayload } from './payload.ts';
import type { ReleaseRecord } from './records.ts';

/** One upgrade asks about two revisions, once for each of its Jobs. */
const REMEMBERED_MS = 30_000;
const MAX_REMEMBERED = 20;

/** By the record's UID. Its manifest never changes. */
const remembered = new Map<string, Promise<Job[]>>();

/** Without the hooks, and without the labels and annotations that Helm adds as it writes them. */
export function readDeclaredJobs(cluster: Cluster, record: ReleaseRecord): Promise<Job[]> {
  const { uid } = record;
  const known = remembered.get(uid);
  if (known) return known;
  const reading = read(cluster, record);
  if (remembered.size >= MAX_REMEMBERED) return reading;
  remembered.set(uid, reading);
  const forget = (): boolean => remembered.get(uid) === reading && remembered.delete(uid);
  reading.then(() => setTimeout(forget, REMEMBERED_MS).unref(), forget);
  return reading;
}

async function read(cluster: Cluster, record: ReleaseRecord): Promise<Job[]> {
  const secret = await cluster.get(SECRETS, refOf(record.secret));
  if (!secret) throw new Error(`the record of revision ${record.revision} is gone`);
  // Nothing else is parsed, so the release's Secrets never become objects here.
  const documents = (await readPayload(secret)).manifest.split(/^---.*$/m).filter((text) => /\bJob\b/.test(text));
  return readManifests(documents.join('\n---\n'))
    .manifests.map(({ object }): unknown => object.kind === 'Job' && object.apiVersion === JOBS.apiVersion && object)
    .filter((object) => v.is(JOBS.schema, object));
}
