// What a revision of a Helm release declares. Helm stores the record before it writes any of those objects.
import * as v from 'valibot';
import { checked, MalformedError, optionalString } from '../basics/wire.ts';
import type { Cluster } from '../cluster/client.ts';
import { JOBS, type Job, SECRETS } from '../cluster/kinds.ts';
import { refOf } from '../cluster/metadata.ts';
import { readManifests } from '../manifests/read.ts';
import { readPayload } from './payload.ts';
import type { ReleaseRecord } from './records.ts';

/** An upgrade asks the same few things for each of its Jobs. */
const REMEMBERED_MS = 10_000;
const MAX_REMEMBERED = 50;

const placedSchema = v.object({ metadata: v.object({ name: v.string(), namespace: optionalString }) });

const remembered = new Map<string, Promise<unknown>>();

/** Remembers an answer that cannot change while this revision is being written. A failure is not remembered. */
export function oncePerRevision<T>({ uid }: ReleaseRecord, question: string, ask: () => Promise<T>): Promise<T> {
  const key = `${uid} ${question}`;
  const known = remembered.get(key) as Promise<T> | undefined;
  if (known || remembered.size >= MAX_REMEMBERED) return known ?? ask();
  const answer = ask();
  remembered.set(key, answer);
  const forget = (): boolean => remembered.delete(key);
  answer.then(() => setTimeout(forget, REMEMBERED_MS).unref(), forget);
  return answer;
}

/** Without the hooks, and without the labels and annotations that Helm adds as it writes them. */
export function readDeclaredJobs(cluster: Cluster, record: ReleaseRecord): Promise<Job[]> {
  return oncePerRevision(record, 'jobs', async () => jobsIn(await readDocuments(cluster, record)));
}

/** Fails rather than leave out a Job that cannot be read, since a missing name is taken for a dropped Job. */
export function readDeclaredNames(cluster: Cluster, record: ReleaseRecord, namespace: string): Promise<string[]> {
  return oncePerRevision(record, `names in ${namespace}`, async () => {
    const { manifests, problems } = parseJobs(await readDocuments(cluster, record));
    if (problems.length > 0) throw new MalformedError('its manifest cannot be read');
    return manifests
      .filter(({ object }) => object.kind === 'Job')
      .map(({ object }) => checked(placedSchema, object, 'Job').metadata)
      .filter((job) => (job.namespace || namespace) === namespace)
      .map(({ name }) => name);
  });
}

async function readDocuments(cluster: Cluster, record: ReleaseRecord): Promise<string[]> {
  const secret = await cluster.get(SECRETS, refOf(record.secret));
  if (!secret) throw new Error(`the record of revision ${record.revision} is gone`);
  return (await readPayload(secret)).manifest.split(/^---.*$/m);
}

export function jobsIn(documents: string[]): Job[] {
  return parseJobs(documents)
    .manifests.map(({ object }): unknown => object.kind === 'Job' && object.apiVersion === JOBS.apiVersion && object)
    .filter((object) => v.is(JOBS.schema, object));
}

/** Nothing else is parsed, so a release's Secrets never become objects here. */
function parseJobs(documents: string[]): ReturnType<typeof readManifests> {
  return readManifests(documents.filter((text) => /\bJob\b/.test(text)).join('\n---\n'));
}
