import assert from 'node:assert';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { scratchFolder } from '../src/sandbox/cleanup.ts';
import { Jobgate } from '../src/sandbox/jobgate.ts';
import { ROOT } from '../src/sandbox/paths.ts';
import { run } from '../src/sandbox/run.ts';
import { Bed } from '../test/support/bed.ts';
import { admitted, post, tokenOf } from '../test/support/https.ts';
import { residentMiB } from '../test/support/memory.ts';
import { figure, judge, median, print } from './report.ts';
import { startAllower, startOpa } from './rivals.ts';
import { capturedReview } from './workload.ts';

const ROUNDS = 5;
/** On one core, the compiler competes with the work for about ten seconds. */
const WARM_UP_ROUNDS = 3;
const SECONDS = 4;

/** Servers on core 0 and wrk on core 1, in turns, so that a noisy moment hits all three alike. */
export async function throughput(tools) {
  const bed = await new Bed().start(tools);
  const review = await capturedReview(bed).finally(() => bed.stop());
  const folder = scratchFolder();
  writeFileSync(join(folder, 'review.json'), review);
  const jobgate = await Jobgate.start(folder, []);
  const servers = [
    { name: 'jobgate', ...jobgate, url: `${jobgate.url}/mutate/jobs/${tokenOf(jobgate)}?timeout=10s`, results: [] },
    { name: 'OPA', ...(await startOpa(tools.opa, jobgate.certDir)), results: [] },
    { name: 'node:https, parse and allow', ...(await startAllower(jobgate.certDir)), results: [] },
  ];
  const sample = review.replaceAll('@N@', '1');
  for (const server of servers.slice(0, 2)) {
    const { response } = await post(server, '', sample);
    assert.match(admitted(JSON.parse(sample).request.object, response).metadata.name, /-migrate-[0-9a-f]{10}$/);
  }
  for (const { daemon } of servers)
    await run('taskset', ['--all-tasks', '--cpu-list', '--pid', '0', String(daemon.pid)]);

  for (let round = 1 - WARM_UP_ROUNDS; round <= ROUNDS; round++) {
    for (const { url, results } of servers) {
      const wrk = [
        'wrk',
        '-t1',
        '-c16',
        `-d${SECONDS}s`,
        '-s',
        join(ROOT, 'bench/vary.lua'),
        url,
        '--',
        join(folder, 'review.json'),
      ];
      const result = JSON.parse((await run('taskset', ['--cpu-list', '1', ...wrk])).trim().split('\n').at(-1));
      assert.equal(result.errors, 0);
      if (round > 0) results.push(result);
    }
  }
  const [ours, opa, floor] = servers.map(({ name, results }) => {
    const [perSecond, p99] = ['perSecond', 'p99'].map((key) => median(results.map((result) => result[key])));
    print(name, `${figure(perSecond)} reviews a second, p99 ${figure(p99)} ms`);
    return { perSecond, p99 };
  });
  print('Size of a review', `${sample.length} bytes`);
  judge('Renames a second, against OPA', ours.perSecond / opa.perSecond, 'x', { min: 3 });
  judge('Renames a second, against node:https', ours.perSecond / floor.perSecond, 'x', { min: 0.6 });
  judge('p99 latency, against OPA', ours.p99 / opa.p99, 'x', { max: 0.5 });
  judge('Memory after this load', residentMiB(jobgate.daemon.pid), ' MiB', { max: 128 });
  await Promise.all(servers.map(({ daemon }) => daemon.stop()));
}
