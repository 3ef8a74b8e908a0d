// Turns decisions into sentences, for warnings, Events, logs and `check`.
import { shellWord, truncate } from '../../basics/text.ts';
import { formatRef, type NamespacedRef } from '../../cluster/metadata.ts';
import type { Removal } from '../decide/circumstances.ts';
import type { Cause, Doubt, Obstacle, Refusal, ToRun, ToStandIn } from '../decide/decision.ts';
import type { ExpiryReason } from '../decide/expiry.ts';
import type { Wait } from '../decide/queue.ts';
import type { NameReason } from '../decide/strategy.ts';
import { listPaths } from '../model/content/changes.ts';
import { CONCURRENCY_ANNOTATION, STRATEGY_ANNOTATION, WAIT_FOR_LABEL } from '../model/keys.ts';
import type { Run } from '../model/members.ts';

/** As in `jobgate rerun shop/db-migrate --yes`. */
export function commandFor(verb: 'rerun' | 'skip' | 'resume' | 'status' | 'logs', ref: NamespacedRef): string {
  const writes = verb !== 'status' && verb !== 'logs';
  return `jobgate ${verb} ${shellWord(formatRef(ref))}${writes ? ' --yes' : ''}`;
}

export function whyItRuns({ reason, difference, doubt }: Cause): string {
  const paths = listPaths(difference?.paths ?? []);
  switch (reason) {
    case 'first run':
      return 'its first run';
    case 'changed':
      return paths ? `changed: ${paths}` : 'new content';
    case 'retry':
      return 'a retry of the failed run';
    case 'rollback':
      return paths ? `a rollback, which changed: ${paths}` : 'a rollback';
    case 'rerun':
      return 'a rerun was asked for';
    case 'no evidence':
      return describeDoubt(doubt ?? { is: 'unproven' });
  }
}

function describeDoubt(doubt: Doubt): string {
  if (doubt.is === 'unseen revision') return `jobgate did not see revision ${doubt.revision}`;
  return {
    unproven: 'nothing shows that this content ran last',
    paused: 'the earlier run is paused',
    create: 'kubectl create always runs it',
    'no record': 'no Helm record was found',
    install: 'helm install always runs it',
  }[doubt.is];
}

export function whyItKeepsItsName(reason: NameReason): string {
  switch (reason.is) {
    case 'server-side apply':
      return 'it is installed by server-side apply';
    case 'exists':
      return 'it already exists under that name';
    case 'copy':
      return 'it is a copy of a Job that had that name';
    case 'wider match':
      return 'only a Job that is plainly named or labelled as a migration is renamed';
    case 'policy':
      return `${STRATEGY_ANNOTATION} says so`;
    case 'no record':
      return "jobgate finds no record of its release that it may read, so the release's history is unknown";
    case 'varies':
      return 'its name seems to change with each release, and Helm has to delete the earlier one';
    case 'watched':
      return `${reason.by} watches for that name`;
    case 'unknown client':
      return `${truncate(reason.by, 60)} is not known to follow a new name`;
    case 'waiter':
      return `${reason.by} waits for it by name`;
    case 'quota':
      return `a second Job could exceed ResourceQuota/${reason.by}`;
    case 'lookup failed':
      return `a lookup failed: ${reason.cause}`;
  }
}

/** What else a person should know about a new run. */
export function remarksOn(name: string, { behind, stops, hold }: ToRun): string[] {
  const remarks = stops.map((run) => `the unfinished run ${run.name} gives way to it, and is deleted`);
  if (hold === 'facts') return [`Job ${name} has no pod until jobgate can read its earlier runs. Nothing needs doing`];
  if (!behind || stops.includes(behind)) return remarks;
  return [...remarks, describeQueueing(name, behind)];
}

/** `kubectl get jobs` shows a held Job as Running. */
export function describeQueueing(name: string, behind: Run): string {
  return `Job ${name} is queued behind ${describeRun(behind)}, so it has no pod until that ends. See: kubectl get migrations`;
}

/** A run that was not renamed may share its Job's name with the one that waits for it, so its pod names it. */
function describeRun(run: Run): string {
  const { name, pods, container } = run;
  const pod = run.is === 'execution' && run.isRenamed ? undefined : pods[0]?.metadata.name;
  const subject = pod ? `pod ${pod}` : name;
  return container ? `${subject}, whose container ${container} is running` : subject;
}

export function describeStandIn(name: string, standIn: string, decision: ToStandIn): string {
  switch (decision.why) {
    case 'unchanged':
    case 'same as running': {
      const { is, by, difference } = decision.outcome;
      const change =
        difference?.is === 'ignorable'
          ? `changed only in what is ignored (${listPaths(difference.paths)})`
          : 'is unchanged';
      if (is === 'skipped') {
        const who =
          by.origin.reason === 'rollback' ? 'a rollback' : truncate(by.origin.requester ?? 'jobgate skip', 80);
        return `Job ${name} ${change}, and this content was skipped by ${who}; ${standIn} starts no pod`;
      }
      const status = `${is === 'queued' || is === 'running' ? 'is in progress' : 'already ran'} as ${by.name}`;
      return `Job ${name} ${change} and ${status}, so ${standIn} starts no pod`;
    }
    case 'rollback skipped':
      return `the rollback did not run Job ${name}, because jobgate.io/rollback is Skip`;
    case 'deferred':
      return `Job ${name} did not run, because an earlier run was left to finish: ${describeRun(decision.run)}. The next upgrade runs it`;
  }
}

const ADVICE: Record<Obstacle, string> = {
  forbidden: `Annotate the Job or its Namespace with ${CONCURRENCY_ANNOTATION}=Queue to let it wait, or with ${CONCURRENCY_ANNOTATION}=Replace to end that run`,
  'unknown records': `Helm's records could not be read, and a rollback must not end that run. Use ${CONCURRENCY_ANNOTATION}=Queue to let it wait`,
  'more pods': 'It cannot be queued, because that run needs more pods and so must keep its Job',
  'cannot hold': 'It cannot be queued, because jobgate lacks a permission to start it later. See: jobgate audit',
};

/** Without `now`, the sentence stays the same from one refusal to the next, so that an Event can count them. */
export function describeRefusal(name: string, refusal: Refusal, now?: number): string {
  if (refusal.why === 'finalizer')
    return `Job ${name} cannot be replaced: the finalizer ${refusal.finalizer} would hold it`;
  if (refusal.why === 'other release') return `Job ${name} exists and belongs to the Helm release ${refusal.release}`;
  const { run, obstacle } = refusal;
  const seconds = Math.max(0, Math.round(((now ?? 0) - Date.parse(run.startedAt ?? '')) / 1000)) || 0;
  const age = now === undefined ? '' : ` (for ${seconds < 120 ? `${seconds}s` : `${Math.round(seconds / 60)}m`})`;
  return (
    `Job ${name} cannot start while its earlier run ${run.name} is still running${age}${run.container ? ` in container ${run.container}` : ''}. ` +
    `${ADVICE[obstacle]}. The rest of the release may have been applied, so apply it again once that run has ended`
  );
}

export function describeRemoval(removal: Removal): string {
  switch (removal.is) {
    case 'uninstalled':
      return `release ${removal.release} was uninstalled`;
    case 'dropped':
      return `release ${removal.release} no longer declares it`;
    case 'retention':
      return removal.limit > 0 ? `only the last ${removal.limit} are kept` : 'it is no longer needed';
    case 'gave way':
      return `it gave way to ${removal.to}`;
    case 'limit':
      return `it passed a limit of its Job (${removal.limit})`;
    case 'ended':
      return 'it has ended';
    case 'expired':
      return 'its TTL has ended';
  }
}

export function describeWait(ref: NamespacedRef, wait: Wait): string {
  if (wait.for === 'run') return `it waits for ${describeRun(wait.run)}`;
  const cause = {
    commit: 'the write that asked for it was refused, or was not seen',
    facts: "Helm's records cannot be read just now",
    records: 'its Helm release has no record, and may have been uninstalled',
    release: 'its Helm release is being rolled back or uninstalled',
  }[wait.for];
  return `it has not started, because ${cause}. To start it anyway: ${commandFor('resume', ref)}`;
}

export function describeExpiry(job: string, reason: ExpiryReason): string {
  return `Job ${job} expires although jobgate.io/ttl is KeepLatest, because ${whyItExpires(reason)}`;
}

export function whyItExpires(reason: ExpiryReason): string {
  return {
    policy: 'jobgate.io/ttl is Honor',
    'not the latest success': 'it is not the latest run',
    hook: 'it is a Helm hook',
    untracked: 'it was renamed outside Helm, so deleting its manifest would not remove it',
    'moving tag': 'its image has a moving tag, which only a new run would pick up',
    'uncounted ConfigMap':
      'it uses a ConfigMap while jobgate.io/inputs is None, so only a new run would pick up a change',
  }[reason];
}

export function describeEarlyWaiter(waiter: string, job: string): string {
  return `${waiter} takes the queued Job ${job} for finished, so its pods may start early. Label them ${WAIT_FOR_LABEL}=${job}, or wait with job-wr`;
}
