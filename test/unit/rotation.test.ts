import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { certificatesIn, flawOf, isSignedBy } from '../../src/certs/identity.ts';
import { issue } from '../../src/certs/issue.ts';
import { advance, dataOf, keysFrom } from '../../src/certs/rotation.ts';
import { exec, ok } from '../support/exec.ts';
import { useFolders } from '../support/folders.ts';

const folder = useFolders();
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

/** Two CA certificates with one key, and two leaves that either vouches for. */
async function renewedAuthority() {
  const cwd = folder();
  const read = (file) => readFileSync(join(cwd, file), 'utf8');
  const openssl = (line) => ok(exec('openssl', line.split(' '), { cwd }));
  await openssl('genpkey -algorithm ed25519 -out ca.key');
  for (const days of [1, 9]) await openssl(`req -x509 -key ca.key -subj /CN=ca -days ${days} -out ca${days}.crt`);
  const leaf = async () => {
    const names = `-subj /CN=leaf -addext subjectAltName=DNS:${hosts[0]}`;
    await openssl(`req -x509 -newkey ed25519 -nodes ${names} -CA ca1.crt -CAkey ca.key -keyout tls.key -out tls.crt`);
    return { cert: read('tls.crt'), key: read('tls.key') };
  };
  const [old, renewed] = certificatesIn(read('ca1.crt') + read('ca9.crt'));
  return { old, renewed, leaves: [await leaf(), await leaf()] };
}

test.for([
  ['the same leaf', 0],
  ['a new leaf', 1],
])('an external CA renewed with the same key and %s is published, and then the old one goes', async ([, index]) => {
  const { old, renewed, leaves } = await renewedAuthority();
  const first = await step(keysFrom({}), { external: { ...leaves[0], ca: old } });
  const external = { ...leaves[index], ca: renewed };
  const staged = await step(first, { external });
  expect(staged.authorities).toEqual([old, renewed]);
  expect(await step(staged, { external, isSettled: false })).toEqual(staged);
  const done = await step(await step(staged, { external }), { external });
  expect(done).toMatchObject({ authorities: [renewed], serving: leaves[index] });
});

test('while the external certificate is unusable, the stored one stays until it expires, and none is issued', async () => {
  const keys = await fresh();
  const external = new Error('the Secret is gone');
  expect(await step(keys, { external, now: inDays(364), rotateRequest: '1' })).toEqual(keys);
  await expect(step(keys, { external, now: inDays(366) })).rejects.toBe(external);
});
