// Bundles the program into dist/, or with a path as its argument into one script for Node's single executable.
import { chmodSync, rmSync } from 'node:fs';
import { isBuiltin } from 'node:module';
import { build } from 'esbuild';

const common = {
  entryPoints: ['src/cli.ts'],
  bundle: true,
  minifyWhitespace: true,
  minifySyntax: true,
  format: 'esm',
  platform: 'node',
  target: 'node20',
  // node-fetch wants only a fallback for Node's own URL, and that package makes Node 22 and later print a warning.
  alias: { 'whatwg-url': 'node:url' },
  logLevel: 'warning',
};

async function buildModules() {
  rmSync('dist', { recursive: true, force: true });
  await build({
    ...common,
    outdir: 'dist',
    // Each command loads only its own code, which keeps the server's memory and start-up small.
    splitting: true,
    legalComments: 'linked',
    // Bundled CommonJS dependencies call require(), which an ES module lacks.
    banner: { js: "import{createRequire as makeRequire}from'node:module';const require=makeRequire(import.meta.url);" },
  });
  chmodSync('dist/cli.js', 0o755);
}

/** Such a script is CommonJS, in which esbuild allows no top-level await. So it is a module without imports, wrapped. */
function buildScript(outfile) {
  const requiringBuiltins = (bundler) => {
    bundler.onResolve({ filter: /^[\w:/]+$/ }, ({ path, namespace }) =>
      isBuiltin(path) ? { path, namespace: 'builtin', external: namespace === 'builtin' } : undefined,
    );
    bundler.onLoad({ filter: /./, namespace: 'builtin' }, ({ path }) => ({
      contents: `module.exports = require('${path}');`,
    }));
  };
  // The sandbox starts Node, and reads the package's files.
  const withoutSandbox = (bundler) =>
    bundler.onLoad({ filter: /commands\/sandbox\.ts$/ }, () => ({
      contents: "export function sandbox() { throw new Error('the sandbox needs Node: run npm start in a checkout'); }",
    }));
  return build({
    ...common,
    outfile,
    plugins: [
      { name: 'builtins', setup: requiringBuiltins },
      { name: 'sandbox', setup: withoutSandbox },
    ],
    legalComments: 'eof',
    banner: { js: "(async()=>{'use strict';" },
    footer: { js: '})();' },
  });
}

await (process.argv[2] ? buildScript(process.argv[2]) : buildModules());
