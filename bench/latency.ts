import { setTimeout } from 'node:timers/promises';
import { fleetJobName } from '../src/fleet/names.ts';
import { REPO } from '../test/fixtures/gitrepo-cases.ts';
import { Bed } from '../test/support/bed.ts';
import { ok } from '../test/support/exec.ts';
import { Installation } from '../test/support/installation.ts';
import { fleet, job } from '../test/support/objects.ts';
import { figure, judge, print } from './report.ts';
import { divertBaseline } from './rivals.ts';
import { medians, timeColdCreates, timed } from './writes.ts';

/** jobgate runs as the chart installs it, with its own account and the fence. */
export async function latency(tools) {
  const bed = await new Bed().start(tools);
  await new Installation(bed).install({}, 1);
  for (const [measure, isRenamed, max] of [
    ['A first create that keeps its name', false, 2.2],
    ['A first create that is renamed', true, 5],
  ]) {
    const [ours, plain] = await timeColdCreates(bed, isRenamed);
    print(measure, `${figure(ours)} ms; ${figure(plain)} ms with no webhook`);
    judge('  against no webhook', ours / plain, 'x', { max });
  }

  const space = await bed.space();
  const untilPod = async (_, turn) => {
    const image = `shop:${turn}`;
    const hasPod = async () => (await space.list('v1', 'pods')).some(({ spec }) => spec.containers[0].image === image);
    const path = space.path('batch/v1', 'jobs/db-migrate?fieldManager=installer');
    const milliseconds = await timed(async () => {
      await bed.api('PATCH', path, job({ image }), { 'content-type': 'application/apply-patch+yaml' });
      while (!(await hasPod())) await setTimeout(20);
    });
    await space.settled();
    return milliseconds / 1000;
  };
  judge("From a changed Job's write until its run has a pod", (await medians(untilPod, [space], 10, 1))[0], ' s', {
    max: 1,
  });
  await bed.stop();
}

/** A write of a GitRepo's status that moves its commit, where the commit has its Job. */
export async function gitrepo(tools) {
  const bed = await new Bed().start(tools);
  await bed.sandbox.defineTypes();
  await divertBaseline(bed, await bed.register(), /^gitrepos\./);
  const commits = ['a', 'b'];
  const jobs = commits.map((commit) => job({ name: fleetJobName('app', REPO, commit), spec: { suspend: true } }));
  const spaces = [await bed.space(), await bed.space({ name: 'baseline' })];
  for (const space of spaces) await ok(space.apply([...jobs, fleet('GitRepo', 'app', { spec: { repo: REPO } })]));
  const write = (space, turn) =>
    timed(() =>
      bed.api('PATCH', space.path('fleet.cattle.io/v1alpha1', 'gitrepos/app/status'), {
        status: { commit: commits[turn % 2] },
      }),
    );
  const [ours, floor] = await medians(write, spaces, 300, 200);
  print('A guarded GitRepo write', `${figure(ours)} ms; ${figure(floor)} ms with a webhook that always allows`);
  judge('  against that webhook', ours / floor, 'x', { max: 1.5 });
  await bed.stop();
}
