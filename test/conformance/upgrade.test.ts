// Each release's own program and chart leave a cluster behind, and today's take it over.
import { describe, expect, test } from 'vitest';
import { CHART } from '../../scripts/generated.ts';
import { eventually } from '../support/eventually.ts';
import { ok } from '../support/exec.ts';
import { HOME, Installation } from '../support/installation.ts';
import { APPLY } from '../support/installers.ts';
import { job, object } from '../support/objects.ts';
import { QUEUEING, queueBehind, slow } from '../support/queueing.ts';
import { buildOf, RELEASES, released, withAnyWords } from '../support/released.ts';
import { skipBecause, useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const builds = await Promise.all(RELEASES.map(buildOf));

/** Each leaves a namespace in some state, and gives its latest manifest and the runs that it should come to. */
const STATES = {
  async finished(bed, { installer, strategy }) {
    const space = await bed.space({ annotations: { 'jobgate.io/strategy': strategy } });
    for (const image of ['shop:1', 'shop:2', 'shop:2']) {
      await ok(installer.deploy(space, [job({ image })]));
      await space.ran();
    }
    return { space, manifest: job({ image: 'shop:2' }), unfinished: [], runs: ['shop:1', 'shop:2'] };
  },
  async running(bed, setup) {
    const space = await bed.space({ annotations: { 'jobgate.io/strategy': setup.strategy } });
    for (const _ of [1, 2]) await ok(setup.installer.deploy(space, [slow('shop:1')]));
    await space.running();
    return { space, manifest: slow('shop:1'), unfinished: ['shop:1'], runs: ['shop:1'] };
  },
  /** Under `replace`, the run before it is an orphan. */
  async queued(bed, setup) {
    const runs = ['shop:1', 'shop:2'];
    return { space: await queueBehind(bed, setup, ['shop:2']), manifest: slow('shop:2'), unfinished: runs, runs };
  },
};

describe.for(RELEASES)('a cluster left by %s', (commit) => {
  const build = builds[RELEASES.indexOf(commit)];
  if (skipBecause(!build && `commit ${commit} is not in this clone's history`)) return test('is taken over');
  // The first release had no queue, and so no orphans.
  const states = Object.keys(STATES).filter((state) => commit !== '4b3d916' || state !== 'queued');
  const cases = QUEUEING.slice(0, 4).flatMap((setup) => states.map((state) => ({ ...setup, state })));
  const left = new Map();
  let installation: Installation;

  const bed = useBed(async (bed) => {
    installation = new Installation(bed);
    installation.chart = build.chart;
    await installation.install({}, 1, build);
    await leave();
    installation.chart = CHART;
    await installation.upgrade();
    // In the middle of a rollout both versions answer reviews, and the old one still leads.
    const [old] = installation.replicas;
    await installation.addReplica();
    if (commit !== '4b3d916')
      for (const each of cases) await ok(each.installer.deploy(left.get(each).space, [left.get(each).manifest]));
    await installation.removeReplica(old);
  });

  async function leave() {
    for (const state of states) {
      const some = cases.filter((each) => each.state === state);
      await Promise.all(some.map(async (each) => left.set(each, await STATES[state](bed, each))));
    }
  }

  test.concurrent.for(cases)('carries on from a $state run of $name', async (each) => {
    const { space, manifest, unfinished, runs } = left.get(each);
    await ok(each.installer.deploy(space, [manifest]));
    for (const image of unfinished) await space.finish('succeed', image);
    expect(await space.ran()).toEqual(runs);
    await ok(each.installer.deploy(space, [manifest]));
    expect([await space.ran(), await space.held()]).toEqual([runs, []]);
    await eventually(() => space.migration()).toMatchObject({ status: { phase: 'Succeeded', image: runs.at(-1) } });
  });

  test.runIf(commit === '2c15591')('has a Migration that status and audit print as before', async () => {
    const { migration, printed, audit } = released('2c15591/migration');
    const space = await bed.space({ name: 'failed', enabled: false });
    const stored = object('migrations.jobgate.io/v1alpha1', 'Migration', 'db-migrate', { status: migration.status });
    await ok(space.apply([stored]));
    const status = await ok(bed.jobgate('status', 'failed/db-migrate', '--output=json'));
    expect(JSON.parse(status.stdout)).toMatchObject(printed);
    const { code, stdout } = await bed.jobgate('audit', '--namespace=failed', '--output=json');
    expect([code, JSON.parse(stdout)]).toMatchObject([1, { ...withAnyWords(audit), skipped: expect.any(Array) }]);
  });

  test('is gone back to as docs/installation.md says', async () => {
    const queues = await Promise.all(QUEUEING.slice(3, 5).map((setup) => queueBehind(bed, setup, ['shop:2'])));
    const ignoring = await bed.space({ annotations: { 'jobgate.io/ignore': 'labels' } });
    const labelled = (chart) => [job({ podLabels: { chart } })];
    for (const chart of ['1', '2']) {
      await ok(APPLY.deploy(ignoring, labelled(chart)));
      await ignoring.ran();
    }
    await queues[1].finish('succeed', 'shop:1');
    await queues[1].running('shop:2');

    await ok(bed.run(installation.helm, ['rollback', 'jobgate', `--namespace=${HOME}`]));
    await installation.removeReplica(installation.replicas[0]);
    await installation.addReplica(build);
    await bed.untilCalled();
    await queues[0].finish('succeed', 'shop:1');
    await until(async () => (await bed.jobgate('resume', '--yes')).stdout.includes('No Job is held'));
    for (const space of queues) {
      await space.finish('succeed', 'shop:2');
      await space.ran();
      await ok(APPLY.deploy(space, [slow('shop:2')]));
      expect(await space.ran()).toEqual(['shop:1', 'shop:2']);
    }
    // The first release ignores no change, so it runs what was ignored.
    await ok(APPLY.deploy(ignoring, labelled('2')));
    expect(await ignoring.ran()).toHaveLength(commit === '4b3d916' ? 2 : 1);
  });
});
