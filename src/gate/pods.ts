// What a pod with the label `jobgate.io/wait-for` says about itself.

import { hash } from 'node:crypto';
import * as v from 'valibot';
import { groupBy } from '../basics/groups.ts';
import { readJson } from '../basics/wire.ts';
import { withMetadata } from '../cluster/edit.ts';
import type { Pod } from '../cluster/kinds.ts';
import { annotationOf, controllerOf, createdAt, type KubeObject, labelOf, nameOf } from '../cluster/metadata.ts';
import { WAIT_FOR_LABEL } from '../migrations/keys.ts';
import { HOOK_ANNOTATION, VERSION_LABEL } from '../migrations/model/job.ts';

/** The name of jobgate's scheduling gate. */
export const GATE = WAIT_FOR_LABEL;
export const ARGO_CD_HOOK = 'argocd.argoproj.io/hook';
export const REVISION_LABEL = 'controller-revision-hash';

/** A CronJob names each Job after the minute that it is for, counted from 1970. A date such as 20260101 is lower. */
const SCHEDULED = /-(2[5-9]|[3-9]\d)\d{6}$/;

const NOTE = 'jobgate.io/gate';

/** What admission knew of a pod. */
const noteSchema = v.object({
  /** A sidecar that is injected later changes the images, by which a CronJob's template is told. */
  template: v.optional(v.string()),
  /** The marks of the version that its workload ran before. */
  follows: v.optional(v.array(v.string())),
  links: v.optional(v.array(v.string())),
});
type Note = v.InferOutput<typeof noteSchema>;

/** The pods of one template of one workload. */
export interface Version {
  template: string;
  /** As in `Deployment/api`. */
  workload: string;
  /** The value of their label. */
  selector: string;
  /** The oldest of those that wait, or else of those that run. */
  first: Pod;
  gated: Pod[];
  running: Pod[];
  /** When the first was created. */
  since: number;
  marks: string[];
  /** The marks of the version before it. */
  follows: string[];
  /** Where that version agreed with a migration. A migration's own history may have been lost since. */
  links?: string[];
}

export function noteOnPod(pod: Pod): Note | undefined {
  return readJson(noteSchema, annotationOf(pod, NOTE));
}

export function withPodNote(pod: Pod, note: Note): Pod {
  return withMetadata(pod, {}, { [NOTE]: JSON.stringify(note) });
}

/** What tells one version of an application from the next: its images, and its version label in the form of one. */
export function marksOf(images: string[], version: string | undefined): string[] {
  return version ? [...images, `${VERSION_LABEL}:${version}`] : images;
}

/** An init container's image is usually a tool, which a Job may share without sharing a version. */
function marksOfPod(pod: Pod): string[] {
  return marksOf(imagesIn({ containers: pod.spec.containers }), labelOf(pod, VERSION_LABEL));
}

/** The installer finishes such a hook before it writes any Job, or runs it when no Job is to come. */
export function isEarlyHook(object: KubeObject | undefined): boolean {
  const phases = object && [HOOK_ANNOTATION, ARGO_CD_HOOK].map((key) => annotationOf(object, key));
  return /\bpre-|delete|PreSync|SyncFail/i.test(String(phases));
}

export function isGated({ spec }: Pod): boolean {
  return spec.schedulingGates?.some(({ name }) => name === GATE) ?? false;
}

export function withGate(pod: Pod): Pod {
  return { ...pod, spec: { ...pod.spec, schedulingGates: [...(pod.spec.schedulingGates ?? []), { name: GATE }] } };
}

/** Whether a label's value selects the migration of this name. So a release's name selects all of its own. */
export function selectsName(selector: string, name: string): boolean {
  return name === selector || name.startsWith(`${selector}-`);
}

export function ownerOf(pod: Pod): { kind: string; name: string; uid: string } | undefined {
  const owner = controllerOf(pod);
  return owner && { kind: owner.kind ?? '', name: owner.name ?? '', uid: owner.uid ?? '' };
}

export function imagesIn({ containers, initContainers }: Pod['spec']): string[] {
  return [...(containers ?? []), ...(initContainers ?? [])].map(({ image }) => image ?? '');
}

/** An image without its tag or digest. */
export function repositoryOf(image: string): string {
  return image.replace(/@.*/, '').replace(/:[^/]*$/, '');
}

/** One version of one workload. It holds the owner's UID, so that a new installation has new templates. */
export function templateOf(pod: Pod): string {
  const noted = isScheduled(pod) && noteOnPod(pod)?.template;
  if (noted) return noted;
  const owner = ownerOf(pod);
  const version = owner?.kind === 'ReplicaSet' ? '' : (labelOf(pod, REVISION_LABEL) ?? imagesIn(pod.spec));
  const workload = isScheduled(pod) ? `${pod.metadata.namespace}/${workloadOf(pod)}` : (owner?.uid ?? pod.metadata.uid);
  return hash('sha256', `${workload} ${version}`, 'hex').slice(0, 16);
}

function isScheduled(pod: Pod): boolean {
  const owner = ownerOf(pod);
  return owner?.kind === 'Job' && SCHEDULED.test(owner.name);
}

/** Whether its template can outlive all of its pods, and so has to be remembered. */
export function isLasting(pod: Pod): boolean {
  const owner = ownerOf(pod);
  return owner !== undefined && (owner.kind !== 'Job' || isScheduled(pod));
}

/** As in `Deployment/api`. */
export function workloadOf(pod: Pod): string {
  const { kind, name } = ownerOf(pod) ?? { kind: 'Pod', name: nameOf(pod) };
  const suffix = `-${labelOf(pod, 'pod-template-hash')}`;
  if (kind === 'ReplicaSet' && name.endsWith(suffix)) return `Deployment/${name.slice(0, -suffix.length)}`;
  return isScheduled(pod) ? `CronJob/${name.replace(SCHEDULED, '')}` : `${kind}/${name}`;
}

/** Takes the labelled pods of one namespace. Oldest first. */
export function versionsOf(pods: Pod[]): Version[] {
  const present = pods.filter(
    (pod) => !pod.metadata.deletionTimestamp && !/^(Succeeded|Failed)$/.test(pod.status?.phase ?? ''),
  );
  const sorted = present.toSorted((a, b) => createdAt(a) - createdAt(b));
  const serving = groupBy(
    sorted.filter((pod) => !isGated(pod)),
    workloadOf,
  );
  return [...groupBy(sorted, templateOf)].map(([template, all]) => {
    const first = all.find(isGated) ?? all[0];
    const workload = workloadOf(first);
    const before = serving.get(workload)?.find((pod) => templateOf(pod) !== template);
    return {
      template,
      workload,
      selector: labelOf(first, WAIT_FOR_LABEL) ?? '',
      first,
      gated: all.filter(isGated),
      running: all.filter((pod) => !isGated(pod)),
      since: createdAt(first),
      marks: marksOfPod(first),
      links: noteOnPod(first)?.links,
      follows: noteOnPod(first)?.follows ?? (before ? marksOfPod(before) : []),
    };
  });
}
