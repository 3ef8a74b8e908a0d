// jobgate watches two kinds in each enabled namespace. A TLS connection for each watch would outweigh all else that it
// keeps in memory, so watches share HTTP/2 connections.

import { once } from 'node:events';
import { type ClientHttp2Session, type ClientHttp2Stream, connect, type OutgoingHttpHeaders } from 'node:http2';
import type { RequestOptions } from 'node:https';
import { isIP } from 'node:net';
import { connect as connectTls } from 'node:tls';

/** The least that a server should allow. A connection takes no more in its life, so new credentials come into use. */
const STREAMS_PER_CONNECTION = 100;
const CONNECTING_MS = 10_000;

interface Connection {
  /** Resolves to nothing if the server does not speak HTTP/2. */
  session: Promise<ClientHttp2Session | undefined>;
  taken: number;
  open: number;
}

export class Multiplexer {
  readonly #server: URL;
  #current?: Connection;

  constructor(server: URL) {
    this.#server = server;
  }

  async open(
    headers: OutgoingHttpHeaders,
    options: RequestOptions,
    signal?: AbortSignal,
  ): Promise<ClientHttp2Stream | undefined> {
    if (!this.#current || this.#current.taken >= STREAMS_PER_CONNECTION)
      this.#current = { session: this.#connect(options), taken: 0, open: 0 };
    const connection = this.#current;
    const retire = (): void => {
      if (this.#current === connection) this.#current = undefined;
    };
    connection.taken++;
    connection.open++;
    try {
      const session = await connection.session;
      return session?.request(headers, { signal }).on('close', () => {
        if (--connection.open > 0) return;
        retire();
        session.close();
      });
    } catch (error) {
      retire();
      throw error;
    }
  }

  async #connect({
    ca,
    cert,
    key,
    servername,
    rejectUnauthorized,
    allowPartialTrustChain,
  }: RequestOptions): Promise<ClientHttp2Session | undefined> {
    const host = this.#server.hostname.replace(/^\[|\]$/g, '');
    const socket = connectTls({
      ...{ ca, cert, key, rejectUnauthorized, allowPartialTrustChain },
      host,
      port: Number(this.#server.port || 443),
      servername: servername ?? (isIP(host) ? undefined : host),
      ALPNProtocols: ['h2', 'http/1.1'],
    }).setKeepAlive(true, 30_000);
    try {
      await once(socket, 'secureConnect', { signal: AbortSignal.timeout(CONNECTING_MS) });
    } finally {
      if (socket.alpnProtocol !== 'h2') socket.destroy();
    }
    // Each of its streams reports an error of the session.
    return socket.destroyed
      ? undefined
      : connect(this.#server, { createConnection: () => socket }).on('error', () => {});
  }
}
