import { literalPattern, truncate } from '../../basics/text.ts';
import { withMetadata } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import { annotationOf, controllerOf, labelOf, nameOf } from '../../cluster/metadata.ts';
import { releaseNameOf } from '../../helm/records.ts';
import { MANAGER, MIGRATION_LABEL } from '../keys.ts';
import { HOOK_ANNOTATION, isHook } from '../model/job.ts';
import { isJobName } from '../model/name.ts';
import type { Policy } from '../model/policy.ts';
import { isArgoCd } from '../model/requester.ts';
import {
  beginsByCopying,
  harmfulCommandIn,
  mentionsMigrating,
  migrationCommandIn,
  onlyChecks,
  programsIn,
} from './commands.ts';

/** A leading `*` lets the word be the end of a longer one, as in `automigrate`. */
export const DEFAULT_WORDS = [
  '*migrate',
  '*migration',
  '*migrations',
  '*migrator',
  'init-db',
  'db-init',
  'db-sync',
  'schema',
];

/** Also recognised, unless the words are the operator's own. */
const WIDER_WORDS = [
  ...['flyway', 'liquibase', 'alembic', 'sqitch', 'dbmate', 'goose', 'phinx', 'evolutions'],
  ...['createdb', 'create-db', 'db-create', 'initdb', 'dbinit', 'dbsync', 'psql-init'],
  ...['db-upgrade', 'upgrade-db', 'upgradedb', 'db-update', 'db-setup', 'setup-db'],
  ...['database-init', 'init-database', 'database-setup', 'setup-database', 'database-upgrade', 'create-database'],
];
/** A Job with one of these in its name may do harm when it is repeated, so a wider word is not enough. */
const DESTRUCTIVE_WORDS = patternOf(
  'backup restore dump import export drop delete clean cleanup reset purge rollback undo down'.split(' '),
);

/** A name with one of each is recognised too, in either order. */
const DATABASES = patternOf(
  'db database postgres postgresql pg psql mysql mariadb mongo mongodb sql clickhouse cassandra'.split(' '),
);
const VERBS = patternOf('init initialize install prepare setup bootstrap upgrade'.split(' '));
/** What is migrated is not a schema. */
const STORAGE_WORDS = patternOf(
  'pv pvs pvc pvcs volume volumes disk disks storageclass storage-class storage-version'.split(' '),
);

/** Migrations go by these names, and so does much that must not be repeated. */
const VAGUE_WORDS = patternOf(
  'init initializer initialiser initialize seed seeder setup bootstrap prepare install upgrade update'.split(' '),
);
const MIGRATING_PROGRAMS = patternOf(['*migrate', '*migration', '*migrations', '*migrator']);
const WAITING = patternOf(['wait', 'await', 'check']);
/** What such a Job is about when it is no migration. */
const OTHER_SUBJECTS = patternOf(
  'admission webhook cert certs certgen tls crd crds secret secrets bucket buckets minio test tests'.split(' '),
);

const COMPONENT_LABELS = ['app.kubernetes.io/component', 'component'];

export interface Words {
  usual: RegExp;
  /** Absent if the words are the operator's own. */
  wider?: RegExp;
}

export interface Recognition {
  /** `unmarked` is handled only under the policy `jobs: All`. `queued elsewhere` is a migration that is left alone. */
  is: 'migration' | 'unmarked' | 'excluded' | 'queued elsewhere';
  reason: string;
}

const LEFT_EVENTS = /test|delete/;
const KUEUE_LABEL = 'kueue.x-k8s.io/queue-name';

export function wordPattern(words: string[]): Words {
  const isDefault = words.join() === DEFAULT_WORDS.join();
  return { usual: patternOf(words), wider: isDefault ? patternOf(WIDER_WORDS) : undefined };
}

function patternOf(words: string[]): RegExp {
  const alternatives = words.map((word) =>
    word.startsWith('*') ? literalPattern(word.slice(1)) : `(?<![a-z0-9])${literalPattern(word)}`,
  );
  return new RegExp(`(?:${alternatives.join('|') || '(?!)'})(?![a-z0-9])`, 'i');
}

/** Is this Job a migration? A Helm hook may be one too, and `isHandled` says whether jobgate takes it. */
export function recognize(job: Job, words: Words, isFromArgoCd = isInstalledByArgoCd(job)): Recognition {
  const exclusion = exclusionOf(job, isFromArgoCd);
  if (exclusion) return { is: 'excluded', reason: exclusion };
  const marked = findMark(job, words);
  const queue = labelOf(job, KUEUE_LABEL) === undefined ? job.spec.managedBy : 'Kueue';
  // Its queue would count the work twice, as the declared Job and as the run.
  if (!queue || queue === MANAGER) return marked;
  return {
    is: marked.is === 'migration' ? 'queued elsewhere' : 'excluded',
    reason: `${truncate(queue, 63)} manages it`,
  };
}

export function isHandled(job: Job, { is }: Recognition, policy: Policy): boolean {
  if (isHook(job)) return is === 'migration' && policy['run-when'] !== 'AsDeclared';
  return is === 'migration' || (is === 'unmarked' && policy.jobs === 'All');
}

/** The first row that matches decides. */
function findMark(job: Job, words: Words): Recognition {
  if (labelOf(job, MIGRATION_LABEL) === 'true')
    return { is: 'migration', reason: `it is labelled ${MIGRATION_LABEL}=true` };
  const usual = findWord(job, words.usual);
  if (usual && !migrationCommandIn(job) && (STORAGE_WORDS.test(nameLessRelease(job)) || beginsByCopying(job)))
    return {
      is: 'unmarked',
      reason: `it moves storage, not a schema; label it ${MIGRATION_LABEL}=true if it is safe to repeat`,
    };
  const reason =
    usual ??
    (words.wider && !DESTRUCTIVE_WORDS.test(nameLessRelease(job)) && (findWord(job, words.wider) ?? infer(job)));
  if (reason) return { is: 'migration', reason };
  return { is: 'unmarked', reason: `nothing marks it as a migration; label it ${MIGRATION_LABEL}=true if it is one` };
}

function isInstalledByArgoCd(job: Job): boolean {
  return (job.metadata.managedFields ?? []).some(({ manager }) => isArgoCd(manager));
}

function infer(job: Job): string | undefined {
  if (harmfulCommandIn(job)) return undefined;
  const [database, verb] = [DATABASES, VERBS].map((words) => words.exec(nameLessRelease(job))?.[0]);
  if (database && verb) return `its name says "${database}" and "${verb}"`;
  const command = migrationCommandIn(job);
  if (command) return `it runs "${command}"`;
  const name = nameLessRelease(job);
  const vague = VAGUE_WORDS.exec(name)?.[0];
  const program = programsIn(job).find((each) => MIGRATING_PROGRAMS.test(each));
  if (!vague || !program || onlyChecks(job)) return undefined;
  const isOther = [STORAGE_WORDS, OTHER_SUBJECTS, DESTRUCTIVE_WORDS, WAITING].some((words) =>
    words.test(`${name} ${program}`),
  );
  return isOther ? undefined : `its name says "${vague}", and it runs "${truncate(program, 63)}"`;
}

/** Why a Job that nothing marks may be a migration all the same. Only a person can say that it is safe to repeat. */
export function reasonToSuspect(job: Job): string | undefined {
  const name = nameLessRelease(job);
  const isOther = [DESTRUCTIVE_WORDS, STORAGE_WORDS, OTHER_SUBJECTS].some((words) => words.test(name));
  if (isOther || harmfulCommandIn(job)) return undefined;
  const isHinted = mentionsMigrating(job) || programsIn(job).some((each) => MIGRATING_PROGRAMS.test(each));
  return (
    findWord(job, VAGUE_WORDS) ??
    findWord(job, DATABASES) ??
    (isHinted ? 'its command or image speaks of a migration or a schema' : undefined)
  );
}

/** The events of a migration's hook less those that have it left alone, if it runs on a deployment too. */
export function eventsToKeep(job: Job, words: Words): string | undefined {
  const events = (annotationOf(job, HOOK_ANNOTATION) ?? '').split(',').map((each) => each.trim());
  const kept = events.filter((each) => !LEFT_EVENTS.test(each)).join();
  if (!events.some((each) => LEFT_EVENTS.test(each)) || !/install|upgrade/.test(kept)) return undefined;
  return recognize(withMetadata(job, {}, { [HOOK_ANNOTATION]: kept }), words).is === 'migration' ? kept : undefined;
}

function findWord(job: Job, words: RegExp): string | undefined {
  const word = words.exec(nameLessRelease(job));
  if (word) return `its name says "${word[0]}"`;
  for (const key of COMPONENT_LABELS) {
    const component = words.exec(labelOf(job, key) ?? '');
    if (component) return `its label ${key} says "${component[0]}"`;
  }
  return undefined;
}

function exclusionOf(job: Job, isFromArgoCd: boolean): string | undefined {
  const { metadata, spec } = job;
  if (labelOf(job, MIGRATION_LABEL) === 'false') return `it is labelled ${MIGRATION_LABEL}=false`;
  const hook = annotationOf(job, HOOK_ANNOTATION);
  // Argo CD runs a chart's hooks as its own.
  if (hook !== undefined && isFromArgoCd) return 'it is an Argo CD hook';
  if (hook !== undefined && LEFT_EVENTS.test(hook)) return 'it is a test or delete hook';
  if (controllerOf(job)) return 'a controller owns it';
  if (metadata.generateName) return 'it uses generateName';
  if (spec.manualSelector) return 'it uses manualSelector';
  if (metadata.deletionTimestamp) return 'it is being deleted';
  // Charts carry this annotation even while Helm installs them, and then it means nothing.
  if (isFromArgoCd && annotationOf(job, 'argocd.argoproj.io/hook') !== undefined) return 'it is an Argo CD hook';
  if (!isJobName(nameOf(job))) return 'its name is not a valid Job name';
  return undefined;
}

/** A release called `migration-test` must not turn all its Jobs into migrations. */
export function nameLessRelease(job: Job): string {
  const name = nameOf(job);
  const release = releaseNameOf(job);
  return release && name.startsWith(`${release}-`) ? name.slice(release.length + 1) : name;
}
