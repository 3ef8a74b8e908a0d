import { describe, expect, test } from 'vitest';
import { issue } from '../../src/certs/issue.ts';
import { CertificateKeeper } from '../../src/certs/keeper.ts';
import { dataOf, keysFrom } from '../../src/certs/rotation.ts';
import { Cluster } from '../../src/cluster/client.ts';
import { fromFiles } from '../../src/cluster/credentials.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const metadata = { name: 'jobgate' };
const bed = useBed(async (bed) => {
  for (const kind of ['mutating', 'validating']) {
    await bed.api('POST', `/apis/admissionregistration.k8s.io/v1/${kind}webhookconfigurations`, { metadata });
  }
});

const secretData = ({ ca, ...serving }) => dataOf({ ...keysFrom({}), authorities: [ca], serving });

/** Starts a replica's keeper in a namespace of its own, after `prepare` has made the Secrets. */
async function start({ onTestFinished }, prepare) {
  const { name: namespace } = await bed.space();
  const path = `/api/v1/namespaces/${namespace}/secrets`;
  const fresh = () => issue([`jobgate.${namespace}.svc`], 1);
  const write = async (name, data) => {
    if (await bed.find(`${path}/${name}`)) await bed.api('PATCH', `${path}/${name}`, { data });
    else await bed.api('POST', path, { metadata: { name }, data });
  };
  const prepared = await prepare({ fresh, write });
  const [served, reports, warnings] = [[], [], []];
  const keeper = new CertificateKeeper(
    Cluster.connect(fromFiles([bed.sandbox.kubeconfig])),
    {
      namespace,
      secret: 'stored',
      externalSecret: 'external',
      service: 'jobgate',
      configuration: metadata.name,
      declarations: [],
      overlapMs: 200,
    },
    { serve: async ({ cert }) => void served.push(cert), report: (problem) => reports.push(problem) },
    { info() {}, warn: ({ cause }) => warnings.push(cause) },
  );
  const stopping = new AbortController();
  const running = keeper.run(stopping.signal);
  onTestFinished(() => {
    stopping.abort();
    return running;
  });
  await until(() => reports.length >= 3);
  return { prepared, served, reports, warnings, fresh, write };
}

describe.concurrent('when the external Secret', () => {
  test.for([
    ['is absent', undefined, 'does not exist'],
    ['is empty', {}, 'lacks tls.crt or tls.key'],
    ['is corrupt', { 'tls.crt': btoa('x'), 'tls.key': btoa('x') }, 'not a PEM certificate'],
  ])('%s, a replica serves the stored pair, says so once, and follows the cure', async ([, data, cause], context) => {
    const { prepared, served, reports, warnings, fresh, write } = await start(context, async ({ fresh, write }) => {
      const stored = await fresh();
      await write('stored', secretData(stored));
      if (data) await write('external', data);
      return stored;
    });
    expect(new Set(reports)).toEqual(new Set([undefined]));
    expect(new Set(served)).toEqual(new Set([prepared.cert]));
    expect(warnings).toEqual([expect.stringContaining(cause)]);

    const next = await fresh();
    await write('external', secretData(next));
    await until(() => served.at(-1) === next.cert);
  });

  test('is absent and nothing is stored, a replica says why it is not ready, and issues nothing', async (context) => {
    const { served, reports } = await start(context, ({ write }) => write('stored', {}));
    expect(served).toEqual([]);
    expect(reports[0]).toContain('external does not exist');
  });
});
