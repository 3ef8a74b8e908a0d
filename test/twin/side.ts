import { ignoreStatus } from '../../src/cluster/errors.ts';
import { addToFingerprint } from '../../src/migrations/report/status.ts';
import { OUTCOME_ANNOTATION } from '../../src/sandbox/kubelet.ts';
import { backupOf } from '../support/backup.ts';
import { type Space, stateOf } from '../support/space.ts';
import { until } from '../support/until.ts';
import type { Fate, Manifest, Setup } from './histories.ts';
import { Installer, jobOf } from './installer.ts';
import type { Stage } from './stage.ts';

/** A pod that started. It is told by what it ran, so that nothing here depends on jobgate's own bookkeeping. */
export interface Run {
  pod: string;
  /** The image and variables. */
  work: string;
  /** The CPU request and chart version, which the policy `ignore` covers. */
  trim: string;
  /** What was in the ConfigMap. */
  script: number;
  /** The steps in which it started and ended. */
  from: number;
  to?: number;
  /** How many ran once it had started, itself included. */
  atOnce: number;
  wasSkipped?: boolean;
  /** It has been paired with a run of the other side, or excused. */
  isAccounted?: boolean;
  /** The gated side's command failed, so its next one may bring this work. */
  isOwed?: boolean;
  /** The gated side had the same work queued. */
  wasAwaited?: boolean;
  state: 'running' | 'ending' | 'succeeded' | 'failed' | 'killed';
}

export function workOf(podSpec): string {
  const [{ image, env = [] }] = podSpec.containers;
  return [image, ...env.map(({ name }) => name)].join('+');
}

const ignoreMissing = (error) => (error.status === 404 ? undefined : Promise.reject(error));

export class Side {
  space: Space;
  installer: Installer;
  readonly runs: Run[] = [];
  /** As they were when it last came to rest. */
  jobs = [];
  pods = [];
  script = 0;
  isGated = false;
  /** How its Jobs changed, for whoever has to explain a failure. */
  readonly trail: string[] = [];
  readonly #noted = new Map<string, string>();
  readonly #jobName: string;
  readonly #stage: Stage;
  readonly #setup: Setup;
  readonly #watched = { jobs: new Map(), pods: new Map() };
  #step = 0;
  #fates: Fate[] = [];

  constructor(stage: Stage, space: Space, setup: Setup) {
    this.#jobName = setup.jobName;
    this.#stage = stage;
    this.#setup = setup;
    this.moveTo(space);
  }

  moveTo(space: Space) {
    this.space = space;
    this.installer = new Installer(space, this.#setup);
    this.#stage.watchers.set(space.name, (plural, object, isGone) => {
      if (isGone) this.#watched[plural].delete(object.metadata.uid);
      else this.#watched[plural].set(object.metadata.uid, object);
      if (plural === 'pods') this.#see(object, isGone);
      else this.#note(object, isGone);
    });
  }

  get running(): Run[] {
    return this.runs.filter(({ to }) => to === undefined);
  }

  get declared() {
    return this.jobs.filter(({ metadata }) => metadata.labels?.['jobgate.io/role'] !== 'run');
  }

  begin(step: number, fate: Fate) {
    this.#step = step;
    this.#fates = [fate];
  }

  #note(job, isGone: boolean) {
    const { name, uid, labels, annotations } = job.metadata;
    const marks = Object.entries({ ...labels, ...annotations })
      .map(([key, value]) => /^jobgate.io\/(?!name|migration-name|run=)(.*)/.exec(`${key}=${value}`)?.[1])
      .filter(Boolean);
    const line = `${name} ${uid.slice(0, 8)} ${isGone ? 'deleted' : [stateOf(job), ...marks].join(' ')}`;
    if (this.#noted.get(uid) !== line) this.trail.push(`${new Date().toISOString()} step ${this.#step}: ${line}`);
    this.#noted.set(uid, line);
  }

  #see({ metadata, spec, status }, isGone: boolean) {
    let run = this.runs.find(({ pod }) => pod === metadata.name);
    if (!run && status.containerStatuses) {
      run = {
        pod: metadata.name,
        work: workOf(spec),
        trim: `cpu ${spec.containers[0].resources.requests.cpu}, ${metadata.labels['helm.sh/chart']}`,
        script: this.script,
        from: this.#step,
        atOnce: this.running.length + 1,
        state: 'running',
      };
      this.runs.push(run);
      const fate = this.#fates.shift() ?? 'succeed';
      if (fate !== 'run') void this.end(run, fate);
    }
    if (!run || run.to !== undefined) return;
    const isKilled = isGone || metadata.deletionTimestamp;
    const state = isKilled ? 'killed' : { Succeeded: 'succeeded', Failed: 'failed' }[status.phase];
    if (state) Object.assign(run, { state, to: this.#step });
  }

  async end(run: Run, outcome: 'succeed' | 'fail') {
    run.state = 'ending';
    const patch = { metadata: { annotations: { [OUTCOME_ANNOTATION]: outcome } } };
    await this.space.bed.api('PATCH', this.space.path('v1', `pods/${run.pod}`), patch).catch(ignoreMissing);
  }

  /** Whether nothing more will happen here until the next step. `mayKeep` lets a Job outlive its TTL. */
  async isAtRest(mayKeep = false): Promise<boolean> {
    // The watches cost nothing to ask, but may lag. So the API server has the last word.
    [this.jobs, this.pods] = [[...this.#watched.jobs.values()], [...this.#watched.pods.values()]];
    if (!this.#looksAtRest(mayKeep)) return false;
    [this.jobs, this.pods] = [await this.space.jobs(), await this.space.list('v1', 'pods')];
    return this.#looksAtRest(mayKeep) && (await this.#hasLeaderCaughtUp());
  }

  /** An installer may send no write for a run that is due. This only ends the wait, and nothing is judged by it. */
  async #hasLeaderCaughtUp(): Promise<boolean> {
    const migrations = await this.space.list('migrations.jobgate.io/v1alpha1', 'migrations');
    if (migrations.length === 0) return !this.isGated || this.jobs.length === 0;
    const scripts = await this.space.bed.find(this.space.path('v1', 'configmaps/scripts'));
    const revision = Math.max(0, ...(await this.installer.revisions()));
    return migrations.every(({ metadata, status }) => {
      const { observed, settled, replacing, phase, goneAt } = status;
      const jobs = this.jobs.filter((job) => job.metadata.labels?.['jobgate.io/migration-name'] === metadata.name);
      // Runs outlive their declared Job while the newest revision, which failed to store one, still has the migration.
      const isAnnounced = phase === 'NotRun' && status.revision === revision;
      if (replacing || goneAt) return !replacing && (jobs.length === 0 || isAnnounced);
      const seen = Object.entries(observed.versions ?? {});
      const isCurrent = seen.every(([path, version]) =>
        path.startsWith('releases/')
          ? !revision || new RegExp(`^${revision} (?!pending)`).test(version)
          : version === (scripts?.metadata.resourceVersion ?? ''),
      );
      const isIdle = settled === String(jobs.reduce(addToFingerprint, 0));
      return isCurrent && (isIdle || (this.running.length > 0 && phase !== 'Starting'));
    });
  }

  #looksAtRest(mayKeep: boolean): boolean {
    if (this.runs.some(({ state, wasSkipped }) => state === 'ending' || (wasSkipped && state === 'running')))
      return false;
    const ownerOf = (pod) => pod.metadata.ownerReferences?.find(({ controller }) => controller)?.uid;
    const running = this.pods.filter(({ status }) => status.phase === 'Running');

    const podRests = (pod) =>
      !pod.metadata.deletionTimestamp &&
      (!ownerOf(pod) || this.jobs.some(({ metadata }) => metadata.uid === ownerOf(pod))) &&
      this.runs.some((run) => run.pod === pod.metadata.name && (run.state === 'running') === running.includes(pod));
    const jobRests = (job) => {
      const { uid, deletionTimestamp, annotations } = job.metadata;
      if (deletionTimestamp || annotations?.['jobgate.io/declaration']?.includes('unconfirmed')) return false;
      if (stateOf(job) === 'Unfinished')
        return job.spec.managedBy || job.spec.suspend
          ? running.length > 0
          : running.some((pod) => ownerOf(pod) === uid);
      if (job.spec.ttlSecondsAfterFinished === undefined) return true;
      // Nothing shows that a deletion was refused, other than that the Job is still here well after its time.
      const endedAt = Date.parse(job.status.conditions.at(-1).lastTransitionTime);
      return mayKeep && Date.now() - endedAt > 2500;
    };
    return running.length === this.running.length && this.pods.every(podRests) && this.jobs.every(jobRests);
  }

  /** Deletes the Job if it has finished and the API server calls this manifest's change to it immutable. */
  async makeWayFor(manifest: Manifest): Promise<void> {
    const job = await this.space.declared(this.#jobName).catch(() => undefined);
    if (!job || stateOf(job) === 'Unfinished' || !manifest.hasJob) return;
    const { template } = jobOf(manifest, this.#jobName).spec;
    await this.space.bed
      .api('PATCH', this.space.path('batch/v1', `jobs/${this.#jobName}?dryRun=All`), { spec: { template } })
      .catch((error) => (error.status === 422 ? this.deleteJob() : ignoreMissing(error)));
  }

  deleteJob() {
    return this.#delete('batch/v1', `jobs/${this.#jobName}`);
  }

  /** Backs up and deletes everything. The function that it returns restores Jobs before Helm's records, as can happen. */
  async lose(): Promise<() => Promise<void>> {
    const backup = [];
    for (const [apiVersion, plural] of [
      ['batch/v1', 'jobs'],
      ['v1', 'configmaps'],
      ['v1', 'secrets'],
    ]) {
      for (const item of await this.space.list(apiVersion, plural)) backup.push({ apiVersion, plural, item });
      await this.#delete(apiVersion, plural);
    }
    await this.#delete('v1', 'pods');
    await this.#delete('migrations.jobgate.io/v1alpha1', 'migrations');
    return async () => {
      for (const { apiVersion, plural, item } of backup) {
        const path = this.space.path(apiVersion, plural);
        const { name, managedFields } = item.metadata;
        // Like a real restore, it passes over what is there already, such as a run that the leader has just started.
        const stored = await this.space.bed
          .api('POST', `${path}?fieldManager=restorer`, backupOf(item))
          .catch(ignoreStatus(409));
        if (!stored) continue;
        // Otherwise the restorer owns every field, and each later server-side apply conflicts on both sides.
        await this.space.bed.api('PATCH', `${path}/${name}`, { metadata: { managedFields } }).catch(ignoreMissing);
      }
    };
  }

  async deleteNamespace() {
    const path = `/api/v1/namespaces/${this.space.name}`;
    await this.space.bed.api('DELETE', path);
    await until(async () => !(await this.space.bed.find(path)), 120_000);
  }

  #delete(apiVersion: string, rest: string) {
    const options = { propagationPolicy: 'Background' };
    return this.space.bed.api('DELETE', this.space.path(apiVersion, rest), options).catch(ignoreMissing);
  }
}
