import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { contentHash } from '../../src/migrations/model/content/hash.ts';
import { currentOutcome, outcomeOf } from '../../src/migrations/model/outcome.ts';
import { SEEDED } from '../support/arbitraries.ts';
import { job } from '../support/objects.ts';
import { lineage, NOW, orphan, pod, run } from '../support/runs.ts';

const content = (options = {}, inputs = undefined) => ({ job: job(options), hash: contentHash(job(options)), inputs });
const running = run(1, { state: 'Running' });
const other = (state = 'Complete') => run(2, { image: 'shop:2', state });
const standIn = (counts, options = {}) => run(3, { role: 'placeholder', notes: { counts }, ...options });
const receipt = (options = {}) => run(3, { role: 'receipt', standsFor: 1, ...options });
const labelled = content({ podLabels: { chart: '2' } });

test.for([
  { name: 'with no Job', members: [], is: 'not run' },
  { name: 'that is held', members: [run(1, { state: 'Queued' })], is: 'queued', by: 1 },
  { name: 'that is starting', members: [run(1, { state: 'Starting' })], is: 'running', by: 1 },
  { name: 'that succeeded', members: [run(1)], is: 'succeeded', by: 1 },
  { name: 'that failed', members: [run(1, { state: 'Failed' })], is: 'failed', by: 1 },
  { name: 'after which other content ran', members: [run(1), other()], is: 'not run' },
  { name: 'even if the Job of that is gone', members: [run(1, { notes: { isSuperseded: true } })], is: 'not run' },
  { name: 'at work, with other content queued', members: [running, other('Queued')], is: 'running', by: 1 },
  { name: 'at work as an orphan', members: [orphan(1), other('Queued')], is: 'running', by: 1 },
  { name: 'with a receipt', members: [run(1), receipt()], is: 'succeeded', by: 1 },
  { name: 'with a receipt that waits', members: [running, receipt({ state: 'Waiting' })], is: 'running', by: 1 },
  { name: 'with a receipt whose run is gone', members: [receipt()], is: 'succeeded', by: 3 },
  {
    name: 'with a receipt whose run is outdated',
    members: [run(1, { notes: { isSuperseded: true } }), receipt()],
    is: 'not run',
  },
  { name: 'whose stand-in has taken the place of its run', members: [standIn('as done')], is: 'succeeded', by: 3 },
  { name: 'that was skipped', members: [run(1, { state: 'Failed' }), standIn('as skipped')], is: 'skipped', by: 3 },
  { name: 'that passed while another run was at work', members: [other(), standIn('for nothing')], is: 'not run' },
  { name: 'with a new label', members: [run(1)], content: labelled, is: 'not run' },
  {
    name: 'with one that is ignored',
    members: [run(1)],
    content: labelled,
    ignore: ['labels'],
    is: 'succeeded',
    by: 1,
  },
  {
    name: 'with that, after a failure',
    members: [run(1, { state: 'Failed' })],
    content: labelled,
    ignore: ['labels'],
    is: 'not run',
  },
  {
    name: 'with new inputs',
    members: [run(1, { notes: { inputs: { sql: 'a' } } })],
    content: content({}, { sql: 'b' }),
    is: 'not run',
  },
  {
    name: 'with new inputs, before it has started',
    members: [run(1, { state: 'Queued', notes: { inputs: { sql: 'a' } } })],
    content: content({}, { sql: 'b' }),
    is: 'queued',
    by: 1,
  },
])('a content $name is: $is', ({ members, content: asked = content(), ignore, is, by }) => {
  const outcome = outcomeOf(lineage(members), asked, ignore);
  expect([outcome.is, outcome.by?.uid]).toEqual([is, by && `run-${by}`]);
});

test('no content counts as done unless a run of it succeeded, and nothing else has run since', () => {
  const member = fc.record({
    image: fc.constantFrom('shop:1', 'shop:2'),
    state: fc.constantFrom('Complete', 'Failed', 'Queued', 'Running'),
    isDeferred: fc.boolean(),
  });
  const property = fc.property(fc.array(member, { maxLength: 4 }), (drawn) => {
    const members = drawn.map(({ isDeferred, ...options }, index) =>
      run(index + 1, isDeferred ? { image: options.image, role: 'placeholder' } : options),
    );
    const last = drawn.at(-1);
    const isDone = last?.image === 'shop:1' && last.state === 'Complete' && !last.isDeferred;
    expect(outcomeOf(lineage(members), content()).is === 'succeeded').toBe(isDone);
  });
  fc.assert(property, SEEDED);
});

describe('a run whose container has ended', () => {
  const ended = (exitCode, secondsAgo, sidecars) => ({
    containerStatuses: [
      {
        name: 'migrate',
        state: { terminated: { exitCode, finishedAt: new Date(NOW - secondsAgo * 1000).toISOString() } },
      },
      ...sidecars.map((name) => ({ name, state: { running: {} } })),
    ],
  });

  test.for([
    { name: 'well, beside a sidecar', exitCode: 0, is: 'Succeeded' },
    { name: 'badly, beside one', exitCode: 1, is: 'Failed' },
    { name: 'badly just now, with retries left', exitCode: 1, spec: { backoffLimit: 3 }, is: 'Starting' },
    { name: 'badly a minute ago, with retries left', exitCode: 1, spec: { backoffLimit: 3 }, ago: 60, is: 'Failed' },
    { name: 'well, as the first of two pods', exitCode: 0, spec: { completions: 2 }, is: 'Starting' },
    { name: 'well, while Kubernetes ends its native sidecar', exitCode: 0, sidecars: [], is: 'Terminating' },
  ])('$name is $is', ({ exitCode, spec, ago = 0, sidecars = ['istio-proxy'], is }) => {
    const pods = [pod('run-1', 'Running', { status: ended(exitCode, ago, sidecars) })];
    expect(currentOutcome(lineage([{ ...run(1, { state: 'Running', spec }), pods }])).by).toMatchObject({
      phase: is,
      lingering: sidecars,
    });
  });

  test.for([0, 1])('with %i has the same phase as an orphan', (exitCode) => {
    const status = ended(exitCode, 0, ['istio-proxy']);
    const { jobs } = lineage([{ ...running, pods: [pod('run-1', 'Running', { status })] }]);
    expect(lineage([orphan(1, { status })]).orphans[0].phase).toBe(jobs[0].phase);
  });
});
