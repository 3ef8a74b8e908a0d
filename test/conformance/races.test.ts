import { describe, expect, test } from 'vitest';
import { ok } from '../support/exec.ts';
import { Installation } from '../support/installation.ts';
import { job, object, slow } from '../support/objects.ts';
import { useBed } from '../support/suite.ts';

let installation: Installation;
const bed = useBed(async (bed) => {
  installation = await new Installation(bed).install();
});

test("CronJobs' Jobs, runs and the Job controller's updates never reach jobgate", async () => {
  const space = await bed.space();
  const before = await installation.metric('jobgate_reviews_total');
  const cronJob = object('batch/v1', 'CronJob', 'db-migrate', {
    spec: { schedule: '@yearly', jobTemplate: { spec: job().spec } },
  });
  await ok(space.apply([cronJob]));
  await ok(space.kubectl('create', 'job', 'db-migrate-now', '--from=cronjob/db-migrate'));
  await ok(space.apply([job({ name: 'schema' })]));
  expect(await space.ran()).toHaveLength(2);
  expect(await installation.metric('jobgate_reviews_total')).toBe(before + 1);
});

const ROUNDS = Number(process.env.RACE_ROUNDS ?? 3);
const WRITERS = [1, 2, 3, 4, 5, 6, 7, 8];
// The requests that kubectl would send. Eight kubectl processes would start too far apart to race.
const WRITES = {
  'a server-side apply': (space, manifest) =>
    bed.api('PATCH', space.path('batch/v1', 'jobs/db-migrate?fieldManager=kubectl'), manifest, {
      'content-type': 'application/apply-patch+yaml',
    }),
  async 'a client-side apply'(space, manifest) {
    const annotations = { 'kubectl.kubernetes.io/last-applied-configuration': JSON.stringify(manifest) };
    const sent = { ...manifest, metadata: { ...manifest.metadata, annotations } };
    const query = '?fieldManager=kubectl-client-side-apply';
    if (!(await space.declared())) return bed.api('POST', space.path('batch/v1', `jobs${query}`), sent);
    return bed.api('PATCH', space.path('batch/v1', `jobs/db-migrate${query}`), sent, {
      'content-type': 'application/strategic-merge-patch+json',
    });
  },
};

describe.for(Object.keys(WRITES))('eight writers at once across two replicas, each with %s', (kind) => {
  const write = WRITES[kind];

  /** A loser is told that the name was taken, or was free, at that moment. Its next try goes through. */
  async function storm(space, imageOf) {
    const outcomes = await Promise.allSettled(WRITERS.map((n) => write(space, slow(imageOf(n)))));
    expect(outcomes.map(({ status }) => status)).toContain('fulfilled');
    for (const [index, { reason }] of outcomes.entries()) {
      if (!reason) continue;
      expect(reason.message).toMatch(/^jobs.batch "db-migrate" (already exists|not found)$/);
      expect(kind).toBe('a client-side apply');
      await write(space, slow(imageOf(WRITERS[index])));
    }
  }

  test.for(Array.from({ length: ROUNDS }, (_, round) => round))(
    'never overlap, and cut no run short (%i)',
    async () => {
      const space = await bed.space();
      await storm(space, (n) => `shop:1.${n}`);
      await space.running();
      await storm(space, (n) => `shop:2.${n}`);
      const last = (await space.declared()).spec.template.spec.containers[0].image;
      await space.reaches('Queued', last);
      const [first, ...others] = await space.started();
      expect([others, await space.live()]).toEqual([[], [first]]);

      for (const image of [first, last]) await space.finish('succeed', image);
      expect(await space.ran()).toEqual([first, last]);
      expect((await space.settled()).history.map(({ result }) => result)).toEqual(['Succeeded', 'Succeeded']);
    },
  );

  test('run the same content once', async () => {
    const space = await bed.space();
    for (const image of ['shop:1', 'shop:2', 'shop:2']) {
      await storm(space, () => image);
      if ((await space.started()).at(-1) !== image || (await space.live()).length > 0)
        await space.finish('succeed', image);
      await space.ran();
    }
    expect(await space.started()).toEqual(['shop:1', 'shop:2']);
  });
});

test('both replicas were reached', () => {
  for (const { daemon } of installation.replicas) expect(daemon.log()).toContain('"rule":"migrations"');
});
