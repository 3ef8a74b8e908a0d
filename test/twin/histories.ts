// What can happen to an application, and a seeded generator of such histories.
import fc from 'fast-check';

export const HISTORIES_PER_SEED = 8;
export const STEPS_PER_HISTORY = 12;

/** What the application's chart or manifests say. */
export interface Manifest {
  image: number;
  /** The name of an extra variable. */
  env: string;
  cpu: number;
  /** A label on the pod. */
  chartVersion: number;
  /** The content of a mounted ConfigMap. */
  script: number;
  hasTtl: boolean;
  hasJob: boolean;
}

export const FIRST_MANIFEST = { image: 1, env: '', cpu: 1, chartVersion: 1, script: 1, hasTtl: false, hasJob: true };

/** The ways to edit a manifest. Images come round again, so that old content returns without a rollback too. */
export const EDITS = {
  nothing: () => ({}),
  'the next image': ({ image }) => ({ image: (image % 3) + 1 }),
  'the image before': ({ image }) => ({ image: ((image + 1) % 3) + 1 }),
  'a variable': ({ env }) => ({ env: env ? '' : 'DROP_TABLES' }),
  'the CPU request': ({ cpu }) => ({ cpu: cpu + 1 }),
  'the chart version': ({ chartVersion }) => ({ chartVersion: chartVersion + 1 }),
  'the script': ({ script }) => ({ script: script + 1 }),
  'the TTL': ({ hasTtl }) => ({ hasTtl: !hasTtl }),
} satisfies Record<string, (manifest: Manifest) => Partial<Manifest>>;

/** Annotations of the enabled namespace, without their prefix. */
export type Policies = Record<string, string | undefined>;

/** The opposite of each default that has one. */
export const PLAIN: Policies = { inputs: 'None', ignore: '', ttl: 'Honor' };

export interface Setup {
  installer: 'Helm 3' | 'Helm 4' | 'Helm 4, client-side' | 'kubectl apply' | 'kubectl apply --server-side';
  jobName: string;
  hasTtl: boolean;
  /** A Deployment names the Job, as one that waits for it does. */
  hasWaiter: boolean;
  policies: Policies;
  driver?: 'secret' | 'configmap';
  historyMax?: number;
}

export const NUMBERED = 'db-migrate-{{ .Release.Revision }}';

/** What becomes of a pod. One that `run`s goes on until a later step ends it. */
export type Fate = 'succeed' | 'fail' | 'run';

export type Move =
  /** An admission policy refuses every Job that one user writes, and every Job with one image. */
  | { do: 'deploy'; edit: keyof typeof EDITS; refused?: 'user' | 'image' }
  | { do: 'deploy atomically' | 'time out' | 'race' | 'roll back' | 'drop the Job' | 'uninstall' | 'switch policies' }
  | { do: 'restore'; elsewhere: boolean }
  | { do: 'delete the namespace' }
  /** `jobgate skip` is killed before its write with this number. */
  | { do: 'skip'; write: number }
  | { do: 'end the run'; outcome: 'succeed' | 'fail' };

export interface Step {
  /** The first that makes sense at that point is played. The last always does. */
  moves: Move[];
  /** Of the first pod that starts in this step. Any others succeed. */
  fate: Fate;
  /** How the API server treats jobgate's calls about this namespace while the command runs. */
  api: 'well' | 'slow' | 'throttling' | 'failing';
}

export interface History {
  setup: Setup;
  steps: Step[];
}

/**
 * jobgate is `down` while a round's commands run, or `crashes` just after them. It is back before they are judged.
 * A number says before which of its writes in the round it is killed. A `paused` leader outsleeps its Lease.
 */
export type Weather = 'up' | 'down' | 'crashes' | 'paused' | number;

/** Takes pairs of a weight and a value or arbitrary. */
function weighted(...choices: [number, unknown][]) {
  const arbitraryOf = (value) => (value instanceof fc.Arbitrary ? value : fc.constant(value));
  return fc.oneof(...choices.map(([weight, value]) => ({ weight, arbitrary: arbitraryOf(value) })));
}

const sometimes = (...values: string[]) => weighted([1, undefined], [1, fc.constantFrom(...values)]);

const anyPolicies = fc.record({
  concurrency: sometimes('Replace'),
  inputs: sometimes('ConfigMaps', 'None'),
  ignore: sometimes(''),
  ttl: sometimes('Honor'),
  rollback: sometimes('Run'),
});

const setup = fc
  .record({
    installer: weighted(
      [4, 'Helm 3'],
      [2, 'Helm 4'],
      [1, 'Helm 4, client-side'],
      [2, 'kubectl apply'],
      [2, 'kubectl apply --server-side'],
    ),
    jobName: weighted([8, 'db-migrate'], [1, NUMBERED], [1, 'create-user']),
    hasTtl: weighted([5, false], [1, true]),
    policies: weighted([2, {}], [1, anyPolicies]),
    hasWaiter: weighted([2, false], [1, true]),
    driver: weighted([6, 'secret'], [1, 'configmap']),
    historyMax: weighted([4, 10], [1, 2], [1, 1]),
  })
  .map(({ installer, jobName, hasTtl, driver, historyMax, ...drawn }): Setup => {
    const policies = { ...drawn.policies, jobs: jobName === 'create-user' ? 'All' : undefined };
    const hasWaiter = drawn.hasWaiter && jobName !== NUMBERED;
    if (installer.startsWith('Helm')) return { installer, jobName, hasWaiter, hasTtl, policies, driver, historyMax };
    return { installer, jobName: jobName === NUMBERED ? 'db-migrate' : jobName, hasWaiter, hasTtl, policies };
  });

const edit = weighted([5, 'nothing'], [2, 'the next image'], [8, fc.constantFrom(...Object.keys(EDITS))]);
const deploy = fc.record({ do: fc.constant('deploy'), edit });

const move = weighted(
  [20, deploy],
  [2, fc.record({ do: fc.constant('deploy'), edit, refused: fc.constantFrom('user', 'image') })],
  [14, fc.record({ do: fc.constant('end the run'), outcome: weighted([3, 'succeed'], [1, 'fail']) })],
  [6, { do: 'roll back' }],
  [3, { do: 'deploy atomically' }],
  [3, { do: 'uninstall' }],
  [2, { do: 'time out' }],
  [3, { do: 'race' }],
  [3, fc.record({ do: fc.constant('restore'), elsewhere: fc.boolean() })],
  [2, { do: 'delete the namespace' }],
  [3, fc.record({ do: fc.constant('skip'), write: fc.integer({ min: 2, max: 3 }) })],
  [1, { do: 'drop the Job' }],
  [1, { do: 'switch policies' }],
);

const step = fc.record({
  moves: fc.tuple(move, move, deploy),
  fate: weighted([4, 'succeed'], [4, 'run'], [2, 'fail']),
  api: weighted([17, 'well'], [1, 'slow'], [1, 'throttling'], [1, 'failing']),
});

const exactly = (length: number, each) => fc.array(each, { minLength: length, maxLength: length });

/** One seed's histories. They share one jobgate and so its weather, which is the same when one is replayed alone. */
export function historiesOf(seed: number): { histories: History[]; weather: Weather[] } {
  const season = fc.record({
    histories: exactly(HISTORIES_PER_SEED, fc.record({ setup, steps: exactly(STEPS_PER_HISTORY, step) })),
    weather: exactly(
      STEPS_PER_HISTORY,
      weighted([28, 'up'], [2, 'down'], [2, 'crashes'], [3, fc.integer({ min: 1, max: 10 })], [1, 'paused']),
    ),
  });
  return fc.sample(season, { seed, numRuns: 1, unbiased: true })[0];
}
