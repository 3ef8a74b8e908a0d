import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from 'prom-client';
import type { Mode } from '../admission/rule.ts';
import { OUTCOMES } from '../admission/verdict.ts';
import { PHASES } from '../migrations/model/migration.ts';
import type { Gates, Standing } from '../reconcile/reporter.ts';

/** Every label takes its values from a closed set, never from a request. */
export class Metrics {
  readonly registry = new Registry();
  readonly reviews = this.#counter('reviews_total', 'Reviews answered.', ['rule', 'outcome']);
  readonly failedOpen = this.#counter('failed_open_total', 'Writes admitted without a full check.', ['rule']);
  readonly untrusted = this.#counter('untrusted_reviews_total', 'Reviews with no token or client certificate.', []);
  readonly httpErrors = this.#counter('http_errors_total', 'Requests answered with an HTTP error.', ['code']);
  readonly actions = this.#counter('background_actions_total', 'What background work did.', ['action']);
  readonly mode = this.#gauge('rule_mode', 'The mode each rule runs in.', ['rule', 'mode']);
  readonly leader = this.#gauge('leader', 'Whether background work runs on this replica.', []);
  readonly expiry = this.#gauge('certificate_expiry_timestamp_seconds', 'When the serving certificate expires.', []);
  readonly findings = this.#gauge('audit_findings', 'Findings of the latest audit, on the leader.', ['check']);
  readonly skipped = this.#gauge('audit_skipped', 'Whether the latest audit had to skip a check.', ['check']);
  readonly duration = new Histogram({
    name: 'jobgate_review_duration_seconds',
    help: 'Time to reach a verdict, lookups included.',
    labelNames: ['rule'],
    buckets: [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10],
    registers: [this.registry],
  });

  readonly runs = this.#counter('migration_runs_total', 'Runs that ended, on the leader.', ['result']);
  readonly runDuration = new Histogram({
    name: 'jobgate_migration_run_duration_seconds',
    help: 'How long runs took, on the leader.',
    labelNames: ['result'],
    buckets: [1, 5, 15, 60, 300, 900, 3600, 14_400],
    registers: [this.registry],
  });
  readonly gateWait = new Histogram({
    name: 'jobgate_gate_wait_seconds',
    help: 'How long pods waited at the gate, on the leader.',
    buckets: [1, 5, 15, 60, 300, 900, 3600],
    registers: [this.registry],
  });
  /** Both are set while this replica leads. */
  standings?: () => Standing[];
  gates?: () => Gates;

  constructor() {
    for (const result of ['Succeeded', 'Failed']) this.runDuration.zero({ result });
    const byPhase = (name: string, help: string, measure: (standings: Standing[]) => number): void => {
      this.#gauge(name, help, ['phase'], (gauge, standings) => {
        for (const phase of PHASES) gauge.set({ phase }, measure(standings.filter((each) => each.phase === phase)));
      });
    };
    byPhase('migrations', 'Migrations in each phase, on the leader.', (standings) => standings.length);
    byPhase('migration_longest_phase_seconds', 'The longest that any migration has been in each phase.', (standings) =>
      standings.reduce((longest, { since }) => Math.max(longest, since ? (Date.now() - since) / 1000 : 0), 0),
    );
    const ofGates = (name: string, help: string, measure: (gates: Gates) => number): void => {
      this.#gauge(name, help, [], (gauge) => gauge.set(measure(this.gates?.() ?? { pods: [], ahead: 0 })));
    };
    ofGates('gated_pods', 'Pods that wait for a migration, on the leader.', ({ pods }) => pods.length);
    ofGates(
      'gate_stuck_pods',
      'Pods whose wait will not end without a person.',
      ({ pods }) => pods.filter(({ isTrouble }) => isTrouble).length,
    );
    ofGates('gate_longest_wait_seconds', 'The longest that any pod has been waiting for a migration.', ({ pods }) =>
      pods.reduce((longest, { since }) => Math.max(longest, (Date.now() - since) / 1000), 0),
    );
    ofGates('workloads_ahead', 'Workloads that run a version whose migration has not succeeded.', ({ ahead }) => ahead);
    this.#gauge('migrations_held_without_run', 'Migrations whose run cannot be created.', [], (gauge, standings) =>
      gauge.set(standings.filter(({ cannotStart }) => cannotStart).length),
    );
  }

  collectProcessMetrics(): void {
    // The default of 10 ms would wake an idle process a hundred times a second.
    collectDefaultMetrics({ register: this.registry, eventLoopMonitoringPrecision: 100 });
  }

  /** A series that starts at zero lets `increase()` see its first event. */
  introduce(rule: string, mode: Mode): void {
    this.mode.set({ rule, mode }, 1);
    this.failedOpen.inc({ rule }, 0);
    this.duration.zero({ rule });
    for (const outcome of OUTCOMES) this.reviews.inc({ rule, outcome }, 0);
  }

  #counter<Label extends string>(name: string, help: string, labelNames: Label[]): Counter<Label> {
    return new Counter({ name: `jobgate_${name}`, help, labelNames, registers: [this.registry] });
  }

  /** `fill` sets the gauge from the migrations' standings at each scrape. */
  #gauge<Label extends string>(
    name: string,
    help: string,
    labelNames: Label[],
    fill?: (gauge: Gauge<Label>, standings: Standing[]) => void,
  ): Gauge<Label> {
    const collect = (): void => {
      gauge.reset();
      if (this.standings) fill?.(gauge, this.standings());
    };
    const gauge = new Gauge({
      name: `jobgate_${name}`,
      help,
      labelNames,
      registers: [this.registry],
      ...(fill && { collect }),
    });
    return gauge;
  }
}
