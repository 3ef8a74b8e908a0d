// Small manifests for tests.
import { OUTCOME_ANNOTATION } from '../../src/sandbox/kubelet.ts';

export interface JobOptions {
  name?: string;
  image?: string;
  /** What the stand-in kubelet does with its pods. */
  outcome?: string;
  labels?: object;
  annotations?: object;
  podLabels?: object;
  container?: object;
  pod?: object;
  spec?: object;
}

function asOnTheWire(value: object) {
  return JSON.parse(JSON.stringify(value));
}

export function job({ name = 'db-migrate', image = 'shop:1', outcome, ...more }: JobOptions = {}) {
  return asOnTheWire({
    apiVersion: 'batch/v1',
    kind: 'Job',
    metadata: { name, labels: more.labels, annotations: more.annotations },
    spec: {
      backoffLimit: 0,
      template: {
        metadata: { labels: more.podLabels, annotations: outcome && { [OUTCOME_ANNOTATION]: outcome } },
        spec: { restartPolicy: 'Never', containers: [{ name: 'migrate', image, ...more.container }], ...more.pod },
      },
      ...more.spec,
    },
  });
}

export function object(apiVersion: string, kind: string, name: string, { metadata = {}, ...rest } = {}) {
  return asOnTheWire({ apiVersion, kind, metadata: { name, ...metadata }, ...rest });
}

export function configMap(name: string, metadata = {}) {
  return object('v1', 'ConfigMap', name, { metadata, data: { key: 'value' } });
}

export function deployment(name: string, container = {}) {
  const labels = { app: name };
  const template = { metadata: { labels }, spec: { containers: [{ name: 'app', image: 'shop:1', ...container }] } };
  return object('apps/v1', 'Deployment', name, { spec: { selector: { matchLabels: labels }, template } });
}

export function jobQuota(limit: number) {
  return object('v1', 'ResourceQuota', 'jobs', { spec: { hard: { 'count/jobs.batch': String(limit) } } });
}

export function fleet(kind: string, name: string, rest = {}) {
  return object('fleet.cattle.io/v1alpha1', kind, name, rest);
}

/** A Role and its binding. */
export function grant(user: string, rules: object[], scope: 'Role' | 'ClusterRole' = 'Role') {
  const [apiGroup, name] = ['rbac.authorization.k8s.io', user.replaceAll(':', '-')];
  return [
    object(`${apiGroup}/v1`, scope, name, { rules }),
    object(`${apiGroup}/v1`, `${scope}Binding`, name, {
      roleRef: { apiGroup, kind: scope, name },
      subjects: [{ apiGroup, kind: 'User', name: user }],
    }),
  ];
}

export function review(subject: object, request = {}) {
  return {
    apiVersion: 'admission.k8s.io/v1',
    kind: 'AdmissionReview',
    request: { uid: 'review-1', operation: 'CREATE', namespace: 'shop', object: subject, ...request },
  };
}

/** Starts with a separator, or kubectl 1.30 would take the whole for JSON. */
export function toYaml(objects: object[]): string {
  return objects.map((each) => `---\n${JSON.stringify(each)}\n`).join('');
}

/** A migration that runs until the test ends it. */
export function slow(image: string, options: JobOptions = {}) {
  return job({ image, outcome: 'run', ...options });
}

/** A Job's options for reading the two objects below. */
export const READING = {
  container: { envFrom: [{ configMapRef: { name: 'script' } }, { secretRef: { name: 'database' } }] },
};

export function inputs(sql = 'CREATE TABLE a', url = 'postgres://one') {
  return [
    object('v1', 'ConfigMap', 'script', { data: { sql } }),
    object('v1', 'Secret', 'database', { data: { url: btoa(url) } }),
  ];
}
