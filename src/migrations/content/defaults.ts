type Defaults = Record<string, unknown[]>;

const container: Defaults = {
  terminationMessagePath: ['/dev/termination-log'],
  terminationMessagePolicy: ['File'],
  stdin: [false],
  stdinOnce: [false],
  tty: [false],
};
const probe: Defaults = {
  initialDelaySeconds: [0],
  timeoutSeconds: [0, 1],
  periodSeconds: [0, 10],
  successThreshold: [0, 1],
  failureThreshold: [0, 3],
};
const files: Defaults = { defaultMode: [0o644] };
const writable: Defaults = { readOnly: [false] };
const disk: Defaults = { ...writable, partition: [0] };

const byParent: Record<string, Defaults> = {
  spec: {
    completions: [1],
    completionMode: ['NonIndexed'],
    dnsPolicy: ['ClusterFirst'],
    schedulerName: ['default-scheduler'],
    terminationGracePeriodSeconds: [30],
    hostNetwork: [false],
    hostPID: [false],
    hostIPC: [false],
    volumeMode: ['Filesystem'],
  },
  onPodConditions: { status: ['True'] },
  containers: container,
  initContainers: container,
  livenessProbe: probe,
  readinessProbe: probe,
  startupProbe: probe,
  httpGet: { path: ['/'], scheme: ['HTTP'] },
  ports: { protocol: ['TCP'], hostPort: [0] },
  fieldRef: { apiVersion: ['v1'] },
  fileKeyRef: { optional: [false] },
  resourceFieldRef: { divisor: ['0', 0] },
  serviceAccountToken: { expirationSeconds: [3600] },
  secret: files,
  configMap: files,
  downwardAPI: files,
  projected: files,
  volumeMounts: writable,
  persistentVolumeClaim: writable,
  nfs: writable,
  cephfs: writable,
  cinder: writable,
  azureFile: writable,
  fc: writable,
  flexVolume: writable,
  glusterfs: writable,
  portworxVolume: writable,
  quobyte: writable,
  storageos: writable,
  awsElasticBlockStore: disk,
  gcePersistentDisk: disk,
  iscsi: { ...writable, iscsiInterface: ['default'], chapAuthDiscovery: [false], chapAuthSession: [false] },
  rbd: { ...writable, pool: ['rbd'], user: ['admin'], keyring: ['/etc/ceph/keyring'] },
  azureDisk: { ...writable, cachingMode: ['ReadWrite'], kind: ['Shared'], fsType: ['ext4'] },
  scaleIO: { ...writable, storageMode: ['ThinProvisioned'], fsType: ['xfs'], sslEnabled: [false] },
};

/**
 * Values that mean the same as leaving the field out, by the key of the enclosing object: the API server
 * either fills them in or drops them. Part of the hash, so an entry never changes; one for a new field may be added.
 */
export const DEFAULTS = new Map(
  Object.entries(byParent).map(([parent, defaults]) => [parent, new Map(Object.entries(defaults))]),
);

export function defaultPullPolicy(image: unknown): string {
  if (typeof image !== 'string' || image === '') return 'IfNotPresent';
  const [name = '', digest] = image.split('@');
  const tag = name.slice(name.lastIndexOf('/') + 1).split(':')[1];
  return tag === 'latest' || (tag === undefined && digest === undefined) ? 'Always' : 'IfNotPresent';
}
