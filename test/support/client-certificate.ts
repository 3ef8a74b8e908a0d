import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { run } from '../../src/sandbox/run.ts';

/** Makes a client certificate that is its own CA, and resolves to the paths of its two files. */
export async function selfSignedIn(folder: string) {
  const [cert, key] = [join(folder, 'client.crt'), join(folder, 'client.key')];
  const request = ['req', '-x509', '-newkey', 'ed25519', '-nodes', '-subj', '/CN=apiserver'];
  await run('openssl', [...request, '-out', cert, '-keyout', key]);
  return { cert, key };
}

/** Makes such a certificate, and the flag with which an API server presents it to every webhook. */
export async function clientCertificateIn(folder: string) {
  const { cert, key } = await selfSignedIn(folder);
  const write = (name, content) => {
    writeFileSync(join(folder, name), JSON.stringify(content));
    return join(folder, name);
  };
  const users = [{ name: '*', user: { 'client-certificate': cert, 'client-key': key } }];
  const apiVersion = 'apiserver.config.k8s.io/v1';
  const configuration = {
    apiVersion,
    kind: 'WebhookAdmissionConfiguration',
    kubeConfigFile: write('webhooks.kubeconfig', { apiVersion: 'v1', kind: 'Config', users }),
  };
  const plugins = ['MutatingAdmissionWebhook', 'ValidatingAdmissionWebhook'].map((name) => ({ name, configuration }));
  const file = write('admission.json', { apiVersion, kind: 'AdmissionConfiguration', plugins });
  return { ca: readFileSync(cert, 'utf8'), flag: `--admission-control-config-file=${file}` };
}
