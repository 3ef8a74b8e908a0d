import { Bed } from '../test/support/bed.ts';
import { ok } from '../test/support/exec.ts';
import { HELM_3 } from '../test/support/installers.ts';
import { metric } from '../test/support/metrics.ts';
import { job, object } from '../test/support/objects.ts';
import { figure, judge, print } from './report.ts';
import { divertBaseline } from './rivals.ts';
import { createJob, furnish, medians, writeStatus } from './writes.ts';

export async function latency(tools) {
  const bed = await new Bed().start(tools);
  await bed.sandbox.defineTypes();
  const jobgate = await bed.register();
  await divertBaseline(bed, jobgate);
  const spaces = [await furnish(await bed.space()), await furnish(await bed.space({ name: 'baseline' }))];

  for (const [measure, write, max] of [
    ['A guarded GitRepo write', writeStatus, 1.5],
    ['Creating a migration Job', createJob, 2.5],
  ]) {
    const [ours, floor] = await medians(write, spaces);
    print(measure, `${figure(ours)} ms; ${figure(floor)} ms with a webhook that always allows`);
    judge('  ratio of medians', ours / floor, 'x', { max });
  }
  judge('Calls for writes that are none of its business', await needlessCalls(bed, spaces[0], jobgate), '', { max: 0 });
  await bed.stop();
}

async function needlessCalls(bed, furnished, jobgate): Promise<number> {
  const space = await bed.space();
  await ok(
    space.apply([
      job(),
      object('batch/v1', 'CronJob', 'migrate', { spec: { schedule: '@yearly', jobTemplate: { spec: job().spec } } }),
    ]),
  );
  // The Job controller's updates of that first Job fall into the count.
  const before = await metric(jobgate, 'jobgate_reviews_total');
  await ok(space.kubectl('create', 'job', 'migrate-now', '--from=cronjob/migrate'));
  await ok(HELM_3.deploy(space, [job({ name: 'hook-migrate', annotations: { 'helm.sh/hook': 'pre-install' } })]));
  await bed.api('PATCH', furnished.path('fleet.cattle.io/v1alpha1', 'gitrepos/app/status'), {
    status: { readyClusters: 1 },
  });
  await space.ran();
  return (await metric(jobgate, 'jobgate_reviews_total')) - before;
}
