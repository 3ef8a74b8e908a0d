// Finds the programs of a real node, or says why there can be none here.
import { existsSync, readdirSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { CONTROL_PLANE_TOOLS, findTools } from '../../src/sandbox/tools.ts';

const PROGRAMS = ['buildah', 'busybox', 'containerd', 'ctr', 'runc', 'openssl', 'setpriv', 'unshare'];
const POSTGRES_PROGRAMS = ['initdb', 'postgres', 'psql'];
const DEBIAN_POSTGRES = '/usr/lib/postgresql';

export default async function setup(project) {
  if (process.platform !== 'linux' || process.getuid() !== 0)
    return project.provide('unavailable', 'a real kubelet needs Linux and root');
  try {
    const installed = [...PROGRAMS, ...POSTGRES_PROGRAMS].map((name) => [name, findProgram(name)]);
    const fetched = await findTools([...CONTROL_PLANE_TOOLS, 'kubelet', 'helm4'], console.error);
    project.provide('tools', { ...Object.fromEntries(installed), ...fetched });
  } catch (error) {
    if (process.env.CI === 'true') throw new Error(`CI needs a real node: ${error.message}`);
    project.provide('unavailable', `no real node: ${error.message}`);
  }
}

function findProgram(name: string) {
  // Debian keeps the server off PATH, and its psql there is only a wrapper.
  const versions = existsSync(DEBIAN_POSTGRES) ? readdirSync(DEBIAN_POSTGRES).sort((a, b) => b - a) : [];
  const folders = [...versions.map((each) => join(DEBIAN_POSTGRES, each, 'bin')), ...process.env.PATH.split(delimiter)];
  const path = folders.map((folder) => join(folder, name)).find((each) => existsSync(each));
  if (!path) throw new Error(`${name} is not installed; .ci/run names its package`);
  return path;
}
