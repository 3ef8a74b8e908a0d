// The steps that `check` ends with: what to type, and what to put in a release's values.
import { groupBy } from '../basics/groups.ts';
import { shellWord } from '../basics/text.ts';
import { isJsonObject } from '../basics/wire.ts';
import { annotationOf, type KubeObject, labelOf, nameOf } from '../cluster/metadata.ts';
import type { GateForecast } from '../gate/forecast.ts';
import type { Payload } from '../helm/payload.ts';
import { owningRelease } from '../helm/records.ts';
import { ENABLED_LABEL, MIGRATION_LABEL, WAIT_FOR_LABEL } from '../migrations/keys.ts';
import { HOOK_ANNOTATION, isHook } from '../migrations/model/job.ts';
import { nameLessRelease } from '../migrations/recognise/recognition.ts';
import { mayBeHandled } from '../migrations/report/forecast/forecast.ts';
import type { Examined } from '../migrations/report/forecast/report.ts';

export type Values = Pick<Payload, 'chartValues' | 'userValues'>;

/** What only a cluster can tell. */
export interface Installed {
  home: KubeObject;
  /** By the name of the release. */
  values: Map<string, Values>;
}

const [RUN_WHEN, IGNORE] = ['jobgate.io/run-when', 'jobgate.io/ignore'];
/** The names under which charts take labels for their pods. */
const POD_LABELS = /pod(extra)?(metadata\.)?labels$/i;
const OF_A_JOB = /job|migrat/i;
const MAX_VALUES_DEPTH = 4;

export function stepsFor(jobs: Examined[], { unlabelled }: GateForecast, installed?: Installed): string[] {
  const named = new Set(jobs.flatMap(({ object }) => object.metadata.namespace || []));
  // A chart often names its namespace on some objects only.
  const [unnamed = 'NAMESPACE'] = installed ? [nameOf(installed.home)] : named.size === 1 ? named : [];
  const byNamespace = groupBy(jobs, ({ object }) => object.metadata.namespace || unnamed);
  const places = installed ? [[unnamed, jobs] as const] : [...byNamespace].filter(([, all]) => all.some(mayBeHandled));
  const steps = places.flatMap(([name, all]) => [
    ...namespaceSteps(name, installed?.home ?? all.find(({ home }) => home)?.home, all.filter(mayBeHandled)),
    ...jobSteps(name, all, installed),
  ]);
  return [...new Set([...steps, ...unlabelled.map((workload) => waitStep(workload, installed))])];
}

function namespaceSteps(name: string, home: KubeObject | undefined, jobs: Examined[]): string[] {
  const set = (verb: 'label' | 'annotate', key: string, value: string): string[] => {
    const present = home && (verb === 'label' ? labelOf : annotationOf)(home, key);
    const command = `kubectl ${verb} namespace ${shellWord(name)} ${shellWord(`${key}=${value}`)}`;
    return present === value ? [] : [present === undefined ? command : `${command} --overwrite`];
  };
  // A Job's own annotation comes before that of its Namespace.
  const inheriting = (key: string): Examined[] => jobs.filter(({ object }) => annotationOf(object, key) === undefined);
  const runsEachTime = inheriting(RUN_WHEN).some(
    ({ object, policy, varying }) => policy['run-when'] === 'AsDeclared' && (isHook(object) || varying.name),
  );
  const restless = inheriting(IGNORE).filter(({ varying }) => varying.items.length > 0);
  return [
    ...set('label', ENABLED_LABEL, 'enabled'),
    ...(runsEachTime ? set('annotate', RUN_WHEN, 'Changed') : []),
    ...(restless.length > 0 ? set('annotate', IGNORE, ignoring(restless)) : []),
  ];
}

/** The annotation replaces the list that holds now, so it has to repeat it. */
function ignoring(jobs: Examined[]): string {
  return [...new Set(jobs.flatMap(({ policy, varying }) => [...policy.ignore, ...varying.items]))].join();
}

function jobSteps(namespace: string, jobs: Examined[], installed: Installed | undefined): string[] {
  const swept = jobs.filter(({ object, recognition }) => recognition === 'unmarked' && !isHook(object));
  // That policy takes every plain Job, so it is offered only where none is likely to be harmed.
  const orAll = swept.every(({ isCandidate }) => isCandidate)
    ? `; if the chart has no value for that, and every Job here is safe to repeat: kubectl annotate namespace ${shellWord(namespace)} jobgate.io/jobs=All`
    : '';
  return jobs.flatMap((job) => {
    const { object, isCandidate, eventsToKeep, varying } = job;
    const title = `the Job ${nameOf(object)}`;
    const { chartValues } = installed?.values.get(owningRelease(object)?.name ?? '') ?? {};
    const steps: string[] = [];
    if (isCandidate) {
      const [path] = pathsIn(chartValues, (each) => isLabelsOf(nameLessRelease(object), each));
      const how = path ? perhaps(path, MIGRATION_LABEL, 'true') : '';
      const label = `label it ${MIGRATION_LABEL}: "true"${how}${isHook(object) ? '' : orAll}`;
      steps.push(`if ${title} is a migration that is safe to repeat, ${label}`);
    }
    if (eventsToKeep) {
      const events = annotationOf(object, HOOK_ANNOTATION);
      const [path] = pathsIn(chartValues, (_, value) => isJsonObject(value) && value[HOOK_ANNOTATION] === events);
      const how = path ? perhaps(path, HOOK_ANNOTATION, eventsToKeep) : '';
      steps.push(`on ${title}, set the annotation ${HOOK_ANNOTATION}: ${eventsToKeep}${how}`);
    }
    if (varying.items.length > 0 && annotationOf(object, IGNORE) !== undefined)
      steps.push(`on ${title}, set the annotation ${IGNORE}: ${ignoring([job])}`);
    return steps;
  });
}

/** Such as `initializer.labels` or `setupJob.extraLabels`. */
function isLabelsOf(job: string, path: string): boolean {
  const [key = '', section = ''] = path.toLowerCase().split('.').reverse();
  const [word, name] = [section.replace(/job$/, ''), job.replaceAll('-', '')];
  return /^(job|extra|additional)?labels$/.test(key) && word !== '' && (name.includes(word) || word.endsWith(name));
}

function perhaps(path: string, key: string, value: string): string {
  return `, perhaps with --set-string ${setting(path, key, value)}`;
}

function setting(path: string, key: string, value: string): string {
  return shellWord(`${path}.${key.replaceAll('.', '\\.')}=${value.replaceAll(',', '\\,')}`);
}

function waitStep({ kind, name, release, waitFor }: GateForecast['unlabelled'][number], installed?: Installed): string {
  const values = installed?.values.get(release ?? '');
  const offered = values ? podLabelPaths(values) : [];
  const isItsOwn = (path: string): boolean => {
    const section = path.toLowerCase().split('.').slice(0, -1)[0];
    return section !== undefined && (name.includes(section) || section === kind.toLowerCase());
  };
  const path = offered.find(isItsOwn) ?? offered[0];
  return path
    ? `for ${kind}/${name}, upgrade the release ${release} with --set ${setting(path, WAIT_FOR_LABEL, waitFor)}`
    : `in the pod template of ${kind}/${name}, add the label ${WAIT_FOR_LABEL}: ${waitFor}`;
}

/** It is the application that is to wait. A value that is set already did not reach the workloads that are left. */
function podLabelPaths({ chartValues, userValues }: Values): string[] {
  const tried = pathsIn(userValues, (_, value) => has(value, WAIT_FOR_LABEL));
  return pathsIn(
    chartValues,
    (path) => POD_LABELS.test(path) && !OF_A_JOB.test(path) && !/test/i.test(path) && !tried.includes(path),
  );
}

function has(value: unknown, key: string): boolean {
  return isJsonObject(value) && Object.hasOwn(value, key);
}

/** Shortest first. */
function pathsIn(
  values: unknown,
  matches: (path: string, value: unknown) => boolean,
  parents: string[] = [],
): string[] {
  if (!isJsonObject(values) || parents.length >= MAX_VALUES_DEPTH) return [];
  const paths = Object.entries(values).flatMap(([key, value]) => {
    const path = [...parents, key];
    return matches(path.join('.'), value) ? [path.join('.')] : pathsIn(value, matches, path);
  });
  return paths.sort((a, b) => a.split('.').length - b.split('.').length);
}
