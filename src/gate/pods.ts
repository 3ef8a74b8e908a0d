// What a pod with the label `jobgate.io/wait-for` says about itself.

import { hash } from 'node:crypto';
import { groupBy } from '../basics/groups.ts';
import type { Pod } from '../cluster/kinds.ts';
import { controllerOf, createdAt, labelOf, nameOf } from '../cluster/metadata.ts';
import { WAIT_FOR_LABEL } from '../migrations/model/keys.ts';

/** The name of jobgate's scheduling gate. */
export const GATE = WAIT_FOR_LABEL;
export const REVISION_LABEL = 'controller-revision-hash';

/** A CronJob names each Job after the minute that it is for, counted from 1970. A date such as 20260101 is lower. */
const SCHEDULED = /-(2[5-9]|[3-9]\d)\d{6}$/;

/** The gated pods of one template, which start together. */
export interface Cohort {
  template: string;
  /** The value of their label. */
  selector: string;
  pods: [Pod, ...Pod[]];
  /** When the first of them was created. */
  since: number;
  /** A pod of this template was let start before any of these came. */
  alreadyRuns: boolean;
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

/** Takes the labelled pods of one namespace. */
export function cohortsOf(pods: Pod[]): Cohort[] {
  return [...groupBy(pods, templateOf)].flatMap(([template, all]) => {
    const [first, ...rest] = all
      .filter((pod) => isGated(pod) && !pod.metadata.deletionTimestamp)
      .sort((a, b) => createdAt(a) - createdAt(b));
    if (!first) return [];
    const since = createdAt(first);
    // One that came later slipped through while jobgate was down, and proves nothing.
    const alreadyRuns = all.some((pod) => !isGated(pod) && createdAt(pod) < since);
    return { template, selector: labelOf(first, WAIT_FOR_LABEL) ?? '', pods: [first, ...rest], since, alreadyRuns };
  });
}
