import http, { type ClientRequest, type IncomingMessage } from 'node:http';
import https, { type RequestOptions } from 'node:https';
import { codeOf } from '../basics/errors.ts';
import type { Credentials } from './credentials.ts';
import { ApiError } from './errors.ts';

/** Calls on the wire at once. Watches have connections of their own. */
export const MAX_CONNECTIONS = 32;
/** Calls on the wire or queued for it. Past this a call fails at once, and its review fails open. */
const MAX_PENDING_CALLS = 512;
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

/** HTTP to one API server over kept-alive connections; the library's own calls each open a new one. */
export class Transport {
  readonly #credentials: Credentials;
  readonly #server: URL;
  readonly #protocol: typeof http | typeof https;
  readonly #pool: http.Agent;
  #options?: { value: Promise<RequestOptions>; expires: number };
  #pending = 0;

  constructor(credentials: Credentials) {
    this.#credentials = credentials;
    this.#server = new URL(credentials.getCurrentCluster()?.server ?? '');
    this.#protocol = this.#server.protocol === 'http:' ? http : https;
    this.#pool = new this.#protocol.Agent({ keepAlive: true, maxSockets: MAX_CONNECTIONS, timeout: 60_000 });
  }

  /** Resolves to the body of a 2xx answer. Settles within `timeoutMs`, queueing included. */
  async send(call: Call, timeoutMs: number): Promise<string> {
    if (timeoutMs <= 0) throw new Error('no time was left to ask the API server');
    if (this.#pending >= MAX_PENDING_CALLS) throw new Error('too many calls to the API server are waiting');
    let request: ClientRequest | undefined;
    let timer: NodeJS.Timeout | undefined;
    let isLate = false;
    const timeout = new Promise<never>((_, reject) => {
      timer = setTimeout(() => {
        isLate = true;
        reject(new Error(`the API server did not answer within ${Math.round(timeoutMs)} ms`));
        request?.destroy();
      }, timeoutMs);
    });
    const exchange = async (mayRetry: boolean): Promise<string> => {
      const options = await this.#currentOptions();
      if (isLate) return timeout;
      const attempt = this.#request(call, { ...options, agent: options.agent ?? this.#pool });
      request = attempt;
      try {
        return await readBody(await responseTo(attempt));
      } catch (error) {
        // The server may close an idle connection just as we reuse it.
        if (mayRetry && attempt.reusedSocket && isReset(error)) return exchange(false);
        throw error;
      }
    };
    this.#pending++;
    try {
      return await Promise.race([exchange(call.method === 'GET'), timeout]);
    } finally {
      this.#pending--;
      clearTimeout(timer);
    }
  }

  /** Yields the lines of a long answer, and fails when the server stays silent for `silenceMs`. */
  async *stream(call: Call, silenceMs: number): AsyncGenerator<string> {
    const options = await this.#currentOptions();
    const request = this.#request(call, { ...options, agent: options.agent ?? false });
    const watchdog = setTimeout(() => request.destroy(new Error('the API server went silent')), silenceMs);
    try {
      let partial = '';
      for await (const chunk of (await responseTo(request)).setEncoding('utf8')) {
        watchdog.refresh();
        const lines = `${partial}${chunk}`.split('\n');
        partial = lines.pop() ?? '';
        yield* lines;
      }
    } finally {
      clearTimeout(watchdog);
      request.destroy();
    }
  }

  #request({ method, path, headers, body, signal }: Call, options: RequestOptions): ClientRequest {
    return this.#protocol
      .request(this.#server, {
        ...options,
        method,
        // Rancher serves each cluster below a path of its own.
        path: this.#server.pathname.replace(/\/$/, '') + path,
        headers: {
          ...options.headers,
          ...headers,
          'user-agent': 'jobgate',
          'content-length': Buffer.byteLength(body ?? ''),
        },
        signal,
      })
      .end(body);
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

async function responseTo(request: ClientRequest): Promise<IncomingMessage> {
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    request.on('response', resolve).on('error', reject);
  });
  const status = response.statusCode ?? 0;
  if (status >= 200 && status < 300) return response;
  throw ApiError.fromResponse(status, await readBody(response));
}

function readBody(response: IncomingMessage): Promise<string> {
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
