// Builds the files of a release, and publishes nothing.
import { createHash } from 'node:crypto';
import { chmodSync, cpSync, existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { Argument, Command } from 'commander';
import yaml from 'js-yaml';
import { inject } from 'postject';
import manifest from '../package.json' with { type: 'json' };
import { scratchFolder } from '../src/sandbox/cleanup.ts';
import { ROOT } from '../src/sandbox/paths.ts';
import { run } from '../src/sandbox/run.ts';
import { findTools } from '../src/sandbox/tools.ts';
import { CHART } from './generated.ts';

const PROGRAM = 'kubectl-jobgate';
const TAG = `v${manifest.version}`;
const ARCHIVE = new RegExp(`^${PROGRAM}_${TAG}_(?<os>\\w+)_(?<arch>\\w+)\\.tar\\.gz$`);
const CHECKSUMS = 'checksums.txt';
/** Node looks for this to learn that it holds a program. */
const FUSE = 'NODE_SEA_FUSE_fce680ab2cc467b6e072b8b5df1996b2';

const command = new Command('release')
  .addArgument(
    new Argument('[part]', "this platform's program, or the rest, for the programs that are in the folder")
      .choices(['program', 'rest', 'all'])
      .default('all'),
  )
  .option('--out <folder>', 'where the files go', 'release')
  .option('--tag <tag>', 'fail unless this tag names the version')
  .option('--repository <url>', "whose release will hold the files; without it, krew's manifest names local ones")
  .option('--image <name>', 'where the image will be, as the default of the packaged chart')
  .parse();
const [part] = command.processedArgs;
const options = command.opts();
const out = resolve(options.out);

checkVersions();
process.chdir(ROOT);
mkdirSync(out, { recursive: true });
if (part !== 'rest') await archiveProgram();
if (part !== 'program') {
  await packageChart();
  await writeSbom();
  writeKrewManifest();
  writeChecksums();
}
console.log(readdirSync(out).join('\n'));

function checkVersions() {
  const { version, appVersion } = yaml.load(readFileSync(join(CHART, 'Chart.yaml'), 'utf8'));
  if (options.tag && options.tag !== TAG) command.error(`error: package.json wants the tag ${TAG}, not ${options.tag}`);
  if (version !== manifest.version || appVersion !== manifest.version)
    command.error(`error: Chart.yaml must have ${manifest.version} as its version and appVersion`);
}

/** A copy of the Node that runs this script, with the bundle inside. */
async function archiveProgram() {
  const folder = scratchFolder();
  const [main, blob, config, program] = ['main.cjs', 'blob', 'sea.json', PROGRAM].map((name) => join(folder, name));
  await run(process.execPath, ['scripts/build.js', main]);
  writeFileSync(config, JSON.stringify({ main, output: blob, disableExperimentalSEAWarning: true }));
  await run(process.execPath, ['--experimental-sea-config', config]);

  cpSync(process.execPath, program);
  chmodSync(program, 0o755);
  // macOS runs nothing whose signature does not match.
  const isMac = process.platform === 'darwin';
  if (isMac) await run('codesign', ['--remove-signature', program]);
  await inject(program, 'NODE_SEA_BLOB', readFileSync(blob), { sentinelFuse: FUSE, machoSegmentName: 'NODE_SEA' });
  if (isMac) await run('codesign', ['--sign', '-', program]);
  // A Node that is linked to its libraries by a relative path breaks when it is moved.
  const version = (await run(program, ['--version'], {})).trim();
  if (version !== manifest.version) throw new Error(`the program gives its version as ${version}`);

  cpSync('LICENSE', join(folder, 'LICENSE'));
  cpSync(licenceOfNode(), join(folder, 'LICENSE.node'));
  const archive = `${PROGRAM}_${TAG}_${process.platform}_${process.arch === 'x64' ? 'amd64' : process.arch}.tar.gz`;
  await run('tar', ['-czf', join(out, archive), '-C', folder, PROGRAM, 'LICENSE', 'LICENSE.node']);
}

function licenceOfNode() {
  const prefix = dirname(dirname(process.execPath));
  const found = ['LICENSE', 'share/doc/nodejs/LICENSE'].map((path) => join(prefix, path)).find(existsSync);
  if (!found) throw new Error(`the program holds Node, whose LICENSE is not under ${prefix}`);
  return found;
}

async function packageChart() {
  const chart = join(scratchFolder(), 'jobgate');
  cpSync(CHART, chart, { recursive: true });
  if (options.image) {
    // As text, to keep the other comments, which `helm show values` prints.
    const values = readFileSync(join(chart, 'values.yaml'), 'utf8');
    const named = values.replace(/^(?: {2}#.*\n)*( {2}repository: ).*/m, `$1${options.image}`);
    if (yaml.load(named).image.repository !== options.image) throw new Error('cannot name the image in values.yaml');
    writeFileSync(join(chart, 'values.yaml'), named);
  }
  const { helm4 } = await findTools(['helm4'], console.error);
  await run(helm4, ['package', chart, `--destination=${out}`]);
}

async function writeSbom() {
  const flags = ['--sbom-format=cyclonedx', '--sbom-type=application', '--package-lock-only', '--omit=dev'];
  writeFileSync(join(out, `jobgate_${TAG}.cdx.json`), await run('npm', ['sbom', ...flags]));
}

function writeKrewManifest() {
  const base = options.repository ? `${options.repository}/releases/download/${TAG}` : pathToFileURL(out).href;
  const platforms = readdirSync(out)
    .filter((file) => ARCHIVE.test(file))
    .map((file) => ({
      selector: { matchLabels: { ...ARCHIVE.exec(file).groups } },
      uri: `${base}/${file}`,
      sha256: sha256Of(file),
      bin: PROGRAM,
    }));
  if (platforms.length === 0) command.error(`error: ${out} has no program of ${TAG}`);
  const plugin = {
    apiVersion: 'krew.googlecontainertools.github.com/v1alpha2',
    kind: 'Plugin',
    metadata: { name: 'jobgate' },
    spec: {
      version: TAG,
      homepage: options.repository,
      shortDescription: 'Check, follow and mend migration Jobs',
      description: `The commands of jobgate. ${manifest.description}.`,
      platforms,
    },
  };
  // krew wants a manifest to be named after its plugin.
  writeFileSync(join(out, 'jobgate.yaml'), yaml.dump(plugin, { lineWidth: -1 }));
}

function writeChecksums() {
  const files = readdirSync(out).filter((file) => file !== CHECKSUMS);
  writeFileSync(join(out, CHECKSUMS), files.map((file) => `${sha256Of(file)}  ${file}\n`).join(''));
}

function sha256Of(file: string) {
  return createHash('sha256')
    .update(readFileSync(join(out, file)))
    .digest('hex');
}
