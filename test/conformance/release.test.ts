import { createHash } from 'node:crypto';
import { cpSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import yaml from 'js-yaml';
import { beforeAll, expect, test } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };
import { EXAMPLES, ROOT } from '../../src/sandbox/paths.ts';
import { exec, fails, ok } from '../support/exec.ts';
import { useFolders } from '../support/folders.ts';
import { APPLY } from '../support/installers.ts';
import { job } from '../support/objects.ts';
import { tools, useSharedBed } from '../support/suite.ts';

const TAG = `v${manifest.version}`;
const [REPOSITORY, IMAGE] = ['https://example.com/team/jobgate', 'localhost/team/jobgate'];
const PLATFORM = { os: process.platform, arch: process.arch === 'x64' ? 'amd64' : process.arch };
const ARCHIVE = `kubectl-jobgate_${TAG}_${PLATFORM.os}_${PLATFORM.arch}.tar.gz`;
/** Stands in for the archive that another runner builds. */
const OTHER_ARCHIVE = `kubectl-jobgate_${TAG}_plan9_arm64.tar.gz`;
const [CHART, SBOM] = [`jobgate-${manifest.version}.tgz`, `jobgate_${TAG}.cdx.json`];

const bed = useSharedBed();
const folder = useFolders();
const [out, home] = [folder(), folder()];

// Not through npm run, which could rebuild dist/ under the other tests.
const release = (...args) => exec(process.execPath, ['--import=tsx', 'scripts/release.ts', ...args], { cwd: ROOT });
const read = (file) => readFileSync(join(out, file));
const sha256Of = (file) => createHash('sha256').update(read(file)).digest('hex');
/** The only folder on PATH holds the archive's files and kubectl. */
const withoutNode = (program, args, env = {}) =>
  exec(program, args, { cwd: home, env: { PATH: home, HOME: home, ...env } });

beforeAll(async () => {
  if (!tools) return;
  // In two steps, as the workflow does it.
  await ok(release('program', `--out=${out}`, `--tag=${TAG}`));
  cpSync(join(ROOT, 'LICENSE'), join(out, OTHER_ARCHIVE));
  await ok(release('rest', `--out=${out}`, `--tag=${TAG}`, `--repository=${REPOSITORY}`, `--image=${IMAGE}`));
  await ok(exec('tar', ['-xzf', join(out, ARCHIVE), '-C', home]));
  symlinkSync(tools.kubectl, join(home, 'kubectl'));
});

test('the archive holds the program and its licences', async () => {
  const { stdout } = await ok(exec('tar', ['-tzf', join(out, ARCHIVE)]));
  expect(stdout).toBe('kubectl-jobgate\nLICENSE\nLICENSE.node\n');
});

test('the program checks a file with no Node', async () => {
  expect(await fails(withoutNode('node', ['--version']))).toContain('ENOENT');
  cpSync(join(EXAMPLES, 'migration-job.yaml'), join(home, 'job.yaml'));
  const { stdout, stderr } = await ok(withoutNode('kubectl-jobgate', ['check', 'job.yaml']));
  expect(stdout).toContain('1 Job, 1 handled');
  expect(stderr).toBe('');
  expect(await withoutNode('kubectl-jobgate', ['check', 'missing.yaml'])).toMatchObject({ code: 2 });
});

test('kubectl finds the program, which shows a migration', async () => {
  const space = await bed.space();
  await ok(APPLY.deploy(space, [job()]));
  await space.reaches('Succeeded');
  const status = ['jobgate', 'status', `--namespace=${space.name}`];
  const { stdout } = await ok(withoutNode('kubectl', status, { KUBECONFIG: bed.sandbox.kubeconfig }));
  expect(stdout).toMatch(/db-migrate\s+Succeeded/);
});

test('the program says that the sandbox needs Node', async () => {
  expect(await fails(withoutNode('kubectl-jobgate', ['sandbox']))).toContain('the sandbox needs Node');
});

test('the packaged chart runs the image of its release', async () => {
  const { stdout } = await ok(bed.run('helm4', ['template', 'jobgate', join(out, CHART), '--kube-version=1.32.0']));
  expect(stdout).toContain(`image: "${IMAGE}:${manifest.version}"`);
});

test("krew's manifest names each archive that is there", () => {
  const platform = (file, matchLabels) => ({
    selector: { matchLabels },
    uri: `${REPOSITORY}/releases/download/${TAG}/${file}`,
    sha256: sha256Of(file),
    bin: 'kubectl-jobgate',
  });
  expect(yaml.load(read('jobgate.yaml')).spec).toMatchObject({
    version: TAG,
    homepage: REPOSITORY,
    platforms: [platform(ARCHIVE, PLATFORM), platform(OTHER_ARCHIVE, { os: 'plan9', arch: 'arm64' })],
  });
});

test('the SBOM lists what is shipped, and no tool of the build', () => {
  const names = JSON.parse(read(SBOM)).components.map(({ name }) => name);
  expect(names).toEqual(expect.arrayContaining(Object.keys(manifest.dependencies)));
  expect(names).not.toContain('vitest');
});

test('the checksums cover every other file', () => {
  const files = [CHART, 'jobgate.yaml', SBOM, ARCHIVE, OTHER_ARCHIVE];
  expect(readdirSync(out)).toEqual(['checksums.txt', ...files]);
  expect(String(read('checksums.txt'))).toBe(files.map((file) => `${sha256Of(file)}  ${file}\n`).join(''));
});

test('a tag that is not the version builds nothing', async () => {
  const empty = folder();
  expect(await fails(release(`--out=${empty}`, '--tag=v999.0.0'))).toContain(`wants the tag ${TAG}`);
  expect(readdirSync(empty)).toEqual([]);
});
