// Many unchanged applies at once, as after a restart of a CI system. Alone: npx tsx bench/burst.ts, after a build.
import assert from 'node:assert';
import { readFileSync } from 'node:fs';
import { request } from 'node:https';
import { json } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { fromFiles } from '../src/cluster/credentials.ts';
import { CONTROL_PLANE_TOOLS, findTools } from '../src/sandbox/tools.ts';
import { Bed } from '../test/support/bed.ts';
import { ok } from '../test/support/exec.ts';
import { residentMiB } from '../test/support/memory.ts';
import { metric } from '../test/support/metrics.ts';
import { toYaml } from '../test/support/objects.ts';
import { stateOf } from '../test/support/space.ts';
import { until } from '../test/support/until.ts';
import { figure, judge, print } from './report.ts';
import { migration } from './workload.ts';

const APPLIES = 200;
/** The chart's limit. */
const MEMORY_MIB = 256;

function manifestOf(variant: string) {
  const { metadata, ...rest } = migration(variant);
  return { ...rest, metadata: { name: metadata.name } };
}

/**
 * The create that `kubectl apply` sends when it finds no Job of the declared name. Two hundred kubectl processes
 * would not arrive together, and the bed's own client has too few connections.
 */
function applier(bed: Bed) {
  const credentials = fromFiles([bed.sandbox.kubeconfig]);
  const ca = readFileSync(credentials.getCurrentCluster().caFile);
  const headers = { authorization: `Bearer ${credentials.getCurrentUser().token}`, 'content-type': 'application/json' };
  return async (space, manifest) => {
    const annotations = { 'kubectl.kubernetes.io/last-applied-configuration': JSON.stringify(manifest) };
    const url = bed.sandbox.controlPlane.server + space.path('batch/v1', 'jobs?fieldManager=kubectl-client-side-apply');
    const response = await new Promise((resolve, reject) =>
      request(url, { method: 'POST', ca, headers }, resolve)
        .on('error', reject)
        .end(JSON.stringify({ ...manifest, metadata: { ...manifest.metadata, annotations } })),
    );
    return json(response);
  };
}

async function untilFinished(space) {
  await until(async () => (await space.jobs()).every((job) => stateOf(job) !== 'Unfinished'), 300_000);
}

/** One replica takes the whole burst. */
export async function burst(tools) {
  const bed = await new Bed().start(tools);
  const jobgate = await bed.register(['--log-level=error', '--audit-interval=0']);
  const apply = applier(bed);
  const cases = {
    'one Job': Array(APPLIES).fill(manifestOf('only')),
    [`${APPLIES} Jobs`]: Array.from({ length: APPLIES }, (_, index) => manifestOf(`app${index}`)),
  };
  for (const [name, manifests] of Object.entries(cases)) {
    const space = await bed.space();
    const distinct = [...new Set(manifests)];
    await ok(bed.run('kubectl', ['apply', '-f-', `--namespace=${space.name}`], toYaml(distinct)));
    await untilFinished(space);
    assert.equal((await space.started()).length, distinct.length, 'each Job runs once when it is first applied');
    const failedOpenBefore = await metric(jobgate, 'jobgate_failed_open_total');

    const started = performance.now();
    const answers = await Promise.all(manifests.map((manifest) => apply(space, manifest)));
    const seconds = (performance.now() - started) / 1000;
    await untilFinished(space);

    const created = answers.filter(({ kind }) => kind === 'Job');
    // A review that the API server gave up on shows in no metric of jobgate's, but leaves the Job without its labels.
    const unreviewed = created.filter(({ metadata }) => !metadata.labels?.['jobgate.io/hash']).length;
    const failedOpen = (await metric(jobgate, 'jobgate_failed_open_total')) - failedOpenBefore;
    const errors = answers.filter(({ kind }) => kind !== 'Job').map(({ reason }) => reason);
    print(`${APPLIES} unchanged applies of ${name}`, `answered in ${figure(seconds)} s`);
    judge('  Pods started', (await space.started()).length - distinct.length, '', { max: 0 });
    judge('  Failed open', failedOpen, '', { max: 0 });
    judge('  Stored without a review', unreviewed, '', { max: 0 });
    judge(`  Applies that failed ${[...new Set(errors)].join(', ')}`, errors.length, '', { max: 0 });
  }
  judge('Peak memory', residentMiB(jobgate.daemon.pid, 'peak'), ' MiB', { max: MEMORY_MIB });
  await bed.stop();
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  await burst(await findTools(CONTROL_PLANE_TOOLS, console.error));
  process.exit(0);
}
