// What an upgrade from one set of manifests to another does to each Job, if its last run succeeded.
import { isDeepStrictEqual } from 'node:util';
import { ifKnown, known } from '../../../cluster/lookup.ts';
import { annotationOf, formatRef, nameOf, refOf } from '../../../cluster/metadata.ts';
import { plan } from '../../decide/plan.ts';
import type { Plan } from '../../decide/plans.ts';
import { mayBeAccepted } from '../../decide/update.ts';
import { differenceOf, listPaths } from '../../model/content/changes.ts';
import { contentHash } from '../../model/content/hash.ts';
import { changedInputs, type Digests, digestsOf, secretDigestsOf } from '../../model/content/inputs.ts';
import { isMutableChange } from '../../model/content/mutability.ts';
import { HOOK_ANNOTATION } from '../../model/job.ts';
import type { Lineage, Records } from '../../model/lineage.ts';
import { contentOf } from '../../model/members.ts';
import { describeRefusal, whyItRuns } from '../words.ts';
import { afterSuccess, type Forecast, type Handling, reasonToExpire, recordsFor } from './forecast.ts';
import type { Input } from './input.ts';

export interface Upgrade {
  /** `may run`: only if its TTL has deleted the earlier Job by then. */
  outcome: 'will run' | 'may run' | 'will not run' | 'will fail';
  reason: string;
  /** The paths that differ, whether or not they count. */
  changes: string[];
}

export interface Revision {
  input: Input;
  jobs: Forecast[];
}

/** With the handling that the upgrade gives the Job, where an earlier one exists. */
export type Upgraded = Upgrade & { handling?: Handling };

export function forecastUpgrade(before: Revision, after: Revision): Upgraded[] {
  const keyOf = ({ object }: Forecast): string => formatRef(refOf(object));
  const earlier = new Map(before.jobs.filter((old) => !hookOf(old)).map((old) => [keyOf(old), old]));
  const hooks = new Map(before.jobs.filter(hookOf).map((old) => [keyOf(old), old]));
  return after.jobs.map((next) => {
    const old = earlier.get(keyOf(next));
    const hook = hookOf(next);
    if (hook)
      return upgrade(/(pre|post)-upgrade/.test(hook) ? 'will run' : 'will not run', `it is a Helm hook: ${hook}`);
    if (!next.object.metadata.name) return upgrade('will run', next.reason);
    const leftover = hooks.get(keyOf(next));
    if (leftover && isLeftBehind(leftover)) {
      const { name, namespace } = next.write.ref;
      const deletion = `kubectl delete job ${name}${namespace ? ` -n ${namespace}` : ''}`;
      return upgrade(
        'will fail',
        `the hook left a Job of this name, which Helm will not adopt. First run: ${deletion}`,
      );
    }
    if (!old) return upgrade('will run', 'no Job had this name before');

    const result = upgradeOf(old, next, inputsOf(old, before.input, next, after.input));
    if (result.outcome === 'will run' || !reasonToExpire(old)) return result;
    const outcome = result.outcome === 'will fail' ? result.outcome : 'may run';
    return { ...result, outcome, reason: `${result.reason}; it runs if its TTL has deleted the earlier Job` };
  });
}

function upgrade(outcome: Upgrade['outcome'], reason: string, changes: string[] = []): Upgrade {
  return { outcome, reason, changes };
}

function hookOf({ object }: Forecast): string | undefined {
  return annotationOf(object, HOOK_ANNOTATION);
}

function isLeftBehind(hook: Forecast): boolean {
  const isDeleted = annotationOf(hook.object, 'helm.sh/hook-delete-policy')?.includes('hook-succeeded');
  const hasRun = /install|upgrade|rollback/.test(hookOf(hook) ?? '');
  return hasRun && !isDeleted && typeof hook.object.spec.ttlSecondsAfterFinished !== 'number';
}

/** An object that is in neither input is managed elsewhere. One that is in only one of them comes or goes. */
function aligned<T>(was: Map<string, T>, is: Map<string, T>): [Map<string, T | undefined>, Map<string, T | undefined>] {
  const absent = [...was.keys(), ...is.keys()].map((name) => [name, undefined] as const);
  return [new Map([...absent, ...was]), new Map([...absent, ...is])];
}

/** All that each side reads, and the part that its policy counts. */
function inputsOf(old: Forecast, before: Input, next: Forecast, after: Input): [Read, Read] {
  const configMaps = aligned(before.configMapsFor(old.object), after.configMapsFor(next.object));
  const secrets = aligned(before.secretsFor(old.object), after.secretsFor(next.object));
  const read = ({ object, policy, handling }: Forecast, side: 0 | 1): Read => {
    const plain = digestsOf(object, configMaps[side]);
    const all = { ...plain, ...secretDigestsOf({ ...object, metadata: {} }, secrets[side], 'offline', policy.ignore) };
    return { all, counted: handling && { None: undefined, ConfigMaps: plain, All: all }[policy.inputs] };
  };
  return [read(old, 0), read(next, 1)];
}

interface Read {
  all: Digests;
  counted?: Digests;
}

function upgradeOf(old: Forecast, next: Forecast, [was, is]: [Read, Read]): Upgraded {
  const lineage = afterSuccess(old, was.counted);
  const [installed] = lineage.jobs;
  // The installer looks for the declared name, and creates the Job if it finds none.
  const write = { ...next.write, old: installed.isRenamed ? undefined : installed.job };
  const { job } = write;
  const inputs = is.counted;
  const { paths } = differenceOf(contentOf(installed), { job, hash: contentHash(job), inputs });
  const uncounted = next.handling ? changedInputs(was.all, is.all).filter((path) => !paths.includes(path)) : [];
  const changes = [...paths, ...uncounted];

  const isSent = !write.old || write.requester.isServerSideApply || !isDeepStrictEqual(old.object, next.object);
  if (!isSent && paths.length > 0 && next.policy.inputs !== 'All') {
    const reason = `${listPaths(paths)} changed, but a client-side installer sends no write for an unchanged Job, so it goes stale`;
    return upgrade('will not run', reason, changes);
  }
  const records = recordsFor(job, 'pending-upgrade', 'deployed');
  const isAccepted = write.old !== undefined && mayBeAccepted(write) && isMutableChange(write.old, job);
  const planned = plan(write, { ...next.facts, lineage: known(lineage), records, inputs, isAccepted });
  const idle = [
    ...(paths.length > 0 ? [`jobgate.io/ignore covers ${listPaths(paths)}`] : []),
    ...(uncounted.length > 0
      ? [
          `jobgate.io/inputs ${next.policy.inputs === old.policy.inputs ? 'is' : 'was'} ${old.policy.inputs}, so no run sees ${listPaths(uncounted)}`,
        ]
      : []),
  ];
  const [outcome, reason] = outcomeOfPlan(planned, next, installed.isRenamed, paths);
  const handling = handlingAfter(planned, next, installed.name);
  return { ...upgrade(outcome, reason ?? (idle.join('; ') || 'it is unchanged'), changes), handling };
}

/** What the next upgrade does to a Job that is in the cluster, or was, if it changes nothing. */
export function forecastUnchanged(next: Forecast, lineage: Lineage, records: Records): Upgraded {
  const hook = hookOf(next);
  if (hook) return upgrade(/(pre|post)-upgrade/.test(hook) ? 'will run' : 'will not run', `it is a Helm hook: ${hook}`);
  const [latest] = lineage.jobs;
  if (!latest) return upgrade('will run', 'its Job is gone, so nothing shows that it ran');
  const old = latest.isRenamed ? undefined : latest.job;
  const write = { ...next.write, job: old ?? next.write.job, old, now: Date.now() };
  const [last, ...earlier] = ifKnown(records) ?? [];
  const pending = last && {
    ...last,
    revision: last.revision + 1,
    status: 'pending-upgrade',
    secret: { metadata: { creationTimestamp: new Date().toISOString() } },
  };
  const upgrading: Records = pending ? known([pending, last, ...earlier]) : records;
  const planned = plan(write, { ...next.facts, lineage: known(lineage), records: upgrading, inputs: latest.inputs });
  const [outcome, reason] = outcomeOfPlan(planned, next, latest.isRenamed, []);
  const idle = next.handling ? 'unless the upgrade changes it' : 'and an upgrade that changes it fails';
  return { ...upgrade(outcome, reason ?? idle), handling: handlingAfter(planned, next, latest.name) };
}

/** There is no reason where nothing that counts has changed. */
function outcomeOfPlan(
  planned: Plan,
  { write }: Forecast,
  wasRenamed: boolean,
  paths: string[],
): [Upgrade['outcome'], string?] {
  if (planned.do === 'refuse')
    return [planned.fallback ? 'will not run' : 'will fail', describeRefusal(write.ref.name, planned.refusal)];
  // Nothing links a Job of the declared name to a renamed run.
  if (wasRenamed && (planned.do !== 'create' || planned.keepsName)) return ['will run', 'it is no longer renamed'];
  if ('decision' in planned)
    return planned.decision.is === 'run' ? ['will run', whyItRuns(planned.decision.cause)] : ['will not run'];
  if (planned.do === 'pass' && planned.why === 'not handled, and immutable')
    return ['will fail', `it is not handled, and these are immutable: ${listPaths(paths)}`];
  return planned.do === 'pass' && paths.length > 0
    ? ['will not run', 'the API server accepts this change']
    : ['will not run'];
}

/** An earlier Job decides the strategy as much as the manifests do. */
function handlingAfter(planned: Plan, { handling }: Forecast, earlierName: string): Handling | undefined {
  if (!handling) return undefined;
  if (planned.do !== 'create')
    return { ...handling, keepsName: handling.keepsName ?? { is: 'exists' }, runsAs: earlierName };
  const runsAs = planned.decision.is === 'run' ? nameOf(planned.job) : earlierName;
  return { ...handling, keepsName: planned.keepsName, runsAs };
}
