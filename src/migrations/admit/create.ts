// A new Job becomes a declared one. From client-side Helm or kubectl it is stored as the first run instead, and the
// review makes the declared Job beside it.

import { randomUUID } from 'node:crypto';
import PQueue from 'p-queue';
import { allow, unchecked, type Verdict, withWarnings } from '../../admission/verdict.ts';
import type { Cluster } from '../../cluster/client.ts';
import { removing, withMetadata } from '../../cluster/edit.ts';
import { ignoreStatus } from '../../cluster/errors.ts';
import { JOBS, type Job, metadataOf } from '../../cluster/kinds.ts';
import { nameOf, refOf, uidOf } from '../../cluster/metadata.ts';
import { isPending, owningRelease, RECORD_METADATA, recordName, recordOf } from '../../helm/records.ts';
import { contentHash } from '../content/hash.ts';
import { JOB_NAME_LABELS } from '../keys.ts';
import { declare, labelled, migrationOf, withDeclaration } from '../model/declared.ts';
import { bare, isHook, isPaused, LAST_APPLIED, lastApplied, withSpec, withTemplateLabels } from '../model/job.ts';
import { runName } from '../model/name.ts';
import { policyOf } from '../model/policy.ts';
import { isRun, noteOn, runOf, sealed } from '../model/run.ts';
import { migrationNameOf, seemsToVary } from '../recognise/naming.ts';
import { nameLessRelease, recognize } from '../recognise/recognition.ts';
import { noticeOf } from '../report/events.ts';
import { obstacleTo } from './support.ts';
import { type AdmissionSettings, isOurs, patched, type Review, type Write } from './write.ts';

/** Clients that go on with the name in the API server's answer. */
const FOLLOWING_CLIENTS = /^(helm|helm[-_.]?v?\d.*|kubectl-create|kubectl-client-side-apply)$/;
/** Tools that send with kubectl's or Helm's code, and then look for what they sent by its UID or its labels. */
const TRACKING_MARKS =
  /^(applyset\.kubernetes\.io|objectset\.rio\.cattle\.io|skaffold\.dev|(project\.)?werf\.io|argocd\.argoproj\.io\/tracking-id|moniker\.spinnaker\.io)/;

/** A rename takes calls to the API server, and keeping the name takes none. So a flood keeps its names. */
const renames = new PQueue({ concurrency: 8 });

export async function reviewCreate(write: Write, review: Review): Promise<Verdict> {
  const { job, ref, requester } = write;
  // Only the leader starts a run, and its own writes are not reviewed.
  if (isRun(job) && noteOn(job))
    return patched('patched', `Job ${ref.name} is a copy of a run, and starts no pod`, write, sealed(job));
  const recognition = recognize(job, review.settings.words, requester.isArgoCd);
  if (recognition.is === 'queued elsewhere') {
    const reason = `Job ${ref.name} is left alone, because ${recognition.reason}`;
    return withWarnings(allow(reason), [reason]);
  }
  if (!(await isOurs(write, recognition, review))) return allow(recognition.reason);

  const declared = declare(job, migrationNameOf(job, undefined), { requester: requester.username });
  const obstacle = await obstacleTo(job, review);
  if (obstacle) return unchecked(`Job ${ref.name} is not handled: ${obstacle}`);
  const verdict =
    (followsRename(write) &&
      renames.pending < renames.concurrency &&
      (await renames.add(() => rename(write, declared, review)))) ||
    patched('labelled', `Job ${ref.name} is a migration`, write, declared);
  return withWarnings(verdict, policyOf(job, undefined).warnings);
}

/** A Job whose name changes, or a hook, may turn out to need no run, and its installer would wait for this one. */
function followsRename({ job, requester }: Write): boolean {
  const { labels, annotations } = job.metadata;
  const isTracked =
    Object.keys({ ...labels, ...annotations }).some((key) => TRACKING_MARKS.test(key)) ||
    labels?.['app.kubernetes.io/managed-by'] === 'tilt';
  const mayNeedNoRun =
    isHook(job) || isPaused(job) || (owningRelease(job) !== undefined && seemsToVary(nameLessRelease(job)));
  return (
    !requester.isServerSideApply &&
    FOLLOWING_CLIENTS.test(requester.client ?? 'kubectl-create') &&
    !isTracked &&
    !mayNeedNoRun
  );
}

/** Nothing, if the write is to keep its name. If that name is taken, it then fails as it would with no webhook. */
async function rename(write: Write, declared: Job, review: Review): Promise<Verdict | undefined> {
  const { job, ref, requester } = write;
  const { cluster, settings, isTrusted, mayWrite } = review;
  const hash = contentHash(job);
  const renamed = (name: string, answer: Job): Verdict => {
    const reason = `Job ${ref.name} runs as ${name}`;
    const event = noticeOf(
      { ...ref, name: migrationOf(declared) },
      { type: 'Normal', reason: 'MigrationRenamed', message: reason },
    );
    return { ...patched('renamed', reason, write, answer), warnings: [reason], event };
  };
  if (!cluster) {
    const name = runName(ref.name, hash, job.spec);
    const { metadata, spec } = withTemplateLabels(labelled(job, ref.name), removing(JOB_NAME_LABELS));
    return renamed(name, { ...job, metadata: { ...metadata, name }, spec });
  }
  if (!isTrusted) return undefined;

  const [name, isCovered, isFirst] = await Promise.all([
    freeRunName(cluster, job, hash),
    settings.coverage?.selectedLately(cluster, ref.namespace),
    isFirstDeployment(cluster, job, settings),
  ]);
  if (!isFirst) return undefined;
  const unconfirmed = withDeclaration(withMetadata(declared, {}, { [LAST_APPLIED]: undefined }), {
    requester: requester.username,
    unconfirmed: { at: Date.now(), client: requester.client },
  });
  const stored = mayWrite
    ? isCovered !== false && (await cluster.create(JOBS, bare(unconfirmed)).catch(ignoreStatus(400, 403, 409, 422)))
    : !(await cluster.get(metadataOf(JOBS), ref)) && declared;
  if (!stored) return undefined;

  // It is made from the write and not from the stored Job, which has been through the later webhooks already.
  const run = withSpec(
    runOf({ ...declared, metadata: { ...declared.metadata, uid: uidOf(stored) || randomUUID() } }, name, {
      applied: lastApplied(job),
    }),
    { suspend: true },
  );
  return renamed(name, {
    ...job,
    metadata: { ...job.metadata, ...run.metadata, namespace: job.metadata.namespace },
    spec: run.spec,
  });
}

/**
 * If Helm makes a missing Job again in an upgrade and gets another name back, it takes the declared name for one that
 * the chart has dropped, and deletes it.
 */
async function isFirstDeployment(cluster: Cluster, job: Job, { readsSecrets }: AdmissionSettings): Promise<boolean> {
  const release = owningRelease(job);
  if (!release || !readsSecrets) return !release;
  const record = await cluster
    .get(RECORD_METADATA, { ...release, name: recordName(release.name, 1) })
    .catch(ignoreStatus(403));
  return isPending(record && recordOf(record)?.status);
}

async function freeRunName(cluster: Cluster, job: Job, hash: string): Promise<string> {
  const taken: string[] = [];
  for (;;) {
    const name = runName(nameOf(job), hash, job.spec, taken);
    if (!(await cluster.get(metadataOf(JOBS), { ...refOf(job), name }))) return name;
    taken.push(name);
  }
}
