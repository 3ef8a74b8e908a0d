import * as v from 'valibot';
import { optionalBoolean, optionalNumber, optionalString } from '../basics/wire.ts';
import { kind, type ObjectOf } from '../cluster/kinds.ts';
import { conditionsSchema } from '../cluster/metadata.ts';

export const FLEET_GROUP = 'fleet.cattle.io';
export const FLEET_VERSION = 'v1alpha1';
export const FLEET_API_VERSION = `${FLEET_GROUP}/${FLEET_VERSION}`;

export const GITREPOS = kind(FLEET_API_VERSION, 'gitrepos', {
  spec: v.nullish(
    v.object({
      repo: optionalString,
      forceSyncGeneration: optionalNumber,
      pollingInterval: optionalString,
      disablePolling: optionalBoolean,
    }),
  ),
  status: v.nullish(
    v.object({
      commit: optionalString,
      updateGeneration: optionalNumber,
      observedGeneration: optionalNumber,
      lastPollingTriggered: optionalString,
      conditions: conditionsSchema,
    }),
  ),
});
export type GitRepo = ObjectOf<typeof GITREPOS>;

export const BUNDLES = kind(FLEET_API_VERSION, 'bundles', {
  spec: v.nullish(v.object({ forceSyncGeneration: optionalNumber })),
});

const helmOptions = v.object({ releaseName: optionalString, takeOwnership: optionalBoolean, atomic: optionalBoolean });
const options = v.nullish(
  v.object({ namespace: optionalString, defaultNamespace: optionalString, helm: v.nullish(helmOptions) }),
);
export const BUNDLE_DEPLOYMENTS = kind(FLEET_API_VERSION, 'bundledeployments', {
  spec: v.nullish(
    v.object({ deploymentID: optionalString, options, stagedDeploymentID: optionalString, stagedOptions: options }),
  ),
  status: v.nullish(
    v.object({ release: optionalString, appliedDeploymentID: optionalString, conditions: conditionsSchema }),
  ),
});
export type BundleDeployment = ObjectOf<typeof BUNDLE_DEPLOYMENTS>;

/** The agent deploys itself as a bundle, which nobody but Fleet may touch. */
export const AGENT_BUNDLE_PREFIX = 'fleet-agent';
