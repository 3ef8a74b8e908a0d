// Lifts the gate of pods whose migrations are done, and reports versions that run without theirs. One pass looks at one
// namespace.
import type { Grants } from '../admission/grants.ts';
import type { WorkQueue } from '../basics/queue.ts';
import type { Cluster } from '../cluster/client.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { follow } from '../cluster/follow.ts';
import { metadataOf, PODS, type Pod } from '../cluster/kinds.ts';
import { createdAt, type KubeObject, type NamespacedRef, nameOf, refOf, uidOf } from '../cluster/metadata.ts';
import { readClearances, writeClearances } from '../gate/cleared.ts';
import { isAhead } from '../gate/decide.ts';
import { type Judged, judge } from '../gate/observe.ts';
import { carryOut } from '../gate/perform.ts';
import { isLasting, versionsOf } from '../gate/pods.ts';
import { readLabelledPods } from '../gate/read-subjects.ts';
import { withPredecessors, withProven, withServing } from '../gate/serving.ts';
import { wordsFor } from '../gate/words.ts';
import type { MigrationSettings } from '../migrations/io/settings.ts';
import { RUN_LABEL, WAIT_FOR_LABEL } from '../migrations/keys.ts';
import { MIGRATION_RESOURCES, statusOf } from '../migrations/model/migration.ts';
import { leaderQueue, type Reporter } from './reporter.ts';

const DEBOUNCE_MS = 30;
/** No watch tells of a StatefulSet's rollback or of a hook. Polls slow down as a wait goes on. */
const POLL_MS = { least: 1000, most: 5000, unproven: 30_000 };
/** Events are written one by one, and more pods than this tell nobody more. */
const MAX_TOLD = 100;

export interface GateWorkerSettings extends MigrationSettings {
  /** Empty for the whole cluster. */
  namespaces: string[];
  /** jobgate's own namespace. */
  home: string;
  grants?: Grants;
}

/** What the last pass over a namespace left, for the metrics and so that nothing is said twice. */
interface Memo {
  /** By the UID of each gated pod. */
  waiting: Map<string, { since: number; isTrouble?: boolean; told?: string }>;
  /** How many workloads run a version whose content has not succeeded. */
  ahead: number;
}

export class GateWorker {
  readonly #cluster: Cluster;
  readonly #settings: GateWorkerSettings;
  readonly #reporter: Reporter;
  readonly #signal: AbortSignal;
  /** Asks for a look at a migration. */
  readonly #onDue: (migration: NamespacedRef) => void;
  readonly #queue: WorkQueue;
  /** Of the namespaces in which something waits, or runs unproven. */
  readonly #memos = new Map<string, Memo>();

  constructor(
    cluster: Cluster,
    settings: GateWorkerSettings,
    reporter: Reporter,
    signal: AbortSignal,
    onDue: (migration: NamespacedRef) => void,
  ) {
    this.#cluster = cluster.with({ signal });
    this.#settings = settings;
    this.#reporter = reporter;
    this.#signal = signal;
    this.#onDue = onDue;
    const handle = (namespace: string): Promise<number | undefined> => this.#reconcile(namespace);
    this.#queue = leaderQueue({ name: 'gate', handle, concurrency: 4, maxBackoffMs: 5000 }, reporter);
  }

  async run(): Promise<void> {
    const { namespaces } = this.#settings;
    this.#reporter.showGates(() => {
      const memos = [...this.#memos.values()];
      return {
        pods: memos.flatMap(({ waiting }) => [...waiting.values()]),
        ahead: memos.reduce((sum, { ahead }) => sum + ahead, 0),
      };
    });
    const onObject = (pod: KubeObject): void => this.#queue.addAfter(refOf(pod).namespace, DEBOUNCE_MS);
    const watches = (namespaces.length > 0 ? namespaces : [undefined]).map((namespace) => {
      const query = { namespace, labelSelector: `${WAIT_FOR_LABEL},!${RUN_LABEL}` };
      return follow(this.#cluster, { kind: metadataOf(PODS), query, onObject }, this.#reporter.log, this.#signal);
    });
    await Promise.all([this.#queue.run(this.#signal), ...watches]);
    this.#reporter.showGates(undefined);
  }

  /** Something about a migration of this namespace has changed. */
  nudge(namespace: string, isReported = false): void {
    if (isReported && !this.#memos.has(namespace)) this.#memos.set(namespace, { waiting: new Map(), ahead: 1 });
    if (this.#memos.has(namespace)) this.#queue.addAfter(namespace, DEBOUNCE_MS);
  }

  async #reconcile(namespace: string): Promise<number | undefined> {
    const [cluster, { home, grants }] = [this.#cluster, this.#settings];
    if (grants?.has(namespace) === false) return void this.#memos.delete(namespace);
    const [pods, stored] = await Promise.all([
      readLabelledPods(cluster, namespace),
      readClearances(cluster, home, namespace).catch(ignoreStatus(403)),
    ]);
    const versions = withPredecessors(versionsOf(pods), stored?.cleared ?? new Map());
    const cleared = withServing(stored?.cleared ?? new Map(), versions, Date.now());
    const open = versions.filter(({ template, gated, first }) =>
      cleared.has(template) ? cleared.get(template)?.isUnproven : gated.length > 0 || isLasting(first),
    );
    // Noted before the migrations are read, so that a change to them from now on is a nudge.
    const memo = this.#memos.get(namespace) ?? { waiting: new Map(), ahead: 0 };
    this.#memos.set(namespace, memo);

    const { judged, found } = await judge(cluster, namespace, open, this.#settings);
    const proven = judged.filter(({ decision }) => decision.do === 'start').map(({ version }) => version);
    const subjects = found.map(({ subject }) => subject);
    // First, so that a leader that dies halfway leaves no version half released.
    if (stored)
      await writeClearances(
        cluster,
        home,
        namespace,
        stored,
        withProven(cleared, proven, versions, subjects, Date.now()),
      );
    const gates = versions
      .filter(({ gated }) => gated.length > 0)
      .map(
        (version): Judged =>
          (!cleared.has(version.template) && judged.find((each) => each.version === version)) || {
            version,
            decision: { do: 'start' },
          },
      );
    await Promise.all(gates.map((each) => carryOut(cluster, each)));
    memo.waiting = new Map(gates.flatMap((each) => this.#tell(each, memo)));

    for (const { snapshot, assessment } of found)
      if (snapshot && assessment?.state.is === 'Due') this.#onDue(snapshot.ref);
    const ahead = judged.filter(
      ({ version, decision }) =>
        version.running.length > 0 && isAhead({ ...version, since: createdAt(version.running[0] as Pod) }, decision),
    );
    if (ahead.length + memo.ahead > 0) await this.#report(namespace, ahead);
    memo.ahead = new Set(ahead.map(({ version }) => version.workload)).size;

    const waits = judged.flatMap(({ version, decision }) => {
      if (decision.do !== 'wait') return [];
      if (decision.for === 'a guess') return decision.until - Date.now();
      return version.gated.length === 0
        ? POLL_MS.unproven
        : Math.min(Math.max((Date.now() - version.since) / 10, POLL_MS.least), POLL_MS.most);
    });
    if (waits.length > 0) return Math.min(...waits);
    this.#memos.delete(namespace);
    return undefined;
  }

  /** Gives the pods that go on waiting. */
  #tell(judged: Judged, { waiting }: Memo): [string, { since: number; isTrouble: boolean; told?: string }][] {
    const { version, decision } = judged;
    const { log, events } = this.#reporter;
    const words = wordsFor(judged, Date.now());
    const told = words && `${words.reason} ${words.message}`;
    for (const pod of version.gated.slice(0, MAX_TOLD)) {
      const about = { apiVersion: 'v1', kind: 'Pod', ...refOf(pod), uid: uidOf(pod) };
      if (words && waiting.get(about.uid)?.told !== told) events.record({ about, ...words });
    }
    if (decision.do === 'wait')
      return version.gated.map((pod) => [
        uidOf(pod),
        { since: createdAt(pod), isTrouble: words?.type === 'Warning', told },
      ]);
    for (const pod of decision.do === 'start' ? version.gated : [])
      this.#reporter.gateLifted((Date.now() - createdAt(pod)) / 1000);
    log.info(
      { namespace: refOf(version.first).namespace, workload: version.workload, pods: version.gated.length },
      words?.message ?? 'lifted the gate',
    );
    return [];
  }

  /** Notes on each Migration the workloads that run without it. The condition and the Event follow from that. */
  async #report(namespace: string, judged: Judged[]): Promise<void> {
    for (const migration of await this.#cluster.list(MIGRATION_RESOURCES, { namespace })) {
      const own = judged.filter(({ decision }) => 'on' in decision && decision.on.names[0] === nameOf(migration));
      const ahead = [...new Set(own.map(({ version }) => version.workload))].sort();
      if (String(ahead) === String(statusOf(migration).ahead ?? [])) continue;
      await this.#cluster.patch(MIGRATION_RESOURCES, migration, {
        status: { ahead: ahead.length > 0 ? ahead : null, settled: null },
      });
      this.#onDue(refOf(migration));
    }
  }
}
