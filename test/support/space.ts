import { addToFingerprint } from '../../src/migrations/report/status.ts';
import { OUTCOME_ANNOTATION } from '../../src/sandbox/kubelet.ts';
import type { Bed } from './bed.ts';
import { until } from './until.ts';

export function stateOf(job): string {
  return (
    job.status?.conditions?.find(({ type, status }) => /^(Complete|Failed)$/.test(type) && status === 'True')?.type ??
    'Unfinished'
  );
}

/** One namespace of a sandbox. */
export class Space {
  readonly bed: Bed;
  readonly name: string;

  constructor(bed: Bed, name: string) {
    this.bed = bed;
    this.name = name;
  }

  /** As in `path('batch/v1', 'jobs/db-migrate')`. */
  path(apiVersion: string, rest: string) {
    return `/${apiVersion === 'v1' ? 'api' : 'apis'}/${apiVersion}/namespaces/${this.name}/${rest}`;
  }

  async list(apiVersion: string, plural: string) {
    return (await this.bed.api('GET', this.path(apiVersion, plural))).items;
  }

  async names(apiVersion: string, plural: string): Promise<string[]> {
    return (await this.list(apiVersion, plural)).map(({ metadata }) => metadata.name);
  }

  kubectl(...args: string[]) {
    return this.bed.kubectl(...args, `--namespace=${this.name}`);
  }

  apply(objects: object[], ...flags: string[]) {
    return this.bed.apply(objects, `--namespace=${this.name}`, ...flags);
  }

  /** Writes the status of the GitRepo `app`, as Fleet would. */
  writeStatus(status: object, ...flags: string[]) {
    const patch = `--patch=${JSON.stringify({ status })}`;
    return this.kubectl('patch', 'gitrepo', 'app', '--subresource=status', '--type=merge', patch, ...flags);
  }

  jobs() {
    return this.list('batch/v1', 'jobs');
  }

  jobNames() {
    return this.names('batch/v1', 'jobs');
  }

  /** An Event about a Job has a copy on its Migration, which is left out. */
  async events(reason: string) {
    const events = await this.list('v1', `events?fieldSelector=reason=${reason}`);
    const onJobs = events.filter(({ involvedObject }) => involvedObject.kind === 'Job').map(({ message }) => message);
    return events.filter(
      ({ involvedObject, message }) => involvedObject.kind !== 'Migration' || !onJobs.includes(message),
    );
  }

  /** The image of each Job's pod that ever started here, deleted ones included, in order. */
  async started(): Promise<string[]> {
    const events = await this.list('v1', 'events?fieldSelector=reason=Started&labelSelector=job-name');
    return events.sort((a, b) => a.metadata.resourceVersion - b.metadata.resourceVersion).map(({ message }) => message);
  }

  /** `started`, once every Job has finished and no more pods can come. */
  async ran(): Promise<string[]> {
    await until(async () => (await this.jobs()).every((job) => stateOf(job) !== 'Unfinished')).catch(async (error) => {
      const jobs = (await this.jobs()).map(({ metadata }) => [metadata.name, metadata.annotations]);
      throw new Error(`${this.name} has an unfinished Job: ${JSON.stringify(jobs)}`, { cause: error });
    });
    return this.started();
  }

  /** The images of the Jobs' pods that have not ended, terminating ones included. */
  async live(): Promise<string[]> {
    const pods = await this.list('v1', 'pods?labelSelector=job-name');
    return pods
      .filter(({ status }) => !/^(Succeeded|Failed)$/.test(status.phase))
      .map(({ spec }) => spec.containers[0].image);
  }

  /** The Job that its installer declared. */
  declared(name = 'db-migrate') {
    return this.bed.find(this.path('batch/v1', `jobs/${name}`));
  }

  async runs() {
    return this.list('batch/v1', 'jobs?labelSelector=jobgate.io/role=run');
  }

  /** Waits until the Migration has this phase, for this image if one is given, and resolves to its status. */
  reaches(phase: string, image?: string, name = 'db-migrate') {
    return until(async () => {
      const { status } = await this.migration(name);
      if (status.phase !== phase || (image && status.image !== image)) throw new Error(JSON.stringify(status));
      return status;
    });
  }

  /** `ran`, once this many have started. An installer may send no write for a run that is due. */
  async ranAtLeast(count: number): Promise<string[]> {
    await until(async () => (await this.started()).length >= count);
    return this.ran();
  }

  /** Waits until the leader has seen the Jobs as they are now, and has nothing left to do about them. */
  settled(name = 'db-migrate') {
    return until(async () => {
      const jobs = await this.list('batch/v1', `jobs?labelSelector=jobgate.io/migration-name=${name}`);
      const { status } = await this.migration(name);
      const records = await this.list('v1', 'secrets?labelSelector=owner=helm');
      const newest = Math.max(0, ...records.map(({ metadata }) => Number(metadata.labels.version)));
      const hasSeenHelm =
        newest === 0 ||
        Object.values(status.observed.versions).some((seen) => new RegExp(`^${newest} (?!pending)`).test(seen));
      const hasEnded = status.goneAt && /Succeeded|Failed|Skipped/.test(status.phase);
      const isSettled = hasEnded || status.settled === String(jobs.reduce(addToFingerprint, 0));
      return isSettled && hasSeenHelm && status;
    });
  }

  idle() {
    return until(async () => (await this.live()).length === 0);
  }

  migration(name = 'db-migrate') {
    return this.bed.find(this.path('migrations.jobgate.io/v1alpha1', `migrations/${name}`));
  }

  /** Waits for a Job's pod with a running container. */
  running(image?: string) {
    return until(async () =>
      (await this.list('v1', 'pods?labelSelector=job-name')).find(
        ({ spec, status, metadata }) =>
          (!image || spec.containers[0].image === image) &&
          !metadata.deletionTimestamp &&
          [...(status.initContainerStatuses ?? []), ...(status.containerStatuses ?? [])].some(
            ({ state }) => state.running,
          ),
      ),
    );
  }

  /** Ends the running pod. */
  async finish(outcome: 'succeed' | 'fail', image?: string) {
    const { metadata } = await this.running(image);
    const path = this.path('v1', `pods/${metadata.name}`);
    await this.bed.api('PATCH', path, { metadata: { annotations: { [OUTCOME_ANNOTATION]: outcome } } });
    await until(async () => !/Running|Pending/.test((await this.bed.find(path))?.status.phase));
  }

  /** Creates a Job quota, and waits until it counts. */
  async limitJobs(quota) {
    await this.bed.api('POST', this.path('v1', 'resourcequotas'), quota);
    await until(async () => (await this.list('v1', 'resourcequotas'))[0].status.used);
  }
}
