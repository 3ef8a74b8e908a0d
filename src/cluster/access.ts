import * as v from 'valibot';
import { jsonObject, optionalString, optionalStrings } from '../basics/wire.ts';
import type { Cluster } from './client.ts';
import { kind } from './kinds.ts';

export const userSchema = v.object({
  username: optionalString,
  uid: optionalString,
  groups: optionalStrings,
  extra: v.nullish(jsonObject),
});
export type User = v.InferInput<typeof userSchema>;

const ACCESS_REVIEWS = kind('authorization.k8s.io/v1', 'subjectaccessreviews', {
  status: v.object({ allowed: v.boolean() }),
});

const SELF_REVIEWS = { ...ACCESS_REVIEWS, plural: 'selfsubjectaccessreviews' };

export interface Action {
  verb: string;
  group: string;
  resource: string;
  subresource?: string;
  /** Absent for every namespace. */
  namespace?: string;
  name?: string;
}

export async function isAllowed(cluster: Cluster, user: User, action: Action): Promise<boolean> {
  const { username, uid, groups, extra } = user;
  const review = { metadata: {}, spec: { user: username, uid, groups, extra, resourceAttributes: action } };
  return (await cluster.create(ACCESS_REVIEWS, review)).status.allowed;
}

export async function amAllowed(cluster: Cluster, action: Action): Promise<boolean> {
  const review = { metadata: {}, spec: { resourceAttributes: action } };
  return (await cluster.create(SELF_REVIEWS, review)).status.allowed;
}
