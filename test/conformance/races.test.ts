import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { eventually } from '../support/eventually.ts';
import { ok } from '../support/exec.ts';
import { Installation } from '../support/installation.ts';
import { HELM_3, HELM_4 } from '../support/installers.ts';
import { job, object } from '../support/objects.ts';
import { QueueModel, slow } from '../support/queueing.ts';
import { stateOf } from '../support/space.ts';
import { useBed } from '../support/suite.ts';

let installation: Installation;
const bed = useBed(async (bed) => {
  installation = await new Installation(bed).install();
});

test("CronJobs' Jobs, Helm hooks and the Job controller's updates never reach jobgate", async () => {
  const space = await bed.space();
  const before = await installation.metric('jobgate_reviews_total');
  await ok(
    space.apply([
      object('batch/v1', 'CronJob', 'db-migrate', { spec: { schedule: '@yearly', jobTemplate: { spec: job().spec } } }),
    ]),
  );
  await ok(space.kubectl('create', 'job', 'db-migrate-now', '--from=cronjob/db-migrate'));
  await ok(HELM_3.deploy(space, [job({ annotations: { 'helm.sh/hook': 'pre-install' } })]));
  await ok(space.apply([job({ name: 'schema' })]));
  expect(await space.ran()).toHaveLength(3);
  expect(await installation.metric('jobgate_reviews_total')).toBe(before + 1);
});

// The requests that kubectl would send. Twenty kubectl processes would start too far apart to race.
const APPLIES = {
  suffix: (space, options) =>
    bed.api(
      'POST',
      space.path('batch/v1', 'jobs'),
      job({ ...options, annotations: { 'kubectl.kubernetes.io/last-applied-configuration': '{}' } }),
    ),
  replace: (space, options) =>
    bed.api('PATCH', space.path('batch/v1', 'jobs/db-migrate?fieldManager=kubectl'), job(options), {
      'content-type': 'application/apply-patch+yaml',
    }),
};

describe.for(Object.keys(APPLIES))('twenty applies at once across two replicas, under %s', (strategy) => {
  const apply = APPLIES[strategy];
  const storm = (space, optionsFor) =>
    Promise.all(
      Array.from({ length: 20 }, (_, index) =>
        apply(space, optionsFor(index)).then(
          () => 'applied',
          (error) => error.message,
        ),
      ),
    );
  const installed = async (options = {}) => {
    const space = await bed.space();
    await apply(space, options);
    await (options.outcome ? space.running() : space.ran());
    return space;
  };

  test('run the same content once', async () => {
    const space = await installed();
    const outcomes = await storm(space, () => ({ image: 'shop:2' }));
    expect(outcomes).toContain('applied');
    for (const outcome of outcomes) expect(outcome).toMatch(/^applied$|already exists/);
    expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
  });

  test('all succeed with unchanged content', async () => {
    const space = await installed();
    expect(new Set(await storm(space, () => ({})))).toEqual(new Set(['applied']));
    expect(await space.ran()).toEqual(['shop:1']);
  });

  test('never start different content beside a run that was already running', async () => {
    const space = await installed({ outcome: 'run' });
    for (const outcome of await storm(space, (index) => ({ image: `shop:2.${index}` })))
      expect(outcome).toContain('still running');
    await space.finish('succeed');
    expect(await space.ran()).toEqual(['shop:1']);
  });

  test('run no different content twice, and the next apply has the last word', async () => {
    const space = await installed();
    const outcomes = await storm(space, (index) => ({ image: `shop:2.${index}` }));
    expect(outcomes).toContain('applied');
    const raced = await space.ran();
    expect(new Set(raced).size).toBe(raced.length);
    // Each writer retries until it wins, and one that runs out of time just after a deletion leaves the name free.
    const ranOutOfTime = outcomes.some((outcome) => /may be gone already|timeout|deadline/i.test(outcome));
    if (strategy === 'replace' && !ranOutOfTime)
      expect(await space.jobNames(), outcomes.join('\n')).toEqual(['db-migrate']);
    await apply(space, {});
    expect((await space.ran()).at(-1)).toBe('shop:1');
  });

  test('reached both replicas', () => {
    for (const { daemon } of installation.replicas) expect(daemon.log()).toContain('"rule":"migrations"');
  });
});

describe.concurrent('a random walk keeps the promise', () => {
  const seed = Number(process.env.WALK_SEED ?? 1);
  const steps = Number(process.env.WALK_STEPS ?? 16);
  const step = fc.record({
    action: fc.constantFrom(
      'upgrade',
      'upgrade',
      'upgrade',
      'upgrade',
      'repeat',
      'rollback',
      'rollback',
      'finish',
      'finish',
      'finish',
      'uninstall',
    ),
    image: fc.constantFrom('shop:1', 'shop:2', 'shop:3'),
    outcome: fc.constantFrom('succeed', 'succeed', 'fail'),
  });

  test.for([HELM_3, HELM_4])(
    `under $name, with seed ${seed}`,
    { timeout: 60_000 + steps * 10_000 },
    async (installer) => {
      const space = await bed.space({ annotations: { 'jobgate.io/concurrency': 'Queue' } });
      const model = new QueueModel(installer.strategy);
      const story = [];
      for (const { action, image, outcome } of fc.sample(step, { seed, numRuns: steps, unbiased: true })) {
        if (action === 'finish') {
          if (!model.running) continue;
          story.push(`${model.running} goes on to ${outcome}`);
          await space.finish(outcome, model.running);
          model.finish(outcome);
        } else if (action === 'uninstall' && model.revisions.length > 0) {
          story.push(action);
          await ok(installer.uninstall(space, []));
          await eventually(() => space.jobs()).toEqual([]);
          model.uninstall();
        } else if (action === 'rollback' && model.revisions.length > 1) {
          story.push(`roll back to ${model.revisions.at(-2)}`);
          await ok(installer.rollBack(space, []));
          model.deploy(model.revisions.at(-2), true);
        } else {
          const chosen = action === 'repeat' ? (model.revisions.at(-1) ?? image) : image;
          story.push(`upgrade to ${chosen}`);
          await ok(installer.deploy(space, [slow(chosen)]));
          model.deploy(chosen, false);
        }
        const seen = async () => {
          const unfinished = (await space.jobs()).filter((each) => stateOf(each) === 'Unfinished');
          const isIdle = unfinished.length === 0;
          return {
            story,
            runs: await space.started(),
            live: await space.live(),
            held: await space.held(),
            ...(!model.running && { isIdle }),
          };
        };
        const { runs, running, queued } = model;
        await eventually(seen).toEqual({
          story,
          runs,
          live: running ? [running] : [],
          held: queued ? [queued] : [],
          ...(!running && { isIdle: true }),
        });
      }
      expect(model.runs.length).toBeGreaterThan(1);
    },
  );
});
