// Installs and builds when needed, so that every npm script works on a fresh clone.
import { execFileSync } from 'node:child_process';
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';

const modified = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;
// Their output goes to standard error, leaving standard output to the command that follows.
const run = (program, ...args) => execFileSync(program, args, { stdio: ['ignore', 2, 2] });

if (modified('node_modules/.package-lock.json') < modified('package-lock.json')) {
  console.error('Installing dependencies');
  run('npm', 'ci', '--include=dev', '--ignore-scripts');
}

const sources = readdirSync('src', { recursive: true }).map((file) => join('src', file));
const inputs = [...sources, 'package.json', 'package-lock.json', 'scripts/build.js'];
if (inputs.some((input) => modified(input) > modified('dist/cli.js'))) {
  console.error('Building');
  run(process.execPath, 'scripts/build.js');
}
