import { join } from 'node:path';
import { Daemon } from '../src/sandbox/daemon.ts';
import { ROOT } from '../src/sandbox/paths.ts';
import { freePort } from '../src/sandbox/ports.ts';
import { post } from '../test/support/https.ts';
import { job, review } from '../test/support/objects.ts';

async function start(name: string, certDir: string, command: (port: number) => string[], env = {}) {
  const port = await freePort();
  const [program, ...args] = command(port);
  const server = { daemon: Daemon.start(program, args, join(certDir, `${name}.log`), env), url: `https://127.0.0.1:${port}`, certDir };
  await server.daemon.until(() => post(server, '/', review(job())));
  return server;
}

export function startAllower(certDir: string) {
  return start('allow', certDir, (port) => [process.execPath, join(ROOT, 'bench/allow.js'), certDir, String(port)]);
}

/** With its request log off, which favours it. */
export function startOpa(opa: string, certDir: string) {
  const tls = [`--tls-cert-file=${certDir}/tls.crt`, `--tls-private-key-file=${certDir}/tls.key`];
  const flags = ['run', '--server', '--skip-version-check', '--log-level=error', ...tls, join(ROOT, 'bench/rename.rego')];
  return start('opa', certDir, (port) => [opa, ...flags, `--addr=127.0.0.1:${port}`], { GOMAXPROCS: '1' });
}
