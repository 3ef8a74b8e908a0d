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

/** What docs/how-it-works.md promises for a Helm release under `Queue`, with contents named by their images. */
export class QueueModel {
  revisions: string[] = [];
  /** Every run so far. */
  readonly runs: string[] = [];
  running?: string;
  queued?: string;
  /** Contents that were queued, and never ran. */
  #displaced: string[] = [];
  /** The content that an upgrade need not run again. */
  #done?: string;
  readonly #strategy: string;

  constructor(strategy: string) {
    this.#strategy = strategy;
  }

  deploy(image: string, isRollback: boolean) {
    const { running, queued } = this;
    this.revisions.push(image);
    if (!running) return void (image !== this.#done && this.#start(image));
    if (image === queued) return;
    if (queued) this.#displaced.push(queued);
    const isPassedOver = isRollback && !this.#displaced.includes(image);
    this.queued = image === running || isPassedOver ? undefined : image;
    if (!this.queued) this.#done = image === running ? image : undefined;
  }

  finish(outcome: string) {
    // Under `suffix`, unchanged content retries a failed run.
    if (outcome === 'fail' && this.#strategy === 'suffix') this.#done = undefined;
    this.running = undefined;
    if (this.queued) this.#start(this.queued);
    else this.#displaced = [];
  }

  uninstall() {
    this.revisions = [];
    this.running = this.queued = this.#done = undefined;
    this.#displaced = [];
  }

  #start(image: string) {
    this.runs.push(image);
    this.running = this.#done = image;
    this.queued = undefined;
    this.#displaced = this.#displaced.filter((each) => each !== image);
  }
}
