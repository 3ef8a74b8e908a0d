import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
// The package's index would bring every generated API class into the bundle.
import { KubeConfig } from '@kubernetes/client-node/dist/config.js';
import { causeOf } from '../basics/errors.ts';

export type Credentials = KubeConfig;

/** The server's credentials: the given file, else its pod's, else none. Never `~/.kube/config` unasked. */
export function serverCredentials(kubeconfig: string | undefined): Credentials | undefined {
  if (kubeconfig) return fromFiles([kubeconfig]);
  const inCluster = new KubeConfig();
  inCluster.loadFromCluster();
  const caFile = inCluster.getCurrentCluster()?.caFile;
  return process.env.KUBERNETES_SERVICE_HOST && caFile && existsSync(caFile) ? inCluster : undefined;
}

/** A person's credentials, found as kubectl finds them. */
export function userCredentials({ kubeconfig, context }: { kubeconfig?: string; context?: string }): Credentials {
  if (kubeconfig) return fromFiles([kubeconfig], context);
  const candidates = (process.env.KUBECONFIG || join(homedir(), '.kube', 'config')).split(delimiter);
  const files = candidates.filter((file) => existsSync(file));
  const credentials = files.length > 0 ? fromFiles(files, context) : serverCredentials(undefined);
  if (!credentials) throw new Error(`no kubeconfig at ${candidates.join(' or ')}; give one with --kubeconfig`);
  return credentials;
}

/** As in kubectl, the first file to define a name wins. The library's own merge throws on a repeat. */
export function fromFiles(files: string[], context?: string): Credentials {
  const configs = files.map(readKubeconfig);
  const merged = new KubeConfig();
  const currentContext = context ?? configs.find((config) => config.currentContext)?.currentContext;
  merged.loadFromOptions({
    clusters: configs.flatMap((config) => config.clusters),
    users: configs.flatMap((config) => config.users),
    contexts: configs.flatMap((config) => config.contexts),
    currentContext,
  });
  if (merged.getCurrentCluster()) return merged;
  const problem = currentContext ? `no usable context named "${currentContext}"` : 'no current context';
  throw new Error(`kubeconfig ${files.join(', ')} has ${problem}`);
}

function readKubeconfig(file: string): KubeConfig {
  const config = new KubeConfig();
  try {
    config.loadFromFile(file);
  } catch (error) {
    // After its first line, a YAML error quotes the file, tokens included.
    throw new Error(`cannot read kubeconfig ${file}: ${causeOf(error).split('\n')[0]}`);
  }
  return config;
}
