import { existsSync } from 'node:fs';
import { chmod, copyFile, mkdir, rename } from 'node:fs/promises';
import { homedir } from 'node:os';
import { delimiter, join, resolve } from 'node:path';
import { causeOf } from '../basics/errors.ts';
import { removeFolder, scratchFolder } from './cleanup.ts';
import { download, unpackFromDebian } from './download.ts';
import { type Release, releaseOf, type Tool } from './releases.ts';
import { run } from './run.ts';

export const CONTROL_PLANE_TOOLS = [
  'etcd',
  'kube-apiserver',
  'kube-controller-manager',
  'kube-scheduler',
  'kubectl',
] as const;
export type ControlPlaneTools = Record<(typeof CONTROL_PLANE_TOOLS)[number], string>;

type Progress = (line: string) => void;

/** The path of each tool, from the first source that has it: JOBGATE_TOOLS_DIR, the cache, or a fetch. */
export async function findTools<T extends Tool>(
  tools: readonly T[],
  progress: Progress,
  env: NodeJS.ProcessEnv = process.env,
): Promise<Record<T, string>> {
  const cache = join(env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'jobgate');
  const wanted = tools.map((tool) => releaseOf(tool, env));
  const find = (release: Release): string | undefined => {
    const given = env.JOBGATE_TOOLS_DIR ? [resolve(env.JOBGATE_TOOLS_DIR, release.tool)] : [];
    const versions = [release.official.version, release.debian?.version, cachedVersionOf(release.conda)];
    const cached = versions.flatMap((version) => (version ? join(cache, `${release.tool}-${version}`) : []));
    return [...given, ...cached].find((path) => existsSync(path));
  };
  for (const release of wanted) {
    if (find(release)) continue;
    await mkdir(cache, { recursive: true });
    const missing = wanted.filter((each) => !find(each));
    await fetchInto(cache, release, missing, progress, env);
  }
  return Object.fromEntries(wanted.map((release) => [release.tool, find(release)])) as Record<T, string>;
}

async function fetchInto(
  cache: string,
  release: Release,
  missing: Release[],
  progress: Progress,
  env: NodeJS.ProcessEnv,
): Promise<void> {
  const folder = scratchFolder(cache);
  // Renamed into place, so that an interrupted fetch leaves nothing that looks whole.
  const keep = async (source: string, name: string): Promise<void> => {
    await copyFile(source, join(folder, name));
    await chmod(join(folder, name), 0o755);
    await rename(join(folder, name), join(cache, name));
  };
  const fromConda = async (): Promise<void> => {
    const { name, version } = release.conda;
    const conda = findConda(env);
    progress(`Installing ${name} ${version} from conda-forge`);
    const prefix = join(folder, 'prefix');
    await run(
      conda,
      ['create', '-q', '-y', '-p', prefix, '-c', 'conda-forge', '--override-channels', `${name}=${version}`],
      env,
    );
    for (const { tool, program, conda: from } of missing) {
      if (from.name === name && from.version === version)
        await keep(join(prefix, 'bin', program), `${tool}-${cachedVersionOf(from)}`);
    }
  };
  const fromSite = async (): Promise<void> => {
    const path = await download(release, folder, env.JOBGATE_DOWNLOAD_MIRROR, progress);
    await keep(path, `${release.tool}-${release.official.version}`);
  };
  const fromDebian = async (): Promise<void> => {
    if (!release.debian) throw new Error('Debian has none for this machine');
    await keep(
      await unpackFromDebian(release.debian, folder, env, progress),
      `${release.tool}-${release.debian.version}`,
    );
  };
  const causes: string[] = [];
  try {
    for (const source of release.conda.isLastResort ? [fromSite, fromDebian, fromConda] : [fromConda, fromSite]) {
      try {
        return await source();
      } catch (error) {
        causes.push(causeOf(error));
      }
    }
  } finally {
    removeFolder(folder);
  }
  throw new Error(`${release.tool} is not in JOBGATE_TOOLS_DIR or ${cache}; ${causes.join('; ')}`);
}

/** A last resort has a name of its own, so that a copy which was asked for does not end the search for a newer one. */
function cachedVersionOf({ version, isLastResort }: Release['conda']): string {
  return isLastResort ? `${version}-last-resort` : version;
}

function findConda(env: NodeJS.ProcessEnv): string {
  const folders = (env.PATH ?? '').split(delimiter).filter(Boolean);
  const found = ['micromamba', 'mamba', 'conda']
    .flatMap((name) => folders.map((folder) => join(folder, name)))
    .find((path) => existsSync(path));
  if (!found) throw new Error('none of micromamba, mamba and conda is on PATH');
  return found;
}

export async function versionOfEtcd(path: string): Promise<string> {
  return (
    /Version: (\S+)/.exec(await run(path, ['--version'], { ETCD_UNSUPPORTED_ARCH: process.arch }))?.[1] ??
    'of an unknown version'
  );
}
