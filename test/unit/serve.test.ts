import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { Agent, request } from 'node:https';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { connect } from 'node:tls';
import { pino } from 'pino';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { issue } from '../../src/certs/issue.ts';
import { MIGRATIONS } from '../../src/mutate/jobs/declaration.ts';
import { Jobgate } from '../../src/sandbox/jobgate.ts';
import { freePort } from '../../src/sandbox/ports.ts';
import { run } from '../../src/sandbox/run.ts';
import { Listener } from '../../src/server/listener.ts';
import { Metrics } from '../../src/server/metrics.ts';
import { selfSignedIn } from '../support/client-certificate.ts';
import { jobgate } from '../support/exec.ts';
import { useFolders } from '../support/folders.ts';
import { admitted, caOf, post, tokenOf } from '../support/https.ts';
import { metric } from '../support/metrics.ts';
import { fleet, job, review } from '../support/objects.ts';
import { until } from '../support/until.ts';

const folder = useFolders();

async function serve(flags = [], launch = {}) {
  const own = await Jobgate.start(folder(), flags, launch);
  onTestFinished(() => own.daemon.stop());
  return own;
}

function writeFiles(directory, files) {
  for (const [name, text] of Object.entries(files)) writeFileSync(join(directory, name), text);
  return directory;
}

describe('without a cluster', () => {
  let server: Jobgate;
  beforeAll(async () => {
    server = await Jobgate.start(folder(), []);
  });
  afterAll(() => server.daemon.stop());

  test('it renames, and logs the uid but no env value and no token', async () => {
    const manifest = job({ container: { env: [{ name: 'PASSWORD', value: 'hunter2' }] } });
    const { response } = await post(
      server,
      `/mutate/jobs/${tokenOf(server)}?timeout=10s`,
      review(manifest, { uid: 'logged' }),
    );
    expect(response).toMatchObject({ uid: 'logged', allowed: true, patchType: 'JSONPatch' });
    expect(response.warnings[0]).toContain(admitted(manifest, response).metadata.name);
    await post(server, `/mutate/nothing/${tokenOf(server)}`, {});
    await until(() => server.daemon.log().includes('no such route'));
    expect(
      server.daemon
        .log()
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line)),
    ).toContainEqual(expect.objectContaining({ uid: 'logged', outcome: 'renamed' }));
    expect(server.daemon.log()).not.toMatch(new RegExp(`hunter2|${tokenOf(server)}`));
  });

  test('it admits with a warning what it cannot check', async () => {
    const repo = (commit) => fleet('GitRepo', 'app\u001b[2J', { spec: { repo: 'r' }, status: { commit } });
    const { response } = await post(
      server,
      '/validate/gitrepos',
      review(repo('b'), { operation: 'UPDATE', oldObject: repo('a') }),
    );
    expect(response).toMatchObject({
      allowed: true,
      warnings: [expect.stringMatching(/app\\u\{1b\}\[2J.*without a cluster/)],
    });
  });

  test('a rule that is off allows', async () => {
    expect((await post(server, '/validate/releases', review({}))).response).toEqual({ uid: 'review-1', allowed: true });
  });

  test('it takes an update of two large objects', async () => {
    const large = job({ annotations: { padding: 'x'.repeat(3_000_000) } });
    expect(
      (await post(server, '/mutate/jobs', review(large, { operation: 'UPDATE', oldObject: large }))).response.allowed,
    ).toBe(true);
  });

  test.for([
    ['nothing', '', 400, 'the body is empty'],
    ['broken JSON', '{"password": hunter2', 400, 'the body is not valid JSON'],
    ['another kind', { ...review(job()), kind: 'Pod' }, 400, 'review.kind must be "AdmissionReview"'],
    ['no uid', review(job(), { uid: undefined }), 400, 'review.request.uid is missing'],
    ['a Job without a spec', review({ metadata: {} }), 400, 'request.object.spec is missing'],
    ['101 levels', '['.repeat(101) + ']'.repeat(101), 400, 'the body is nested deeper than 100 levels'],
    ['too many values', `[${'0,'.repeat(300_000)}0]`, 413, 'the body holds more than 100000 values'],
    ['over 7 MiB', '{}', 413, 'the body is over 7 MiB', { 'content-length': 7 * 2 ** 20 + 1 }],
    ['a form', 'a=b', 415, 'the Content-Type must be application/json', { 'content-type': 'text/plain' }],
  ])('a body of %s is turned away', async ([, body, status, message, headers]) => {
    expect(await post(server, '/mutate/jobs', body, { headers, agent: false })).toMatchObject({ status, message });
  });
});

test('a bug in a rule is HTTP 500, never a refusal', async () => {
  const { ca, ...pair } = await issue(['127.0.0.1'], 1);
  const rule = { declaration: MIGRATIONS, review: () => Promise.reject(new TypeError('secret detail')) };
  const surroundings = { metrics: new Metrics(), log: pino({ enabled: false }) };
  const listener = new Listener([{ rule, mode: 'enforce' }], { ...pair, token: 'token' }, undefined, surroundings);
  onTestFinished(() => listener.close());
  const url = await listener.listen('127.0.0.1', 0);
  expect(await post({ url }, '/mutate/jobs', review(job()), { ca })).toEqual({
    status: 500,
    code: 500,
    message: expect.stringMatching(/^internal error/),
  });
});

describe('start-up stops with one line', () => {
  const certificates = async (files) =>
    `--cert-dir=${writeFiles(folder(), files(await issue(['localhost'], 1), await issue(['localhost'], 1)))}`;

  test.for([
    ['a bad mode', () => '--migrations=on', 'Allowed choices are enforce, warn, off'],
    ['a bad port', () => '--port=70000', 'from 0 to 65535'],
    ['a bad duration', () => '--audit-interval=often', 'must be a duration'],
    ['a plain URL', () => '--register-url=http://localhost', 'https://'],
    ['a URL without a cluster', () => '--register-url=https://localhost', '--register-url needs a cluster'],
    ['a missing kubeconfig', () => '--kubeconfig=/nonexistent', 'cannot read kubeconfig'],
    ['a missing client CA', () => '--client-ca=/nonexistent', 'cannot use --client-ca'],
    ['a missing key', () => certificates(({ cert }) => ({ 'tls.crt': cert })), 'tls.key is missing'],
    [
      'a certificate that is none',
      () => certificates(({ key }) => ({ 'tls.crt': 'x', 'tls.key': key })),
      'not a PEM certificate',
    ],
    [
      "another certificate's key",
      () => certificates(({ cert }, { key }) => ({ 'tls.crt': cert, 'tls.key': key })),
      'does not belong',
    ],
  ])('for %s', async ([, flag, cause]) => {
    const { code, stderr } = await jobgate(['serve', '--port=0', '--ops-port=0', await flag()], { cwd: folder() });
    expect(code).toBe(2);
    expect(stderr.trimEnd().split('\n')).toEqual([expect.stringContaining(cause)]);
  });

  test('for a port in use', async () => {
    const { port } = await serve();
    const { stderr } = await jobgate(['serve', `--port=${port}`, `--ops-port=${await freePort()}`], { cwd: folder() });
    expect(stderr).toMatch(/^error: .*address already in use.*\n$/);
  });
});

test('flags can come from the environment', async () => {
  const server = await serve([], { env: { JOBGATE_MIGRATIONS: 'warn', JOBGATE_MIGRATION_WORDS: 'seed' } });
  const { response } = await post(server, '/mutate/jobs', review(job({ name: 'seed' })));
  expect(response).toEqual({ uid: 'review-1', allowed: true, warnings: [expect.stringContaining('warn mode')] });
});

test('a new certificate is served without a restart', async () => {
  const server = await serve();
  const { ca, cert, key } = await issue(['127.0.0.1'], 1);
  writeFiles(server.certDir, { 'tls.key': key, 'tls.crt': cert });
  expect((await until(() => post(server, '/mutate/jobs', review(job()), { ca, agent: false }))).status).toBe(200);
});

test('a client certificate from --client-ca is trusted, and no other', async () => {
  const client = async () => {
    const { cert, key } = await selfSignedIn(folder());
    return { file: cert, cert: await run('cat', [cert]), key: await run('cat', [key]) };
  };
  const [known, stranger] = [await client(), await client()];
  const server = await serve([`--client-ca=${known.file}`]);
  for (const [{ cert, key }, untrusted] of [
    [known, 0],
    [stranger, 2],
    [{}, 4],
  ]) {
    const agent = new Agent({ cert, key });
    for (const _ of ['a new session', 'a resumed one']) await post(server, '/mutate/jobs', review(job()), { agent });
    expect(await metric(server, 'jobgate_untrusted_reviews_total')).toBe(untrusted);
  }
});

test('after SIGTERM it turns unready, keeps serving, and answers what has begun', async () => {
  const server = await serve(['--shutdown-delay=3s']);
  const body = JSON.stringify(review(job()));
  const headers = { 'content-type': 'application/json', 'content-length': body.length };
  const slow = request(`${server.url}/mutate/jobs`, { method: 'POST', ca: caOf(server), headers });
  await new Promise((resolve) => slow.write(body.slice(0, 10), resolve));

  const exit = server.daemon.stop('SIGTERM');
  await until(async () => (await fetch(`${server.opsUrl}/readyz`)).status === 503);
  expect((await post(server, '/mutate/jobs', body, { agent: false })).status).toBe(200);
  const isClosed = () => {
    const socket = connect({ host: '127.0.0.1', port: server.port, ca: caOf(server) });
    return once(socket, 'secureConnect').then(
      () => void socket.destroy(),
      () => true,
    );
  };
  await until(isClosed);
  const [answer] = await once(slow.end(body.slice(10)), 'response');
  expect((await json(answer)).response.allowed).toBe(true);
  expect(await exit).toBe(0);
});
