// Waits until the gate would open. It reads the Jobs themselves, so it is right as soon as an apply has returned.

import { setTimeout } from 'node:timers/promises';
import { causeOf } from '../basics/errors.ts';
import { printable } from '../basics/text.ts';
import type { Cluster } from '../cluster/client.ts';
import { formatRef, type NamespacedRef } from '../cluster/metadata.ts';
import { type Judged, judge } from '../gate/observe.ts';
import { selectsName, versionsOf } from '../gate/pods.ts';
import { type Found, readLabelledPods, readSubjects } from '../gate/read-subjects.ts';
import { readStanding } from '../gate/standing.ts';
import { describeGate, isTrouble } from '../gate/words.ts';
import { COMMAND_SETTINGS } from '../migrations/io/settings.ts';
import { type Entry, type Phase, statusOf } from '../migrations/model/migration.ts';
import { podsOf } from '../migrations/model/run.ts';
import type { Snapshot } from '../migrations/model/snapshot.ts';
import type { MigrationVerdict } from '../migrations/report/verdict.ts';
import {
  connect,
  decline,
  type IncidentOptions,
  leaderWarning,
  parseMigration,
  requireNamespace,
  resolveMigration,
} from './incident.ts';
import { printLogs } from './logs.ts';
import { printLines } from './output.ts';

const POLL_MS = 250;
/** The leader knows more than a command does, and has recorded that well within this. */
const LEADER_MS = 4000;
const FAILURE_LINES = 20;

interface WaitOptions extends IncidentOptions {
  /** In milliseconds. */
  timeout?: number;
  logs?: boolean;
}

/** One thing that is waited for: a migration, or a workload's pods. */
interface Sight {
  is: MigrationVerdict['is'];
  words: string;
  /** The Migration says otherwise, or the leader has yet to see a change that only it can judge. */
  isUnsure?: boolean;
  run?: { entry: Entry; snapshot: Snapshot };
}

export async function waitCommand(argument: string | undefined, options: WaitOptions): Promise<void> {
  const cluster = connect(options);
  const named = argument === undefined ? undefined : await resolveMigration(cluster, parseMigration(argument, options));
  const namespace = named?.namespace ?? options.namespace;
  if (!namespace) throw new Error('give NAMESPACE/NAME, or --namespace to wait for all of its migrations');
  const warning = await leaderWarning(cluster, options);
  if (warning) console.error(printable(`warning: ${warning}`));

  const began = performance.now();
  const streams = new Map<string, Promise<void>>();
  for (let sureAt = began; ; await setTimeout(POLL_MS)) {
    const sights = await lookAround(cluster, namespace, named?.name);
    for (const { entry, snapshot } of options.logs ? sights.flatMap(({ run }) => run ?? []) : []) {
      if (!streams.has(entry.uid) && podsOf(entry, snapshot.pods).length > 0)
        streams.set(entry.uid, printLogs(cluster, entry, snapshot, { follow: true }).catch(complain));
    }
    const now = performance.now();
    if (!sights.some(({ isUnsure }) => isUnsure)) sureAt = now;
    const shut = sights.find(({ is, isUnsure }) => is === 'shut' && (!isUnsure || warning || now - sureAt > LEADER_MS));
    const left = sights.filter(
      ({ is, isUnsure }) => is !== 'open' || (isUnsure && !warning && now - sureAt <= LEADER_MS),
    );
    if (shut || left.length === 0) {
      await Promise.all(shut ? [streams.get(shut.run?.entry.uid ?? '')] : streams.values());
      showProgress();
      if (shut) return fail(cluster, shut, streams.has(shut.run?.entry.uid ?? ''));
      return sights.length > 0
        ? printLines(sights.map(({ words }) => `${words}.`))
        : findNothing(cluster, namespace, named);
    }
    showProgress();
    if (options.timeout !== undefined && now - began >= options.timeout)
      throw new Error(`timed out. ${left.map(({ words }) => words).join('. ')}`);
    if (!options.logs) showProgress(`${Math.round((now - began) / 1000)}s: ${left[0]?.words}`);
  }
}

async function lookAround(cluster: Cluster, namespace: string, name: string | undefined): Promise<Sight[]> {
  const waiting = versionsOf(await readLabelledPods(cluster, namespace)).filter(
    ({ gated, selector }) => gated.length > 0 && (!name || selectsName(selector, name)),
  );
  const [found, { judged }] = await Promise.all([
    readSubjects(
      cluster,
      {
        namespace,
        isWanted: (each) => !name || each === name,
        read: (ref) => readStanding(cluster, ref, COMMAND_SETTINGS),
      },
      COMMAND_SETTINGS,
    ),
    judge(cluster, namespace, waiting, COMMAND_SETTINGS),
  ]);
  // A migration that is in sight reports its own failure, with its log.
  const isInSight = ({ decision }: Judged): boolean =>
    decision.do === 'wait' &&
    decision.for === 'content' &&
    found.some(({ subject }) => subject.names[0] === decision.on.names[0]);
  const pods = judged
    .filter(({ decision }) => decision.do === 'wait')
    .map(
      (each): Sight => ({ is: isHopeless(each) && !isInSight(each) ? 'shut' : 'pending', words: describeGate(each) }),
    );
  return [...found.map((each) => sightOf(namespace, each)), ...pods];
}

/** A run that cannot start may yet do so, and so may one that only seems to need its pods. */
function isHopeless(judged: Judged): boolean {
  const { decision } = judged;
  return (
    decision.do === 'wait' &&
    (decision.for === 'content' ? decision.on.verdict.is === 'shut' : isTrouble(judged, Date.now()))
  );
}

function sightOf(namespace: string, { subject: { names, verdict }, snapshot, assessment }: Found): Sight {
  const title = `Migration ${formatRef({ namespace, name: names[0] })}`;
  const endings: Partial<Record<Phase, string>> = {
    Succeeded: 'has succeeded',
    Skipped: 'was skipped',
    Failed: `has failed: ${verdict.message}`,
  };
  const ending = verdict.phase && endings[verdict.phase];
  const words = ending ? `${title} ${ending}` : `${title}: ${verdict.message}`;
  if (!snapshot || !assessment) return { is: verdict.is, words };
  const stored = statusOf(snapshot.migration);
  const writes = [...snapshot.inputs.values()].flatMap((each) => [...each.writes]);
  const isBehind = writes.some(
    ([path, { version }]) => path.startsWith('secrets/') && stored.observed?.versions?.[path] !== version,
  );
  const entry = 'entry' in assessment.state ? assessment.state.entry : undefined;
  const isUnsure = verdict.is !== 'pending' && snapshot.migration && (isBehind || stored.phase !== verdict.phase);
  if (verdict.reason === 'Circle') return { is: 'shut', words };
  return { is: verdict.is, words, isUnsure: Boolean(isUnsure), run: entry && { entry, snapshot } };
}

async function fail(cluster: Cluster, { words, run }: Sight, wasShown: boolean): Promise<void> {
  if (run?.entry.result === 'Failed' && !wasShown)
    await printLogs(cluster, run.entry, run.snapshot, { failed: true, tailLines: FAILURE_LINES }).catch(complain);
  decline(words);
}

async function findNothing(cluster: Cluster, namespace: string, named: NamespacedRef | undefined): Promise<void> {
  if (named) throw new Error(`there is no migration ${formatRef(named)}`);
  await requireNamespace(cluster, namespace);
  printLines([`No migrations in namespace ${namespace}.`]);
}

/** Rewrites one line of a terminal, and writes nothing elsewhere. */
function showProgress(text = ''): void {
  if (process.stderr.isTTY) process.stderr.write(`\r\x1b[K${printable(text).slice(0, process.stderr.columns - 1)}`);
}

function complain(error: unknown): void {
  console.error(printable(`Its log cannot be shown: ${causeOf(error)}`));
}
