import * as v from 'valibot';
import {
  jsonObject,
  optionalBoolean,
  optionalNumber,
  optionalString,
  optionalStrings,
  stringMap,
} from '../basics/wire.ts';
import { conditionsSchema, type KubeObject, metadataSchema, objectSchema } from './metadata.ts';
import { labelSelectorSchema } from './selectors.ts';

/** A resource of the API, and the part of its shape that jobgate relies on. */
export interface Kind<T extends KubeObject = KubeObject> {
  apiVersion: string;
  plural: string;
  schema: v.GenericSchema<T>;
  /** The API server leaves out everything but the metadata. */
  metadataOnly?: boolean;
}

export type ObjectOf<K> = K extends Kind<infer T> ? T : never;

export function kind<Entries extends v.ObjectEntries>(
  apiVersion: string,
  plural: string,
  entries: Entries,
): Kind<KubeObject & v.InferInput<v.ObjectSchema<Entries, undefined>>> {
  const schema: v.GenericSchema = v.object({ metadata: metadataSchema, ...entries });
  return { apiVersion, plural, schema: schema as v.GenericSchema<never> };
}

export function metadataOf({ apiVersion, plural }: Pick<Kind, 'apiVersion' | 'plural'>): Kind {
  return { apiVersion, plural, schema: objectSchema, metadataOnly: true };
}

export const JOBS = kind('batch/v1', 'jobs', {
  spec: v.looseObject({
    template: v.object({
      metadata: v.nullish(v.object({ labels: v.nullish(stringMap), annotations: v.nullish(stringMap) })),
      spec: v.nullish(jsonObject),
    }),
    selector: v.nullish(jsonObject),
    manualSelector: optionalBoolean,
    managedBy: optionalString,
    completions: optionalNumber,
    parallelism: optionalNumber,
    completionMode: optionalString,
    suspend: optionalBoolean,
    backoffLimit: optionalNumber,
    activeDeadlineSeconds: optionalNumber,
    ttlSecondsAfterFinished: optionalNumber,
  }),
  status: v.nullish(
    v.object({
      conditions: v.nullish(
        v.array(
          v.object({
            type: v.string(),
            status: optionalString,
            reason: optionalString,
            message: optionalString,
            lastTransitionTime: optionalString,
          }),
        ),
      ),
      startTime: optionalString,
      completionTime: optionalString,
      active: optionalNumber,
      succeeded: optionalNumber,
      failed: optionalNumber,
      ready: optionalNumber,
      terminating: optionalNumber,
      completedIndexes: optionalString,
      failedIndexes: optionalString,
    }),
  ),
});
export type Job = ObjectOf<typeof JOBS>;

const containerState = v.nullish(
  v.object({
    running: v.nullish(jsonObject),
    waiting: v.nullish(v.object({ reason: optionalString })),
    terminated: v.nullish(
      v.object({
        exitCode: optionalNumber,
        reason: optionalString,
        message: optionalString,
        finishedAt: optionalString,
      }),
    ),
  }),
);
const containerStatuses = v.nullish(
  v.array(
    v.object({ name: optionalString, restartCount: optionalNumber, state: containerState, lastState: containerState }),
  ),
);
const containers = v.nullish(
  v.array(
    v.object({
      name: optionalString,
      image: optionalString,
      imagePullPolicy: optionalString,
      restartPolicy: optionalString,
      command: optionalStrings,
      args: optionalStrings,
      env: v.nullish(v.array(v.object({ name: optionalString, value: optionalString }))),
    }),
  ),
);
export const podSpecSchema = v.object({
  containers,
  initContainers: containers,
  restartPolicy: optionalString,
  nodeName: optionalString,
  schedulingGates: v.nullish(v.array(v.object({ name: v.string() }))),
});

export const PODS = kind('v1', 'pods', {
  spec: podSpecSchema,
  status: v.nullish(
    v.object({
      phase: optionalString,
      conditions: conditionsSchema,
      containerStatuses,
      initContainerStatuses: containerStatuses,
    }),
  ),
});
export type Pod = ObjectOf<typeof PODS>;

const workload = { spec: v.object({ template: v.object({ spec: podSpecSchema }) }) };
export const WORKLOADS = {
  Deployment: kind('apps/v1', 'deployments', workload),
  StatefulSet: kind('apps/v1', 'statefulsets', workload),
  DaemonSet: kind('apps/v1', 'daemonsets', workload),
};
export type Workload = ObjectOf<typeof WORKLOADS.Deployment>;

export const STATEFUL_SETS = kind('apps/v1', 'statefulsets', {
  spec: v.nullish(
    v.object({
      updateStrategy: v.nullish(
        v.object({ type: optionalString, rollingUpdate: v.nullish(v.object({ partition: optionalNumber })) }),
      ),
    }),
  ),
  status: v.nullish(
    v.object({ observedGeneration: optionalNumber, currentRevision: optionalString, updateRevision: optionalString }),
  ),
});

export const SERVICES = kind('v1', 'services', { spec: v.nullish(v.object({ selector: v.nullish(stringMap) })) });
export type Service = ObjectOf<typeof SERVICES>;

export const ROLES = kind('rbac.authorization.k8s.io/v1', 'roles', {
  rules: v.nullish(v.array(v.object({ resourceNames: optionalStrings }))),
});
export type Role = ObjectOf<typeof ROLES>;

export const QUOTAS = kind('v1', 'resourcequotas', { spec: v.nullish(v.object({ hard: v.nullish(jsonObject) })) });
export type Quota = ObjectOf<typeof QUOTAS>;

export const NAMESPACES = kind('v1', 'namespaces', {});
export const CONFIG_MAPS = kind('v1', 'configmaps', { data: v.nullish(stringMap), binaryData: v.nullish(stringMap) });
export type ConfigMap = ObjectOf<typeof CONFIG_MAPS>;
export const SECRETS = kind('v1', 'secrets', { type: optionalString, data: v.nullish(stringMap) });
export type Secret = ObjectOf<typeof SECRETS>;

const webhooks = v.nullish(
  v.array(
    v.object({
      name: v.string(),
      namespaceSelector: v.nullish(labelSelectorSchema),
      clientConfig: v.object({
        caBundle: optionalString,
        url: optionalString,
        service: v.nullish(v.object({ namespace: v.string(), path: optionalString })),
      }),
    }),
  ),
);
export const WEBHOOK_CONFIGURATIONS = {
  mutate: kind('admissionregistration.k8s.io/v1', 'mutatingwebhookconfigurations', { webhooks }),
  validate: kind('admissionregistration.k8s.io/v1', 'validatingwebhookconfigurations', { webhooks }),
};
export type WebhookConfiguration = ObjectOf<typeof WEBHOOK_CONFIGURATIONS.mutate>;
