// What counts as a change. The hash names a content; whether to run it is this second question.

import { hash } from 'node:crypto';
import { truncate } from '../../basics/text.ts';
import { isJsonObject, type JsonObject, objectsIn } from '../../basics/wire.ts';
import { patchBetween, pick } from '../../cluster/edit.ts';
import type { Job } from '../../cluster/kinds.ts';
import { annotationOf, labelOf, nameOf } from '../../cluster/metadata.ts';
import { HASH_LABEL, RERUN_ANNOTATION } from '../keys.ts';
import { canonicalContent, contentHash } from './hash.ts';
import { changedInputs, type Digests } from './inputs.ts';

export const RERUN_PATH = '/rerun';

/** What is remembered of a Job, to tell whether a later one asks for the same work. */
export interface Content {
  hash: string;
  /** A digest of the part that counts, which is the spec less what the policy `ignore` lists. */
  work: string;
  /** A digest of the annotation `jobgate.io/rerun`. */
  rerun?: string;
  inputs: Digests;
}

export interface Counting {
  ignore: string[];
  /** Whether another name makes it other work. */
  countsName: boolean;
}

export function contentOf(job: Job, { ignore, countsName }: Counting, inputs: Digests = {}): Content {
  const digest = (value: unknown): string => hash('sha256', JSON.stringify(value), 'hex').slice(0, 16);
  const rerun = annotationOf(job, RERUN_ANNOTATION);
  return {
    // Another webhook may have edited a stored Job since it was labelled.
    hash: labelOf(job, HASH_LABEL) ?? contentHash(job),
    work: digest([countsName && nameOf(job), whatCounts(job, ignore)]),
    rerun: rerun ? digest(rerun) : undefined,
    inputs,
  };
}

export function isSameContent(earlier: Partial<Content>, later: Content): boolean {
  return isSameSpec(earlier, later) && changedInputs(earlier.inputs, later.inputs).length === 0;
}

export function isSameSpec(earlier: Partial<Content>, later: Content): boolean {
  return earlier.hash === later.hash || (earlier.work === later.work && !asksForRerun(earlier, later));
}

/** Flux and Argo CD remove what `kubectl annotate` added, so a removal must not run it a second time. */
export function asksForRerun(earlier: Partial<Content>, later: Content): boolean {
  return later.rerun !== undefined && later.rerun !== earlier.rerun;
}

export function listPaths(paths: string[]): string {
  return truncate(paths.join(', '), 200);
}

/** Where the immutable parts of two specs differ, as JSON pointers. Never the values, which may be secret. */
export function changedPaths(before: Job, after: Job): string[] {
  return [...new Set(operationsBetween(specOf(before), specOf(after)).map(({ path }) => path))];
}

/** Whether `after` has all of `before`, and more. */
export function onlyAdds(before: Job, after: Job): boolean {
  return operationsBetween(specOf(before), specOf(after)).every(({ op }) => op === 'add');
}

/** The fields that count, and that only `after` has. One more word in a command is no new field. */
export function addedPaths(before: Job, after: Job, ignore: string[]): string[] {
  return operationsBetween(whatCounts(before, ignore), whatCounts(after, ignore))
    .filter(({ op, path }) => op === 'add' && !/\/(args|command)\/\d+$/.test(path))
    .map(({ path }) => path);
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
  // Charts often repeat the Job's name as the template's, which no pod gets, and as a container's.
  const kept = {
    ...metadata,
    name: undefined,
    generateName: undefined,
    labels: counted('labels'),
    annotations: counted('annotations'),
  };
  if (ignores('all')) return specOf({ metadata: {}, spec: { template: { metadata: kept } } });

  const resources = ignores('resources') ? { resources: undefined } : {};
  const containers = (list: unknown): JsonObject[] =>
    objectsIn(list).map((container) => ({
      ...container,
      ...resources,
      name: container.name === nameOf(job) ? undefined : container.name,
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
