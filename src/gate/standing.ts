// A migration's snapshot, with the two things that only the gate knows: who waits for it, and what it waits for.
import type { Cluster } from '../cluster/client.ts';
import type { Job } from '../cluster/kinds.ts';
import { createdAt, type NamespacedRef, nameOf, refOf } from '../cluster/metadata.ts';
import { changedInputs } from '../migrations/content/inputs.ts';
import { type Assessment, stateOf } from '../migrations/decide/state.ts';
import { type Gathered, gather } from '../migrations/io/gather.ts';
import type { MigrationSettings } from '../migrations/io/settings.ts';
import { WAIT_FOR_LABEL } from '../migrations/keys.ts';
import { migrationOf } from '../migrations/model/declared.ts';
import { contentIn, entryShownBy, type Holdup, type Ledger } from '../migrations/model/snapshot.ts';
import { circleThrough, decideGate, describeWait, type Subject } from './decide.ts';
import { isEarlyHook, selectsName, versionsOf } from './pods.ts';
import { type Asking, readLabelledPods, readSubjects } from './read-subjects.ts';
import { marksOfEntry, marksOfJob } from './subjects.ts';

export async function readStanding(
  cluster: Cluster,
  ref: NamespacedRef,
  settings: MigrationSettings,
): Promise<{ snapshot: Gathered; assessment: Assessment }> {
  const gathered = await gather(cluster, ref, settings);
  const assessment = stateOf(gathered);
  const { state, ledger, declared } = assessment;
  const newest = declared.at(-1);
  const isEdited =
    newest && 'entry' in state && changedInputs(state.entry?.inputs, contentIn(gathered, newest).inputs).length > 0;
  const awaitedSince = isEdited ? await readAwaitedSince(cluster, ref, nameOf(newest)) : undefined;
  const isStarting = state.is === 'Due' && !entryShownBy(ledger.history, state.job);
  const blocker = isStarting ? await readBlocker(cluster, state.job, ledger, settings) : undefined;
  if (awaitedSince === undefined && !blocker) return { snapshot: gathered, assessment };
  const snapshot = { ...gathered, awaitedSince, blocker };
  return { snapshot, assessment: stateOf(snapshot) };
}

/** New pods after a change of inputs are a deployment of those inputs. */
async function readAwaitedSince(
  cluster: Cluster,
  { namespace, name }: NamespacedRef,
  declared: string,
): Promise<number | undefined> {
  const versions = versionsOf(await readLabelledPods(cluster, namespace));
  return versions.find(
    ({ gated, selector }) => gated.length > 0 && [name, declared].some((each) => selectsName(selector, each)),
  )?.since;
}

/** A migration waits as a declared Job, and not as a gated pod, so that the wait costs it none of its deadline. */
async function readBlocker(
  cluster: Cluster,
  job: Job,
  { history }: Ledger,
  settings: MigrationSettings,
): Promise<Holdup | undefined> {
  const selectorOf = (each: Job | undefined): string | undefined =>
    each?.spec.template.metadata?.labels?.[WAIT_FOR_LABEL];
  const [selector, own] = [selectorOf(job), nameOf(job)];
  if (!selector || selector === own || selector === migrationOf(job) || isEarlyHook(job)) return undefined;
  // What the others wait for is left out, or a circle would be read for ever.
  const readAlone = async (ref: NamespacedRef): ReturnType<Asking['read']> => {
    const snapshot = await gather(cluster, ref, settings);
    return { snapshot, assessment: stateOf(snapshot) };
  };
  const read = async (isWanted: (name: string) => boolean): Promise<Subject[]> => {
    const asking = { namespace: refOf(job).namespace, isWanted, releasesOf: [job], read: readAlone };
    return (await readSubjects(cluster, asking, settings)).map(({ subject }) => subject);
  };
  const subjects = await read((name) => (selectsName(selector, own) ? name === selector : selectsName(selector, name)));
  const waiter = {
    selector,
    own,
    since: createdAt(job),
    marks: marksOfJob(job),
    follows: history.slice(0, 1).flatMap(marksOfEntry),
  };
  const decision = decideGate(waiter, subjects, Date.now());
  if (decision.do !== 'wait') return undefined;
  const holdup: Holdup = { by: 'a migration', words: describeWait(decision, selector) };
  if (decision.for !== 'content' || !selectorOf(decision.on.job)) return holdup;

  const all = await read(() => true);
  const selectors = new Map(
    all.flatMap(({ job: each }) => (each && selectorOf(each) ? [[nameOf(each), selectorOf(each) ?? ''] as const] : [])),
  );
  const others = circleThrough(own, selectors, all).filter((name) => name !== own);
  const words = `${others.join(', ')}, which waits for it in turn. Take ${WAIT_FOR_LABEL} off the one that is to run first`;
  return others.length > 0 ? { by: 'a circle', words } : holdup;
}
