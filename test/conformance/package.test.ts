import { cpSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { Daemon } from '../../src/sandbox/daemon.ts';
import { CLI, EXAMPLES, ROOT } from '../../src/sandbox/paths.ts';
import { freePort } from '../../src/sandbox/ports.ts';
import { exec, ok } from '../support/exec.ts';
import { useFolders } from '../support/folders.ts';
import { post } from '../support/https.ts';
import { needTools, tools } from '../support/suite.ts';
import { until } from '../support/until.ts';

const folder = useFolders();

/** Starts `jobgate sandbox`, pastes what it prints and then `more` into a shell, and presses Ctrl-C. */
async function trySandbox(program: string[], env = process.env, more = '') {
  const daemon = Daemon.start(program[0], [...program.slice(1), 'sandbox'], join(folder(), 'sandbox.log'), env);
  onTestFinished(() => daemon.stop('SIGINT'));
  await daemon.until(async () => expect(daemon.log()).toContain('Ctrl-C'));
  const said = daemon.log();
  const { output } = await exec('sh', ['-c', [...said.match(/^ {2}.*$/gm), more].join('\n')], {
    env: { PATH: process.env.PATH, HOME: folder() },
  });
  const home = dirname(/logs to (\S+)\./.exec(said)[1]);
  expect(await daemon.stop('SIGINT')).toBe(0);
  expect(existsSync(home)).toBe(false);
  await until(async () => !(await exec('ps', ['-eo', 'args', '-ww'])).stdout.includes(home));
  return { said, output };
}

test('without a control plane, the sandbox says why and serves alone', async () => {
  const env = { XDG_CACHE_HOME: folder(), JOBGATE_DOWNLOAD_MIRROR: `http://127.0.0.1:${await freePort()}` };
  const { said, output } = await trySandbox([process.execPath, CLI], env);
  expect(said).toMatch(/No control plane: etcd .*ECONNREFUSED/);
  expect(output).toMatch(/runs as db-migrate-[0-9a-f]{10}/);
});

describe('outside the checkout', () => {
  needTools();

  /** A copy of what git tracks or would track, so that nothing rebuilds the program under the other tests. */
  async function copySources() {
    const copy = folder();
    const { stdout } = await ok(exec('git', ['ls-files', '--cached', '--others', '--exclude-standard'], { cwd: ROOT }));
    for (const file of stdout.trim().split('\n'))
      if (existsSync(join(ROOT, file))) cpSync(join(ROOT, file), join(copy, file));
    return copy;
  }

  async function packed() {
    const cwd = await copySources();
    await ok(exec('ln', ['-s', join(ROOT, 'node_modules'), cwd]));
    return join(cwd, (await ok(exec('npm', ['pack', '--silent'], { cwd }))).stdout.trim());
  }

  async function committed() {
    const cwd = await copySources();
    await ok(
      exec(
        'sh',
        ['-c', 'git init -q && git add -A && git -c user.name=test -c user.email=test@example.com commit -qm test'],
        { cwd },
      ),
    );
    return `git+file://${cwd}`;
  }

  test.for([
    ['npm pack serves, checks and runs a sandbox', packed],
    ['a git URL is built, and serves and checks', committed],
  ])('the package from %s', async ([, source]) => {
    const cwd = folder();
    writeFileSync(join(cwd, 'package.json'), '{}');
    await ok(exec('npm', ['install', '--prefer-offline', '--no-audit', await source()], { cwd }));
    const program = join(cwd, 'node_modules/.bin/jobgate');

    expect((await ok(exec(program, ['check', join(EXAMPLES, 'migration-job.yaml')], { cwd }))).stdout).toContain(
      '1 Job, 1 handled',
    );

    const env = { PATH: `${dirname(program)}:${process.env.PATH}`, HOME: cwd };
    expect((await ok(exec(tools.kubectl, ['jobgate', 'status', '--help'], { env }))).stdout).toContain(
      'list migrations',
    );

    const [port, certDir] = [await freePort(), join(cwd, 'certs')];
    const flags = ['serve', `--port=${port}`, '--ops-port=0', `--cert-dir=${certDir}`];
    const server = Daemon.start(program, flags, join(cwd, 'serve.log'), { PATH: process.env.PATH });
    onTestFinished(() => server.stop());
    const { response } = await until(() =>
      post({ url: `https://127.0.0.1:${port}`, certDir }, '/mutate/jobs', readFileSync(join(EXAMPLES, 'review.json'))),
    );
    expect(response.patchType).toBe('JSONPatch');

    // npm packs a git URL's sources in the same way, so the sandbox would find the same files.
    if (source === committed) return;
    const { output } = await trySandbox([program], process.env, 'kubectl create job db-migrate --image=shop:1');
    expect(output).toMatch(/job.batch\/db-migrate-[0-9a-f]{10} created/);
  });
});
