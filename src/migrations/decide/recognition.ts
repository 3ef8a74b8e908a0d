import { literalPattern } from '../../basics/text.ts';
import type { Job } from '../../cluster/kinds.ts';
import { annotationOf, controllerOf, labelOf, nameOf } from '../../cluster/metadata.ts';
import { releaseNameOf } from '../../helm/records.ts';
import { isHook } from '../model/job.ts';
import { MIGRATION_LABEL } from '../model/keys.ts';
import { isJobName } from '../model/name.ts';
import { beginsByCopying, harmfulCommandIn, migrationCommandIn } from './commands.ts';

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

/** Also recognised, unless the words are the operator's own. Such a Job keeps its name. */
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

const COMPONENT_LABELS = ['app.kubernetes.io/component', 'component'];

export interface Words {
  usual: RegExp;
  /** Absent if the words are the operator's own. */
  wider?: RegExp;
}

export interface Recognition {
  /** `unmarked` is handled only under the policy `jobs: All`. */
  is: 'migration' | 'wider match' | 'unmarked' | 'excluded';
  handled: boolean;
  reason: string;
  /** It has a migration's name, but moves storage. Earlier versions renamed such a Job. */
  movesStorage?: boolean;
}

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

/** Is this Job a migration that jobgate handles? The first row that matches decides. */
export function recognize(job: Job, words: Words, isFromArgoCd: boolean): Recognition {
  const exclusion = exclusionOf(job, isFromArgoCd);
  if (exclusion) return { is: 'excluded', handled: false, reason: exclusion };
  const isLabelled = labelOf(job, MIGRATION_LABEL) === 'true';
  const usual = isLabelled ? `it is labelled ${MIGRATION_LABEL}=true` : findWord(job, words.usual);
  if (
    usual &&
    !isLabelled &&
    !migrationCommandIn(job) &&
    (STORAGE_WORDS.test(nameLessRelease(job)) || beginsByCopying(job))
  ) {
    const reason = `it moves storage, not a schema; label it ${MIGRATION_LABEL}=true if it is safe to repeat`;
    return { is: 'unmarked', handled: false, reason, movesStorage: true };
  }
  if (usual) return { is: 'migration', handled: true, reason: usual };
  const wider =
    words.wider && !DESTRUCTIVE_WORDS.test(nameLessRelease(job)) && (findWord(job, words.wider) ?? infer(job));
  if (wider) return { is: 'wider match', handled: true, reason: wider };
  const reason = `nothing marks it as a migration; label it ${MIGRATION_LABEL}=true if it is one`;
  return { is: 'unmarked', handled: false, reason };
}

function infer(job: Job): string | undefined {
  if (harmfulCommandIn(job)) return undefined;
  const [database, verb] = [DATABASES, VERBS].map((words) => words.exec(nameLessRelease(job))?.[0]);
  if (database && verb) return `its name says "${database}" and "${verb}"`;
  const command = migrationCommandIn(job);
  return command && `it runs "${command}"`;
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
  if (isHook(job)) return 'it is a Helm hook';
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
