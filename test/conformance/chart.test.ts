import { readFileSync } from 'node:fs';
import yaml from 'js-yaml';
import { describe, expect, test } from 'vitest';
import manifest from '../../package.json';
import { CHART, INSTALL_FILE, installText, WEBHOOKS_FILE, webhooksText } from '../../scripts/generated.ts';
import { webhookEntry } from '../../src/admission/webhooks.ts';
import { DELETIONS, forAgents } from '../../src/validate/deletions/declaration.ts';
import { exec, fails, ok } from '../support/exec.ts';
import { needTools, tools } from '../support/suite.ts';

needTools();

const template = (values, helm = 'helm4') =>
  exec(tools[helm], ['template', 'jobgate', CHART, '--namespace=gate', '--kube-version=1.34.0', '--values=-'], {
    input: JSON.stringify(values),
    env: {},
  });
const render = async (values = {}) => yaml.loadAll((await ok(template(values))).stdout).filter(Boolean);
const ofKind = (objects, pattern) => objects.filter(({ kind }) => new RegExp(`^${pattern}$`).test(kind));
const webhooks = (objects) => ofKind(objects, '.*WebhookConfiguration').flatMap((each) => each.webhooks);
const modes = (mode) => ({ migrations: { mode }, gitrepos: { mode }, releases: { mode } });

const EVERY_OPTION = {
  ...modes('enforce'),
  certificate: { source: 'cert-manager' },
  image: { digest: `sha256:${'0'.repeat(64)}` },
  hostNetwork: true,
  port: 10_250,
  tolerations: [{ operator: 'Exists' }],
  ...Object.fromEntries(
    ['networkPolicy', 'serviceMonitor', 'prometheusRule', 'dashboard'].map((name) => [name, { enabled: true }]),
  ),
};

async function permissions(values): Promise<string[]> {
  return ofKind(await render(values), '(Cluster)?Role').flatMap(({ rules }) =>
    rules.flatMap(({ apiGroups, resources, verbs, resourceNames }) =>
      resources.flatMap((resource) =>
        verbs.map((verb) => `${verb} ${resource}.${apiGroups}${resourceNames ? ' by name' : ''}`),
      ),
    ),
  );
}

describe.concurrent('the chart', () => {
  test('has not drifted from the declarations, install.yaml or the package; else run `npm run manifests`', async () => {
    expect(readFileSync(WEBHOOKS_FILE, 'utf8')).toBe(webhooksText());
    expect(readFileSync(INSTALL_FILE, 'utf8')).toBe(await installText(tools.helm4));
    expect(yaml.load(readFileSync(`${CHART}/Chart.yaml`, 'utf8')).appVersion).toBe(manifest.version);
  });

  test.for(['helm3', 'helm4'])('renders the same bytes twice under %s', async (helm) => {
    const [first, second] = await Promise.all([ok(template(EVERY_OPTION, helm)), ok(template(EVERY_OPTION, helm))]);
    expect(first.stdout).toBe(second.stdout);
  });

  test('renders every option', async () => {
    const objects = await render(EVERY_OPTION);
    for (const kind of [
      'NetworkPolicy',
      'ServiceMonitor',
      'PrometheusRule',
      'ConfigMap',
      'Issuer',
      'Certificate',
      'PodDisruptionBudget',
    ]) {
      expect(ofKind(objects, kind), kind).toHaveLength(1);
    }
    const pod = ofKind(objects, 'Deployment')[0].spec.template.spec;
    expect(pod).toMatchObject({ hostNetwork: true, tolerations: [{ operator: 'Exists' }], enableServiceLinks: false });
    expect(pod.containers[0].image).toMatch(/@sha256:0+$/);
    expect(pod.containers[0].args).toEqual(expect.arrayContaining(['--port=10250', '--tls-secret=jobgate-tls']));
    expect(pod.containers[0].resources.limits.cpu).toBeUndefined();
    expect(ofKind(objects, 'Certificate')[0].spec).toMatchObject({
      secretName: 'jobgate-tls',
      dnsNames: ['jobgate.gate.svc'],
    });
  });

  test('fails open, and spares kube-system and its own namespace whatever the selector', async () => {
    const entries = webhooks(await render({ migrations: { namespaceSelector: {} }, releases: { mode: 'warn' } }));
    const spared = { key: 'kubernetes.io/metadata.name', operator: 'NotIn', values: ['kube-system', 'gate'] };
    expect(entries.map(({ failurePolicy, namespaceSelector }) => [failurePolicy, namespaceSelector])).toEqual(
      Array(4).fill(['Ignore', { matchExpressions: [spared] }]),
    );
  });

  test.for([
    ['held', ['held-deletions.jobgate.io']],
    ['all', ['deletions.jobgate.io', 'held-deletions.jobgate.io']],
    ['none', []],
  ])("with failClosed=%s, fails closed only for those deletions of Fleet's agent", async ([failClosed, names]) => {
    const entries = webhooks(await render({ releases: { mode: 'enforce', failClosed } }));
    const closed = entries.filter(({ failurePolicy }) => failurePolicy !== 'Ignore');
    expect(closed.map(({ name }) => name)).toEqual(names);
    const { matchConditions } = webhookEntry(forAgents(DELETIONS, ['cattle-fleet-system']));
    for (const entry of closed) expect(entry.matchConditions.at(-1)).toEqual(matchConditions.at(-1));
  });

  test.for(['off', false])('registers nothing when every mode is %j', async (mode) => {
    expect(webhooks(await render(modes(mode)))).toEqual([]);
  });

  test('grants more only as rules are turned on, and never a wildcard', async () => {
    const [off, warn, standard, all] = await Promise.all(
      [modes('off'), modes('warn'), {}, modes('enforce')].map(permissions),
    );
    expect(warn).toEqual(expect.arrayContaining(off));
    expect(all).toEqual(expect.arrayContaining([...warn, ...standard]));
    expect(all.join()).not.toContain('*');
    expect(off.filter((each) => !/webhookconfigurations|leases| by name$/.test(each))).toEqual([]);
    expect(warn.filter((each) => !off.includes(each) && !/^(get|list|watch) /.test(each))).toEqual([]);
    expect(standard).not.toContain('get secrets.');
    expect(standard).not.toContain('impersonate serviceaccounts.');
  });

  test.for([
    [{ migrations: { mode: 'on' } }, 'mode'],
    [{ replica: 3 }, 'replica'],
    [{ certificate: { source: 'secret' } }, 'certificate.secretName is needed'],
  ])('refuses %j', async ([values, cause]) => {
    expect(await fails(template(values))).toContain(cause);
  });
});
