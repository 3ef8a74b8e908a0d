import { ABSENT } from '../../src/cluster/lookup.ts';
import { controllerOf, nameOf, timestampOf, uidOf } from '../../src/cluster/metadata.ts';
import { decideGate } from '../../src/gate/decide.ts';
import { templateOf, versionsOf, withGate, withPodNote, workloadOf } from '../../src/gate/pods.ts';
import { predecessorOf, withPredecessors, withProven, withServing } from '../../src/gate/serving.ts';
import { subjectOf } from '../../src/gate/subjects.ts';
import { contentHash } from '../../src/migrations/content/hash.ts';
import { next } from '../../src/migrations/decide/next.ts';
import { stateOf } from '../../src/migrations/decide/state.ts';
import { WAIT_FOR_LABEL } from '../../src/migrations/keys.ts';
import { confirmed, declarationOf, declare, isManaged, withRequest } from '../../src/migrations/model/declared.ts';
import { endOfJob, isPaused } from '../../src/migrations/model/job.ts';
import { imagesOf } from '../../src/migrations/model/pods.ts';
import { DEFAULT_POLICY } from '../../src/migrations/model/policy.ts';
import { isRun, runOf, sealed } from '../../src/migrations/model/run.ts';
import { nextStatus } from '../../src/migrations/report/status.ts';
import { job } from './objects.ts';

const REF = { namespace: 'shop', name: 'db-migrate' };
const WORKLOAD = 'api';

export class World {
  now = Date.parse('2026-01-01T00:00:00Z');
  policy = DEFAULT_POLICY;
  jobs = [];
  pods = [];
  migration;
  script = { digest: '1', at: 0, manager: 'installer', wave: 0 };
  /** Each run that started, as `image/script`, with how it ended. */
  readonly runs = [];
  appPods = [];
  cleared = new Map();
  #uids = 0;

  get declared() {
    return this.jobs.find((each) => !isRun(each));
  }

  get live() {
    return this.pods.filter(({ status }) => status.phase === 'Running');
  }

  /** As it would come off the wire, so nothing can rest on what a process remembers. */
  snapshot() {
    const { migration, pods } = this;
    const declared = this.jobs.filter((each) => !isRun(each));
    const stored = JSON.parse(JSON.stringify({ migration, pods, declared, runs: this.jobs.filter(isRun) }));
    const { digest, ...write } = this.script;
    const read = {
      digests: { script: digest },
      problems: [],
      writes: new Map([['configmaps/script', { version: digest, ...write }]]),
    };
    const inputs = new Map(declared.map((each) => [uidOf(each), read]));
    const awaitedSince = versionsOf(this.appPods).find(({ gated }) => gated.length > 0)?.since;
    return {
      ...stored,
      ref: REF,
      now: this.now,
      sidecars: [],
      policy: this.policy,
      keepRuns: 3,
      inputs,
      helm: ABSENT,
      awaitedSince,
    };
  }

  #store(object) {
    const managedFields = [{ manager: 'installer', fieldsV1: { 'f:image': {} } }];
    const identity = {
      namespace: 'shop',
      uid: `uid-${++this.#uids}`,
      creationTimestamp: timestampOf(this.now),
      managedFields,
    };
    const stored = JSON.parse(JSON.stringify({ ...object, metadata: { ...object.metadata, ...identity }, status: {} }));
    this.jobs.push(stored);
    return stored;
  }

  #remove({ metadata: { uid } }) {
    this.jobs = this.jobs.filter((each) => uidOf(each) !== uid);
    for (const pod of this.pods.filter((each) => controllerOf(each).uid === uid || uidOf(each) === uid)) {
      if (pod.status.phase === 'Running') this.runs.find((run) => run.pod === uidOf(pod)).end = 'stopped';
      this.pods = this.pods.filter((each) => each !== pod);
    }
  }

  #note(live) {
    const earlier = this.migration?.status.replacing;
    const noted =
      earlier && (declarationOf(live).unconfirmed || earlier.uid === uidOf(live))
        ? earlier
        : { job: JSON.stringify(live), isChained: Boolean(earlier) };
    this.#write({ ...this.migration?.status, replacing: { ...noted, uid: uidOf(live), at: this.now } });
  }

  #write(status) {
    this.migration = { metadata: { ...REF, uid: this.migration?.metadata.uid ?? `uid-${++this.#uids}` }, status };
  }

  /** `fate` is what becomes of the user's own write once the review has done its part. */
  deploy(options, fate: 'stored' | 'refused' | 'cut off' = 'stored') {
    const [old, manifest] = [this.declared, job(options)];
    const isSame = old && contentHash(old) === contentHash(manifest);
    if (isSame) return void (fate === 'stored' && Object.assign(old, confirmed(old)));
    if (old) {
      this.#note(old);
      this.#remove(old);
    }
    if (fate !== 'cut off')
      this.#store(declare(manifest, REF.name, fate === 'refused' ? { unconfirmed: { at: this.now } } : {}));
  }

  deleteJob() {
    if (!this.declared) return;
    if (this.migration) this.migration.status.replacing = undefined;
    this.#remove(this.declared);
  }

  request(verb: 'rerun' | 'skip') {
    const { state } = stateOf(this.snapshot());
    if (this.declared && state.is !== 'Unconfirmed')
      Object.assign(this.declared, withRequest(this.declared, { do: verb, id: `request-${++this.#uids}` }));
  }

  /** Every object comes back without its identity, its owners and its status. `isReviewed` says whether jobgate is up. */
  restore(isReviewed: boolean) {
    const backup = this.jobs.filter((each) => !declarationOf(each).unconfirmed);
    for (const each of this.jobs) this.#remove(each);
    this.migration = undefined;
    for (const each of backup) {
      const copy = { ...each, metadata: { ...each.metadata, ownerReferences: undefined } };
      if (isRun(each)) this.#store(isReviewed ? sealed(copy) : copy);
      else this.#store(isReviewed ? declare(copy, REF.name, {}) : copy);
    }
    this.controlJobs();
  }

  /** What the Job controller does: it gives a pod to each Job of its own that may have one. */
  controlJobs() {
    for (const run of this.jobs.filter((each) => !isManaged(each) && !isPaused(each) && !each.status.startTime)) {
      run.status = { startTime: timestampOf(this.now), active: 1 };
      const metadata = {
        ...run.spec.template.metadata,
        name: nameOf(run),
        uid: `uid-${++this.#uids}`,
        ownerReferences: [{ uid: uidOf(run), controller: true }],
      };
      const status = { phase: 'Running', containerStatuses: [{ name: 'migrate', state: { running: {} } }] };
      this.pods.push(structuredClone({ metadata, spec: run.spec.template.spec, status }));
      const [image] = imagesOf(run);
      this.runs.push({ pod: metadata.uid, image, script: this.script.digest, beside: this.live.length - 1 });
    }
  }

  finish(result: 'Succeeded' | 'Failed') {
    for (const pod of this.live) {
      const state = { terminated: { exitCode: result === 'Failed' ? 1 : 0 } };
      pod.status = { phase: result, containerStatuses: [{ name: 'migrate', state }] };
      this.runs.find((run) => run.pod === uidOf(pod)).end = result;
      this.#end(
        this.jobs.find((each) => uidOf(each) === controllerOf(pod).uid),
        result,
      );
    }
  }

  #end(run, result) {
    const condition = {
      type: result === 'Failed' ? 'Failed' : 'Complete',
      status: 'True',
      lastTransitionTime: timestampOf(this.now),
    };
    run.status = { startTime: run.status.startTime, [result.toLowerCase()]: 1, conditions: [condition] };
  }

  /** One look by the leader, which dies after this many of its actions. Gives whether it had anything to do. */
  lead(actionsLeft = Number.POSITIVE_INFINITY): boolean {
    const snapshot = this.snapshot();
    const assessment = stateOf(snapshot);
    const plan = next(assessment, snapshot);
    if (this.migration || assessment.declared.length > 0) this.#write(nextStatus(assessment, plan, snapshot));
    const actions = plan.actions.filter((action) => action.do !== 'Wait');
    for (const action of actions.slice(0, actionsLeft)) this.#act(action);
    this.controlJobs();
    return actions.length > 0;
  }

  #act(action) {
    const find = (object) => [...this.jobs, ...this.pods].find((each) => uidOf(each) === uidOf(object));
    const old = action.old ?? action.unconfirmed;
    if (old && action.job) this.#note(find(old));
    if (old) this.#remove(old);
    if (action.job && /Renew|Restore/.test(action.do)) this.#store(action.job);
    if (action.do === 'StartRun') this.#store(runOf(action.job, `run-${this.#uids}`, action.note));
    if (action.do === 'Edit')
      Object.assign(find(action.object) ?? {}, { metadata: action.edited.metadata, spec: action.edited.spec });
    if (action.do === 'Delete') this.#remove(action.object);
    if (action.do === 'CopyStatus') {
      if (endOfJob(find(action.job))) throw new Error('a declared Job ended twice');
      find(action.job).status = action.status;
    }
    if (action.do === 'FinishRun') {
      for (const pod of this.live.filter((each) => controllerOf(each).uid === uidOf(action.run))) this.#remove(pod);
      this.#end(find(action.run), action.isSuccess ? 'Succeeded' : 'Failed');
    }
  }

  /** The leader looks until nothing is left to do, and lets the time pass that it waits for. */
  settle() {
    for (const _ of [1, 2, 3]) {
      for (let looks = 0; this.lead(); looks++) if (looks > 20) throw new Error('the leader never comes to rest');
      this.now += 10_000;
    }
  }

  /** A ReplicaSet's pod, as the gate's webhook admits it if jobgate is up. Gives whether it is gated. */
  addAppPod(image: string, isReviewed = true): boolean {
    const hash = image.replace(':', '');
    const metadata = {
      namespace: 'shop',
      uid: `uid-${++this.#uids}`,
      creationTimestamp: timestampOf(this.now),
      labels: { [WAIT_FOR_LABEL]: REF.name, 'pod-template-hash': hash },
      ownerReferences: [{ kind: 'ReplicaSet', name: `${WORKLOAD}-${hash}`, uid: hash, controller: true }],
    };
    const pod = { metadata, spec: { containers: [{ image }] } };
    const isHeld = isReviewed && !this.cleared.has(templateOf(pod));
    this.appPods.push(isHeld ? withGate(withPodNote(pod, predecessorOf(workloadOf(pod), this.cleared))) : pod);
    return isHeld;
  }

  /** One look by the gate's worker. Gives the images whose gates it lifted on a verdict. */
  leadGate(): string[] {
    const versions = withPredecessors(versionsOf(this.appPods), this.cleared);
    const cleared = withServing(this.cleared, versions, this.now);
    const snapshot = this.snapshot();
    const subjects = [subjectOf(stateOf(snapshot), snapshot)].filter(Boolean);
    const open = versions.filter(({ template }) => cleared.get(template)?.isUnproven ?? !cleared.has(template));
    const proven = open.filter((version) => decideGate(version, subjects, this.now).do === 'start');
    this.cleared = withProven(cleared, proven, versions, subjects, this.now);
    for (const pod of this.appPods)
      if (this.cleared.has(templateOf(pod))) pod.spec = { ...pod.spec, schedulingGates: undefined };
    return proven
      .filter(({ gated, template }) => gated.length > 0 && !cleared.has(template))
      .map(({ marks: [image] }) => image);
  }
}
