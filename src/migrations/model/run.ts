// A run: an ordinary Job that does the work of a declared one, and outlives it.

import * as v from 'valibot';
import { objectsIn, readJson, type StringMap } from '../../basics/wire.ts';
import { removing, withMetadata } from '../../cluster/edit.ts';
import { JOBS, type Job, type Pod } from '../../cluster/kinds.ts';
import {
  annotationOf,
  controllerOf,
  type KubeObject,
  labelOf,
  nameOf,
  type Owner,
  uidOf,
} from '../../cluster/metadata.ts';
import { changedPaths } from '../content/changes.ts';
import {
  CONTROLLER_UID_LABEL,
  CONTROLLER_UID_LABELS,
  HASH_LABEL,
  JOB_NAME_LABELS,
  MIGRATION_NAME_LABEL,
  NAME_LABEL,
  ROLE_LABEL,
  RUN_LABEL,
} from '../keys.ts';
import { manifestOf, migrationOf } from './declared.ts';
import { bare, endOfJob, withSpec, withTemplateLabels } from './job.ts';
import { type Entry, entrySchema, MIGRATION_RESOURCES } from './migration.ts';

const RUN = 'jobgate.io/run';
/** Installers claim objects by these, and none of them may prune or adopt a run. */
const INSTALLERS_KEYS =
  /^(meta\.)?helm\.sh\/|^argocd\.argoproj\.io\/|^applyset\.kubernetes\.io\/|^kubectl\.kubernetes\.io\/|^jobgate\.io\/|^kueue\.x-k8s\.io\//;
/** What a person may edit on a Job while it runs. */
export const TUNABLE_FIELDS = ['suspend', 'parallelism', 'activeDeadlineSeconds', 'backoffLimit'];

const noteSchema = v.object({
  /** The part of its entry in the history that is known at the start. It is absent until the leader starts the run. */
  entry: v.optional(v.omit(entrySchema, ['job', 'uid'])),
  /** It can start no pod, even as a copy from a backup. */
  isSealed: v.optional(v.boolean()),
  /** On the run that a client-side `kubectl apply` created, what that sent, until the declared Job has it. */
  applied: v.optional(v.string()),
});
export type RunNote = v.InferOutput<typeof noteSchema>;

export function isRun(job: KubeObject): boolean {
  return labelOf(job, ROLE_LABEL) === 'run';
}

export function noteOn(run: Job): RunNote | undefined {
  return readJson(noteSchema, annotationOf(run, RUN));
}

export function withNote(run: Job, changes: RunNote): Job {
  return withMetadata(run, {}, { [RUN]: JSON.stringify({ ...noteOn(run), ...changes }) });
}

/** A renamed create is stored as a run that waits for the leader. */
export function isUnstarted(run: Job): boolean {
  const note = noteOn(run);
  return !note?.entry && !note?.isSealed;
}

export function sealed(run: Job): Job {
  return withNote(withSpec(run, { parallelism: 0 }), { isSealed: true });
}

/**
 * Its pods carry the declared Job's name and UID, so that `kubectl logs job/NAME` and `-l job-name=NAME` find them.
 * That takes a selector of the run's own.
 */
export function runOf(declared: Job, name: string, note: RunNote): Job {
  const { metadata, spec } = withLastLines(manifestOf(declared));
  const unclaimed = (map: StringMap | null | undefined): StringMap =>
    Object.fromEntries(Object.entries(map ?? {}).filter(([key]) => !INSTALLERS_KEYS.test(key)));
  const names = { [NAME_LABEL]: nameOf(declared), [MIGRATION_NAME_LABEL]: migrationOf(declared) };
  const run = {
    metadata: {
      name,
      namespace: metadata.namespace,
      labels: {
        ...unclaimed(metadata.labels),
        ...names,
        [HASH_LABEL]: labelOf(declared, HASH_LABEL) ?? '',
        [ROLE_LABEL]: 'run',
      },
      annotations: unclaimed(metadata.annotations),
      ownerReferences: ownersOf(undefined, declared),
    },
    spec: {
      ...spec,
      ttlSecondsAfterFinished: undefined,
      manualSelector: true,
      selector: { matchLabels: { [RUN_LABEL]: name } },
    },
  };
  return withNote(withTemplateLabels(run, { ...names, ...linkTo(declared), [RUN_LABEL]: name }), note);
}

/** Under `OnFailure`, Kubernetes deletes the pod of a failed Job. The end of its log then survives in the history. */
function withLastLines(job: Job): Job {
  const { template } = job.spec;
  if (template.spec?.restartPolicy !== 'OnFailure') return job;
  const lists = ['initContainers', 'containers'].flatMap((list) => {
    const containers = objectsIn(template.spec?.[list]);
    const edited = containers.map((each) => ({ ...each, terminationMessagePolicy: 'FallbackToLogsOnError' }));
    return edited.length > 0 ? [[list, edited]] : [];
  });
  return withSpec(job, { template: { ...template, spec: { ...template.spec, ...Object.fromEntries(lists) } } });
}

/** The labels by which a pod is found from a declared Job. */
export function linkTo(declared: Job): StringMap {
  return Object.fromEntries([
    ...JOB_NAME_LABELS.map((key) => [key, nameOf(declared)]),
    ...CONTROLLER_UID_LABELS.map((key) => [key, uidOf(declared)]),
  ]);
}

/** The Migration keeps a run alive. Tools that draw a tree of owners show it under the declared Job. */
export function ownersOf(migration: KubeObject | undefined, declared: Job | undefined): Owner[] {
  const identity = (object: KubeObject): Owner => ({ name: nameOf(object), uid: uidOf(object) });
  return [
    ...(migration ? [{ apiVersion: MIGRATION_RESOURCES.apiVersion, kind: 'Migration', ...identity(migration) }] : []),
    ...(declared ? [{ apiVersion: JOBS.apiVersion, kind: 'Job', ...identity(declared), controller: true }] : []),
  ];
}

/** The declared Job that a run was made from, as far as the run shows it. */
function sourceOf(run: Job): Job {
  const own = removing([NAME_LABEL, MIGRATION_NAME_LABEL, RUN_LABEL, ROLE_LABEL]);
  const { metadata, spec } = withTemplateLabels(withMetadata(bare(run), own, { [RUN]: undefined }), own);
  const name = labelOf(run, NAME_LABEL);
  return { metadata: { ...metadata, name, ownerReferences: undefined }, spec: { ...spec, manualSelector: undefined } };
}

/** Where a declared Job differs from what a run did. */
export function changesSince(run: Job, declared: Job): string[] {
  return isRun(run) ? changedPaths(sourceOf(run), withLastLines(declared)) : changedPaths(run, declared);
}

/** The pods of a Job. Its name comes back after a reinstall, so labels decide only for a pod that has lost its Job. */
export function podsOf({ job, uid }: Pick<Entry, 'job' | 'uid'>, pods: Pod[]): Pod[] {
  return pods.filter((pod) => {
    const [controller, run] = [controllerOf(pod), labelOf(pod, RUN_LABEL)];
    if (controller) return controller.uid === uid;
    return run === undefined ? labelOf(pod, CONTROLLER_UID_LABEL) === uid : run === job || run === uid;
  });
}

/** A run that came back from a backup has lost its status, and will never have one. */
export function isCopy(run: Job): boolean {
  return noteOn(run)?.isSealed === true && !endOfJob(run);
}
