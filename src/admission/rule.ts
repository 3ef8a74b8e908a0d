import { createHmac } from 'node:crypto';
import type { Logger } from 'pino';
import type { Cluster } from '../cluster/client.ts';
import type { LabelSelector } from '../cluster/selectors.ts';
import type { AdmissionRequest } from './request.ts';
import type { Verdict } from './verdict.ts';

export const MODES = ['enforce', 'warn', 'off'] as const;
export type Mode = (typeof MODES)[number];

/** All that is known of a rule before it runs. Its route, webhook entry and metric label derive from this. */
export interface Declaration {
  name: string;
  phase: 'mutate' | 'validate';
  /** The last segment of its route. */
  subject: string;
  /** `*` is every group, and then the resources need not be in a namespace. */
  group: string;
  version: string;
  /** Each with its subresource, if any: `gitrepos/status`. */
  resources: string[];
  operations: AdmissionRequest['operation'][];
  namespaceSelector?: LabelSelector;
  objectSelector?: LabelSelector;
  /** CEL expressions by name. The API server calls jobgate only when all hold. */
  matchConditions: Record<string, string>;
  timeoutSeconds: number;
  /** The default is `Ignore`. */
  failurePolicy?: 'Fail';
  /** A call that fails closed shows its URL to the client, so this route has a token that opens no other. */
  hasOwnToken?: boolean;
}

export interface Context {
  /** Bound by the review's deadline. Absent when jobgate runs without a cluster. */
  cluster?: Cluster;
  mode: Mode;
  /** The caller proved that it is the API server. */
  isTrusted: boolean;
  /** Trusted, enforcing, and not a dry run. */
  mayWrite: boolean;
  log: Logger;
}

export interface Rule {
  declaration: Declaration;
  /** Observes, decides and acts. A failed lookup is an `unchecked` verdict; what it throws is bad input or a bug. */
  review(request: AdmissionRequest, context: Context): Promise<Verdict>;
}

export function routeOf({ phase, subject }: Declaration): string {
  return `/${phase}/${subject}`;
}

export function tokenFor({ name, hasOwnToken }: Declaration, token: string): string {
  return hasOwnToken ? createHmac('sha256', token).update(name).digest('hex') : token;
}

/** Where the API server posts a rule's reviews. */
export function pathOf(declaration: Declaration, token: string | undefined): string {
  return token ? `${routeOf(declaration)}/${tokenFor(declaration, token)}` : routeOf(declaration);
}

export function covers(declaration: Declaration, { operation, resource, subResource }: AdmissionRequest): boolean {
  if (!declaration.operations.includes(operation)) return false;
  // The API server always names the resource. A review written by hand need not.
  if (!resource || declaration.group === '*') return true;
  const name = subResource ? `${resource.resource}/${subResource}` : resource.resource;
  return (resource.group ?? '') === declaration.group && declaration.resources.includes(name);
}
