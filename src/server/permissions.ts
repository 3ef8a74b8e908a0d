import { setTimeout } from 'node:timers/promises';
import type { Logger } from 'pino';
import { Gauge, type Registry } from 'prom-client';
import { describe, gateNeeds, type NeedSettings, needsOf, permissionOf, runNeeds } from '../admission/needs.ts';
import { causeOf } from '../basics/errors.ts';
import type { Action } from '../cluster/access.ts';
import type { Cluster } from '../cluster/client.ts';
import { deniedAmong } from '../cluster/own-access.ts';

const RECHECK_MS = 20_000;
/** A chart's Roles and its pods come at about the same time, so bad news is looked at again sooner, at first. */
const FIRST_RETRY_MS = 1000;
/** An answer outlasts a slow or throttling API server, but not one that jobgate has lost for good. */
const TRUSTED_FOR_MS = 120_000;
const FIRST_ANSWER_MS = 3000;

/** Keeps asking whether jobgate has what its settings need, and reports what it lacks in the log and in a gauge. */
export class Permissions {
  readonly #needs: Action[];
  readonly #runNeeds: Action[];
  readonly #gateNeeds: Action[];
  readonly #home: string;
  readonly #log: Logger;
  readonly #gauge: Gauge<'permission'>;
  readonly #firstCheck: Promise<void>;
  #answer?: { denied: Action[]; at: number };
  #retryMs = FIRST_RETRY_MS;
  #lastCause?: string;

  constructor(cluster: Cluster, settings: NeedSettings, registry: Registry, log: Logger) {
    this.#needs = needsOf(settings);
    // Asked by themselves too, since `needsOf` leaves out what a wider need implies, and only the wider one may be lacking.
    this.#runNeeds = runNeeds(settings);
    this.#gateNeeds = gateNeeds(settings);
    this.#home = settings.namespace;
    this.#log = log;
    this.#gauge = new Gauge({
      name: 'jobgate_missing_permissions',
      help: 'Places in which jobgate lacks a permission that its settings need.',
      labelNames: ['permission'],
      registers: [registry],
    });
    this.#firstCheck = this.#check(cluster);
  }

  /** Nothing until the API server has first answered. */
  get missing(): string[] | undefined {
    return this.#answer && this.#deniedOf(this.#needs).map(describe);
  }

  canRun(namespace?: string): Promise<boolean> {
    return this.#has(this.#runNeeds, namespace);
  }

  canGate(namespace: string): Promise<boolean> {
    return this.#has([...this.#runNeeds, ...this.#gateNeeds], namespace);
  }

  async #has(needs: Action[], namespace?: string): Promise<boolean> {
    if (!this.#answer) await Promise.race([this.#firstCheck, setTimeout(FIRST_ANSWER_MS)]);
    if (!this.#answer || performance.now() - this.#answer.at > TRUSTED_FOR_MS) return false;
    const isElsewhere = (action: Action): boolean =>
      Boolean(namespace && action.namespace && action.namespace !== namespace && action.namespace !== this.#home);
    return this.#deniedOf(needs).every(isElsewhere);
  }

  #deniedOf(actions: Action[]): Action[] {
    return this.#answer?.denied.filter((action) => actions.includes(action)) ?? [];
  }

  async #check(cluster: Cluster): Promise<void> {
    let isWell = false;
    try {
      const denied = await deniedAmong(cluster, [...this.#needs, ...this.#runNeeds, ...this.#gateNeeds]);
      const before = this.missing ?? [];
      this.#answer = { denied, at: performance.now() };
      this.#lastCause = undefined;
      this.#report(before);
      isWell = denied.length === 0;
    } catch (error) {
      const cause = causeOf(error);
      if (cause !== this.#lastCause) this.#log.warn({ cause }, 'cannot check its own permissions');
      this.#lastCause = cause;
    }
    const delay = isWell ? RECHECK_MS : this.#retryMs;
    this.#retryMs = isWell ? FIRST_RETRY_MS : Math.min(delay * 2, RECHECK_MS);
    void setTimeout(delay, undefined, { ref: false }).then(() => this.#check(cluster));
  }

  #report(before: string[]): void {
    const denied = this.#deniedOf(this.#needs);
    for (const action of this.#needs) this.#gauge.set({ permission: permissionOf(action) }, 0);
    for (const action of denied) this.#gauge.inc({ permission: permissionOf(action) });
    const missing = denied.map(describe);
    if (String(missing) === String(before)) return;
    if (missing.length > 0) this.#log.error({ missing }, 'lacks permissions that its settings need');
    else this.#log.info('has every permission that its settings need');
  }
}
