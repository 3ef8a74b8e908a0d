// Each release's own program and chart leave a cluster behind, and today's take it over.
import { describe, expect, test } from 'vitest';
import { CHART } from '../../scripts/generated.ts';
import { eventually } from '../support/eventually.ts';
import { ok } from '../support/exec.ts';
import { Installation } from '../support/installation.ts';
import { job, object } from '../support/objects.ts';
import { QUEUEING, queueBehind, slow } from '../support/queueing.ts';
import { buildOf, RELEASES, released, withAnyWords } from '../support/released.ts';
import { skipBecause, useBed } from '../support/suite.ts';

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

  const bed = useBed(async (bed) => {
    const installation = new Installation(bed);
    installation.chart = build.chart;
    await installation.install({}, 1, build);
    await Promise.all(cases.map(async (each) => left.set(each, await STATES[each.state](bed, each))));
    installation.chart = CHART;
    await installation.upgrade();
    await installation.restart();
  });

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
});
