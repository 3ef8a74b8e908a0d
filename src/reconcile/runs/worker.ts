import { pause } from '../../basics/pause.ts';
import { WorkQueue } from '../../basics/queue.ts';
import type { Cluster } from '../../cluster/client.ts';
import { isConflict } from '../../cluster/errors.ts';
import { type Follower, follow } from '../../cluster/follow.ts';
import { CONFIG_MAPS, JOBS, type Job, type Kind, metadataOf, NAMESPACES, PODS, SECRETS } from '../../cluster/kinds.ts';
import { formatRef, type KubeObject, labelOf, nameOf, parseRef, refOf } from '../../cluster/metadata.ts';
import { selectorFor } from '../../cluster/selectors.ts';
import { owningRelease, RECORD_LABELS, RECORD_METADATA, recordOf } from '../../helm/records.ts';
import { decode } from '../../migrations/model/codec.ts';
import { configMapsOf, secretsOf } from '../../migrations/model/content/inputs.ts';
import { endOfJob } from '../../migrations/model/job.ts';
import { MIGRATION_NAME_LABEL, NAME_LABEL } from '../../migrations/model/keys.ts';
import { MIGRATION_RESOURCES, statusOf } from '../../migrations/report/migration.ts';
import { addToFingerprint } from '../../migrations/report/status.ts';
import type { Reporter } from '../reporter.ts';
import { type Memo, Memory, standingOf } from './memory.ts';
import { reconcile } from './reconcile.ts';
import type { RunSettings } from './surroundings.ts';

/** A Job changes several times in quick succession. */
const DEBOUNCE_MS = 100;
/** Installers write a ConfigMap just before its Job, which should not be reported as stale in between. */
const INPUT_DELAY_MS = 2000;
/** The pace of work that nothing is waiting for, so that a restart does not flood the API server. */
const SWEEP_PAUSE_MS = 50;
/** A leader that steps down has this long to record the Jobs that only it has seen. */
const PARTING_MS = 1500;
/** A name that has lost its Job is remembered for the sake of its last pods, which nothing labels. */
const MAX_NAMES = 3;

/** Watches Jobs, orphans and releases, and reconciles a migration whenever any of them changes. */
export class RunWorker {
  readonly #cluster: Cluster;
  readonly #settings: RunSettings;
  readonly #reporter: Reporter;
  readonly #signal: AbortSignal;
  /** Is told of each namespace in which a migration may have moved on. */
  readonly #onChange: (namespace: string) => void;
  readonly #queue: WorkQueue;
  readonly #memory: Memory;
  readonly #unhurried = new Set<string>();
  readonly #watches: Promise<void>[] = [];
  /** The migrations with a departed Job that no reconcile has seen yet. */
  readonly #unrecorded = new Set<string>();
  readonly #watchedInputs = new Set<Kind>();

  constructor(
    cluster: Cluster,
    settings: RunSettings,
    reporter: Reporter,
    signal: AbortSignal,
    onChange: (namespace: string) => void,
  ) {
    this.#onChange = onChange;
    this.#cluster = cluster;
    this.#settings = settings;
    this.#reporter = reporter;
    this.#signal = signal;
    this.#memory = new Memory(settings.clock);
    const handle = (key: string): Promise<number | undefined> => this.#reconcile(cluster.with({ signal }), key);
    const onFailure = (): void => reporter.count('failure');
    const worker = { name: 'runs', handle, concurrency: 4, maxBackoffMs: 10_000, isRoutine: isConflict, onFailure };
    this.#queue = new WorkQueue(worker, reporter.log, settings.clock);
  }

  async run(): Promise<void> {
    this.#reporter.showMigrations(() => this.#memory.standings());
    await Promise.all([
      this.#queue.run(this.#signal),
      this.#sweep(),
      ...this.#scopes().map((each) => this.#watch(each)),
    ]);
    await Promise.all(this.#watches);
    const parting = this.#cluster.within(PARTING_MS);
    await Promise.allSettled([...this.#unrecorded].slice(0, 20).map((key) => this.#reconcile(parting, key)));
    this.#reporter.showMigrations(undefined);
  }

  #scopes(): (string | undefined)[] {
    return this.#settings.namespaces.length > 0 ? this.#settings.namespaces : [undefined];
  }

  async #reconcile(cluster: Cluster, key: string): Promise<number | undefined> {
    const ref = parseRef(key);
    if (!ref) return undefined;
    const hadUnrecorded = this.#unrecorded.delete(key);
    try {
      const { again, counts } = await reconcile(cluster, ref, this.#memory, this.#settings, this.#reporter);
      if (counts) this.#watchInputs(CONFIG_MAPS);
      if (counts === 'All' && this.#settings.readsRecords) this.#watchInputs(SECRETS);
      return again;
    } catch (error) {
      if (hadUnrecorded) this.#unrecorded.add(key);
      throw error;
    }
  }

  async #sweep(): Promise<void> {
    for (
      ;
      !this.#signal.aborted;
      await pause(this.#unhurried.size > 0 ? SWEEP_PAUSE_MS : 500, this.#signal, this.#settings.clock)
    ) {
      const [key] = this.#unhurried;
      if (key !== undefined && this.#unhurried.delete(key)) this.#queue.add(key);
    }
  }

  #follow<T extends KubeObject>(follower: Follower<T>): void {
    this.#watches.push(follow(this.#cluster, follower, this.#reporter.log, this.#signal));
  }

  #soon(key: string): void {
    this.#queue.addAfter(key, DEBOUNCE_MS);
    this.#onChange(parseRef(key)?.namespace ?? '');
  }

  *#memosIn(namespace: string | undefined): Generator<[string, Memo]> {
    for (const entry of this.#memory.memos) if (!namespace || entry[0].startsWith(`${namespace}/`)) yield entry;
  }

  async #watch(namespace: string | undefined): Promise<void> {
    if (this.#settings.tidies) await this.#recall(namespace);
    let fingerprints = new Map<string, number>();
    let isFirstList = true;
    this.#follow({
      kind: JOBS,
      query: { namespace, labelSelector: NAME_LABEL },
      onObject: (job, seenAs) => {
        const key = this.#onJob(job, seenAs);
        if (key && seenAs === 'listed') fingerprints.set(key, addToFingerprint(fingerprints.get(key) ?? 0, job));
      },
      onListed: () => {
        for (const [key, { settled }] of this.#settings.tidies ? this.#memosIn(namespace) : []) {
          if (settled !== String(fingerprints.get(key) ?? 0)) this.#unhurried.add(key);
        }
        fingerprints = new Map();
        // The other watches ask which migrations exist, so they start once that is known.
        if (isFirstList) this.#watchSurroundings(namespace);
        isFirstList = false;
      },
    });
  }

  /** Reads what the last leader recorded. Without it, every migration is simply looked at again. */
  async #recall(namespace: string | undefined): Promise<void> {
    try {
      for await (const migration of this.#cluster
        .with({ signal: this.#signal })
        .each(MIGRATION_RESOURCES, { namespace })) {
        const status = statusOf(migration);
        // One without Jobs is looked at again, so that it is removed when its time is up.
        const settled = status.goneAt ? undefined : status.settled;
        Object.assign(this.#memory.memo(formatRef(refOf(migration))), {
          settled,
          standing: standingOf(status),
          ...(status.goneAt && { release: status.history?.[0]?.release }),
        });
      }
    } catch {
      this.#reporter.log.info('the Migration resource cannot be listed, so every migration is looked at again');
    }
  }

  #onJob(job: Job, seenAs: 'listed' | 'changed' | 'deleted'): string | undefined {
    const name = labelOf(job, NAME_LABEL) ?? '';
    const { isRenamed, stamp } = decode(job);
    if (!isRenamed && nameOf(job) !== name) return undefined;
    const key = this.#keyOf(job);
    const memo = this.#memory.memo(key);
    const uid = job.metadata.uid ?? '';
    // These lists are kept for every migration, and a spread would give each of them room for 17 items.
    if (seenAs === 'changed' && !memo.uids?.includes(uid)) memo.arrivals = [uid].concat(memo.arrivals ?? []);
    if (seenAs === 'deleted') memo.arrivals = memo.arrivals?.filter((each) => each !== uid);
    memo.sightings = (memo.sightings ?? 0) + 1;
    const others = (memo.uids ?? []).filter((each) => each !== uid);
    memo.uids = seenAs === 'deleted' ? others : [uid].concat(others);
    if (stamp && (formatRef(stamp.release) !== memo.release || stamp.revision > (memo.revision ?? 0))) {
      memo.release = formatRef(stamp.release);
      // Helm itself removes a Job that has its declared name, so no revision calls for a look at that one.
      memo.revision = isRenamed ? stamp.revision : Number.POSITIVE_INFINITY;
    }
    const owner = owningRelease(job);
    if (owner && !memo.release && !isRenamed)
      Object.assign(memo, { release: formatRef(owner), revision: Number.POSITIVE_INFINITY });
    const inputs = [
      ...configMapsOf(job).map((each) => `configmaps/${each}`),
      ...secretsOf(job).map((each) => `secrets/${each}`),
    ];
    if (inputs.length > 0) memo.inputs = [...new Set([...inputs, ...(memo.inputs ?? [])])].slice(0, 100);
    if (seenAs === 'deleted') this.#depart(key, job);
    if (seenAs !== 'listed' || !endOfJob(job)) this.#soon(key);
    // Its inputs may have changed, or its TTL ended, while nobody was watching.
    else if (this.#settings.tidies && (inputs.length > 0 || typeof job.spec.ttlSecondsAfterFinished === 'number'))
      this.#unhurried.add(key);
    return key;
  }

  /** The migration of a Job or an orphan. */
  #keyOf(member: KubeObject): string {
    const declared = labelOf(member, NAME_LABEL) ?? '';
    const name = labelOf(member, MIGRATION_NAME_LABEL) || declared;
    const key = formatRef({ ...refOf(member), name });
    if (name === declared) return key;
    const memo = this.#memory.memo(key);
    memo.names = [...new Set([declared, ...(memo.names ?? [])])].slice(0, MAX_NAMES);
    return key;
  }

  #depart(key: string, job: Job): void {
    this.#memory.depart(key, job);
    this.#unrecorded.add(key);
  }

  #watchSurroundings(namespace: string | undefined): void {
    this.#follow({
      kind: metadataOf(PODS),
      query: { namespace, labelSelector: NAME_LABEL },
      onObject: (pod) => this.#soon(this.#keyOf(pod)),
    });
    // A Job that was created while jobgate was not called has no labels, and outdates the renamed runs before it.
    this.#follow({
      kind: metadataOf(JOBS),
      query: { namespace, labelSelector: `!${NAME_LABEL}` },
      onObject: (job, seenAs) => {
        const key = formatRef(refOf(job));
        if (!this.#memory.memos.has(key)) return;
        if (seenAs === 'deleted') this.#depart(key, { ...job, spec: { template: {} } });
        this.#queue.add(key);
      },
    });
    if (this.#settings.readsRecords) this.#watchRecords(namespace);
    if (this.#settings.tidies) this.#watchPolicies(namespace);
  }

  #watchRecords(namespace: string | undefined): void {
    let deployed = new Map<string, number>();
    this.#follow({
      kind: RECORD_METADATA,
      query: { namespace, labelSelector: selectorFor(RECORD_LABELS) },
      onObject: (secret, seenAs) => {
        const record = recordOf(secret);
        if (!record) return;
        const release = formatRef(record.release);
        if (seenAs === 'listed') return void (record.status === 'deployed' && deployed.set(release, record.revision));
        for (const [key, memo] of this.#memory.memos) {
          if (memo.release !== release) continue;
          if (record.status.startsWith('uninstall') && seenAs === 'changed') memo.uninstalled = [release];
          this.#soon(key);
        }
      },
      onListed: () => {
        for (const [key, { release, revision = 0 }] of this.#memosIn(namespace)) {
          if (release && (deployed.get(release) ?? Number.POSITIVE_INFINITY) > revision) this.#unhurried.add(key);
        }
        deployed = new Map();
      },
    });
  }

  /** A Namespace's annotation can turn on `inputs`, and then the digests have to be recorded. */
  #watchPolicies(namespace: string | undefined): void {
    this.#follow({
      kind: metadataOf(NAMESPACES),
      query: { fieldSelector: namespace && `metadata.name=${namespace}` },
      onObject: (changed, seenAs) => {
        if (seenAs !== 'changed') return;
        for (const [key, { inputs }] of this.#memosIn(nameOf(changed))) if (inputs) this.#soon(key);
      },
    });
  }

  /** Started only once a migration counts that kind, since most clusters have many ConfigMaps and Secrets. */
  #watchInputs(kind: Kind): void {
    if (this.#watchedInputs.has(kind) || this.#signal.aborted) return;
    this.#watchedInputs.add(kind);
    for (const namespace of this.#scopes()) {
      this.#follow({
        kind: metadataOf(kind),
        query: { namespace },
        onObject: (input, seenAs) => {
          if (seenAs === 'listed') return;
          for (const [key, { inputs }] of this.#memosIn(refOf(input).namespace))
            if (inputs?.includes(`${kind.plural}/${nameOf(input)}`)) this.#queue.addAfter(key, INPUT_DELAY_MS);
        },
        onListed: () => {
          for (const [key, { inputs }] of this.#memosIn(namespace)) if (inputs) this.#unhurried.add(key);
        },
      });
    }
  }
}
