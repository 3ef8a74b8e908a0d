import { annotationOf, formatRef, type KubeObject } from '../cluster/metadata.ts';
import { isPending, RESOURCE_POLICY_ANNOTATION, SETTLED_STATUSES } from '../helm/records.ts';
import type { Declared, Release } from './release.ts';

/** Deleting one of these destroys data, or other objects, that no manifest can bring back. */
const PRECIOUS_KINDS = [
  'apiextensions.k8s.io/CustomResourceDefinition',
  '/Namespace',
  '/PersistentVolumeClaim',
  '/PersistentVolume',
];

export interface Succession {
  old: Release;
  successor: Release;
}

/** Why a release may not retire. One that `mayPass` is worth another look later. */
export interface Objection {
  because: string;
  mayPass: boolean;
}

export function objectionTo({ old, successor }: Succession): Objection | undefined {
  const [oldName, newName] = [formatRef(old.ref), formatRef(successor.ref)];
  const lasting = (because: string): Objection => ({ because, mayPass: false });
  if (oldName === newName) return lasting('a release cannot succeed itself');
  if (!old.bundle || !successor.bundle || formatRef(old.bundle) !== formatRef(successor.bundle)) {
    return lasting(`${oldName} and ${newName} do not belong to the same bundle`);
  }
  const { status } = successor.newest;
  if (status !== 'deployed') return { because: `its successor ${newName} is ${status}`, mayPass: isPending(status) };
  // The observer sees who writes a record only in these states.
  if (!SETTLED_STATUSES.includes(old.newest.status)) {
    return { because: `${oldName} is ${old.newest.status}`, mayPass: isPending(old.newest.status) };
  }
  // The bundle may have gone back to the old release while jobgate was not looking.
  if (!(old.deployedAt < successor.deployedAt)) return lasting(`${oldName} was deployed after ${newName}`);
  return undefined;
}

export type Fate =
  | { action: 'delete' }
  /** `keep` is the old release's own, and stays with no owner, so a person should know. `skip` is not its own. */
  | { action: 'keep' | 'skip'; because: string };

export function isShared(object: Declared, isNamespaced: boolean, successor: Release): boolean {
  return successor.objects.some(
    ({ group, kind, namespace, name }) =>
      group === object.group &&
      kind === object.kind &&
      name === object.name &&
      (!isNamespaced || namespace === object.namespace),
  );
}

/** The four conditions for deleting an object of the old manifest. */
export function fateOf(
  object: Declared,
  isNamespaced: boolean,
  live: KubeObject | undefined,
  { old, successor }: Succession,
): Fate {
  if (isShared(object, isNamespaced, successor)) return { action: 'skip', because: 'the successor has it too' };
  if (!live) return { action: 'skip', because: 'it is already gone' };
  const isOwned =
    annotationOf(live, 'meta.helm.sh/release-name') === old.ref.name &&
    annotationOf(live, 'meta.helm.sh/release-namespace') === old.ref.namespace;
  if (!isOwned) return { action: 'skip', because: 'the old release does not own it' };
  if (object.hasResourcePolicy || annotationOf(live, RESOURCE_POLICY_ANNOTATION) !== undefined) {
    return { action: 'keep', because: `it has ${RESOURCE_POLICY_ANNOTATION}` };
  }
  if (old.keepsResources || successor.keepsResources) return { action: 'keep', because: 'the bundle keeps resources' };
  if (PRECIOUS_KINDS.includes(`${object.group}/${object.kind}`)) {
    return { action: 'keep', because: `jobgate never deletes a ${object.kind}` };
  }
  return { action: 'delete' };
}
