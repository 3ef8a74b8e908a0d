import type { Operation } from 'fast-json-patch';
import type { Cluster } from '../cluster/client.ts';
import type { Notice } from '../cluster/events.ts';

/** A closed set, because it is a metric label. Only `refused` fails the write. */
export const OUTCOMES = [
  'allowed',
  'renamed',
  'labelled',
  'replaced',
  'gated',
  'patched',
  'noted',
  'refused',
  'unchecked',
] as const;
export type Outcome = (typeof OUTCOMES)[number];

export interface Verdict {
  outcome: Outcome;
  /** Why, for the log. The client sees it when the write is refused. */
  reason: string;
  /** Follows the reason of a refusal, for the client alone: another component's words may quote the object. */
  detail?: string;
  patch?: Operation[];
  warnings?: string[];
  /** The reason less what changes from one review to the next, so that an Event can count repeats. */
  summary?: string;
  event?: Notice;
  /** Work that the answer need not wait for. */
  afterwards?(cluster: Cluster): Promise<void>;
}

export function allow(reason: string): Verdict {
  return { outcome: 'allowed', reason };
}

export function refuse(reason: string): Verdict {
  return { outcome: 'refused', reason };
}

/** Fails open: the write goes on as if there were no webhook, and the client is told why. */
export function unchecked(reason: string): Verdict {
  return { outcome: 'unchecked', reason, warnings: [reason] };
}

export function withWarnings(verdict: Verdict, warnings: string[]): Verdict {
  return warnings.length === 0 ? verdict : { ...verdict, warnings: [...(verdict.warnings ?? []), ...warnings] };
}

/** What `warn` mode answers in place of a verdict that would change or refuse the write. */
export function asWarning(verdict: Verdict): Verdict {
  if (verdict.outcome !== 'refused' && !verdict.patch?.length) return verdict;
  const warning = `warn mode, so nothing was changed or refused. Under enforce: ${verdict.reason}`;
  return { ...allow(verdict.reason), warnings: [warning] };
}
