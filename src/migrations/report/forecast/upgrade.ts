// What an upgrade from one set of manifests to another does to each Job, if its last run succeeded.
import { isDeepStrictEqual } from 'node:util';
import { annotationOf, formatRef, refOf } from '../../../cluster/metadata.ts';
import { causeFor } from '../../decide/evidence.ts';
import { changedPaths, differenceOf } from '../../model/content/changes.ts';
import { contentHash } from '../../model/content/hash.ts';
import { changedInputs, type Digests, digestsOf } from '../../model/content/inputs.ts';
import { isMutableChange } from '../../model/content/mutability.ts';
import { listPaths, whyItRuns } from '../words.ts';
import { type Forecast, type Handling, reasonToExpire } from './forecast.ts';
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

export function forecastUpgrade(before: Revision, after: Revision, isServerSideApply: boolean): Upgrade[] {
  const keyOf = ({ object }: Forecast): string => formatRef(refOf(object));
  const earlier = new Map(before.jobs.filter((old) => !hookOf(old)).map((old) => [keyOf(old), old]));
  return after.jobs.map((next) => {
    const old = earlier.get(keyOf(next));
    const hook = hookOf(next);
    if (hook)
      return upgrade(/(pre|post)-upgrade/.test(hook) ? 'will run' : 'will not run', `it is a Helm hook: ${hook}`);
    if (!next.object.metadata.name) return upgrade('will run', next.reason);
    if (!old) return upgrade('will run', 'no Job had this name before');
    // The installer looks for the declared name, and nothing links a Job of that name to a renamed run.
    if (isRenamed(old) && !isRenamed(next)) return upgrade('will run', 'it is no longer renamed');

    const result = next.handling
      ? ofHandled(old, next, next.handling, inputsOf(old, before.input, next, after.input), isServerSideApply)
      : ofUnhandled(old, next);
    if (result.outcome === 'will run' || !reasonToExpire(old)) return result;
    const outcome = result.outcome === 'will fail' ? result.outcome : 'may run';
    return { ...result, outcome, reason: `${result.reason}; it runs if its TTL has deleted the earlier Job` };
  });
}

function upgrade(outcome: Upgrade['outcome'], reason: string, changes: string[] = []): Upgrade {
  return { outcome, reason, changes };
}

function hookOf({ object }: Forecast): string | undefined {
  return annotationOf(object, 'helm.sh/hook');
}

function isRenamed({ handling }: Forecast): boolean {
  return handling !== undefined && !handling.keepsName;
}

function ofUnhandled({ object: old }: Forecast, { object: job }: Forecast): Upgrade {
  const paths = changedPaths(old, job);
  if (paths.length === 0) return upgrade('will not run', 'it is unchanged');
  if (isMutableChange(old, job)) return upgrade('will not run', 'the API server accepts this change', paths);
  return upgrade('will fail', `it is not handled, and these are immutable: ${listPaths(paths)}`, paths);
}

function inputsOf(old: Forecast, before: Input, next: Forecast, after: Input): [Digests, Digests] {
  const [was, is] = [before.configMapsFor(old.object), after.configMapsFor(next.object)];
  // A ConfigMap that is in neither input is managed elsewhere. One that is in only one of them comes or goes.
  const absent = [...was.keys(), ...is.keys()].map((name) => [name, undefined] as const);
  return [digestsOf(old.object, new Map([...absent, ...was])), digestsOf(next.object, new Map([...absent, ...is]))];
}

function ofHandled(
  old: Forecast,
  { object: job, policy }: Forecast,
  { hash }: Handling,
  [was, is]: [Digests, Digests],
  isServerSideApply: boolean,
): Upgrade {
  const counts = policy.inputs === 'ConfigMaps';
  const difference = differenceOf(
    { job: old.object, hash: contentHash(old.object), inputs: old.policy.inputs === 'ConfigMaps' ? was : undefined },
    { job, hash, inputs: counts ? is : undefined },
    policy.ignore,
  );
  const uncounted = changedInputs(was, is).filter((path) => !difference.paths.includes(path));
  const changes = [...difference.paths, ...uncounted];
  const idle = (reason: string): Upgrade => upgrade('will not run', reason, changes);
  const paths = listPaths(difference.paths);

  if (difference.is === 'none' || difference.is === 'ignorable') {
    const reasons = [
      ...(paths ? [`jobgate.io/ignore covers ${paths}`] : []),
      ...(uncounted.length > 0
        ? [`jobgate.io/inputs ${counts ? 'was' : 'is'} None, so no run sees ${listPaths(uncounted)}`]
        : []),
    ];
    return idle(reasons.join('; ') || 'it is unchanged');
  }
  if (!isRenamed(old)) {
    if (!isServerSideApply && isDeepStrictEqual(old.object, job))
      return idle(
        `${paths} changed, but a client-side installer sends no write for an unchanged Job, so it goes stale`,
      );
    const isSpecOnly = difference.paths.every((path) => path.startsWith('/spec'));
    if (isSpecOnly && isMutableChange(old.object, job)) return idle('the API server accepts this change');
  }
  return upgrade('will run', whyItRuns(causeFor(difference)), changes);
}
