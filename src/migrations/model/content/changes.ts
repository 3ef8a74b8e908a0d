// What counts as a change. The hash names a content; whether to run it is this second question.
import { isDeepStrictEqual } from 'node:util';
import { truncate } from '../../../basics/text.ts';
import { isJsonObject, type JsonObject, objectsIn } from '../../../basics/wire.ts';
import { patchBetween, pick } from '../../../cluster/edit.ts';
import type { Job } from '../../../cluster/kinds.ts';
import { annotationOf } from '../../../cluster/metadata.ts';
import { RERUN_ANNOTATION } from '../keys.ts';
import { canonicalContent, contentHash } from './hash.ts';
import { changedInputs, type Digests } from './inputs.ts';

export const RERUN_PATH = '/rerun';

/** A Job as its installer declared it. */
export interface Content {
  job: Job;
  /** As it was at admission. Another webhook may have edited a live Job since. */
  hash: string;
  inputs?: Digests;
}

export interface Difference {
  /** JSON pointers, and `configmaps/<name>` or `secrets/<name>` for inputs. Never the values, which may be secret. */
  paths: string[];
  /** `ignorable`: nothing changed but what the `ignore` policy lists. `inputs`: only its inputs call for a run. */
  is: 'none' | 'ignorable' | 'inputs' | 'rerun' | 'changed';
}

export function differenceOf(before: Content, after: Content, ignore: string[] = []): Difference {
  const spec = specChanges(before, after);
  const rerun = annotationOf(after.job, RERUN_ANNOTATION);
  // Flux and Argo CD remove what `kubectl annotate` added, so a removal must not run it a second time.
  const isRerun = Boolean(rerun) && rerun !== annotationOf(before.job, RERUN_ANNOTATION);
  const inputs = changedInputs(before.inputs, after.inputs);
  const paths = [...(isRerun ? [RERUN_PATH] : []), ...spec, ...inputs];

  if (spec.length > 0 && !isIgnorable(before.job, after.job, ignore)) return { is: 'changed', paths };
  if (isRerun) return { is: 'rerun', paths };
  if (inputs.length > 0) return { is: 'inputs', paths };
  return { is: spec.length > 0 ? 'ignorable' : 'none', paths };
}

export function listPaths(paths: string[]): string {
  return truncate(paths.join(', '), 200);
}

function specChanges(before: Content, after: Content): string[] {
  if (before.job === after.job) return [];
  // If the hash is the declared one and the live Job has another, the difference is another webhook's work.
  const hashIfUnrerun = (): string => contentHash(withRerunOf(after.job, before.job));
  const isAsDeclared = after.hash === before.hash || hashIfUnrerun() === before.hash;
  return isAsDeclared && contentHash(before.job) !== before.hash ? [] : changedPaths(before.job, after.job);
}

function withRerunOf(job: Job, other: Job): Job {
  return { ...job, metadata: { name: job.metadata.name, annotations: other.metadata.annotations } };
}

/** Where the immutable parts of two specs differ. */
export function changedPaths(before: Job, after: Job): string[] {
  return [...new Set(operationsBetween(specOf(before), specOf(after)).map(({ path }) => path))];
}

/** Whether `after` has all of `before`, and more. */
export function onlyAdds(before: Job, after: Job): boolean {
  return operationsBetween(specOf(before), specOf(after)).every(({ op }) => op === 'add');
}

/** Variables are compared by name, which says more than a place in the list and is what `ignore: env/NAME` needs. */
function operationsBetween(before: JsonObject, after: JsonObject): { op: string; path: string }[] {
  const byName = (spec: JsonObject): JsonObject =>
    JSON.parse(JSON.stringify({ spec }), (key, value) => {
      if (key !== 'env' || !Array.isArray(value)) return value;
      const variables = new Map<unknown, string>();
      for (const each of objectsIn(value))
        variables.set(each.name, (variables.get(each.name) ?? '') + JSON.stringify(each));
      return Object.fromEntries(variables);
    });
  const named = patchBetween(byName(before), byName(after));
  if (named.length > 0) return named;
  // Only the order of the variables can differ now, which counts because one may refer to another.
  return patchBetween({ spec: before }, { spec: after }).map(({ path }) => ({
    op: 'replace',
    path: path.replace(/\/env\/.*/, '/env'),
  }));
}

/** The hash drops empty values, but an empty selector selects everything where an absent one selects nothing. */
function specOf(job: Job): JsonObject {
  const marked = JSON.parse(JSON.stringify(job.spec), (key, value) => {
    const isSelector = /^(label|namespace)Selector$|^selector$/.test(key) && isJsonObject(value);
    return isSelector ? { ...value, isSet: true } : value;
  });
  return JSON.parse(canonicalContent({ metadata: {}, spec: marked }) || '{}').spec ?? {};
}

const SCHEDULING_FIELDS = [
  'nodeSelector',
  'nodeName',
  'affinity',
  'tolerations',
  'topologySpreadConstraints',
  'schedulerName',
  'schedulingGates',
  'priority',
  'priorityClassName',
  'preemptionPolicy',
];

function isIgnorable(before: Job, after: Job, ignore: string[]): boolean {
  return ignore.length > 0 && isDeepStrictEqual(whatCounts(before, ignore), whatCounts(after, ignore));
}

function whatCounts(job: Job, ignore: string[]): JsonObject {
  const ignores = (item: string): boolean => ignore.includes(item) || ignore.includes('all');
  const { metadata, spec: pod } = job.spec.template;
  // The pod can read its own labels and annotations through the downward API, and then they are its input.
  const text = JSON.stringify(pod ?? {});
  const counted = (map: 'labels' | 'annotations'): Record<string, string> =>
    Object.fromEntries(
      Object.entries(metadata?.[map] ?? {}).filter(([key]) => {
        const isRead = text.includes(`"metadata.${map}"`) || text.includes(`"metadata.${map}['${key}']"`);
        return isRead || !(ignores(map) || ignores(`${map}/${key}`));
      }),
    );
  const kept = { ...metadata, labels: counted('labels'), annotations: counted('annotations') };
  if (ignores('all')) return specOf({ metadata: {}, spec: { template: { metadata: kept } } });

  const resources = ignores('resources') ? { resources: undefined } : {};
  const containers = (list: unknown): JsonObject[] =>
    objectsIn(list).map((container) => ({
      ...container,
      ...resources,
      env: objectsIn(container.env).filter(({ name }) => !ignores(`env/${name}`)),
    }));
  const spec = {
    ...pod,
    ...resources,
    ...(ignores('scheduling') && pick(undefined, SCHEDULING_FIELDS)),
    containers: containers(pod?.containers),
    initContainers: containers(pod?.initContainers),
  };
  return specOf({ metadata: {}, spec: { ...job.spec, template: { metadata: kept, spec } } });
}
