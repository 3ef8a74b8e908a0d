// Waits for the content that was applied last. It reads the Jobs, so it is right as soon as an apply has returned.
import { setTimeout } from 'node:timers/promises';
import { causeOf } from '../basics/errors.ts';
import { printable } from '../basics/text.ts';
import type { Cluster } from '../cluster/client.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { JOBS, metadataOf, NAMESPACES } from '../cluster/kinds.ts';
import { ifKnown } from '../cluster/lookup.ts';
import { createdAt, formatRef, labelOf, type NamespacedRef, nameOf } from '../cluster/metadata.ts';
import type { Subject } from '../gate/decide.ts';
import { subjectOf, subjectWithoutJob } from '../gate/subjects.ts';
import { DEFAULT_POLICY } from '../migrations/decide/policy.ts';
import { DEFAULT_WORDS, recognize, wordPattern } from '../migrations/decide/recognition.ts';
import { retries } from '../migrations/decide/redeployment.ts';
import { readInputs } from '../migrations/io/inputs.ts';
import { lookUpRelease } from '../migrations/io/observe.ts';
import { MIGRATION_NAME_LABEL, NAME_LABEL } from '../migrations/model/keys.ts';
import { isFinished, isIn, type StoredJob } from '../migrations/model/members.ts';
import { currentOutcome } from '../migrations/model/outcome.ts';
import { MIGRATION_RESOURCES } from '../migrations/report/migration.ts';
import { commandFor } from '../migrations/report/words.ts';
import { connect, decline, type IncidentOptions, parseMigration, readNamedMigration } from './incident.ts';
import { printLogs } from './logs.ts';
import { printLines } from './output.ts';

const POLL_MS = 500;
/** A Job's name is free for a moment while it is replaced, and the server writes a Job this soon after its inputs. */
const GRACE_MS = 4000;
const FAILURE_LINES = 20;
/** The server's policies are not known here, so this assumes the one under which the most can be coming. */
const COUNTING_ALL = { ...DEFAULT_POLICY, inputs: 'All' as const };

interface WaitOptions extends IncidentOptions {
  /** In milliseconds. */
  timeout?: number;
  logs?: boolean;
}

interface Sight {
  state?: Subject['state'];
  /** The UID of the run that has logs to follow. */
  started?: string;
  /** What is seen may be about to change. */
  isUnsure?: boolean;
}

export async function waitCommand(argument: string | undefined, options: WaitOptions): Promise<void> {
  const named = argument === undefined ? undefined : parseMigration(argument, options);
  const namespace = named?.namespace ?? options.namespace;
  if (!namespace) throw new Error('give NAMESPACE/NAME, or --namespace to wait for all of its migrations');
  const cluster = connect(options);
  let refs = named ? [named] : await findMigrations(cluster, namespace);
  if (refs.length === 0) return printLines([`No migrations in namespace ${namespace}.`]);

  const began = performance.now();
  const unsureSince = new Map<string, number>();
  const streams = new Map<string, Promise<void>>();
  for (; ; await setTimeout(POLL_MS)) {
    const sights = await Promise.all(refs.map(async (ref) => ({ ref, ...(await look(cluster, ref)) })));
    const now = performance.now();
    refs = [];
    for (const { ref, state, started, isUnsure } of sights) {
      if (options.logs && started && !streams.has(started))
        streams.set(started, printLogs(cluster, ref, { follow: true }).catch(complain));
      if (isUnsure) unsureSince.set(ref.name, unsureSince.get(ref.name) ?? now);
      else unsureSince.delete(ref.name);
      if (state === 'queued' || state === 'running' || (isUnsure && now - (unsureSince.get(ref.name) ?? 0) < GRACE_MS))
        refs.push(ref);
      else if (!(await conclude(cluster, ref, state, streams.get(started ?? '')))) return;
    }
    if (refs.length === 0) return;
    const left = sights
      .filter(({ ref }) => refs.includes(ref))
      .map(({ ref, state }) => `${ref.name} (${state === 'queued' ? state : 'not finished'})`)
      .join(', ');
    showProgress();
    if (options.timeout !== undefined && now - began >= options.timeout)
      throw new Error(`timed out waiting for ${left}`);
    if (!options.logs) showProgress(`Waiting for ${left}: ${Math.round((now - began) / 1000)}s`);
  }
}

/** Rewrites one line of a terminal, and writes nothing elsewhere. */
function showProgress(text = ''): void {
  if (process.stderr.isTTY) process.stderr.write(`\r\x1b[K${printable(text).slice(0, process.stderr.columns - 1)}`);
}

function complain(error: unknown): void {
  console.error(printable(`Its log cannot be shown: ${causeOf(error)}`));
}

/** Says how a migration has ended, and resolves to whether that was well. */
async function conclude(
  cluster: Cluster,
  ref: NamespacedRef,
  state: Sight['state'],
  stream?: Promise<void>,
): Promise<boolean> {
  await stream;
  showProgress();
  const subject = `Migration ${formatRef(ref)}`;
  if (!state) throw new Error(`there is no migration ${formatRef(ref)}`);
  if (state === 'succeeded' || state === 'skipped') {
    printLines([`${subject} ${state === 'skipped' ? 'was skipped' : 'has succeeded'}.`]);
    return true;
  }
  if (state === 'failed' && !stream)
    await printLogs(cluster, ref, { failed: true, tailLines: FAILURE_LINES }).catch(complain);
  const notRun = `${subject} has not run its current content, and nothing is about to. To run it: ${commandFor('rerun', ref)}`;
  decline(state === 'failed' ? `${subject} has failed. For its history: ${commandFor('status', ref)}` : notRun);
  return false;
}

async function look(cluster: Cluster, ref: NamespacedRef): Promise<Sight> {
  const lineage = await readNamedMigration(cluster, ref);
  const [latest] = lineage.jobs;
  if (!latest) {
    // A TTL may have taken the Job, and then only the history knows.
    const migration = await cluster.get(MIGRATION_RESOURCES, ref).catch(ignoreStatus(403));
    return { state: migration && subjectWithoutJob(migration)?.state, isUnsure: true };
  }
  const isWrittenByWorker = !latest.isRenamed && isFinished(latest);
  // The digests of Secrets need the server's key, so only the times of their writes say anything here.
  const noKey = (): Promise<string> => Promise.reject(new Error('only the server has it'));
  const inputs =
    isWrittenByWorker && latest.inputs
      ? await readInputs(cluster, ref.namespace, latest.job, COUNTING_ALL, noKey)
      : undefined;
  const { state } = subjectOf(latest, lineage, [], inputs?.digests);
  const { by } = currentOutcome(lineage);
  const isFresh = (at: number): boolean => at >= createdAt(latest.job) && Date.now() - at < GRACE_MS;
  const mayRunAgain =
    inputs?.writes.some(({ at }) => isFresh(at)) ||
    (isWrittenByWorker && state === 'failed' && (await mayBeRetried(cluster, latest)));
  const hasLogs = by && by.is !== 'stand-in' && (isIn('Running', by) || isFinished(by));
  return { state, started: hasLogs ? by.uid : undefined, isUnsure: state === 'not run' || mayRunAgain };
}

async function mayBeRetried(cluster: Cluster, latest: StoredJob): Promise<boolean> {
  const [record] = ifKnown((await lookUpRelease(cluster, latest.job)).records) ?? [];
  return (
    record !== undefined &&
    Date.now() - createdAt(record.secret) < 2 * GRACE_MS &&
    retries(latest, record, COUNTING_ALL)
  );
}

/** A Job that was created while jobgate was down has no labels, and is told by its name. */
async function findMigrations(cluster: Cluster, namespace: string): Promise<NamespacedRef[]> {
  const names = new Set<string>();
  const words = wordPattern(DEFAULT_WORDS);
  for await (const job of cluster.each(JOBS, { namespace })) {
    const labelled = labelOf(job, MIGRATION_NAME_LABEL) ?? labelOf(job, NAME_LABEL);
    if (labelled || recognize(job, words, false).handled) names.add(labelled ?? nameOf(job));
  }
  // A mistyped namespace must not pass for one whose migrations are all done.
  if (
    names.size === 0 &&
    (await cluster.get(metadataOf(NAMESPACES), { name: namespace }).catch(() => null)) === undefined
  )
    throw new Error(`namespace ${namespace} does not exist`);
  return [...names].map((name) => ({ namespace, name }));
}
