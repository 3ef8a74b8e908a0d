// The invariants of docs/architecture.md that the pure decisions answer for, over generated histories.

import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { isGated } from '../../src/gate/pods.ts';
import { isManaged } from '../../src/migrations/model/declared.ts';
import { endOfJob } from '../../src/migrations/model/job.ts';
import { imagesOf } from '../../src/migrations/model/pods.ts';
import { isRun } from '../../src/migrations/model/run.ts';
import { SEEDED } from '../support/arbitraries.ts';
import { World } from '../support/world.ts';

/** Each history takes hundreds of decisions. */
const FEWER = { ...SEEDED, numRuns: SEEDED.numRuns / 2 };

const image = fc.constantFrom('shop:1', 'shop:2', 'shop:3');
const step = fc.oneof(
  {
    weight: 6,
    arbitrary: fc.record({
      do: fc.constant('deploy'),
      image,
      chart: fc.constantFrom('1', '2'),
      fate: fc.constantFrom('stored', 'stored', 'stored', 'refused', 'cut off'),
    }),
  },
  {
    weight: 4,
    arbitrary: fc.record({ do: fc.constant('finish'), result: fc.constantFrom('Succeeded', 'Succeeded', 'Failed') }),
  },
  { weight: 4, arbitrary: fc.record({ do: fc.constant('lead'), actions: fc.nat(4) }) },
  { weight: 4, arbitrary: fc.record({ do: fc.constant('settle') }) },
  { weight: 4, arbitrary: fc.record({ do: fc.constantFrom('script', 'delete', 'rerun', 'skip', 'restore') }) },
);
const histories = fc.array(step, { minLength: 10, maxLength: 40 });

function play(world: World, { do: verb, image, chart, fate, result, actions }) {
  world.now += 1000;
  const moves = {
    deploy: () => world.deploy({ image, podLabels: { chart } }, fate),
    finish: () => world.finish(result),
    lead: () => world.lead(actions),
    settle: () => world.settle(),
    script: () => Object.assign(world.script, { digest: `${Number(world.script.digest) + 1}`, at: world.now }),
    delete: () => world.deleteJob(),
    rerun: () => world.request('rerun'),
    skip: () => world.request('skip'),
    restore: () => world.restore(true),
  };
  moves[verb]();
}

/** `check` is given the world after each step, with the steps so far. */
function forAllHistories(check, without: string[] = [], policy = {}) {
  fc.assert(
    fc.property(histories, (all) => {
      const world = new World();
      world.policy = { ...world.policy, ...policy };
      const steps = all.filter((each) => !without.includes(each.do));
      for (const [index, each] of steps.entries()) {
        play(world, each);
        check(world, steps.slice(0, index + 1));
      }
    }),
    FEWER,
  );
}

test.for(['Queue', 'Replace'])(
  'a declared Job never has a pod, and no run starts beside another, under %s',
  (concurrency) => {
    forAllHistories(
      (world) => {
        expect(world.runs.filter(({ beside }) => beside > 0)).toEqual([]);
        expect(world.jobs.filter((each) => !isRun(each) && !isManaged(each))).toEqual([]);
      },
      [],
      { concurrency },
    );
  },
);

test('a declared Job is complete only after a success of its image, or a skip', () => {
  forAllHistories((world, steps) => {
    if (!world.declared || endOfJob(world.declared)?.result !== 'Succeeded') return;
    const [image] = imagesOf(world.declared);
    const hasSucceeded = world.runs.some((run) => run.image === image && run.end === 'Succeeded');
    expect(hasSucceeded || steps.some((each) => each.do === 'skip')).toBe(true);
  });
});

test('content whose write was not stored never runs', () => {
  forAllHistories((world, steps) => {
    const stored = steps.filter(({ fate }) => fate === 'stored').map((each) => each.image);
    expect(world.runs.filter((run) => !stored.includes(run.image))).toEqual([]);
  });
});

test('a run is stopped only by a skip or a deletion', () => {
  forAllHistories(
    (world) => expect(world.runs.filter(({ end }) => end === 'stopped')).toEqual([]),
    ['skip', 'delete', 'restore'],
  );
});

test('what was deployed last comes to an end, with its script, whatever went before', () => {
  fc.assert(
    fc.property(histories, image, (steps, last) => {
      const world = new World();
      for (const each of steps.filter((each) => each.do !== 'skip')) play(world, each);
      world.deploy({ image: last, podLabels: { chart: 'last' } });
      for (const _ of [1, 2, 3]) {
        world.settle();
        world.finish('Succeeded');
      }
      world.settle();
      expect([imagesOf(world.declared), endOfJob(world.declared)?.result, world.live]).toEqual([
        [last],
        'Succeeded',
        [],
      ]);
      expect(world.runs).toContainEqual(
        expect.objectContaining({ image: last, script: world.script.digest, end: 'Succeeded' }),
      );
      expect(world.migration.status.settled).toBeDefined();
      expect(world.jobs.filter(isRun).length).toBeLessThanOrEqual(6);
    }),
    FEWER,
  );
});

test('a Job that was deleted and made again continues nothing', () => {
  fc.assert(
    fc.property(histories, image, fc.boolean(), (steps, image, isSeen) => {
      const world = new World();
      for (const each of steps) play(world, each);
      world.settle();
      world.deleteJob();
      if (isSeen) world.settle();
      const before = world.runs.length;
      world.deploy({ image });
      world.settle();
      expect(world.runs.slice(before)).toMatchObject([{ image }]);
    }),
    FEWER,
  );
});

test('a finished run cannot start again, even from a backup while jobgate is down', () => {
  fc.assert(
    fc.property(histories, (steps) => {
      const world = new World();
      for (const each of steps) play(world, each);
      world.settle();
      const unfinished = world.live.length;
      world.restore(false);
      expect(world.live).toHaveLength(unfinished);
    }),
    FEWER,
  );
});

test('a cosmetic change runs nothing after a success', () => {
  forAllHistories(
    ({ runs }) => {
      const repeats = runs.filter(
        (run, index) => runs[index - 1]?.end === 'Succeeded' && runs[index - 1].image === run.image,
      );
      // Only a rollback in between, which is no run, lets the same image run twice in a row.
      expect(
        repeats.filter((run) => runs.slice(0, runs.indexOf(run)).every(({ image }) => image === run.image)),
      ).toEqual([]);
    },
    ['script', 'delete', 'rerun', 'skip', 'restore'],
  );
});

test('a second look at the same objects changes nothing', () => {
  forAllHistories((world, steps) => {
    if (steps.at(-1).do !== 'settle') return;
    const before = structuredClone([world.migration, world.jobs]);
    expect([world.lead(), world.migration, world.jobs]).toEqual([false, ...before]);
  });
});

describe('the gate', () => {
  const move = fc.oneof(
    {
      weight: 5,
      arbitrary: fc.record({
        do: fc.constant('release'),
        image,
        job: fc.constantFrom('stored', 'stored', 'refused', 'late'),
      }),
    },
    { weight: 5, arbitrary: fc.record({ do: fc.constant('finish'), result: fc.constantFrom('Succeeded', 'Failed') }) },
    {
      weight: 6,
      arbitrary: fc.record({ do: fc.constantFrom('delete', 'rerun', 'skip', 'restore', 'evict', 'evict', 'settle') }),
    },
  );
  const moves = fc.array(fc.tuple(move, fc.constantFrom(true, true, true, true, false)), {
    minLength: 10,
    maxLength: 40,
  });
  const imageOf = (pod) => pod.spec.containers[0].image;

  test('lets no new version start without its content, and keeps no replacement of a serving pod waiting', () => {
    const seen = { starts: 0, evictions: 0 };
    const property = fc.property(moves, (history) => {
      const world = new World();
      const skipped = [];
      let wanted = 'shop:1';
      /** A Deployment keeps its old pods until the new one runs, and drops a new one that it no longer wants. */
      const roll = (isUp) => {
        world.appPods = world.appPods.filter((pod) => imageOf(pod) === wanted || !isGated(pod));
        if (!world.appPods.some((pod) => imageOf(pod) === wanted)) world.addAppPod(wanted, isUp);
        if (world.appPods.some((pod) => imageOf(pod) === wanted && !isGated(pod)))
          world.appPods = world.appPods.filter((pod) => imageOf(pod) === wanted);
      };
      const lead = () => {
        for (const _ of [1, 2]) {
          for (const started of world.leadGate()) {
            seen.starts++;
            const hasContent =
              world.runs.some((run) => run.image === started && run.end === 'Succeeded') || skipped.includes(started);
            expect(hasContent, `${started} was let start`).toBe(true);
          }
          roll(true);
          world.settle();
        }
        world.leadGate();
      };
      world.deploy({ image: wanted });
      world.settle();
      world.finish('Succeeded');
      roll(true);
      lead();

      let wasUp = true;
      for (const [each, isUp] of history) {
        if (isUp && !wasUp) lead();
        if (each.do === 'release') {
          wanted = each.image;
          // While jobgate is down, a changed Job is immutable.
          if (isUp && each.job !== 'late') world.deploy({ image: wanted }, each.job);
        } else if (each.do === 'evict') {
          const serving = world.appPods.find((pod) => !isGated(pod));
          world.appPods = world.appPods.filter((pod) => pod !== serving);
          seen.evictions++;
          expect(world.addAppPod(imageOf(serving), isUp), `${imageOf(serving)} was serving`).toBe(false);
        } else if (isUp || each.do === 'finish' || each.do === 'delete') {
          if (each.do === 'skip' && world.declared) skipped.push(...imagesOf(world.declared));
          play(world, each);
        }
        world.now += 1000;
        roll(isUp);
        if (isUp) lead();
        wasUp = isUp;
      }
    });
    fc.assert(property, FEWER);
    expect(Math.min(seen.starts, seen.evictions)).toBeGreaterThan(FEWER.numRuns);
  });
});
