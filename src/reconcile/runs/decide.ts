import { formatRef, type KubeObject } from '../../cluster/metadata.ts';
import type { ReleaseRecord } from '../../helm/records.ts';
import { isInProgress, isKept, isUninstalled, type Run } from '../../migrations/run.ts';

export interface Retention {
  runs: number;
  receipts: number;
}

/** All that is known about one declared name. */
export interface Lineage {
  /** The renamed Jobs, newest first. */
  runs: Run[];
  /** A Job that has the declared name itself. */
  declared?: KubeObject;
  /** By release. One whose records could not be read is absent. */
  histories: Map<string, ReleaseRecord[]>;
}

export type Chore =
  { action: 'complete' | 'fail' | 'supersede'; run: Run } | { action: 'remove'; run: Run; because: string };

export function decideChores(lineage: Lineage, retention: Retention): Chore[] {
  const evidence = evidenceIn(lineage);
  return lineage.runs.flatMap((run): Chore[] => {
    if (run.isDeleting) return [];
    const because = reasonToRemove(run, lineage, retention, evidence);
    if (because) return [{ action: 'remove', run, because }];
    if (run.role !== 'run') return settle(run, lineage.runs);
    // Were the newer Jobs deleted, by a TTL for one, this run would pass for the content that ran last.
    return run.isSuperseded || evidence.includes(run) ? [] : [{ action: 'supersede', run }];
  });
}

/** The Jobs that the next receipt would rest on. */
function evidenceIn({ runs, declared }: Lineage): Run[] {
  const [latest] = runs;
  if (!latest) return [];
  if ((declared?.metadata.creationTimestamp ?? '') >= (latest.job.metadata.creationTimestamp || '0')) return [];
  // Writers that raced share a sequence number, and then nobody knows whose content ran last.
  const newest = runs.filter(({ sequence }) => sequence === latest.sequence);
  if (newest.some(({ hash }) => hash !== latest.hash)) return [];
  return [...newest, ...runs.filter(({ uid }) => latest.role === 'receipt' && uid === latest.runUid)];
}

/** A waiting receipt ends as the run that it stands for does. */
function settle(standIn: Run, runs: Run[]): Chore[] {
  const { completions, activeDeadlineSeconds } = standIn.job.spec;
  if (standIn.state !== 'unfinished' || completions === 0 || activeDeadlineSeconds) return [];
  const run = runs.find(({ uid }) => uid === standIn.runUid);
  if (run?.state === 'unfinished' && !run.isDeleting) return [];
  return [{ action: run?.state === 'succeeded' ? 'complete' : 'fail', run: standIn }];
}

function reasonToRemove(run: Run, lineage: Lineage, retention: Retention, evidence: Run[]): string | undefined {
  const { stamp } = run;
  const history = stamp && lineage.histories.get(formatRef(stamp.release));
  if (stamp && history && !isKept(run)) {
    const release = formatRef(stamp.release);
    if (isUninstalled(run, history)) return `release ${release} was uninstalled`;
    if (!isInProgress(run) && isDropped(lineage, history)) return `release ${release} no longer declares it`;
  }
  if (run.state === 'unfinished' || evidence.includes(run) || run === lineage.runs[0]) return undefined;
  const awaited = lineage.runs.some(({ runUid, state }) => runUid === run.uid && state === 'unfinished');
  const peers = lineage.runs.filter(
    ({ role, state }) => (role === 'run') === (run.role === 'run') && state !== 'unfinished',
  );
  const limit = run.role === 'run' ? retention.runs : retention.receipts;
  return !awaited && peers.indexOf(run) >= limit ? `only the last ${limit} are kept` : undefined;
}

/** Each revision that declares the Job makes one, renamed or under its own name. */
function isDropped({ runs, declared }: Lineage, [newest]: ReleaseRecord[]): boolean {
  const stamp = runs[0]?.stamp;
  if (declared || !stamp || newest?.status !== 'deployed') return false;
  return formatRef(stamp.release) === formatRef(newest.release) && stamp.revision < newest.revision;
}
