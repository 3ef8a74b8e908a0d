import { causeOf } from '../../basics/errors.ts';
import { WorkQueue } from '../../basics/queue.ts';
import { MalformedError } from '../../basics/wire.ts';
import type { Cluster } from '../../cluster/client.ts';
import { hasStatus, isConflict } from '../../cluster/errors.ts';
import { follow } from '../../cluster/follow.ts';
import { CONFIG_MAPS, metadataOf } from '../../cluster/kinds.ts';
import { formatRef, type KubeObject, type NamespacedRef, nameOf, refOf } from '../../cluster/metadata.ts';
import type { Inventory } from '../../fleet/inventory.ts';
import { isPending, type ReleaseRecord, readHistory } from '../../helm/records.ts';
import type { Objection } from '../../releases/decide.ts';
import { findForeignWrite, isAgent, NOTE_LABEL, type Note, noteIn } from '../../releases/notes.ts';
import { readRelease } from '../../releases/release.ts';
import { describe, planRetirement, retire, type Step } from '../../releases/retire.ts';
import type { Reporter } from '../reporter.ts';

/** A note is written during admission, a moment before the record that it describes. */
const COMMIT_MS = 200;
const MAX_WAIT_MS = 60_000;
const CLAIM_RECHECK_MS = 600_000;

export interface RetirementSettings {
  namespace: string;
  agentNamespaces: string[];
  inventory: Inventory;
}

/** Works off the observer's notes. A note is deleted only when nothing is left to do, so a restart loses nothing. */
export class RetirementWorker {
  readonly #cluster: Cluster;
  readonly #settings: RetirementSettings;
  readonly #reporter: Reporter;
  readonly #signal: AbortSignal;

  constructor(cluster: Cluster, settings: RetirementSettings, reporter: Reporter, signal: AbortSignal) {
    this.#cluster = cluster.with({ signal });
    this.#settings = settings;
    this.#reporter = reporter;
    this.#signal = signal;
  }

  async run(): Promise<void> {
    const { log, count } = this.#reporter;
    const handle = (name: string): Promise<number | undefined> => this.#handle(name);
    const queue = new WorkQueue(
      { name: 'releases', handle, maxBackoffMs: MAX_WAIT_MS, isRoutine: isConflict, onFailure: () => count('failure') },
      log,
    );
    const notes = {
      kind: metadataOf(CONFIG_MAPS),
      query: { namespace: this.#settings.namespace, labelSelector: NOTE_LABEL },
      onObject: (note: KubeObject) => queue.add(nameOf(note)),
    };
    await Promise.all([queue.run(this.#signal), follow(this.#cluster, notes, log, this.#signal)]);
  }

  /** Resolves to the time after which the note needs another look. */
  async #handle(name: string): Promise<number | undefined> {
    const stored = await this.#cluster.get(CONFIG_MAPS, { namespace: this.#settings.namespace, name });
    const note = stored && noteIn(stored);
    if (!stored || !note) return undefined;
    const ageMs = Date.now() - Date.parse(stored.metadata.managedFields?.at(-1)?.time ?? '') || 0;
    const history = await readHistory(this.#cluster, note.release);
    if (note.kind === 'claim') {
      if (ageMs < CLAIM_RECHECK_MS || history.some(({ uid }) => uid === note.recordUid)) return CLAIM_RECHECK_MS;
    } else if (await this.#mustWait(note, history)) {
      return Math.min(Math.max(ageMs / 4, COMMIT_MS), MAX_WAIT_MS);
    }
    await this.#cluster.delete(CONFIG_MAPS, stored, { ifUnchanged: true });
    return undefined;
  }

  /** Retires what can be retired now. Resolves to whether more may follow. */
  async #mustWait(note: Note, [newest]: ReleaseRecord[]): Promise<boolean> {
    const { agentNamespaces, inventory } = this.#settings;
    if (!isAgent(note.writer, note.bundle) || !agentNamespaces.includes(note.bundle.namespace)) return false;
    if (isPending(newest?.status)) return true;
    // Admission is not commit: the write may have failed, or a later one may have overtaken it.
    if (newest?.uid !== note.recordUid || newest.status !== 'deployed') return false;

    let mustWait = false;
    let failure: unknown;
    for (const { record } of await inventory.siblings(this.#cluster, note.bundle, note.release)) {
      const subject = `release ${formatRef(record.release)}`;
      try {
        const objection = await this.#retire(record.release, note, newest);
        if (objection?.mayPass) mustWait = true;
        else if (objection) this.#tell(newest, 'release_left', `${subject} was left in place: ${objection.because}`);
      } catch (error) {
        const isTransient = hasStatus(error, 409) || this.#signal.aborted;
        if (!isTransient) this.#tell(newest, 'release_left', `${subject} keeps its record: ${causeOf(error)}`);
        if (!(error instanceof MalformedError)) failure = error;
      }
    }
    if (failure) throw failure;
    return mustWait;
  }

  async #retire(ref: NamespacedRef, note: Note, noted: ReleaseRecord): Promise<Objection | undefined> {
    const reader = this.#cluster;
    const old = await readRelease(reader, ref);
    const successor = await readRelease(reader, note.release);
    if (!old) return undefined;
    if (successor?.newest.uid !== noted.uid) return { because: 'its successor has moved on', mayPass: true };
    const foreign = await findForeignWrite(reader, this.#settings.namespace, [old.newest, successor.newest]);
    if (foreign) return { because: foreign, mayPass: false };
    const actor = reader.with({ user: note.writer });
    const steps = await planRetirement(actor, { old, successor });
    if (!Array.isArray(steps)) return steps;
    await retire({ reader, actor }, { old, successor }, steps);
    this.#tell(noted, 'release_retired', `retired release ${formatRef(ref)}: ${summarize(steps)}`);
    return undefined;
  }

  /** The Event is about the successor's record, which outlasts the old release. */
  #tell(successor: ReleaseRecord, action: 'release_retired' | 'release_left', message: string): void {
    const { log, events, count } = this.#reporter;
    const about = { apiVersion: 'v1', kind: 'Secret', ...refOf(successor.secret), uid: successor.uid };
    const isDone = action === 'release_retired';
    log[isDone ? 'info' : 'warn']({ successor: formatRef(successor.release) }, message);
    events.record({
      about,
      type: isDone ? 'Normal' : 'Warning',
      reason: isDone ? 'ReleaseRetired' : 'ReleaseNotRetired',
      message,
    });
    count(action);
  }
}

function summarize(steps: Step[]): string {
  const deleted = steps.filter(({ fate }) => fate.action === 'delete').map(describe);
  const kept = steps.flatMap((step) =>
    step.fate.action === 'keep' ? `kept ${describe(step)} (${step.fate.because})` : [],
  );
  return [...kept, `deleted ${deleted.join(', ') || 'no object'}`].join('; ');
}
