import { allow, refuse, type Verdict } from '../../admission/verdict.ts';
import { literalPattern, truncate } from '../../basics/text.ts';
import { annotationOf, formatRef, type KubeObject, labelOf, nameOf, refOf } from '../../cluster/metadata.ts';
import type { GitRepo } from '../../fleet/kinds.ts';
import { fleetJobName } from '../../fleet/names.ts';
import { consumedTriggers, progressOf, type Trigger } from '../../fleet/triggers.ts';
import { fleetError } from './cause.ts';

export const GENERATION_LABEL = 'fleet.cattle.io/gitrepo-generation';
const FORCE_SYNC_LABEL = 'fleet.cattle.io/force-sync-generation';

/** Restores write a status that no Job ever stood behind, and Fleet's main controller only copies one. */
export const DEFAULT_EXEMPT_USERS = [
  'system:serviceaccount:*:fleet-controller',
  'system:serviceaccount:*:rancher-backup',
  'system:serviceaccount:velero:*',
];

export interface StatusWrite {
  old: GitRepo;
  updated: GitRepo;
  user: string;
}

export interface Facts {
  /** The Job that has the name Fleet gives the new commit. */
  named?: KubeObject;
  /** The Jobs labelled with the new `observedGeneration`. */
  sameGeneration: KubeObject[];
  /** Before 0.10.4, Fleet wrote `commit` ahead of any Job. */
  isFleetTooOld: boolean;
}

export function userPattern(users: string[]): RegExp {
  const alternatives = users.map((user) => user.split('*').map(literalPattern).join('[^:]*'));
  return new RegExp(`^(?:${alternatives.join('|') || '(?!)'})$`);
}

export function expectedJob({ old, updated }: StatusWrite): string {
  return fleetJobName(nameOf(old), old.spec?.repo ?? '', progressOf(updated).commit);
}

/** The rows that need no lookup. */
export function decideAtOnce({ old, updated, user }: StatusWrite, exempt: RegExp): Verdict | undefined {
  if (exempt.test(user)) return allow('the user is exempt');
  if (old.metadata.deletionTimestamp) return allow('the GitRepo is being deleted');
  if (!old.spec?.repo) return allow('the GitRepo has no repository');
  if (progressOf(updated).commit === '') return allow('Fleet makes no Job before the first commit');
  if (consumedTriggers(old, updated).length === 0) return allow('no trigger is consumed');
  return undefined;
}

export function decide(write: StatusWrite, { named, sameGeneration, isFleetTooOld }: Facts): Verdict {
  const triggers = consumedTriggers(write.old, write.updated);
  if (isLive(named)) {
    // Fleet finds its Job by name alone, so demanding labels would refuse a rollback onto a leftover Job for ever.
    if (triggers.some(({ kind }) => kind === 'commit')) return allow('the Job for the new commit exists');
    if (triggers.every((trigger) => agrees(named, trigger))) return allow('the Job for the trigger exists');
  }
  if (sameGeneration.some((job) => isLive(job) && servesEditedRepo(job, write, triggers))) {
    return allow('its Job was named for an earlier spec.repo');
  }
  if (isFleetTooOld) return allow('this Fleet is older than 0.10.4');
  return refuse(refusal(write, triggers, isLive(named)));
}

/** A force sync deletes the Job and makes another of the same name, so one on its way out proves nothing. */
function isLive(job: KubeObject | undefined): job is KubeObject {
  return job !== undefined && !job.metadata.deletionTimestamp;
}

function agrees(job: KubeObject, { kind, to }: Trigger): boolean {
  const label = labelOf(job, kind === 'force sync' ? FORCE_SYNC_LABEL : GENERATION_LABEL);
  return label === undefined || label === String(to);
}

function servesEditedRepo(job: KubeObject, { old, updated }: StatusWrite, triggers: Trigger[]): boolean {
  const { commit, observedGeneration } = progressOf(updated);
  return (
    (job.metadata.ownerReferences ?? []).some(({ uid }) => uid === old.metadata.uid) &&
    annotationOf(job, 'commit') === commit &&
    labelOf(job, GENERATION_LABEL) === String(observedGeneration) &&
    triggers.every(({ kind, to }) => kind !== 'force sync' || labelOf(job, FORCE_SYNC_LABEL) === String(to))
  );
}

function refusal(write: StatusWrite, triggers: Trigger[], hasStaleJob: boolean): string {
  const show = (value: string | number): string =>
    JSON.stringify(typeof value === 'string' ? truncate(value, 64) : value);
  const consumed = triggers.map(
    ({ kind, field, from, to }) =>
      `a ${kind === 'commit' ? 'new commit' : kind} (${field} ${show(from)} to ${show(to)})`,
  );
  const error = fleetError(write.updated)?.message;
  return (
    `GitRepo ${formatRef(refOf(write.old))} would mark ${consumed.join(' and ')} as handled, but Job ` +
    `${expectedJob(write)} ${hasStaleJob ? 'belongs to an earlier trigger' : 'does not exist'}. ` +
    (error
      ? `Mend what Fleet reports, and it retries by itself: ${truncate(error, 560)}. `
      : 'Mend what keeps Fleet from creating that Job, and it retries by itself. ') +
    'If this write is a restore, add its user to --exempt-users'
  );
}
