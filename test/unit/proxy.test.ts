import { expect, test } from 'vitest';
import { proxyFor } from '../../src/cluster/proxy.ts';

const PROXY = 'http://proxy.example:3128';

test.for([
  ['https://api.example', { HTTPS_PROXY: PROXY, https_proxy: 'other' }, PROXY],
  ['https://api.example', { https_proxy: 'proxy.example:3128' }, PROXY],
  ['https://api.example', { HTTP_PROXY: PROXY }, undefined],
  ['http://api.example', { HTTP_PROXY: PROXY }, PROXY],
  ['https://api.example', { HTTPS_PROXY: PROXY, no_proxy: '*' }, undefined],
])('%s with %j goes through %s', ([server, env, proxy]) => {
  expect(proxyFor(new URL(server), env)).toBe(proxy);
});

test.for([
  ['localhost', '', 'direct'],
  ['127.1.2.3', '', 'direct'],
  ['[::1]', '', 'direct'],
  ['api.example', 'other, API.example', 'direct'],
  ['api.example', 'example', 'direct'],
  ['api.example', '.example', 'direct'],
  ['api.example', '*.example', 'direct'],
  ['api.example', '.api.example', 'proxied'],
  ['api.example', 'pi.example,,', 'proxied'],
  ['api.example', 'api.example:443', 'direct'],
  ['api.example:6443', 'api.example:443', 'proxied'],
  ['192.0.2.1', '192.0.2.1', 'direct'],
  ['192.0.2.1', '192.0.2.0/24', 'direct'],
  ['192.0.2.1', '192.0.2.128/25,2.1,192.0.2.0/99,::/0', 'proxied'],
  ['[2001:db8::1]', '2001:db8::/32', 'direct'],
  ['[2001:db8::1]:6443', '[2001:db8:0::1]:6443', 'direct'],
])('%s with NO_PROXY=%s is %s', ([host, NO_PROXY, route]) => {
  expect(proxyFor(new URL(`https://${host}`), { HTTPS_PROXY: PROXY, NO_PROXY }) ? 'proxied' : 'direct').toBe(route);
});
