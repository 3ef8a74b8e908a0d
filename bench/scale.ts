import assert from 'node:assert';
import { REPO } from '../test/fixtures/gitrepo-cases.ts';
import { Bed } from '../test/support/bed.ts';
import { residentMiB } from '../test/support/memory.ts';
import { fleet } from '../test/support/objects.ts';
import { bundlePayload, releaseRecord } from '../test/support/records.ts';
import { figure, judge, median, print } from './report.ts';
import { divertBaseline } from './rivals.ts';
import { migration } from './workload.ts';
import { createJob, furnish, inParallel, medians, writeStatus } from './writes.ts';

const NAMESPACES = 100;
const RELEASES = 200;
const SIZES = [1000, 10_000];

/** The same measurements in a cluster that grows tenfold, spread over namespaces, one of which takes the writes. */
export async function scale(tools) {
  const bed = await new Bed().start(tools);
  await bed.sandbox.defineTypes();
  const spaces = await Promise.all(Array.from({ length: NAMESPACES }, () => bed.space()));
  const create = (index, apiVersion, plural, body) =>
    bed.api('POST', spaces[index % NAMESPACES].path(apiVersion, plural), body);
  await inParallel(0, RELEASES, (n) =>
    create(n, 'v1', 'secrets', releaseRecord(`app-${n}`, bundlePayload(`app-${n}`))),
  );
  const compared = [await furnish(spaces[0]), await furnish(await bed.space({ name: 'baseline' }))];

  const results = [];
  for (const [index, size] of SIZES.entries()) {
    const filler = await bed.register(['--log-level=error', '--audit-interval=0']);
    await inParallel(SIZES[index - 1] ?? 0, size, async (n) => {
      const manifest = migration(`fill-${n}`, { suspend: true });
      await create(n, 'batch/v1', 'jobs', { ...manifest, metadata: { ...manifest.metadata, annotations: {} } });
      await create(n, 'fleet.cattle.io/v1alpha1', 'gitrepos', fleet('GitRepo', `repo-${n}`, { spec: { repo: REPO } }));
    });
    await filler.daemon.stop('SIGTERM');

    const jobgate = await bed.register(['--releases=enforce', '--audit-interval=0']);
    await divertBaseline(bed, jobgate);
    // The API server itself slows as it fills, so each time is taken against the webhook that always allows.
    const ratio = async (write) => (await medians(write, compared)).reduce((ours, floor) => ours / floor);
    const [status, creation] = [await ratio(writeStatus), await ratio(createJob)];
    const audits = [];
    for (let turn = 0; turn < 3; turn++) {
      const started = performance.now();
      assert.notEqual((await bed.jobgate('audit')).code, 2);
      audits.push((performance.now() - started) / 1000);
    }
    const result = { status, creation, memory: residentMiB(jobgate.daemon.pid), audit: median(audits) };
    print(
      `${figure(size)} Jobs and GitRepos`,
      `GitRepo write ${figure(status)}x, Job ${figure(creation)}x, ${figure(result.memory)} MiB, audit ${figure(result.audit)} s`,
    );
    results.push(result);
    await bed.kubectl('delete', 'mutatingwebhookconfiguration,validatingwebhookconfiguration', 'jobgate');
    await jobgate.daemon.stop('SIGTERM');
  }
  const growth = (key) => results[1][key] / results[0][key];
  judge('Growth of a GitRepo write', growth('status'), 'x', { max: 1.2 });
  judge('Growth of creating a Job', growth('creation'), 'x', { max: 1.2 });
  judge('Growth of memory', growth('memory'), 'x', { max: 1.2 });
  judge('Growth of audit', growth('audit'), 'x', { max: 10 });
  await bed.stop();
}
