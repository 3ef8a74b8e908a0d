import { join } from 'node:path';
import { Daemon } from '../src/sandbox/daemon.ts';
import { ROOT } from '../src/sandbox/paths.ts';
import { freePort } from '../src/sandbox/ports.ts';
import { post } from '../test/support/https.ts';
import { job, review } from '../test/support/objects.ts';

async function start(name: string, certDir: string, command: (port: number) => string[], env = {}) {
  const port = await freePort();
  const [program, ...args] = command(port);
  const server = {
    daemon: Daemon.start(program, args, join(certDir, `${name}.log`), env),
    url: `https://127.0.0.1:${port}`,
    certDir,
  };
  await server.daemon.until(() => post(server, '/', review(job())));
  return server;
}

export function startAllower(certDir: string) {
  return start('allow', certDir, (port) => [process.execPath, join(ROOT, 'bench/allow.js'), certDir, String(port)]);
}

/** With its request log off, which favours it. */
export function startOpa(opa: string, certDir: string) {
  const tls = [`--tls-cert-file=${certDir}/tls.crt`, `--tls-private-key-file=${certDir}/tls.key`];
  const flags = [
    'run',
    '--server',
    '--skip-version-check',
    '--log-level=error',
    ...tls,
    join(ROOT, 'bench/rename.rego'),
  ];
  return start('opa', certDir, (port) => [opa, ...flags, `--addr=127.0.0.1:${port}`], { GOMAXPROCS: '1' });
}

/**
 * Sends the namespace `baseline` to a webhook that always allows, through entries that are otherwise the same.
 */
export async function divertBaseline(bed, jobgate, rules: RegExp) {
  const { url, daemon } = await startAllower(jobgate.certDir);
  bed.onStop(() => daemon.stop());
  for (const phase of ['mutating', 'validating']) {
    const path = `/apis/admissionregistration.k8s.io/v1/${phase}webhookconfigurations/jobgate`;
    const entry = (await bed.api('GET', path)).webhooks.find(({ name }) => rules.test(name));
    if (!entry) continue;
    const selector = (operator, values) => ({
      matchExpressions: [{ key: 'kubernetes.io/metadata.name', operator, values }],
    });
    const allowing = {
      ...entry,
      name: 'allow.example.com',
      namespaceSelector: selector('In', ['baseline']),
      clientConfig: { ...entry.clientConfig, url },
      failurePolicy: 'Fail',
    };
    await bed.api('PATCH', path, {
      webhooks: [{ ...entry, namespaceSelector: selector('NotIn', ['baseline']) }, allowing],
    });
  }
}
