import { Bed } from '../test/support/bed.ts';
import { HOME, Installation } from '../test/support/installation.ts';
import { residentMiB } from '../test/support/memory.ts';
import { until } from '../test/support/until.ts';
import { judge, median } from './report.ts';

/** With the chart's arguments, from spawning the process to a 200 from /readyz. */
export async function startup(tools) {
  const bed = await new Bed().start(tools);
  const installation = await new Installation(bed).install({ extraArgs: ['--shutdown-delay=0'] }, 0);
  await bed.kubectl('rollout', 'status', 'deployment/jobgate', `--namespace=${HOME}`);
  const starts = [];
  for (let start = 0; start < 6; start++) {
    const replica = await installation.spawnReplica();
    const spawned = performance.now();
    await replica.ready();
    const seconds = (performance.now() - spawned) / 1000;
    await until(() => replica.daemon.log().includes('leading'));
    starts.push({ seconds, memory: residentMiB(replica.daemon.pid) });
    await installation.removeReplica(replica);
  }
  const [first, ...later] = starts;
  judge('Start to ready, issuing the first certificate', first.seconds, ' s', { max: 1 });
  judge('Start to ready, later', median(later.map(({ seconds }) => seconds)), ' s', { max: 1 });
  judge('Memory idle, after issuing it', first.memory, ' MiB', { max: 90 });
  judge('Memory idle, later', median(later.map(({ memory }) => memory)), ' MiB', { max: 90 });
  await bed.stop();
}
