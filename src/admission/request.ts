import * as v from 'valibot';
import { checked, isJsonObject, jsonObject, optionalBoolean, optionalString } from '../basics/wire.ts';
import { userSchema } from '../cluster/access.ts';

const reviewSchema = v.object({
  apiVersion: v.literal('admission.k8s.io/v1'),
  kind: v.literal('AdmissionReview'),
  request: v.object({
    uid: v.pipe(v.string(), v.minLength(1, 'set'), v.maxLength(128, 'at most 128 characters')),
    operation: v.picklist(['CREATE', 'UPDATE', 'DELETE', 'CONNECT']),
    resource: v.nullish(v.object({ group: optionalString, resource: v.string() })),
    subResource: optionalString,
    namespace: optionalString,
    name: optionalString,
    userInfo: v.nullish(userSchema),
    object: v.nullish(jsonObject),
    oldObject: v.nullish(jsonObject),
    dryRun: optionalBoolean,
    options: v.nullish(v.object({ fieldManager: optionalString })),
  }),
});

export type AdmissionRequest = v.InferInput<typeof reviewSchema>['request'];

export function requestOf(body: unknown): AdmissionRequest {
  return checked(reviewSchema, body, 'review').request;
}

/** The API server's own reviews do. A made-up one could pass the checks of one namespace with an object of another. */
export function namesOneNamespace({ namespace, object, oldObject }: AdmissionRequest): boolean {
  const stated = [object, oldObject].map((each) => isJsonObject(each?.metadata) && each.metadata.namespace);
  return new Set([namespace, ...stated].filter(Boolean)).size <= 1;
}
