import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import semver from 'semver';
import { expect, test } from 'vitest';
import { ROOT } from '../../src/sandbox/paths.ts';

const read = (file) => JSON.parse(readFileSync(join(ROOT, file), 'utf8'));

test('every dependency, those of the tests included, supports every Node that package.json names', () => {
  const named = read('package.json').engines.node;
  const demands = Object.entries(read('package-lock.json').packages).filter(([, { engines }]) => engines?.node);
  expect(demands.map(([path]) => path)).toContain('node_modules/vitest');
  const unmet = demands.filter(([, { engines }]) => !semver.subset(named, engines.node));
  expect(unmet.map(([path, { engines }]) => `${path} needs ${engines.node}`)).toEqual([]);
});
