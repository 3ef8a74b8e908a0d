import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { issue } from '../../src/certs/issue.ts';
import { Daemon } from '../../src/sandbox/daemon.ts';
import { IMAGE_NODE_FLAG } from '../../src/sandbox/jobgate.ts';
import { EXAMPLES } from '../../src/sandbox/paths.ts';
import { freePort } from '../../src/sandbox/ports.ts';
import { useFolders } from '../support/folders.ts';
import { post } from '../support/https.ts';
import { Images } from '../support/images.ts';
import { needProgram, skipBecause } from '../support/suite.ts';
import { until } from '../support/until.ts';

const folder = useFolders();
if (needProgram('buildah')) skipBecause(process.getuid() !== 0 && 'buildah needs root to run in a chroot');

test('the image builds on local bases, holds only the bundle, and serves as a user who can write nowhere', async () => {
  const images = new Images(folder());
  const { buildah, flags, env } = images;
  await images.buildJobgate('jobgate');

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
    join(images.folder, 'jobgate.log'),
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
