import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT } from '../../src/sandbox/paths.ts';

/** From the top down, as in docs/architecture.md. Folders on one row may not import each other. */
const LAYERS = [
  ['cli.ts'],
  ['commands'],
  ['sandbox'],
  ['server'],
  ['mutate', 'validate'],
  ['reconcile'],
  ['audit'],
  ['certs'],
  ['migrations', 'handover'],
  ['admission'],
  ['fleet'],
  ['helm'],
  ['cluster', 'manifests'],
  ['basics'],
];

const folderOf = (file) => file.split('/')[0];
const depthOf = (file) => LAYERS.findIndex((layer) => layer.includes(folderOf(file)));
const files = readdirSync(join(ROOT, 'src'), { recursive: true }).filter((file) => file.endsWith('.ts'));

test('every folder has a layer', () => {
  expect(new Set(files.map(folderOf))).toEqual(new Set(LAYERS.flat()));
});

test('imports point down', () => {
  const imports = files.flatMap((file) =>
    [...readFileSync(join(ROOT, 'src', file), 'utf8').matchAll(/'(\.\.?\/[^']+\.ts)'/g)].map(([, path]) => ({
      file,
      target: join(dirname(file), path),
    })),
  );
  expect(imports.length).toBeGreaterThan(files.length);
  expect(
    imports.filter(({ file, target }) => folderOf(file) !== folderOf(target) && depthOf(target) <= depthOf(file)),
  ).toEqual([]);
});
