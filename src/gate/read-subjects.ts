// Reads the migrations that gated pods may be waiting for.
import type { Cluster } from '../cluster/client.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { EVENTS } from '../cluster/events.ts';
import { JOBS, type Job, metadataOf } from '../cluster/kinds.ts';
import { ifKnown, look } from '../cluster/lookup.ts';
import { createdAt, formatRef, type KubeObject, labelOf, nameOf } from '../cluster/metadata.ts';
import { readDeclaredJobs } from '../helm/declared.ts';
import { inRelease, isPending, owningRelease, type ReleaseRecord } from '../helm/records.ts';
import { type Policy, policyOf } from '../migrations/decide/policy.ts';
import { recognize, type Words } from '../migrations/decide/recognition.ts';
import { type InputKey, readInputs } from '../migrations/io/inputs.ts';
import { lookUpNamespace, lookUpRecords, lookUpRelease, readLineage } from '../migrations/io/observe.ts';
import { isHook } from '../migrations/model/job.ts';
import { NAME_LABEL } from '../migrations/model/keys.ts';
import { executionsIn, type Lineage } from '../migrations/model/lineage.ts';
import type { StoredJob } from '../migrations/model/members.ts';
import { isJobName } from '../migrations/model/name.ts';
import { MIGRATION_RESOURCES, statusOf } from '../migrations/report/migration.ts';
import type { Subject } from './decide.ts';
import { type Cohort, selectsName } from './pods.ts';
import { accountedUntil, isAnnounced, isOutdated, subjectOf, subjectWithoutJob } from './subjects.ts';

export interface GateSettings {
  words: Words;
  sidecars: string[];
  defaults: Policy;
  /** Only the server has it, and only the server runs a migration for its inputs. */
  inputKey?: InputKey;
}

/** A migration that has a Job. */
export interface Found {
  latest: StoredJob;
  lineage: Lineage;
  subject: Subject;
}

export async function readSubjects(
  cluster: Cluster,
  namespace: string,
  cohorts: Cohort[],
  settings: GateSettings,
  now: number,
): Promise<{ jobs: KubeObject[]; found: Found[]; subjects: Subject[] }> {
  const isSelected = (name: string): boolean => cohorts.some(({ selector }) => selectsName(selector, name));
  // Jobs without labels count too, since one may have been created while jobgate was down.
  const [jobs, histories = [], home] = await Promise.all([
    cluster.list(metadataOf(JOBS), { namespace }),
    cluster.list(MIGRATION_RESOURCES, { namespace }).catch(ignoreStatus(403, 404)),
    lookUpNamespace(cluster, namespace),
  ]);
  const policyFor = (job: Job): Policy => policyOf(job, ifKnown(home), settings.defaults);
  const isMigration = (job: Job): boolean => {
    const { handled, is } = recognize(job, settings.words, false);
    return handled || (is === 'unmarked' && policyFor(job).jobs === 'All');
  };
  const names = jobs.flatMap(
    (job) => labelOf(job, NAME_LABEL) ?? (job.metadata.ownerReferences?.length ? [] : nameOf(job)),
  );
  const reading = { sidecars: settings.sidecars, withDeclared: true };
  const lineages = await Promise.all(
    [...new Set(names)].filter(isSelected).map((name) => readLineage(cluster, { namespace, name }, reading)),
  );
  const current = lineages.flatMap((lineage) => {
    const [latest] = lineage.jobs;
    return latest && (latest.hash || lineage.jobs.length > 1 || isMigration(latest.job)) ? { latest, lineage } : [];
  });

  const found = await Promise.all(
    current
      .filter(
        ({ latest }) =>
          !isOutdated(
            latest,
            current.map((each) => each.latest),
          ),
      )
      .map(async ({ latest, lineage }): Promise<Found> => {
        const [policy, { inputKey }] = [policyFor(latest.job), settings];
        const mayRun = inputKey && policy.inputs !== 'None' && !latest.isRenamed && !isHook(latest.job);
        const inputs = mayRun ? await readInputs(cluster, namespace, latest.job, policy, inputKey) : undefined;
        const { history = [] } = statusOf(histories.find((each) => nameOf(each) === latest.migration));
        const lacksRoom = await readLackOfRoom(cluster, namespace, lineage);
        return { latest, lineage, subject: { ...subjectOf(latest, lineage, history, inputs?.digests), lacksRoom } };
      }),
  );
  const jobless = histories.filter(
    (each) =>
      isSelected(nameOf(each)) &&
      !current.some(({ latest }) => [latest.migration, latest.declaredName].includes(nameOf(each))),
  );
  const subjects = new Map(
    [...jobless.flatMap((each) => subjectWithoutJob(each) ?? []), ...found.map(({ subject }) => subject)].map(
      (each) => [each.name, each],
    ),
  );

  for (const record of await readRecords(cluster, namespace, cohorts, found)) {
    const until = accountedUntil(record, now);
    const declared = until && isPending(record.status) ? ifKnown(await look(readDeclaredJobs(cluster, record))) : [];
    if (!declared) continue;
    for (const { latest, subject } of found)
      if (owningRelease(latest.job)?.name === record.release.name) subject.accountedUntil = until;
    for (const manifest of declared.filter((job) => isSelected(nameOf(job)))) {
      const name = nameOf(manifest);
      const live = current.find(({ latest }) => latest.declaredName === name)?.latest;
      const isHandled = live || isMigration(inRelease(manifest, record.release.name));
      // Under a TTL the Job may have come and gone.
      const hasRun = !live && (subjects.get(name)?.writtenAt ?? 0) >= createdAt(record.secret);
      const isOver = !['queued', 'running', 'failed'].includes(subjects.get(name)?.state ?? '');
      if (isHandled && !hasRun && isOver && isAnnounced(manifest, live, record))
        subjects.set(name, { name, state: 'announced', images: [], writtenAt: 0 });
    }
  }
  return { jobs, found, subjects: [...subjects.values()] };
}

/** The newest record of each release that has these migrations, or that the pods seem to belong to. */
async function readRecords(
  cluster: Cluster,
  namespace: string,
  cohorts: Cohort[],
  found: Found[],
): Promise<ReleaseRecord[]> {
  const named = cohorts.flatMap(({ selector, pods: [pod] }) => [
    selector,
    labelOf(pod, 'app.kubernetes.io/instance') ?? '',
  ]);
  const lookups = await Promise.all([
    ...found.map(async ({ latest }) => (await lookUpRelease(cluster, latest.job)).records),
    ...[...new Set(named)].filter(isJobName).map((name) => lookUpRecords(cluster, { namespace, name })),
  ]);
  const newest = lookups.flatMap((lookup) => ifKnown(lookup)?.[0] ?? []);
  return [...new Map(newest.map((record) => [formatRef(record.release), record])).values()];
}

/** A gated pod is charged to quotas in full, and may have taken the room that the migration's own pod needs. */
async function readLackOfRoom(cluster: Cluster, namespace: string, lineage: Lineage): Promise<boolean> {
  const run = executionsIn(lineage).find(
    ({ phase, pods, expectsPod }) => phase === 'Starting' && pods.length === 0 && !expectsPod,
  );
  if (!run) return false;
  const query = { namespace, fieldSelector: `involvedObject.uid=${run.uid},reason=FailedCreate` };
  return (
    ifKnown(await look(cluster.find(EVENTS, query, ({ message }) => /exceeded quota/.test(message ?? '')))) !==
    undefined
  );
}
