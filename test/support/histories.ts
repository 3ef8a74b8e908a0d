// Every way out of a handover, as steps that both the real Fleet and the stand-in agent are taken through.
import { expect } from 'vitest';
import { readPayload } from '../../src/helm/payload.ts';
import { newestRecord, notesOf, releasesIn } from './agent.ts';
import { eventually } from './eventually.ts';
import { configMap, job, object } from './objects.ts';
import type { Space } from './space.ts';
import { nextSecond, until } from './until.ts';

/** For the API server. No controller here would take the finalizer off a claim. */
export const WITHOUT_CLAIM_PROTECTION = ['--disable-admission-plugins=StorageObjectInUseProtection'];

export function claim(name: string, metadata = {}) {
  const spec = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } } };
  return object('v1', 'PersistentVolumeClaim', name, { metadata, spec });
}

/** What one commit declares. */
export interface Commit {
  release: string;
  /** The data of the ConfigMap that all commits have. */
  data: object;
  objects: object[];
  /** A broken one leaves a failed record, and an unrenderable one none. */
  flaw?: 'broken' | 'unrenderable';
}

function commit(release: string, data: object, others: object[], flaw?: Commit['flaw']): Commit {
  const objects = [object('v1', 'ConfigMap', 'shared', { data }), configMap(`only-${release}`), ...others];
  return { release, data, objects, flaw };
}

const failingHook = (events) => job({ name: 'check', outcome: 'fail', annotations: { 'helm.sh/hook': events } });
const invalidService = object('v1', 'Service', 'invalid', { spec: { ports: [{ port: 70_000 }] } });
const [OLD_DATA, NEW_DATA] = [
  { keep: 'old', drop: 'old' },
  { keep: 'new', added: 'new' },
];

export const OLD = commit('old', OLD_DATA, [claim('data'), claim('archive')]);
export const NEW = commit('new', NEW_DATA, [claim('data')]);
const CHANGED = commit('old', { keep: 'changed' }, [claim('data'), claim('archive')]);
const THIRD = commit('third', { keep: 'third' }, [claim('data')]);
export const INVALID = commit('new', NEW_DATA, [claim('data'), invalidService], 'broken');
export const HOOK_FAILS = commit('new', NEW_DATA, [claim('data'), failingHook('pre-install,pre-upgrade')], 'broken');
const DROPS_CLAIM = commit('new', NEW_DATA, [failingHook('post-upgrade')], 'broken');
/** Also declares a claim that was there before the bundle. */
const withOutsider = (each: Commit): Commit => ({ ...each, objects: [...each.objects, claim('theirs')] });
const UNRENDERABLE = commit('new', { keep: '{{ fail `no` }}' }, [], 'unrenderable');

/** A sweep starts an agent that is down, as starting one brings a sweep. */
export type Step = Commit | 'delete bundle' | 'sweep' | 'agent down' | 'agent up';

export interface History {
  name: string;
  /** After `OLD` has been deployed. */
  steps: Step[];
  /** The steps that follow while jobgate is down, and once it is back. */
  outage?: { during: Step[]; after: Step[] };
  /** The namespace has the claim `theirs`, which must survive. */
  hasOutsider?: boolean;
  /** The objects of `OLD` that are never deleted, with jobgate and without. */
  kept: string[];
  keptWithout: string[];
  /** Only the management cluster can know enough. A downstream one then fares as it does without jobgate. */
  needsLocal?: boolean;
  /** A stated limit: the wanted release lacks a shared ConfigMap until it is next deployed. */
  isIncomplete?: boolean;
}

const ALL = ['archive', 'data', 'only-old', 'shared'];
const SHARED = ['data', 'shared'];
const forward = { kept: SHARED, keptWithout: [] };
const back = { kept: ALL, keptWithout: ALL };

export const HISTORIES: History[] = [
  { name: 'succeeds', steps: [NEW, 'sweep'], ...forward },
  { name: 'fails and is fixed', steps: [INVALID, NEW, 'sweep'], ...forward },
  { name: 'fails, meets a sweep and is fixed', steps: [INVALID, 'sweep', NEW], ...forward },
  { name: 'fails and is renamed again', steps: [INVALID, THIRD, 'sweep'], ...forward },
  { name: 'fails and is reverted exactly', steps: [INVALID, OLD, 'sweep'], ...back },
  { name: 'fails in a hook and is reverted exactly', steps: [HOOK_FAILS, OLD, 'sweep'], ...back },
  { name: 'fails and is reverted with changes', steps: [INVALID, CHANGED, 'sweep'], ...back },
  { name: 'fails and is reverted while the agent is down', steps: [INVALID, 'agent down', OLD, 'sweep'], ...back },
  { name: 'fails, drops the claim, fails and is reverted', steps: [INVALID, DROPS_CLAIM, OLD, 'sweep'], ...back },
  { name: 'fails, meets a sweep and is reverted', steps: [INVALID, 'sweep', OLD], ...forward },
  { name: 'succeeds and is reverted', steps: [NEW, OLD, 'sweep'], kept: ['archive', ...SHARED], keptWithout: ALL },
  {
    name: 'succeeds and is reverted while the agent is down',
    steps: [NEW, 'agent down', OLD, 'sweep'],
    kept: ['archive', ...SHARED],
    keptWithout: ALL,
  },
  { name: 'fails and its bundle is deleted', steps: [INVALID, 'delete bundle', 'sweep'], kept: [], keptWithout: [] },
  { name: 'comes while the agent is down', steps: ['agent down', NEW, 'sweep'], ...forward, needsLocal: true },
  { name: 'meets a sweep before it has a record', steps: [UNRENDERABLE, 'sweep', NEW], ...forward, needsLocal: true },
  {
    name: 'meets a sweep before it has a record, and is reverted',
    steps: [UNRENDERABLE, 'sweep', OLD],
    kept: ALL,
    keptWithout: [],
    needsLocal: true,
  },
  {
    name: 'is installed while jobgate is down',
    steps: ['agent down', NEW],
    outage: { during: ['agent up'], after: ['sweep'] },
    ...forward,
  },
  {
    name: 'is installed and meets a sweep while jobgate is down',
    steps: ['agent down', NEW],
    outage: { during: ['agent up', 'sweep'], after: ['sweep'] },
    ...forward,
  },
  {
    name: 'fails, and is reverted and meets a sweep while jobgate is down',
    steps: [HOOK_FAILS],
    outage: { during: [OLD, 'sweep'], after: ['sweep'] },
    ...back,
  },
  {
    name: 'is installed, fails, is reverted and meets a sweep, all while jobgate is down',
    steps: ['agent down', withOutsider(INVALID)],
    hasOutsider: true,
    outage: { during: ['agent up', OLD, 'sweep'], after: ['sweep'] },
    ...back,
  },
  {
    name: 'is installed, fails before it adopts, is reverted and meets a sweep, all while jobgate is down',
    steps: ['agent down', withOutsider(HOOK_FAILS)],
    hasOutsider: true,
    outage: { during: ['agent up', OLD, 'sweep'], after: ['sweep'] },
    kept: ['archive', 'data', 'only-old'],
    keptWithout: ALL,
    isIncomplete: true,
  },
  {
    name: 'comes while jobgate is down',
    steps: [],
    outage: { during: [NEW], after: ['sweep'] },
    ...forward,
    needsLocal: true,
  },
  {
    name: 'succeeds, and is reverted and meets a sweep while jobgate is down',
    steps: [NEW],
    outage: { during: [OLD, 'sweep'], after: ['sweep'] },
    kept: ['archive', ...SHARED],
    keptWithout: ALL,
  },
];

/** The history of the stated limit, which `releases.failClosed: all` removes. */
export const FAILING_CLOSED: History = {
  ...HISTORIES.find(({ isIncomplete }) => isIncomplete),
  ...back,
  isIncomplete: false,
};

/** One bundle on one cluster, whoever plays Fleet. */
export interface Subject {
  space: Space;
  /** The bundle's name, and the path of its BundleDeployment. */
  id: string;
  path: string;
  role: 'local' | 'downstream' | 'control';
}

/** By name, the UID of each ConfigMap and claim that is not being deleted. */
export async function liveObjects(space: Space): Promise<Record<string, string>> {
  const all = [...(await space.list('v1', 'configmaps')), ...(await space.list('v1', 'persistentvolumeclaims'))];
  const live = all.filter(({ metadata }) => !metadata.deletionTimestamp);
  return Object.fromEntries(live.map(({ metadata }) => [metadata.name, metadata.uid]));
}

/** Sets the scene with `deploy`, and resolves to the `liveObjects` that a history starts from. */
export async function begin({ hasOutsider }: Partial<History>, space: Space, deploy: () => Promise<unknown>) {
  if (hasOutsider) await space.bed.api('POST', space.path('v1', 'persistentvolumeclaims'), claim('theirs'));
  await deploy();
  // Creation times have one-second steps, and jobgate asks whether an object is older than a release.
  await nextSecond();
  return liveObjects(space);
}

/** Whether the agent has had its go at the commit. `before` is the UID of the release's newest record ahead of it. */
export async function wasTried({ space, path }: Subject, { release, flaw }: Commit, before?: string) {
  const { spec, status } = await space.bed.api('GET', path);
  if (status?.appliedDeploymentID === spec.deploymentID) return true;
  const newest = await newestRecord(space, release);
  return flaw === 'unrenderable' || (newest?.uid !== before && newest?.labels.status === 'failed');
}

/** Whether a BundleDeployment needs nothing from the leader. */
function isAtRest({ metadata, spec, status = {} }, role: Subject['role']) {
  const { 'jobgate.io/handover': phase, 'jobgate.io/last-release': last } = metadata.annotations ?? {};
  const previous = metadata.annotations?.['jobgate.io/previous-release'];
  const { namespace, defaultNamespace, helm } = spec.options;
  const wanted = `${namespace ?? defaultNamespace}/${helm.releaseName}`;
  const installed = status.release?.split(':')[0];
  const isRefused = status.conditions?.some(({ message }) => /invalid ownership metadata/.test(message));
  if (previous) {
    // The agent has been made to forget, and has yet to deploy the wanted release.
    const isWaiting = !status.appliedDeploymentID && (phase === 'redeploying' || installed !== wanted);
    // Or it has tried that release and given up, which only a new commit changes.
    const hasGivenUp = status.appliedDeploymentID === spec.deploymentID && !installed && !isRefused;
    return helm.takeOwnership && phase !== 'stale' && (isWaiting || hasGivenUp);
  }
  const isUnseen = installed ? installed !== wanted : isRefused && role === 'local';
  return !isUnseen && (last ?? wanted) === wanted;
}

/** Waits until jobgate has done what it can for now. */
export function quiet({ space: { bed }, id, path, role }: Subject) {
  return until(async () => {
    if (role === 'control') return true;
    const deployment = await bed.find(path);
    const isGone = !deployment || deployment.metadata.deletionTimestamp;
    return (isGone || isAtRest(deployment, role)) && (await notesOf(bed, id, 'handover')).length === 0;
  });
}

export function wantedAfter({ steps, outage }: History): Commit | undefined {
  const all = [...steps, ...(outage?.during ?? []), ...(outage?.after ?? [])];
  return all.includes('delete bundle') ? undefined : all.findLast((step) => typeof step !== 'string');
}

/** `original` is from `liveObjects` before the first step. `nudge` gives an agent that does not run by itself a turn. */
export async function expectOutcome(history: History, subject: Subject, original: object, nudge = async () => {}) {
  const { space, id, path, role } = subject;
  const wanted = wantedAfter(history);
  const survivors = async () => {
    const live = await liveObjects(space);
    return ALL.filter((name) => live[name] === original[name]);
  };
  const expectOutsider = async () => expect((await liveObjects(space)).theirs).toBe(original.theirs);
  if (role === 'control' || (role === 'downstream' && history.needsLocal)) {
    if (role === 'control') expect(await survivors()).toEqual(history.keptWithout);
    return;
  }
  if (!wanted) {
    await eventually(async () => [await liveObjects(space), await releasesIn(space)]).toEqual([{}, []]);
    return;
  }
  if (history.isIncomplete) {
    await eventually(() => releasesIn(space)).toEqual([wanted.release]);
    expect(await survivors()).toEqual(history.kept);
    return expectOutsider();
  }
  const state = async () => {
    await nudge();
    const shared = await space.bed.find(space.path('v1', 'configmaps/shared'));
    const { metadata, spec, status } = await space.bed.api('GET', path);
    const record = await newestRecord(space, wanted.release);
    const marks = (annotations = {}) =>
      Object.keys(annotations).filter((key) => /^jobgate.io\/(?!last-release|handed-over)/.test(key));
    return {
      releases: await releasesIn(space),
      installed: status.appliedDeploymentID === spec.deploymentID && status.release?.split(':')[0],
      status: record?.labels.status,
      configMaps: await space.names('v1', 'configmaps'),
      data: shared?.data,
      owner: shared?.metadata.annotations['meta.helm.sh/release-name'],
      appliesServerSide: record && (await readPayload(record)).appliesServerSide,
      marks: [...marks(shared?.metadata.annotations), ...marks(metadata.annotations)],
      takeOwnership: spec.options.helm.takeOwnership,
      notes: (await notesOf(space.bed, id, 'handover,uninstall,settle')).map(({ metadata }) => metadata.name),
    };
  };
  await eventually(state, 90_000).toEqual({
    releases: [wanted.release],
    installed: `${space.name}/${wanted.release}`,
    status: 'deployed',
    configMaps: [`only-${wanted.release}`, 'shared'],
    data: wanted.data,
    owner: wanted.release,
    appliesServerSide: true,
    marks: [],
    takeOwnership: undefined,
    notes: [],
  });
  expect(await survivors()).toEqual(expect.arrayContaining(history.kept));
  await expectOutsider();
}
