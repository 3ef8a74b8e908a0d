// Shared by the background worker and `jobgate retire`, which differ only in whose credentials they use.
import type { Cluster } from '../cluster/client.ts';
import { SECRETS } from '../cluster/kinds.ts';
import { inUninstallOrder } from '../helm/order.ts';
import { declares, type Fate, fateOf, type Objection, type Succession } from './fate.ts';
import { addressOf, type Located, locate } from './locate.ts';
import { type Credentials, confirmUnchanged, type Release } from './release.ts';
import { claimOwners, mayOwnClaims } from './volumes.ts';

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

export async function deleteRecords(actor: Cluster, { history }: Release): Promise<void> {
  for (const { secret } of history.toReversed()) await actor.delete(SECRETS, secret, { ifUnchanged: true });
}
