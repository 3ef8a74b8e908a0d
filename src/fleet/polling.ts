import { labelOf } from '../cluster/metadata.ts';
import type { GitRepo } from './kinds.ts';

const DEFAULT_INTERVAL_MS = 15_000;
const MISSED_POLLS = 3;
/** For a controller that is restarting or busy, and for this machine's clock. */
const GRACE_MS = 600_000;
const UNIT_MS: Record<string, number> = { h: 3_600_000, m: 60_000, s: 1000 };

/** The time of a GitRepo's last poll, if several more were due by now. Fleet records a poll that fails, too. */
export function overduePoll({ metadata, spec, status }: GitRepo, now: number): string | undefined {
  const last = status?.lastPollingTriggered;
  if (!last || !spec?.repo || spec.disablePolling || metadata.deletionTimestamp) return undefined;
  const intervalMs = millisecondsIn(spec.pollingInterval ?? '') || DEFAULT_INTERVAL_MS;
  return now - Date.parse(last) > MISSED_POLLS * intervalMs + GRACE_MS ? last : undefined;
}

/** The name of the Deployment that polls a GitRepo. */
export function pollerOf(repo: GitRepo): string {
  const shard = labelOf(repo, 'fleet.cattle.io/shard-ref');
  return shard ? `gitjob-shard-${shard}` : 'gitjob';
}

/** Reads a Go duration, such as `1h30m0s`. Units below a second count for nothing. */
function millisecondsIn(duration: string): number {
  const parts = [...duration.matchAll(/([\d.]+)([a-zµ]*)/g)];
  return parts.reduce((sum, [, amount, unit = '']) => sum + Number(amount) * (UNIT_MS[unit] ?? 0), 0);
}
