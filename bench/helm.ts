import { Bed } from '../test/support/bed.ts';
import { ok } from '../test/support/exec.ts';
import { HELM_3, HELM_4 } from '../test/support/installers.ts';
import { job } from '../test/support/objects.ts';
import { figure, judge, print } from './report.ts';
import { medians, timed } from './writes.ts';

const NAMES = Array.from({ length: 20 }, (_, index) => `${'abcdefghijklmnopqrst'[index]}-migrate`);

/** An upgrade of a chart with 20 migrations. Without jobgate a changed one first has its Jobs deleted, which is not timed. */
export async function helm(tools) {
  const bed = await new Bed().start(tools);
  await bed.register();
  for (const installer of [HELM_3, HELM_4]) {
    for (const isChanged of [false, true]) {
      const spaces = [await bed.space(), await bed.space({ enabled: false })];
      const upgrade = async (space, turn) => {
        if (isChanged && space === spaces[1])
          await bed.api('DELETE', space.path('batch/v1', 'jobs'), { propagationPolicy: 'Background' });
        const jobs = NAMES.map((name) => job({ name, image: `shop:${isChanged ? turn : 0}` }));
        const milliseconds = await timed(() => ok(installer.deploy(space, jobs)));
        await space.ran();
        return milliseconds;
      };
      const [ours, plain] = await medians(upgrade, spaces, 5, 2);
      print(
        `${installer.name}, ${isChanged ? 'changed' : 'unchanged'}`,
        `${figure(ours)} ms; ${figure(plain)} ms with no webhook`,
      );
      judge('  against no webhook', ours / plain, 'x', { max: 2 });
    }
  }
  await bed.stop();
}
