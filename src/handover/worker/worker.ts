import type { Coverage } from '../../admission/coverage.ts';
import type { Clock } from '../../basics/clock.ts';
import { WorkQueue } from '../../basics/queue.ts';
import type { Cluster } from '../../cluster/client.ts';
import { follow } from '../../cluster/follow.ts';
import { CONFIG_MAPS, metadataOf } from '../../cluster/kinds.ts';
import { formatRef, type KubeObject, nameOf, refOf } from '../../cluster/metadata.ts';
import type { Inventory } from '../../fleet/inventory.ts';
import { type ReleaseRecord, readRecords } from '../../helm/records.ts';
import { isAgent, NOTE_LABEL, type Note, noteIn, noteName } from '../notes.ts';
import { OvertakenError } from '../release.ts';
import { CLAIM_RECHECK_MS, COMMIT_DEADLINE_MS, COMMIT_MS, MAX_WAIT_MS, NOTE_LIFE_MS } from '../timing.ts';
import { followDeployment } from './deployment.ts';
import { keepHandovers } from './moves.ts';
import { settleSuccessor } from './settlement.ts';
import type { Reporter } from './task.ts';
import { isRoutine, type Progress, type Task } from './task.ts';
import { finishUninstall } from './uninstall.ts';

const WORK = { handover: followDeployment, uninstall: finishUninstall, settle: settleSuccessor };

export interface RetirementSettings {
  namespace: string;
  agentNamespaces: string[];
  inventory: Inventory;
  clock: Clock;
  /** The namespaces that the release observer selects. */
  observed: Coverage;
}

/** Works off the observer's notes. A note is deleted only when nothing is left to do, so a restart loses nothing. */
export class RetirementWorker {
  readonly #cluster: Cluster;
  readonly #settings: RetirementSettings;
  readonly #reporter: Reporter;
  readonly #signal: AbortSignal;
  readonly #queue: WorkQueue;

  constructor(cluster: Cluster, settings: RetirementSettings, reporter: Reporter, signal: AbortSignal) {
    this.#cluster = cluster.with({ signal });
    this.#settings = settings;
    this.#reporter = reporter;
    this.#signal = signal;
    const handle = (name: string): Promise<number | undefined> => this.#handle(name);
    // One note at a time, since several may concern one bundle.
    this.#queue = new WorkQueue(
      { name: 'releases', handle, maxBackoffMs: MAX_WAIT_MS, isRoutine, onFailure: () => reporter.count('failure') },
      reporter.log,
      settings.clock,
    );
  }

  async run(): Promise<void> {
    const notes = {
      kind: metadataOf(CONFIG_MAPS),
      query: { namespace: this.#settings.namespace, labelSelector: NOTE_LABEL },
      onObject: (note: KubeObject) => this.#queue.add(nameOf(note)),
    };
    await Promise.all([
      this.#queue.run(this.#signal),
      follow(this.#cluster, notes, this.#reporter.log, this.#signal),
      keepHandovers(this.#cluster, this.#settings.inventory, this.#reporter, this.#signal),
    ]);
  }

  /** Resolves to the time after which the note needs another look. */
  async #handle(name: string): Promise<number | undefined> {
    const stored = await this.#cluster.get(CONFIG_MAPS, { namespace: this.#settings.namespace, name });
    const note = stored && noteIn(stored);
    if (!stored || !note) return undefined;
    const ageMs = this.#settings.clock.now() - Date.parse(stored.metadata.managedFields?.at(-1)?.time ?? '') || 0;
    const records = await readRecords(this.#cluster, note.release);
    if (note.kind === 'claim') {
      if (ageMs < CLAIM_RECHECK_MS || records.some(({ uid }) => uid === note.recordUid)) return CLAIM_RECHECK_MS;
    } else if (note.kind === 'spared') {
      if (ageMs < NOTE_LIFE_MS) return NOTE_LIFE_MS - ageMs;
    } else if (ageMs < COMMIT_DEADLINE_MS && isUncommitted(note, records[0])) {
      return Math.max(ageMs / 4, COMMIT_MS);
    } else if ((await this.#work(note.kind, note, stored, records[0], ageMs)) === 'waiting') {
      return Math.min(Math.max(ageMs / 2, COMMIT_MS), MAX_WAIT_MS);
    }
    await this.#cluster.delete(CONFIG_MAPS, stored, { ifUnchanged: true });
    // This may have been what the bundle's settlement was waiting for.
    if (note.kind !== 'settle') this.#queue.add(noteName('settle', formatRef(note.bundle)));
    return undefined;
  }

  async #work(
    kind: keyof typeof WORK,
    note: Note,
    stored: KubeObject,
    newest: ReleaseRecord | undefined,
    ageMs: number,
  ): Promise<Progress> {
    const { namespace, agentNamespaces, inventory } = this.#settings;
    if (!isAgent(note.writer, note.bundle) || !agentNamespaces.includes(note.bundle.namespace)) return 'done';
    const reader = this.#cluster;
    const confirmNote = async (): Promise<void> => {
      const current = await reader.get(metadataOf(CONFIG_MAPS), refOf(stored));
      if (current?.metadata.resourceVersion === stored.metadata.resourceVersion) return;
      throw new OvertakenError(`bundle ${formatRef(note.bundle)} is being deployed again`);
    };
    const actor = reader.with({ user: note.writer });
    const task: Task = {
      note,
      now: this.#settings.clock.now(),
      ageMs,
      reader,
      actor,
      namespace,
      inventory,
      reporter: this.#reporter,
      confirmNote,
      isObserved: (name) => this.#settings.observed.selectsNamed(reader, name),
    };
    return WORK[kind](task, newest);
  }
}

function isUncommitted({ kind, recordUid, status = 'deployed' }: Note, newest: ReleaseRecord | undefined): boolean {
  if (kind === 'settle' || (kind === 'uninstall' && !newest)) return false;
  return newest?.uid !== recordUid || newest.status !== status;
}
