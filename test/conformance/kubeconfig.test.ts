import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import { connect } from 'node:net';
import { delimiter, dirname, join } from 'node:path';
import { pipeline } from 'node:stream';
import selfsigned from 'selfsigned';
import { describe, expect, test } from 'vitest';
import { issue } from '../../src/certs/issue.ts';
import { exec, jobgate } from '../support/exec.ts';
import { useFolders } from '../support/folders.ts';
import { needTools, tools } from '../support/suite.ts';

needTools();
const folder = useFolders();
/** Unlike `localhost` itself, this name for the loopback address may be proxied. */
const PROXIED_HOST = 'api.localhost';
const { ca, ...serving } = await issue(['127.0.0.1', PROXIED_HOST], 1);
const person = await issue(['person'], 1);
const { fingerprint256: PERSON } = new X509Certificate(person.cert);
const chained = await issueBelowIntermediate();
const oidc = (expiresIn: number) => {
  const claims = Buffer.from(JSON.stringify({ exp: Math.round(Date.now() / 1000) + expiresIn })).toString('base64url');
  const config = { 'id-token': `a.${claims}.hunter2`, 'client-id': 'c', 'idp-issuer-url': 'https://127.0.0.1:1' };
  return { 'auth-provider': { name: 'oidc', config } };
};
const SIGNED_IN = oidc(3600);
const V1 = 'client.authentication.k8s.io/v1';

async function issueBelowIntermediate() {
  const make = (value, signer, extensions) =>
    selfsigned.generate([{ name: 'commonName', value }], {
      keyType: 'ec',
      algorithm: 'sha256',
      ca: signer && { key: signer.private, cert: signer.cert },
      extensions,
    });
  const AUTHORITY = [{ name: 'basicConstraints', cA: true, critical: true }];
  const intermediate = await make('intermediate', await make('root', undefined, AUTHORITY), AUTHORITY);
  const leaf = await make('server', intermediate, [
    { name: 'subjectAltName', altNames: [{ type: 7, ip: '127.0.0.1' }] },
  ]);
  return { ca: intermediate.cert, leaf: { cert: leaf.cert, key: leaf.private } };
}

const plugin = (more = {}) => ({
  exec: { apiVersion: V1, command: './bin/plugin', interactiveMode: 'Never', ...more },
});
/** A credential plugin whose status is the given expression. */
const printing = (status, before = '') => ({
  'bin/plugin': `#!${process.execPath}
    const info = JSON.parse(process.env.KUBERNETES_EXEC_INFO);
    ${before};
    console.log(JSON.stringify({ apiVersion: info.apiVersion, kind: 'ExecCredential', status: ${status} }));`,
});

/** Loopback servers that note who calls, and a kubeconfig for them outside the programs' working directory. */
async function stage(
  { onTestFinished },
  { user = {}, files = {}, cluster, change, env, scheme = 'https', host, identity = serving },
) {
  const callers = [];
  const tunnels = new Set();
  const listen = async (server) => {
    await once(server.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => server.close().closeAllConnections());
    return server.address().port;
  };
  const note = ({ headersDistinct, socket }, answer) => {
    const headers = Object.entries(headersDistinct).filter(([name]) => /^(authorization$|impersonate-)/.test(name));
    const caller = {
      ...Object.fromEntries(headers.map(([name, values]) => [name, values.join('|')])),
      certificate: socket.getPeerCertificate?.().fingerprint256,
      isProxied: tunnels.has(socket.remotePort) || undefined,
    };
    callers.push(caller);
    answer.writeHead(403).end();
  };
  const tls = { ...identity, requestCert: true, rejectUnauthorized: false };
  const port = await listen(scheme === 'http' ? http.createServer(note) : https.createServer(tls, note));
  const proxy = http.createServer().on('connect', (_, client) => {
    const upstream = connect(port, '127.0.0.1', () => {
      tunnels.add(upstream.localPort);
      client.write('HTTP/1.1 200 OK\r\n\r\n');
      pipeline(client, upstream, client, () => undefined);
    });
  });
  const proxyUrl = `http://127.0.0.1:${await listen(proxy)}`;

  const home = folder();
  const server = `${scheme}://${host ?? '127.0.0.1'}:${port}`;
  const config = {
    apiVersion: 'v1',
    kind: 'Config',
    'current-context': 'x',
    clusters: [{ name: 'c', cluster: { server, 'certificate-authority': 'ca.crt', ...cluster?.(proxyUrl) } }],
    users: [{ name: 'u', user }],
    contexts: [{ name: 'x', context: { cluster: 'c', user: 'u' } }],
  };
  change?.(config);
  for (const [name, text] of Object.entries({ 'ca.crt': ca, config: JSON.stringify(config), ...files })) {
    mkdirSync(dirname(join(home, name)), { recursive: true });
    writeFileSync(join(home, name), text, { mode: 0o700 });
  }
  const paths = (...names) => names.map((name) => join(home, name)).join(delimiter);
  const options = { cwd: folder(), env: { HOME: home, KUBECONFIG: paths('config'), ...env?.({ paths, proxyUrl }) } };
  const observe = async (command) => {
    const { stderr, output } = await command;
    const distinct = new Set(callers.splice(0).map((caller) => JSON.stringify(caller)));
    return { stderr, output, callers: [...distinct].map((caller) => JSON.parse(caller)) };
  };
  return {
    home,
    kubectl: () => observe(exec(tools.kubectl, ['get', '--raw=/version'], options)),
    jobgate: () => observe(jobgate(['audit'], options)),
  };
}

const TOKEN = { user: { token: 't' } };
const BEARER = { authorization: 'Bearer t' };

describe.concurrent('kubectl and jobgate send the same credentials', () => {
  test.for([
    { name: 'a token', ...TOKEN, sent: BEARER },
    {
      name: 'a CA that is an intermediate',
      ...TOKEN,
      identity: chained.leaf,
      files: { 'ca.crt': chained.ca },
      sent: BEARER,
    },
    {
      name: 'a CA in SSL_CERT_FILE',
      ...TOKEN,
      cluster: () => ({ 'certificate-authority': undefined }),
      env: ({ paths }) => ({ SSL_CERT_FILE: paths('ca.crt') }),
      sent: BEARER,
    },
    {
      name: 'an OIDC token',
      user: SIGNED_IN,
      sent: { authorization: `Bearer ${SIGNED_IN['auth-provider'].config['id-token']}` },
    },
    { name: 'a password', user: { username: 'a', password: 'b' }, sent: { authorization: `Basic ${btoa('a:b')}` } },
    {
      name: 'a client certificate in relative files',
      user: { 'client-certificate': 'me.crt', 'client-key': 'me.key' },
      files: { 'me.crt': person.cert, 'me.key': person.key },
      sent: { certificate: PERSON },
    },
    { name: 'a relative tokenFile', user: { tokenFile: 'token' }, files: { token: 't\n' }, sent: BEARER },
    {
      name: 'a tokenFile and a token',
      user: { tokenFile: 'token', token: 'old' },
      files: { token: 't' },
      sent: BEARER,
    },
    { name: 'a token and a missing tokenFile', user: { tokenFile: 'token', token: 't' }, sent: BEARER },
    {
      name: 'a plugin at a relative path, with arguments, variables and KUBERNETES_EXEC_INFO',
      user: plugin({ args: ['a'], env: [{ name: 'B', value: 'b' }] }),
      files: printing('{ token: [process.argv[2], process.env.B, info.kind, info.spec.interactive].join() }'),
      sent: { authorization: 'Bearer a,b,ExecCredential,false' },
    },
    {
      name: 'a plugin on PATH that speaks v1beta1',
      user: plugin({ command: 'plugin', apiVersion: `${V1}beta1`, interactiveMode: undefined }),
      files: printing('{ token: info.apiVersion }'),
      env: ({ paths }) => ({ PATH: paths('bin') }),
      sent: { authorization: `Bearer ${V1}beta1` },
    },
    {
      name: 'a plugin that is told of its cluster',
      user: plugin({ provideClusterInfo: true }),
      cluster: () => ({ extensions: [{ name: 'client.authentication.k8s.io/exec', extension: { audience: 'shop' } }] }),
      files: printing(
        "{ token: [config.audience, new URL(server).hostname, rest['certificate-authority-data']].join() }",
        'const { config, server, ...rest } = info.spec.cluster',
      ),
      sent: { authorization: `Bearer shop,127.0.0.1,${btoa(ca)}` },
    },
    {
      name: 'a plugin that prompts on stderr',
      user: plugin({ interactiveMode: 'IfAvailable' }),
      files: printing("{ token: 't' }", "console.error('Enter the code 1234')"),
      sent: BEARER,
      shown: 'Enter the code 1234',
    },
    {
      name: 'a plugin that gives a certificate',
      user: plugin(),
      files: printing(JSON.stringify({ clientCertificateData: person.cert, clientKeyData: person.key })),
      sent: { certificate: PERSON },
    },
    {
      name: 'a client certificate beside a plugin',
      user: { 'client-certificate-data': btoa(person.cert), 'client-key-data': btoa(person.key), ...plugin() },
      files: printing("{ token: 't' }"),
      sent: { certificate: PERSON },
    },
    { name: 'a token beside a plugin that is not installed', user: { token: 't', ...plugin() }, sent: BEARER },
    {
      name: 'impersonation of a user, a UID, groups and extras',
      user: { token: 't', as: 'ci', 'as-uid': '7', 'as-groups': ['a', 'b'], 'as-user-extra': { 'x.io/y': ['1', '2'] } },
      sent: {
        ...BEARER,
        'impersonate-user': 'ci',
        'impersonate-uid': '7',
        'impersonate-group': 'a|b',
        'impersonate-extra-x.io%2fy': '1|2',
      },
    },
    {
      name: 'an http:// server, which gets no secret',
      scheme: 'http',
      user: { token: 't', as: 'ci' },
      sent: { 'impersonate-user': 'ci' },
    },
    {
      name: 'empty and missing files in KUBECONFIG',
      ...TOKEN,
      files: { empty: '', comment: '# Nothing yet.\n' },
      env: ({ paths }) => ({ KUBECONFIG: delimiter + paths('empty', 'missing', 'comment', 'config') }),
      sent: BEARER,
    },
    {
      name: 'a user in two files, with a path relative to the first',
      user: { token: 'second' },
      files: { 'a/config': 'users: [{name: u, user: {tokenFile: token}}]', 'a/token': 't' },
      env: ({ paths }) => ({ KUBECONFIG: paths('a/config', 'config') }),
      sent: BEARER,
    },
    {
      name: 'unrelated entries that are incomplete',
      ...TOKEN,
      change: ({ contexts, clusters, users }) => {
        contexts.unshift({ name: 'other', context: { user: 'u' } });
        clusters.unshift({ name: 'other', cluster: {} });
        users.unshift({ name: 'other', user: { tokenFile: 'missing' } });
      },
      sent: BEARER,
    },
    {
      name: 'HTTPS_PROXY',
      ...TOKEN,
      host: PROXIED_HOST,
      env: ({ proxyUrl }) => ({ HTTPS_PROXY: proxyUrl, NO_PROXY: 'other.localhost,10.0.0.0/8' }),
      sent: { ...BEARER, isProxied: true },
    },
    {
      name: 'HTTPS_PROXY and a loopback address',
      ...TOKEN,
      env: ({ proxyUrl }) => ({ HTTPS_PROXY: proxyUrl }),
      sent: BEARER,
    },
    {
      name: 'proxy-url, whatever NO_PROXY says',
      ...TOKEN,
      cluster: (proxyUrl) => ({ 'proxy-url': proxyUrl }),
      env: () => ({ NO_PROXY: '*' }),
      sent: { ...BEARER, isProxied: true },
    },
  ])('for $name', async ({ sent, shown = '', ...setting }, context) => {
    const programs = await stage(context, setting);
    for (const name of ['kubectl', 'jobgate']) {
      const { callers, stderr, output } = await programs[name]();
      expect(callers, `${name}: ${output}`).toEqual([sent]);
      expect(stderr).toContain(shown);
    }
  });
});

describe.concurrent('neither sends anything, and jobgate names the cause', () => {
  test.for([
    { name: 'a missing tokenFile', user: { tokenFile: 'token' }, cause: /no such file.*token/ },
    { name: 'a missing plugin', user: plugin({ installHint: 'Ask for it.' }), cause: /not installed. Ask for it/ },
    { name: 'a plugin that fails', user: plugin(), files: printing('{}', 'process.exit(3)'), cause: /status 3/ },
    { name: 'a plugin with no credential', user: plugin(), files: printing('{}'), cause: /neither a token nor/ },
    {
      name: 'a plugin that prints a bare token',
      user: plugin(),
      files: { 'bin/plugin': '#!/bin/sh\necho hunter2' },
      cause: /is not valid JSON/,
    },
    {
      name: 'a plugin that needs a terminal',
      user: plugin({ interactiveMode: 'Always' }),
      files: printing("{ token: 't' }"),
      cause: /needs a terminal/,
    },
    { name: 'groups that are no list', user: { token: 't', 'as-groups': 'hunter2' }, cause: /as-groups must be/ },
    { name: 'groups without a user', user: { token: 't', 'as-groups': ['a'] }, cause: /need a user/ },
    { name: 'an expired OIDC token', user: oidc(-60), cause: /has expired; run any kubectl command/ },
    { name: 'broken YAML', files: { config: 'users: [{token: hunter2' }, cause: /cannot read kubeconfig/ },
  ])('for $name', async ({ cause, ...setting }, context) => {
    const programs = await stage(context, setting);
    expect((await programs.kubectl()).callers).toEqual([]);
    const { callers, output } = await programs.jobgate();
    expect(callers).toEqual([]);
    expect(output).toMatch(cause);
    expect(output).not.toContain('hunter2');
  });
});

test('a plugin is run once for all the calls of a command', async (context) => {
  const files = printing("{ token: 't' }", "require('fs').appendFileSync(process.env.HOME + '/runs', 'x')");
  const programs = await stage(context, { user: plugin(), files });
  expect((await programs.jobgate()).callers).toEqual([BEARER]);
  expect(readFileSync(join(programs.home, 'runs'), 'utf8')).toBe('x');
});
