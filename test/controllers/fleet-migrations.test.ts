import { randomUUID } from 'node:crypto';
import { describe } from 'vitest';
import { testBehaviours } from '../support/behaviours.ts';
import { fromEnvironment } from '../support/controller.ts';
import { App, patiently } from '../support/gitops.ts';
import { startPipeline } from '../support/pipeline.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const given = fromEnvironment('FLEET_FIXED_CONTROLLER', 'FLEET_FIXED_AGENT', 'FLEET_FIXED_CRDS');
let pipeline;
const bed =
  given &&
  useBed(async (bed) => {
    await bed.sandbox.addScheduler();
    pipeline = await startPipeline(bed, ...given);
    await pipeline.installation.upgrade({ replicas: 1 });
    await pipeline.installation.restart();
    await pipeline.agents.downstream.start();
  });

const isMonitored = ({ type }) => type === 'Monitored';

class Bundle extends App {
  readonly #bundle;
  readonly #options: object;

  constructor(bundle, options: object) {
    super(bundle.space);
    this.#bundle = bundle;
    this.#options = options;
  }

  commit(objects: object[]) {
    return this.#bundle.push({ release: 'shop', objects }, this.#options);
  }

  /** Fleet counts an unfinished Job as ready. */
  async deploy(objects: object[]) {
    await super.deploy(objects);
    await this.space.ran();
  }

  async report() {
    const { spec, status } = await this.#read();
    const isReady = status.appliedDeploymentID === spec.deploymentID && status.ready && status.nonModified;
    return { isReady: Boolean(isReady), modified: status.modifiedStatus, conditions: status.conditions };
  }

  /** The agent looks again when an annotation changes, and writes the condition back when it has. */
  async compare() {
    const { path } = this.#bundle;
    await until(async () => {
      const { metadata, status } = await this.#read();
      const conditions = status.conditions.filter((each) => !isMonitored(each));
      const patch = { metadata: { resourceVersion: metadata.resourceVersion }, status: { conditions } };
      return bed.api('PATCH', `${path}/status`, patch);
    });
    await bed.api('PATCH', path, { metadata: { annotations: { compare: randomUUID() } } });
    await patiently(async () => (await this.#read()).status.conditions.some(isMonitored));
  }

  /** Fleet corrects drift by a rollback, which makes a new revision. */
  async corrections() {
    return (await this.#read()).status.release;
  }

  remove() {
    return this.#bundle.remove();
  }

  #read() {
    return bed.api('GET', this.#bundle.path);
  }
}

describe.concurrent.each([{ enabled: false }, { enabled: true }])('with correctDrift $enabled', (correctDrift) => {
  const create = async (namespace?) =>
    new Bundle(await pipeline.bundle('downstream', { space: await bed.space(namespace) }), { correctDrift });
  testBehaviours(create, { heals: correctDrift.enabled, isReadyEarly: true });
});
