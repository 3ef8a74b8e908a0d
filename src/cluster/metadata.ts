import * as v from 'valibot';
import {
  jsonObject,
  optionalBoolean,
  optionalNumber,
  optionalString,
  optionalStrings,
  stringMap,
} from '../basics/wire.ts';

const managedFieldsEntry = v.object({
  manager: optionalString,
  operation: optionalString,
  subresource: optionalString,
  time: optionalString,
  fieldsV1: v.nullish(jsonObject),
});

export const metadataSchema = v.object({
  name: optionalString,
  generateName: optionalString,
  namespace: optionalString,
  uid: optionalString,
  resourceVersion: optionalString,
  generation: optionalNumber,
  creationTimestamp: optionalString,
  deletionTimestamp: optionalString,
  deletionGracePeriodSeconds: optionalNumber,
  labels: v.nullish(stringMap),
  annotations: v.nullish(stringMap),
  finalizers: optionalStrings,
  ownerReferences: v.nullish(
    v.array(
      v.object({
        apiVersion: optionalString,
        kind: optionalString,
        name: optionalString,
        uid: optionalString,
        controller: optionalBoolean,
      }),
    ),
  ),
  managedFields: v.nullish(v.array(managedFieldsEntry)),
});

export const objectSchema = v.object({ metadata: metadataSchema });

export const conditionsSchema = v.nullish(
  v.array(v.object({ type: v.string(), status: optionalString, message: optionalString })),
);

export type Condition = NonNullable<v.InferInput<typeof conditionsSchema>>[number];
export type KubeObject = v.InferInput<typeof objectSchema>;
export type ManagedFieldsEntry = v.InferInput<typeof managedFieldsEntry>;

/** Names an object. The namespace is absent for a cluster-scoped one. */
export interface Ref {
  namespace?: string;
  name: string;
}

export interface NamespacedRef extends Ref {
  namespace: string;
}

export function nameOf(object: KubeObject): string {
  return object.metadata.name ?? '';
}

export function refOf(object: KubeObject): NamespacedRef {
  return { namespace: object.metadata.namespace ?? '', name: nameOf(object) };
}

export function formatRef({ namespace, name }: Ref): string {
  return namespace ? `${namespace}/${name}` : name;
}

export function parseRef(text: string | undefined): NamespacedRef | undefined {
  const [namespace, name, ...rest] = text?.split('/') ?? [];
  return namespace && name && rest.length === 0 ? { namespace, name } : undefined;
}

export function labelOf(object: KubeObject, key: string): string | undefined {
  return object.metadata.labels?.[key];
}

/** In milliseconds since the epoch, or NaN for an object that is not stored yet. */
export function createdAt(object: KubeObject): number {
  return Date.parse(object.metadata.creationTimestamp ?? '');
}

export type Owner = NonNullable<KubeObject['metadata']['ownerReferences']>[number];

export function controllerOf(object: KubeObject): Owner | undefined {
  return object.metadata.ownerReferences?.find(({ controller }) => controller);
}

export function annotationOf(object: KubeObject, key: string): string | undefined {
  return object.metadata.annotations?.[key];
}

export function uidOf(object: KubeObject): string {
  return object.metadata.uid ?? '';
}

/** As Kubernetes writes a time, in whole seconds. */
export function timestampOf(milliseconds: number): string {
  return new Date(milliseconds).toISOString().replace(/\.\d+/, '');
}
