import type { Bed } from '../support/bed.ts';
import { ok } from '../support/exec.ts';
import { HELM_4 } from '../support/installers.ts';
import type { Space } from '../support/space.ts';
import { until } from '../support/until.ts';
import type { Postgres } from './postgres.ts';
import { checksumOf, manifestsOf, type Release } from './shop.ts';
import { isMigrating, tally } from './tally.ts';

/** A second's worth. */
const SOME_QUERIES = 20;

/** A team that deploys the shop with Helm, into a namespace and databases of its own. */
export class Team {
  readonly space: Space;
  readonly hasJobgate: boolean;
  readonly barrier;
  readonly #postgres: Postgres;
  /** Helm's revisions, from the first. */
  readonly #revisions: Release[] = [];

  private constructor(space: Space, postgres: Postgres, hasJobgate: boolean) {
    this.space = space;
    this.hasJobgate = hasJobgate;
    this.#postgres = postgres;
    this.barrier = postgres.barrier(space.name);
  }

  /** No webhook of jobgate selects a namespace that is not enabled, and it has no rights there. */
  static async form(bed: Bed, postgres: Postgres, name: string, { hasJobgate = true } = {}) {
    const space = await bed.space({ name, enabled: hasJobgate });
    await until(() => bed.find(space.path('v1', 'serviceaccounts/default')));
    return new Team(space, postgres, hasJobgate);
  }

  get revision() {
    return this.#revisions.length;
  }

  get release() {
    return this.#revisions.at(-1);
  }

  /** Resolves to its URL. */
  async createDatabase(name: string) {
    await this.#postgres.ask(`CREATE DATABASE "${this.space.name}.${name}"`);
    return this.#postgres.url(`${this.space.name}.${name}`);
  }

  async deploy(changes: Partial<Release> = {}, sidecars = []) {
    this.#revisions.push({ ...this.release, ...changes });
    const style = this.hasJobgate
      ? { jobName: 'db-migrate', podLabels: { 'jobgate.io/wait-for': 'db-migrate' } }
      : // A Job cannot be changed, and this is the usual way round that.
        { jobName: 'db-migrate-{{ .Release.Revision }}' };
    await ok(HELM_4.deploy(this.space, manifestsOf(this.release, { ...style, barrier: this.barrier.sql, sidecars })));
  }

  async rollBackTo(revision: number) {
    this.#revisions.push(this.#revisions[revision - 1]);
    await ok(HELM_4.rollBack(this.space, [], String(revision)));
  }

  uninstall() {
    return HELM_4.uninstall(this.space, []);
  }

  /** The Job in Helm's latest revision. */
  async job() {
    const [name] = await this.space.names(
      'batch/v1',
      'jobs?labelSelector=app.kubernetes.io/managed-by=Helm,!jobgate.io/role',
    );
    return `job/${name}`;
  }

  /** Asks once how the migration ended, as a pipeline would. */
  async verdict() {
    if (this.hasJobgate) return this.space.bed.jobgate('wait', `--namespace=${this.space.name}`, '--timeout=90s');
    const [job, hasEnded] = [await this.job(), '--for=jsonpath={.status.conditions[1].status}=True'];
    await until(() => ok(this.space.kubectl('wait', job, hasEnded)));
    return this.space.kubectl('wait', job, '--for=condition=Complete', '--timeout=0');
  }

  /** Waits until the migration has succeeded, and the latest release serves alone. */
  async settle() {
    await ok(this.verdict());
    await this.untilRolledOut();
    await this.space.idle();
    await this.serve();
  }

  untilRolledOut() {
    return until(async () => {
      const pods = await this.pods();
      return pods.length > 0 && pods.every((pod) => this.#isLatest(pod) && this.#queriesOf(pod) > 0);
    });
  }

  /** Waits until the latest release has a pod that has met either the gate or the database. */
  untilPodArrives() {
    return until(async () =>
      (await this.pods()).some((pod) => this.#isLatest(pod) && (pod.spec.schedulingGates || this.#queriesOf(pod) > 0)),
    );
  }

  untilMigrating(version = this.release.version, isExpected = true) {
    return until(() => isMigrating(this.#history(), version) === isExpected);
  }

  /** Waits until a pod that is here to stay has made this many more queries, and resolves to it. */
  serve(queries = SOME_QUERIES) {
    const before = this.#history().length;
    return until(async () =>
      (await this.pods()).find((pod) => !pod.metadata.deletionTimestamp && this.#queriesOf(pod, before) >= queries),
    );
  }

  evict({ metadata: { name } }) {
    const eviction = { apiVersion: 'policy/v1', kind: 'Eviction', metadata: { name } };
    return this.space.bed.api('POST', this.space.path('v1', `pods/${name}/eviction`), eviction);
  }

  pods() {
    return this.space.list('v1', 'pods?labelSelector=app=api');
  }

  tally() {
    return tally(this.#history());
  }

  #history() {
    return this.#postgres.history(`${this.space.name}.`);
  }

  #queriesOf({ metadata }, since = 0) {
    return tally(this.#history().filter(({ client }, index) => index >= since && client === metadata.name)).queries;
  }

  #isLatest({ metadata }) {
    return metadata.annotations.checksum === checksumOf(this.release);
  }
}
