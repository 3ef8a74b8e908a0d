import { createHash, randomUUID } from 'node:crypto';
import { mkdirSync, mkdtempSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { ROOT } from '../../src/sandbox/paths.ts';
import type { Bed } from './bed.ts';
import { accountFor, startController } from './controller.ts';
import { exec, ok } from './exec.ts';
import { startFileServer } from './files.ts';
import { App, blockYaml, type Files, patiently } from './gitops.ts';
import { object } from './objects.ts';
import type { Space } from './space.ts';

const SOURCE_API = 'source.toolkit.fluxcd.io/v1';
const REQUESTED_AT = 'reconcile.fluxcd.io/requestedAt';

/** Starts one of Flux's controllers, and a file server that stands in for source-controller. */
export async function startFlux(bed: Bed, name: string, program: string, definitions: string) {
  const standIns = ['source', 'git'].map((each) => `${ROOT}/test/fixtures/flux-${each}-crds.yaml`);
  for (const each of [definitions, ...standIns]) await bed.sandbox.defineTypes(each);
  const flags = ['--metrics-addr=0', '--health-addr=0', '--concurrent=8', '--max-retry-delay=2s'];
  const daemon = startController(bed, program, flags, { KUBECONFIG: await accountFor(bed, 'flux-system', name) });
  return { home: 'flux-system', daemon, ...(await startFileServer(bed, 'application/gzip')) };
}

/** An object of Flux and its source. They live in Flux's namespace and deploy to another, as most do. */
abstract class FluxApp extends App {
  readonly path: string;
  protected readonly flux;
  protected revision: string;
  readonly #type;
  #commits = 0;

  constructor(flux, space: Space, type: { api: string; kind: string; source: string; sources: string }) {
    super(space);
    this.flux = flux;
    this.#type = type;
    this.path = `/apis/${type.api}/namespaces/${flux.home}/${type.kind.toLowerCase()}s/${space.name}`;
  }

  read() {
    return this.space.bed.api('GET', this.path);
  }

  /** The Ready condition, once Flux has finished with the object as it is now. */
  async outcome() {
    const { metadata, status } = await this.read();
    const has = (wanted: string) => status.conditions?.find(({ type }) => type === wanted);
    const ready = has('Ready');
    const isOver = ready?.status === 'False' || !has('Reconciling');
    const isCurrent =
      ready?.observedGeneration === metadata.generation && status.lastAttemptedRevision === this.revision;
    return isCurrent && isOver ? ready : undefined;
  }

  async report() {
    const outcome = await this.outcome();
    return { isReady: outcome?.status === 'True', ...outcome };
  }

  async compare() {
    const request = randomUUID();
    await this.space.bed.api('PATCH', this.path, { metadata: { annotations: { [REQUESTED_AT]: request } } });
    await patiently(async () => (await this.read()).status.lastHandledReconcileAt === request);
  }

  async remove() {
    await this.space.bed.api('DELETE', this.path);
    await patiently(async () => !(await this.space.bed.find(this.path)));
  }

  /** Publishes the files that `filesOf` gives for the next revision in the named source, and applies the object. */
  protected async publish(sourceName: string, filesOf: (revision: string) => Files, spec: object) {
    const { bed, name } = this.space;
    const { api, kind, source, sources } = this.#type;
    const revision = `1.0.${++this.#commits}`;
    const folder = mkdtempSync(join(bed.sandbox.folder, 'artifact-'));
    for (const [path, text] of Object.entries(filesOf(revision))) {
      mkdirSync(dirname(join(folder, 'app', path)), { recursive: true });
      writeFileSync(join(folder, 'app', path), text);
    }
    await ok(exec('tar', ['-czf', `${folder}.tgz`, '-C', folder, 'app']));
    const bytes = readFileSync(`${folder}.tgz`);
    const path = `${name}-${revision}.tgz`;
    this.flux.files.set(`/${path}`, bytes);

    const apply = (path: string, manifest: object) =>
      bed.api('PATCH', `${path}?fieldManager=test`, manifest, { 'content-type': 'application/apply-patch+yaml' });
    const sourcePath = `/apis/${SOURCE_API}/namespaces/${this.flux.home}/${sources}/${sourceName}`;
    const now = new Date().toISOString();
    const digest = `sha256:${createHash('sha256').update(bytes).digest('hex')}`;
    const ready = { type: 'Ready', status: 'True', reason: 'Succeeded', message: '', observedGeneration: 1 };
    const status = {
      artifact: { path, url: `${this.flux.url}/${path}`, revision, digest, lastUpdateTime: now },
      conditions: [{ ...ready, lastTransitionTime: now }],
      observedGeneration: 1,
    };
    await apply(sourcePath, object(SOURCE_API, source, sourceName, { spec: {} }));
    await bed.api('PATCH', `${sourcePath}/status`, { status });
    await apply(this.path, object(api, kind, name, { spec: { interval: '1h', ...spec } }));
    this.revision = revision;
  }
}

export class Kustomization extends FluxApp {
  readonly #spec: object;

  constructor(flux, space: Space, spec = {}) {
    const api = 'kustomize.toolkit.fluxcd.io/v1';
    super(flux, space, { api, kind: 'Kustomization', source: 'GitRepository', sources: 'gitrepositories' });
    this.#spec = spec;
  }

  commit(objects: object[]) {
    return this.commitFiles({ 'objects.yaml': blockYaml(objects) }, { targetNamespace: this.space.name });
  }

  commitFiles(files: Files, spec = {}) {
    const sourceRef = { kind: 'GitRepository', name: this.space.name };
    return this.publish(sourceRef.name, () => files, { sourceRef, path: 'app', prune: true, ...this.#spec, ...spec });
  }

  /** Its log has a line for each apply, with what became of each object. */
  async corrections() {
    const lines = this.flux.daemon.log().split('\n');
    return lines.filter(
      (line) => line.includes(`"name":"${this.space.name}"`) && /":"(created|configured)"/.test(line),
    );
  }
}

export interface HelmMode {
  serverSide: boolean;
  drift: boolean;
  /** Whether Helm's records lie beside what it installs, and not beside the HelmRelease. */
  storesInTarget?: boolean;
}

export class HelmRelease extends FluxApp {
  readonly #mode: HelmMode;

  constructor(flux, space: Space, mode: HelmMode) {
    super(flux, space, {
      api: 'helm.toolkit.fluxcd.io/v2',
      kind: 'HelmRelease',
      source: 'HelmChart',
      sources: 'helmcharts',
    });
    this.#mode = mode;
  }

  commit(objects: object[], upgrade = {}) {
    const files = {
      'Chart.yaml': 'apiVersion: v2\nname: app\nversion: 1.0.0\n',
      'templates/objects.yaml': blockYaml(objects),
    };
    return this.commitFiles(files, {}, upgrade);
  }

  commitSlow(objects: object[], upgrade = {}) {
    return this.commit(objects, { timeout: '5s', ...upgrade });
  }

  commitFiles(files: Files, spec = {}, upgrade = {}) {
    const { serverSide, drift, storesInTarget } = this.#mode;
    const mode = serverSide ? 'enabled' : 'disabled';
    const chartOf = (version: string) => ({
      ...files,
      'Chart.yaml': files['Chart.yaml'].replace(/^version: .*/m, `version: ${version}`),
    });
    // With a source for each commit, the chart and the settings that go with it change in one write.
    const chartRef = { kind: 'HelmChart', name: randomUUID() };
    return this.publish(chartRef.name, chartOf, {
      timeout: '2m',
      targetNamespace: this.space.name,
      ...(storesInTarget && { storageNamespace: this.space.name }),
      chartRef,
      install: { serverSideApply: serverSide },
      upgrade: { serverSideApply: mode, ...upgrade },
      rollback: { serverSideApply: mode },
      driftDetection: { mode: drift ? 'enabled' : 'disabled' },
      ...spec,
    });
  }

  async corrections() {
    const query = `fieldSelector=reason=DriftDetected,involvedObject.name=${this.space.name}`;
    const { items } = await this.space.bed.api('GET', `/api/v1/namespaces/${this.flux.home}/events?${query}`);
    const drifts = items.flatMap(({ count, message }) => Array(count).fill(message));
    return { revision: (await this.read()).status.history[0].version, drifts };
  }
}
