import type { NamespacedRef } from '../cluster/metadata.ts';
import type { Payload } from '../helm/payload.ts';
import { AGENT_BUNDLE_PREFIX } from './kinds.ts';

const NAME = /^[a-z0-9][-.a-z0-9]{0,252}$/;

/** The bundle that a release says it belongs to: its agent's namespace and its id. Never the agent's own bundle. */
export function bundleOf({ chartAnnotations }: Payload): NamespacedRef | undefined {
  const namespace = chartAnnotations['fleet.cattle.io/agent-namespace'] ?? '';
  const name = chartAnnotations['fleet.cattle.io/bundle-id'] ?? '';
  const isBundle = NAME.test(namespace) && NAME.test(name) && !name.startsWith(AGENT_BUNDLE_PREFIX);
  return isBundle ? { namespace, name } : undefined;
}

export function keepsResources({ chartAnnotations }: Payload): boolean {
  return chartAnnotations['fleet.cattle.io/keep-resources'] === 'true';
}
