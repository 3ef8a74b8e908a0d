import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

/** This code runs from src/sandbox in the tests and from dist in the product. */
function packageRoot(folder: string): string {
  const isRoot = existsSync(join(folder, 'package.json')) || dirname(folder) === folder;
  return isRoot ? folder : packageRoot(dirname(folder));
}

export const ROOT = packageRoot(dirname(fileURLToPath(import.meta.url)));
export const CLI = join(ROOT, 'dist', 'cli.js');
export const EXAMPLES = join(ROOT, 'manifests', 'examples');
export const FLEET_STAND_INS = join(EXAMPLES, 'fleet-crds.yaml');
