import { readFileSync } from 'node:fs';
import yaml from 'js-yaml';
import { describe, expect, test } from 'vitest';
import manifest from '../../package.json';
import { CHART, INSTALL_FILE, installText, WEBHOOKS_FILE, webhooksText } from '../../scripts/generated.ts';
import { REFERENCE_FILE, referenceText } from '../../scripts/reference.ts';
import { GRANT } from '../../src/admission/grants.ts';
import { describe as describeNeed, enabledNeeds, permissionOf } from '../../src/admission/needs.ts';
import { webhookEntry } from '../../src/admission/webhooks.ts';
import { DELETIONS, forAgents } from '../../src/validate/deletions/declaration.ts';
import { exec, fails, ok } from '../support/exec.ts';
import { needsOfPod, settingsOfPod } from '../support/needs.ts';
import { preset } from '../support/presets.ts';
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
  clientCa: { secretName: 'clients', key: 'root.pem' },
  serviceAccount: { name: 'gatekeeper', annotations: { team: 'platform' } },
  webhookAnnotations: { team: 'platform' },
  extraEnv: [{ name: 'JOBGATE_KEEP_RUNS', value: '5' }],
  extraVolumes: [{ name: 'scratch', emptyDir: {} }],
  extraVolumeMounts: [{ name: 'scratch', mountPath: '/tmp' }],
  hostNetwork: true,
  port: 10_250,
  tolerations: [{ operator: 'Exists' }],
  ...Object.fromEntries(
    ['networkPolicy', 'serviceMonitor', 'prometheusRule', 'dashboard'].map((name) => [name, { enabled: true }]),
  ),
};

const ownBindings = (objects) =>
  ofKind(objects, '.*RoleBinding').filter(({ subjects }) => subjects[0].kind === 'ServiceAccount');

/** Each permission that the roles grant, less those that a cluster-wide one implies. */
function granted(objects, names = ownBindings(objects).map(({ roleRef }) => roleRef.name)): string[] {
  const actions = ofKind(objects, '(Cluster)?Role')
    .filter(({ metadata }) => names.includes(metadata.name))
    .flatMap(({ metadata: { namespace }, rules }) =>
      rules.flatMap(({ apiGroups, resources, verbs, resourceNames = [undefined] }) =>
        resources.flatMap((spelled) => {
          const [resource, subresource] = spelled.split('/');
          const type = { group: String(apiGroups), resource, subresource, namespace };
          return verbs.flatMap((verb) => resourceNames.map((name) => ({ ...type, verb, name })));
        }),
      ),
    );
  const described = new Set(actions.map(describeNeed));
  const isImplied = (action) => (action.namespace || action.name) && described.has(permissionOf(action));
  return [...new Set(actions.filter((action) => !isImplied(action)).map(describeNeed))].sort();
}

const needed = (objects) => needsOfPod(ofKind(objects, 'Deployment')[0].spec.template.spec).map(describeNeed).sort();

const confined = (mode) => ({
  migrations: { mode, namespaces: ['shop', 'billing'] },
  gitrepos: { mode, namespaces: ['fleet-local', 'shop'] },
});
const UNAUDITED = { audit: { interval: 0 } };
const SETTINGS = {
  'the defaults': {},
  'restricted.yaml': preset('restricted'),
  'every option': EVERY_OPTION,
  "no Helm records and one's own certificate": {
    migrations: { readHelmRecords: false },
    certificate: { source: 'secret', secretName: 'own' },
  },
  'confined migrations beside the other rules': { ...modes('enforce'), migrations: { namespaces: ['shop'] } },
  'GitRepos alone, confined': { ...confined('enforce'), migrations: { mode: 'off' } },
  ...Object.fromEntries(
    ['off', 'warn', 'enforce'].flatMap((mode) => [
      [`every rule in ${mode}`, modes(mode)],
      [`every rule in ${mode}, with no audit`, { ...modes(mode), ...UNAUDITED }],
      [`confined rules in ${mode}`, confined(mode)],
    ]),
  ),
};

describe.concurrent('the chart', () => {
  test('has not drifted from the declarations, install.yaml, the reference or the package; else run `npm run manifests`', async () => {
    expect(readFileSync(WEBHOOKS_FILE, 'utf8')).toBe(webhooksText());
    expect(readFileSync(REFERENCE_FILE, 'utf8')).toBe(referenceText());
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
    expect(pod.volumes).toEqual([
      { name: 'scratch', emptyDir: {} },
      { name: 'client-ca', secret: { secretName: 'clients', items: [{ key: 'root.pem', path: 'ca.crt' }] } },
    ]);
    expect(pod.containers[0]).toMatchObject({
      env: EVERY_OPTION.extraEnv,
      volumeMounts: [{ name: 'scratch' }, { name: 'client-ca' }],
    });
    expect(pod.serviceAccountName).toBe('gatekeeper');
    expect(ofKind(objects, 'ServiceAccount')).toMatchObject([{ metadata: EVERY_OPTION.serviceAccount }]);
    for (const { subjects } of ownBindings(objects)) expect(subjects).toMatchObject([{ name: 'gatekeeper' }]);
    const fence = ofKind(objects, 'ValidatingAdmissionPolicy');
    expect(fence).toHaveLength(5);
    for (const { spec } of fence)
      expect(spec.matchConditions[0].expression).toContain("'system:serviceaccount:gate:gatekeeper'");
    for (const { metadata } of ofKind(objects, '.*WebhookConfiguration'))
      expect(metadata.annotations).toMatchObject({ team: 'platform', 'admissions.enforcer/disabled': 'true' });
    expect(ofKind(objects, 'Certificate')[0].spec).toMatchObject({
      secretName: 'jobgate-tls',
      dnsNames: ['jobgate.gate.svc'],
    });
  });

  test('fails open, and spares kube-system and its own namespace whatever the selector', async () => {
    const entries = webhooks(await render({ migrations: { namespaceSelector: {} }, releases: { mode: 'warn' } }));
    const spared = { key: 'kubernetes.io/metadata.name', operator: 'NotIn', values: ['kube-system', 'gate'] };
    expect(entries.map(({ failurePolicy, namespaceSelector }) => [failurePolicy, namespaceSelector])).toEqual(
      Array(7).fill(['Ignore', { matchExpressions: [spared] }]),
    );
  });

  test.for([
    ['held', ['held-deletions', 'unlabelled-deletions']],
    ['all', ['deletions', 'held-deletions', 'unlabelled-deletions']],
    ['none', []],
  ])("with failClosed=%s, fails closed only for those deletions of Fleet's agent", async ([failClosed, names]) => {
    const entries = webhooks(await render({ releases: { mode: 'enforce', failClosed } }));
    const closed = entries.filter(({ failurePolicy }) => failurePolicy !== 'Ignore');
    expect(closed.map(({ name }) => name)).toEqual(names.map((name) => `${name}.jobgate.io`));
    const { matchConditions } = webhookEntry(forAgents(DELETIONS, ['cattle-fleet-system']));
    for (const entry of closed) expect(entry.matchConditions.at(-1)).toEqual(matchConditions.at(-1));
  });

  test.for(['off', false])('registers nothing when every mode is %j', async (mode) => {
    expect(webhooks(await render(modes(mode)))).toEqual([]);
  });

  test.for(Object.keys(SETTINGS))('grants exactly what the server needs under %s', async (name) => {
    const objects = await render(SETTINGS[name]);
    expect(granted(objects)).toEqual(needed(objects));
    const settings = settingsOfPod(ofKind(objects, 'Deployment')[0].spec.template.spec);
    if (settings.bindAccount)
      expect(granted(objects, [GRANT])).toEqual(enabledNeeds(settings).map(describeNeed).sort());
  });

  test('grants more only as rules are turned on, and never a wildcard', async () => {
    const [off, warn, standard, all] = await Promise.all(
      [modes('off'), modes('warn'), {}, modes('enforce')].map(async (values) => granted(await render(values))),
    );
    const isCovered = (by) => (each) => by.some((wider) => `${each} `.startsWith(`${wider} `));
    expect(off.filter(isCovered(warn))).toEqual(off);
    expect([...warn, ...standard].filter(isCovered(all))).toEqual([...warn, ...standard]);
    expect(all.join()).not.toContain('*');
    const isOwn = (each) => / named | in namespace gate$/.test(each);
    expect(standard.filter((each) => !isOwn(each) && !/^(get|list|watch) (?!secrets|configmaps)/.test(each))).toEqual([
      'create events',
      'create rolebindings.rbac.authorization.k8s.io',
      'create subjectaccessreviews.authorization.k8s.io',
      'patch events',
      'patch gitrepos.fleet.cattle.io/status',
    ]);
    expect(warn.filter((each) => !off.includes(each) && !/^(get|list|watch) /.test(each))).toEqual([]);
    expect(granted(await render({ migrations: { readHelmRecords: false } }), [GRANT])).not.toContain('get secrets');
    expect(standard.join()).not.toContain('impersonate');
  });

  test('restricted.yaml grants nothing cluster-wide but access reviews and reads of named objects', async () => {
    const wide = granted(await render(preset('restricted'))).filter((each) => !each.includes(' in namespace '));
    expect(wide.filter((each) => !/^(get|list|watch) \S+ named /.test(each))).toEqual([
      'create subjectaccessreviews.authorization.k8s.io',
    ]);
  });

  test('fails closed only where asked: for Jobs, under enforce', async () => {
    const closed = async (mode) =>
      webhooks(await render({ migrations: { mode, failurePolicy: 'Fail' } }))
        .filter(({ failurePolicy }) => failurePolicy === 'Fail')
        .map(({ name }) => name);
    expect(await closed('enforce')).toEqual(['migrations.jobgate.io']);
    expect(await closed('warn')).toEqual([]);
  });

  test('a list of namespaces takes the place of the label, and narrows a selector', async () => {
    const selectors = async (migrations) =>
      webhooks(await render({ migrations, gitrepos: { mode: 'off' } })).map((each) => each.namespaceSelector);
    const matchExpressions = [
      { key: 'kubernetes.io/metadata.name', operator: 'In', values: ['shop'] },
      expect.objectContaining({ operator: 'NotIn' }),
    ];
    const matchLabels = { tier: 'db' };
    expect(await selectors({ namespaces: ['shop'] })).toEqual(Array(4).fill({ matchExpressions }));
    expect(await selectors({ namespaces: ['shop'], namespaceSelector: { matchLabels } })).toEqual(
      Array(4).fill({ matchLabels, matchExpressions }),
    );
  });

  test('leaves out the roles, the account and the fence for those who bring their own', async () => {
    const objects = await render({
      rbac: { create: false },
      serviceAccount: { create: false },
      fence: { enabled: false },
    });
    expect(ofKind(objects, '.*Role.*|ServiceAccount|ValidatingAdmissionPolicy.*')).toEqual([]);
  });

  test.for([
    [{ migrations: { mode: 'on' } }, 'mode'],
    [{ replica: 3 }, 'replica'],
    [{ migrations: { createJobs: true } }, 'CHANGELOG.md'],
    [{ migrations: { defaults: { strategy: 'replace' } } }, 'CHANGELOG.md'],
    [{ migrations: { defaults: { concurrency: 'Forbid' } } }, 'CHANGELOG.md'],
    [{ migrations: { namespaces: ['shop,billing'] } }, 'namespaces'],
    [{ migrations: { namespaces: ['kube-system'] } }, 'namespace kube-system cannot be listed'],
    [{ gitrepos: { namespaces: ['gate'] } }, 'namespace gate cannot be listed'],
    [{ clientCa: { secretName: 'a', configMapName: 'b' } }, 'set only one of'],
    [{ certificate: { source: 'secret' } }, 'certificate.secretName is needed'],
  ])('refuses %j', async ([values, cause]) => {
    expect(await fails(template(values))).toContain(cause);
  });
});
