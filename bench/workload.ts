import { job, review } from '../test/support/objects.ts';

/** A migration as a typical chart renders it. `variant` goes into its name, image and env. */
export function migration(variant: string, spec = {}) {
  const labels = {
    'app.kubernetes.io/name': 'shop',
    'app.kubernetes.io/instance': 'shop',
    'app.kubernetes.io/component': 'database',
    'app.kubernetes.io/managed-by': 'Helm',
    'helm.sh/chart': 'shop-4.12.0',
  };
  const secret = (key) => ({
    name: `DB_${key.toUpperCase()}`,
    valueFrom: { secretKeyRef: { name: 'shop-database', key } },
  });
  const settings = {
    DB_HOST: 'postgres.shop.svc',
    DB_PORT: '5432',
    DB_NAME: 'shop',
    LOG_FORMAT: 'json',
    BUILD: variant,
  };
  return job({
    name: `shop-r${variant}-migrate`,
    image: `registry.example.com/shop/api:4.12.${variant}`,
    labels,
    podLabels: labels,
    annotations: { 'meta.helm.sh/release-name': 'shop', 'meta.helm.sh/release-namespace': 'shop' },
    container: {
      command: ['/app/bin/shop'],
      args: ['migrate', 'up', '--lock-timeout=5m'],
      env: [...Object.entries(settings).map(([name, value]) => ({ name, value })), secret('user'), secret('password')],
      resources: { requests: { cpu: '100m', memory: '128Mi' }, limits: { memory: '512Mi' } },
      volumeMounts: [{ name: 'config', mountPath: '/etc/shop', readOnly: true }],
      securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: ['ALL'] } },
    },
    pod: {
      serviceAccountName: 'shop',
      securityContext: { runAsNonRoot: true },
      volumes: [{ name: 'config', configMap: { name: 'shop' } }],
    },
    spec,
  });
}

/** The review of that Job, with the defaults and managed fields that the API server really adds, and @N@ to vary. */
export async function capturedReview(bed): Promise<string> {
  const stored = await bed.api(
    'POST',
    '/apis/batch/v1/namespaces/default/jobs?dryRun=All&fieldManager=helm',
    migration('variant'),
  );
  const { uid: _, creationTimestamp: __, ...metadata } = stored.metadata;
  const template = { ...stored.spec.template, metadata: migration('variant').spec.template.metadata };
  const request = {
    uid: 'review-variant',
    resource: { group: 'batch', version: 'v1', resource: 'jobs' },
    name: metadata.name,
    userInfo: { username: 'deployer', groups: ['system:authenticated'] },
    options: { fieldManager: 'helm' },
  };
  const object = { ...stored, metadata, spec: { ...stored.spec, selector: undefined, template } };
  return JSON.stringify(review(object, request)).replaceAll('variant', '@N@');
}
