import { existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import yaml from 'js-yaml';
import { expect } from 'vitest';
import { ROOT } from '../../src/sandbox/paths.ts';
import { exec, ok } from './exec.ts';

const FOLDER = join(ROOT, 'test/fixtures/released');

/** The commits that count as released, oldest first. */
export const RELEASES = ['4b3d916', '2c15591', 'ac8a14a'];

/** What a release stored or offered, as in `released('4b3d916/jobs')`. */
export function released(name: string) {
  return yaml.load(readFileSync(join(FOLDER, `${name}.yaml`), 'utf8'));
}

const SENTENCES = ['reason', 'strategyReason', 'problem', 'cure', 'message'];

/** Released output as a pattern. Its sentences are for people, so their wording may change. */
export function withAnyWords(printed) {
  const isSentence = (key, value) => SENTENCES.includes(key) && value.includes(' ');
  return JSON.parse(JSON.stringify(printed), (key, value) => (isSentence(key, value) ? expect.any(String) : value));
}

/** The program and the chart of a release, built from git's history. A shallow clone has none. */
export async function buildOf(commit: string): Promise<{ cli: string; chart: string } | undefined> {
  // Below node_modules, the old source finds today's dependencies.
  const cache = join(ROOT, 'node_modules/.cache/jobgate');
  const folder = join(cache, commit);
  if (!existsSync(folder)) {
    if ((await exec('git', ['cat-file', '-e', commit], { cwd: ROOT })).code !== 0) return undefined;
    mkdirSync(cache, { recursive: true });
    const cwd = mkdtempSync(`${folder}-`);
    await ok(exec('git', ['archive', `--output=${cwd}/source.tar`, commit], { cwd: ROOT }));
    await ok(exec('tar', ['xf', 'source.tar', 'src', 'scripts', 'manifests', 'package.json'], { cwd }));
    await ok(exec(process.execPath, ['scripts/build.js'], { cwd }));
    // Another test file may have built it meanwhile.
    if (existsSync(folder)) rmSync(cwd, { recursive: true });
    else renameSync(cwd, folder);
  }
  return { cli: join(folder, 'dist/cli.js'), chart: join(folder, 'manifests/chart') };
}
