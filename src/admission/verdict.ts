import jsonPatch, { type Operation } from 'fast-json-patch';
import type { Notice } from '../cluster/events.ts';

/** A closed set, because it is a metric label. Only `refused` fails the write. */
export type Outcome =
  'allowed' | 'renamed' | 'labelled' | 'receipt' | 'replaced' | 'held' | 'patched' | 'noted' | 'refused' | 'unchecked';

export interface Verdict {
  outcome: Outcome;
  /** Why, for the log. The client sees it when the write is refused. */
  reason: string;
  patch?: Operation[];
  warnings?: string[];
  event?: Notice;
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

/** A patch derived from the two objects always applies. Parts they share by identity are not walked. */
export function patchBetween(before: object, after: object): Operation[] {
  return jsonPatch.compare(before, after);
}

/** What `warn` mode answers in place of a verdict that would change or refuse the write. */
export function asWarning(verdict: Verdict): Verdict {
  if (verdict.outcome !== 'refused' && !verdict.patch?.length) return verdict;
  const warning = `warn mode, so nothing was changed or refused. Under enforce: ${verdict.reason}`;
  return { outcome: verdict.outcome, reason: verdict.reason, warnings: [warning] };
}
