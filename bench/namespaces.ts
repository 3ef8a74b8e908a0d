import { Bed } from '../test/support/bed.ts';
import { Installation } from '../test/support/installation.ts';
import { residentMiB } from '../test/support/memory.ts';
import { sumOf } from '../test/support/metrics.ts';
import { job } from '../test/support/objects.ts';
import { until } from '../test/support/until.ts';
import { figure, judge, print } from './report.ts';
import { inParallel, timeColdCreates, timed } from './writes.ts';

const COUNT = 1000;

/** One replica, as the chart installs it, with a migration in each of many enabled namespaces. */
export async function namespaces(tools) {
  const bed = await new Bed().start(tools);
  const installation = await new Installation(bed).install({}, 1);
  // The API server itself slows as it fills, so each time is taken against no webhook.
  const ratio = async () => (await timeColdCreates(bed, false, 20)).reduce((ours, plain) => ours / plain);
  const withFew = await ratio();

  const filling = await timed(async () => {
    await inParallel(COUNT, async () => {
      const space = await bed.space();
      await bed.api('POST', space.path('batch/v1', 'jobs'), job({ spec: { suspend: true } }));
    });
    const watches = async () =>
      sumOf(await bed.api('GET', '/metrics'), 'apiserver_longrunning_requests', { resource: 'secrets' });
    await until(
      async () =>
        (await installation.metric('jobgate_migrations', { phase: 'Queued' })) === COUNT && (await watches()) >= COUNT,
      600_000,
    );
  });
  print(`${figure(COUNT)} namespaces enabled and watched in`, `${figure(filling / 1000)} s`);
  judge('A create, against one among few namespaces', (await ratio()) / withFew, 'x', { max: 1.3 });
  judge('Peak memory', residentMiB(installation.replicas[0].daemon.pid, 'peak'), ' MiB', { max: 160 });
  await bed.stop();
}
