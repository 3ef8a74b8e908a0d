import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { Agent, createServer, request } from 'node:https';
import { join } from 'node:path';
import { fromFiles } from '../../src/cluster/credentials.ts';
import { CLI } from '../../src/sandbox/paths.ts';
import type { Bed } from './bed.ts';

/** Takes a call in hand. `forward` passes it on, and runs `instead` in place of relaying the answer, if given. */
export type Fault = (call: IncomingMessage, answer: ServerResponse, forward: (instead?: () => void) => void) => unknown;

/** Stands between jobgate and the sandbox's API server, on loopback, and misbehaves on request. */
export async function startProxy(bed: Bed) {
  const read = (file) => readFileSync(join(bed.sandbox.folder, file));
  const agent = new Agent({ keepAlive: true, ca: read('ca.crt') });
  const proxy = { kubeconfig: '', fault: undefined as Fault | undefined };
  const server = createServer({ cert: read('tls.crt'), key: read('tls.key') }, (call, answer) => {
    const forward = (instead) => {
      const { method, headers, url: path } = call;
      const upstream = request(bed.sandbox.controlPlane.server, { method, headers, path, agent }, (response) => {
        if (instead) return void response.resume().on('end', instead);
        answer.writeHead(response.statusCode, response.headers).flushHeaders();
        response.on('error', () => answer.destroy()).pipe(answer);
      });
      answer.on('close', () => answer.writableEnded || upstream.destroy());
      call.pipe(upstream.on('error', () => answer.destroy()));
    };
    if (proxy.fault) proxy.fault(call, answer, forward);
    else forward(undefined);
  });
  server.keepAliveTimeout = 120_000;
  await once(server.listen(0, '127.0.0.1'), 'listening');
  bed.onStop(() => {
    server.close().closeAllConnections();
    agent.destroy();
  });
  const { port } = server.address();
  const { token } = fromFiles([bed.sandbox.kubeconfig]).getCurrentUser();
  proxy.kubeconfig = bed.sandbox.controlPlane.writeKubeconfig(
    `proxy-${port}.kubeconfig`,
    token,
    `https://127.0.0.1:${port}`,
  );
  return proxy;
}

/** Passes each call on after a delay. */
export function slow(delayMs: number): Fault {
  return (_, answer, forward) => setTimeout(() => answer.destroyed || forward(), delayMs);
}

/** Tells the first few calls to come back in a second, as priority and fairness does. */
export function throttling(calls: number): Fault {
  let left = calls;
  return (_, answer, forward) => (left-- > 0 ? answer.writeHead(429, { 'retry-after': '1' }).end() : forward());
}

/** Answers every call with a server error. */
export function failing(): Fault {
  return (_, answer) => answer.writeHead(503).end();
}

export const isWrite = ({ method, url }: IncomingMessage) =>
  method !== 'GET' && !/dryRun|reviews|leases|events/.test(url);

/** Runs a jobgate command, and kills it before its write with this number, from 1. Resolves to whether it came to that. */
export async function killedBeforeWrite(bed: Bed, number: number, args: string[]): Promise<boolean> {
  const proxy = await startProxy(bed);
  const child = spawn(process.execPath, [CLI, ...args, `--kubeconfig=${proxy.kubeconfig}`], {
    stdio: 'ignore',
    env: {},
  });
  let writes = 0;
  proxy.fault = (call, _, forward) => (isWrite(call) && ++writes >= number ? child.kill('SIGKILL') : forward());
  await once(child, 'exit');
  return writes >= number;
}
