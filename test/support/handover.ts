import { Bundle, EVERYTHING, prepareAgent } from './agent.ts';
import { GUARDED_ONLY } from './controller.ts';
import { ok } from './exec.ts';
import { WITHOUT_CLAIM_PROTECTION } from './histories.ts';
import { Installation } from './installation.ts';
import { grant, object } from './objects.ts';
import { useBed } from './suite.ts';
import { until } from './until.ts';

export const OTHER_AGENT = 'system:serviceaccount:other-fleet:fleet-agent';

/** A cluster with the stand-in agent, and with two replicas that have the handover on. */
export function useHandover() {
  const bed = useBed(async (bed) => {
    await prepareAgent(bed);
    await ok(bed.apply(grant(OTHER_AGENT, EVERYTHING, 'ClusterRole')));
    const releases = { mode: 'enforce', namespaceSelector: GUARDED_ONLY, clusterNamespaceSelector: GUARDED_ONLY };
    await installation.install({ releases });
  }, WITHOUT_CLAIM_PROTECTION);
  const installation = new Installation(bed);

  /** A bundle whose release `old` holds these objects. */
  async function deployed(objects, { tool = 'helm3', namespace = {}, id = undefined, ...rollout } = {}) {
    const space = await bed.space(namespace);
    const bundle = new Bundle(space, tool, id);
    await ok(bundle.deploy({ space, release: 'old', objects, ...rollout }));
    await bundle.settled();
    const rename = (others, more = {}) => bundle.deploy({ space, release: 'new', objects: others, ...more });
    return { space, bundle, rename };
  }

  return { bed, installation, deployed };
}

export const configMaps = (space) => space.names('v1', 'configmaps');
export const reported = (space, reason) => until(async () => (await space.events(reason))[0]?.message);

/** Fails if one of the objects is gone. */
export function deletionTimes(space, objects) {
  const read = ({ kind, metadata }) => ok(space.kubectl('get', kind, metadata.name, '--output=json'));
  return Promise.all(objects.map(async (each) => JSON.parse((await read(each)).stdout).metadata.deletionTimestamp));
}

export function definition(name: string) {
  const versions = [{ name: 'v1', served: true, storage: true, schema: { openAPIV3Schema: { type: 'object' } } }];
  return object('apiextensions.k8s.io/v1', 'CustomResourceDefinition', `things.${name}.example.com`, {
    spec: { group: `${name}.example.com`, scope: 'Namespaced', names: { kind: 'Thing', plural: 'things' }, versions },
  });
}
