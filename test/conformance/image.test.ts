import { cpSync, mkdirSync, readdirSync, readFileSync, realpathSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { issue } from '../../src/certs/issue.ts';
import { Daemon } from '../../src/sandbox/daemon.ts';
import { IMAGE_NODE_FLAG } from '../../src/sandbox/jobgate.ts';
import { EXAMPLES, ROOT } from '../../src/sandbox/paths.ts';
import { freePort } from '../../src/sandbox/ports.ts';
import { exec, ok } from '../support/exec.ts';
import { useFolders } from '../support/folders.ts';
import { post } from '../support/https.ts';
import { needProgram, skipBecause } from '../support/suite.ts';
import { until } from '../support/until.ts';

const folder = useFolders();
if (needProgram('buildah')) skipBecause(process.getuid() !== 0 && 'buildah needs root to run in a chroot');

const output = async (program, ...args) => (await ok(exec(program, args))).stdout.trim();

/** A root filesystem of these programs and their libraries, taken from this machine. */
async function rootWith(programs: Record<string, string>) {
  const root = folder();
  for (const [path, source] of Object.entries(programs)) {
    // Also in /usr/lib, for a program that finds its libraries relative to where it was installed.
    const libraries = (await output('ldd', source))
      .match(/\/\S+/g)
      .flatMap((library) => [library, `/usr/lib/${basename(library)}`].map((to) => [to, library]));
    for (const [to, from] of [[path, source], ...libraries]) cpSync(realpathSync(from), join(root, to));
  }
  return root;
}

test('the image builds on local bases, holds only the bundle, and serves as a user who can write nowhere', async () => {
  const store = folder();
  const flags = ['--root', join(store, 'root'), '--runroot', join(store, 'run'), '--storage-driver=vfs'];
  const env = { PATH: process.env.PATH, BUILDAH_ISOLATION: 'chroot' };
  const buildah = async (...args) => (await ok(exec('buildah', [...flags, ...args], { env }))).stdout.trim();
  const commitBase = async (name, root, ...settings) => {
    const container = await buildah('from', 'scratch');
    await buildah('add', container, root, '/');
    await buildah('config', '--env=PATH=/usr/bin:/bin', ...settings.map((each) => `--env=${each}`), container);
    await buildah('commit', '--rm', '--disable-compression', container, name);
  };

  const builder = await rootWith({
    '/usr/bin/node': process.execPath,
    '/bin/sh': '/bin/sh',
    '/usr/bin/env': '/usr/bin/env',
  });
  const npm = dirname(dirname(realpathSync(await output('sh', '-c', 'command -v npm'))));
  cpSync(npm, join(builder, 'npm'), { recursive: true });
  symlinkSync('/npm/bin/npm-cli.js', join(builder, 'usr/bin/npm'));
  mkdirSync(join(builder, 'tmp'), { recursive: true });
  // The build installs from this machine's npm cache, and so needs no network.
  const registry = await output('npm', 'config', 'get', 'registry');
  await commitBase(
    'builder',
    builder,
    'npm_config_offline=true',
    'npm_config_cache=/cache',
    `npm_config_registry=${registry}`,
  );
  await commitBase('runtime', await rootWith({ '/nodejs/bin/node': process.execPath }));
  const bases = ['--build-arg=BUILD_BASE=localhost/builder', '--build-arg=RUNTIME_BASE=localhost/runtime'];
  await buildah(
    'build',
    '--pull-never',
    ...bases,
    `--volume=${await output('npm', 'config', 'get', 'cache')}:/cache`,
    '--tag=jobgate',
    ROOT,
  );

  const { config } = JSON.parse(await buildah('inspect', '--type=image', 'jobgate')).OCIv1;
  const container = await buildah('from', '--pull-never', 'jobgate');
  const root = await buildah('mount', container);
  expect(config.Entrypoint).toContain(IMAGE_NODE_FLAG);
  expect(config.User).toBe('65532:65532');
  expect(readdirSync(join(root, 'app'))).toEqual(['dist', 'package.json']);

  const { ca, cert, key } = await issue(['127.0.0.1'], 1);
  mkdirSync(join(root, 'certs'));
  writeFileSync(join(root, 'certs/tls.crt'), cert);
  writeFileSync(join(root, 'certs/tls.key'), key);
  const port = await freePort();
  const command = [
    ...config.Entrypoint,
    ...config.Cmd,
    '--host=127.0.0.1',
    `--port=${port}`,
    '--ops-port=0',
    '--cert-dir=/certs',
    '--shutdown-delay=0',
  ];
  const server = Daemon.start(
    'buildah',
    [...flags, 'run', container, '--', ...command],
    join(store, 'jobgate.log'),
    env,
  );
  onTestFinished(() => server.stop('SIGTERM'));
  await server.until(async () => expect(server.log()).toContain('"ready"'));
  const review = readFileSync(join(EXAMPLES, 'review.json'));
  expect((await post({ url: `https://127.0.0.1:${port}` }, '/mutate/jobs', review, { ca })).response.patchType).toBe(
    'JSONPatch',
  );
  expect(readdirSync(join(root, 'certs'))).toEqual(['tls.crt', 'tls.key']);

  await server.stop('SIGTERM');
  await until(() =>
    post({ url: `https://127.0.0.1:${port}` }, '/', '', { ca, agent: false }).then(
      () => false,
      () => true,
    ),
  );
});
