import { describe, expect, test } from 'vitest';
import { isManaged } from '../../src/migrations/model/declared.ts';
import { ok } from '../support/exec.ts';
import { FEW_SEATS, floodWithJobs } from '../support/flood.ts';
import { Installation } from '../support/installation.ts';
import { HELM_3 } from '../support/installers.ts';
import { sumOf } from '../support/metrics.ts';
import { job } from '../support/objects.ts';
import { useBed } from '../support/suite.ts';

const bed = useBed((bed) => new Installation(bed).install({}, 1), FEW_SEATS);

test("jobgate's lookups do not queue behind the writes that wait for them", async () => {
  expect(await floodWithJobs(bed, 24, 2)).toEqual({ stored: 48, unchecked: 0 });
  const metrics = await bed.api('GET', '/metrics');
  expect(
    sumOf(metrics, 'apiserver_flowcontrol_dispatched_requests_total', { priority_level: 'jobgate' }),
  ).toBeGreaterThan(48);
});

describe('on an API server as it comes', () => {
  const roomy = useBed(() => installation.install({}, 1));
  const installation = new Installation(roomy);

  test("all 500 migrations that Helm 3 creates at once are handled, within the chart's memory", async () => {
    const space = await roomy.space();
    const jobs = Array.from({ length: 500 }, (_, index) => job({ name: `shard${index}-migrate`, outcome: 'stuck' }));
    await ok(HELM_3.deploy(space, jobs, '--qps=1000', '--burst-limit=1000'));
    expect((await space.jobs()).filter(isManaged)).toHaveLength(500);
    expect(await installation.metric('process_resident_memory_bytes')).toBeLessThan(256 * 2 ** 20);
    // One call then deletes them all, which has no time for 500 reviews.
    await installation.uninstall();
  });
});
