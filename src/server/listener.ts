import { timingSafeEqual } from 'node:crypto';
import type { Server } from 'node:https';
import { TLSSocket } from 'node:tls';
import Fastify, { type FastifyError, type FastifyInstance, type FastifyReply, type FastifyRequest } from 'fastify';
import duration from 'parse-duration';
import { requestOf } from '../admission/request.ts';
import { type Declaration, routeOf, tokenFor } from '../admission/rule.ts';
import { MalformedError } from '../basics/wire.ts';
import type { Identity } from '../certs/identity.ts';
import { BodyBudget, parseBody, RejectedError } from './body.ts';
import { envelopeOf } from './envelope.ts';
import * as limits from './limits.ts';
import { type ActiveRule, review, type Surroundings } from './reviewer.ts';

interface Route {
  Params: { token?: string };
  Querystring: { timeout?: string | string[] };
}

const MESSAGES: Record<string, string> = {
  FST_ERR_CTP_BODY_TOO_LARGE: 'the body is over 7 MiB',
  FST_ERR_CTP_INVALID_MEDIA_TYPE: 'the Content-Type must be application/json',
};

/** The HTTPS server. It never logs or repeats a URL, because a URL holds the token. */
export class Listener {
  readonly #app: FastifyInstance<Server>;
  readonly #surroundings: Surroundings;
  readonly #clientCa?: string;
  /** Apart, so that a stranger cannot use up the API server's. */
  readonly #budgets = { trusted: new BodyBudget(), untrusted: new BodyBudget() };
  #token?: string;
  #isLeaving = false;

  constructor(rules: ActiveRule[], identity: Identity, clientCa: string | undefined, surroundings: Surroundings) {
    this.#surroundings = surroundings;
    this.#clientCa = clientCa;
    this.#token = identity.token;
    this.#app = Fastify({
      https: {
        cert: identity.cert,
        key: identity.key,
        ca: clientCa,
        requestCert: clientCa !== undefined,
        rejectUnauthorized: false,
        handshakeTimeout: limits.REQUEST_TIMEOUT_MS,
        headersTimeout: limits.REQUEST_TIMEOUT_MS,
        connectionsCheckingInterval: 1000,
      },
      bodyLimit: limits.MAX_BODY_BYTES,
      requestTimeout: limits.REQUEST_TIMEOUT_MS,
      keepAliveTimeout: limits.KEEP_ALIVE_MS,
      // A review that arrives on an open connection while we drain still deserves its answer.
      return503OnClosing: false,
    });
    this.#app.server.maxConnections = limits.MAX_CONNECTIONS;
    this.#route(rules);
  }

  /** Resolves to the URL it listens on. */
  listen(host: string, port: number): Promise<string> {
    return this.#app.listen({ host, port });
  }

  /** New connections get the new certificate. Open ones go on. */
  use({ cert, key, token }: Identity): void {
    this.#app.server.setSecureContext({ cert, key, ca: this.#clientCa });
    this.#token = token;
  }

  /** From now on each answer ends its connection, so the API server moves to another replica between reviews. */
  leave(): void {
    this.#isLeaving = true;
  }

  /** Answers what has begun, then closes. */
  async close(): Promise<void> {
    const { server } = this.#app;
    // A connection that was busy when the server closed would otherwise idle out its keep-alive time.
    const sweep = setInterval(() => server.closeIdleConnections(), 100);
    const cutOff = setTimeout(() => server.closeAllConnections(), limits.REQUEST_TIMEOUT_MS);
    await this.#app.close();
    clearInterval(sweep);
    clearTimeout(cutOff);
  }

  #route(rules: ActiveRule[]): void {
    const app = this.#app;
    app.removeAllContentTypeParsers();
    app.addContentTypeParser('application/json', { parseAs: 'buffer' }, (_, body, done) => done(null, body));
    app.setErrorHandler((error: FastifyError, _, reply) => this.#fail(error, reply));
    app.addHook<Route>('onRequest', (request, _, done) => {
      if (request.is404) {
        const routes = rules.map(({ rule }) => routeOf(rule.declaration)).join(', ');
        throw new RejectedError(404, `no such route; POST a review to one of ${routes}`);
      }
      done();
    });
    for (const active of rules) {
      const { declaration } = active.rule;
      const onRequest = (request: FastifyRequest<Route>, reply: FastifyReply, done: () => void): void => {
        this.#reserve(declaration, request, reply);
        done();
      };
      for (const path of [routeOf(declaration), `${routeOf(declaration)}/:token`]) {
        app.post<Route>(path, { onRequest }, (request, reply) => this.#answer(active, request, reply));
      }
    }
  }

  #reserve(declaration: Declaration, request: FastifyRequest<Route>, reply: FastifyReply): void {
    const isChunked = request.headers['transfer-encoding'] !== undefined;
    const bytes = isChunked ? limits.MAX_BODY_BYTES : Number(request.headers['content-length'] ?? 0);
    // Fastify refuses a larger one without reading it.
    if (bytes <= limits.SMALL_BODY_BYTES || bytes > limits.MAX_BODY_BYTES) return;
    reply.raw.once(
      'close',
      this.#budgets[this.#isTrusted(declaration, request) ? 'trusted' : 'untrusted'].reserve(bytes),
    );
  }

  async #answer(active: ActiveRule, http: FastifyRequest<Route>, reply: FastifyReply): Promise<string> {
    if (!Buffer.isBuffer(http.body) || http.body.length === 0) throw new MalformedError('the body is empty');
    const request = requestOf(parseBody(http.body));
    const hangUp = new AbortController();
    reply.raw.once('close', () => reply.raw.writableEnded || hangUp.abort(new Error('the caller has gone')));
    const caller = {
      signal: hangUp.signal,
      isTrusted: this.#isTrusted(active.rule.declaration, http),
      timeoutMs: duration(String(http.query.timeout)) ?? undefined,
    };
    const verdict = await review(active, request, caller, this.#surroundings);
    reply.type('application/json');
    if (this.#isLeaving) reply.header('connection', 'close');
    return envelopeOf(request.uid, verdict);
  }

  #isTrusted(declaration: Declaration, { params, socket }: FastifyRequest<Route>): boolean {
    // Node calls a resumed TLS 1.3 session authorized even if it never had a certificate.
    if (socket instanceof TLSSocket && socket.authorized && socket.getPeerCertificate()?.raw) return true;
    if (!this.#token) return false;
    const [given, token] = [Buffer.from(params.token ?? ''), Buffer.from(tokenFor(declaration, this.#token))];
    return given.length === token.length && timingSafeEqual(given, token);
  }

  /** Under `failurePolicy: Ignore` any HTTP error admits the write, where `allowed: false` would fail it. */
  #fail(error: FastifyError, reply: FastifyReply): void {
    const { metrics, log } = this.#surroundings;
    const code = error instanceof MalformedError ? 400 : (error.statusCode ?? 500);
    const message = code === 500 ? 'internal error; see the log of jobgate' : (MESSAGES[error.code] ?? error.message);
    metrics.httpErrors.inc({ code });
    if (code === 500) log.error({ stack: error.stack }, 'internal error; the write is admitted unchecked');
    else log.warn({ code }, message.slice(0, 1024));
    reply.code(code).send({ code, message });
  }
}
