import { expect, test } from 'vitest';
import { flawOf, isSignedBy } from '../../src/certs/identity.ts';
import { issue } from '../../src/certs/issue.ts';
import { advance, dataOf, keysFrom } from '../../src/certs/rotation.ts';

const hosts = ['jobgate.jobgate-system.svc'];
const inDays = (days) => Date.now() + days * 86_400_000;
const step = (keys, more = {}) =>
  advance(keysFrom(dataOf(keys)), { hosts, now: Date.now(), isSettled: true, issue: () => issue(hosts, 730), ...more });
const fresh = () => step(keysFrom({}), { issue: () => issue(hosts, 365) });
const trusts = (keys, pair) => keys.authorities.some((ca) => isSignedBy(pair.cert, ca));

test('the Secret holds these keys, and a young certificate is left alone', async () => {
  const keys = await fresh();
  expect(Object.entries(dataOf(keys)).flatMap(([key, value]) => (value ? key : []))).toEqual([
    'token',
    'ca.crt',
    'tls.crt',
    'tls.key',
  ]);
  expect(await step(keys, { now: inDays(240) })).toEqual(keys);
});

test.for([
  ['with a third of its life left', { now: inDays(245) }],
  ['on request', { rotateRequest: '1' }],
])('a rotation %s trusts both CAs around the switch, and waits at each step', async ([, cause]) => {
  const first = await fresh();
  const staged = await step(first, cause);
  const promoted = await step(staged, cause);
  const done = await step(promoted, cause);
  expect([staged.serving, promoted.serving]).toEqual([first.serving, staged.next]);
  for (const keys of [staged, promoted]) {
    expect([trusts(keys, first.serving), trusts(keys, done.serving)]).toEqual([true, true]);
    expect(await step(keys, { ...cause, isSettled: false })).toEqual(keys);
  }
  expect(trusts(done, first.serving)).toBe(false);
  expect(done.token).toBe(first.token);
  expect(await step(done, cause)).toEqual(done);
});

test.for([
  ['has expired', (keys) => keys, inDays(366)],
  ['is corrupt', (keys) => ({ ...keys, serving: { ...keys.serving, key: 'nonsense' } }), Date.now()],
  ['has lost its CA', (keys) => ({ ...keys, authorities: [] }), Date.now()],
])('a certificate that %s is replaced at once', async ([, spoil, now]) => {
  const keys = await step(spoil(await fresh()), { now, isSettled: false });
  expect(flawOf(keys.serving, hosts, now)).toBeUndefined();
  expect(trusts(keys, keys.serving)).toBe(true);
});
