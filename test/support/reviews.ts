import fc from 'fast-check';
import { expect } from 'vitest';
import { mutationsOf, SEEDED } from './arbitraries.ts';
import { admitted, post, tokenOf } from './https.ts';
import { configMap, fleet, job, review } from './objects.ts';
import { bundlePayload, releaseRecord } from './records.ts';

const migration = (image) =>
  job({
    image,
    labels: { app: 'shop' },
    podLabels: { app: 'shop' },
    annotations: { 'meta.helm.sh/release-name': 'shop' },
    container: { resources: { limits: { cpu: '1' } } },
  });
const repo = (commit) =>
  fleet('GitRepo', 'app', {
    metadata: { generation: 1 },
    spec: { repo: 'r' },
    status: { commit, conditions: [{ type: 'Accepted', status: 'False', message: 'm' }] },
  });
const deployment = (releaseName) =>
  fleet('BundleDeployment', 'app', { spec: { options: { helm: { releaseName } } }, status: { release: 'a/b:1' } });
const record = (status) => releaseRecord('app', bundlePayload('app'), { status, namespace: 'shop' });
const common = {
  userInfo: { username: 'system:serviceaccount:cattle-fleet-system:fleet-agent' },
  options: { fieldManager: 'helm' },
  dryRun: false,
};
const update = (oldObject, updated) => review(updated, { ...common, operation: 'UPDATE', oldObject });
const deletion = (oldObject, more = {}) => review(undefined, { ...common, operation: 'DELETE', oldObject, ...more });
const expired = {
  ...job({ labels: { 'jobgate.io/name': 'db-migrate' }, spec: { ttlSecondsAfterFinished: 0 } }),
  status: { conditions: [{ type: 'Complete', status: 'True', lastTransitionTime: '2026-01-01T00:00:00Z' }] },
};
const shared = configMap('shared', {
  namespace: 'shop',
  annotations: { 'meta.helm.sh/release-name': 'app', 'jobgate.io/held-for': 'cattle-fleet-system/app' },
});

export const REVIEWS = [
  { name: 'a new Job', route: '/mutate/jobs', body: review(migration('shop:1'), common) },
  { name: 'a changed Job', route: '/mutate/jobs', body: update(migration('shop:1'), migration('shop:2')) },
  { name: 'a GitRepo', route: '/validate/gitrepos', body: update(repo('a'), repo('b')) },
  { name: 'a BundleDeployment', route: '/mutate/bundledeployments', body: update(deployment('a'), deployment('b')) },
  {
    name: 'a release record',
    route: '/validate/releases',
    body: update(record('pending-install'), record('deployed')),
  },
  {
    name: 'an expiry',
    route: '/validate/jobs',
    body: deletion(expired, { userInfo: { username: 'system:kube-controller-manager' } }),
  },
  { name: 'a deletion', route: '/validate/deletions', body: deletion(shared) },
  ...['held-deletions', 'unlabelled-deletions'].map((rule) => ({
    name: `one of the ${rule}`,
    route: `/validate/${rule}`,
    body: deletion(shared),
    failsClosed: true,
  })),
];

/** Every answer is a 400 with a cause, or a verdict whose patch applies. Resolves to the kinds of answer seen. */
export async function expectToSurviveMutations(server, { route, body }, numRuns = SEEDED.numRuns) {
  const seen = new Set<string>();
  const property = fc.asyncProperty(mutationsOf(body), async (text) => {
    const { status, response, message } = await post(server, `${route}/${tokenOf(server)}`, text);
    expect([200, 400], message).toContain(status);
    if (!response) return void seen.add('rejected');
    seen.add(response.allowed ? 'allowed' : 'refused');
    if (response.patch) admitted(JSON.parse(text).request.object, response);
    expect([...(response.warnings ?? []), response.status?.message].join('')).not.toMatch(
      /\p{Cc}|Cannot read prop|is not a function/u,
    );
  });
  await fc.assert(property, { ...SEEDED, numRuns });
  expect(seen).toContain('rejected');
  return seen;
}
