import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { setInterval } from 'node:timers/promises';
import { connect } from 'node:tls';
import { describe, expect, onTestFinished, test } from 'vitest';
import { certificatesIn } from '../../src/certs/identity.ts';
import { issue } from '../../src/certs/issue.ts';
import { ROOT } from '../../src/sandbox/paths.ts';
import { eventually } from '../support/eventually.ts';
import { fails, ok } from '../support/exec.ts';
import { HOME, Installation } from '../support/installation.ts';
import { HELM_3 } from '../support/installers.ts';
import { sumOf } from '../support/metrics.ts';
import { job, object } from '../support/objects.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const SECRET = `/api/v1/namespaces/${HOME}/secrets/jobgate-certs`;
const CONFIGURATIONS = ['mutating', 'validating'].map(
  (phase) => `/apis/admissionregistration.k8s.io/v1/${phase}webhookconfigurations`,
);
const VALUES = { certificate: { overlap: '2s' }, extraArgs: ['--shutdown-delay=1s'] };

const POLICIES = '/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies';

const makeHome = () =>
  bed.space({ name: HOME, enabled: false, labels: { 'pod-security.kubernetes.io/enforce': 'restricted' } });
const bed = useBed(makeHome);

/** An installation that is removed when the test ends, so that the next test finds none. */
function own(helm = 'helm4') {
  const installation = new Installation(bed, helm);
  onTestFinished(async () => {
    await installation.uninstall();
    for (const path of [...CONFIGURATIONS, POLICIES]) expect((await bed.api('GET', path)).items ?? []).toEqual([]);
  });
  return installation;
}

async function stored() {
  const { data } = await bed.api('GET', SECRET);
  return Object.fromEntries(Object.entries(data).map(([key, value]) => [key, Buffer.from(value, 'base64').toString()]));
}

/** Verified as the API server verifies it. */
async function served({ port }) {
  const socket = connect({
    host: '127.0.0.1',
    port,
    servername: `jobgate.${HOME}.svc`,
    ca: (await stored())['ca.crt'],
  });
  await once(socket, 'secureConnect');
  const certificate = socket.getPeerX509Certificate().toString();
  socket.destroy();
  return certificate;
}

async function untilRotatedFrom(installation, before) {
  await until(async () => {
    const now = await stored();
    return now['tls.crt'] !== before['tls.crt'] && certificatesIn(now['ca.crt']).length === 1;
  });
  const certificate = new X509Certificate((await stored())['tls.crt']).toString();
  for (const replica of installation.replicas) expect(await served(replica)).toBe(certificate);
}

async function isGuarded() {
  const { metadata } = await bed.api('POST', '/apis/batch/v1/namespaces/probe/jobs?dryRun=All', job());
  return metadata.labels?.['jobgate.io/hash'] !== undefined;
}

/**
 * Keeps two writers going, and expects every write to succeed and be marked. One stores each Job and then deletes it.
 * The other finds short gaps with dry runs, which pass the same webhook and leave the controllers no work.
 */
async function expectUndisturbed(disturbance) {
  const space = await bed.space();
  const failedOpen = async () => sumOf(await bed.api('GET', '/metrics'), 'apiserver_admission_webhook_fail_open_count');
  const before = await failedOpen();
  const outcomes = new Set();
  let isOver = false;
  const store = async () => {
    const { metadata } = await bed.api('POST', space.path('batch/v1', 'jobs'), job({ spec: { suspend: true } }));
    await bed.api('DELETE', space.path('batch/v1', `jobs/${metadata.name}`), { propagationPolicy: 'Background' });
    return metadata.labels?.['jobgate.io/hash'] !== undefined;
  };
  const repeat = async (write, everyMs) => {
    for await (const _ of setInterval(everyMs, undefined, { signal: AbortSignal.timeout(230_000) })) {
      outcomes.add(await write().catch((error) => error.message));
      if (isOver) return;
    }
  };
  const writers = [repeat(store, 1000), repeat(isGuarded, 125)];
  try {
    await disturbance();
  } finally {
    isOver = true;
    await Promise.all(writers);
  }
  expect([...outcomes]).toEqual([true]);
  expect(await failedOpen()).toBe(before);
}

describe('installed by Helm 4', () => {
  test('replicas that start together agree on one certificate, one of them leads, and the pods are restricted', async () => {
    const installation = await own().install(VALUES);
    const [first, second] = await Promise.all(installation.replicas.map(served));
    expect(first).toBe(second);
    expect(certificatesIn((await stored())['ca.crt'])).toHaveLength(1);
    await eventually(() => installation.metric('jobgate_leader')).toEqual(1);
    expect(installation.log()).not.toContain((await stored()).token);
    await ok(bed.kubectl('rollout', 'status', 'deployment/jobgate', `--namespace=${HOME}`, '--timeout=60s'));
    await eventually(async () => (await bed.api('GET', `/api/v1/namespaces/${HOME}/pods`)).items.length).toEqual(2);
  });

  test('no write fails or goes unguarded through a restart, a rotation and an upgrade', async () => {
    const installation = await own().install(VALUES);
    await expectUndisturbed(async () => {
      await installation.restart();
      const before = await stored();
      await ok(bed.kubectl('annotate', 'secret', 'jobgate-certs', `--namespace=${HOME}`, 'jobgate.io/rotate=1'));
      await until(async () => {
        // Open connections would hide a certificate that the API server does not trust.
        for (const replica of installation.replicas) await served(replica);
        return (await stored()).rotated === '1';
      });
      await untilRotatedFrom(installation, before);
      await installation.upgrade({ ...VALUES, logLevel: 'debug', gitrepos: { mode: 'warn' } });
      await installation.restart();
    });
    await eventually(() => installation.metric('jobgate_leader')).toEqual(1);
  });

  test('a reverted configuration and an emptied Secret are mended', async () => {
    await own().install(VALUES, 1);
    const before = await stored();
    const path = `${CONFIGURATIONS[0]}/jobgate`;
    const { webhooks } = await bed.api('GET', path);
    const { path: _, ...service } = webhooks[0].clientConfig.service;
    await bed.api('PATCH', path, { webhooks: [{ ...webhooks[0], clientConfig: { service } }, ...webhooks.slice(1)] });
    await bed.api('PATCH', SECRET, { data: null });
    await eventually(async () => (await bed.api('GET', path)).webhooks).toEqual(webhooks);
    await eventually(stored).toEqual(before);
    await bed.untilCalled();
  });

  test('under failurePolicy Fail, an outage blocks the Jobs of selected namespaces and no others', async () => {
    await own().install({ ...VALUES, migrations: { failurePolicy: 'Fail' } }, 0);
    const [selected, other] = [await bed.space(), await bed.space({ enabled: false })];
    const create = (space) => space.apply([job()], '--dry-run=server');
    await until(async () => (await create(selected)).code !== 0);
    expect(await fails(create(selected))).toContain('failed calling webhook "migrations.jobgate.io"');
    await ok(create(other));
  });

  test("without readHelmRecords, Helm's Jobs still upgrade", async () => {
    // The releases rule grants `list` again, which must not start a watch that would be refused for ever.
    const values = { ...VALUES, migrations: { readHelmRecords: false }, releases: { mode: 'warn' } };
    const installation = await own().install(values, 1);
    const space = await bed.space();
    for (const image of ['shop:1', 'shop:2', 'shop:2']) {
      await ok(HELM_3.deploy(space, [job({ image })]));
      await space.ran();
    }
    expect(await space.started()).toEqual(['shop:1', 'shop:2']);
    expect(await installation.metric('jobgate_failed_open_total')).toBe(0);
    expect(installation.log()).not.toMatch(/forbidden|a watch broke/);
  });

  test('an upgrade can turn rules on and off', async () => {
    const installation = await own().install(VALUES, 1);
    await installation.upgrade({ ...VALUES, gitrepos: { mode: 'off' }, releases: { mode: 'warn' } });
    const entries = async () => (await bed.api('GET', `${CONFIGURATIONS[1]}/jobgate`)).webhooks;
    await eventually(entries).toMatchObject([
      { name: 'releases.jobgate.io', clientConfig: { caBundle: expect.any(String) } },
      { name: 'expiry.jobgate.io' },
    ]);
    await installation.upgrade({ ...VALUES, gitrepos: { mode: 'off' }, migrations: { mode: 'off' } });
    expect(await entries()).toBeUndefined();
  });

  test('the off switch holds until an upgrade undoes it', async () => {
    const installation = await own().install(VALUES, 1);
    await ok(bed.kubectl('delete', 'mutatingwebhookconfiguration,validatingwebhookconfiguration', 'jobgate'));
    await ok(bed.kubectl('scale', 'deployment', 'jobgate', `--namespace=${HOME}`, '--replicas=0'));
    await bed.untilCalled(false);
    await installation.upgrade(VALUES);
    await bed.untilCalled();
    expect((await bed.api('GET', `/apis/apps/v1/namespaces/${HOME}/deployments/jobgate`)).spec.replicas).toBe(2);
  });
});

describe('installed by Helm 3', () => {
  test('a certificate issued 300 days ago is renewed, without a restart of those that serve it', async () => {
    const longAgo = {
      nodeFlags: ['--import', `${ROOT}/test/support/moved-clock.js`],
      env: { CLOCK_SHIFT_DAYS: '-300' },
    };
    const installation = await own('helm3').install(VALUES, 1, longAgo);
    const daysLeft = async () =>
      ((await installation.metric('jobgate_certificate_expiry_timestamp_seconds')) / installation.replicas.length -
        Date.now() / 1000) /
      86_400;
    expect(await daysLeft()).toBeCloseTo(65, 0);
    const before = await stored();
    await expectUndisturbed(async () => {
      await installation.addReplica();
      await untilRotatedFrom(installation, before);
      await installation.upgrade({ ...VALUES, logLevel: 'debug' });
    });
    expect(await daysLeft()).toBeCloseTo(365, 0);
    installation.balancer.reset();
    await bed.untilCalled();
  });

  test("one's own certificate is awaited, served, and followed to a new CA", async () => {
    const provide = async () => {
      const { ca, cert, key } = await issue([`jobgate.${HOME}.svc`], 90);
      await ok(
        bed.apply(
          [object('v1', 'Secret', 'own', { stringData: { 'ca.crt': ca, 'tls.crt': cert, 'tls.key': key } })],
          `--namespace=${HOME}`,
        ),
      );
      return new X509Certificate(cert).toString();
    };
    const installation = await own('helm3').install(
      { ...VALUES, certificate: { overlap: '2s', source: 'secret', secretName: 'own' } },
      0,
    );
    const replica = await installation.spawnReplica();
    await eventually(async () => (await fetch(`${replica.opsUrl}/readyz`)).text()).toContain(
      `${HOME}/own does not exist`,
    );

    const first = await provide();
    await replica.ready();
    await bed.untilCalled();
    expect(await served(replica)).toBe(first);
    await expectUndisturbed(async () => {
      const second = await provide();
      await until(async () => (await served(replica)) === second);
    });
  });
});

test('install.yaml applies through kustomize', async () => {
  onTestFinished(async () => {
    await ok(bed.kubectl('delete', '--kustomize', `${ROOT}/manifests`));
    await makeHome();
  });
  await ok(bed.kubectl('apply', '--server-side', '--kustomize', `${ROOT}/manifests`));
  await ok(bed.kubectl('rollout', 'status', 'deployment/jobgate', `--namespace=${HOME}`, '--timeout=60s'));
  expect((await bed.api('GET', CONFIGURATIONS[0])).items).toHaveLength(1);
});
