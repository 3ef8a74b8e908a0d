import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import yaml from 'js-yaml';
import { ROOT } from '../../src/sandbox/paths.ts';

const FOLDER = join(ROOT, 'test/fixtures/released');

/** The chart of commit 4b3d916, less its monitoring objects. */
export const RELEASED_CHART = join(FOLDER, 'chart');

/** What commit 4b3d916 stored or offered, as in `released('jobs')`. */
export function released(name: string) {
  return yaml.load(readFileSync(join(FOLDER, `${name}.yaml`), 'utf8'));
}
