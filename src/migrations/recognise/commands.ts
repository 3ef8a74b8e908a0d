// What a Job's own command says about it.
import type { Job } from '../../cluster/kinds.ts';
import { commandOf, containersOf } from '../model/pods.ts';

/** Scripts can be long, and what they do shows early. */
const MAX_LENGTH = 4000;

const anyOf = (...patterns: string[]): RegExp => new RegExp(`(?<![\\w-])(?:${patterns.join('|')})(?![\\w:-])`);
/** Flags between a tool and its verb. */
const FLAGS = String.raw`(?: \S+){0,8}?`;

const MIGRATES = anyOf(
  String.raw`(?:manage\.py|django-admin|artisan|flyway|dbmate|phinx|diesel|sqlx)${FLAGS} migrate`,
  'db:(?:migrate|prepare)',
  `(?:alembic|db|database)${FLAGS.replace('8', '2')} upgrade`,
  `(?:goose|dbmate|migrate|sql-migrate)${FLAGS} up`,
  `liquibase${FLAGS} update`,
  'db[ _-]sync',
  'db migrate',
  'migrate (?:deploy|apply)',
  'migrate:latest',
  'migration:(?:run|up)',
  'migrations:migrate',
  String.raw`ecto\.migrate`,
  'sqitch deploy',
  'ef database update',
);
const COPYING_TOOLS = ['rsync', 'rclone', 'pv-migrate', 'mc mirror', 'aws s3 sync'];
const ONLY_COPIES = new RegExp(`^(?:\\S*sh -\\w*c\\s+)?(?:\\S*/)?(?:${COPYING_TOOLS.join('|')})\\s`);
const HARMS_IF_REPEATED = anyOf(
  ...COPYING_TOOLS,
  '(?:pg_|mysql|mariadb-|mongo)(?:dump|dumpall|restore)',
  '(?:db|migrate|migration):(?:rollback|revert|undo|reset|fresh|refresh|drop)',
  '(?:db:migrate:|db:schema:)(?:undo|down|load)',
  `(?:migrate|goose|dbmate)${FLAGS} down`,
  `(?:alembic|db)${FLAGS.replace('8', '2')} downgrade`,
  `(?:flyway|liquibase)${FLAGS} (?:undo|clean|rollback)`,
);

/** An init container is more likely to wait for a migration than to be one. */
function commandsOf(job: Job): string[] {
  return (containersOf(job).containers ?? []).map((container) => {
    // The images of these tools have the tool as their entry point.
    const tool = /(flyway|liquibase|dbmate|migrate)(?::|@|$)/.exec(container.image ?? '')?.[1];
    const command = commandOf(container).slice(0, MAX_LENGTH);
    return tool && !container.command ? `${tool} ${command}` : command;
  });
}

function find(job: Job, pattern: RegExp): string | undefined {
  return commandsOf(job)
    .map((command) => pattern.exec(command)?.[0])
    .find(Boolean);
}

/** The tool's first word and its verb. The flags between them may hold a password. */
function withoutFlags(command: string | undefined): string | undefined {
  return command?.replace(/ .* /, ' ');
}

export function migrationCommandIn(job: Job): string | undefined {
  return onlyChecks(job) ? undefined : withoutFlags(find(job, MIGRATES));
}

/** The last part of each image's repository, and of the first two words of what it runs: `app`, `app.sh`, `migrate`. */
export function programsIn(job: Job): string[] {
  return (containersOf(job).containers ?? []).flatMap((container) => {
    const command = commandOf(container).slice(0, MAX_LENGTH).trim();
    const words = command.replace(/^(?:\S*sh -\w*c\s+)?(?:exec )?/, '').split(/\s+/, 2);
    const programs = /^(echo|until|while|#)/.test(words[0] ?? '')
      ? []
      : words.filter((word) => /^[\w./][\w./-]*$/.test(word));
    return [container.image ?? '', ...programs].map(
      (each) => each.slice(each.lastIndexOf('/') + 1).split(/[:@]/)[0] ?? '',
    );
  });
}

/** Whether a command speaks of a schema at all, if only to wait for it. */
export function mentionsMigrating(job: Job): boolean {
  return commandsOf(job).some((command) => /migrat|schema|\.sql\b|create (database|table)/i.test(command));
}

export function onlyChecks(job: Job): boolean {
  return find(job, /--(check|dry-run|plan)\b/) !== undefined;
}

export function harmfulCommandIn(job: Job): string | undefined {
  return withoutFlags(find(job, HARMS_IF_REPEATED));
}

export function beginsByCopying(job: Job): boolean {
  return find(job, ONLY_COPIES) !== undefined;
}
