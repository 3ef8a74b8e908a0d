import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import type { Registry } from 'prom-client';
import { REQUEST_TIMEOUT_MS } from './limits.ts';

const MAX_CONNECTIONS = 64;

export interface Health {
  /** Why this replica should get no traffic. */
  unreadyBecause?: string;
}

/** Plain HTTP for probes and Prometheus. */
export async function listenForOps(host: string, port: number, health: Health, registry: Registry): Promise<Server> {
  const timeouts = { requestTimeout: REQUEST_TIMEOUT_MS, connectionsCheckingInterval: 1000 };
  const server = createServer(timeouts, (request, response) => {
    const send = (code: number, text: string, type = 'text/plain'): void => {
      response.writeHead(code, { 'content-type': type }).end(text);
    };
    const path = request.url?.split('?')[0];
    if (path === '/healthz') send(200, 'ok\n');
    else if (path === '/readyz') send(health.unreadyBecause ? 503 : 200, `${health.unreadyBecause ?? 'ok'}\n`);
    else if (path !== '/metrics') send(404, 'no such route; try /healthz, /readyz or /metrics\n');
    else {
      registry.metrics().then(
        (text) => send(200, text, registry.contentType),
        () => send(500, 'could not collect the metrics\n'),
      );
    }
  });
  server.maxConnections = MAX_CONNECTIONS;
  await once(server.listen(port, host), 'listening');
  return server;
}
