// jobgate confined to two namespaces, with no token, behind an API server that presents a client certificate.

import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { describe as describeNeed } from '../../src/admission/needs.ts';
import { issue } from '../../src/certs/issue.ts';
import { keysFrom } from '../../src/certs/rotation.ts';
import { Cluster } from '../../src/cluster/client.ts';
import { fromFiles } from '../../src/cluster/credentials.ts';
import { deniedAmong } from '../../src/cluster/own-access.ts';
import { isRun } from '../../src/migrations/model/run.ts';
import { clientCertificateIn } from '../support/client-certificate.ts';
import { eventually } from '../support/eventually.ts';
import { fails, ok } from '../support/exec.ts';
import { useFolders } from '../support/folders.ts';
import { post } from '../support/https.ts';
import { HOME, Installation } from '../support/installation.ts';
import { APPLY, APPLY_SERVER_SIDE, helm } from '../support/installers.ts';
import { needsOfPod } from '../support/needs.ts';
import { configMap, fleet, job, object, review } from '../support/objects.ts';
import { defineCertManagerTypes, preset } from '../support/presets.ts';
import { Space, stateOf } from '../support/space.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const NAMESPACES = ['shop', 'billing'];
const CERTS = `/api/v1/namespaces/${HOME}/secrets/jobgate-certs`;
const CONFIGURATIONS = ['mutating', 'validating'].map(
  (phase) => `/apis/admissionregistration.k8s.io/v1/${phase}webhookconfigurations/jobgate`,
);
const QUICK = { audit: { interval: '2s' }, extraArgs: ['--shutdown-delay=0'] };

const folder = useFolders();
const apiServerFlags = [];
let clientCa: string;
let auditLog: string;
beforeAll(async () => {
  const files = folder();
  const { ca, flag } = await clientCertificateIn(files);
  const rules = [{ level: 'Metadata', users: [`system:serviceaccount:${HOME}:jobgate`] }];
  const policy = { apiVersion: 'audit.k8s.io/v1', kind: 'Policy', omitStages: ['RequestReceived'], rules };
  writeFileSync(join(files, 'policy.json'), JSON.stringify(policy));
  [clientCa, auditLog] = [ca, join(files, 'audit.log')];
  apiServerFlags.push(flag, `--audit-policy-file=${join(files, 'policy.json')}`, `--audit-log-path=${auditLog}`);
});
const bed = useBed(async (bed) => {
  await Promise.all([bed.sandbox.defineTypes(), defineCertManagerTypes(bed)]);
  for (const name of [HOME, ...NAMESPACES]) await bed.space({ name, enabled: false });
  await ok(
    bed.apply(
      [object('v1', 'ConfigMap', 'jobgate-client-ca', { data: { 'ca.crt': clientCa } })],
      `--namespace=${HOME}`,
    ),
  );
}, apiServerFlags);
const [shop, billing] = NAMESPACES.map((name) => new Space(bed, name));

/** The API server's own account of jobgate's requests, since jobgate passes over some refusals in silence. */
const requests = () =>
  readFileSync(auditLog, 'utf8')
    .split('\n')
    .slice(0, -1)
    .map((line) => JSON.parse(line));

/** Installs for one block of tests. Unless the block takes permissions away, nothing may be refused in it. */
function useInstallation(
  values,
  { start = (installation) => installation.install(values, 1), isRefused = false } = {},
) {
  const installation = new Installation(bed);
  let before = 0;
  beforeAll(async () => {
    before = requests().length;
    await start(installation, values);
  });
  afterAll(async () => {
    await until(() => installation.log().includes('audited the cluster'));
    const [log, made] = [installation.log(), requests().slice(before)];
    await installation.uninstall();
    if (isRefused) return;
    expect(made.length).toBeGreaterThan(0);
    expect(
      made.filter(({ responseStatus }) => responseStatus.code === 403).map(({ requestURI }) => requestURI),
    ).toEqual([]);
    expect(log).not.toMatch(/forbidden|lacks permissions|a watch broke/);
  });
  return installation;
}

/** One migration among the others of a namespace. */
function migration(space: Space, id: string) {
  const name = `${id}-migrate`;
  const jobs = () => space.list('batch/v1', `jobs?labelSelector=jobgate.io/name=${name}`);
  const started = async () =>
    (await space.started()).filter((image) => image.startsWith(`${id}:`)).map((image) => Number(image.split(':')[1]));
  return {
    name,
    jobs,
    started,
    at: (version, more = {}) => [job({ name, image: `${id}:${version}`, ...more })],
    async ran() {
      await until(async () => (await jobs()).every((each) => stateOf(each) !== 'Unfinished'));
      return started();
    },
  };
}

const installers = (prefix) =>
  [
    (id) => helm('Helm 3', 'helm3', [], id),
    (id) => helm('Helm 4', 'helm4', ['--server-side=true'], id),
    (id) => helm('Helm 4 with --server-side=false', 'helm4', ['--server-side=false'], id),
    () => APPLY,
    () => APPLY_SERVER_SIDE,
  ].map((make, index) => ({ ...make(prefix + index), id: prefix + index, space: [shop, billing][index % 2] }));

describe('confined to two namespaces', () => {
  const installation = useInstallation({
    ...QUICK,
    migrations: { namespaces: NAMESPACES, keepRuns: 2 },
    gitrepos: { namespaces: ['shop'] },
    clientCa: { configMapName: 'jobgate-client-ca' },
  });

  test.concurrent.for(installers('a'))(
    '$name runs each content once, queues, records and tidies',
    async (installer) => {
      const { id, space } = installer;
      const { name, at, ran, jobs } = migration(space, id);
      for (const version of [1, 1, 2]) {
        await ok(installer.deploy(space, at(version)));
        await ran();
      }
      await ok(installer.rollBack(space, at(1)));
      expect(await ran()).toEqual([1, 2]);

      await ok(installer.deploy(space, at(3, { outcome: 'run' })));
      await space.running(`${id}:3`);
      for (const version of [4, 5]) await ok(installer.deploy(space, at(version)));
      await space.finish('succeed', `${id}:3`);
      await eventually(ran).toEqual([1, 2, 3, 5]);
      const successes = async () =>
        (await space.migration(name)).status.history.filter(({ result }) => result === 'Succeeded');
      await eventually(async () => (await successes()).length).toEqual(4);
      await eventually(async () => (await jobs()).filter(isRun).length).toEqual(2);

      if (!installer.isHelm) return;
      await ok(installer.uninstall(space, []));
      await eventually(jobs).toEqual([]);
      await eventually(async () => (await space.names('v1', 'pods')).filter((pod) => pod.startsWith(name))).toEqual([]);
    },
  );

  test.concurrent('a client-side replacement works, and a changed input is noticed', async () => {
    const { name, at, ran } = migration(billing, 'inputs');
    const more = {
      container: { envFrom: [{ configMapRef: { name } }] },
    };
    for (const version of [1, 2]) {
      await ok(billing.apply([configMap(name), ...at(version, more)]));
      await ran();
    }
    expect(await ran()).toEqual([1, 2]);
    await bed.api('PATCH', billing.path('v1', `configmaps/${name}`), { data: { key: 'changed' } });
    await until(async () => (await billing.migration(name)).status.conditions.some(({ type }) => type === 'Stale'));
  });

  test.concurrent('the GitRepo guard and the audit follow the lists, and no other namespace is touched', async () => {
    const other = await bed.space();
    for (const space of [shop, other]) await ok(space.apply([fleet('GitRepo', 'app', { spec: { repo: 'r' } })]));
    const conditions = [{ type: 'Accepted', status: 'False', message: 'no quota' }];
    expect(await fails(shop.writeStatus({ commit: 'c1', conditions }))).toContain('gitrepos.jobgate.io');
    await eventually(() => shop.list('fleet.cattle.io/v1alpha1', 'gitrepos')).toMatchObject([
      { status: { conditions } },
    ]);

    const longAgo = { lastPollingTriggered: new Date(0).toISOString() };
    await ok(other.writeStatus({ commit: 'c1', ...longAgo }));
    await ok(other.apply([job()]));
    expect(await other.jobNames()).toEqual(['db-migrate']);
    await ok(shop.writeStatus(longAgo));
    await eventually(() => installation.metric('jobgate_audit_findings', { check: 'missed-deployments' })).toEqual(1);
    expect(await installation.metric('jobgate_audit_skipped', { check: 'unguarded-migrations' })).toBe(0);
    expect(await installation.metric('jobgate_audit_skipped', { check: 'installation' })).toBe(0);
    expect(requests().filter(({ requestURI }) => requestURI.includes(other.name))).toEqual([]);
  });

  test('no path holds a token, and the stored one proves nothing', async () => {
    const { token, authorities } = keysFrom((await bed.api('GET', CERTS)).data);
    for (const path of CONFIGURATIONS) expect(JSON.stringify(await bed.api('GET', path))).not.toContain(token);
    expect(await installation.metric('jobgate_untrusted_reviews_total')).toBe(0);
    const trust = { ca: authorities.join(''), servername: `jobgate.${HOME}.svc` };
    await post(installation.replicas[0], `/mutate/jobs/${token}`, review(job()), trust);
    expect(await installation.metric('jobgate_untrusted_reviews_total')).toBe(1);
  });
});

describe('under restricted.yaml', () => {
  /** These two do what cert-manager would. */
  async function issueCertificate() {
    const { ca, cert, key } = await issue([`jobgate.${HOME}.svc`], 90);
    const stringData = { 'ca.crt': ca, 'tls.crt': cert, 'tls.key': key };
    await ok(bed.apply([object('v1', 'Secret', 'jobgate-tls', { stringData })], `--namespace=${HOME}`));
    return cert;
  }
  async function inject() {
    const { data, metadata } = await bed.api('GET', CERTS);
    expect(metadata.annotations['cert-manager.io/allow-direct-injection']).toBe('true');
    for (const path of CONFIGURATIONS) {
      const { webhooks, metadata } = await bed.api('GET', path);
      expect(metadata.annotations['cert-manager.io/inject-ca-from-secret']).toBe(`${HOME}/jobgate-certs`);
      for (const { clientConfig } of webhooks) clientConfig.caBundle = data['ca.crt'];
      await bed.api('PATCH', path, { webhooks });
    }
  }

  const restricted = preset('restricted');
  const values = { ...restricted, ...QUICK, certificate: { ...restricted.certificate, overlap: '1s' } };
  const installation = useInstallation(values, {
    async start(installation) {
      await issueCertificate();
      await installation.install(values, 0);
      const replica = await installation.spawnReplica();
      await eventually(async () => (await fetch(`${replica.opsUrl}/readyz`)).text()).toContain('has not been injected');
      await inject();
      await replica.ready();
      await installation.untilCalled('shop');
    },
  });

  test.concurrent.for(installers('b'))('$name runs each content once', async (installer) => {
    const { at, ran } = migration(installer.space, installer.id);
    for (const version of [1, 2, 2]) {
      await ok(installer.deploy(installer.space, at(version)));
      await ran();
    }
    expect([await ran(), await installation.metric('jobgate_failed_open_total')]).toEqual([[1, 2], 0]);
  });

  test('a renewed certificate is served only once its CA has been injected', async () => {
    const keys = async () => keysFrom((await bed.api('GET', CERTS)).data);
    const audits = () => installation.log().split('audited the cluster').length;
    const renewed = await issueCertificate();
    await eventually(keys).toMatchObject({ next: { cert: renewed } });
    // Two audits are further apart than the overlap.
    const seen = audits();
    await until(() => audits() >= seen + 2);
    expect((await keys()).serving.cert).not.toBe(renewed);
    await inject();
    await eventually(keys).toMatchObject({ serving: { cert: renewed } });
    installation.balancer.reset();
    await installation.untilCalled('shop');
  });
});

describe('a permission that is taken away', () => {
  const installation = useInstallation(
    { ...QUICK, migrations: { namespaces: NAMESPACES }, gitrepos: { namespaces: ['shop'] } },
    { isRefused: true },
  );
  const RBAC = '/apis/rbac.authorization.k8s.io/v1';

  /** Rewrites jobgate's roles so that they grant all that they did, less one action. */
  async function revoke(roles, { verb, group, resource, subresource, namespace, name }) {
    const spelled = subresource ? `${resource}/${subresource}` : resource;
    const edited = roles.filter(({ metadata }) => metadata.namespace === namespace);
    const write = ({ metadata }, rules) =>
      bed.api('PATCH', `${RBAC}/${namespace ? `namespaces/${namespace}/roles` : 'clusterroles'}/${metadata.name}`, {
        rules,
      });
    const isIt = (rule) =>
      String([rule.verbs, rule.apiGroups, rule.resources, rule.resourceNames]) === String([verb, group, spelled, name]);
    const singly = ({ verbs, apiGroups, resources, resourceNames = [undefined] }) =>
      verbs.flatMap((verb) =>
        resources.flatMap((resource) =>
          resourceNames.map((name) => ({
            verbs: [verb],
            apiGroups,
            resources: [resource],
            resourceNames: name && [name],
          })),
        ),
      );
    await Promise.all(
      edited.map((role) =>
        write(
          role,
          role.rules.flatMap(singly).filter((rule) => !isIt(rule)),
        ),
      ),
    );
    return () => Promise.all(edited.map((role) => write(role, role.rules)));
  }
  const readRoles = async () => {
    const own = (plural) => bed.api('GET', `${RBAC}/${plural}?labelSelector=app.kubernetes.io/name=jobgate`);
    return (await Promise.all(['roles', 'clusterroles'].map(own))).flatMap(({ items }) => items);
  };

  test('is named in the metric, the log and the audit within a minute, and leaves Jobs there alone', async () => {
    const findings = async () => (await bed.findings()).filter(({ check }) => check === 'installation');
    await revoke(await readRoles(), { verb: 'watch', group: 'batch', resource: 'jobs', namespace: 'billing' });
    const missing = (labels?) => installation.metric('jobgate_missing_permissions', labels);
    await eventually(findings, 60_000).toMatchObject([
      { problem: expect.stringContaining('lacks: watch jobs.batch in namespace billing;') },
    ]);
    expect([await missing(), await missing({ permission: 'watch jobs.batch' })]).toEqual([1, 1]);
    await eventually(() => installation.log()).toContain('"missing":["watch jobs.batch in namespace billing"]');

    const { at, ran } = migration(billing, 'plain');
    expect((await ok(billing.apply(at(1)))).stderr).toContain('is not handled: jobgate lacks a permission');
    await until(async () => (await ran()).length === 1);

    await installation.upgrade({}, '--reuse-values', '--force-conflicts');
    await eventually(findings).toEqual([]);
    expect(await missing()).toBe(0);
  });

  test('is found, whichever it is', async () => {
    const roles = await readRoles();
    const needs = needsOfPod(
      (await bed.api('GET', `/apis/apps/v1/namespaces/${HOME}/deployments/jobgate`)).spec.template.spec,
    );
    const account = Cluster.connect(fromFiles([await bed.kubeconfigOf(HOME, 'jobgate')]));
    expect(needs.length).toBeGreaterThan(80);
    for (const need of needs) {
      const restore = await revoke(roles, need);
      await eventually(async () => (await deniedAmong(account, needs)).map(describeNeed)).toEqual([describeNeed(need)]);
      await restore();
    }
  });
});
