// The programs that the sandbox, the tests and the benchmark run, at pinned versions, and where each is published.
export type Tool =
  | 'etcd'
  | 'kube-apiserver'
  | 'kube-controller-manager'
  | 'kube-scheduler'
  | 'kubelet'
  | 'kubectl'
  | 'helm3'
  | 'helm4'
  | 'opa';

const KUBERNETES_VERSIONS = ['1.34.3', '1.33.4', '1.32.3'];

export interface Release {
  tool: Tool;
  /** The name of its file in the package. */
  program: string;
  conda: { name: string; version: string; isLastResort?: boolean };
  /** A package's path in Debian's archive. */
  debian?: { version: string; path: string; sha256: string; program: string };
  official: { version: string; url: string; checksumUrl: string; pathInArchive?: string };
}

export function releaseOf(tool: Tool, env: NodeJS.ProcessEnv): Release {
  const platform = { os: process.platform, arch: process.arch === 'x64' ? 'amd64' : process.arch };
  if (tool === 'etcd') return etcd(`${platform.os}-${platform.arch}`, env.JOBGATE_ETCD_VERSION);
  if (tool === 'helm3' || tool === 'helm4') return helm(tool, `${platform.os}-${platform.arch}`);
  if (tool === 'opa') return opa(`${platform.os}_${platform.arch}`);
  const version = kubernetesVersion(env.JOBGATE_KUBERNETES_VERSION);
  const url = `https://dl.k8s.io/release/v${version}/bin/${platform.os}/${platform.arch}/${tool}`;
  return {
    tool,
    program: tool,
    conda: { name: tool === 'kubectl' ? 'kubernetes-client' : 'kubernetes-server', version },
    official: { version, url, checksumUrl: `${url}.sha256` },
  };
}

function kubernetesVersion(wanted: string | undefined): string {
  const version = KUBERNETES_VERSIONS.find((each) => !wanted || each === wanted || each.startsWith(`${wanted}.`));
  if (!version)
    throw new Error(
      `JOBGATE_KUBERNETES_VERSION must be one of ${KUBERNETES_VERSIONS.join(', ')}, or its minor version`,
    );
  return version;
}

const DEBIAN_ETCD = {
  version: '3.5.16',
  path: 'pool/main/e/etcd/etcd-server_3.5.16-4_amd64.deb',
  sha256: '0875921bb0d023f2af9b8e15cdfbe417a03e65731345fb832c40f9c2dd72967b',
  program: 'usr/bin/etcd',
};

/** From 3.5.13 the API server answers live lists from its cache, as on real clusters. conda-forge stops at 3.4.16. */
function etcd(platform: string, wanted = '3.5'): Release {
  if (wanted !== '3.4' && wanted !== '3.5') throw new Error('JOBGATE_ETCD_VERSION must be 3.4 or 3.5');
  const version = wanted === '3.5' ? '3.5.21' : '3.4.16';
  const folder = `https://github.com/etcd-io/etcd/releases/download/v${version}`;
  const name = `etcd-v${version}-${platform}`;
  return {
    tool: 'etcd',
    program: 'etcd',
    conda: { name: 'etcd', version: '3.4.16', isLastResort: wanted === '3.5' },
    debian: wanted === '3.5' && platform === 'linux-amd64' ? DEBIAN_ETCD : undefined,
    official: {
      version,
      url: `${folder}/${name}.tar.gz`,
      checksumUrl: `${folder}/SHA256SUMS`,
      pathInArchive: `${name}/etcd`,
    },
  };
}

function helm(tool: 'helm3' | 'helm4', platform: string): Release {
  const version = tool === 'helm3' ? '3.19.0' : '4.2.0';
  const url = `https://get.helm.sh/helm-v${version}-${platform}.tar.gz`;
  return {
    tool,
    program: 'helm',
    conda: { name: 'kubernetes-helm', version },
    official: { version, url, checksumUrl: `${url}.sha256sum`, pathInArchive: `${platform}/helm` },
  };
}

function opa(platform: string): Release {
  const version = '1.17.0';
  const url = `https://github.com/open-policy-agent/opa/releases/download/v${version}/opa_${platform}_static`;
  return {
    tool: 'opa',
    program: 'opa',
    conda: { name: 'opa', version },
    official: { version, url, checksumUrl: `${url}.sha256` },
  };
}
