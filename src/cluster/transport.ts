import { setMaxListeners } from 'node:events';
import http, { type ClientRequest } from 'node:http';
import type { ClientHttp2Stream } from 'node:http2';
import https, { type RequestOptions } from 'node:https';
import type { Readable } from 'node:stream';
import PQueue from 'p-queue';
import { codeOf } from '../basics/errors.ts';
import { backoffMs, pause } from '../basics/pause.ts';
import type { Credentials } from './credentials.ts';
import { ApiError } from './errors.ts';
import { Multiplexer } from './multiplexer.ts';

/** Calls on the wire at once. Watches are not among them. */
export const MAX_CONNECTIONS = 32;
/** Only a bound on memory: 32 calls for each review that the listener can hold, which is more than any makes. */
export const MAX_WAITING_CALLS = 8192;
/** The longest pause after a 429 that names none. */
const MAX_BACKOFF_MS = 2000;
const MAX_RESPONSE_BYTES = 32 * 1024 * 1024;
/** Projected tokens and exec plugins rotate their credentials. */
const CREDENTIALS_TTL_MS = 10_000;

export interface Call {
  method: string;
  path: string;
  headers: Record<string, string>;
  body?: string;
  signal?: AbortSignal;
}

interface Answer {
  response: Readable;
  status: number;
  headers: http.IncomingHttpHeaders;
}

/** HTTP to one API server over kept-alive connections; the library's own calls each open a new one. */
export class Transport {
  readonly #credentials: Credentials;
  readonly #server: URL;
  readonly #protocol: typeof http | typeof https;
  readonly #pool: http.Agent;
  /** The pool has a queue of its own, but keeps a call there after its deadline has passed. */
  readonly #connections = new PQueue({ concurrency: MAX_CONNECTIONS });
  readonly #multiplexer: Multiplexer;
  #options?: { value: Promise<RequestOptions>; expires: number };

  constructor(credentials: Credentials) {
    this.#credentials = credentials;
    this.#server = new URL(credentials.getCurrentCluster()?.server ?? '');
    this.#multiplexer = new Multiplexer(this.#server);
    this.#protocol = this.#server.protocol === 'http:' ? http : https;
    this.#pool = new this.#protocol.Agent({ keepAlive: true, maxSockets: MAX_CONNECTIONS, timeout: 60_000 });
  }

  /** Resolves to the body of a 2xx answer. Settles within `timeoutMs`, the wait for a connection and retries included. */
  async send(call: Call, timeoutMs: number): Promise<string> {
    if (timeoutMs <= 0) throw new Error('no time was left to ask the API server');
    if (this.#credentials.isAttended) await this.#currentOptions();
    call.signal?.throwIfAborted();
    const deadline = performance.now() + timeoutMs;
    const ending = new AbortController();
    const { signal } = ending;
    let refusals = 0;
    // Never the 429 itself, which would promise that a write still on the wire was not made.
    const timer = setTimeout(() => {
      const after = refusals > 0 ? ', after HTTP 429' : '';
      ending.abort(new Error(`the API server did not answer within ${Math.round(timeoutMs)} ms${after}`));
    }, timeoutMs);
    const cancel = (): void => ending.abort(call.signal?.reason);
    // Any number of calls may share a signal, which Node would take for a leak.
    if (call.signal) setMaxListeners(0, call.signal);
    call.signal?.addEventListener('abort', cancel);
    try {
      for (;;) {
        try {
          return await this.#exchange({ ...call, signal });
        } catch (error) {
          // A 429 is given before the request is acted on, so even a write may be repeated.
          if (!(error instanceof Throttled)) throw error;
          const waitMs = error.retryAfterMs > 0 ? error.retryAfterMs : backoffMs(refusals, MAX_BACKOFF_MS);
          if (performance.now() + waitMs >= deadline) throw error;
          refusals++;
          await pause(waitMs, signal);
        }
      }
    } finally {
      clearTimeout(timer);
      call.signal?.removeEventListener('abort', cancel);
    }
  }

  /** Yields the lines of a long answer, and fails when the server stays silent for `silenceMs`. */
  async *stream(call: Call, silenceMs: number): AsyncGenerator<string> {
    const options = await this.#currentOptions();
    const isDirect = this.#protocol === https && !options.agent;
    const headers = { ...this.#headersOf(call, options), ':path': this.#pathOf(call) };
    const shared = isDirect ? await this.#multiplexer.open(headers, options, call.signal) : undefined;
    const request = shared ?? this.#request(call, { ...options, agent: options.agent ?? false });
    const watch = (): NodeJS.Timeout =>
      setTimeout(() => (shared?.session ?? request).destroy(new Error('the API server went silent')), silenceMs);
    let watchdog = watch();
    try {
      let partial = '';
      for await (const chunk of (await this.#responseTo(request)).setEncoding('utf8')) {
        // The time that a slow reader takes is not the server's silence.
        clearTimeout(watchdog);
        const lines = `${partial}${chunk}`.split('\n');
        partial = lines.pop() ?? '';
        yield* lines;
        watchdog = watch();
      }
      if (partial) yield partial;
    } finally {
      clearTimeout(watchdog);
      request.destroy();
    }
  }

  async #exchange(call: Call & { signal: AbortSignal }): Promise<string> {
    if (this.#connections.size >= MAX_WAITING_CALLS) throw new Error('too many calls to the API server are waiting');
    const attempt = async (mayRetry: boolean): Promise<string> => {
      const options = await this.#currentOptions();
      call.signal.throwIfAborted();
      const request = this.#request(call, { ...options, agent: options.agent ?? this.#pool });
      try {
        return await readBody(await this.#responseTo(request));
      } catch (error) {
        // The server may close an idle connection just as we reuse it.
        if (mayRetry && request.reusedSocket && isReset(error)) return attempt(false);
        throw error;
      }
    };
    return this.#connections.add(() => attempt(call.method === 'GET'), { signal: call.signal });
  }

  #request(call: Call, options: RequestOptions): ClientRequest {
    const { method, body, signal } = call;
    const headers = { ...this.#headersOf(call, options), 'content-length': Buffer.byteLength(body ?? '') };
    return this.#protocol
      .request(this.#server, { ...options, method, path: this.#pathOf(call), headers, signal })
      .end(body);
  }

  /** Rancher serves each cluster below a path of its own. */
  #pathOf({ path }: Call): string {
    return this.#server.pathname.replace(/\/$/, '') + path;
  }

  #headersOf({ headers }: Call, options: RequestOptions): http.OutgoingHttpHeaders {
    const credentials = 'impersonate-user' in headers ? withoutImpersonation(options.headers) : options.headers;
    return { ...(credentials as object), ...headers, 'user-agent': 'jobgate' };
  }

  async #responseTo(request: ClientRequest | ClientHttp2Stream): Promise<Readable> {
    const { response, status, headers } = await new Promise<Answer>((resolve, reject) => {
      request.on('error', reject).on('close', () => reject(new Error('the API server closed the connection')));
      if ('session' in request)
        request.on('response', (headers) => resolve({ response: request, status: headers[':status'] ?? 0, headers }));
      else
        request.on('response', (response) =>
          resolve({ response, status: response.statusCode ?? 0, headers: response.headers }),
        );
    });
    if (status >= 200 && status < 300) return response;
    // Fresh ones are fetched at the next reading, so a stream of refusals starts no stream of plugins.
    if (status === 401) this.#credentials.forget();
    const error = ApiError.fromResponse(status, await readBody(response));
    throw status === 429 ? new Throttled(error.message, headers['retry-after']) : error;
  }

  #currentOptions(): Promise<RequestOptions> {
    if (!this.#options || this.#options.expires < performance.now()) {
      this.#options = { value: this.#readOptions(), expires: performance.now() + CREDENTIALS_TTL_MS };
    }
    return this.#options.value;
  }

  async #readOptions(): Promise<RequestOptions> {
    const options: RequestOptions = {};
    await this.#credentials.applyToHTTPSOptions(options);
    // Only a proxy needs the library's agent.
    return this.#credentials.getCurrentCluster()?.proxyUrl ? options : { ...options, agent: undefined };
  }
}

/** A 429, with the pause that it asks for, or 0. */
class Throttled extends ApiError {
  readonly retryAfterMs: number;

  constructor(message: string, retryAfter = '') {
    super(429, message);
    // The API server sends seconds. A proxy may send a date.
    this.retryAfterMs =
      (/^\d+$/.test(retryAfter) ? Number(retryAfter) * 1000 : Date.parse(retryAfter) - Date.now()) || 0;
  }
}

/** The groups of a user that the kubeconfig impersonates must not pass to one that a call impersonates. */
function withoutImpersonation(headers: RequestOptions['headers']): object {
  return Object.fromEntries(Object.entries(headers ?? {}).filter(([name]) => !name.startsWith('impersonate-')));
}

function readBody(response: Readable): Promise<string> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let size = 0;
    response.on('data', (chunk: Buffer) => {
      size += chunk.length;
      if (size > MAX_RESPONSE_BYTES) response.destroy(new Error("the API server's answer is over 32 MiB"));
      else chunks.push(chunk);
    });
    response.on('end', () => resolve(Buffer.concat(chunks).toString())).on('error', reject);
  });
}

function isReset(error: unknown): boolean {
  return ['ECONNRESET', 'EPIPE'].includes(codeOf(error));
}
