// The two guarded writes, timed as a client of the real API server sees them.
import assert from 'node:assert';
import { fleetJobName } from '../src/fleet/names.ts';
import { REPO } from '../test/fixtures/gitrepo-cases.ts';
import { ok } from '../test/support/exec.ts';
import { deployment, fleet, job } from '../test/support/objects.ts';
import { releaseRecord } from '../test/support/records.ts';
import { stateOf } from '../test/support/space.ts';
import { until } from '../test/support/until.ts';
import { median } from './report.ts';
import { migration } from './workload.ts';

const SAMPLES = 300;
const WARM_UP = 200;
const COMMITS = ['a', 'b'];
let serial = 0;

/** Gives a namespace a release in mid-upgrade, a Deployment, and a GitRepo with a Job for each of its two commits. */
export async function furnish(space) {
  const jobs = COMMITS.map((commit) => job({ name: fleetJobName('app', REPO, commit), spec: { suspend: true } }));
  const records = ['deployed', 'pending-upgrade'].map((status, index) =>
    releaseRecord('shop', {}, { status, revision: index + 1 }),
  );
  await ok(space.apply([...jobs, ...records, deployment('api'), fleet('GitRepo', 'app', { spec: { repo: REPO } })]));
  return space;
}

async function timed(write) {
  const started = performance.now();
  const result = await write();
  return [performance.now() - started, result];
}

export async function writeStatus(space, turn: number) {
  const status = { commit: COMMITS[turn % 2] };
  const [milliseconds] = await timed(() =>
    space.bed.api('PATCH', space.path('fleet.cattle.io/v1alpha1', 'gitrepos/app/status'), { status }),
  );
  return milliseconds;
}

/** Suspended, so that no pod competes for the machine, and then deleted, so that the namespace does not grow. */
export async function createJob(space, _turn?: number, name?: string) {
  const manifest = migration(String(++serial), { suspend: true });
  // In letters, since Helm's Jobs keep a name that carries a number.
  manifest.metadata.name = name ?? `shop-${String(serial).replace(/\d/g, (digit) => 'abcdefghij'[digit])}-migrate`;
  manifest.metadata.annotations['meta.helm.sh/release-namespace'] = space.name;
  const [milliseconds, { metadata }] = await timed(() =>
    space.bed.api('POST', space.path('batch/v1', 'jobs?fieldManager=helm'), manifest),
  );
  assert.equal(
    metadata.name === manifest.metadata.name,
    !space.name.startsWith('case-'),
    'only jobgate renames, and it always does',
  );
  await space.bed.api('DELETE', space.path('batch/v1', `jobs/${metadata.name}`), { propagationPolicy: 'Background' });
  return milliseconds;
}

/** New content for a migration that has run before, which is what most deployments send. */
export async function upgradeJob(space, turn: number) {
  if (turn === 0 && space.name.startsWith('case-')) {
    const first = migration('first');
    first.metadata.name = 'shop-migrate';
    first.metadata.annotations = {};
    const { metadata } = await space.bed.api('POST', space.path('batch/v1', 'jobs?fieldManager=kubectl'), first);
    await until(
      async () => stateOf(await space.bed.api('GET', space.path('batch/v1', `jobs/${metadata.name}`))) === 'Complete',
    );
  }
  return createJob(space, turn, 'shop-migrate');
}

/** The median time of a write in each namespace, taken in turns. */
export async function medians(write, spaces, samples = SAMPLES, warmUp = WARM_UP): Promise<number[]> {
  const times = spaces.map(() => []);
  for (let turn = 0; turn < warmUp + samples; turn++) {
    for (const [index, space] of spaces.entries()) times[index].push(await write(space, turn));
  }
  return times.map((each) => median(each.slice(warmUp)));
}

export async function inParallel(from: number, to: number, create) {
  let next = from;
  const worker = async () => {
    while (next < to) await create(next++);
  };
  await Promise.all(Array.from({ length: 8 }, worker));
}
