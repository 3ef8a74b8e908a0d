import { setTimeout } from 'node:timers/promises';
import { timestampOf } from '../src/cluster/metadata.ts';
import { contentHash } from '../src/migrations/content/hash.ts';
import { declare } from '../src/migrations/model/declared.ts';
import { withSpec } from '../src/migrations/model/job.ts';
import { runOf, sealed } from '../src/migrations/model/run.ts';
import { Bed } from '../test/support/bed.ts';
import { ok } from '../test/support/exec.ts';
import { APPLY_SERVER_SIDE } from '../test/support/installers.ts';
import { residentMiB } from '../test/support/memory.ts';
import { metric, sumOf } from '../test/support/metrics.ts';
import { slow } from '../test/support/objects.ts';
import { until } from '../test/support/until.ts';
import { figure, judge, print } from './report.ts';
import { migration } from './workload.ts';
import { inParallel } from './writes.ts';

const COUNT = Number(process.env.BENCH_MIGRATIONS ?? 10_000);
const NAMESPACES = 100;
const POLL_MS = 3000;

/** One leader records many finished migrations, and then another takes over from it. */
export async function history(tools) {
  const bed = await new Bed().start(tools);
  await bed.sandbox.defineTypes();
  const spaces = await Promise.all(Array.from({ length: NAMESPACES }, () => bed.space()));
  await inParallel(COUNT, (n) => storeFinished(spaces[n % NAMESPACES], migration(`fill${n}`)));

  /** Resolves, once the leader knows of every migration and has stopped reading them, to the seconds that took. */
  async function untilIdle(leader, since: number) {
    const reads = async () =>
      sumOf(await bed.api('GET', '/metrics'), 'apiserver_request_total', { resource: 'migrations' });
    for (let before = -1; performance.now() - since < 3_600_000; await setTimeout(POLL_MS)) {
      const [known, now] = [await metric(leader, 'jobgate_migrations', { phase: 'Succeeded' }), await reads()];
      if (known >= COUNT && now === before) return (performance.now() - since - POLL_MS) / 1000;
      before = now;
    }
    throw new Error('the leader never came to rest');
  }

  const began = performance.now();
  const first = await bed.register(['--log-level=error']);
  print(`${figure(COUNT)} migrations recorded in`, `${figure(await untilIdle(first, began))} s`);
  judge('Peak memory while recording them', residentMiB(first.daemon.pid, 'peak'), ' MiB', { max: 128 });

  const last = await bed.space({ name: 'zebra' });
  for (const image of ['shop:1', 'shop:2']) {
    await ok(APPLY_SERVER_SIDE.deploy(last, [slow(image)]));
    await last.running('shop:1');
  }
  await last.reaches('Queued');
  await first.daemon.stop('SIGTERM');
  await last.finish('succeed');

  const restarted = performance.now();
  const second = await bed.spawn(['--log-level=error']);
  await until(async () => (await last.runs()).length === 2, 600_000);
  judge('A new leader starts a queued run in', (performance.now() - restarted) / 1000, ' s', { max: 15 });
  judge('It has checked them all in', await untilIdle(second, restarted), ' s', { max: 60 });
  judge('Its peak memory', residentMiB(second.daemon.pid, 'peak'), ' MiB', { max: 128 });
  await bed.stop();
}

/** A declared Job and its run, as a success leaves them. The run names a manager too, so that it gets no pod. */
async function storeFinished(space, { metadata, ...manifest }) {
  const time = timestampOf(Date.now());
  const conditions = ['SuccessCriteriaMet', 'Complete'].map((type) => ({ type, status: 'True' }));
  const status = { succeeded: 1, startTime: time, completionTime: time, conditions };
  const store = async (job) => {
    await space.bed.api('POST', space.path('batch/v1', 'jobs'), job);
    return space.bed.api('PATCH', space.path('batch/v1', `jobs/${job.metadata.name}/status`), { status });
  };
  const declared = await store(declare({ ...manifest, metadata: { ...metadata, annotations: {} } }, metadata.name, {}));
  const entry = { hash: contentHash(declared), reason: 'first run', createdAt: time, startedAt: time };
  await store(
    withSpec(sealed(runOf(declared, `${metadata.name}-${entry.hash}`, { entry })), { managedBy: 'example.com/nobody' }),
  );
}
