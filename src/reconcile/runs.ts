// Watches Jobs, pods, inputs and releases. A watch only queues a migration or a namespace, so what fails is retried.
import type { Grants } from '../admission/grants.ts';
import { causeOf } from '../basics/errors.ts';
import { backoffMs, pause } from '../basics/pause.ts';
import type { WorkQueue } from '../basics/queue.ts';
import type { StringMap } from '../basics/wire.ts';
import type { Cluster, Query } from '../cluster/client.ts';
import { type Follower, follow } from '../cluster/follow.ts';
import { CONFIG_MAPS, JOBS, type Kind, metadataOf, NAMESPACES, PODS, SECRETS } from '../cluster/kinds.ts';
import {
  controllerOf,
  formatRef,
  type KubeObject,
  labelOf,
  type NamespacedRef,
  nameOf,
  parseRef,
  refOf,
} from '../cluster/metadata.ts';
import { recordOf } from '../helm/records.ts';
import { NAME_LABEL } from '../migrations/keys.ts';
import { migrationOf } from '../migrations/model/declared.ts';
import { durationOf, MIGRATION_RESOURCES, type MigrationStatus, statusOf } from '../migrations/model/migration.ts';
import { isJobName } from '../migrations/model/name.ts';
import { type Deed, noticeOf } from '../migrations/report/events.ts';
import { addToFingerprint, releasePath, releaseVersion } from '../migrations/report/status.ts';
import { convert } from '../migrations/upgrade/convert.ts';
import { isOldForm } from '../migrations/upgrade/old-forms.ts';
import { type ReconcileSettings, reconcile } from './migration.ts';
import { endedBetween, newsBetween, standingOf } from './news.ts';
import { leaderQueue, type Reporter, type Standing } from './reporter.ts';
import { watchSources } from './sources.ts';

/** A Job changes several times in quick succession. */
const DEBOUNCE_MS = 20;
/** A look spends most of its time waiting for lists. */
const CONCURRENCY = 16;
const SWEEP_MS = 20;

export interface RunSettings extends ReconcileSettings {
  /** Empty for the whole cluster. */
  namespaces: string[];
  /** If jobgate binds its own role, it acts only where it holds that. */
  grants?: Grants;
  watchesInputs: boolean;
}

/** Enough to tell whether a migration needs a look. No decision rests on it. */
interface Memo {
  settled?: string;
  standing?: Standing;
  name?: string;
  versions?: StringMap;
  /** Its release's records lie where jobgate may not read. */
  isBlind?: boolean;
}

export class RunWorker {
  readonly #cluster: Cluster;
  readonly #settings: RunSettings;
  readonly #reporter: Reporter;
  readonly #signal: AbortSignal;
  /** Is told of each namespace in which a migration has moved on. */
  readonly #onChange: (namespace: string, isAhead: boolean) => void;
  readonly #queue: WorkQueue;
  /** By namespace, and then by name. */
  readonly #memos = new Map<string, Map<string, Memo>>();
  /** The namespaces that have a migration of each release, whose records may lie elsewhere. */
  readonly #releases = new Map<string, string[]>();
  /** Work that nothing is waiting for. It is queued only while there is nothing else to do. */
  readonly #unhurried = new Set<string>();
  readonly #unconverted = new Set<string>();

  constructor(
    cluster: Cluster,
    settings: RunSettings,
    reporter: Reporter,
    signal: AbortSignal,
    onChange: (namespace: string, isAhead: boolean) => void,
  ) {
    this.#cluster = cluster.with({ signal });
    this.#settings = settings;
    this.#reporter = reporter;
    this.#signal = signal;
    this.#onChange = onChange;
    const handle = (key: string): Promise<number | undefined> => this.#reconcile(key);
    this.#queue = leaderQueue({ name: 'runs', handle, concurrency: CONCURRENCY, maxBackoffMs: 10_000 }, reporter);
  }

  async run(): Promise<void> {
    const { namespaces, grants } = this.#settings;
    const onGranted = (namespace: string): void => this.#onGranted(namespace);
    grants?.on('granted', onGranted);
    this.#reporter.showMigrations(() =>
      [...this.#memos.values()].flatMap((memos) => [...memos.values()].flatMap(({ standing }) => standing ?? [])),
    );
    const scopes = namespaces.length > 0 ? namespaces : [undefined];
    await Promise.all([
      this.#queue.run(this.#signal),
      this.#sweep(),
      ...scopes.map((namespace) => this.#watch(namespace)),
    ]);
    grants?.off('granted', onGranted);
    this.#reporter.showMigrations(undefined);
  }

  nudge(ref: NamespacedRef): void {
    this.#unhurried.delete(formatRef(ref));
    this.#queue.addAfter(formatRef(ref), DEBOUNCE_MS);
  }

  async #reconcile(key: string): Promise<number | undefined> {
    const ref = parseRef(key);
    if (!ref) return void (await this.#survey(key));
    if (this.#settings.grants?.has(ref.namespace) === false) return void this.#remember(ref, undefined);
    if (this.#unconverted.has(key)) await convert(this.#cluster, ref, this.#settings);
    this.#unconverted.delete(key);
    return reconcile(this.#cluster, ref, this.#settings, {
      tell: (deed) => this.#tell(ref, deed),
      recorded: (before, after) => this.#recorded(ref, before, after),
    });
  }

  #tell(ref: NamespacedRef, deed: Deed): void {
    const { log, events, count } = this.#reporter;
    const name = this.#memos.get(ref.namespace)?.get(ref.name)?.name;
    log[deed.type === 'Warning' ? 'warn' : 'info']({ namespace: ref.namespace, migration: ref.name }, deed.message);
    events.record(
      noticeOf(ref, { job: name && deed.reason !== 'MigrationRemoved' ? { metadata: { name } } : undefined, ...deed }),
    );
    if (deed.reason === 'MigrationStarted') count('run_released');
    if (deed.reason === 'MigrationRemoved') count('run_removed');
  }

  #recorded(ref: NamespacedRef, before: MigrationStatus, after: MigrationStatus | undefined): void {
    this.#remember(ref, after);
    this.#onChange(ref.namespace, false);
    if (!after) return;
    for (const deed of newsBetween(before, after)) this.#tell(ref, deed);
    const ended = endedBetween(before, after);
    for (const entry of ended) this.#reporter.runEnded(entry.result ?? 'Unknown', durationOf(entry));
    // Another migration may be waiting for this one.
    for (const [name, { standing }] of ended.length > 0 ? (this.#memos.get(ref.namespace) ?? []) : []) {
      if (standing?.phase === 'Queued') this.nudge({ ...ref, name });
    }
  }

  #remember({ namespace, name }: NamespacedRef, status: MigrationStatus | undefined): void {
    const memos = this.#memos.get(namespace) ?? new Map<string, Memo>();
    const { release, versions, name: declared } = status?.observed ?? {};
    if (status)
      memos.set(name, {
        settled: status.settled,
        standing: standingOf(status),
        versions,
        isBlind: status.conditions?.some(({ type }) => type === 'RecordsUnread'),
        name: declared === name ? name : declared,
      });
    else memos.delete(name);
    if (memos.size > 0) this.#memos.set(namespace, memos);
    else this.#memos.delete(namespace);
    const homes = release && !release.startsWith(`${namespace}/`) && (this.#releases.get(release) ?? []);
    if (homes && !homes.includes(namespace)) this.#releases.set(release, [...homes, namespace]);
  }

  async #sweep(): Promise<void> {
    for (; !this.#signal.aborted; await pause(this.#unhurried.size > 0 ? SWEEP_MS : 250, this.#signal)) {
      for (const key of this.#unhurried) {
        if (this.#queue.size >= CONCURRENCY / 2) break;
        this.#unhurried.delete(key);
        this.#queue.add(key);
      }
    }
  }

  #follow(kind: Kind, query: Query, onObject: Follower<KubeObject>['onObject'], onListed?: () => void): Promise<void> {
    return follow(
      this.#cluster,
      { kind: metadataOf(kind), query, onObject, onListed },
      this.#reporter.log,
      this.#signal,
    );
  }

  /** The Migrations come first, since they say what has changed while nobody led. */
  async #watch(namespace: string | undefined): Promise<void> {
    await this.#recall(namespace);
    const others: Promise<void>[] = [];
    let sums = new Map<string, number>();
    const onJob = (job: KubeObject, seenAs: string): void => {
      const key = this.#onJob(job, seenAs === 'listed');
      if (key && seenAs === 'listed') sums.set(key, addToFingerprint(sums.get(key) ?? 0, job));
    };
    await this.#follow(JOBS, { namespace }, onJob, () => {
      this.#queueChanged(namespace, sums);
      sums = new Map();
      if (others.length === 0) others.push(...this.#watchSurroundings(namespace));
    });
    await Promise.all(others);
  }

  async #recall(namespace: string | undefined): Promise<void> {
    for (let failures = 0; !this.#signal.aborted; await pause(backoffMs(failures++, 15_000), this.#signal)) {
      try {
        for await (const migration of this.#cluster.each(MIGRATION_RESOURCES, { namespace })) {
          this.#remember(refOf(migration), statusOf(migration));
          if (statusOf(migration).ahead) this.#onChange(refOf(migration).namespace, true);
        }
        return;
      } catch (error) {
        if (failures === 0)
          this.#reporter.log.warn({ cause: causeOf(error) }, 'cannot list the Migrations, so no run starts');
      }
    }
  }

  /** Gives the key of the migration that the Job is filed under. */
  #onJob(job: KubeObject, isListed: boolean): string | undefined {
    const ref = { ...refOf(job), name: migrationOf(job) };
    if (isOldForm(job)) this.#unconverted.add(formatRef(ref));
    const isFiled = labelOf(job, NAME_LABEL) !== undefined;
    if (isFiled && !isListed) this.nudge(ref);
    if (isFiled || controllerOf(job) || !isJobName(ref.name)) return isFiled ? formatRef(ref) : undefined;
    // A plain Job may be a migration from an outage, which a run must not start beside.
    if (this.#memos.get(ref.namespace)?.has(ref.name)) this.nudge(ref);
    else void this.#mayAdopt(ref.namespace).then((may) => may && this.#unhurried.add(formatRef(ref)));
    return undefined;
  }

  /** This only spares the queue work, so no answer counts as yes. */
  #mayAdopt(namespace: string): Promise<boolean> {
    return this.#settings.adopts(this.#cluster, namespace).catch(() => true);
  }

  /** Finds the Jobs that were passed over while their namespace was not jobgate's. */
  async #survey(namespace: string): Promise<void> {
    for await (const job of this.#cluster.each(metadataOf(JOBS), { namespace }))
      if (!this.#memos.get(namespace)?.has(migrationOf(job))) this.#onJob(job, false);
  }

  /** A migration that was settled, and whose Jobs are as they were, needs no look. */
  #queueChanged(scope: string | undefined, sums: Map<string, number>): void {
    for (const [namespace, memos] of this.#memos) {
      for (const [name, { settled, standing }] of scope === undefined || scope === namespace ? memos : []) {
        const key = formatRef({ namespace, name });
        const isUnfinished = /^(Queued|Starting|Running|Terminating)$/.test(standing?.phase ?? '');
        if (isUnfinished) this.nudge({ namespace, name });
        else if (settled !== String(sums.get(key))) this.#unhurried.add(key);
        sums.delete(key);
      }
    }
    // Those that have no Migration yet were written while nobody led.
    for (const key of sums.keys()) this.#unconverted.has(key) ? this.#unhurried.add(key) : this.#queue.add(key);
  }

  #watchSurroundings(namespace: string | undefined): Promise<void>[] {
    const onPod = (pod: KubeObject, seenAs: string): void => {
      const ref = { ...refOf(pod), name: migrationOf(pod) };
      if (isOldForm(pod)) this.#unconverted.add(formatRef(ref));
      if (seenAs !== 'listed' || isOldForm(pod)) this.nudge(ref);
    };
    const { watchesInputs, readsSecrets, grants } = this.#settings;
    const kinds = watchesInputs ? [CONFIG_MAPS, ...(readsSecrets ? [SECRETS] : [])] : [];
    return [
      this.#follow(PODS, { namespace, labelSelector: NAME_LABEL }, onPod),
      this.#follow(NAMESPACES, { fieldSelector: namespace && `metadata.name=${namespace}` }, (changed, seenAs) => {
        if (seenAs === 'changed') this.#onNamespace(nameOf(changed));
      }),
      watchSources(
        this.#cluster,
        { kinds, places: grants ?? [namespace], onObject: (...seen) => this.#onSource(...seen) },
        this.#reporter.log,
        this.#signal,
      ),
    ];
  }

  #onGranted(namespace: string): void {
    this.#onChange(namespace, true);
    this.#queue.add(namespace);
    for (const [other, memos] of this.#memos)
      for (const [name, { isBlind }] of memos) if (isBlind) this.#unhurried.add(formatRef({ namespace: other, name }));
  }

  /** Its policies may have changed, or it may just have been enabled. */
  #onNamespace(namespace: string): void {
    for (const name of this.#memos.get(namespace)?.keys() ?? []) this.#unhurried.add(formatRef({ namespace, name }));
    void this.#mayAdopt(namespace).then((may) => may && this.#queue.add(namespace));
  }

  /** An input, or a record of a Helm release. */
  #onSource({ plural }: Kind, object: KubeObject, seenAs: string): void {
    const record = recordOf(object);
    if (record?.status === 'superseded') return;
    const path = record ? releasePath(record.release) : `${plural}/${nameOf(object)}`;
    const version = record ? releaseVersion(record) : object.metadata.resourceVersion;
    const elsewhere = (record && this.#releases.get(formatRef(record.release))) ?? [];
    for (const namespace of [refOf(object).namespace, ...elsewhere]) {
      if (record) this.#onChange(namespace, false);
      for (const [name, { versions }] of this.#memos.get(namespace) ?? []) {
        const seen = versions?.[path];
        const isOlder = record && seenAs === 'listed' && record.revision < Number.parseInt(seen ?? '', 10);
        if (seen !== undefined && !isOlder && (seen !== version || seenAs === 'deleted'))
          this.nudge({ namespace, name });
      }
    }
  }
}
