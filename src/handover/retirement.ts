// Whether a release may retire, what becomes of each of its objects, and carrying that out. The worker and
// `jobgate retire` differ only in whose credentials they use.
import type { Cluster } from '../cluster/client.ts';
import { SECRETS } from '../cluster/kinds.ts';
import { annotationOf, formatRef, type KubeObject } from '../cluster/metadata.ts';
import { inUninstallOrder } from '../helm/order.ts';
import { isPending, RESOURCE_POLICY_ANNOTATION, SETTLED_STATUSES } from '../helm/records.ts';
import { addressOf, type Located, locate } from './locate.ts';
import {
  type Credentials,
  confirmUnchanged,
  type Declared,
  declares,
  isPrecious,
  mayOwnClaims,
  type Release,
  UNINSTALLING,
} from './release.ts';
import { claimOwners } from './volumes.ts';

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

export interface Step extends Located {
  fate: Fate;
}

/** Reads only. The caller has made sure that the old release is not the wanted one. */
export async function planRetirement(actor: Cluster, succession: Succession): Promise<Step[] | Objection> {
  const { old, successor } = succession;
  const steps: Step[] = (await locate(actor, inUninstallOrder(old.objects))).map((located) => ({
    ...located,
    fate: fateOf(located.object, located.served.namespaced, located.live, succession),
  }));
  const suspects = steps.filter(({ object, fate }) => fate.action === 'delete' && mayOwnClaims(object));
  const owners = await claimOwners(actor, new Set(suspects.map((step) => addressOf(step).namespace)));
  let ownsClaims = false;
  for (const step of suspects) {
    const claim = owners.get(step.live?.metadata.uid ?? '');
    if (!claim) continue;
    step.fate = { action: 'keep', because: `PersistentVolumeClaim ${claim} would go with it` };
    ownsClaims = true;
  }
  const sharesNothing = !steps.some(({ object, served }) => declares(successor.objects, object, served.namespaced));
  if (sharesNothing && (old.hasDeleteHooks || ownsClaims)) {
    const has = old.hasDeleteHooks ? 'delete hooks' : 'objects that own claims';
    return { because: `it has ${has} and shares nothing with its successor, so Fleet uninstalls it`, mayPass: false };
  }
  return steps;
}

export function leftBy(steps: Step[]): Step[] {
  return steps.filter(({ fate }) => fate.action !== 'delete');
}

/**
 * Deletes the planned objects, then the records. Until the last record is gone the work can be resumed, and
 * after that Fleet's sweep finds nothing to uninstall. Stops with an error as soon as either release changes,
 * or `confirmWanted` throws.
 */
export async function retire(
  { reader, actor }: Credentials,
  succession: Succession,
  steps: Step[],
  confirmWanted?: () => Promise<void>,
): Promise<void> {
  const { old, successor } = succession;
  const confirm = (): Promise<unknown> =>
    Promise.all([confirmUnchanged(reader, old), confirmUnchanged(reader, successor), confirmWanted?.()]);
  for (const step of steps.filter(({ fate }) => fate.action === 'delete')) {
    const { object, served } = step;
    await confirm();
    const live = await actor.get(served.kind, addressOf(step));
    if (!live || fateOf(object, served.namespaced, live, succession).action !== 'delete') continue;
    // Adoption keeps an object's UID, so only its version shows that it still is the old release's.
    await actor.delete(served.kind, live, { ifUnchanged: true });
  }
  await confirm();
  await deleteRecords(actor, old);
}

export async function deleteRecords(actor: Cluster, { records }: Release): Promise<void> {
  for (const { secret } of records.toReversed()) await actor.delete(SECRETS, secret, { ifUnchanged: true });
}
