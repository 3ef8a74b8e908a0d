import type { Logger } from 'pino';
import type { Coverage } from '../admission/coverage.ts';
import { type AdmissionRequest, namesOneNamespace } from '../admission/request.ts';
import { covers, type Mode, type Rule } from '../admission/rule.ts';
import { allow, asWarning, type Verdict } from '../admission/verdict.ts';
import { causeOf } from '../basics/errors.ts';
import { truncate } from '../basics/text.ts';
import type { Cluster } from '../cluster/client.ts';
import type { EventRecorder } from '../cluster/events.ts';
import type { Metrics } from './metrics.ts';

/** The rest of the API server's timeout is for the network and for our own queue. */
const LOOKUP_SHARE_OF_TIMEOUT = 0.8;
const MAX_LOGGED_LENGTH = 1024;

export interface ActiveRule {
  rule: Rule;
  mode: Mode;
  coverage?: Coverage;
}

export interface Caller {
  isTrusted: boolean;
  /** How long the API server waits for the answer, if it said so. */
  timeoutMs?: number;
  /** Aborts if the caller hangs up. Its write has failed by then, so nothing is written for it. */
  signal?: AbortSignal;
}

export interface Surroundings {
  cluster?: Cluster;
  events?: EventRecorder;
  metrics: Metrics;
  log: Logger;
}

/** What is the same for every rule: its mode, its deadline, who may cause a write, and telling people. */
export async function review(
  { rule, mode, coverage }: ActiveRule,
  request: AdmissionRequest,
  { isTrusted, signal, timeoutMs = Number.POSITIVE_INFINITY }: Caller,
  surroundings: Surroundings,
): Promise<Verdict> {
  const { declaration } = rule;
  const { cluster, metrics, log } = surroundings;
  const started = performance.now();
  const mayWrite = isTrusted && mode === 'enforce' && request.dryRun !== true && namesOneNamespace(request);
  const lookupMs = Math.min(timeoutMs, declaration.timeoutSeconds * 1000) * LOOKUP_SHARE_OF_TIMEOUT;
  const verdict =
    mode !== 'off' && covers(declaration, request)
      ? await rule.review(request, {
          cluster: cluster?.within(lookupMs).with({ signal }),
          mode,
          isTrusted,
          mayWrite,
          log,
        })
      : allow(mode === 'off' ? 'the rule is off' : 'the rule does not cover this request');

  if (!isTrusted) metrics.untrusted.inc();
  report({ rule, mode }, request, verdict, performance.now() - started, surroundings);
  if (isTrusted) {
    followUp(mayWrite ? verdict : { ...verdict, event: undefined }, coverage, surroundings).catch((error: unknown) => {
      log.warn({ uid: request.uid, cause: causeOf(error) }, 'the work after a review failed');
    });
  }
  return mode === 'warn' ? asWarning(verdict) : verdict;
}

/** What the answer need not wait for. Nothing is written about an object in a namespace that the webhook does not select. */
async function followUp(
  { event, afterwards }: Verdict,
  coverage: Coverage | undefined,
  { cluster, events }: Surroundings,
): Promise<void> {
  if (!cluster) return;
  if (event) {
    const isSelected = await coverage?.selectedLately(cluster, event.about.namespace);
    if (isSelected === false) return;
    events?.record(event);
  }
  await afterwards?.(cluster);
}

function report(
  { rule: { declaration }, mode }: ActiveRule,
  request: AdmissionRequest,
  { outcome, reason }: Verdict,
  milliseconds: number,
  { metrics, log }: Surroundings,
): void {
  const rule = declaration.name;
  metrics.reviews.inc({ rule, outcome });
  metrics.duration.observe({ rule }, milliseconds / 1000);
  if (outcome === 'unchecked') metrics.failedOpen.inc({ rule });
  const line = {
    uid: request.uid,
    rule,
    mode,
    outcome,
    operation: request.operation,
    namespace: bounded(request.namespace),
    name: bounded(request.name),
    user: bounded(request.userInfo?.username),
    dryRun: request.dryRun || undefined,
    ms: Math.round(milliseconds),
  };
  log[outcome === 'refused' || outcome === 'unchecked' ? 'warn' : 'info'](line, bounded(reason));
}

function bounded(text: string | null | undefined): string | undefined {
  return text ? truncate(text, MAX_LOGGED_LENGTH) : undefined;
}
