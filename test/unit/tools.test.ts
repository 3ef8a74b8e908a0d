import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { basename, dirname, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { releaseOf } from '../../src/sandbox/releases.ts';
import { run } from '../../src/sandbox/run.ts';
import { findTools } from '../../src/sandbox/tools.ts';
import { useFolders } from '../support/folders.ts';

const folder = useFolders();
const program = (tool) => `#!/bin/sh\necho ${tool}\n`;

/** Serves tools in the layouts of their projects' sites, to an environment without conda. */
async function publish(tools, spoil = (bytes) => bytes) {
  const files = new Map();
  for (const tool of tools) {
    const { url, checksumUrl, pathInArchive } = releaseOf(tool, {}).official;
    let bytes = Buffer.from(program(tool));
    if (pathInArchive) {
      const staging = folder();
      mkdirSync(join(staging, dirname(pathInArchive)));
      writeFileSync(join(staging, pathInArchive), bytes);
      await run('tar', ['-czf', join(staging, 'archive'), '-C', staging, pathInArchive]);
      bytes = readFileSync(join(staging, 'archive'));
    }
    const digest = createHash('sha256').update(bytes).digest('hex');
    files.set(url, spoil(bytes));
    files.set(checksumUrl, pathInArchive ? `${'0'.repeat(64)}  other.zip\n${digest}  ${basename(url)}\n` : digest);
  }
  const server = createServer(({ url }, response) =>
    response.writeHead(files.has(`https:/${url}`) ? 200 : 404).end(files.get(`https:/${url}`)),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return {
    files,
    env: { XDG_CACHE_HOME: folder(), JOBGATE_DOWNLOAD_MIRROR: `http://127.0.0.1:${server.address().port}` },
  };
}

test('tools are downloaded with progress, and come from the cache after that', async () => {
  const tools = ['kubectl', 'etcd', 'helm4'];
  const { files, env } = await publish(tools);
  const progress = [];
  const found = await findTools(tools, (line) => progress.push(line), env);
  for (const tool of tools) expect(await run(found[tool], [])).toBe(`${tool}\n`);
  expect(progress).toEqual(tools.map((tool) => expect.stringContaining(`Downloading ${tool}`)));
  files.clear();
  expect(await findTools(tools, () => undefined, env)).toEqual(found);
});

test('a download that does not match its checksum is thrown away', async () => {
  const { env } = await publish(['kubectl'], () => 'tampered');
  await expect(findTools(['kubectl'], () => undefined, env)).rejects.toThrow(
    /none of micromamba.*does not match its published checksum/,
  );
  expect(readdirSync(join(env.XDG_CACHE_HOME, 'jobgate'))).toEqual([]);
});

test('the folder named in the environment comes first', async () => {
  const { env } = await publish(['kubectl']);
  await findTools(['kubectl'], () => undefined, env);
  const given = folder();
  writeFileSync(join(given, 'kubectl'), '');
  expect(await findTools(['kubectl'], () => undefined, { ...env, JOBGATE_TOOLS_DIR: given })).toEqual({
    kubectl: join(given, 'kubectl'),
  });
});

test('a Kubernetes version is chosen by its minor, and an unknown one is refused', () => {
  expect(releaseOf('kubectl', { JOBGATE_KUBERNETES_VERSION: '1.32' }).official.version).toBe('1.32.3');
  expect(() => releaseOf('kubectl', { JOBGATE_KUBERNETES_VERSION: '1.3' })).toThrow('must be one of');
});
