// The application: its images, and the manifests of one release of it.
import { createHash } from 'node:crypto';
import { cpSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from '../../src/sandbox/paths.ts';
import type { Images } from '../support/images.ts';
import { job, object } from '../support/objects.ts';
import { PAUSE_IMAGE } from './real-node.ts';

const VERSIONS = 9;
/** Its migration misspells a type. */
export const BROKEN_VERSION = 5;
/** A program that does nothing until it is told to stop. */
const IDLE = ['sh', '-c', 'trap "exit 0" TERM; sleep 86400 & wait'];

export const imageOf = (version: number) => `localhost/shop:${version}`;

/** Resolves to their names. The node's own pause image shares their base. */
export async function buildShopImages(images: Images, { busybox, psql }) {
  const root = await images.rootWith({ '/bin/busybox': busybox, '/bin/psql': psql });
  for (const applet of ['sh', 'cat', 'seq', 'sleep']) symlinkSync('busybox', join(root, 'bin', applet));
  cpSync(join(ROOT, 'test/node/shop'), join(root, 'bin'), { recursive: true });
  await images.commit(PAUSE_IMAGE, { root, settings: [`--entrypoint=${JSON.stringify(IDLE)}`] });
  const versions = Array.from({ length: VERSIONS }, (_, index) => index + 1);
  for (const version of versions) {
    const settings = [`--env=VERSION=${version}`, `--env=TYPE=${version === BROKEN_VERSION ? 'txet' : 'text'}`];
    await images.commit(imageOf(version), { from: PAUSE_IMAGE, settings });
  }
  return [PAUSE_IMAGE, ...versions.map(imageOf)];
}

export interface Release {
  version: number;
  /** A column that the script in the ConfigMap adds, and that the application is set to read. */
  feature: string;
  databaseUrl: string;
}

/** As in most charts, an annotation makes a new setting roll the pods. */
export function checksumOf({ version, feature, databaseUrl }: Release) {
  return createHash('sha256').update([version, feature, databaseUrl].join()).digest('hex');
}

export function manifestsOf(release: Release, { jobName, barrier, podLabels = {}, sidecars = [] }) {
  const container = {
    image: imageOf(release.version),
    imagePullPolicy: 'Never',
    envFrom: [{ secretRef: { name: 'database' } }],
  };
  const api = {
    ...container,
    name: 'api',
    command: ['serve'],
    env: [
      { name: 'FEATURE', value: release.feature },
      { name: 'PGAPPNAME', valueFrom: { fieldRef: { fieldPath: 'metadata.name' } } },
    ],
  };
  const migrate = {
    ...container,
    name: 'migrate',
    command: ['migrate'],
    env: [{ name: 'BARRIER', value: barrier }],
    volumeMounts: [{ name: 'script', mountPath: '/script' }],
  };
  const template = {
    metadata: { labels: { app: 'api', ...podLabels }, annotations: { checksum: checksumOf(release) } },
    spec: { hostNetwork: true, containers: [api] },
  };
  const sql = `ALTER TABLE orders ADD IF NOT EXISTS ${release.feature} text;`;
  return [
    object('v1', 'Secret', 'database', { data: { DATABASE_URL: btoa(release.databaseUrl) } }),
    object('v1', 'ConfigMap', 'script', { data: { 'extra.sql': sql } }),
    object('apps/v1', 'Deployment', 'api', { spec: { selector: { matchLabels: { app: 'api' } }, template } }),
    job({
      name: jobName,
      pod: {
        hostNetwork: true,
        // Like many a script that is a container's first process, the migration ignores SIGTERM.
        terminationGracePeriodSeconds: 15,
        containers: [migrate, ...sidecars],
        volumes: [{ name: 'script', configMap: { name: 'script' } }],
      },
    }),
  ];
}
