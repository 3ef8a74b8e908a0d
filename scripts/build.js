import { chmodSync, rmSync } from 'node:fs';
import { build } from 'esbuild';

rmSync('dist', { recursive: true, force: true });
await build({
  entryPoints: ['src/cli.ts'],
  outdir: 'dist',
  bundle: true,
  // Each command loads only its own code, which keeps the server's memory and start-up small.
  splitting: true,
  minifyWhitespace: true,
  minifySyntax: true,
  format: 'esm',
  platform: 'node',
  target: 'node20',
  // node-fetch wants only a fallback for Node's own URL, and that package makes Node 22 and later print a warning.
  alias: { 'whatwg-url': 'node:url' },
  legalComments: 'linked',
  logLevel: 'warning',
  // Bundled CommonJS dependencies call require(), which an ES module lacks.
  banner: { js: "import{createRequire as makeRequire}from'node:module';const require=makeRequire(import.meta.url);" },
});
chmodSync('dist/cli.js', 0o755);
