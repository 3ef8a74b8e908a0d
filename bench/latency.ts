import { Bed } from '../test/support/bed.ts';
import { ok } from '../test/support/exec.ts';
import { HELM_3 } from '../test/support/installers.ts';
import { metric } from '../test/support/metrics.ts';
import { deployment, job, object } from '../test/support/objects.ts';
import { figure, judge, print } from './report.ts';
import { divertBaseline } from './rivals.ts';
import { createJob, furnish, inParallel, medians, upgradeJob, writeStatus } from './writes.ts';

const JOB_WRITES = { "Creating a migration's first Job": createJob, 'Creating a later one': upgradeJob };

export async function latency(tools) {
  const bed = await new Bed().start(tools);
  await bed.sandbox.defineTypes();
  const jobgate = await bed.register();
  await divertBaseline(bed, jobgate);
  const spaces = [await furnish(await bed.space()), await furnish(await bed.space({ name: 'baseline' }))];

  const [ours, floor] = await medians(writeStatus, spaces);
  print('A guarded GitRepo write', `${figure(ours)} ms; ${figure(floor)} ms with a webhook that always allows`);
  judge('  against that webhook', ours / floor, 'x', { max: 1.5 });

  const bare = await furnish(await bed.space({ name: 'bare' }));
  for (const [measure, write] of Object.entries(JOB_WRITES)) {
    const [gated, allowed, plain] = await medians(write, [...spaces, bare]);
    print(
      measure,
      `${figure(gated)} ms; ${figure(allowed)} ms with a webhook that always allows; ${figure(plain)} ms with none`,
    );
    judge('  against no webhook', gated / plain, 'x', { max: 2.6 });
    judge('  against the webhook that always allows', gated / allowed, 'x', { max: 1.8 });
  }
  judge('Calls for writes that are none of its business', await needlessCalls(bed, spaces[0], jobgate), '', { max: 0 });
  await bed.stop();
}

/** The same writes in a namespace with 200 Deployments and 3,000 Jobs, against an empty one. */
export async function crowded(tools) {
  const bed = await new Bed().start(tools);
  await bed.sandbox.defineTypes();
  const spaces = [await furnish(await bed.space()), await furnish(await bed.space())];
  const create = (apiVersion, plural, body) => bed.api('POST', spaces[0].path(apiVersion, plural), body);
  await inParallel(0, 200, (n) => {
    const { spec, ...rest } = deployment(`app-${n}`);
    return create('apps/v1', 'deployments', { ...rest, spec: { ...spec, replicas: 0 } });
  });
  await inParallel(0, 3000, (n) => create('batch/v1', 'jobs', job({ name: `report-${n}`, spec: { suspend: true } })));
  await bed.register();
  for (const [measure, write] of Object.entries(JOB_WRITES)) {
    const [full, empty] = await medians(write, spaces, 40, 10);
    print(measure, `${figure(full)} ms in the crowded namespace; ${figure(empty)} ms in the empty one`);
    judge('  against the empty one', full / empty, 'x', { max: 1.3 });
  }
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
