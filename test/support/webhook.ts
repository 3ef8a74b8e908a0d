import { once } from 'node:events';
import { createServer } from 'node:https';
import { json } from 'node:stream/consumers';
import { issue } from '../../src/certs/issue.ts';
import type { Bed } from './bed.ts';

/** Registers another webhook, served by this process. `answer` maps a request to the fields of its response. */
export async function addWebhook(bed: Bed, phase: 'mutating' | 'validating', name: string, entry: object, answer) {
  const { ca, cert, key } = await issue(['127.0.0.1'], 1);
  const server = createServer({ cert, key }, async (incoming, outgoing) => {
    const { apiVersion, kind, request } = await json(incoming);
    const { patch, ...fields } = await answer(request);
    const patching = patch && { patchType: 'JSONPatch', patch: Buffer.from(JSON.stringify(patch)).toString('base64') };
    const response = { uid: request.uid, allowed: true, ...patching, ...fields };
    outgoing.setHeader('content-type', 'application/json').end(JSON.stringify({ apiVersion, kind, response }));
  });
  server.keepAliveTimeout = 120_000;
  await once(server.listen(0, '127.0.0.1'), 'listening');
  bed.onStop(() => server.close().closeAllConnections());
  const clientConfig = {
    url: `https://127.0.0.1:${server.address().port}`,
    caBundle: Buffer.from(ca).toString('base64'),
  };
  const webhook = {
    name: `${name}.example.com`,
    admissionReviewVersions: ['v1'],
    sideEffects: 'None',
    timeoutSeconds: 30,
    ...entry,
    clientConfig,
  };
  const path = `/apis/admissionregistration.k8s.io/v1/${phase}webhookconfigurations`;
  await bed.api('POST', path, { metadata: { name }, webhooks: [webhook] });
  bed.onStop(() => bed.api('DELETE', `${path}/${name}`));
}

/** The part of an entry that selects one resource in namespaces with the label `key`. */
export function covering(key: string, group: string, resource: string, operations: string[]) {
  return {
    rules: [{ apiGroups: [group], apiVersions: ['*'], resources: [resource], operations }],
    namespaceSelector: { matchExpressions: [{ key, operator: 'Exists' }] },
  };
}
