import * as v from 'valibot';
import { checked, jsonObject, MalformedError, optionalString, parseJson } from '../basics/wire.ts';
import type { Credentials } from './credentials.ts';
import { ApiError, hasStatus, ignoreStatus } from './errors.ts';
import { type Kind, metadataOf, PODS } from './kinds.ts';
import { type KubeObject, type Ref, refOf } from './metadata.ts';
import { type Call, Transport } from './transport.ts';

/** Marks jobgate's own updates, which may come from the same user as anyone else's. */
export const FIELD_MANAGER = 'jobgate';

const DEFAULT_TIMEOUT_MS = 30_000;
/** A migration may work for hours without a line of output. */
const FOLLOWED_SILENCE_MS = 24 * 3_600_000;
/**
 * Each further page adds to a review's latency. The long lists are those that background work makes of the whole
 * cluster. Their pages are small, so that each is garbage before V8 would move it to the old generation.
 */
const PAGE_SIZE = { awaited: 500, long: 50 };
const JSON_TYPE = 'application/json';

const pageSchema = v.object({
  metadata: v.object({ continue: optionalString, resourceVersion: optionalString }),
  items: v.nullish(v.array(v.unknown())),
});
const watchEventSchema = v.object({ type: v.string(), object: jsonObject });
const statusSchema = v.object({ code: v.number(), message: v.string() });

export interface Query {
  namespace?: string;
  labelSelector?: string;
  fieldSelector?: string;
}

interface LogQuery {
  container: string;
  /** Of the container's life before its latest restart. */
  previous?: boolean;
  follow?: boolean;
  tailLines?: number;
}

export interface WriteOptions {
  dryRun?: boolean;
  fieldManager?: string;
  subresource?: string;
  /** Lets an apply take fields from other managers. */
  force?: boolean;
}

interface Scope {
  /** On the clock of `performance.now()`. */
  deadline?: number;
  /** How much longer this replica may act as the leader. No call begins or goes on after that. */
  mandateMs?(): number;
  user?: string;
  signal?: AbortSignal;
}

type Parameters = Record<string, string | number | undefined>;

/** The Kubernetes API as raw JSON. Every read is live. Each has a deadline, and is checked against its kind's schema. */
export class Cluster {
  readonly #transport: Transport;
  readonly #scope: Scope;

  private constructor(transport: Transport, scope: Scope) {
    this.#transport = transport;
    this.#scope = scope;
  }

  static connect(credentials: Credentials): Cluster {
    return new Cluster(new Transport(credentials), {});
  }

  /** The same cluster with another deadline, impersonated user or abort signal. */
  with(scope: Scope): Cluster {
    return new Cluster(this.#transport, { ...this.#scope, ...scope });
  }

  within(milliseconds: number): Cluster {
    return this.with({ deadline: performance.now() + milliseconds });
  }

  /** Whether someone is waiting for the answer, as opposed to background work. */
  get hasDeadline(): boolean {
    return this.#scope.deadline !== undefined;
  }

  get remainingMs(): number {
    return this.#scope.deadline === undefined ? DEFAULT_TIMEOUT_MS : this.#scope.deadline - performance.now();
  }

  async getPath<T>(path: string, schema: v.GenericSchema<T>): Promise<T> {
    return checked(schema, await this.#send('GET', path, { accept: JSON_TYPE }), path);
  }

  async get<T extends KubeObject>(kind: Kind<T>, ref: Ref): Promise<T | undefined> {
    const body = await this.#send('GET', pathOf(kind, ref), accepting(kind)).catch(ignoreStatus(404));
    return body === undefined ? undefined : checked(kind.schema, body, kind.plural);
  }

  async *pages<T extends KubeObject>(kind: Kind<T>, query: Query): AsyncGenerator<{ items: T[]; version: string }> {
    const { namespace, ...selectors } = query;
    const limit = namespace || this.hasDeadline ? PAGE_SIZE.awaited : PAGE_SIZE.long;
    let next: string | undefined;
    do {
      const path = pathOf(kind, { namespace }, { ...selectors, limit, continue: next });
      const page = checked(pageSchema, await this.#send('GET', path, accepting(kind, 'List')), kind.plural);
      const items = (page.items ?? []).map((item) => checked(kind.schema, item, kind.plural));
      yield { items, version: page.metadata.resourceVersion ?? '' };
      next = page.metadata.continue || undefined;
    } while (next);
  }

  /** Holds one page in memory at a time. */
  async *each<T extends KubeObject>(kind: Kind<T>, query: Query = {}): AsyncGenerator<T> {
    for await (const { items } of this.pages(kind, query)) yield* items;
  }

  async list<T extends KubeObject>(kind: Kind<T>, query: Query = {}): Promise<T[]> {
    const all: T[] = [];
    for await (const { items } of this.pages(kind, query)) all.push(...items);
    return all;
  }

  async find<T extends KubeObject>(kind: Kind<T>, query: Query, test: (item: T) => boolean): Promise<T | undefined> {
    for await (const item of this.each(kind, query)) if (test(item)) return item;
    return undefined;
  }

  /** One watch connection, which the server ends before `silenceMs` pass. See `follow` for one that lasts. */
  async *watch<T extends KubeObject>(
    kind: Kind<T>,
    { namespace, ...selectors }: Query,
    resourceVersion: string,
    silenceMs: number,
  ): AsyncGenerator<{ version: string; object?: T; isDeleted: boolean }> {
    const timeoutSeconds = Math.max(1, Math.floor((silenceMs * 0.8) / 1000));
    const parameters = { ...selectors, watch: 1, allowWatchBookmarks: 1, resourceVersion, timeoutSeconds };
    const call = this.#call('GET', pathOf(kind, { namespace }, parameters), accepting(kind));
    for await (const line of this.#transport.stream(call, silenceMs)) {
      const { type, object } = checked(watchEventSchema, parseJson(line, 'a watch event'), 'event');
      if (type === 'ERROR') {
        const { code, message } = checked(statusSchema, object, 'status');
        throw new ApiError(code, message);
      }
      const version = checked(pageSchema, { metadata: object.metadata }, 'event').metadata.resourceVersion ?? '';
      const changed = type === 'BOOKMARK' ? undefined : checked(kind.schema, object, kind.plural);
      yield { version, object: changed, isDeleted: type === 'DELETED' };
    }
  }

  /** The lines of one container's log. */
  logs(pod: Ref, { container, previous, follow, tailLines }: LogQuery): AsyncGenerator<string> {
    const parameters = {
      container,
      tailLines,
      previous: previous ? 'true' : undefined,
      follow: follow ? 'true' : undefined,
    };
    const call = this.#call('GET', pathOf(PODS, { ...pod, subresource: 'log' }, parameters), { accept: '*/*' });
    return this.#transport.stream(call, follow ? FOLLOWED_SILENCE_MS : this.remainingMs);
  }

  create<T extends KubeObject>(kind: Kind<T>, object: KubeObject & object, options: WriteOptions = {}): Promise<T> {
    return this.#write('POST', JSON_TYPE, kind, { namespace: refOf(object).namespace }, object, options);
  }

  update<T extends KubeObject>(kind: Kind<T>, object: T, options: WriteOptions = {}): Promise<T> {
    return this.#write('PUT', JSON_TYPE, kind, refOf(object), object, options);
  }

  /** A merge patch that fails with 409 if the object has changed since it was read. */
  patch<T extends KubeObject>(
    kind: Kind<T>,
    object: KubeObject,
    changes: Partial<KubeObject> & Record<string, unknown>,
    options: WriteOptions = {},
  ): Promise<T> {
    const patch = { ...changes, metadata: { ...changes.metadata, resourceVersion: object.metadata.resourceVersion } };
    return this.#write('PATCH', 'application/merge-patch+json', kind, refOf(object), patch, options);
  }

  /** Patches this very object, whatever its version. One that is gone or replaced is no error. */
  async amend(
    kind: Kind,
    object: KubeObject,
    changes: { metadata?: object; status?: object },
    options?: WriteOptions,
  ): Promise<void> {
    const metadata = { ...changes.metadata, uid: object.metadata.uid };
    await this.patch(kind, { metadata: refOf(object) }, { ...changes, metadata }, options).catch(ignoreGone);
  }

  mark(kind: Kind, object: KubeObject, metadata: object): Promise<void> {
    return this.amend(kind, object, { metadata });
  }

  /** A strategic merge patch of this very object, which can take one item out of a list whatever else has changed. */
  async merge(kind: Kind, object: KubeObject, changes: object): Promise<void> {
    const patch = { ...changes, metadata: { uid: object.metadata.uid } };
    const type = 'application/strategic-merge-patch+json';
    await this.#write('PATCH', type, metadataOf(kind), refOf(object), patch, {}).catch(ignoreGone);
  }

  /** A server-side apply, which fails with 409 rather than take a field from another manager. */
  apply<T extends KubeObject>(kind: Kind<T>, object: { metadata: Partial<Ref> }, options: WriteOptions): Promise<T> {
    return this.#write('PATCH', 'application/apply-patch+yaml', kind, object.metadata, object, options);
  }

  /** Deletes this very object, never a later one of its name. Resolves to false if it was gone already. */
  async delete(kind: Kind, object: KubeObject, { ifUnchanged = false, atOnce = false } = {}): Promise<boolean> {
    const { uid, resourceVersion } = object.metadata;
    if (!uid) throw new MalformedError(`cannot delete one of ${kind.plural} without its UID`);
    const body = {
      propagationPolicy: 'Background',
      gracePeriodSeconds: atOnce ? 0 : undefined,
      preconditions: ifUnchanged ? { uid, resourceVersion } : { uid },
    };
    const headers = { accept: JSON_TYPE, 'content-type': JSON_TYPE };
    const answer = await this.#send('DELETE', pathOf(kind, refOf(object)), headers, body).catch(ignoreStatus(404));
    return answer !== undefined;
  }

  async #write<T extends KubeObject>(
    method: string,
    contentType: string,
    kind: Kind<T>,
    ref: Partial<Ref>,
    body: object,
    { dryRun, fieldManager = FIELD_MANAGER, subresource, force }: WriteOptions,
  ): Promise<T> {
    const path = pathOf(
      kind,
      { ...ref, subresource },
      { fieldManager, dryRun: dryRun ? 'All' : undefined, force: force ? 'true' : undefined },
    );
    const headers = { ...accepting(kind), 'content-type': contentType };
    return checked(kind.schema, await this.#send(method, path, headers, body), kind.plural);
  }

  async #send(method: string, path: string, headers: Call['headers'], body?: object): Promise<unknown> {
    const call = { ...this.#call(method, path, headers), body: body && JSON.stringify(body) };
    const mandateMs = this.#scope.mandateMs?.() ?? Number.POSITIVE_INFINITY;
    if (mandateMs <= 0) throw new Error('this replica no longer leads');
    const answer = await this.#transport.send(call, Math.min(this.remainingMs, mandateMs));
    return parseJson(answer, "the API server's answer");
  }

  #call(method: string, path: string, headers: Call['headers']): Call {
    const { user, signal } = this.#scope;
    return { method, path, signal, headers: user ? { ...headers, 'impersonate-user': user } : headers };
  }
}

/** A UID that differs is refused as invalid, but so is a write that an admission policy denies. */
function ignoreGone(error: unknown): undefined {
  const isReplaced = hasStatus(error, 422) && error.message.includes('metadata.uid: Invalid value');
  if (!isReplaced && !hasStatus(error, 404)) throw error;
}

function accepting(kind: Kind, suffix: 'List' | '' = ''): Call['headers'] {
  const partial = `${JSON_TYPE};as=PartialObjectMetadata${suffix};g=meta.k8s.io;v=v1`;
  return { accept: kind.metadataOnly ? partial : JSON_TYPE };
}

export function apiPath(apiVersion: string): string {
  return joinSegments([apiVersion === 'v1' ? 'api' : 'apis', ...apiVersion.split('/', 2)]);
}

function pathOf(kind: Kind, target: Partial<Ref> & { subresource?: string }, parameters: Parameters = {}): string {
  const { namespace, name, subresource } = target;
  const segments = [...(namespace ? ['namespaces', namespace] : []), kind.plural, name, subresource];
  const query = new URLSearchParams();
  for (const [key, value] of Object.entries(parameters)) if (value !== undefined) query.set(key, String(value));
  const path = apiPath(kind.apiVersion) + joinSegments(segments.filter((segment) => segment !== undefined));
  return query.size > 0 ? `${path}?${query}` : path;
}

/** The API server decodes a path before it routes it, so escaping alone would not keep a name in its segment. */
function joinSegments(segments: string[]): string {
  const invalid = segments.find((segment) => /^\.{0,2}$|[/%]|\p{Surrogate}/u.test(segment));
  if (invalid !== undefined) throw new MalformedError(`${JSON.stringify(invalid)} is not a valid name`);
  return segments.map((segment) => `/${encodeURIComponent(segment)}`).join('');
}
