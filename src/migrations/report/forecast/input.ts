// Manifests, in the place of a cluster. They are indexed once, so that no Job costs a pass over all the others.

import * as v from 'valibot';
import { append } from '../../../basics/groups.ts';
import { checked, MalformedError, stringMap } from '../../../basics/wire.ts';
import {
  CONFIG_MAPS,
  type ConfigMap,
  JOBS,
  type Job,
  ROLES,
  type Secret,
  WORKLOADS,
  type Workload,
} from '../../../cluster/kinds.ts';
import { type KubeObject, labelOf, metadataSchema, nameOf, objectSchema } from '../../../cluster/metadata.ts';
import { inRelease, owningRelease } from '../../../helm/records.ts';
import type { FileManifest, FileProblem } from '../../../manifests/files.ts';
import { configMapsOf, secretsOf } from '../../content/inputs.ts';
import { roleWaitsFor, textsIn, workloadSelects, workloadWaitsFor } from '../../recognise/dependents.ts';
import { withoutNulls } from './nulls.ts';

/** Overlays that repeat one name would otherwise list each of their workloads for each of their Jobs. */
const MAX_WAITERS = 20;
/** Each is tried on each Job. */
const MAX_SELECTORS = 200;

export interface Located<T> {
  file: string;
  line: number;
  object: T;
}

interface Waiter {
  /** As in `Deployment/api`. */
  title: string;
  waitsFor: (jobName: string) => boolean;
}

const jobTypeSchema = v.object({ apiVersion: v.literal('batch/v1'), kind: v.literal('Job') });

export class Input {
  readonly jobs: Located<Job>[] = [];
  readonly namespaces: Located<KubeObject>[] = [];
  readonly problems: FileProblem[] = [];
  readonly #namespaces = new Map<string, KubeObject>();
  readonly #configMaps = new NamespacedIndex<ConfigMap>();
  readonly #secrets = new NamespacedIndex<Secret>();
  /** The few workloads whose commands have a label selector. */
  readonly #selectors = new NamespacedIndex<{ title: string; object: Workload }>();
  /** By each word that they hold. */
  readonly #waiters = new NamespacedIndex<Waiter>();

  constructor(manifests: FileManifest[]) {
    for (const manifest of manifests) {
      try {
        this.#add(manifest);
      } catch (error) {
        if (!(error instanceof MalformedError)) throw error;
        this.problems.push({ file: manifest.file, line: manifest.line, cause: error.message });
      }
    }
  }

  namespaceOf({ metadata }: Job): KubeObject | undefined {
    return this.#namespaces.get(metadata.namespace ?? '');
  }

  /** Those that the Job uses and the input holds. */
  configMapsFor(job: Job): Map<string, ConfigMap> {
    return this.#configMaps.among(job, configMapsOf(job));
  }

  secretsFor(job: Job): Map<string, Secret> {
    return this.#secrets.among(job, secretsOf(job));
  }

  waitersFor(job: Job): string[] {
    const name = nameOf(job);
    const [rarest = ''] = wordsIn(name).sort((a, b) => this.#waiters.count(a) - this.#waiters.count(b));
    const titles: string[] = [];
    for (const { title, waitsFor } of this.#waiters.near(job, rarest)) {
      if (waitsFor(name) && titles.push(title) === MAX_WAITERS) break;
    }
    for (const workload of titles.length > 0 ? [] : this.#selectors.near(job, '')) {
      if (workloadSelects(workload.object, job)) return [workload.title];
    }
    return titles;
  }

  #add(manifest: FileManifest): void {
    const { file, line, object } = manifest;
    if (looksLikeJob(object)) return void this.jobs.push({ file, line, object: jobIn(manifest) });
    const { kind } = object;
    const stored = withoutNulls(INDEXED_KINDS.has(kind) && object);
    if (!v.is(objectSchema, stored)) return;
    const name = nameOf(stored);
    const addWaiter = (texts: string[], waitsFor: Waiter['waitsFor']): void => {
      const waiter = { title: `${kind}/${name}`, waitsFor };
      for (const word of new Set(texts.flatMap(wordsIn))) this.#waiters.add(stored, word, waiter);
    };

    if (kind === 'Namespace') {
      this.namespaces.push({ file, line, object: stored });
      if (name && !this.#namespaces.has(name)) this.#namespaces.set(name, stored);
    } else if (kind === 'ConfigMap') {
      if (v.is(CONFIG_MAPS.schema, stored)) this.#configMaps.add(stored, name, stored);
    } else if (kind === 'Secret') {
      if (v.is(secretSchema, stored)) this.#secrets.add(stored, name, asStored(stored));
    } else if (kind === 'Role') {
      if (!v.is(ROLES.schema, stored)) return;
      const names = stored.rules?.flatMap(({ resourceNames }) => resourceNames ?? []) ?? [];
      addWaiter(names, (jobName) => roleWaitsFor(stored, jobName));
    } else if (v.is(WORKLOADS.Deployment.schema, stored)) {
      const selects =
        this.#selectors.count('') < MAX_SELECTORS && textsIn(stored).some((text) => /(^|\s)(-l|--selector)/.test(text));
      if (selects) this.#selectors.add(stored, '', { title: `${kind}/${name}`, object: stored });
      addWaiter(textsIn(stored), (jobName) => workloadWaitsFor(stored, jobName));
    }
  }
}

const INDEXED_KINDS = new Set([...Object.keys(WORKLOADS), 'Role', 'Namespace', 'ConfigMap', 'Secret']);

const secretSchema = v.object({
  metadata: metadataSchema,
  data: v.nullish(stringMap),
  stringData: v.nullish(stringMap),
});

function asStored({ metadata, data, stringData }: v.InferInput<typeof secretSchema>): Secret {
  const encoded = Object.entries(stringData ?? {}).map(([key, text]) => [key, Buffer.from(text).toString('base64')]);
  return { metadata, data: { ...data, ...Object.fromEntries(encoded) } };
}

/** An object with no namespace goes wherever the installer is pointed, so it is near everything. */
class NamespacedIndex<T> {
  readonly #byKey = new Map<string, T[]>();
  readonly #byPlace = new Map<string, T[]>();

  add({ metadata }: KubeObject, key: string, item: T): void {
    append(this.#byKey, key, item);
    append(this.#byPlace, `${metadata.namespace ?? ''}/${key}`, item);
  }

  count(key: string): number {
    return this.#byKey.get(key)?.length ?? 0;
  }

  among(job: Job, keys: string[]): Map<string, T> {
    return new Map(
      keys.flatMap((key) => {
        const [item] = this.near(job, key);
        return item ? [[key, item]] : [];
      }),
    );
  }

  *near({ metadata: { namespace } }: KubeObject, key: string): Generator<T> {
    if (!namespace) return yield* this.#byKey.get(key) ?? [];
    yield* this.#byPlace.get(`${namespace}/${key}`) ?? [];
    yield* this.#byPlace.get(`/${key}`) ?? [];
  }
}

/** A text that mentions a name holds every word of that name. */
function wordsIn(text: string): string[] {
  return text.match(/[\w-]+/g) ?? [];
}

/** A misspelt Job must not pass for no Job at all. One of a custom API group is somebody else's kind. */
function looksLikeJob({ apiVersion, kind }: FileManifest['object']): boolean {
  return /^\W*job\W*$/i.test(kind.normalize('NFKC')) && !/\..*\//.test(apiVersion);
}

/** The Job as the webhook would get it. */
function jobIn({ object, isFromChart }: FileManifest): Job {
  checked(jobTypeSchema, object, 'Job');
  const job = checked(JOBS.schema, withoutNulls(object), 'Job');
  if (!nameOf(job) && !job.metadata.generateName) throw new MalformedError('Job.metadata.name is missing');
  if (!isFromChart || owningRelease(job)) return job;
  // Helm adds this as it installs. Without the usual labels, assume the name that `helm template` does.
  const release = labelOf(job, 'app.kubernetes.io/instance') || labelOf(job, 'release') || 'release-name';
  return inRelease(job, release);
}
