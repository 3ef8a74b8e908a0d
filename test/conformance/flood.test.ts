import { expect, test } from 'vitest';
import { FEW_SEATS, floodWithJobs } from '../support/flood.ts';
import { Installation } from '../support/installation.ts';
import { sumOf } from '../support/metrics.ts';
import { useBed } from '../support/suite.ts';

const bed = useBed((bed) => new Installation(bed).install({}, 1), FEW_SEATS);

test("jobgate's lookups do not queue behind the writes that wait for them", async () => {
  expect(await floodWithJobs(bed, 24, 2)).toEqual({ stored: 48, unchecked: 0 });
  const metrics = await bed.api('GET', '/metrics');
  expect(
    sumOf(metrics, 'apiserver_flowcontrol_dispatched_requests_total', { priority_level: 'jobgate' }),
  ).toBeGreaterThan(48);
});
