// What an upgrade from one set of manifests to another does to each Job, if its last run succeeded.
import { groupBy } from '../../../basics/groups.ts';
import { annotationOf, formatRef, nameOf, refOf } from '../../../cluster/metadata.ts';
import { owningRelease } from '../../../helm/records.ts';
import { asksForRerun, changedPaths, contentOf, listPaths, RERUN_PATH } from '../../content/changes.ts';
import { changedInputs, type Digests, digestsOf, secretDigestsOf } from '../../content/inputs.ts';
import { isMutableChange } from '../../content/mutability.ts';
import { questionFor } from '../../decide/question.ts';
import { stateOf } from '../../decide/state.ts';
import { type Question, whyRun } from '../../decide/why.ts';
import { HOOK_ANNOTATION } from '../../model/job.ts';
import { countingOf } from '../../model/policy.ts';
import type { Snapshot } from '../../model/snapshot.ts';
import { isRenameOf } from '../../recognise/naming.ts';
import { type Forecast, reasonToExpire } from './forecast.ts';
import type { Input } from './input.ts';

export interface Upgrade {
  /** `may run`: only if its TTL has deleted the earlier Job by then. */
  outcome: 'will run' | 'may run' | 'will not run' | 'will fail';
  reason: string;
  /** The paths that differ, whether or not they count. */
  changes: string[];
}

export interface Rendering {
  input: Input;
  jobs: Forecast[];
}

/** For each Job, the earlier one of its name, or else the one whose name it takes the place of. */
export function predecessors(before: Rendering, after: Rendering): (Forecast | undefined)[] {
  const keyOf = ({ object }: Forecast): string => formatRef(refOf(object));
  const earlier = new Map(before.jobs.map((old) => [keyOf(old), old]));
  const kept = new Set(after.jobs.map(keyOf));
  const renamed = groupBy(
    before.jobs.filter((old) => !kept.has(keyOf(old))),
    stemKeyOf,
  );
  return after.jobs.map(
    (next) =>
      earlier.get(keyOf(next)) ??
      renamed.get(stemKeyOf(next))?.find(({ object }) => isRenameOf(nameOf(next.object), nameOf(object))),
  );
}

export function forecastUpgrade(before: Rendering, after: Rendering): Upgrade[] {
  const olds = predecessors(before, after);
  return after.jobs.map((next, index) => {
    const idle = forecastOfHook(next);
    if (idle) return idle;
    if (!next.object.metadata.name) return upgrade('will run', next.reason);
    const old =
      next.handling || nameOf(olds[index]?.object ?? next.object) === nameOf(next.object) ? olds[index] : undefined;
    if (old && hookOf(old) && !hookOf(next) && isLeftBehind(old)) {
      const { name, namespace } = refOf(next.object);
      const deletion = `kubectl delete job ${name}${namespace ? ` -n ${namespace}` : ''}`;
      return upgrade(
        'will fail',
        `the hook left a Job of this name, which Helm will not adopt. First run: ${deletion}`,
      );
    }
    if (!old || (hookOf(old) && !old.handling)) return upgrade('will run', 'no Job had this name before');
    const result = upgradeOf(old, next, inputsOf(old, before.input, next, after.input));
    if (result.outcome === 'will run' || hookOf(old) || !reasonToExpire(old)) return result;
    const outcome = result.outcome === 'will fail' ? result.outcome : 'may run';
    return { ...result, outcome, reason: `${result.reason}; it runs if its TTL has deleted the earlier Job` };
  });
}

/** Names that differ only at their end share this. */
function stemKeyOf({ object }: Forecast): string {
  const { namespace, name } = refOf(object);
  return `${namespace}/${name.replace(/([-.]v?\d+)+$|[-.][a-z0-9]+$/, '')}`;
}

/** Nothing, for a Job that is no hook or whose upgrade jobgate decides. */
function forecastOfHook(next: Forecast): Upgrade | undefined {
  const hook = hookOf(next);
  const isForUpgrades = /(pre|post)-upgrade/.test(hook ?? '');
  if (hook === undefined || (isForUpgrades && next.handling)) return undefined;
  return upgrade(isForUpgrades ? 'will run' : 'will not run', `it is a Helm hook: ${hook}`);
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

function upgradeOf(old: Forecast, next: Forecast, [was, is]: [Read, Read]): Upgrade {
  const counting = countingOf(next.policy);
  const [before, content] = [
    contentOf(old.object, counting, was.counted),
    contentOf(next.object, counting, is.counted),
  ];
  const spec = changedPaths(old.object, next.object);
  if (!next.handling) {
    if (spec.length === 0) return upgrade('will not run', 'it is unchanged');
    return isMutableChange(old.object, next.object)
      ? upgrade('will not run', 'the API server accepts this change', spec)
      : upgrade('will fail', `it is not handled, and these are immutable: ${listPaths(spec)}`, spec);
  }
  const paths = [
    ...(asksForRerun(before, content) ? [RERUN_PATH] : []),
    ...spec,
    ...changedInputs(before.inputs, content.inputs),
  ];
  const uncounted = changedInputs(was.all, is.all).filter((path) => !paths.includes(path));
  const changes = [...paths, ...uncounted];
  const history = [{ ...before, job: nameOf(old.object), uid: '', result: 'Succeeded' as const }];
  const answer = whyRun({ ...UPGRADING, content, history, policy: next.policy, revision: revisionFor(next) });
  if (answer.do === 'run') {
    const cause = answer.reason === 'changed' ? `changed: ${listPaths(paths) || 'its name'}` : answer.because;
    return upgrade('will run', cause, changes);
  }
  const idle = [
    ...(paths.length > 0 ? [`jobgate.io/ignore covers ${listPaths(paths)}`] : []),
    ...(uncounted.length > 0
      ? [`jobgate.io/inputs is ${old.policy.inputs}, so no run sees ${listPaths(uncounted)}`]
      : []),
  ];
  return upgrade('will not run', idle.join('; ') || 'it is unchanged', changes);
}

const UPGRADING = { hasEarlierInstallation: false, isDeployed: true, isStuck: () => false };

function revisionFor({ object }: Forecast): Question['revision'] {
  return owningRelease(object) && { isRollback: false, createdAt: Number.POSITIVE_INFINITY };
}

/** What the next upgrade does to a Job that is in the cluster, or was, if it changes nothing. */
export function forecastUnchanged(next: Forecast, snapshot: Snapshot, isThere: boolean): Upgrade {
  const idle = forecastOfHook(next);
  if (idle) return idle;
  if (!isThere && !hookOf(next)) return upgrade('will run', 'its Job is gone, so nothing shows that it ran');
  if (!next.handling) return upgrade('will not run', 'and an upgrade that changes it fails');
  const { ledger, declared } = stateOf(snapshot);
  const asked = questionFor(declared.at(-1) ?? next.object, snapshot, ledger);
  const answer = whyRun({ ...asked, isDeployed: true, revision: revisionFor(next), request: undefined });
  return answer.do === 'run'
    ? upgrade('will run', answer.because)
    : upgrade('will not run', 'unless the upgrade changes it');
}
