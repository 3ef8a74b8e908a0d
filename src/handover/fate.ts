import { annotationOf, formatRef, type KubeObject } from '../cluster/metadata.ts';
import { isPending, RESOURCE_POLICY_ANNOTATION, SETTLED_STATUSES } from '../helm/records.ts';
import { type Declared, type Identity, type Release, UNINSTALLING } from './release.ts';

/** Deleting one of these destroys data, or other objects, that no manifest can bring back. */
const PRECIOUS_KINDS = [
  'apiextensions.k8s.io/CustomResourceDefinition',
  '/Namespace',
  '/PersistentVolumeClaim',
  '/PersistentVolume',
];

export function isPrecious({ group, kind }: Identity): boolean {
  return PRECIOUS_KINDS.includes(`${group}/${kind}`);
}

export interface Succession {
  old: Release;
  successor: Release;
}

/** Why a release may not retire. One that `mayPass` is worth another look later. */
export interface Objection {
  because: string;
  mayPass: boolean;
}

/** What is known, beyond the records, about the release that is wanted. */
export interface Wish {
  /** The release that the old one's bundle asks for, where this cluster can tell. */
  requested?: string;
  /** A person named the successor. */
  isNamed?: boolean;
}

export function objectionTo({ old, successor }: Succession, { requested, isNamed }: Wish = {}): Objection | undefined {
  const [oldName, newName] = [formatRef(old.ref), formatRef(successor.ref)];
  const lasting = (because: string): Objection => ({ because, mayPass: false });
  if (oldName === newName) return lasting('a release cannot succeed itself');
  if (old.bundle && successor.bundle && formatRef(old.bundle) === formatRef(successor.bundle)) {
    if (requested && requested !== newName) return { because: `its bundle asks for ${requested}`, mayPass: true };
  } else if (!isNamed || !successor.bundle) {
    return lasting(`${oldName} and ${newName} do not belong to the same bundle`);
  } else if (!old.objects.some((object) => declares(successor.objects, object, false))) {
    return lasting(`${newName} belongs to another bundle, and has none of its objects`);
  }
  const { status } = successor.newest;
  if (status !== 'deployed') return { because: `its successor ${newName} is ${status}`, mayPass: isPending(status) };
  if (![...SETTLED_STATUSES, UNINSTALLING].includes(old.newest.status)) {
    return { because: `${oldName} is ${old.newest.status}`, mayPass: isPending(old.newest.status) };
  }
  // With nothing else to go by, the agent's latest deployment is what the bundle last asked for.
  const isWanted = isNamed || requested === newName || old.deployedAt < successor.deployedAt;
  return isWanted ? undefined : lasting(`${oldName} was deployed after ${newName}`);
}

export type Fate =
  | { action: 'delete' }
  /** `keep` is the old release's own, and stays with no owner, so a person should know. `skip` is not its own. */
  | { action: 'keep' | 'skip'; because: string };

export function declares(objects: Identity[], object: Identity, isNamespaced: boolean): boolean {
  return objects.some(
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
  if (declares(successor.objects, object, isNamespaced)) return { action: 'skip', because: 'the successor has it too' };
  if (!live) return { action: 'skip', because: 'it is already gone' };
  const isOwned =
    annotationOf(live, 'meta.helm.sh/release-name') === old.ref.name &&
    annotationOf(live, 'meta.helm.sh/release-namespace') === old.ref.namespace;
  if (!isOwned) return { action: 'skip', because: 'the old release does not own it' };
  if (object.hasResourcePolicy || annotationOf(live, RESOURCE_POLICY_ANNOTATION) !== undefined) {
    return { action: 'keep', because: `it has ${RESOURCE_POLICY_ANNOTATION}` };
  }
  if (old.keepsResources || successor.keepsResources) return { action: 'keep', because: 'the bundle keeps resources' };
  if (isPrecious(object)) {
    return { action: 'keep', because: `jobgate never deletes a ${object.kind}` };
  }
  return { action: 'delete' };
}
