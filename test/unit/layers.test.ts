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
  ['gate'],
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

const textOf = (file) => readFileSync(join(ROOT, 'src', file), 'utf8');
const importsOf = (file) =>
  [...textOf(file).matchAll(/'(\.\.?\/[^']+\.ts)'/g)].map(([, path]) => join(dirname(file), path));
const imports = files.flatMap((file) => importsOf(file).map((target) => ({ file, target })));

test('imports point down', () => {
  expect(imports.length).toBeGreaterThan(files.length);
  expect(
    imports.filter(({ file, target }) => folderOf(file) !== folderOf(target) && depthOf(target) <= depthOf(file)),
  ).toEqual([]);
});

test('within migrations, they point from admission down to the content', () => {
  const parts = ['admit', 'upgrade', 'io', 'report', 'decide', 'recognise', 'model', 'content', 'keys.ts'];
  const rankOf = (file) => parts.indexOf(file.split('/')[1]);
  const within = imports.filter(
    ({ file, target }) => folderOf(file) === 'migrations' && folderOf(target) === 'migrations',
  );
  expect(within.filter(({ file, target }) => rankOf(file) < 0 || rankOf(target) < rankOf(file))).toEqual([]);
});

test('no file imports itself, at any remove and even for a type', () => {
  const cleared = new Set();
  const visit = (file, path) => {
    if (path.includes(file)) expect.fail([...path.slice(path.indexOf(file)), file].join(' -> '));
    if (!cleared.has(file)) for (const target of importsOf(file)) visit(target, [...path, file]);
    cleared.add(file);
  };
  for (const file of files) visit(file, []);
  expect(cleared.size).toBe(files.length);
});

test('only one folder knows what earlier releases stored', () => {
  const isOld = (file) => /receipt|placeholder|\borphan|input-digests|jobgate\.io\/hold/i.test(textOf(file));
  expect(
    files.filter((file) => /^(migrations|gate|reconcile|commands)/.test(file) && isOld(file)).map(dirname),
  ).toEqual(['migrations/upgrade', 'migrations/upgrade']);
});

test('a review never lists', () => {
  const reviewing = files.filter((file) => /^(migrations\/admit|mutate\/(jobs|pods)|validate\/jobs)\//.test(file));
  expect(reviewing.filter((file) => /\.(list|each|pages)\(|gather\(|readRevision\(/.test(textOf(file)))).toEqual([]);
});
