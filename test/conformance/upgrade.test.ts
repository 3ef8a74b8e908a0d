// Each release's own program and chart leave a cluster behind, and today's take it over.

import { describe, expect, test } from 'vitest';
import { CHART } from '../../scripts/generated.ts';
import { isOldForm } from '../../src/migrations/upgrade/old-forms.ts';
import { eventually } from '../support/eventually.ts';
import { exec, ok } from '../support/exec.ts';
import { HOME, Installation } from '../support/installation.ts';
import { APPLY, HELM_3, HELM_4 } from '../support/installers.ts';
import { job, object, slow } from '../support/objects.ts';
import { buildOf, RELEASES, released, withAnyWords } from '../support/released.ts';
import { skipBecause, useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const builds = await Promise.all(RELEASES.map(buildOf));

const SETUPS = [
  [HELM_3, 'suffix'],
  [HELM_3, 'replace'],
  [HELM_4, 'replace'],
  [APPLY, 'suffix'],
].map(([installer, strategy]) => ({
  installer,
  strategy,
  name: `${installer.name} (${strategy})`,
}));

/** Each leaves a namespace in some state, and gives its latest manifest and the runs that it should come to. */
const STATES = {
  async finished(space, installer) {
    for (const image of ['shop:1', 'shop:2', 'shop:2']) {
      await ok(installer.deploy(space, [job({ image })]));
      await space.ran();
    }
    return { manifest: job({ image: 'shop:2' }), runs: ['shop:1', 'shop:2'] };
  },
  async running(space, installer) {
    for (const _ of [1, 2]) {
      await ok(installer.deploy(space, [slow('shop:1')]));
      await space.running();
    }
    return { manifest: slow('shop:1'), unfinished: ['shop:1'], runs: ['shop:1'] };
  },
  async failed(space, installer) {
    await ok(installer.deploy(space, [job({ outcome: 'fail' })]));
    return { runs: await space.ran(), phase: 'Failed' };
  },
  /** Under `replace`, the run before it is an orphan. */
  async queued(space, installer) {
    for (const image of ['shop:1', 'shop:2']) {
      await ok(installer.deploy(space, [slow(image)]));
      await space.running('shop:1');
    }
    return { manifest: slow('shop:2'), unfinished: ['shop:1', 'shop:2'], runs: ['shop:1', 'shop:2'] };
  },
  async skipped(space, installer, { cli }) {
    await STATES.failed(space, installer);
    await ok(
      exec(process.execPath, [cli, 'skip', `${space.name}/db-migrate`, '--yes'], { env: space.bed.sandbox.env }),
    );
    return { manifest: job({ outcome: 'fail' }), runs: ['shop:1'], phase: 'Skipped' };
  },
};

describe.for(RELEASES)('a cluster left by %s', (commit) => {
  const build = builds[RELEASES.indexOf(commit)];
  if (skipBecause(!build && `commit ${commit} is not in this clone's history`)) return test('is taken over');
  // The first release had no queue, no skip and no history.
  const isFirst = commit === '4b3d916';
  const states = Object.keys(STATES).filter((state) => !isFirst || !['queued', 'skipped'].includes(state));
  const cases = states.flatMap((state) => SETUPS.map((setup) => ({ ...setup, state })));
  const left = new Map();
  const bed = useBed(async (bed) => {
    const installation = new Installation(bed);
    installation.chart = build.chart;
    await installation.install({}, 1, build);
    for (const state of states) await Promise.all(cases.filter((each) => each.state === state).map(leave));

    installation.chart = CHART;
    await installation.upgrade({}, '--reset-then-reuse-values');
    // In the middle of a rollout both versions are up, and the old one still leads.
    const [old] = installation.replicas;
    await installation.addReplica();
    await installation.removeReplica(old);
  });

  async function leave(each) {
    const annotations = {
      'jobgate.io/strategy': each.strategy,
      ...(!isFirst && { 'jobgate.io/concurrency': 'Queue' }),
    };
    const space = await bed.space({ annotations });
    const state = await STATES[each.state](space, each.installer, build);
    const recorded = async () => (await space.migration()).status.history.filter(({ result }) => result);
    const finished = state.runs.length - (state.unfinished?.length ?? 0) + Number(each.state === 'skipped');
    const history = isFirst ? [] : await until(async () => (await recorded()).length === finished && recorded());
    left.set(each, { space, history, ...state });
  }

  test.concurrent.for(cases)('carries on from a $state run of $name', async (each) => {
    const { space, history, manifest, runs, unfinished = [], phase = 'Succeeded' } = left.get(each);
    await until(async () => (await space.migration()).status.observed && (await space.declared()));
    for (const image of unfinished) await space.finish('succeed', image);
    await space.reaches(phase, runs.at(-1));
    if (manifest) await ok(each.installer.deploy(space, [manifest]));
    const status = await space.settled();
    expect([await space.ran(), status.phase]).toEqual([runs, phase]);
    expect(status.history).toEqual(expect.arrayContaining(history.map((entry) => expect.objectContaining(entry))));
    const ended = status.history
      .filter(({ startedAt, result }) => startedAt && result !== 'Skipped')
      .map(({ images, result }) => `${images} ${result}`);
    const expected = runs.map((image) => `${image} ${phase === 'Succeeded' ? phase : 'Failed'}`).reverse();
    // The first release kept nothing of a Job that it had replaced.
    expect(ended).toEqual(isFirst && each.strategy === 'replace' ? expected.slice(0, 1) : expected);
    expect([...(await space.jobs()), ...(await space.list('v1', 'pods'))].filter(isOldForm)).toEqual([]);

    await ok(each.installer.deploy(space, [job({ image: 'shop:9' })]));
    expect(await space.ran()).toEqual([...runs, 'shop:9']);
    await ok(each.installer.uninstall(space, [job()]));
    await eventually(async () => [await space.jobs(), await space.list('v1', 'pods')]).toEqual([[], []]);
  });

  test('jobgate can no longer read every Secret', async () => {
    const asked = await bed.kubectl(
      'auth',
      'can-i',
      'get',
      'secrets',
      '--all-namespaces',
      `--as=system:serviceaccount:${HOME}:jobgate`,
    );
    expect(asked.stdout).toBe('no\n');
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
