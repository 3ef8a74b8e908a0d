import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { describe, expect, test } from 'vitest';
import { issue } from '../../src/certs/issue.ts';
import { fromFiles, userCredentials } from '../../src/cluster/credentials.ts';
import { MAX_CONNECTIONS, MAX_WAITING_CALLS, Transport } from '../../src/cluster/transport.ts';
import { MAX_CONNECTIONS as MAX_REVIEWS } from '../../src/server/limits.ts';
import { useFolders } from '../support/folders.ts';
import { until } from '../support/until.ts';

const AMPLE_MS = 100_000;
const folder = useFolders();
const { ca, ...pair } = await issue(['127.0.0.1'], 1);
const get = (path = '/', more = {}) => ({ method: 'GET', path, headers: {}, ...more });
const throttle = (answer, retryAfter) =>
  answer.writeHead(429, retryAfter === undefined ? {} : { 'retry-after': retryAfter }).end('{"message":"slow down"}');

/** A loopback server that records each call, and hands `respond` the answer and the call's number, from 1. */
async function serve({ onTestFinished }, respond, user = {}) {
  const calls = [];
  const server = createServer(pair, async (call, answer) => {
    calls.push({ path: call.url, headers: call.headers, body: await text(call), at: Date.now(), answer });
    respond(answer, calls.length);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const cluster = { server: `https://127.0.0.1:${server.address().port}`, 'certificate-authority-data': btoa(ca) };
  const file = join(folder(), 'kubeconfig');
  const config = {
    clusters: [{ name: 'c', cluster }],
    users: [{ name: 'u', user }],
    contexts: [{ name: 'x', context: { cluster: 'c', user: 'u' } }],
  };
  writeFileSync(file, JSON.stringify(config));
  const credentials = fromFiles([file], 'x');
  return { calls, file, credentials, transport: new Transport(credentials) };
}

/** Takes every connection with a call that is answered only on `release`. */
async function saturated(context) {
  const { calls, transport } = await serve(context, (answer, count) => count > MAX_CONNECTIONS && answer.end('ok'));
  const held = Array.from({ length: MAX_CONNECTIONS }, () => transport.send(get('/held'), AMPLE_MS));
  await until(() => calls.length === MAX_CONNECTIONS);
  const release = () => {
    for (const { answer } of calls) answer.end('ok');
    return Promise.all(held);
  };
  return { calls, transport, release };
}

describe.concurrent('a 429', () => {
  test.for([
    ['in seconds', () => '1', 1000],
    ['as a date', () => new Date(Date.now() + 2000).toUTCString(), 1000],
    ['missing', () => undefined, 180],
    ['zero', () => '0', 180],
    ['nonsense', () => 'soon', 180],
  ])('with Retry-After %s is retried after a pause, body and all', async ([, retryAfter, leastMs], context) => {
    const { calls, transport } = await serve(context, (answer, count) =>
      count === 1 ? throttle(answer, retryAfter()) : answer.end('made'),
    );
    expect(await transport.send(get('/', { method: 'POST', body: 'job' }), AMPLE_MS)).toBe('made');
    expect(calls.map(({ body }) => body)).toEqual(['job', 'job']);
    // Timers and the clock round differently.
    expect(calls[1].at - calls[0].at).toBeGreaterThan(leastMs - 5);
  });

  test('is retried until the pause would outlast the deadline, and is then the error', async (context) => {
    const { calls, transport } = await serve(context, (answer, count) => throttle(answer, count < 3 ? '0' : '3600'));
    await expect(transport.send(get(), AMPLE_MS)).rejects.toMatchObject({ status: 429, message: 'slow down' });
    expect(calls).toHaveLength(3);
  });

  test('is not the error of a retry that got no answer, and may have been acted on', async (context) => {
    const { transport } = await serve(context, (answer, count) => count === 1 && throttle(answer));
    const error = await transport.send(get(), 4000).catch((error) => error);
    expect(error.message).toBe('the API server did not answer within 4000 ms, after HTTP 429');
    expect(error.status).toBeUndefined();
  });

  test('holds no connection during its pause, which a signal ends', async (context) => {
    const { calls, transport } = await serve(context, (answer, count) =>
      count <= MAX_CONNECTIONS ? throttle(answer, '90') : answer.end('ok'),
    );
    const stopping = new AbortController();
    const paused = Array.from({ length: MAX_CONNECTIONS }, () =>
      transport.send(get('/', { signal: stopping.signal }), AMPLE_MS).catch((error) => error.name),
    );
    await until(() => calls.length === MAX_CONNECTIONS);
    expect(await transport.send(get(), 60_000)).toBe('ok');
    stopping.abort();
    expect(new Set(await Promise.all(paused))).toEqual(new Set(['AbortError']));
    expect(calls).toHaveLength(MAX_CONNECTIONS + 1);
  });

  test.for([403, 409, 500, 503])('is the only status retried: not %i', async (status, context) => {
    const { calls, transport } = await serve(context, (answer) => answer.writeHead(status, { 'retry-after': 1 }).end());
    await expect(transport.send(get(), AMPLE_MS)).rejects.toMatchObject({ status });
    expect(calls).toHaveLength(1);
  });
});

describe('with every connection in use', () => {
  test('eight calls from each review that the listener admits all wait, and are answered', async (context) => {
    const { transport, release } = await saturated(context);
    const waiting = Array.from({ length: MAX_REVIEWS * 8 }, () => transport.send(get(), AMPLE_MS));
    await release();
    expect(new Set(await Promise.all(waiting))).toEqual(new Set(['ok']));
  });

  test('the queue is bounded, and a call whose deadline passes leaves it unsent', async (context) => {
    const { calls, transport, release } = await saturated(context);
    const late = Array.from({ length: MAX_WAITING_CALLS + 1 }, () =>
      transport.send(get('/late'), 50).catch((error) => error.message),
    );
    const causes = await Promise.all(late);
    expect(causes.pop()).toBe('too many calls to the API server are waiting');
    expect(new Set(causes)).toEqual(new Set(['the API server did not answer within 50 ms']));
    const next = transport.send(get('/next'), AMPLE_MS);
    await release();
    expect(await next).toBe('ok');
    expect(calls.slice(MAX_CONNECTIONS).map(({ path }) => path)).toEqual(['/next']);
  });

  test('calls that are given up free their connections', async (context) => {
    const { calls, transport } = await serve(context, (answer, count) => count > MAX_CONNECTIONS && answer.end('ok'));
    const stopping = new AbortController();
    const hung = Promise.allSettled(
      Array.from({ length: MAX_CONNECTIONS }, () => transport.send(get('/', { signal: stopping.signal }), AMPLE_MS)),
    );
    await until(() => calls.length === MAX_CONNECTIONS);
    const next = transport.send(get(), 60_000);
    stopping.abort();
    await hung;
    expect(await next).toBe('ok');
  });
});

test.for([
  ['GET', 'ok'],
  ['POST', 'ECONNRESET'],
])('a %s on a kept connection that resets ends in %s', async ([method, outcome], context) => {
  const { transport } = await serve(context, (answer, count) => (count === 2 ? answer.destroy() : answer.end('ok')));
  await transport.send(get(), AMPLE_MS);
  expect(await transport.send(get('/', { method }), AMPLE_MS).catch((error) => error.code)).toBe(outcome);
});

test("a call that impersonates a user does not give it the groups of the kubeconfig's", async (context) => {
  const { calls, transport } = await serve(context, (answer) => answer.end(), { as: 'a', 'as-groups': ['admins'] });
  await transport.send(get('/', { headers: { 'impersonate-user': 'b' } }), AMPLE_MS);
  expect(Object.entries(calls[0].headers).filter(([name]) => name.startsWith('impersonate'))).toEqual([
    ['impersonate-user', 'b'],
  ]);
});

describe.concurrent('a credential plugin', () => {
  /** Its token is different at each run. */
  const plugin = (status = {}, before = '') => {
    const output = JSON.stringify({ status: { token: '%s', ...status } });
    return { exec: { command: 'sh', args: ['-c', `${before} printf '${output}' $$`], interactiveMode: 'Never' } };
  };
  const inSeconds = (seconds) => ({ expirationTimestamp: new Date(Date.now() + seconds * 1000).toISOString() });

  test.for([
    ['has no expiry', () => ({}), 200, 1],
    ['lasts an hour', () => inSeconds(3600), 200, 1],
    ['is about to expire', () => inSeconds(5), 200, 2],
    ['is refused', () => inSeconds(3600), 401, 2],
  ])('whose token %s', async ([, expiry, status, runs], context) => {
    const { calls, credentials } = await serve(context, (answer) => answer.writeHead(status).end(), plugin(expiry()));
    // Each new transport reads the credentials afresh, as one does every few seconds.
    for (const _ of [1, 2]) await new Transport(credentials).send(get(), AMPLE_MS).catch(() => undefined);
    expect(calls).toHaveLength(2);
    expect(new Set(calls.map(({ headers }) => headers.authorization)).size).toBe(runs);
  });

  test("that is slow uses up a server's deadline, but not a person's", async (context) => {
    const { file, transport } = await serve(context, (answer) => answer.end('ok'), plugin({}, 'sleep 4;'));
    const attended = new Transport(userCredentials({ kubeconfig: file, context: 'x' })).send(get(), 3500);
    await expect(transport.send(get(), 100)).rejects.toThrow('within 100 ms');
    expect(await attended).toBe('ok');
  });
});

test("a reader that pauses is not taken for the server's silence", async (context) => {
  const { calls, transport } = await serve(context, (answer) => answer.write('first\n'));
  const lines = transport.stream(get(), 1000);
  expect((await lines.next()).value).toBe('first');
  const pausedAt = Date.now();
  await until(() => Date.now() - pausedAt > 1500);
  calls[0].answer.end('second\n');
  expect((await lines.next()).value).toBe('second');
});
