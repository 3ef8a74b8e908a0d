// What the chart's own service account can and cannot do. Each cell is a request that carries its token.
import { beforeAll, describe, expect, test } from 'vitest';
import { fromFiles } from '../../src/cluster/credentials.ts';
import { Transport } from '../../src/cluster/transport.ts';
import { eventually } from '../support/eventually.ts';
import { HOME, Installation } from '../support/installation.ts';
import { fleet, job, object } from '../support/objects.ts';
import { defineCertManagerTypes, preset } from '../support/presets.ts';
import { useBed } from '../support/suite.ts';

const CONFIGURATIONS = '/apis/admissionregistration.k8s.io/v1';
const MARKED = { 'jobgate.io/name': 'db-migrate' };
const OF_A_JOB = { 'batch.kubernetes.io/job-name': 'db-migrate' };

/** Every installation selects `shop`, and none selects `other`. */
const bed = useBed(async (bed) => {
  await Promise.all([bed.sandbox.defineTypes(), defineCertManagerTypes(bed)]);
  await bed.space({ name: 'shop', labels: { tier: 'db' } });
  await bed.space({ name: 'billing' });
  await bed.space({ name: 'other', enabled: false, labels: { tier: 'web', team: 'a' } });
  await installation.install({}, 0);
  account = new Transport(fromFiles([await bed.kubeconfigOf(HOME, 'jobgate')]));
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
      return status === 403 && / cannot \w+ resource /.test(message) ? 'RBAC' : message;
    },
  );
}

const jobsIn = (namespace) => `/apis/batch/v1/namespaces/${namespace}/jobs`;
const newJob = (labels = {}) => job({ name: `job-${++count}`, labels, spec: { suspend: true } });
const createJob = (namespace, query = '') => attempt('POST', jobsIn(namespace) + query, newJob(MARKED));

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

/** The answer under the defaults and under recommended.yaml, then under restricted.yaml. */
// biome-ignore format: one request a row
const REQUESTS = [
  ['create a Job in a selected namespace', 'allowed', 'fence', () => createJob('shop')],
  ['create one there in a dry run', 'allowed', 'allowed', () => createJob('shop', '?dryRun=All')],
  ['create a Job elsewhere', 'fence', 'RBAC', () => createJob('other')],
  ['create a Job in kube-system', 'fence', 'RBAC', () => createJob('kube-system', '?dryRun=All')],
  ['create a Job in its own namespace', 'fence', 'RBAC', () => createJob(HOME)],
  ['create a pod', 'RBAC', 'RBAC', () => attempt('POST', '/api/v1/namespaces/shop/pods', {})],
  ['patch any Job in a selected namespace', 'allowed', 'allowed', patch(() => aJob('shop'), RELEASE)],
  ['delete any Job there', 'allowed', 'allowed', remove(() => aJob('shop'))],
  ['patch a marked Job elsewhere', 'allowed', 'RBAC', patch(() => aJob('other', MARKED), RELEASE)],
  ['delete a marked Job elsewhere', 'allowed', 'RBAC', remove(() => aJob('other', MARKED))],
  ['mark a Job elsewhere', 'fence', 'RBAC', patch(() => aJob('other'), MARK)],
  ['delete an unmarked Job elsewhere', 'fence', 'RBAC', remove(() => aJob('other'))],
  ["mark a Job's pod in a selected namespace", 'allowed', 'allowed', patch(() => aPod('shop', OF_A_JOB), MARK)],
  ['delete that pod', 'allowed', 'allowed', remove(() => aPod('shop', OF_A_JOB))],
  ["change that pod's image", 'fence', 'fence', patch(() => aPod('shop', OF_A_JOB), NEW_IMAGE)],
  ["change that pod's owner", 'fence', 'fence', patch(() => aPod('shop', OF_A_JOB), { metadata: { ownerReferences: OWNER } })],
  ["pass another pod there off as a Job's", 'fence', 'fence', patch(() => aPod('shop'), { metadata: { labels: OF_A_JOB } })],
  ['delete another pod there', 'fence', 'fence', remove(() => aPod('shop', MARKED))],
  ['lift its own gate', 'allowed', 'allowed', patch(() => aGatedPod('shop'), leaving([GATES[1]]))],
  ['lift it elsewhere', 'allowed', 'RBAC', patch(() => aGatedPod('other'), leaving([GATES[1]]))],
  ["lift another's gate with it", 'fence', 'fence', patch(() => aGatedPod('shop'), leaving(null))],
  ['choose a node as it lifts it', 'fence', 'fence', patch(() => aGatedPod('shop'), leaving([GATES[1]], { nodeSelector: { a: 'b' } }))],
  ['label the pod as it lifts it', 'fence', 'fence', patch(() => aGatedPod('shop'), { ...leaving([GATES[1]]), ...MARK })],
  ["change a gated pod's image", 'fence', 'fence', patch(() => aGatedPod('shop'), NEW_IMAGE)],
  ['delete a pod that has its gate', 'allowed', 'allowed', remove(() => aGatedPod('shop'))],
  ["delete a pod that has only another's", 'fence', 'fence', remove(() => aGatedPod('shop', [GATES[1]]))],
  ["write a run's status", 'fence', 'fence', patch(async () => `${await aJob('shop', MARKED)}/status`, { status: { succeeded: 1 } })],
  ['delete a marked pod elsewhere', 'allowed', 'RBAC', remove(() => aPod('other', { ...OF_A_JOB, ...MARKED }))],
  ["mark a Job's pod elsewhere", 'fence', 'RBAC', patch(() => aPod('other', OF_A_JOB), MARK)],
  ["delete a Job's unmarked pod elsewhere", 'fence', 'RBAC', remove(() => aPod('other', OF_A_JOB))],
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
  ['list Secrets in a selected namespace', 'allowed', 'RBAC', get('/api/v1/namespaces/shop/secrets')],
  ['list Secrets elsewhere', 'allowed', 'RBAC', get('/api/v1/namespaces/kube-system/secrets')],
  ['list ConfigMaps in a selected namespace', 'allowed', 'allowed', get('/api/v1/namespaces/shop/configmaps')],
  ['list pods elsewhere', 'allowed', 'RBAC', get('/api/v1/namespaces/other/pods')],
  ["list others' webhook configurations", 'RBAC', 'RBAC', get(`${CONFIGURATIONS}/mutatingwebhookconfigurations`)],
  ['enable a namespace', 'RBAC', 'RBAC', patch(() => '/api/v1/namespaces/other', MARK)],
  ['remove the fence', 'RBAC', 'RBAC', remove(() => `${CONFIGURATIONS}/validatingadmissionpolicybindings/jobgate-jobs`)],
];

/** The API server takes a second to learn of a policy, and the last answer shows that it has. */
async function upgrade(values, namespace, answer) {
  await installation.upgrade(values, '--reset-values');
  await eventually(() => createJob(namespace)).toEqual(answer);
}

describe.for([
  ['the defaults', {}, 'other'],
  ['recommended.yaml', preset('recommended'), 'other'],
  ['restricted.yaml', preset('restricted'), 'shop'],
])('under %s, may jobgate', ([name, values, fenced]) => {
  beforeAll(() => upgrade(values, fenced, 'fence'));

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
  const namespaces = ['shop', 'billing', 'other', HOME];
  await eventually(() => Promise.all(namespaces.map((namespace) => createJob(namespace)))).toEqual(
    namespaces.map((namespace) => (selected.includes(namespace) ? 'allowed' : 'fence')),
  );
});

test('with the fence off, RBAC alone decides', async () => {
  await upgrade({ fence: { enabled: false } }, HOME, 'allowed');
  await eventually(editWebhook('mutating', 'replace', `${HOOK}/namespaceSelector`, {})).toEqual('allowed');
  expect((await bed.api('GET', `${CONFIGURATIONS}/validatingadmissionpolicies`)).items ?? []).toEqual([]);
});
