// Facts for the pure decisions about migration Jobs.
import { ABSENT, known } from '../../src/cluster/lookup.ts';
import { renamedAmong, unrenamed } from '../../src/migrations/decide/form.ts';
import { DEFAULT_POLICY } from '../../src/migrations/decide/policy.ts';
import { DEFAULT_WORDS, wordPattern } from '../../src/migrations/decide/recognition.ts';
import { DEFAULT_WATCHING_MANAGERS } from '../../src/migrations/decide/strategy.ts';
import { encode, encodePod } from '../../src/migrations/model/codec.ts';
import { contentHash } from '../../src/migrations/model/content/hash.ts';
import { lineageOf } from '../../src/migrations/model/lineage.ts';
import { readWithoutPods } from '../../src/migrations/model/members.ts';
import { runName } from '../../src/migrations/model/name.ts';
import { termsFor } from '../../src/migrations/model/orphans.ts';
import { DEFAULT_SIDECARS } from '../../src/migrations/model/pods.ts';
import { job } from './objects.ts';

export const RELEASE = { namespace: 'shop', name: 'shop' };
export const BY_HELM = { 'meta.helm.sh/release-name': 'shop', 'meta.helm.sh/release-namespace': 'shop' };
export const BY_APPLY = { 'kubectl.kubernetes.io/last-applied-configuration': '{"spec":{}}' };
export const CREATED = '2026-01-01T00:00:00Z';
export const NOW = Date.parse(CREATED) + 60_000;
export const FAILED = { is: 'failed', cause: 'throttled', isLasting: false };
export const FORBIDDEN = { is: 'failed', cause: 'forbidden', isLasting: true };

export const SETTINGS = {
  words: wordPattern(DEFAULT_WORDS),
  watchingManagers: DEFAULT_WATCHING_MANAGERS,
  sidecars: DEFAULT_SIDECARS,
  defaults: DEFAULT_POLICY,
  readsRecords: true,
  createsJobs: true,
};

export function record(revision: number, status = 'superseded', uid = `record-${revision}`) {
  return { release: RELEASE, revision, status, uid, secret: { metadata: {} } };
}

/** Takes records, newest first, or a failed lookup. */
export function recordsOf(records) {
  return Array.isArray(records) ? (records.length > 0 ? known(records) : ABSENT) : records;
}

/** A live pod of the Job with this UID. `state` is `Running`, `Starting` or `Terminating`. */
export function pod(uid: string, state: string, { status = {}, ...metadata } = {}) {
  const labels = { 'batch.kubernetes.io/controller-uid': uid, 'batch.kubernetes.io/job-name': 'db-migrate' };
  const containerStatuses = [{ name: 'migrate', state: state === 'Starting' ? {} : { running: {} } }];
  return {
    metadata: {
      name: `pod-of-${uid}`,
      labels,
      ownerReferences: [{ uid }],
      deletionTimestamp: state === 'Terminating' ? new Date(NOW).toISOString() : undefined,
      ...metadata,
    },
    spec: job().spec.template.spec,
    status: { phase: state === 'Starting' ? 'Pending' : 'Running', containerStatuses, ...status },
  };
}

/**
 * A stored Job and its pods. Its UID is `run-<sequence>`. `state` is `Complete`, `Failed`, `Queued`, `Waiting` (for
 * a stand-in) or a state of `pod`. It is renamed unless it `keepsName`. Other options go to `job`.
 */
export function run(
  sequence: number,
  {
    state = 'Complete',
    role = 'run',
    revision = 0,
    standsFor = 0,
    keepsName = false,
    hold = 'queue',
    notes = {},
    ...options
  } = {},
) {
  const declared = job(options);
  const hash = contentHash(declared);
  const counts = role === 'receipt' ? 'with its run' : (notes.counts ?? 'for nothing');
  const form = {
    ...unrenamed({ job: declared, hash }),
    ...(role === 'run'
      ? { is: 'execution', hold: state === 'Queued' ? hold : undefined }
      : { is: 'stand-in', counts, state: state === 'Waiting' ? 'waiting' : 'succeeded' }),
    stamp: revision ? { release: RELEASE, revision, recordUid: `record-${revision}` } : undefined,
    runUid: standsFor ? `run-${standsFor}` : undefined,
    ...notes,
  };
  const taken = sequence > 1 ? [runName(declared.metadata.name, hash, declared.spec)] : [];
  const named = keepsName ? encode(declared, form) : renamedAmong(taken, declared, form, sequence);
  const uid = `run-${sequence}`;
  const metadata = { ...named.metadata, namespace: 'shop', uid, resourceVersion: '1', creationTimestamp: CREATED };
  const status = { conditions: [{ type: state, status: 'True', lastTransitionTime: CREATED }] };
  const pods = ['Running', 'Starting', 'Terminating'].includes(state) ? [pod(uid, state)] : [];
  return JSON.parse(JSON.stringify({ job: { ...named, metadata, status }, pods }));
}

/** The pod of a run that jobgate parted from its Job. */
export function orphan(sequence: number, { state = 'Running', status = {}, keepsFailure = false, ...options } = {}) {
  const execution = readWithoutPods(run(sequence, { ...options, keepsName: true }).job);
  const parted = pod(`run-${sequence}`, state, { ownerReferences: [], status });
  return { pods: [JSON.parse(JSON.stringify(encodePod(parted, execution, termsFor(execution, keepsFailure))))] };
}

/** Takes what `run` and `orphan` make, and the release's records. */
export function lineage(members, records = undefined) {
  const jobs = members.flatMap((member) => member.job ?? []);
  const pods = members.flatMap((member) => member.pods);
  const byRelease = new Map(records ? [['shop/shop', recordsOf(records)]] : [['shop/shop', FORBIDDEN]]);
  return { ...lineageOf('db-migrate', jobs, pods, { sidecars: DEFAULT_SIDECARS, now: NOW }), records: byRelease };
}
