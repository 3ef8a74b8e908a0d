import { Bed } from '../test/support/bed.ts';
import { FEW_SEATS, floodWithJobs } from '../test/support/flood.ts';
import { Installation } from '../test/support/installation.ts';
import { figure, judge, print } from './report.ts';
import { timed } from './writes.ts';

/** Forty writers, with the chart's priority level and then without it. */
export async function flood(tools) {
  const bed = await new Bed().start(tools, FEW_SEATS);
  const installation = await new Installation(bed).install({}, 1);
  for (const enabled of [true, false]) {
    await installation.upgrade({ flowControl: { enabled } });
    let result;
    const milliseconds = await timed(async () => {
      result = await floodWithJobs(bed, 40, enabled ? 10 : 2);
    });
    print(enabled ? 'With its priority level' : 'Without', `${result.stored} Jobs in ${figure(milliseconds / 1000)} s`);
    if (enabled) judge('  Reviews that failed open', result.unchecked, '', { max: 0 });
    else print('  Reviews that failed open', String(result.unchecked));
  }
  await bed.stop();
}
