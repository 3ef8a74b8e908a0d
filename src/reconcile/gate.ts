// Lifts the gate of pods whose migrations are done. One pass looks at one namespace.
import type { Clock } from '../basics/clock.ts';
import { WorkQueue } from '../basics/queue.ts';
import type { Cluster } from '../cluster/client.ts';
import { ignoreStatus, isConflict } from '../cluster/errors.ts';
import { follow } from '../cluster/follow.ts';
import { PODS, type Pod } from '../cluster/kinds.ts';
import { createdAt, refOf } from '../cluster/metadata.ts';
import type { Cleared } from '../gate/cleared.ts';
import { type Judged, judge, readLabelledPods } from '../gate/observe.ts';
import { carryOut } from '../gate/perform.ts';
import { cohortsOf, isGated, isLasting, templateOf, workloadOf } from '../gate/pods.ts';
import type { GateSettings } from '../gate/read-subjects.ts';
import { wordsFor } from '../gate/words.ts';
import { WAIT_FOR_LABEL } from '../migrations/model/keys.ts';
import type { Reporter } from './reporter.ts';

const DEBOUNCE_MS = 50;
/** No watch tells of a StatefulSet's rollback or of a full quota. Polls slow down as a wait goes on. */
const POLL_MS = { least: 1000, most: 5000 };
/** Events are written one by one, and more pods than this tell nobody more. */
const MAX_TOLD = 100;

export interface GateWorkerSettings extends GateSettings {
  /** Empty for the whole cluster. */
  namespaces: string[];
  cleared: Cleared;
  clock: Clock;
}

/** When a gated pod was created, and what it was last told. */
type Waiting = Map<string, { since: number; told?: string }>;

export class GateWorker {
  readonly #cluster: Cluster;
  readonly #settings: GateWorkerSettings;
  readonly #reporter: Reporter;
  readonly #signal: AbortSignal;
  readonly #queue: WorkQueue;
  /** By namespace, and then by the pod's UID. */
  readonly #waiting = new Map<string, Waiting>();

  constructor(cluster: Cluster, settings: GateWorkerSettings, reporter: Reporter, signal: AbortSignal) {
    this.#cluster = cluster.with({ signal });
    this.#settings = settings;
    this.#reporter = reporter;
    this.#signal = signal;
    const handle = (namespace: string): Promise<number | undefined> => this.#reconcile(namespace);
    const onFailure = (): void => reporter.count('failure');
    const worker = { name: 'gate', handle, concurrency: 4, maxBackoffMs: 5000, isRoutine: isConflict, onFailure };
    this.#queue = new WorkQueue(worker, reporter.log, settings.clock);
  }

  async run(): Promise<void> {
    const { namespaces } = this.#settings;
    this.#reporter.showGates(() =>
      [...this.#waiting.values()].flatMap((pods) => [...pods.values()].map(({ since }) => since)),
    );
    const watches = (namespaces.length > 0 ? namespaces : [undefined]).map((namespace) => {
      const follower = {
        kind: PODS,
        query: { namespace, labelSelector: WAIT_FOR_LABEL },
        onObject: this.#onPod.bind(this),
      };
      return follow(this.#cluster, follower, this.#reporter.log, this.#signal);
    });
    await Promise.all([this.#queue.run(this.#signal), ...watches]);
    this.#reporter.showGates(undefined);
  }

  /** Something about a migration of this namespace has changed. */
  nudge(namespace: string): void {
    if (this.#waiting.has(namespace)) this.#queue.addAfter(namespace, DEBOUNCE_MS);
  }

  #onPod(pod: Pod, seenAs: 'listed' | 'changed' | 'deleted'): void {
    // A template that runs is written down while it has pods to show that.
    const isNews =
      isGated(pod) || (seenAs !== 'deleted' && isLasting(pod) && !this.#settings.cleared.remembers(templateOf(pod)));
    if (isNews) this.#queue.addAfter(refOf(pod).namespace, DEBOUNCE_MS);
  }

  async #reconcile(namespace: string): Promise<number | undefined> {
    const [cluster, { cleared, clock }] = [this.#cluster, this.#settings];
    const [pods, recorded = new Set<string>()] = await Promise.all([
      readLabelledPods(cluster, namespace),
      cleared.read(cluster, namespace).catch(ignoreStatus(403)),
    ]);
    const cohorts = cohortsOf(pods);
    // Noted before the Jobs are read, so that a change to them from now on is a nudge.
    const waiting = this.#note(
      namespace,
      cohorts.flatMap((cohort) => cohort.pods),
    );
    const now = clock.now();
    const judged = await judge(cluster, namespace, cohorts, recorded, this.#settings, now);

    const held = new Set(judged.filter(({ decision }) => decision.do !== 'start').map(({ cohort }) => cohort.template));
    const inUse = new Set(
      pods.filter((pod) => isLasting(pod) && !(isGated(pod) && pod.metadata.deletionTimestamp)).map(templateOf),
    );
    const fresh = [...inUse].filter((template) => !held.has(template) && !recorded.has(template));
    // First, so that a leader that dies halfway leaves no template half released.
    if (fresh.length > 0) await cleared.add(cluster, namespace, fresh, inUse).catch(ignoreStatus(403));
    const results = await Promise.allSettled(judged.map((each) => this.#act(each, waiting)));
    if (waiting.size === 0) this.#waiting.delete(namespace);
    for (const result of results) if (result.status === 'rejected') throw result.reason;

    const waits = judged.flatMap(({ cohort, decision }) => {
      if (decision.do !== 'wait') return [];
      const poll = Math.min(Math.max((now - cohort.since) / 10, POLL_MS.least), POLL_MS.most);
      return 'until' in decision ? Math.min(poll, decision.until - now) : poll;
    });
    return waits.length > 0 ? Math.min(...waits) : undefined;
  }

  #note(namespace: string, gated: Pod[]): Waiting {
    const before = this.#waiting.get(namespace);
    const waiting: Waiting = new Map(
      gated.map((pod) => [pod.metadata.uid ?? '', before?.get(pod.metadata.uid ?? '') ?? { since: createdAt(pod) }]),
    );
    this.#waiting.set(namespace, waiting);
    return waiting;
  }

  async #act(judged: Judged, waiting: Waiting): Promise<void> {
    const { cohort, decision } = judged;
    const { log, events } = this.#reporter;
    await carryOut(this.#cluster, judged);
    const words = wordsFor(judged);
    for (const [index, pod] of cohort.pods.entries()) {
      const uid = pod.metadata.uid ?? '';
      const state = waiting.get(uid);
      if (state && words && state.told !== words.message && index < MAX_TOLD) {
        state.told = words.message;
        events.record({ about: { apiVersion: 'v1', kind: 'Pod', ...refOf(pod), uid }, ...words });
      }
      if (decision.do !== 'wait') waiting.delete(uid);
      if (decision.do === 'start') this.#reporter.gateLifted((this.#settings.clock.now() - createdAt(pod)) / 1000);
    }
    if (decision.do === 'wait') return;
    const about = {
      namespace: refOf(cohort.pods[0]).namespace,
      workload: workloadOf(cohort.pods[0]),
      pods: cohort.pods.length,
    };
    log[words?.type === 'Warning' ? 'warn' : 'info'](about, words?.message ?? 'lifted the gate');
  }
}
