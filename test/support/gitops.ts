import { readdirSync, readFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import yaml from 'js-yaml';
import { expect } from 'vitest';
import { freePort } from '../../src/sandbox/ports.ts';
import { startBalancer } from './balancer.ts';
import type { Bed } from './bed.ts';
import { HOME, Installation } from './installation.ts';
import type { Space } from './space.ts';
import { until } from './until.ts';

/** `until` for a controller, which takes seconds where the API server takes milliseconds. */
export function patiently<T>(probe: () => Promise<T>) {
  const unhurried = async () => {
    await setTimeout(300);
    return probe();
  };
  return until(Object.assign(unhurried, { toString: () => String(probe) }), 120_000);
}

/** The text of each file, by its path. */
export type Files = Record<string, string>;

export function filesIn(folder: string): Files {
  const paths = readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name));
  return Object.fromEntries(paths.map((path) => [relative(folder, path), readFileSync(path, 'utf8')]));
}

export function blockYaml(objects: object[]): string {
  return objects.map((each) => `---\n${yaml.dump(each)}`).join('');
}

/** An Application, Kustomization, HelmRelease or Bundle, and the namespace that it deploys to. */
export abstract class App {
  readonly space: Space;

  constructor(space: Space) {
    this.space = space;
  }

  /** Tells the tool of new manifests, and does not wait for it. */
  abstract commit(objects: object[]): Promise<unknown>;
  /** The tool's own report, with `isReady` if that says that the last commit is deployed and healthy. */
  abstract report(): Promise<{ isReady: boolean }>;
  /** Has the tool compare the cluster with the last commit once more. */
  abstract compare(): Promise<unknown>;
  /** Something that changes whenever the tool finds a difference and writes. */
  abstract corrections(): Promise<unknown>;
  /** Resolves once the tool has finished deleting. */
  abstract remove(): Promise<unknown>;

  /** For a migration that will not end soon. A tool that waits for it may be given a short timeout. */
  commitSlow(objects: object[]) {
    return this.commit(objects);
  }

  async ready() {
    await patiently(async () => {
      const report = await this.report();
      if (!report.isReady) throw new Error(`${this.space.name} is not ready: ${JSON.stringify(report)}`);
      return true;
    });
  }

  async deploy(objects: object[]) {
    await this.commit(objects);
    await this.ready();
  }

  /** The first comparison may still find something to correct. Lasting drift is what the later ones find. */
  async expectNoDrift() {
    const look = async () => {
      await this.compare();
      await this.ready();
      return this.corrections();
    };
    const first = await look();
    await look();
    expect(await look()).toEqual(first);
  }
}

/** jobgate, installed and upgraded by the tool under test. */
export class DeliveredInstallation extends Installation {
  readonly app: App;
  readonly #commit: (values: object) => Promise<unknown>;
  #port: number;

  constructor(bed: Bed, app: App, commit: (values: object) => Promise<unknown>) {
    super(bed);
    this.app = app;
    this.#commit = commit;
  }

  async install() {
    await this.bed.sandbox.addScheduler();
    this.#port = await freePort();
    await this.upgrade();
    const spec = { type: 'ExternalName', externalName: 'localhost' };
    await this.bed.api('PATCH', `/api/v1/namespaces/${HOME}/services/jobgate`, { spec });
    const { port } = await this.addReplica();
    this.balancer = await startBalancer(this.#port, async () => [port]);
    this.bed.onStop(() => this.balancer.stop());
    await this.bed.untilCalled();
    return this;
  }

  async upgrade(values = {}) {
    // With one replica the chart has no PodDisruptionBudget, which no controller here would report as healthy.
    await this.#commit({ ...values, replicas: 1, service: { port: this.#port } });
    await this.app.ready();
  }

  /** Upgrades to a selector that no earlier upgrade had, so that the tool must write both webhook configurations. */
  async expectNoFight(mark: string) {
    const read = async () => {
      const configurations = await Promise.all(
        ['mutating', 'validating'].map((phase) =>
          this.bed.api('GET', `/apis/admissionregistration.k8s.io/v1/${phase}webhookconfigurations/jobgate`),
        ),
      );
      return {
        generations: configurations.map(({ metadata }) => metadata.generation),
        ownWrites: configurations.map(
          ({ metadata }) => metadata.managedFields.find(({ manager }) => manager === 'jobgate').time,
        ),
        clients: configurations.flatMap(({ webhooks }) => webhooks.map(({ clientConfig }) => clientConfig)),
        certificates: (await this.bed.api('GET', `/api/v1/namespaces/${HOME}/secrets/jobgate-certs`)).data,
      };
    };
    const before = await read();
    for (const client of before.clients) expect(client.caBundle).toBeTruthy();
    await this.app.expectNoDrift();
    expect(await read()).toEqual(before);

    const namespaceSelector = {
      matchLabels: { 'jobgate.io/migrations': 'enabled' },
      matchExpressions: [{ key: mark, operator: 'DoesNotExist' }],
    };
    await this.upgrade({ migrations: { namespaceSelector }, podLabels: { mark } });
    await this.app.expectNoDrift();
    // Had the upgrade removed jobgate's fields, putting them back would have been a write of its own. The tool may write
    // twice, as Argo CD does when it first applies on the server.
    const after = await read();
    expect(after).toEqual({ ...before, generations: after.generations });
    for (const [index, generation] of before.generations.entries())
      expect(after.generations[index]).toBeGreaterThan(generation);
    await this.bed.untilCalled();
  }
}
