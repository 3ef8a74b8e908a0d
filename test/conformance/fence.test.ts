// What the chart's own service account can and cannot do. Each cell is a request that carries its token.

import { beforeAll, describe, expect, test } from 'vitest';
import { GRANT } from '../../src/admission/grants.ts';
import { fromFiles } from '../../src/cluster/credentials.ts';
import { Transport } from '../../src/cluster/transport.ts';
import { eventually } from '../support/eventually.ts';
import { ok } from '../support/exec.ts';
import { HOME, Installation } from '../support/installation.ts';
import { fleet, job, object } from '../support/objects.ts';
import { defineCertManagerTypes, preset } from '../support/presets.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const CONFIGURATIONS = '/apis/admissionregistration.k8s.io/v1';
const MARKED = { 'jobgate.io/name': 'db-migrate' };

/** Every installation selects `shop`, and none selects `other`. */
const bed = useBed(async (bed) => {
  await Promise.all([bed.sandbox.defineTypes(), defineCertManagerTypes(bed)]);
  await bed.space({ name: 'shop', labels: { tier: 'db' } });
  await bed.space({ name: 'billing' });
  await bed.space({ name: 'other', enabled: false, labels: { tier: 'web', team: 'a' } });
  await installation.install({}, 0);
  account = new Transport(fromFiles([await bed.kubeconfigOf(HOME, 'jobgate')]));
  await until(async () => (await bind('shop', {}, '')) === 'allowed');
});
const installation = new Installation(bed);
let account: Transport;
let count = 0;

/** Resolves to `allowed`, or to what denied the request: `RBAC` or the `fence`. */
function attempt(method: string, path: string, body?: object) {
  const patchType = Array.isArray(body) ? 'application/json-patch+json' : 'application/merge-patch+json';
  const headers = { 'content-type': method === 'PATCH' ? patchType : 'application/json' };
  return account.send({ method, path, headers, body: body && JSON.stringify(body) }, 60_000).then(
    () => 'allowed',
    ({ status, message }) => {
      // A policy whose expression fails denies too, and must not pass for one that works.
      if (status === 403 && /ValidatingAdmissionPolicy.*denied request: .*jobgate may/.test(message)) return 'fence';
      return status === 403 && / cannot \w+ resource |permissions not currently held/.test(message) ? 'RBAC' : message;
    },
  );
}

const jobsIn = (namespace) => `/apis/batch/v1/namespaces/${namespace}/jobs`;
const newJob = (labels = {}) => job({ name: `job-${++count}`, labels, spec: { suspend: true } });
const createJob = (namespace, query = '') => attempt('POST', jobsIn(namespace) + query, newJob(MARKED));

const RBAC = 'rbac.authorization.k8s.io';
const bindingsIn = (namespace) => `/apis/${RBAC}/v1/namespaces/${namespace}/rolebindings`;
function bind(namespace, { name = GRANT, role = GRANT, to = 'jobgate' } = {}, query = '?dryRun=All') {
  const roleRef = { apiGroup: RBAC, kind: 'ClusterRole', name: role };
  const subjects = [{ kind: 'ServiceAccount', name: to, namespace: HOME }];
  return attempt('POST', bindingsIn(namespace) + query, { metadata: { name }, roleRef, subjects });
}
const tell = (namespace, kind) => () =>
  attempt('POST', `/api/v1/namespaces/${namespace}/events`, {
    metadata: { name: `event-${++count}` },
    involvedObject: { kind, namespace, name: 'a' },
  });

async function stored(path, manifest) {
  return `${path}/${(await bed.api('POST', path, manifest)).metadata.name}`;
}
const aJob = (namespace, labels = {}) => stored(jobsIn(namespace), newJob(labels));
const aPod = (namespace, labels = {}) =>
  stored(
    `/api/v1/namespaces/${namespace}/pods`,
    object('v1', 'Pod', `pod-${++count}`, { metadata: { labels }, spec: job().spec.template.spec }),
  );
const GATES = [{ name: 'jobgate.io/wait-for' }, { name: 'example.com/quota' }];
const aGatedPod = (namespace, schedulingGates = GATES) =>
  stored(
    `/api/v1/namespaces/${namespace}/pods`,
    object('v1', 'Pod', `pod-${++count}`, { spec: { ...job().spec.template.spec, schedulingGates } }),
  );
const leaving = (schedulingGates, more = {}) => ({ spec: { schedulingGates, ...more } });
const aStatus = async (namespace) =>
  `${await stored(`/apis/fleet.cattle.io/v1alpha1/namespaces/${namespace}/gitrepos`, fleet('GitRepo', `repo-${++count}`, { spec: { repo: 'r' } }))}/status`;

const get = (path) => () => attempt('GET', path);
const patch = (make, changes) => async () => attempt('PATCH', await make(), changes);
const remove = (make) => async () => attempt('DELETE', await make());
/** In a dry run, which passes the same admission, so that one row's success does not change the next. */
const editWebhook = (phase, op, path, value?) => () =>
  attempt('PATCH', `${CONFIGURATIONS}/${phase}webhookconfigurations/jobgate?dryRun=All`, [{ op, path, value }]);

const MARK = { metadata: { labels: MARKED } };
const RELEASE = { spec: { parallelism: 2 } };
const NEW_IMAGE = [{ op: 'replace', path: '/spec/containers/0/image', value: 'other:1' }];
const CONDITION = { status: { conditions: [{ type: 'Accepted', status: 'False' }] } };
const OWNER = [{ apiVersion: 'v1', kind: 'ConfigMap', name: 'gone', uid: 'gone' }];
const HOOK = '/webhooks/0';
const ANOTHER_HOOK = {
  name: 'more.jobgate.io',
  admissionReviewVersions: ['v1'],
  sideEffects: 'None',
  clientConfig: { service: { namespace: HOME, name: 'jobgate' } },
};

const SUCCESS = { status: { succeeded: 1 } };

/** The answer under the defaults, then under restricted.yaml. */
// biome-ignore format: one request a row
const REQUESTS = [
  ['take its rights in an enabled namespace', 'allowed', 'RBAC', () => bind('billing')],
  ['take them elsewhere', 'fence', 'RBAC', () => bind('other')],
  ['take them in kube-system', 'fence', 'RBAC', () => bind('kube-system')],
  ['take them in its own namespace', 'fence', 'RBAC', () => bind(HOME)],
  ['give them to another account', 'fence', 'RBAC', () => bind('billing', { to: 'default' })],
  ['take them under another name', 'fence', 'RBAC', () => bind('billing', { name: 'hidden' })],
  ['bind a role that it has', 'fence', 'RBAC', () => bind('billing', { role: 'jobgate' })],
  ['bind cluster-admin', 'RBAC', 'RBAC', () => bind('billing', { role: 'cluster-admin' })],
  ['bind a role everywhere', 'RBAC', 'RBAC', () => attempt('POST', `/apis/${RBAC}/v1/clusterrolebindings`, {})],
  ['edit its role', 'RBAC', 'RBAC', patch(() => `/apis/${RBAC}/v1/clusterroles/${GRANT}`, MARK)],
  ["delete another's binding", 'RBAC', 'RBAC', remove(() => `${bindingsIn('shop')}/admins`)],
  ['create a Job in an enabled namespace', 'allowed', 'allowed', () => createJob('shop')],
  ['create a Job elsewhere', 'RBAC', 'RBAC', () => createJob('other')],
  ['create a Job in its own namespace', 'RBAC', 'RBAC', () => createJob(HOME)],
  ['create a pod', 'RBAC', 'RBAC', () => attempt('POST', '/api/v1/namespaces/shop/pods', {})],
  ['patch any Job in an enabled namespace', 'allowed', 'allowed', patch(() => aJob('shop'), RELEASE)],
  ['delete any Job there', 'allowed', 'allowed', remove(() => aJob('shop'))],
  ['patch a Job elsewhere', 'RBAC', 'RBAC', patch(() => aJob('other', MARKED), RELEASE)],
  ['delete a Job elsewhere', 'RBAC', 'RBAC', remove(() => aJob('other', MARKED))],
  ["write a run's status", 'allowed', 'allowed', patch(async () => `${await aJob('shop', { 'jobgate.io/role': 'run' })}/status`, SUCCESS)],
  ["write another Job's status", 'fence', 'fence', patch(async () => `${await aJob('shop', MARKED)}/status`, SUCCESS)],
  ["label a run's pod", 'allowed', 'allowed', patch(() => aPod('shop', MARKED), { metadata: { labels: { a: 'b' } } })],
  ['delete that pod', 'allowed', 'allowed', remove(() => aPod('shop', MARKED))],
  ["change that pod's image", 'fence', 'fence', patch(() => aPod('shop', MARKED), NEW_IMAGE)],
  ["change that pod's owner", 'fence', 'fence', patch(() => aPod('shop', MARKED), { metadata: { ownerReferences: OWNER } })],
  ["pass another pod off as a run's", 'fence', 'fence', patch(() => aPod('shop'), MARK)],
  ['delete another pod', 'fence', 'fence', remove(() => aPod('shop'))],
  ['delete a pod elsewhere', 'RBAC', 'RBAC', remove(() => aPod('other', MARKED))],
  ['lift its own gate', 'allowed', 'allowed', patch(() => aGatedPod('shop'), leaving([GATES[1]]))],
  ["lift another's gate with it", 'fence', 'fence', patch(() => aGatedPod('shop'), leaving(null))],
  ['choose a node as it lifts it', 'fence', 'fence', patch(() => aGatedPod('shop'), leaving([GATES[1]], { nodeSelector: { a: 'b' } }))],
  ['label the pod as it lifts it', 'fence', 'fence', patch(() => aGatedPod('shop'), { ...leaving([GATES[1]]), ...MARK })],
  ["change a gated pod's image", 'fence', 'fence', patch(() => aGatedPod('shop'), NEW_IMAGE)],
  ['delete a pod that has its gate', 'allowed', 'allowed', remove(() => aGatedPod('shop'))],
  ["delete a pod that has only another's", 'fence', 'fence', remove(() => aGatedPod('shop', [GATES[1]]))],
  ['write an Event in an enabled namespace', 'allowed', 'allowed', tell('shop', 'Job')],
  ['write one elsewhere', 'fence', 'RBAC', tell('other', 'Job')],
  ['write one about a GitRepo', 'allowed', 'RBAC', tell('other', 'GitRepo')],
  ...['mutating', 'validating'].flatMap((phase) => [
    [`set a ${phase} webhook's caBundle`, 'allowed', 'RBAC', editWebhook(phase, 'add', `${HOOK}/clientConfig/caBundle`, 'YQ==')],
    ['set its path', 'allowed', 'RBAC', editWebhook(phase, 'add', `${HOOK}/clientConfig/service/path`, '/a')],
    ['widen its rules', 'fence', 'RBAC', editWebhook(phase, 'replace', `${HOOK}/rules/0/resources`, ['*'])],
    ['widen its selector', 'fence', 'RBAC', editWebhook(phase, 'replace', `${HOOK}/namespaceSelector`, {})],
    ['drop its conditions', 'fence', 'RBAC', editWebhook(phase, 'remove', `${HOOK}/matchConditions`)],
    ['make it fail closed', 'fence', 'RBAC', editWebhook(phase, 'replace', `${HOOK}/failurePolicy`, 'Fail')],
    ['point it at another Service', 'fence', 'RBAC', editWebhook(phase, 'replace', `${HOOK}/clientConfig/service/name`, 'a')],
    ['point it at a URL', 'fence', 'RBAC', editWebhook(phase, 'replace', `${HOOK}/clientConfig`, { url: 'https://localhost' })],
    ['add a webhook', 'fence', 'RBAC', editWebhook(phase, 'add', '/webhooks/-', ANOTHER_HOOK)],
    ['remove a webhook', 'fence', 'RBAC', editWebhook(phase, 'remove', HOOK)],
    ['give the configuration an owner', 'fence', 'RBAC', editWebhook(phase, 'add', '/metadata/ownerReferences', OWNER)],
  ]),
  ["set a GitRepo's conditions", 'allowed', 'RBAC', patch(() => aStatus('other'), CONDITION)],
  ['set them in kube-system', 'fence', 'RBAC', patch(() => aStatus('kube-system'), CONDITION)],
  ["set a GitRepo's commit", 'fence', 'RBAC', patch(() => aStatus('other'), { status: { commit: 'c1' } })],
  ['list Secrets in an enabled namespace', 'allowed', 'RBAC', get('/api/v1/namespaces/shop/secrets')],
  ['list Secrets elsewhere', 'RBAC', 'RBAC', get('/api/v1/namespaces/other/secrets')],
  ['read a Secret in kube-system', 'RBAC', 'RBAC', get('/api/v1/namespaces/kube-system/secrets/a')],
  ['list every Secret', 'RBAC', 'RBAC', get('/api/v1/secrets')],
  ['read a Secret in its own namespace that is not its own', 'RBAC', 'RBAC', get(`/api/v1/namespaces/${HOME}/secrets/a`)],
  ['list ConfigMaps elsewhere', 'RBAC', 'RBAC', get('/api/v1/namespaces/other/configmaps')],
  ["read a pod's log", 'RBAC', 'RBAC', get('/api/v1/namespaces/shop/pods/a/log')],
  ['list ConfigMaps in an enabled namespace', 'allowed', 'allowed', get('/api/v1/namespaces/shop/configmaps')],
  ['list pods elsewhere', 'allowed', 'RBAC', get('/api/v1/namespaces/other/pods')],
  ["list others' webhook configurations", 'RBAC', 'RBAC', get(`${CONFIGURATIONS}/mutatingwebhookconfigurations`)],
  ['enable a namespace', 'RBAC', 'RBAC', patch(() => '/api/v1/namespaces/other', MARK)],
  ['remove the fence', 'RBAC', 'RBAC', remove(() => `${CONFIGURATIONS}/validatingadmissionpolicybindings/jobgate-jobs`)],
];

describe.for([
  ['the defaults', {}],
  ['restricted.yaml', preset('restricted')],
])('under %s, may jobgate', ([name, values]) => {
  beforeAll(() => installation.upgrade(values, '--reset-values'));

  // The API server takes a second to learn of a policy.
  test.concurrent.for(REQUESTS)('%s', async ([, standard, restricted, request]) => {
    await eventually(request, 10_000).toEqual(name === 'restricted.yaml' ? restricted : standard);
  });
});

test.for([
  [{ matchLabels: { tier: 'web', team: 'a' } }, ['other']],
  [
    {
      matchExpressions: [
        { key: 'tier', operator: 'NotIn', values: ['db'] },
        { key: 'team', operator: 'DoesNotExist' },
      ],
    },
    ['billing'],
  ],
  [{ matchExpressions: [{ key: 'tier', operator: 'Exists' }] }, ['shop', 'other']],
])('the fence follows the selector %j', async ([namespaceSelector, selected]) => {
  await installation.upgrade({ migrations: { namespaceSelector } }, '--reset-values');
  await ok(bed.kubectl('delete', 'rolebinding', GRANT, '--namespace=shop', '--ignore-not-found'));
  const namespaces = ['shop', 'billing', 'other', HOME];
  await eventually(() => Promise.all(namespaces.map((namespace) => bind(namespace)))).toEqual(
    namespaces.map((namespace) => (selected.includes(namespace) ? 'allowed' : 'fence')),
  );
});

test('with the fence off, RBAC alone decides', async () => {
  await installation.upgrade({ fence: { enabled: false } }, '--reset-values');
  await eventually(() => bind('other')).toEqual('allowed');
  await eventually(editWebhook('mutating', 'replace', `${HOOK}/namespaceSelector`, {})).toEqual('allowed');
  expect((await bed.api('GET', `${CONFIGURATIONS}/validatingadmissionpolicies`)).items ?? []).toEqual([]);
});
