import { cpSync, mkdirSync, mkdtempSync, realpathSync, symlinkSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { ROOT } from '../../src/sandbox/paths.ts';
import { exec, ok } from './exec.ts';

const output = async (program, ...args) => (await ok(exec(program, args))).stdout.trim();

/** A private store of images, which buildah makes from this machine's own programs, with no registry. */
export class Images {
  readonly folder: string;
  readonly flags: string[];
  readonly env: NodeJS.ProcessEnv;

  constructor(folder: string) {
    this.folder = folder;
    this.flags = ['--root', join(folder, 'root'), '--runroot', join(folder, 'run'), '--storage-driver=vfs'];
    this.env = { PATH: process.env.PATH, BUILDAH_ISOLATION: 'chroot', TMPDIR: folder };
  }

  buildah = async (...args: string[]) =>
    (await ok(exec('buildah', [...this.flags, ...args], { env: this.env }))).stdout.trim();

  /** A root filesystem of these programs and their libraries. */
  async rootWith(programs: Record<string, string>) {
    const root = mkdtempSync(join(this.folder, 'files-'));
    for (const [path, source] of Object.entries(programs)) {
      // ldd fails on a static program.
      const needed = (await exec('ldd', [source])).stdout.match(/\/\S+/g) ?? [];
      // Also in /usr/lib, for a program that finds its libraries relative to where it was installed.
      const libraries = needed.flatMap((library) =>
        [library, `/usr/lib/${basename(library)}`].map((to) => [to, library]),
      );
      for (const [to, from] of [[path, source], ...libraries]) cpSync(realpathSync(from), join(root, to));
    }
    return root;
  }

  /** `settings` are flags of `buildah config`. */
  async commit(name: string, { from = 'scratch', root = '', settings = [] }) {
    const container = await this.buildah('from', '--pull-never', from);
    if (root) await this.buildah('add', container, root, '/');
    await this.buildah('config', '--env=PATH=/usr/bin:/bin', ...settings, container);
    await this.buildah('commit', '--rm', '--disable-compression', container, name);
  }

  /** Builds the Dockerfile, on bases that hold this machine's Node. */
  async buildJobgate(name: string) {
    const builder = await this.rootWith({
      '/usr/bin/node': process.execPath,
      '/bin/sh': '/bin/sh',
      '/usr/bin/env': '/usr/bin/env',
    });
    const npm = dirname(dirname(realpathSync(await output('sh', '-c', 'command -v npm'))));
    cpSync(npm, join(builder, 'npm'), { recursive: true });
    symlinkSync('/npm/bin/npm-cli.js', join(builder, 'usr/bin/npm'));
    mkdirSync(join(builder, 'tmp'), { recursive: true });
    // The build installs from this machine's npm cache, and so needs no network.
    const npmConfig = { offline: true, cache: '/cache', registry: await output('npm', 'config', 'get', 'registry') };
    const settings = Object.entries(npmConfig).map(([key, value]) => `--env=npm_config_${key}=${value}`);
    await this.commit('builder', { root: builder, settings });
    await this.commit('runtime', { root: await this.rootWith({ '/nodejs/bin/node': process.execPath }) });
    await this.buildah(
      'build',
      '--pull-never',
      '--build-arg=BUILD_BASE=localhost/builder',
      '--build-arg=RUNTIME_BASE=localhost/runtime',
      `--volume=${await output('npm', 'config', 'get', 'cache')}:/cache`,
      `--tag=${name}`,
      ROOT,
    );
  }

  /** Resolves to the path of an archive of the image. */
  async save(name: string) {
    const archive = join(mkdtempSync(join(this.folder, 'archive-')), 'image.tar');
    await this.buildah('push', name, `docker-archive:${archive}:${name}`);
    return archive;
  }
}
