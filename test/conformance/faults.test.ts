import { afterEach, beforeEach, describe, expect, test } from 'vitest';
import { Cluster } from '../../src/cluster/client.ts';
import { fromFiles } from '../../src/cluster/credentials.ts';
import { follow } from '../../src/cluster/follow.ts';
import { CONFIG_MAPS } from '../../src/cluster/kinds.ts';
import { MAX_CONNECTIONS } from '../../src/cluster/transport.ts';
import { NEW, REPO } from '../fixtures/gitrepo-cases.ts';
import { Bundle, prepareAgent, releasesIn } from '../support/agent.ts';
import { eventually } from '../support/eventually.ts';
import { fails, ok } from '../support/exec.ts';
import { post } from '../support/https.ts';
import { APPLY_SERVER_SIDE, HELM_3 } from '../support/installers.ts';
import { metric } from '../support/metrics.ts';
import { configMap, fleet, job, review } from '../support/objects.ts';
import { startProxy } from '../support/proxy.ts';
import { expectToSurviveMutations, REVIEWS } from '../support/reviews.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

let proxy;
let server;
const start = async () => {
  server = await bed.register([`--kubeconfig=${proxy.kubeconfig}`, '--releases=enforce'], { port: server?.port });
};
const bed = useBed(async (bed) => {
  await prepareAgent(bed);
  proxy = await startProxy(bed);
  await start();
});
afterEach(() => {
  if (proxy) proxy.fault = undefined;
});

const repo = (commit) =>
  fleet('GitRepo', 'app', { metadata: { namespace: 'default' }, spec: { repo: REPO }, status: { commit } });
const statusReview = review(repo(NEW), { operation: 'UPDATE', oldObject: repo('') });
const isLookup = (call) => /\/jobs/.test(call.url) && !call.url.includes('watch=');

describe('when the API server', () => {
  const answering = (status) => (_, answer) => answer.writeHead(status, { 'retry-after': '1' }).end('no');

  test.for([
    ['never answers', () => undefined, 'did not answer'],
    ['stalls halfway through an answer', (_, answer) => answer.writeHead(200).write('{'), 'did not answer'],
    ['resets', (call) => call.socket.destroy(), 'socket hang up|ECONNRESET'],
    ['throttles', answering(429), 'HTTP 429'],
    ['forbids', answering(403), 'HTTP 403'],
    ['answers nonsense', answering(200), 'not valid JSON'],
  ])('%s, writes go through with a warning and are counted', async ([, fault, cause]) => {
    const space = await bed.space();
    await ok(space.apply([repo('')].map(({ spec }) => fleet('GitRepo', 'app', { spec }))));
    const before = await metric(server, 'jobgate_failed_open_total');
    proxy.fault = (call, answer, forward) => (isLookup(call) ? fault(call, answer) : forward());
    const [{ stderr }] = await Promise.all([ok(space.writeStatus({ commit: 'c1' })), ok(space.apply([job()]))]);
    // The API server passes a warning on only if the answer came within its deadline.
    expect(stderr).toMatch(new RegExp(`Warning: jobgate: .*(${cause})`));
    proxy.fault = undefined;
    expect(await space.ran()).toEqual(['shop:1']);
    expect(await metric(server, 'jobgate_failed_open_total')).toBeGreaterThan(before);
  });

  test('hangs under many reviews, lookups stay bounded and every review is answered', async () => {
    let [open, peak] = [0, 0];
    proxy.fault = (call, answer, forward) => {
      if (!isLookup(call)) return forward();
      // Only the first wave, whose connections are all still open.
      if (!hasAnswered) peak = Math.max(peak, ++open);
      answer.on('close', () => open--);
    };
    let hasAnswered = false;
    const ask = () =>
      post(server, '/validate/gitrepos?timeout=3s', statusReview).finally(() => {
        hasAnswered = true;
      });
    const answers = await Promise.all(Array.from({ length: 150 }, ask));
    expect(new Set(answers.map(({ response }) => response.allowed))).toEqual(new Set([true]));
    expect(peak).toBeGreaterThan(1);
    expect(peak).toBeLessThanOrEqual(MAX_CONNECTIONS + 2);
  });

  test('restarts, reviews fail open meanwhile and background work resumes', async () => {
    const space = await bed.space();
    await ok(HELM_3.deploy(space, [job()]));
    await bed.sandbox.controlPlane.stopApiServer();
    expect((await post(server, '/validate/gitrepos', statusReview)).response).toMatchObject({
      allowed: true,
      warnings: [expect.any(String)],
    });
    expect((await fetch(`${server.opsUrl}/readyz`)).status).toBe(200);
    await bed.sandbox.controlPlane.startApiServer();
    await until(async () => !(await post(server, '/validate/gitrepos', statusReview)).response.allowed);
    await ok(HELM_3.uninstall(space, []));
    await eventually(() => space.jobs()).toEqual([]);
  });
});

describe('a plain Job gets its Migration, although the first look at its namespace fails', () => {
  async function expectAdoption(space, action) {
    const hasFailed = new Promise((resolve) => {
      proxy.fault = (call, answer, forward) =>
        call.url.includes(`/namespaces/${space.name}`) ? resolve(answer.writeHead(503).end()) : forward();
    });
    await action();
    await hasFailed;
    proxy.fault = undefined;
    await space.reaches('Succeeded');
  }
  async function withFinishedJob(options) {
    const space = await bed.space(options);
    await ok(space.apply([job()]));
    await ok(space.kubectl('wait', '--for=condition=complete', 'job/db-migrate', '--timeout=60s'));
    return space;
  }

  test('after an outage', async () => {
    await server.daemon.stop();
    await expectAdoption(await withFinishedJob({}), start);
  });

  test('when that is enabled', async () => {
    const space = await withFinishedJob({ enabled: false });
    await expectAdoption(space, () => bed.kubectl('label', 'namespace', space.name, 'jobgate.io/migrations=enabled'));
  });
});

test('a Job that is deleted while the leader makes it anew stays deleted', async () => {
  const space = await bed.space();
  await ok(APPLY_SERVER_SIDE.deploy(space, [job()]));
  await space.reaches('Succeeded');
  const path = space.path('batch/v1', 'jobs/db-migrate');
  proxy.fault = async (call, _, forward) => {
    if (call.method === 'DELETE' && call.url === path)
      await bed.api('DELETE', path, { propagationPolicy: 'Background' });
    forward();
  };
  expect(await fails(bed.jobgate('rerun', `${space.name}/db-migrate`, '--yes'))).toContain('deleted meanwhile');
  await eventually(() => space.jobNames()).toEqual([]);
  expect(await space.started()).toEqual(['shop:1']);
});

test.for([
  ['a reset', (call) => call.socket.destroy()],
  [
    '410 Gone',
    (_, answer) => answer.end(`${JSON.stringify({ type: 'ERROR', object: { code: 410, message: 'too old' } })}\n`),
  ],
  ['silence', (_, answer) => answer.flushHeaders()],
])('a watch recovers from %s, and misses nothing', async ([, fault]) => {
  const space = await bed.space();
  let watches = 0;
  proxy.fault = (call, answer, forward) =>
    call.url.includes(`${space.name}/configmaps?watch`) && watches++ === 0 ? fault(call, answer) : forward();
  const seen = [];
  const warnings = [];
  const stopping = new AbortController();
  const follower = {
    kind: CONFIG_MAPS,
    query: { namespace: space.name },
    onObject: ({ metadata }) => seen.push(metadata.name),
    silenceMs: 2000,
  };
  const following = follow(
    Cluster.connect(fromFiles([proxy.kubeconfig])),
    follower,
    { warn: (line) => warnings.push(line) },
    stopping.signal,
  );
  await until(() => watches > 0);
  await ok(space.apply([configMap('meanwhile')]));
  await until(() => seen.includes('meanwhile') && watches > 1);
  stopping.abort();
  await following;
  expect(warnings).not.toEqual([]);
});

describe('jobgate killed', () => {
  /** Kills it at the first call that `matches`, before the API server acts on that call. */
  function killAt(matches) {
    return new Promise((resolve) => {
      proxy.fault = (call, _, forward) => {
        if (!matches(call)) return forward();
        proxy.fault = undefined;
        return resolve(server.daemon.stop());
      };
    });
  }
  test.for(['configmaps/b', 'secrets/sh.helm.release.v1.old.v2'])(
    'at %s in a retirement finishes it after a restart',
    async (target) => {
      const space = await bed.space();
      const bundle = new Bundle(space);
      const objects = ['a', 'b', 'shared'].map((name) => configMap(name));
      for (const maxHistory of [2, 3])
        await ok(bundle.deploy({ space, release: 'old', objects, helm: { maxHistory } }));
      const killed = killAt((call) => call.method === 'DELETE' && call.url.endsWith(target));
      await ok(bundle.deploy({ space, release: 'new', objects: [configMap('shared')] }));
      await killed;
      expect(await space.names('v1', 'configmaps')).not.toContain('a');
      expect(await releasesIn(space)).toEqual(['new', 'old']);

      await start();
      await bundle.settled();
      expect(await space.names('v1', 'configmaps')).toEqual(['shared']);
      expect(await releasesIn(space)).toEqual(['new']);
    },
  );
});

test('a retirement stops when the bundle goes back to the old release halfway', async () => {
  const space = await bed.space();
  const bundle = new Bundle(space);
  const objects = ['a', 'b', 'c'].map((name) => configMap(name));
  await ok(bundle.deploy({ space, release: 'old', objects }));
  const held = new Promise((resolve) => {
    proxy.fault = (call, _, forward) =>
      call.method === 'DELETE' && call.url.endsWith('configmaps/a') ? resolve(forward) : forward();
  });
  await ok(bundle.deploy({ space, release: 'new', objects: [configMap('new')] }));
  const resume = await held;
  proxy.fault = undefined;
  await ok(bundle.deploy({ space, release: 'old', objects: objects.slice(1) }));
  resume();
  await bundle.settled();
  expect(await space.names('v1', 'configmaps')).toEqual(['b', 'c']);
  expect(await releasesIn(space)).toEqual(['old']);
});

describe('a review sent straight to jobgate', () => {
  let space;
  let replacement;
  beforeEach(async () => {
    space = await bed.space();
    await ok(APPLY_SERVER_SIDE.deploy(space, [job()]));
    await space.settled();
    const oldObject = await space.declared();
    const changed = structuredClone(oldObject);
    changed.spec.template.spec.containers[0].image = 'shop:2';
    const userInfo = { username: 'admin', groups: ['system:masters'] };
    replacement = review(changed, { operation: 'UPDATE', namespace: space.name, oldObject, userInfo });
  });

  test.for(['', `/${'0'.repeat(48)}`])('with the path "%s" causes no write', async (path) => {
    const { response } = await post(server, `/mutate/jobs${path}`, replacement);
    expect(response).toEqual({
      uid: 'review-1',
      allowed: true,
      warnings: [expect.stringContaining('was not replaced')],
    });
    expect(await space.declared()).toEqual(replacement.request.oldObject);
  });
});

test.for(REVIEWS)('mutated reviews of $name do no harm with a cluster behind them', async (sample) => {
  if (!(await bed.find('/api/v1/namespaces/shop'))) await bed.space({ name: 'shop' });
  expect(await expectToSurviveMutations(server, sample, 100)).toContain('allowed');
  expect(server.daemon.log()).not.toContain('internal error');
});
