// What a revision of a Helm release declares. Helm stores the record before it writes any of those objects.
import * as v from 'valibot';
import type { Cluster } from '../cluster/client.ts';
import { JOBS, type Job, SECRETS } from '../cluster/kinds.ts';
import { refOf } from '../cluster/metadata.ts';
import { readManifests } from '../manifests/read.ts';
import { readPayload } from './payload.ts';
import type { ReleaseRecord } from './records.ts';

/** An upgrade asks the same few things for each of its Jobs. */
const REMEMBERED_MS = 10_000;
const MAX_REMEMBERED = 50;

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
  return oncePerRevision(record, 'jobs', () => read(cluster, record));
}

async function read(cluster: Cluster, record: ReleaseRecord): Promise<Job[]> {
  const secret = await cluster.get(SECRETS, refOf(record.secret));
  if (!secret) throw new Error(`the record of revision ${record.revision} is gone`);
  return jobsIn((await readPayload(secret)).manifest.split(/^---.*$/m));
}

/** Nothing else is parsed, so a release's Secrets never become objects here. */
export function jobsIn(documents: string[]): Job[] {
  return readManifests(documents.filter((text) => /\bJob\b/.test(text)).join('\n---\n'))
    .manifests.map(({ object }): unknown => object.kind === 'Job' && object.apiVersion === JOBS.apiVersion && object)
    .filter((object) => v.is(JOBS.schema, object));
}
