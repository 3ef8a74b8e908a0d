// Reads what a label may select in a namespace.
import type { Cluster } from '../cluster/client.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { JOBS, type Job, metadataOf, PODS, type Pod } from '../cluster/kinds.ts';
import { ifKnown, readNamespace } from '../cluster/lookup.ts';
import {
  annotationOf,
  controllerOf,
  formatRef,
  type KubeObject,
  type NamespacedRef,
  nameOf,
  refOf,
} from '../cluster/metadata.ts';
import { inRelease } from '../helm/records.ts';
import { placedIn, type Revision } from '../helm/revision.ts';
import type { Assessment } from '../migrations/decide/state.ts';
import { lookUpHelm } from '../migrations/io/gather.ts';
import type { MigrationSettings } from '../migrations/io/settings.ts';
import { WAIT_FOR_LABEL } from '../migrations/keys.ts';
import { migrationOf } from '../migrations/model/declared.ts';
import { HOOK_ANNOTATION } from '../migrations/model/job.ts';
import { MIGRATION_RESOURCES, statusOf } from '../migrations/model/migration.ts';
import { policyOf } from '../migrations/model/policy.ts';
import { isRun } from '../migrations/model/run.ts';
import type { Snapshot } from '../migrations/model/snapshot.ts';
import { isHandled, recognize } from '../migrations/recognise/recognition.ts';
import type { Subject } from './decide.ts';
import { ARGO_CD_HOOK } from './pods.ts';
import { helmHookSubject, hookSubject, missingSubject, subjectOf } from './subjects.ts';

export interface Asking {
  namespace: string;
  isWanted(name: string): boolean;
  /** Objects of the waiters, whose Helm releases may declare Jobs that are not there yet. */
  releasesOf?: KubeObject[];
  read(ref: NamespacedRef): Promise<{ snapshot: Snapshot; assessment: Assessment }>;
}

export interface Found {
  subject: Subject;
  /** Both are present for a migration. */
  snapshot?: Snapshot;
  assessment?: Assessment;
}

export async function readSubjects(cluster: Cluster, asking: Asking, settings: MigrationSettings): Promise<Found[]> {
  const { namespace, isWanted } = asking;
  const [jobs, migrations] = await Promise.all([
    cluster.list(metadataOf(JOBS), { namespace }),
    cluster.list(MIGRATION_RESOURCES, { namespace }),
  ]);
  const standalone = jobs.filter(
    (job) => !controllerOf(job) && !isRun(job) && (isWanted(nameOf(job)) || isWanted(migrationOf(job))),
  );
  const remembered = migrations.filter(
    (each) => isWanted(nameOf(each)) || isWanted(statusOf(each).observed?.name ?? ''),
  );
  const names = [...new Set([...standalone.map(migrationOf), ...remembered.map(nameOf)])];
  const found = (await Promise.all(names.map((name) => readMigration({ namespace, name }, asking)))).flat();

  const isTaken = (name: string): boolean => found.some(({ subject }) => subject.names.includes(name));
  const hooks = await Promise.all(
    standalone
      .filter((job) => [HOOK_ANNOTATION, ARGO_CD_HOOK].some((key) => annotationOf(job, key) !== undefined))
      .map((job) => cluster.get(JOBS, refOf(job))),
  );
  const home = await readNamespace(cluster, namespace).catch(ignoreStatus(403));
  const subjects: Subject[] = [];
  for (const revision of settings.readsSecrets ? await readRevisions(cluster, asking, found) : []) {
    const wanted = (all: Job[]): Job[] =>
      placedIn(namespace, all)
        .filter((job) => isWanted(nameOf(job)))
        .map((job) => inRelease(job, revision.release.name));
    for (const job of wanted(revision.jobs)) {
      const isComing =
        !isTaken(nameOf(job)) && isHandled(job, recognize(job, settings.words), policyOf(job, home, settings.defaults));
      if (isComing) subjects.push(missingSubject(job, revision));
    }
    for (const hook of wanted(revision.hooks).filter((each) => isMigrationHook(each, asking, settings))) {
      const isAnswered = found.some(
        ({ subject, assessment }) => subject.names.includes(nameOf(hook)) && hasMet(assessment, revision),
      );
      if (!isAnswered)
        subjects.push(
          helmHookSubject(
            hook,
            revision,
            hooks.find((job) => job && nameOf(job) === nameOf(hook)),
          ),
        );
    }
  }
  for (const job of hooks) {
    const isNew = job && !isTaken(nameOf(job)) && !subjects.some(({ names: [name] }) => name === nameOf(job));
    if (isNew && isMigrationHook(job, asking, settings)) subjects.push(hookSubject(job));
  }
  return [...found, ...subjects.map((subject) => ({ subject }))];
}

/** A hook counts if it looks like a migration, or if a label names it in full. */
function isMigrationHook(job: Job, { isWanted }: Asking, { words }: MigrationSettings): boolean {
  const isNamed = isWanted(nameOf(job)) && !isWanted(`${nameOf(job).replace(/-[^-]*$/, '')}-`);
  const { is } = recognize(job, words, false);
  return is === 'migration' || (is === 'unmarked' && isNamed);
}

function hasMet(assessment: Assessment | undefined, { revision, installedAt }: Revision): boolean {
  const { observed, history } = assessment?.ledger ?? {};
  return (
    observed?.installedAt === installedAt && Math.max(observed.revision ?? 0, history?.[0]?.revision ?? 0) >= revision
  );
}

async function readMigration(ref: NamespacedRef, { read }: Asking): Promise<Found[]> {
  const { snapshot, assessment } = await read(ref);
  const subject = subjectOf(assessment, snapshot);
  return subject ? [{ subject, snapshot, assessment }] : [];
}

async function readRevisions(cluster: Cluster, { releasesOf = [] }: Asking, found: Found[]): Promise<Revision[]> {
  const lookups = await Promise.all(releasesOf.map((object) => lookUpHelm(cluster, object)));
  const all = [...found.map(({ snapshot }) => snapshot?.helm), ...lookups].flatMap((lookup) => ifKnown(lookup) ?? []);
  return [...new Map(all.map((revision) => [formatRef(revision.release), revision])).values()];
}

export function readLabelledPods(cluster: Cluster, namespace?: string): Promise<Pod[]> {
  return cluster.list(PODS, { namespace, labelSelector: WAIT_FOR_LABEL });
}
