import { WorkQueue } from '../../basics/queue.ts';
import type { Cluster } from '../../cluster/client.ts';
import { isConflict } from '../../cluster/errors.ts';
import { follow } from '../../cluster/follow.ts';
import { JOBS, metadataOf } from '../../cluster/kinds.ts';
import { annotationOf, formatRef, type KubeObject, labelOf, parseRef, refOf } from '../../cluster/metadata.ts';
import { selectorFor } from '../../cluster/selectors.ts';
import { RECORD_LABELS, RECORD_METADATA, recordOf } from '../../helm/records.ts';
import { NAME_LABEL, SEQUENCE_ANNOTATION } from '../../migrations/keys.ts';
import { isSuffixed, stampOf } from '../../migrations/run.ts';
import type { Reporter } from '../reporter.ts';
import type { Retention } from './decide.ts';
import { tidy } from './tidy.ts';

/** A Job and a release each change several times in quick succession. */
const DEBOUNCE_MS = 200;

/** Watches renamed Jobs and their releases, and tidies a declared name whenever either changes. Keeps only names. */
export class Janitor {
  readonly #cluster: Cluster;
  readonly #reporter: Reporter;
  readonly #retention: Retention;
  readonly #signal: AbortSignal;
  readonly #queue: WorkQueue;
  /** The declared names that have renamed Jobs, each with the releases that stamped them. */
  readonly #lineages = new Map<string, string[]>();
  #watchingRecords?: Promise<void>;

  constructor(cluster: Cluster, retention: Retention, reporter: Reporter, signal: AbortSignal) {
    this.#cluster = cluster.with({ signal });
    this.#reporter = reporter;
    this.#retention = retention;
    this.#signal = signal;
    const handle = (key: string): Promise<undefined> => this.#tidy(key);
    const onFailure = (): void => reporter.count('failure');
    this.#queue = new WorkQueue(
      { name: 'runs', handle, maxBackoffMs: 60_000, isRoutine: isConflict, onFailure },
      reporter.log,
    );
  }

  async run(): Promise<void> {
    let hasListed = false;
    const jobs = {
      kind: metadataOf(JOBS),
      query: { labelSelector: NAME_LABEL },
      onObject: (job: KubeObject) => this.#onJob(job, hasListed),
      onListed: () => {
        hasListed = true;
      },
    };
    await Promise.all([this.#queue.run(this.#signal), follow(this.#cluster, jobs, this.#reporter.log, this.#signal)]);
    await this.#watchingRecords;
  }

  #onJob(job: KubeObject, isChange: boolean): void {
    const key = formatRef({ namespace: refOf(job).namespace, name: labelOf(job, NAME_LABEL) ?? '' });
    if (isSuffixed(job) && !this.#lineages.has(key)) this.#lineages.set(key, []);
    // At start, a first run without a release needs nothing, and there may be thousands.
    const isIdle = !isChange && !stampOf(job) && annotationOf(job, SEQUENCE_ANNOTATION) === '1';
    if (this.#lineages.has(key) && !isIdle) this.#queue.addAfter(key, DEBOUNCE_MS);
  }

  async #tidy(key: string): Promise<undefined> {
    const ref = parseRef(key);
    const runs = ref ? await tidy(this.#cluster, ref, this.#retention, this.#reporter) : [];
    const releases = [...new Set(runs.flatMap(({ stamp }) => (stamp ? formatRef(stamp.release) : [])))];
    const isNews = releases.some((release) => !this.#lineages.get(key)?.includes(release));
    if (runs.length === 0) this.#lineages.delete(key);
    else this.#lineages.set(key, releases);
    if (!isNews) return;
    // Only now is it known that jobgate may read records. The release may have changed before the watch covered it.
    this.#watchingRecords ??= this.#watchRecords();
    this.#queue.addAfter(key, DEBOUNCE_MS);
  }

  #watchRecords(): Promise<void> {
    const revisit = (test: (releases: string[]) => boolean): void => {
      for (const [key, releases] of this.#lineages) if (test(releases)) this.#queue.addAfter(key, DEBOUNCE_MS);
    };
    const records = {
      kind: RECORD_METADATA,
      query: { labelSelector: selectorFor(RECORD_LABELS) },
      onObject: (secret: KubeObject) => {
        const record = recordOf(secret);
        const release = record && formatRef(record.release);
        if (release) revisit((releases) => releases.includes(release));
      },
      onListed: () => revisit((releases) => releases.length > 0),
    };
    return follow(this.#cluster, records, this.#reporter.log, this.#signal);
  }
}
