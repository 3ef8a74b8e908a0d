// Alone: npx tsx bench/history.ts [COUNT], after npm run build.
import { setTimeout } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { contentHash } from '../src/migrations/content/hash.ts';
import { adopted, marked } from '../src/migrations/model/codec.ts';
import { MIGRATION_RESOURCES } from '../src/migrations/model/migration.ts';
import { CONTROL_PLANE_TOOLS, findTools } from '../src/sandbox/tools.ts';
import { Bed } from '../test/support/bed.ts';
import { residentMiB } from '../test/support/memory.ts';
import { metric, sumOf } from '../test/support/metrics.ts';
import { figure, judge, print } from './report.ts';
import { divertBaseline } from './rivals.ts';
import { migration } from './workload.ts';
import { createJob, furnish, medians } from './writes.ts';

const NAMESPACES = 100;
const POLL_MS = 10_000;
const MAX_WAIT_MS = 3_600_000;

/** One leader records many migrations as they finish, and then another takes over from it. */
export async function history(tools, count = 10_000) {
  const bed = await new Bed().start(tools);
  // The Jobs come labelled, into namespaces that the webhook does not select: only the worker is measured here.
  const spaces = await Promise.all(Array.from({ length: NAMESPACES }, () => bed.space({ enabled: false })));
  await bed.sandbox.defineTypes();
  const compared = [await furnish(await bed.space()), await furnish(await bed.space({ name: 'baseline' }))];
  const start = () => bed.register(['--log-level=error']);

  /** Resolves, once the leader knows of every migration and has stopped reading them, to the seconds that took. */
  async function untilIdle(leader, since: number) {
    const reads = async () =>
      sumOf(await bed.api('GET', '/metrics'), 'apiserver_request_total', { resource: 'migrations' });
    for (let before = -1; performance.now() - since < MAX_WAIT_MS; await setTimeout(POLL_MS)) {
      const [known, now] = [await metric(leader, 'jobgate_migrations', { phase: 'Succeeded' }), await reads()];
      if (known === count && now === before) return (performance.now() - since - POLL_MS) / 1000;
      before = now;
    }
    throw new Error('the leader never came to rest');
  }
  async function versions() {
    const all = new Map<string, string>();
    for await (const { metadata } of bed.sandbox.cluster.each(MIGRATION_RESOURCES))
      all.set(metadata.uid, metadata.resourceVersion);
    return all;
  }

  /** The machine's speed changes over so long a run, so each time is taken against the webhook that always allows. */
  async function reviewRatio(jobgate) {
    await divertBaseline(bed, jobgate);
    const [ours, floor] = await medians(createJob, compared);
    await bed.kubectl('delete', 'mutatingwebhookconfiguration,validatingwebhookconfiguration', 'jobgate');
    await jobgate.daemon.stop('SIGTERM');
    return ours / floor;
  }

  const whenEmpty = await reviewRatio(await start());
  await bed.api('DELETE', compared[0].path(MIGRATION_RESOURCES.apiVersion, MIGRATION_RESOURCES.plural));

  const first = await start();
  const began = performance.now();
  let next = 0;
  const fill = async () => {
    for (let n = next++; n < count; n = next++) {
      // Without completions a Job finishes at once and needs no pod, which jobgate would not keep in memory anyway.
      const job = marked(migration(`fill-${n}`, { completions: 0 }), { origin: { reason: 'first run' } });
      await bed.api('POST', spaces[n % NAMESPACES].path('batch/v1', 'jobs'), adopted(job, contentHash(job)));
    }
  };
  await Promise.all(Array.from({ length: 8 }, fill));
  print(`${figure(count)} migrations created and recorded in`, `${figure(await untilIdle(first, began))} s`);
  judge('Peak memory while recording them', residentMiB(first.daemon.pid, 'peak'), ' MiB', { max: 128 });
  const recorded = await versions();
  await first.daemon.stop('SIGTERM');

  const restarted = performance.now();
  const second = await start();
  print('A new leader comes to rest in', `${figure(await untilIdle(second, restarted))} s`);
  judge('Peak memory after a restart', residentMiB(second.daemon.pid, 'peak'), ' MiB', { max: 128 });
  const current = await versions();
  const untouched = [...recorded].filter(([uid, version]) => current.get(uid) === version);
  judge('Migrations that the restart rewrote', count - untouched.length, '', { max: 0 });
  const whenFull = await reviewRatio(second);
  judge('A review, against one in an empty cluster', whenFull / whenEmpty, 'x', { max: 1.3 });
  await bed.stop();
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  await history(await findTools(CONTROL_PLANE_TOOLS, console.error), Number(process.argv[2]) || undefined);
  process.exit(0);
}
