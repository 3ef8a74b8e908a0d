// An application whose pods wait for its migration.
import { deployment, job, object } from './objects.ts';
import type { Space } from './space.ts';
import { until } from './until.ts';

export const WAIT_FOR = 'jobgate.io/wait-for';

/** `kind` is `Deployment` or `StatefulSet`. */
export function app(
  image: string,
  { kind = 'Deployment', name = 'api', waitFor = 'shop', replicas = 2, container = {}, spec = {} } = {},
) {
  const { selector, template } = deployment(name, { image, ...container }).spec;
  const labels = { ...template.metadata.labels, [WAIT_FOR]: waitFor };
  return object('apps/v1', kind, name, {
    spec: { replicas, selector, template: { ...template, metadata: { labels } }, ...spec },
  });
}

/** It runs until the test ends it. Like most charts, this one puts the application's pod labels on its Job too. */
export function migration(image: string, options = {}) {
  return job({ name: 'shop-db-migrate', image, outcome: 'run', podLabels: { [WAIT_FOR]: 'shop' }, ...options });
}

export const release = (image: string, options = {}) => [app(image, options), migration(image)];

const isGated = ({ spec }) => spec.schedulingGates?.some(({ name }) => name === WAIT_FOR);

export async function podsOf(space: Space, name = 'api') {
  return (await space.list('v1', `pods?labelSelector=app=${name}`)).filter(
    ({ metadata }) => !metadata.deletionTimestamp,
  );
}

/** As in `['shop:1 bound', 'shop:2 gated']`, each once. */
export async function rollout(space: Space, name = 'api'): Promise<string[]> {
  const stateOf = (pod) => (pod.spec.nodeName ? 'bound' : isGated(pod) ? 'gated' : 'unbound');
  return [
    ...new Set((await podsOf(space, name)).map((pod) => `${pod.spec.containers[0].image} ${stateOf(pod)}`)),
  ].sort();
}

/** Waits until the worker has looked at a gated pod of this image, and has told it this. */
export function isTold(space: Space, image: string, reason: string, name = 'api') {
  return until(async () => {
    const uids = (await podsOf(space, name))
      .filter(({ spec }) => spec.containers[0].image === image)
      .map(({ metadata }) => metadata.uid);
    return (await space.events(reason)).find(({ involvedObject }) => uids.includes(involvedObject.uid))?.message;
  }, 90_000);
}
