import type { Bed } from './bed.ts';
import { ok } from './exec.ts';
import { APPLY, APPLY_SERVER_SIDE, HELM_3, HELM_4 } from './installers.ts';
import { type JobOptions, job } from './objects.ts';

/** Each installer with each strategy that it can have. */
export const QUEUEING = [
  { installer: HELM_3, strategy: 'suffix' },
  { installer: HELM_3, strategy: 'replace' },
  { installer: HELM_4, strategy: 'replace' },
  { installer: APPLY, strategy: 'suffix' },
  { installer: APPLY, strategy: 'replace' },
  { installer: APPLY_SERVER_SIDE, strategy: 'replace' },
].map((setup) => ({ ...setup, name: `${setup.installer.name} (${setup.strategy})` }));

/** A migration that runs until the test ends it. */
export function slow(image: string, options: JobOptions = {}) {
  return job({ image, outcome: 'run', ...options });
}

/** A namespace under `Queue` in which shop:1 is running, and these images have been deployed since. */
export async function queueBehind(bed: Bed, { installer, strategy }, images: string[]) {
  const space = await bed.space({
    annotations: { 'jobgate.io/concurrency': 'Queue', 'jobgate.io/strategy': strategy },
  });
  await ok(installer.deploy(space, [slow('shop:1')]));
  await space.running('shop:1');
  for (const image of images) await ok(installer.deploy(space, [slow(image)]));
  return space;
}
